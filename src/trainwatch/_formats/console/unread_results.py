"""Says so if a console keeps printing what looks like a result, and no curve has it.

The grammar cannot know every wording. Without this check, a validation loss in an unknown one would
be missing in silence, and the best checkpoint would be chosen without it.
"""

from __future__ import annotations

import copy
import dataclasses
from typing import NamedTuple

import numpy as np

from trainwatch._formats.console.grammar.layout import Field
from trainwatch._formats.console.grammar.words import wording_of
from trainwatch._hook.masking import mask_text
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.log import Log
from trainwatch._text.formatting import plural

# Fewer values than this may be a closing report, and one that never changes is a setting.
_LEAST_VALUES = 5
_MOST_WORDINGS, _SHOWN, _POINTS_COMPARED = 100, 80, 50


class _Wording(NamedTuple):
    """The lines that have the same words before their number."""

    lines: int
    changes: int
    last_line: str
    last_number: str
    # They may only repeat the best so far, since the number has never turned back.
    may_be_a_best: bool = False
    # Whether the number last rose, or None if it has not moved.
    has_risen: bool | None = None


class UnreadResults:
    """Counts the lines whose result was not read, by their wording."""

    def __init__(self) -> None:
        self._wordings: dict[str, _Wording] = {}

    def see(self, line: str, at: Field, text_start: int, is_remark: bool) -> None:
        key, number = wording_of(line[text_start : at.start]), at.text(line)
        if key not in self._wordings and len(self._wordings) >= _MOST_WORDINGS:
            return
        old = self._wordings.get(key, _Wording(0, 0, "", "", is_remark))
        has_changed, has_risen = number != old.last_number, old.has_risen
        if has_changed and old.lines and old.may_be_a_best:
            has_risen = at.read(line) > Field(0, len(old.last_number)).read(old.last_number)
        may_be_a_best = old.may_be_a_best and old.has_risen in (None, has_risen)
        lines, changes = old.lines + 1, old.changes + has_changed
        self._wordings[key] = _Wording(
            lines, changes, line[text_start:], number, may_be_a_best, has_risen
        )

    def fork(self) -> UnreadResults:
        twin = copy.copy(self)
        twin._wordings = dict(self._wordings)
        return twin

    def added_to(self, log: Log) -> Log:
        """Returns the log, with a guess about the commonest wording that no curve repeats."""
        missed = [
            wording
            for wording in self._wordings.values()
            if wording.changes >= _LEAST_VALUES
            and not (wording.may_be_a_best or _is_on_a_curve(wording.last_number, log))
        ]
        if not missed:
            return log
        lines, _, line, *_ = max(missed)
        guess = Inference(
            Topic.ROLE,
            f"Its curves leave out {plural(lines, 'line')} like `{_shown(line)}`",
            "their wording is not understood, though they may hold a result",
            Certainty.GUESSED,
            hint="describe those lines with --pattern",
        )
        return dataclasses.replace(log, inferences=(*log.inferences, guess))


def _shown(line: str) -> str:
    return " ".join(mask_text(line).split())[:_SHOWN]


def _is_on_a_curve(number: str, log: Log) -> bool:
    """Whether a number is one of the latest points, as it would be printed with these digits."""
    number = number.replace(",", "")
    digits, _, exponent = number.lower().partition("e")
    grain = float(f"1e-{len(digits.partition('.')[2])}") * float(f"1e{exponent or 0}")
    with np.errstate(all="ignore"):
        return any(
            (np.abs(one.values[-_POINTS_COMPARED:] - float(number)) <= grain / 2).any()
            for one in log.series.values()
        )
