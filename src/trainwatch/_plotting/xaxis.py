"""This module maps steps to positions along a chart, which may count steps, epochs or time."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from trainwatch._model.run import Run
from trainwatch._model.series import Floats, Series

Unit = Literal["step", "epoch", "time"]
UNITS: tuple[Unit, ...] = ("step", "epoch", "time")
_KNOTS = 4096


class Mapping(NamedTuple):
    """A piecewise linear map between steps and positions.

    It interpolates between its knots, and extrapolates beyond them at its average slope. With no
    knots, each step is its own position.
    """

    steps: Floats = np.empty(0)
    positions: Floats = np.empty(0)

    def to_positions(self, steps: Floats) -> Floats:
        return _interpolate(steps, self.steps, self.positions)

    def to_steps(self, positions: Floats) -> Floats:
        return _interpolate(positions, self.positions, self.steps)

    def position(self, step: float) -> float:
        return float(self.to_positions(np.array([step], float))[0])


def mapping_for(run: Run, unit: Unit) -> Mapping | None:
    """Returns a run's mapping to a unit, or None if the run does not record that unit."""
    if unit == "step":
        return Mapping()
    series = run.get("epoch") if unit == "epoch" else run.clock
    return _knots(series, unit) if series else None


def _knots(series: Series, unit: Unit) -> Mapping | None:
    """Builds a mapping from a sample of the points that rise strictly, so it can be inverted."""
    picked = np.append(np.arange(0, len(series) - 1, len(series) // _KNOTS + 1), len(series) - 1)
    steps, values = series.steps[picked].astype(float), series.values[picked]
    sane = np.abs(values) < 1e15
    steps, values = steps[sane], values[sane]
    rising = values > np.maximum.accumulate(np.append(-np.inf, values))[:-1] + 1e-9
    if np.count_nonzero(rising) < 2:
        return None
    steps, values = steps[rising], values[rising]
    return Mapping(steps, values - values[0] if unit == "time" else values)


def _interpolate(given: Floats, known: Floats, wanted: Floats) -> Floats:
    if not len(known):
        return given
    slope = (wanted[-1] - wanted[0]) / (known[-1] - known[0])
    outside = given - np.clip(given, known[0], known[-1])
    result: Floats = np.interp(given, known, wanted) + outside * slope
    return result
