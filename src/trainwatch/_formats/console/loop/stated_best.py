"""Adds the best iteration that a booster names as it ends, which its curve may have skipped.

[100]   valid_0's auc: 0.790
[200]   valid_0's auc: 0.792
Early stopping, best iteration is:
[173]   valid_0's auc: 0.794         This becomes a point between the other two.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping

import numpy as np

from trainwatch._formats.dialects import NUMBER
from trainwatch._model.log import Log
from trainwatch._model.series import Series

_ITERATION = re.compile(r"(?:\[|\bbestIteration = )(\d{1,9})(?:\]|\s*$)")
_BEST_TEST = re.compile(rf"\bbestTest = ({NUMBER})")


class StatedBest:
    """The iteration and the results that the closing lines of a training call its best."""

    def __init__(self) -> None:
        self._step: int | None = None
        self._values: Mapping[str, float] = {}

    def see(self, line: str, values: Mapping[str, float]) -> None:
        """Takes a closing line, and any results that it names."""
        if tested := _BEST_TEST.search(line):  # CatBoost does not name its metric.
            self._step, values = None, dict.fromkeys(("test_loss", "test_score"), float(tested[1]))
        self._values = values or self._values
        if found := _ITERATION.search(line):
            self._step = int(found[1])

    def added_to(self, log: Log) -> Log:
        if self._step is None:
            return log
        step, series = self._step, dict(log.series)
        for name, value in self._values.items():
            if (curve := series.get(name)) and curve.at(step) is None:
                at = curve.count_before(step)
                steps, values = np.insert(curve.steps, at, step), np.insert(curve.values, at, value)
                series[name] = Series(name, steps, values)
        last_step = max((curve.last.step for curve in series.values()), default=0)
        curves = log.curves._replace(series=series, last_step=max(last_step, log.curves.last_step))
        return dataclasses.replace(log, curves=curves)
