"""This module draws a histogram as bars, and estimates its percentiles."""

from __future__ import annotations

import numpy as np

from trainwatch._model.curves import UnreadableError
from trainwatch._model.samples import Histogram
from trainwatch._model.series import Floats
from trainwatch._text.formatting import number
from trainwatch._text.spans import Line

PERCENTILES = {"max": 1.0, "95%": 0.95, "median": 0.5, "5%": 0.05, "min": 0.0}
_BARS = " ▁▂▃▄▅▆▇█"


def _cumulative(histogram: Histogram) -> tuple[Floats, Floats]:
    """Returns the edges and the cumulative counts, without the empty buckets at either end."""
    edges, counts = histogram
    is_valid = counts.ndim == 1 and edges.shape == (len(counts) + 1,) and (counts >= 0).all()
    with np.errstate(all="ignore"):
        if not (is_valid and np.isfinite([np.ptp(edges), counts.sum()]).all() and counts.any()):
            raise UnreadableError("holds no finite values")
    first, last = np.flatnonzero(counts)[[0, -1]]
    return edges[first : last + 2], np.append(0, counts[first : last + 1].cumsum())


def percentiles(histogram: Histogram) -> Floats:
    """Estimates each of `PERCENTILES`, assuming that values are spread evenly within a bucket."""
    edges, total = _cumulative(histogram)
    return np.asarray(np.interp(np.array(list(PERCENTILES.values())) * total[-1], total, edges))


def shape(histogram: Histogram, width: int, height: int) -> list[Line]:
    """Draws bars above an axis. Buckets may differ in width, so they are resampled to columns."""
    edges, total = _cumulative(histogram)
    low, high, rows = edges[0], edges[-1], max(height - 1, 1)
    shares = np.diff(np.interp(np.linspace(low, high, width + 1), edges, total))
    if not shares.any():
        shares[width // 2] = 1
    # Rounded up, so that one outlier still shows.
    eighths = np.ceil((shares / shares.max() * 8 * rows).round(9)).astype(np.int64)
    levels = ((eighths - 8 * row).clip(0, 8).tolist() for row in reversed(range(rows)))
    bars: list[Line] = [[("".join(_BARS[level] for level in row), "c0")] for row in levels]
    left, middle, right = (number(float(value), 3) for value in (low, low / 2 + high / 2, high))
    room = width - 2 * max(len(left), len(right))
    between = middle.center(room) if room > len(middle) + 2 else " " * max(room, 1)
    side = max(len(left), len(right))
    return [*bars, [(left.ljust(side) + between + right.rjust(side), "dim")]]
