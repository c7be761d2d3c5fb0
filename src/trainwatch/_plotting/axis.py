"""A y axis whose round numbers fall on the middles of evenly spaced rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from trainwatch._plotting import ticks
from trainwatch._plotting.scale import Scale

# In rows: from a row's middle to its lowest dot.
_TO_THE_EDGE = 3 / 8
_WORKABLE = 1e-100, 1e100
_FINEST_SHARE = 1e-11
# What a label that is far from the last, or crowds it, is worth in range that is left unused.
_SPARSE_COST, _CROWDED_COST = 0.03, 0.15
_MULTIPLES = {1: 0.0, 2: 0.0, 3: 0.15, 4: 0.1, 5: 0.0}
# A log scale is stretched by no more than this to put its powers of ten on rows.
_MOST_LOG_STRETCH = 1.3


class YAxis(NamedTuple):
    scale: Scale
    # By row, from the top.
    labels: dict[int, str]


class _AxisFit(NamedTuple):
    cost: float
    gap: float
    rows_apart: int
    # The lowest row's value, in rows.
    base: int


@lru_cache(maxsize=128)
def y_axis(scale: Scale, rows: int) -> YAxis:
    low, high = (math.log10(end) if scale.log else end for end in scale[:2])
    is_workable = _WORKABLE[0] < high - low and max(-low, high, scale.high) < _WORKABLE[1]
    is_workable = is_workable and high - low > _FINEST_SHARE * max(-low, high)
    fit = min(_fits(low, high, rows, scale.log), default=None) if is_workable else None
    if fit is None or (scale.log and scale.low < _WORKABLE[0]):
        return YAxis(scale, _where_they_fall(scale, rows))
    _, gap, apart, base = fit
    ends = [(base + place) * gap / apart for place in (-_TO_THE_EDGE, rows - 1 + _TO_THE_EDGE)]
    ends = [10**end for end in ends] if scale.log else ends
    marked = [place for place in range(rows) if (base + place) % apart == 0]
    values = [(base + place) // apart * gap for place in marked]
    texts = [ticks.label(10**v, 1) for v in values] if scale.log else ticks.labels(values, gap)
    fitted = Scale(min(ends[0], scale.low), max(ends[1], scale.high), scale.log)
    return YAxis(
        fitted, {rows - 1 - place: text for place, text in zip(marked, texts, strict=True)}
    )


def _fits(low: float, high: float, rows: int, is_log: bool) -> Iterator[_AxisFit]:
    needed, liked = (high - low) / max(rows - 1 + 2 * _TO_THE_EDGE, 1), 2 + rows // 7
    for apart in range(1, max(rows // 2, 2) + 2):
        for gap, oddness in _gaps_from(needed * apart, is_log):
            unit = gap / apart
            base = math.floor(low / unit + _TO_THE_EDGE + 1e-9)
            count = (base + rows - 1) // apart - (base - 1) // apart
            stretch = unit / needed
            if (base + rows - 1 + _TO_THE_EDGE + 1e-9) * unit >= high and count >= 2:
                cost = _SPARSE_COST * abs(apart - liked) + _CROWDED_COST * (apart == 1 and rows > 4)
                if not is_log or stretch <= _MOST_LOG_STRETCH:
                    yield _AxisFit(stretch + cost + oddness, gap, apart, base)


def _gaps_from(least: float, is_log: bool) -> list[tuple[float, float]]:
    """The first few round ones, each with its cost."""
    if is_log:
        return [(math.ceil(least) + more, 0.0) for more in (0.0, 1.0)]
    power = math.floor(math.log10(least))
    gaps = ((float(f"{m}e{p}"), cost) for p in (power, power + 1) for m, cost in _MULTIPLES.items())
    return [(gap, cost) for gap, cost in gaps if gap >= least * (1 - 1e-9)][: len(_MULTIPLES)]


def _where_they_fall(scale: Scale, rows: int) -> dict[int, str]:
    labels: dict[int, str] = {}
    for value, text in scale.ticks(rows):
        labels.setdefault(rows - 1 - round(scale.height(value) * (4 * rows - 1)) // 4, text)
    return labels
