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
from trainwatch._model.log import Log
from trainwatch._model.series import Series

_MOST_WORDINGS, _MOST_SAVES, _MOST_SCORES = 8, 20, 24
# With fewer evaluations unsaved, the job may save at each one, or have been cut off.
_LEAST_UNSAVED = 2
_RECORDS_GIVEN = 3
_BEYOND_CHANCE = 4


class Saves:
    """Remembers the last steps at which each kind of line has announced a save."""

    def __init__(self) -> None:
        self._steps: dict[str, tuple[int, ...]] = {}

    def see(self, text: str, step: int) -> None:
        wording = wording_of(text[:200])
        if wording in self._steps or len(self._steps) < _MOST_WORDINGS:
            self._steps[wording] = (*self._steps.get(wording, ()), step)[-_MOST_SAVES:]

    def records_saved(self, log: Log) -> tuple[float, ...]:
        """Returns the last best values of the score whose every new best was saved, if any was."""
        names = [name for name in log.series if metrics.is_score(name)] if self._steps else []
        # Scores that fit the same saves agree on the best step, so the usual one is named.
        names.sort(key=lambda name: not metrics.is_loss(name))
        for place, name in enumerate(filter(metrics.direction, names[:_MOST_SCORES])):
            score = log.series[name]
            records = _records_of(score)
            if len(score) - len(records) < _LEAST_UNSAVED:
                continue
            # Among many scores and few evaluations, some score's records would fit by chance.
            if place and _ways_to_fall(records, score) < _BEYOND_CHANCE * (len(names) - 1):
                continue
            if any(_are_saves_of(steps, score, records) for steps in self._steps.values()):
                return tuple(score.values[records[-_RECORDS_GIVEN:]].tolist())
        return ()


def _records_of(score: Series) -> list[int]:
    """Returns the index of each evaluation that was better than all before it."""
    values = score.values if metrics.direction(score.name) == "min" else -score.values
    so_far = np.fmin.accumulate(values)
    return [0, *(np.flatnonzero(so_far[1:] < so_far[:-1]) + 1).tolist()]


def _ways_to_fall(records: Sequence[int], score: Series) -> int:
    """Counts the ways in which so many records could lie among a score's first evaluations."""
    later = min(len(score) - 1, _MOST_SAVES)
    return math.comb(later, min(len(records) - 1, later - 1))


def _are_saves_of(steps: Sequence[int], score: Series, records: Sequence[int]) -> bool:
    """Whether the saves came just after the records, or all just before they were printed."""
    saved = sorted(set((score.steps.searchsorted(steps, "right") - 1).tolist()))
    # An evaluation before training is seldom saved.
    is_all = len(saved) >= min(len(records) - 1, _MOST_SAVES)
    return is_all and list(records[-len(saved) :]) in (saved, [index + 1 for index in saved])
