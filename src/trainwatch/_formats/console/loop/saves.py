"""Finds the score by which a job saves, from where its console says that it does.

Epoch 1 val_loss 0.9
Saving model
Epoch 2 val_loss 0.7
Saving model
Epoch 3 val_loss 0.8     Each new best was saved, and nothing else was.
Epoch 4 val_loss 0.9
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from trainwatch._formats.console.grammar.words import wording_of
from trainwatch._model import metrics
from trainwatch._model.log import Log, SavedBests
from trainwatch._model.series import Series

_MOST_WORDINGS, _MOST_SAVES, _MOST_SCORES = 8, 20, 24
# With fewer evaluations unsaved, the job may save at each one, or have been cut off.
_LEAST_UNSAVED = 2
_BESTS_RETURNED = 3
# The saves must be able to fall in this many ways for each score that is tried.
_BEYOND_CHANCE = 4


class Saves:
    """Remembers the last steps at which each kind of line has announced a save."""

    def __init__(self) -> None:
        self._steps: dict[str, tuple[int, ...]] = {}

    def see(self, text: str, step: int) -> None:
        wording = wording_of(text[:200])
        if wording in self._steps or len(self._steps) < _MOST_WORDINGS:
            self._steps[wording] = (*self._steps.get(wording, ()), step)[-_MOST_SAVES:]

    def bests_saved(self, log: Log) -> SavedBests | None:
        """Finds the score whose every new best was saved, if there is one."""
        names = [name for name in log.series if metrics.is_score(name)] if self._steps else []
        # Scores that fit the same saves agree on the best step, so the usual one is named.
        names.sort(key=lambda name: not metrics.is_loss(name))
        for name in filter(metrics.direction, names[:_MOST_SCORES]):
            score = log.series[name]
            bests = _new_bests(score)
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


def _new_bests(score: Series) -> list[int]:
    """Returns the index of each evaluation that was better than all before it."""
    values = score.values if metrics.direction(score.name) == "min" else -score.values
    so_far = np.fmin.accumulate(values)
    return [0, *(np.flatnonzero(so_far[1:] < so_far[:-1]) + 1).tolist()]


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
