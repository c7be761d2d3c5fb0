"""Values to heights. Whatever goes in, what comes out is finite and on the chart."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainwatch._model.series import Floats
from trainwatch._plotting import ticks
from trainwatch._plotting.buckets import Buckets
from trainwatch._plotting.ticks import Tick

_LARGEST = 1.7e308
# A log scale is chosen when the bulk of a curve would lie in this share of a linear one.
_CRAMPED = 0.12
# The share of a range that may be added at either end, and the size below which none is.
_MOST_ROOM, _TINY = 1 / 24, 1e-100


class Scale(NamedTuple):
    low: float
    high: float
    log: bool

    def heights(self, values: Floats) -> Floats:
        """From 0 to 1. Values beyond the scale lie on its edge."""
        values = values.clip(self.low, self.high)
        low, high = self.low, self.high
        if self.log:
            values, low, high = np.log10(values), math.log10(low), math.log10(high)
        # Halves, so that the span of -1e308 to 1e308 does not overflow.
        with np.errstate(all="ignore"):
            found = (values / 2 - low / 2) / (high / 2 - low / 2)
        return np.where(np.isfinite(found), found, 0.5).clip(0.0, 1.0)

    def height(self, value: float) -> float:
        return float(self.heights(np.array([value]))[0])

    def with_room(self) -> Scale:
        if not _TINY < self.high / 2 - self.low / 2 < 1 / _TINY or (self.log and self.low < _TINY):
            return self
        if not self.log:
            return Scale(*outwards(self.low, self.high), False)
        low, high = outwards(math.log2(self.low), math.log2(self.high))
        return Scale(min(2**low, self.low), max(2**high, self.high), True)

    def ticks(self, rows: int) -> list[Tick]:
        place = ticks.logarithmic if self.log else ticks.linear
        for most in (max(min(rows // 2 + 1, rows // 4 + 4), 2), rows // 2 + 2, rows + 2):
            if len(found := place(self.low, self.high, most)) >= 2:
                return found
        return found or [(value, ticks.label(value, 3)) for value in (self.low, self.high)]


def outwards(low: float, high: float) -> tuple[float, float]:
    """Rounded so that a range which grows a little mostly stays the same."""
    if not _TINY < high - low < 1 / _TINY:
        return low, high
    unit = 2.0 ** math.floor(math.log2((high - low) * _MOST_ROOM))
    return math.floor(low / unit) * unit, math.ceil(high / unit) * unit


def scale_for(curves: Sequence[Buckets], log: bool | None, clip: bool) -> Scale | None:
    """`log` of None chooses. None comes back if there is nothing finite to show."""
    lows, highs, means = (
        values[values == values]
        for values in (np.concatenate([curve[field] for curve in curves]) for field in (2, 3, 4))
    )
    if not len(means):
        return None
    low, high = float(lows.min()), float(highs.max())
    bulk = [_quantile(curve.means, 0.75) for curve in curves if (curve.means == curve.means).any()]
    if log is None:
        cramped = len(means) >= 8 and max(bulk) - low < _CRAMPED * (high - low)
        # Zeros fall off a log scale, which is worth it only to show a curve that blew up.
        log = cramped and (high > 8 * low > 0 or (low == 0 and high > 1000 * max(bulk) > 0))
    log = log and high > 0
    if log and low <= 0:
        positive = np.concatenate([lows, means, highs])
        low = float(positive[positive > 0].min())
    if clip and len(means) >= 4:
        bottom, top = max(_quantile(lows, 0.08), low), _quantile(highs, 0.92)
        if top > bottom and log:
            reach = min(top / bottom, 1e100) ** 0.25
            low, high = max(low, bottom / reach), min(high, top * reach)
        elif top >= bottom:
            reach = top / 4 - bottom / 4
            low, high = max(low, bottom - reach), min(high, top + reach)
    if not high / 2 - low / 2 > 1e-13 * abs(high):
        margin = max(abs(high) / 10, 1e-300) if high else 1.0
        low, high = max(low - margin, low / 2 if log else -_LARGEST), min(high + margin, _LARGEST)
        low, high = max(low, 5e-324) if log else low, max(high, low)
    elif not log and 0 < low < 0.1 * high:
        low = 0.0
    return Scale(low, high, log)


def _quantile(values: Floats, share: float) -> float:
    known = np.sort(values[values == values])
    return float(known[int(share * (len(known) - 1))])
