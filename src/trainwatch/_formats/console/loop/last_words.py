"""Notices that a console may have closed in words of its own, such as `Solving done`.

Such a line may also be said of one save or one evaluation. So it counts only if it has never come
before, and even then it shows an end only once the job has gone quiet.
"""

from __future__ import annotations

import re

_NO_WORD = re.compile(r"[\W\d_]+")
_MOST_WORDINGS = 200


class LastWords:
    """Remembers the wording of each line that may close training."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        # The step that training had reached when the last new wording came.
        self._step: int | None = None
        self._is_early_stop = False

    def see(self, text: str, step: int | None, is_early_stop: bool) -> None:
        wording = _NO_WORD.sub(" ", text[:200])
        if wording in self._seen or len(self._seen) >= _MOST_WORDINGS:
            return
        self._seen.add(wording)
        self._is_early_stop = is_early_stop or (self._is_early_stop and step == self._step)
        self._step = step

    def may_close(self, step: int | None, is_far: bool) -> bool:
        """Whether one may close training here. Short of the total, only an early stop may."""
        return step is not None and step == self._step and (is_far or self._is_early_stop)
