"""A curve in a few cells."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from trainwatch._model.series import Series

_BARS = "▁▂▃▄▅▆▇█"
_SAMPLES = 64


def sparkline(series: Series, width: int) -> str:
    """A sketch from samples. A cell with a NaN or an infinity among them is a cross."""
    bounds = np.linspace(0, len(series), min(width, len(series)) + 1).astype(int).tolist()
    means = []
    for start, end in pairwise(bounds):
        sample = series.values[start:end][:: -((end - start) // _SAMPLES + 1)].tolist()
        means.append(sum(value / len(sample) for value in sample))
    finite = [mean for mean in means if abs(mean) < np.inf]
    return bars(means, min(finite, default=0.0), max(finite, default=0.0))


def bars(values: Sequence[float], low: float, high: float) -> str:
    span = high / 2 - low / 2 or 1.0
    shares = ((value / 2 - low / 2) / span for value in values)
    return "".join(_BARS[min(max(int(s * 8), 0), 7)] if abs(s) < 1e6 else "×" for s in shares)
