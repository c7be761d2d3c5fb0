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
    return np.concatenate([np.full(min(count, len(values)), np.nan), values[:-count]])


def latest(values: Floats, count: int) -> Floats:
    """A row for each of the last few points, the newest first. Any count will do, and NaN stays."""
    return np.array([values, *(before(values, back) for back in range(1, count))])


def _doubling(combine: Any, values: Floats, width: int) -> Floats:
    reach = 1
    while reach < min(width, len(values)):
        values = np.concatenate([values[:reach], combine(values[reach:], values[:-reach])])
        reach *= 2
    return values


def highest(values: Floats, width: int) -> Floats:
    return _doubling(np.fmax, values, width)


def lowest(values: Floats, width: int) -> Floats:
    return _doubling(np.fmin, values, width)


def mean(values: Floats, width: int) -> Floats:
    known = values == values
    return _doubling(np.add, np.where(known, values, 0.0), width) / count(known, width)


def count(flags: Flags, width: int) -> Ints:
    """Any width will do here."""
    totals = flags.cumsum()
    return np.concatenate([totals[:width], totals[width:] - totals[:-width]])


def in_a_row(flags: Flags, length: int) -> Flags:
    return count(flags, length) == length if flags.any() else flags


def rises(values: Floats, width: int) -> Floats:
    """The noise, as twice the mean step upward. A curve that only falls has none."""
    return 2 * mean(np.maximum(values - before(values), 0.0), width)
