"""What a tracker measures of the machine. That goes by time, and is put on the run's steps."""

from __future__ import annotations

from array import array
from collections.abc import Iterable

import numpy as np

from trainwatch._model.column import Column
from trainwatch._model.curves import MAX_METRICS
from trainwatch._model.metrics import SYSTEM
from trainwatch._model.series import Series


class _Readings:
    def __init__(self, name: str) -> None:
        self.times, self.values = array("d"), array("d")
        self.column, self.placed = Column(name), 0

    def place_on(self, clock: Series) -> None:
        """Each goes to the next step that was logged, and the last of a step's counts."""
        times = np.array(self.times[self.placed :])
        at = np.maximum.accumulate(clock.values.searchsorted(times))
        at = at[at < len(clock)]
        for index in np.flatnonzero(at != np.append(at[1:], -1)).tolist():
            if (step := int(clock.steps[at[index]])) >= self.column.last_step:
                self.column.put(step, self.values[self.placed + index])
        self.placed += len(at)


class SystemMetrics:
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
