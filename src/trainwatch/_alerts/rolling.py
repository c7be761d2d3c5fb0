"""Statistics over the last few points at each point.

Each result depends on its own window alone, to the last bit. So a run gives the same alerts
however its records were batched. Widths are powers of two, and NaN counts as absent.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from trainwatch._model.series import Flags, Floats, Ints


def finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)


def before(values: Floats, count: int = 1) -> Floats:
    """At each point, the value that many points earlier."""
    return _after(np.nan, count, values)[: len(values)]


def latest(values: Floats, count: int) -> Floats:
    """A row for each of the last few points, the newest first. Any count will do, and NaN stays."""
    return np.array([values, *(before(values, back) for back in range(1, count))])


def _after(filler: float, count: int, values: Floats) -> Floats:
    padded = np.empty(count + len(values))
    padded[:count], padded[count:] = filler, values
    return padded


def _doubling(combine: Any, values: Floats, width: int) -> Floats:
    values, reach = _after(np.nan, width - 1, values), 1
    while reach < width:
        values = combine(values[reach:], values[:-reach])
        reach *= 2
    return values


def highest(values: Floats, width: int) -> Floats:
    return _doubling(np.fmax, values, width)


def lowest(values: Floats, width: int) -> Floats:
    return _doubling(np.fmin, values, width)


def mean(values: Floats, width: int) -> Floats:
    return means(values, width)[0]


def means(values: Floats, *widths: int) -> list[Floats]:
    """Over each of these widths, the narrowest first. Each builds on the one before."""
    padded = _after(np.nan, widths[-1] - 1, values)
    known = padded == padded
    sums, counts, reach, found = np.where(known, padded, 0.0), known.astype(float), 1, []
    for width in widths:
        while reach < width:
            sums, counts = sums[reach:] + sums[:-reach], counts[reach:] + counts[:-reach]
            reach *= 2
        first = len(sums) - len(values)
        found.append(sums[first:] / counts[first:])
    return found


def count(flags: Flags, width: int) -> Ints:
    """Any width will do here."""
    totals = flags.cumsum()
    counts = totals.copy()
    counts[width:] -= totals[:-width]
    return counts


def in_a_row(flags: Flags, length: int) -> Flags:
    return count(flags, length) == length if flags.any() else flags


def rises(values: Floats, width: int) -> Floats:
    """The noise, as twice the mean step upward. A curve that only falls has none."""
    return 2 * mean(np.maximum(values - before(values), 0.0), width)
