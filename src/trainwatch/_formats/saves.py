"""Finds the score by which a job saves, from where its log says that it does.

A table says so in a column such as `is_best`, and a console in a line:

    Epoch 1 val_loss 0.9
    Saving model
    Epoch 2 val_loss 0.7
    Saving model
    Epoch 3 val_loss 0.8     Each new best was saved, and nothing else was.
    Epoch 4 val_loss 0.9
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from trainwatch._formats.records import FLAG, Table
from trainwatch._model import metrics
from trainwatch._model.log import SavedBests
from trainwatch._model.patterns import deferred
from trainwatch._model.series import Ints, Series, new_bests

_MARKING_COLUMN = deferred(r"(?i)(is[_ ]?)?((new|saved)[_ ]?)?best([_ ]?model)?|improved|saved")
_MOST_KINDS, _MOST_SAVES, _MOST_SCORES = 8, 20, 24
# With fewer evaluations unsaved, the job may save at each one, or have been cut off.
_LEAST_UNSAVED = 2
_BESTS_RETURNED = 3
# The saves must be able to fall in this many ways for each score that is tried.
_BEYOND_CHANCE = 4


class Saves:
    """Remembers the last steps at which each kind of line, or each column, has marked a save."""

    def __init__(self) -> None:
        # It is replaced and never changed, so that a shallow copy is independent.
        self._steps: Mapping[str, tuple[int, ...]] = {}

    def see(self, kind: str, *steps: int) -> None:
        if kind in self._steps or len(self._steps) < _MOST_KINDS:
            self._steps = {**self._steps, kind: (*self._steps.get(kind, ()), *steps)[-_MOST_SAVES:]}

    def see_rows(self, steps: Ints, table: Table) -> None:
        for name, cells in table.columns.items():
            if _MARKING_COLUMN.fullmatch(name.removeprefix(FLAG)):
                marked = steps[cells.rows[cells.values == 1]]
                if len(marked):
                    self.see(name, *marked[-_MOST_SAVES:].tolist())

    def bests_saved(self, series: Mapping[str, Series]) -> SavedBests | None:
        """Finds the score whose every new best was saved, if there is one."""
        names = [name for name in series if metrics.is_score(name)] if self._steps else []
        # Scores that fit the same saves agree on the best step, so the usual one is named.
        names.sort(key=lambda name: not metrics.is_loss(name))
        for name in filter(metrics.direction, names[:_MOST_SCORES]):
            score = series[name]
            bests = new_bests(score, metrics.direction(name) or "min")
            if len(score) - len(bests) < _LEAST_UNSAVED:
                continue
            if name != names[0] and _may_fit_by_chance(bests, score, len(names) - 1):
                continue
            for steps in self._steps.values():
                if _are_saves_of(steps, score, bests):
                    values = tuple(score.values[bests[-_BESTS_RETURNED:]].tolist())
                    last = max(others[-1] for others in self._steps.values())
                    return SavedBests(values, is_last_save=steps[-1] == last)
        return None


def _may_fit_by_chance(bests: Sequence[int], score: Series, tried: int) -> bool:
    """Among many scores and few evaluations, some score's new bests fit any saves."""
    later = min(len(score) - 1, _MOST_SAVES)
    return math.comb(later, min(len(bests) - 1, later - 1)) < _BEYOND_CHANCE * tried


def _are_saves_of(steps: Sequence[int], score: Series, bests: Sequence[int]) -> bool:
    """Whether the saves came just after the new bests, or all just before those were printed."""
    saved = sorted(set((score.steps.searchsorted(steps, "right") - 1).tolist()))
    # An evaluation before training is seldom saved.
    is_all = len(saved) >= min(len(bests) - 1, _MOST_SAVES)
    return is_all and list(bests[-len(saved) :]) in (saved, [index + 1 for index in saved])
