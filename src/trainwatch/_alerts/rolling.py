"""Rolling statistics: at each point, a statistic of the last few points up to and including it.

Each result depends only on its own window, down to the last bit of rounding. A cumulative sum
would not give that, and a run's alerts would then depend on how its records were batched. Instead,
windows of width 2 are combined into windows of width 4, and so on. Widths must therefore be powers
of two, unless a function says otherwise. NaN counts as a missing value.
"""

from __future__ import annotations

import numpy as np

from trainwatch._model.series import Flags, Floats, Ints


def finite(values: Floats) -> Floats:
    """Replaces infinities with NaN, so that they count as missing."""
    return np.where(np.isfinite(values), values, np.nan)


def before(values: Floats, count: int = 1) -> Floats:
    """Returns, at each point, the value `count` points earlier. The first points get NaN."""
    return _padded(values, count)[: len(values)]


def lags(values: Floats, count: int) -> Floats:
    """Returns `count` rows: the values, the values one point earlier, and so on."""
    return np.array([values, *(before(values, lag) for lag in range(1, count))])


def highest(values: Floats, width: int) -> Floats:
    return _combined(np.fmax, values, width)


def lowest(values: Floats, width: int) -> Floats:
    return _combined(np.fmin, values, width)


def mean(values: Floats, width: int) -> Floats:
    return means(values, width)[0]


def means(values: Floats, *widths: int) -> list[Floats]:
    """Returns the means over several widths in one pass. The widths must be in rising order."""
    padded = _padded(values, widths[-1] - 1)
    is_known = ~np.isnan(padded)
    sums, counts = np.where(is_known, padded, 0.0), is_known.astype(float)
    covered, results = 1, []
    for width in widths:
        while covered < width:
            sums = sums[covered:] + sums[:-covered]
            counts = counts[covered:] + counts[:-covered]
            covered *= 2
        first = len(sums) - len(values)
        results.append(sums[first:] / counts[first:])
    return results


def count(flags: Flags, width: int) -> Ints:
    """Counts the flags that are set. The width can be any number."""
    totals = flags.cumsum()
    counts = totals.copy()
    counts[width:] -= totals[:-width]
    return counts


def in_a_row(flags: Flags, length: int) -> Flags:
    """Flags the points that end `length` set flags in a row. The length can be any number."""
    return count(flags, length) == length if flags.any() else flags


def upward_noise(values: Floats, width: int) -> Floats:
    """Measures noise as twice the mean upward change. A curve that only falls has none."""
    return 2 * mean(np.maximum(values - before(values), 0.0), width)


def deviation(values: Floats, width: int) -> Floats:
    """Estimates the standard deviation around the trend, from the changes between neighbours.

    For independent Gaussian noise, the mean change is 1.13 standard deviations.
    """
    return mean(np.abs(values - before(values)), width) / 1.13


def _padded(values: Floats, count: int) -> Floats:
    """Puts `count` NaNs in front of the values."""
    padded = np.empty(count + len(values))
    padded[:count] = np.nan
    padded[count:] = values
    return padded


def _combined(combine: np.ufunc, values: Floats, width: int) -> Floats:
    values, covered = _padded(values, width - 1), 1
    while covered < width:
        values = combine(values[covered:], values[:-covered])
        covered *= 2
    return values
