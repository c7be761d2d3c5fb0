"""Any number of points to one summary for each column of dots. No extreme is lost."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trainwatch._model.series import Floats, Ints, Series


class Buckets(NamedTuple):
    """Only the columns that have points. Where none is finite, the three values are NaN."""

    columns: Ints
    counts: Ints
    lows: Floats
    highs: Floats
    means: Floats
    not_finite: Ints


def bucket(series: Series, edges: Ints) -> Buckets:
    """Column i gets the points from step edges[i] up to, but without, edges[i + 1]."""
    bounds = series.steps.searchsorted(edges)
    columns = np.flatnonzero(bounds[1:] > bounds[:-1])
    counts = (bounds[1:] - bounds[:-1])[columns]
    if not len(columns):
        return Buckets(columns, counts, np.empty(0), np.empty(0), np.empty(0), counts)
    values, starts = series.values[bounds[0] : bounds[-1]], bounds[columns] - bounds[0]
    with np.errstate(all="ignore"):
        lows, highs = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        means = np.add.reduceat(values, starts) / counts
        not_finite = np.zeros(len(columns), np.int64)
        for index in np.flatnonzero(~np.isfinite(means)).tolist():
            part = values[starts[index] : starts[index] + counts[index]]
            part = part[np.isfinite(part)]
            not_finite[index] = counts[index] - len(part)
            summary = (
                (part.min(), part.max(), (part / len(part)).sum()) if len(part) else [np.nan] * 3
            )
            lows[index], highs[index], means[index] = summary
    return Buckets(columns, counts, lows, highs, np.clip(means, lows, highs), not_finite)
