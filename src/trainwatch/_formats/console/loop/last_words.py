"""Notices that a console may have closed in words of its own, such as `Solving done`.

Such a line may also be said of one save or one evaluation. So it counts only if it has never come
before, and even then it shows an end only once the job has gone quiet.
"""

from __future__ import annotations

import re

from trainwatch._formats.console.grammar.words import wording_of
from trainwatch._model.log import LastWord

_MOST_WORDINGS = 200
# A line that only counts towards an early stop first comes with a count of 1, or says what is left.
_HAS_WAITED = re.compile(
    r"(?i)improve\w* (?:for|in|after) (?:the last )?(?:[3-9]|[1-9]\d+) (?:epochs|evaluations)\W*$"
)


class LastWords:
    """Remembers the wording of each line that may close training."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        # The step that training had reached when each kind last came in a new wording.
        self._steps: dict[LastWord, int | None] = {}

    def see(self, text: str, kind: LastWord, step: int | None) -> None:
        wording = wording_of(text[:200])
        if wording in self._seen or len(self._seen) >= _MOST_WORDINGS:
            return
        self._seen.add(wording)
        if kind is LastWord.DONE or _HAS_WAITED.search(text):
            self._steps[kind] = step

    def since(self, step: int | None) -> LastWord | None:
        """Returns the kind that has come since training reached this step, if any has."""
        kinds = (kind for kind in LastWord if step is not None and self._steps.get(kind) == step)
        return next(kinds, None)
