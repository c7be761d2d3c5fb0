"""What kind of noise a curve has."""

from __future__ import annotations

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.detector import Running, Window
from trainwatch._model import metrics
from trainwatch._model.run import Run
from trainwatch._model.series import Flags, Floats, Series

# For this many records, a running mean may be far off by luck, and its shape tells nothing yet.
# Only so many times its level is then beyond doubt.
UNSETTLED, UNSETTLED_LEVELS = 48, 5
_AVERAGES = frozenset(("avg", "average", "mean", "running"))
_FAR = 8
# Independent noise bends as much between neighbours as between far records, which gives a half.
# A random walk gives 0.78.
_MOSTLY_FAR = 0.62
# The mean step of independent noise, in standard deviations.
_STEP_IN_DEVIATIONS = 1.13


def logs_window_means(run: Run) -> bool:
    """Each loss is the mean of the batches since the last, as in Trainer or a log of epochs."""
    return run.logs_by_epoch or any(source.traits.counts_training for source in run.sources)


def is_averaged(run: Run, loss: Series) -> bool | None:
    """Whether it is a running mean. None if only its shape can tell."""
    if metrics.is_running_mean(loss.name):
        return True
    # A script that logs a norm logs the step's own values.
    if run.roles.grad_norm or logs_window_means(run):
        return False
    printed = any(source.traits.is_console for source in run.sources)
    return None if printed or not _AVERAGES.isdisjoint(metrics.words_of(loss.name)) else False


class Wandering:
    """At each new point, whether a curve may be a running mean, which wanders and has no jitter."""

    def __init__(self, is_averaged: bool | None) -> None:
        self._is_averaged, self._far = is_averaged, Running(np.add, 0.0)
        self.is_sure = bool(is_averaged)

    def at_each(self, window: Window) -> Flags:
        if self._is_averaged is not None:
            return np.full(len(window.values), self._is_averaged)
        near, far = (_bend(window.values, reach) for reach in (1, _FAR))
        count = self._far.before_each(window, (far > near).astype(float))
        compared = window.positions - 2 * _FAR
        return (window.positions < UNSETTLED) | (count > _MOSTLY_FAR * compared)


def _bend(x: Floats, reach: int) -> Floats:
    return np.abs(x - 2 * rolling.before(x, reach) + rolling.before(x, 2 * reach))


def deviation(x: Floats, width: int) -> Floats:
    """Of the last few points about their own trend, as their steps tell it."""
    return rolling.mean(np.abs(x - rolling.before(x)), width) / _STEP_IN_DEVIATIONS
