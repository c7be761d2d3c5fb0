"""Tables to one log: what their columns mean, and where training ended."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

import numpy as np

from trainwatch._formats.dialects import Closing, TableDialect
from trainwatch._formats.draft import LogDraft
from trainwatch._formats.io.reader import RereadError
from trainwatch._formats.tables import columns
from trainwatch._formats.tables.axis import Axis, AxisEvidence
from trainwatch._formats.tables.columns import ELAPSED_KEYS, TOTAL_KEYS, WALL_KEYS
from trainwatch._formats.tables.table import Table, join
from trainwatch._formats.tables.units import in_first_units
from trainwatch._model import metrics, roles
from trainwatch._model.curves import CLOCK, Cells, Numbering
from trainwatch._model.metrics import Kind
from trainwatch._model.series import Flags, Ints

_NOT_METRICS = frozenset((*columns.STEP_KEYS, *TOTAL_KEYS, *ELAPSED_KEYS, *columns.REMAINING_KEYS))
_UNIX_TIMES = (1e9, 1e10)


class ParseHints:
    """What one reading of a file found out too late, for the next to start with."""

    def __init__(self) -> None:
        self.dialect: TableDialect | None = None
        self.evidence = AxisEvidence()


class TableWriter:
    def __init__(
        self, hints: ParseHints, closing: Closing, dialects: Sequence[TableDialect] = ()
    ) -> None:
        self.draft = LogDraft()
        self._hints, self._closing, self._dialects = hints, closing, dialects
        self._axis = Axis(hints.evidence)
        self._units: dict[str, str] = {}
        self._elapsed_before = 0.0

    @property
    def dialect(self) -> TableDialect:
        return self._hints.dialect or TableDialect()

    def afresh(self, hints: ParseHints) -> TableWriter:
        return TableWriter(hints, self._closing, self._dialects)

    def fork(self) -> TableWriter:
        twin = copy.copy(self)
        twin.draft, twin._hints = self.draft.fork(), copy.copy(self._hints)
        twin._axis, twin._units = copy.deepcopy(self._axis), dict(self._units)
        return twin

    def add(self, table: Table) -> None:
        table = in_first_units(table, self._units)
        for dropped in table.dropped:
            self.draft.skips.add(*dropped)
        if not table.columns:
            return
        dialect = self._learn_dialect(table)
        if dialect.rename or dialect.drop:
            kept = {k: v for k, v in table.columns.items() if k not in dialect.drop}
            table = Table(table.height, {dialect.rename.get(k, k): v for k, v in kept.items()})
        following = table.has(columns.EVALUATING)
        table = _evaluations_named(table, following)
        lagging = ~table.has(*dialect.training_columns) & bool(dialect.training_columns)
        steps = self._axis.place(table, following, lagging)
        positional = self._axis.evidence.unit == "position"
        self.draft.points.numbering = Numbering.POSITIONAL if positional else Numbering.EXACT
        if not positional and (strays := self._stray_rows(steps, table)).any():
            reason = "a row with no step or epoch of its own would replace the loss before it"
            self.draft.skips.add(reason, int(strays.sum()), topic="strays")
            steps, table = steps[~strays], table.take(np.flatnonzero(~strays))
        if table.height:
            self._add_between_endings(steps, table)

    def _stray_rows(self, steps: Ints, table: Table) -> Flags:
        """As a mean beneath a table is."""
        strays, unplaced = np.zeros(table.height, bool), ~table.has(*columns.AXIS_KEYS)
        if unplaced.any():
            points = self.draft.points
            loss = roles.main_loss(tuple(dict.fromkeys([*points.names, *table.columns]))) or ""
            rows = np.flatnonzero(table.has(loss))
            before = np.append(points.last_step_of(loss), steps[rows])[:-1]
            strays[rows] = unplaced[rows] & (steps[rows] == before)
        return strays

    def _learn_dialect(self, table: Table) -> TableDialect:
        if self._hints.dialect is None:
            fitting = (d for d in self._dialects if all(mark in table.columns for mark in d.marks))
            self._hints.dialect = next(fitting, None)
            if self._hints.dialect and self._axis.rows:
                raise RereadError
        return self.dialect

    def _add_between_endings(self, steps: Ints, table: Table) -> None:
        draft, closing = self.draft, self._closing.rows(table)
        if not draft.ending.finished and not closing.any():
            self._add_points(steps, table)
            return
        training = table.has("loss")
        start = 0
        while start < table.height:
            if draft.ending.finished and (training[start] or steps[start] > max(draft.step, 0)):
                draft.carry_on()
            if closing[start] or draft.ending.finished:
                end = start + 1
                self._add_totals(int(steps[start]), table.part(start, end))
            else:
                end = start + int(np.append(closing[start:], True).argmax())
                self._add_points(steps[start:end], table.part(start, end))
            start = end

    def _add_totals(self, step: int, row: Table) -> None:
        draft = self.draft
        draft.ending = draft.ending._replace(finished=True)
        if draft.points.numbering is not Numbering.POSITIONAL:
            draft.declare_step(step)
        draft.points.totals |= {name: float(c.values[0]) for name, c in _metrics(row).items()}

    def _add_points(self, steps: Ints, table: Table) -> None:
        draft, found = self.draft, _metrics(table)
        if clock := self._clock(table):
            found[CLOCK] = clock
        draft.add(steps, found)
        draft.launch = draft.launch._replace(has_trained=True)
        self._take_total(steps, table, [n for n in found if metrics.kind(n) == Kind.TRAIN_LOSS])
        if (remaining := _last(table, columns.REMAINING_KEYS)) is not None:
            draft.progress = draft.progress._replace(remaining_seconds=remaining)

    def _take_total(self, steps: Ints, table: Table, losses: list[str]) -> None:
        draft = self.draft
        if (total := _last(table, TOTAL_KEYS)) and 0 < total < 2**53:
            # An evaluation after training counts its own batches up to another total.
            if losses or not draft.progress.max_steps:
                totals = table.dense(TOTAL_KEYS)[table.has(*losses)]
                total = totals[-1] if len(totals) and 0 < totals[-1] < 2**53 else total
                draft.declare_total(int(total))
            if total == draft.progress.max_steps and draft.points.frontier < steps[-1] <= total:
                draft.declare_step(int(steps[-1]))
        elif (
            total := _last(table, (columns.EPOCH_TOTAL,))
        ) and self._axis.evidence.unit == "epoch":
            # Counted from 0, the last is one short of the total, unless it turns out not to be.
            short = draft.points.first_step_of("epoch") == 0 and draft.points.frontier < total
            draft.declare_total(int(total) - short or None)

    def _clock(self, table: Table) -> Cells | None:
        launch = self.draft.launch
        for name in WALL_KEYS:
            if name in table.columns and _is_time_of_day(times := table.columns[name]):
                self.draft.launch = launch._replace(last_wall_time=float(times.values[-1]))
                return times
        if table.columns.keys().isdisjoint(ELAPSED_KEYS):
            return None
        elapsed = table.dense(ELAPSED_KEYS)
        rows = np.flatnonzero((elapsed >= 0) & (elapsed < 1e9))
        if not len(rows):
            return None
        # Each launch counts from zero. The clock carries on from the launch before.
        elapsed = elapsed[rows]
        earlier = np.append(launch.seconds or 0.0, elapsed[:-1])
        before = self._elapsed_before + np.where(elapsed < earlier / 2, earlier, 0).cumsum()
        self._elapsed_before = float(before[-1])
        self.draft.launch = launch._replace(seconds=float(elapsed[-1]))
        return Cells(rows, elapsed + before)


def _metrics(table: Table) -> dict[str, Cells]:
    return {
        "epoch" if name in columns.EPOCH_KEYS else name: found
        for name, found in table.columns.items()
        if name not in _NOT_METRICS
        and not name.startswith(columns.MARK)
        and not (name in WALL_KEYS and _is_time_of_day(found))
    }


def _is_time_of_day(times: Cells) -> bool:
    return bool(((times.values > _UNIX_TIMES[0]) & (times.values < _UNIX_TIMES[1])).all())


def _last(table: Table, names: tuple[str, ...]) -> float | None:
    for name in names:
        if name in table.columns and math.isfinite(value := table.columns[name].values[-1]):
            return float(value)
    return None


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
    return Table(table.height, {name: join(found) for name, found in parts.items()})
