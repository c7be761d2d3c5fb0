"""This module puts a tracker's measurements of the machine on a run's steps.

They are recorded by time, and not by step. If steps 10 and 20 were logged at 100 s and 200 s,
readings at 130 s and 190 s both belong to step 20, and the later one is kept. A reading at 210 s
waits until another step is logged.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable

import numpy as np

from trainwatch._model.column import Column
from trainwatch._model.curves import MAX_METRICS
from trainwatch._model.metrics import SYSTEM
from trainwatch._model.series import Series


class _Readings:
    """The readings of one metric, of which the first `placed` have been given steps."""

    def __init__(self, name: str) -> None:
        self.times, self.values = array("d"), array("d")
        self.column, self.placed = Column(name), 0

    def place_on(self, clock: Series) -> None:
        """Gives steps to the readings that `clock`, the time of each step, has caught up with."""
        times = np.array(self.times[self.placed :])
        at = np.maximum.accumulate(clock.values.searchsorted(times))
        at = at[at < len(clock)]
        for index in np.flatnonzero(at != np.append(at[1:], -1)).tolist():
            if (step := int(clock.steps[at[index]])) >= self.column.last_step:
                self.column.put(step, self.values[self.placed + index])
        self.placed += len(at)


class SystemMetrics:
    """Collects readings by time, and turns them into series by step."""

    def __init__(self) -> None:
        self._by_name: dict[str, _Readings] = {}
        self._lineage: object = None

    def add(self, name: str, times: Iterable[float], values: Iterable[float]) -> None:
        name = SYSTEM + name.removeprefix(SYSTEM)
        if name not in self._by_name and len(self._by_name) < MAX_METRICS:
            self._by_name[name] = _Readings(name)
        if readings := self._by_name.get(name):
            readings.times.extend(times)
            readings.values.extend(values)

    def series(self, clock: Series | None) -> dict[str, Series]:
        """Returns every metric's series. If the run was rewound, all readings are placed again."""
        if clock is None:
            return {}
        is_rewound, self._lineage = clock.lineage != self._lineage, clock.lineage
        for name, readings in self._by_name.items():
            if is_rewound:
                readings.column, readings.placed = Column(name), 0
            if readings.placed < len(readings.times):
                readings.place_on(clock)
        columns = (readings.column for readings in self._by_name.values())
        return {column.name: column.series() for column in columns if column.size}
