"""Where a curve began, where it was best and where it is now, each beyond its noise."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trainwatch._analysis.best import direction_of
from trainwatch._model.run import Run
from trainwatch._model.series import Series, median

_STRETCHES = 20
_SAMPLES, _LEAST_LEVELS = 100, 16
# A change counts beyond this many errors of a mean, and this share of the curve's size.
_ERRORS, _LEAST_CHANGE = 2, 0.005
# The best of many means is a lucky one, so a fall from it needs more.
_ERRORS_FROM_BEST = 6
# Far from its best is this share of the best's size, and of the way from the start.
_FAR_BY_SIZE, _FAR_BY_GAIN = 0.25, 0.25


class Trend(NamedTuple):
    name: str
    first: float
    best: float
    last: float
    has_improved: bool
    is_worse_than_start: bool
    is_far_from_best: bool


def trend_of(run: Run, series: Series) -> Trend | None:
    """None if it has nothing to compare. It looks at a bounded sample, however long the run."""
    count = len(series)
    least = min(count // 6, 1 if run.is_evaluation(series.name) else 3)
    width = min(max(count // _STRETCHES, least, 1), _SAMPLES)
    starts = np.linspace(0, count - width, min(count, 2 * _STRETCHES)).astype(int)
    stretches = series.values[starts[:, None] + np.arange(width)]
    stretches = stretches[np.isfinite(stretches).all(axis=1)]
    if len(stretches) < 2:
        return None
    direction = direction_of(run, series.name)
    if run.best and run.best.metric == series.name:
        direction = run.best.direction
    sign = 1 if direction == "max" else -1
    with np.errstate(all="ignore"):
        # A loss has spikes, and a reward may be only ever 0 or 1.
        levels = stretches.mean(axis=1) if sign > 0 else median(stretches)
        # Bends show the noise, and a steady slope has none.
        bends = np.abs(np.diff(series.values[-_SAMPLES:], 2))
        bends = bends[np.isfinite(bends)]
        error = float(median(bends)) / width**0.5 if len(bends) > 2 else 0.0
        if len(levels) >= _LEAST_LEVELS:  # A running mean has few bends, and yet wanders.
            error = max(error, float(median(np.abs(np.diff(levels[::2], 2)))) / 2)
    first, last, best = float(levels[0]), float(levels[-1]), sign * float((sign * levels).max())
    clear = max(_ERRORS * error, _LEAST_CHANGE * abs(first))
    far = max(_ERRORS_FROM_BEST * error, _FAR_BY_SIZE * abs(best), _FAR_BY_GAIN * abs(best - first))
    gain = sign * (last - first)
    return Trend(
        series.name, first, best, last, gain > clear, gain < -clear, abs(best - last) > far
    )
