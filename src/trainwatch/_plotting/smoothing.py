"""A smooth line through noisy buckets, with no lag and no bias at either end."""

from __future__ import annotations

import math

import numpy as np

from trainwatch._model.series import Floats, Ints

# Each level's width, as a multiple of the one that suits the curve's noise.
LEVELS = {"off": 0.0, "light": 0.4, "auto": 1.0, "strong": 2.5, "heavy": 6.0}
_TOLERATED_NOISE = 0.006
# Points beyond this many spreads have no weight to speak of.
_REACH, _SPREAD_STEP = 4, 1.2
_CLIFF_NOISES, _LEAST_CLIFF, _MEDIAN_REACH = 3.0, 0.02, 3


def smooth(columns: Ints, heights: Floats, weights: Ints, level: str) -> Floats:
    """Fits a straight line around each point. Heights are fractions of the chart's height."""
    if len(heights) < 8 or not LEVELS[level]:
        return heights
    bends = abs(heights[2:] - 2 * heights[1:-1] + heights[:-2])
    noise = float(np.partition(bends, len(bends) // 2)[len(bends) // 2]) / 1.65
    points = min((noise / _TOLERATED_NOISE) ** 2 / 3.5, len(heights) / 50 + 0.7)
    points = max(points, 0.8) if LEVELS[level] > 1 else points
    if points * LEVELS[level] < 0.4:
        return heights
    spread = points * LEVELS[level] * (columns[-1] - columns[0]) / (len(columns) - 1)
    # In coarse steps, so that a new point does not move the whole line.
    spread = _SPREAD_STEP ** round(math.log(spread, _SPREAD_STEP))
    reach = int((np.arange(len(columns)) - columns.searchsorted(columns - _REACH * spread)).max())
    wanted = _around(len(columns), reach)
    near = np.minimum(np.maximum(wanted, 0), len(columns) - 1)
    offsets, neighbours = (columns[near] - columns) / spread, heights[near]
    kernel = np.exp(-0.5 * np.minimum(offsets**2, 100.0)) * weights[near] * (near == wanted)
    # Points on the other side of a cliff have no say, or the line would fall before the curve.
    levels = _running_median(heights)
    kernel *= np.abs(levels[near] - levels) <= max(_CLIFF_NOISES * noise, _LEAST_CLIFF)
    tilted = kernel * offsets
    total, tilt = kernel.sum(0), tilted.sum(0)
    bend = (tilted * offsets).sum(0) + 1e-6 * total
    level_sum, slope_sum = (kernel * neighbours).sum(0), (tilted * neighbours).sum(0)
    fitted = (bend * level_sum - tilt * slope_sum) / (total * bend - tilt**2)
    result: Floats = np.clip(fitted, heights.min(), heights.max())
    return result


def _running_median(heights: Floats) -> Floats:
    """It passes over a spike, and keeps an edge where it is."""
    near, last = _around(len(heights), _MEDIAN_REACH), len(heights) - 1
    reflected = last - abs(last - abs(near))
    medians: Floats = np.median(heights[reflected], axis=0)
    return medians


def _around(count: int, reach: int) -> Ints:
    """A column for each point, with the indices on either side. Sums down columns are quicker."""
    return np.arange(-reach, reach + 1)[:, None] + np.arange(count)
