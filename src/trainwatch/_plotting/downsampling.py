"""This module reduces a series of any length to a curve that fits a chart.

`bucket` summarises the points in each column of dots, and keeps their extremes so that no spike is
lost. `smooth` then draws a line through the buckets' means, with no lag and no bias at either end.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from trainwatch._model.series import Floats, Ints, Series


class Buckets(NamedTuple):
    """A summary of the points in each column. Columns without points are left out.

    If a column has no finite point, its low, high and mean are NaN.
    """

    columns: Ints
    counts: Ints
    lows: Floats
    highs: Floats
    means: Floats
    not_finite: Ints


def bucket(series: Series, edges: Ints) -> Buckets:
    """Summarises a series. Column i gets the steps from `edges[i]` to `edges[i + 1] - 1`."""
    bounds = series.steps.searchsorted(edges)
    columns = np.flatnonzero(bounds[1:] > bounds[:-1])
    counts = (bounds[1:] - bounds[:-1])[columns]
    if not len(columns):
        return Buckets(columns, counts, np.empty(0), np.empty(0), np.empty(0), counts)
    values, starts = series.values[bounds[0] : bounds[-1]], bounds[columns] - bounds[0]
    with np.errstate(all="ignore"):
        lows, highs = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        means = np.add.reduceat(values, starts) / counts
        not_finite = np.zeros(len(columns), np.int64)
        for index in np.flatnonzero(~np.isfinite(means)).tolist():
            part = values[starts[index] : starts[index] + counts[index]]
            part = part[np.isfinite(part)]
            not_finite[index] = counts[index] - len(part)
            if len(part):
                lows[index], highs[index] = part.min(), part.max()
                means[index] = (part / len(part)).sum()  # Dividing first avoids overflow.
            else:
                lows[index] = highs[index] = means[index] = np.nan
    return Buckets(columns, counts, lows, highs, np.clip(means, lows, highs), not_finite)


# Each level's width, as a multiple of the one that suits the curve's noise.
LEVELS = {"off": 0.0, "light": 0.4, "auto": 1.0, "strong": 2.5, "heavy": 6.0}
# The noise that may be left after smoothing, as a share of the chart's height.
_TOLERATED_NOISE = 0.006
# Points further away than this many standard deviations of the kernel are ignored.
_REACH, _SPREAD_STEP = 4, 1.2
# A change of level is a cliff if it exceeds this many times the noise, and this share of the
# height. The level is the median of this many points on either side.
_CLIFF_NOISES, _LEAST_CLIFF, _MEDIAN_REACH = 3.0, 0.02, 3


def smooth(columns: Ints, heights: Floats, weights: Ints, level: str) -> Floats:
    """Smooths by local linear regression, with a Gaussian kernel as wide as the noise requires.

    `heights` are shares of the chart's height, `weights` are the numbers of points in the buckets,
    and `level` is a key of `LEVELS`.
    """
    if len(heights) < 8 or not LEVELS[level]:
        return heights
    second_differences = abs(heights[2:] - 2 * heights[1:-1] + heights[:-2])
    noise = (
        float(
            np.partition(second_differences, len(second_differences) // 2)[
                len(second_differences) // 2
            ]
        )
        / 1.65
    )
    points = min((noise / _TOLERATED_NOISE) ** 2 / 3.5, len(heights) / 50 + 0.7)
    points = max(points, 0.8) if LEVELS[level] > 1 else points
    if points * LEVELS[level] < 0.4:
        return heights
    sigma = points * LEVELS[level] * (columns[-1] - columns[0]) / (len(columns) - 1)
    # The width changes in coarse steps, so that a new point does not move the whole line.
    sigma = _SPREAD_STEP ** round(math.log(sigma, _SPREAD_STEP))
    reach = int((np.arange(len(columns)) - columns.searchsorted(columns - _REACH * sigma)).max())
    window = _window_indices(len(columns), reach)
    clamped = np.minimum(np.maximum(window, 0), len(columns) - 1)
    offsets, neighbours = (columns[clamped] - columns) / sigma, heights[clamped]
    kernel = np.exp(-0.5 * np.minimum(offsets**2, 100.0)) * weights[clamped] * (clamped == window)
    # Points across a cliff get no weight, or the line would start to fall before the data does.
    levels = _running_median(heights)
    kernel *= np.abs(levels[clamped] - levels) <= max(_CLIFF_NOISES * noise, _LEAST_CLIFF)
    weighted_offsets = kernel * offsets
    total, first_moment = kernel.sum(0), weighted_offsets.sum(0)
    second_moment = (weighted_offsets * offsets).sum(0) + 1e-6 * total
    level_sum, slope_sum = (kernel * neighbours).sum(0), (weighted_offsets * neighbours).sum(0)
    fitted = (second_moment * level_sum - first_moment * slope_sum) / (
        total * second_moment - first_moment**2
    )
    result: Floats = np.clip(fitted, heights.min(), heights.max())
    return result


def _running_median(heights: Floats) -> Floats:
    """Returns the local level at each point. It ignores a spike, and leaves a cliff in place."""
    near, last = _window_indices(len(heights), _MEDIAN_REACH), len(heights) - 1
    reflected = last - abs(last - abs(near))
    medians: Floats = np.median(heights[reflected], axis=0)
    return medians


def _window_indices(count: int, reach: int) -> Ints:
    """Returns a column for each point, holding the indices within `reach` of it.

    NumPy sums down columns faster than along short rows.
    """
    return np.arange(-reach, reach + 1)[:, None] + np.arange(count)
