"""Rows of values on their way into a log, in batches."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from trainwatch._formats.draft import LogDraft
from trainwatch._formats.tables.cells import tabulate
from trainwatch._model import metrics
from trainwatch._model.curves import CLOCK
from trainwatch._model.launch_span import Ending
from trainwatch._model.series import NO_STEP


class Points:
    def __init__(self) -> None:
        self.draft = LogDraft()
        self._steps: list[int] = []
        self._rows: list[Mapping[str, float]] = []
        self._last_steps: dict[str, int] = {}
        self._last_values: dict[str, float] = {}
        # Values that found their step taken. They are totals unless training goes on.
        self._unplaced: dict[str, float] = {}

    def holds(self, step: int, name: str) -> bool:
        return self._last_steps.get(name, NO_STEP) >= step

    def put(self, step: int, values: Mapping[str, float]) -> None:
        self._steps.append(step)
        self._rows.append(values)
        self._last_steps.update(dict.fromkeys(values, step))
        self._last_values.update(values)

    def put_beside(self, step: int, values: Mapping[str, float]) -> None:
        """Replaces no point, except with a value that is not finite."""
        taken = {n: v for n, v in values.items() if self.holds(step, n)}
        self._unplaced |= {n: v for n, v in taken.items() if n not in (CLOCK, "epoch")}
        for name in filter(metrics.is_score, taken):
            self.draft.points.clashes[name] += taken[name] != self._last_values[name]
        broken = {
            n for n, v in taken.items() if not math.isfinite(v) and self._last_steps[n] == step
        }
        self.put(step, {n: v for n, v in values.items() if n not in taken or n in broken})

    def sum_up(self, values: Mapping[str, float]) -> None:
        self._unplaced |= values

    def go_on(self) -> None:
        self._unplaced = self._unplaced and {}

    def rewind(self, step: int, ending: Ending) -> None:
        self.flush()
        self.draft.note_ending(ending)
        self.draft.rewind(step)
        self._last_steps = {n: self.draft.points.last_step_of(n) for n in self._last_steps}

    def flush(self) -> None:
        if self._rows:
            self.draft.add(np.array(self._steps, np.int64), tabulate(self._rows).columns)
        self._steps, self._rows = [], []
        self.draft.points.totals = dict(self._unplaced)
