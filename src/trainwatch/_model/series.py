"""A series is one metric's points, as they are at one moment."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainwatch._model.metrics import Direction

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

NO_STEP = -(2**62)
END_OF_STEPS = 2**62
_LEAST_TO_BE_CONSTANT = 3
_SMOOTHED_STRETCHES = 12
_WIDEST_SMOOTHING = 64
_AROUND = 3
_SAME_LEVEL = 0.1


class Point(NamedTuple):
    step: int
    value: float


class Extremes(NamedTuple):
    """The lowest and highest finite points of a series, and how many points are not finite."""

    lowest: Point | None
    highest: Point | None
    non_finite: int

    def best(self, direction: Direction) -> Point | None:
        return self.lowest if direction == "min" else self.highest


@dataclass(frozen=True, eq=False)
class Series:
    """At least one point, in strictly increasing step order.

    Of two series with equal `lineage`, the shorter is the start of the longer. That lets
    consumers carry on from where they were.
    """

    name: str
    steps: Ints
    values: Floats
    lineage: object = field(default_factory=object)

    def __len__(self) -> int:
        return len(self.steps)

    def point(self, index: int) -> Point:
        return Point(int(self.steps[index]), float(self.values[index]))

    @property
    def first(self) -> Point:
        return self.point(0)

    @property
    def last(self) -> Point:
        return self.point(-1)

    def count_before(self, step: int) -> int:
        return int(self.steps.searchsorted(step))

    def at(self, step: int) -> float | None:
        """Returns the value logged at exactly this step, if any."""
        point = self.latest(step)
        return point.value if point and point.step == step else None

    def latest(self, step: int) -> Point | None:
        """Returns the last point at or before this step, if any."""
        count = self.count_before(step + 1)
        return self.point(count - 1) if count else None

    def nearest(self, step: int) -> Point:
        after = min(self.count_before(step), len(self) - 1)
        around = (self.point(max(after - 1, 0)), self.point(after))
        return min(around, key=lambda point: abs(point.step - step))

    def after(self, step: int) -> Series | None:
        start = self.count_before(step + 1)
        is_empty = start == len(self)
        return None if is_empty else Series(self.name, self.steps[start:], self.values[start:])

    def between(self, first_step: int, last_step: int) -> Floats:
        """Returns the values from one step to another, both included."""
        return self.values[self.count_before(first_step) : self.count_before(last_step + 1)]

    @cached_property
    def extremes(self) -> Extremes:
        finite = np.isfinite(self.values)
        bad = len(self) - int(np.count_nonzero(finite))
        if bad == len(self):
            return Extremes(None, None, bad)
        steps, values = self.steps, self.values
        sound = values[finite] if bad else values
        # argmin would copy a read-only array; min and a comparison do not.
        low, high = ((values == bound).argmax() for bound in (sound.min(), sound.max()))
        lowest, highest = (Point(int(steps[i]), float(values[i])) for i in (low, high))
        return Extremes(lowest, highest, bad)

    @property
    def is_from_scratch(self) -> bool:
        """Whether its first point is no further from step 0 than one stride."""
        return len(self) > 1 and self.first.step <= self.point(1).step - self.first.step

    @property
    def is_constant(self) -> bool:
        """Whether it has enough points to have moved, and all of them are equal."""
        values = self.values
        if len(values) < _LEAST_TO_BE_CONSTANT or values[0] != values[len(values) // 2]:
            return False
        lowest, highest, non_finite = self.extremes
        return bool(lowest and highest and lowest.value == highest.value and not non_finite)

    @property
    def smoothing(self) -> int:
        """How many points each of `smoothed` is the mean of."""
        return min(max(len(self) // _SMOOTHED_STRETCHES, 1), _WIDEST_SMOOTHING)

    @property
    def last_smoothed(self) -> float:
        """The last of `smoothed`, without a pass over all the rest."""
        latest = list(filter(math.isfinite, self.values[-self.smoothing :].tolist()))
        return sum(latest) / len(latest) if latest else math.nan

    @cached_property
    def smoothed(self) -> Series:
        """Trailing means, from the first point that has a whole one."""
        width, known = self.smoothing, np.isfinite(self.values)
        with np.errstate(all="ignore"):
            sums, counts = (
                np.append(0, x.cumsum()) for x in (np.where(known, self.values, 0), known)
            )
            means = (sums[width:] - sums[:-width]) / (counts[width:] - counts[:-width])
        return Series(self.name, self.steps[width - 1 :], means)


def all_steps(series: Iterable[Series]) -> Ints:
    """Returns, in order, each step at which any of these series has a point."""
    steps: Ints = np.empty(0, np.int64)
    for one in sorted(series, key=len, reverse=True):
        if not len(steps):
            steps = one.steps
        elif len(one) != len(steps) or not np.array_equal(one.steps, steps):
            places = steps.searchsorted(one.steps)
            new = steps[np.minimum(places, len(steps) - 1)] != one.steps
            if new.any():
                steps = np.insert(steps, places[new], one.steps[new])
    return steps


def goes_on_at_its_level(new: Series, old: Series) -> bool:
    """Whether a loss goes on at about the level that another had at that step."""
    at = old.count_before(new.first.step)
    around, opening = old.values[max(at - _AROUND, 0) : at + _AROUND], new.values[:_AROUND]
    around, opening = around[np.isfinite(around)], opening[np.isfinite(opening)]
    if not (len(around) and len(opening)):
        return False
    level, spread = statistics.median(around.tolist()), float(around.max()) - float(around.min())
    start: float = statistics.median(opening.tolist())
    return bool(abs(start - level) <= 2 * spread + _SAME_LEVEL * abs(level))


def new_bests(score: Series, direction: str) -> list[int]:
    """Returns the index of each value that was better than all before it."""
    so_far = np.fmin.accumulate(score.values if direction == "min" else -score.values)
    return [0, *(np.flatnonzero(so_far[1:] < so_far[:-1]) + 1).tolist()]
