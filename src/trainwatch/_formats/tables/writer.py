"""Tables to a Log: what their columns mean, and where training ended."""

from __future__ import annotations

import copy
import math

import numpy as np

from trainwatch._formats.io.reader import RereadError
from trainwatch._formats.tables import cells
from trainwatch._formats.tables.axis import Axis, AxisEvidence
from trainwatch._formats.tables.cells import EVALUATING, Table
from trainwatch._formats.tables.dialects import Dialect, dialect_of
from trainwatch._model import metrics
from trainwatch._model.log import CLOCK, Cells, Log
from trainwatch._model.metrics import Kind
from trainwatch._model.series import Flags, Ints

_NOT_METRICS = frozenset(
    (*cells.STEP_KEYS, *cells.TOTAL_KEYS, *cells.ELAPSED_KEYS, *cells.REMAINING_KEYS, EVALUATING)
)
_UNIX_TIMES = (1e9, 1e10)


class ParseHints:
    """What one reading of a file found out too late, for the next to start with."""

    def __init__(self, dialect: Dialect | None = None) -> None:
        self.dialect = dialect
        self.evidence = AxisEvidence()


class TableWriter:
    def __init__(self, hints: ParseHints) -> None:
        self.log = Log()
        self._hints = hints
        self._axis = Axis(hints.evidence)
        self._elapsed_before = 0.0

    def fork(self) -> TableWriter:
        twin = copy.copy(self)
        twin.log, twin._hints = self.log.fork(), copy.copy(self._hints)
        twin._axis = copy.deepcopy(self._axis)
        return twin

    def add(self, table: Table) -> None:
        if not table.columns:
            return
        dialect = self._dialect(table)
        if dialect.rename or dialect.drop:
            kept = {k: v for k, v in table.columns.items() if k not in dialect.drop}
            table = Table(table.height, {dialect.rename.get(k, k): v for k, v in kept.items()})
        following = table.has(EVALUATING)
        table = _evaluations_named(table, following)
        if dialect.evaluates_in_epochs:
            following |= ~table.has("lr", "loss", "base_lr")
        steps = self._axis.place(table, following)
        self.log.positional = self._axis.evidence.unit == "position"
        self.log.by_trainer |= dialect.by_trainer
        self._add_between_endings(steps, table)

    def _dialect(self, table: Table) -> Dialect:
        if self._hints.dialect is None and (found := dialect_of(table.columns)):
            self._hints.dialect = found
            if self._axis.rows:
                raise RereadError
        return self._hints.dialect or Dialect()

    def _add_between_endings(self, steps: Ints, table: Table) -> None:
        closing = _closing_rows(table)
        if not self.log.finished and not closing.any():
            self._add_points(steps, table)
            return
        training = table.has("loss")
        start = 0
        while start < table.height:
            if training[start] or (self.log.finished and steps[start] > (self.log.step or 0)):
                self.log.carry_on()
            if closing[start] or self.log.finished:
                end = start + 1
                self._add_totals(int(steps[start]), table.part(start, end))
            else:
                end = start + int(np.append(closing[start:], True).argmax())
                self._add_points(steps[start:end], table.part(start, end))
            start = end

    def _add_totals(self, step: int, row: Table) -> None:
        self.log.finished = True
        if not self.log.positional:
            self.log.declared_step = step
        totals = self._metrics(row).items()
        self.log.summary.update({name: float(found.values[0]) for name, found in totals})

    def _add_points(self, steps: Ints, table: Table) -> None:
        log, columns = self.log, self._metrics(table)
        if clock := self._clock(table):
            columns[CLOCK] = clock
        log.add(steps, columns)
        log.launched = True
        if (total := _last(table, cells.TOTAL_KEYS)) and 0 < total < 2**53:
            # An evaluation after training counts its own batches up to another total.
            if any(metrics.kind(name) == Kind.TRAIN_LOSS for name in columns) or not log.names:
                trained = table.has(*(n for n in columns if metrics.kind(n) == Kind.TRAIN_LOSS))
                totals = table.dense(cells.TOTAL_KEYS)[trained]
                total = totals[-1] if len(totals) and 0 < totals[-1] < 2**53 else total
                log.max_steps = int(total)
            if total == log.max_steps and log.frontier < steps[-1] <= total:
                log.declared_step = int(steps[-1])
        if (remaining := _last(table, cells.REMAINING_KEYS)) is not None:
            log.remaining_seconds = remaining

    def _metrics(self, table: Table) -> dict[str, Cells]:
        return {
            "epoch" if name in cells.EPOCH_KEYS else name: found
            for name, found in table.columns.items()
            if name not in _NOT_METRICS and not (name in cells.WALL_KEYS and _is_time_of_day(found))
        }

    def _clock(self, table: Table) -> Cells | None:
        for name in cells.WALL_KEYS:
            if name in table.columns and _is_time_of_day(times := table.columns[name]):
                self.log.last_wall_time = float(times.values[-1])
                return times
        if table.columns.keys().isdisjoint(cells.ELAPSED_KEYS):
            return None
        elapsed = table.dense(cells.ELAPSED_KEYS)
        rows = np.flatnonzero((elapsed >= 0) & (elapsed < 1e9))
        if not len(rows):
            return None
        # Each launch counts from zero. The clock carries on from the launch before.
        elapsed = elapsed[rows]
        earlier = np.append(self.log.launch_seconds or 0.0, elapsed[:-1])
        before = self._elapsed_before + np.where(elapsed < earlier / 2, earlier, 0).cumsum()
        self._elapsed_before, self.log.launch_seconds = float(before[-1]), float(elapsed[-1])
        return Cells(rows, elapsed + before)


def _is_time_of_day(times: Cells) -> bool:
    return bool(((times.values > _UNIX_TIMES[0]) & (times.values < _UNIX_TIMES[1])).all())


def _last(table: Table, names: tuple[str, ...]) -> float | None:
    for name in names:
        if name in table.columns and math.isfinite(value := table.columns[name].values[-1]):
            return float(value)
    return None


def _closing_rows(table: Table) -> Flags:
    """Trainer's totals. With token counting on, ordinary rows have `train_runtime` as well."""
    timed = table.has("train_runtime") & table.has("train_samples_per_second", "train_loss")
    counted = table.has("total_flos") & table.has("train_loss", "train_runtime")
    return (timed | counted) & ~table.has("loss")


def _evaluations_named(table: Table, evaluating: Flags) -> Table:
    if not evaluating.any():
        return table
    parts: dict[str, list[Cells]] = {}
    for name, (rows, values) in table.columns.items():
        moved = evaluating[rows] & (metrics.kind(name) in (Kind.TRAIN_LOSS, Kind.TASK))
        moved &= not metrics.is_evaluation(name)
        for label, chosen in ((name, ~moved), (f"val_{name}", moved)):
            if chosen.any():
                parts.setdefault(label, []).append(Cells(rows[chosen], values[chosen]))
    return Table(table.height, {name: cells.join(found) for name, found in parts.items()})
