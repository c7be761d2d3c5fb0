"""What an MLflow run means, whether it is kept in files or in tables."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterable, Mapping

import numpy as np

from trainwatch._formats.io.reader import RereadError
from trainwatch._formats.settings import FlatSettings, flatten
from trainwatch._formats.trackers.history import History, RunFacts
from trainwatch._model.curves import Cells
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log
from trainwatch._model.metrics import SYSTEM
from trainwatch._model.series import Floats, Ints

NAME_TAG, PARENT_TAG, SCRIPT_TAG = "mlflow.runName", "mlflow.parentRunId", "mlflow.source.name"
_ENDINGS = {
    "FINISHED": Ending(finished=True),
    "FAILED": Ending(crash="MLflow has marked the run as failed"),
    "KILLED": Ending(interrupted=True),
}
_WORDS = {"True": True, "False": False, "None": None}
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?(e[-+]\d\d)?")
_LARGEST_STEP = 2**53

# A metric's name, and its milliseconds, steps and values.
Points = tuple[str, Ints, Ints, Floats]


def ending_of(status: str) -> Ending:
    return _ENDINGS.get(status, Ending())


def settings_of(parameters: Mapping[str, str]) -> FlatSettings:
    """MLflow keeps each as text."""
    return flatten({name: _typed(text) for name, text in sorted(parameters.items())})


def _typed(text: str) -> object:
    if found := _NUMBER.fullmatch(text):
        return float(text) if found[2] or found[3] else int(text)
    return _WORDS.get(text, text)


class MetricPoints:
    """Each metric has steps of its own. Their times put them in one order."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._latest: dict[str, tuple[int, int]] = {}
        # How many points each metric has had, for as long as all were at step 0.
        self._stepless: dict[str, int] = {}

    def add(self, metrics: Iterable[Points]) -> None:
        found = []
        for name, times, steps, values in metrics:
            order = np.lexsort((steps, times))
            order = order[np.abs(steps[order]) < _LARGEST_STEP]
            if name.startswith(SYSTEM):
                self._history.system.add(name, times[order] / 1000, values[order])
            elif len(order):
                found.append(
                    (
                        name,
                        times[order],
                        self._steps(name, times[order], steps[order]),
                        values[order],
                    )
                )
        if found:
            self._add_rows(found)

    def log(self, facts: RunFacts) -> Log:
        """A result that is logged once, with no step, as training ends is no point at step 0."""
        log, clock = self._history.log(facts, {}), self._history.draft.points.curves().clock
        ended = clock.last.value * 1000 - 1 if clock and clock.last.step else math.inf
        once = (n for n, count in self._stepless.items() if count == 1 and n in log.series)
        results = {n: log.series[n].last.value for n in once if self._latest[n][0] >= ended}
        series = {name: one for name, one in log.series.items() if name not in results}
        return dataclasses.replace(
            log, curves=log.curves._replace(series=series), summary={**log.summary, **results}
        )

    def _steps(self, name: str, times: Ints, steps: Ints) -> Ints:
        """A metric that is logged with no step has 0 at each. Its positions stand in."""
        first, is_new = (int(times[0]), int(steps[0])), name not in self._latest
        if not is_new and first < self._latest[name]:
            raise RereadError  # Asynchronous logging delivers out of order.
        self._latest[name] = int(times[-1]), int(steps[-1])
        if name in self._history.hints.stepped or not (is_new or name in self._stepless):
            return steps
        before = self._stepless.pop(name, 0)
        if not steps.any():
            self._stepless[name] = before + len(steps)
            return np.arange(before, before + len(steps))
        if before > 1:
            self._history.hints.stepped.add(name)
            raise RereadError
        return steps

    def _add_rows(self, found: list[Points]) -> None:
        times, steps = (np.concatenate([one[field] for one in found]) for field in (1, 2))
        order = np.lexsort((steps, times))
        times, steps = times[order], steps[order]
        begins_row = np.append(True, (times[1:] != times[:-1]) | (steps[1:] != steps[:-1]))
        rows = np.empty(len(order), np.int64)
        rows[order] = begins_row.cumsum() - 1
        parts = np.split(rows, np.cumsum([len(values) for *_, values in found]))
        table = {one[0]: Cells(part, one[3]) for one, part in zip(found, parts, strict=False)}
        self._history.add(steps[begins_row], times[begins_row] / 1000, table)
