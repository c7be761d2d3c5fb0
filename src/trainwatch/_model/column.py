"""A column holds one metric's points while they grow, and hands out immutable `Series`."""

from __future__ import annotations

import math
from typing import TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from trainwatch._model.series import NO_STEP, Floats, Ints, Series

_Number = TypeVar("_Number", np.int64, np.float64)
# Spare room in an array this long costs no memory until it is used.
_MAPPED_LENGTH = 16_384
# Evenly spaced steps, by their first and their stride. Most columns of most runs share a few.
_RAMPS = WeakValueDictionary[tuple[int, int], Ints]()


def _ramp(first: int, stride: int, length: int) -> Ints:
    """Returns a shared, read-only array of at least `length` evenly spaced steps."""
    steps = _RAMPS.get((first, stride))
    if steps is None or len(steps) < length:
        steps = _RAMPS[first, stride] = first + stride * np.arange(length, dtype=np.int64)
        steps.flags.writeable = False
    return steps


class Column:
    """Appends in place, and copies before it changes a point that a Series may show.

        put(10, 0.9), put(20, 0.8)
        a = series()     has steps 10 and 20, and is a view of the column's arrays
        put(30, 0.7)     writes beyond the end of `a`, which does not see it
        b = series()     has steps 10, 20 and 30, and the lineage of `a`
        drop_from(20)    copies the arrays, so that `a` and `b` stay as they are
        c = series()     has step 10, and a new lineage

    Evenly spaced steps that arrive through `extend` take no memory of their own. They are a view of
    a ramp that columns share, until a step breaks the pattern.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.size = 0
        self.last_step = NO_STEP
        self.lineage = object()
        self._steps: Ints = np.empty(4, np.int64)
        self._values: Floats = np.empty(4, np.float64)
        # While this is not 0, the steps are a ramp.
        self._stride = 0
        # A Series shows these arrays.
        self._shared = False
        # This is a fork, and the arrays are still the original's.
        self._borrowed = False
        self._view: Series | None = None

    @property
    def first_step(self) -> int:
        return int(self._steps[0]) if self.size else NO_STEP

    @property
    def last_value(self) -> float:
        return float(self._values[self.size - 1])

    def extend(self, steps: Ints, values: Floats) -> None:
        """Adds points whose steps rise strictly from beyond the last one."""
        if not len(steps):
            return
        if not self.size and len(steps) > 1:
            first, self._stride = int(steps[0]), int(steps[1] - steps[0])
            self._steps = _ramp(first, self._stride, len(self._values))
        end = self._make_room(len(steps))
        if not self._stride or (self._steps[self.size : end] != steps).any():
            self._own_steps()[self.size : end] = steps
        self._values[self.size : end] = values
        self.size, self.last_step = end, int(steps[-1])

    def put(self, step: int, value: float) -> None:
        """Adds one point at or after the last. A repeat replaces it, but never hides a NaN."""
        if step == self.last_step:
            held = self._values[self.size - 1]
            if held == value or not math.isfinite(held):
                return
            self.drop_from(step)
        end = self._make_room(1)
        if not self._stride or self._steps[self.size] != step:
            self._own_steps()[self.size] = step
        self._values[self.size] = value
        self.size, self.last_step = end, step

    def insert(self, step: int, value: float) -> None:
        """Adds one point before the last, at a step that has none."""
        later = self.series().after(step)
        assert later is not None
        self.drop_from(step)
        self.put(step, value)
        self.extend(later.steps, later.values)

    def drop_from(self, step: int) -> None:
        if step > self.last_step:
            return
        self.size = int(self._steps[: self.size].searchsorted(step))
        self.last_step = int(self._steps[self.size - 1]) if self.size else NO_STEP
        self.lineage = object()
        self._view = None
        if self._shared:
            self._reallocate(self.size + self.size // 4 + 4)

    def series(self) -> Series:
        if self._view is None:
            steps, values = self._steps[: self.size], self._values[: self.size]
            steps.flags.writeable = values.flags.writeable = False
            self._view = Series(self.name, steps, values, self.lineage)
            self._shared = True
        return self._view

    def fork(self) -> Column:
        """Returns a throwaway copy for trying out a point. It copies the arrays before adding."""
        if self.size:
            self.series()  # shared with the copy, and safe from it
        twin = Column.__new__(Column)
        vars(twin).update(vars(self), _borrowed=True)
        return twin

    def _make_room(self, count: int) -> int:
        """Makes room for `count` more points, and returns the size that they will bring it to."""
        self._view = None
        end = self.size + count
        if self._borrowed:
            # The original will append in place, over whatever was published from here.
            self.lineage = object()
            self._reallocate(end + 4)
        elif end > len(self._values):
            spare = self.size if self.size >= _MAPPED_LENGTH else self.size // 4 + 4
            self._reallocate(max(end, self.size + spare))
        return end

    def _own_steps(self) -> Ints:
        """Returns a writable array of steps, which is a copy if they were a shared ramp."""
        if self._stride:
            self._stride = 0
            self._steps = self._moved(self._steps, len(self._values))
        return self._steps

    def _reallocate(self, capacity: int) -> None:
        self._values = self._moved(self._values, capacity)
        if self._stride:
            self._steps = _ramp(int(self._steps[0]), self._stride, capacity)
        else:
            self._steps = self._moved(self._steps, capacity)
        self._shared = self._borrowed = False

    def _moved(self, array: NDArray[_Number], capacity: int) -> NDArray[_Number]:
        moved = np.empty(capacity, array.dtype)
        moved[: self.size] = array[: self.size]
        return moved
