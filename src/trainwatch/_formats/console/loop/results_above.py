"""Finds evaluations that are printed above the line of their epoch, with no counter of their own.

    Validation: loss 1.53                This is of epoch 1, and no baseline from before training,
    Epoch 1 done, train loss 1.76
    Validation: loss 1.28
    Epoch 2 done, train loss 1.42        since none follows the last epoch's line.

A loop that does print a baseline looks just the same while it evaluates. So the reading is a guess
unless the job has ended, or the lines have times.
"""

from __future__ import annotations

import copy
import dataclasses

import numpy as np

from trainwatch._formats.console.loop.entries import Entry
from trainwatch._model import metrics
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.log import Log
from trainwatch._model.series import Series

_ABOVE = Inference(
    Topic.STEP,
    "Each evaluation is of the epoch on the line beneath it",
    "one comes before the first epoch's line, and none after the last",
)
_HINT = "print the epoch on the line of each evaluation"
_MAY_BE_ABOVE = _ABOVE._replace(certainty=Certainty.GUESSED, hint=_HINT)
_MAY_BE_BENEATH = Inference(
    Topic.STEP,
    "Each evaluation is of the epoch on the line above it",
    "the first is poor, as a baseline is; but none has followed the last epoch's line yet",
    Certainty.GUESSED,
    _HINT,
)
# Two lines that are printed one after the other are no further apart than this, on a coarse clock.
_TOGETHER_SECONDS = 1.0


class ResultsAbove:
    """Pairs each epoch's line with the evaluation above it, for as long as each has just one."""

    def __init__(self) -> None:
        self._is_possible = True
        self._waiting: Entry | None = None
        self._by_step: dict[int, dict[str, float]] = {}
        self._first_is_poor = False
        # The time of the last epoch's line, and how many evaluations came with either line.
        self._time: float | None = None
        self._with_next = self._with_last = 0

    def __deepcopy__(self, memo: object) -> ResultsAbove:
        twin = copy.copy(self)
        twin._by_step = dict(self._by_step)
        return twin

    def see_evaluation(self, entry: Entry) -> None:
        if entry.epoch or entry.step or self._waiting:
            self._rule_out()
        self._waiting = entry if self._is_possible else None

    def see_epoch(self, entry: Entry, step: int) -> None:
        """Takes the line of an epoch, which has been given this step."""
        above, self._waiting = self._waiting, None
        if above is None or entry.evaluated:
            self._rule_out()
            return
        if not self._by_step:
            losses = (value for name, value in above.evaluated.items() if metrics.is_loss(name))
            self._first_is_poor = entry.loss is None or next(losses, np.inf) > entry.loss
        while self._by_step and next(reversed(self._by_step)) >= step:
            self._by_step.popitem()
        self._by_step[step] = above.evaluated
        printed, last, self._time = above.times.time_of_day, self._time, entry.times.time_of_day
        if printed is not None and last is not None and self._time is not None:
            self._with_next += self._time - printed <= _TOGETHER_SECONDS < printed - last
            self._with_last += printed - last < self._time - printed

    def applied_to(self, log: Log, has_ended: bool) -> Log:
        """Returns the log with its evaluations at the epochs beneath them, if they are of those."""
        gaps = len(self._by_step) - 1
        if self._waiting or gaps < 1 or 2 * self._with_last > gaps:
            return log
        reason = _ABOVE if has_ended or 2 * self._with_next > gaps else _MAY_BE_ABOVE
        if reason is _MAY_BE_ABOVE and self._first_is_poor:
            return dataclasses.replace(log, inferences=(*log.inferences, _MAY_BE_BENEATH))
        series = dict(log.series)
        for name in series.keys() & {name for row in self._by_step.values() for name in row}:
            points = {step: row[name] for step, row in self._by_step.items() if name in row}
            series[name] = Series(name, np.array(list(points)), np.array(list(points.values())))
        curves = log.curves._replace(series=series)
        return dataclasses.replace(log, curves=curves, inferences=(*log.inferences, reason))

    def _rule_out(self) -> None:
        self._is_possible, self._by_step = False, {}
