"""Curves in a few cells."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from trainwatch._model.series import Series

# Without the tallest, which would touch the line above.
_BARS = "▁▂▃▄▅▆▇"
_SAMPLES = 64


class Sparklines:
    """Those of one quantity share a scale, so that a run which barely learned looks it."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._sketches: dict[Series, list[float]] = {}
        self._scales: dict[Series, tuple[float, float]] = {}

    def take(self, quantities: Mapping[Series, Hashable]) -> None:
        held, alike = self._sketches, defaultdict[Hashable, list[Series]](list)
        self._sketches = {s: held.get(s) or _sketch(s, self._width) for s in quantities}
        for series, quantity in quantities.items():
            alike[quantity].append(series)
        self._scales = {}
        for curves in alike.values():
            self._scales |= dict.fromkeys(curves, _scale([self._sketches[s] for s in curves]))

    def of(self, series: Series) -> str:
        return bars(self._sketches[series], *self._scales[series])


def _sketch(series: Series, width: int) -> list[float]:
    """Means of samples. A NaN or an infinity among them shows as a cross."""
    bounds = np.linspace(0, len(series), min(width, len(series)) + 1).astype(int).tolist()
    parts = (
        series.values[a:b][:: -((b - a) // _SAMPLES + 1)].tolist() for a, b in pairwise(bounds)
    )
    return [sum(value / len(sample) for value in sample) for sample in parts]


def _scale(sketches: Sequence[list[float]]) -> tuple[float, float]:
    """One run that blew up must not flatten all the others."""
    finite = [found for sketch in sketches if (found := list(filter(math.isfinite, sketch)))]
    if not finite:
        return 0.0, 0.0
    low, highs = min(map(min, finite)), sorted(map(max, finite))
    usual = highs[len(highs) // 2 if len(highs) > 2 else -1]
    return low, min(highs[-1], usual + (usual - low) / 2)


def bars(values: Sequence[float], low: float, high: float) -> str:
    span, tallest = high / 2 - low / 2 or 1.0, len(_BARS) - 1
    shares = (
        min(max((value / 2 - low / 2) / span, 0), 1) if math.isfinite(value) else None
        for value in values
    )
    return "".join("×" if share is None else _BARS[round(share * tallest)] for share in shares)
