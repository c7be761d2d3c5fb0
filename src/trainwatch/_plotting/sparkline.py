"""Curves in a few cells."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from trainwatch._model.series import Series

# Without the tallest, which would touch the line above.
_BARS = "▁▂▃▄▅▆▇"
_SAMPLES = 64


class _Sketch(NamedTuple):
    means: list[float]
    # Of those that are finite.
    low: float
    high: float


class Sparklines:
    """Those of one quantity share a scale, so that a run which barely learned looks it."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._sketches: dict[Series, _Sketch] = {}
        self._quantities: Mapping[Series, Hashable] = {}
        self._scales: dict[Hashable, tuple[float, float]] = {}

    def take(self, quantities: Mapping[Series, Hashable]) -> None:
        held, alike = self._sketches, defaultdict[Hashable, list[_Sketch]](list)
        self._sketches = {s: held.get(s) or _sketch(s, self._width) for s in quantities}
        for sketch, quantity in zip(self._sketches.values(), quantities.values(), strict=True):
            alike[quantity].append(sketch)
        self._quantities = quantities
        self._scales = {quantity: _scale(sketches) for quantity, sketches in alike.items()}

    def of(self, series: Series) -> str:
        return bars(self._sketches[series].means, *self._scales[self._quantities[series]])


def _sketch(series: Series, width: int) -> _Sketch:
    """Means of samples. A NaN or an infinity among them shows as a cross."""
    values, count = series.values, min(width, len(series))
    bounds = [len(values) * part // count for part in range(count + 1)]
    parts = (values[a:b][:: -((b - a) // _SAMPLES + 1)] for a, b in pairwise(bounds))
    means = [sum((sample / len(sample)).tolist()) for sample in parts]
    finite = list(filter(math.isfinite, means))
    return _Sketch(means, min(finite, default=math.inf), max(finite, default=-math.inf))


def _scale(sketches: Sequence[_Sketch]) -> tuple[float, float]:
    """One run that blew up must not flatten all the others."""
    highs = sorted(high for _, low, high in sketches if low <= high)
    if not highs:
        return 0.0, 0.0
    low = min(sketch.low for sketch in sketches)
    usual = highs[len(highs) // 2 if len(highs) > 2 else -1]
    return low, min(highs[-1], usual + (usual - low) / 2)


def bars(values: Sequence[float], low: float, high: float) -> str:
    span, tallest = high / 2 - low / 2 or 1.0, len(_BARS) - 1
    shares = (
        min(max((value / 2 - low / 2) / span, 0), 1) if math.isfinite(value) else None
        for value in values
    )
    return "".join("×" if share is None else _BARS[round(share * tallest)] for share in shares)
