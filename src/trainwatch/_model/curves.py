"""One log's points, and how they change when steps go back."""

from __future__ import annotations

import copy
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from enum import Enum, auto
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from trainwatch._model import metrics, roles
from trainwatch._model.column import Column
from trainwatch._model.launch_span import LaunchSpan
from trainwatch._model.metrics import Kind
from trainwatch._model.series import NO_STEP, Floats, Ints, Point, Series

MAX_METRICS = 10_000
# Times are kept as one more column, so that they rewind with the rest.
CLOCK = "\0clock"
_PASSIVE = (CLOCK, "epoch")
_MOST_LAUNCHES = 500


class UnreadableError(Exception):
    """The file cannot be used as it stands. The message gives the cause."""


def too_many_metrics() -> UnreadableError:
    return UnreadableError(f"has more than {MAX_METRICS:,} metrics, the limit")


class Cells(NamedTuple):
    """The rows of a table in which one column has a value, and those values."""

    rows: Ints
    values: Floats


class Numbering(Enum):
    EXACT = auto()
    # Worked out from rounded epochs, so steps may be a little off.
    ESTIMATED = auto()
    # Only the positions of records, so no other log's steps match them.
    POSITIONAL = auto()


class Curves(NamedTuple):
    series: Mapping[str, Series] = MappingProxyType({})
    clock: Series | None = None
    last_step: int = NO_STEP
    # Where the latest launch began, and where launches took over from earlier ones.
    launch_step: int | None = None
    resumes: tuple[int, ...] = ()
    numbering: Numbering = Numbering.EXACT
    earlier_launches: tuple[LaunchSpan, ...] = ()


def only_evaluations(names: Collection[str]) -> bool:
    measured = [name for name in names if name != "epoch" and not name.startswith(metrics.SYSTEM)]
    return bool(measured) and all(map(metrics.is_evaluation, measured))


def times_from(clock: Series | None, step: int | None) -> tuple[float | None, float | None]:
    """The first and the last from this step on."""
    first = clock.count_before(NO_STEP if step is None else step) if clock else 0
    if clock is None or first == len(clock):
        return None, None
    return clock.point(first).value, clock.last.value


class CurveBuilder:
    def __init__(self) -> None:
        self.frontier = NO_STEP
        self.launch_step: int | None = None
        self.numbering = Numbering.EXACT
        # How often steps have gone back; and how often so far that no loss was left.
        self.rewinds = self.restarts = 0
        # Values that are no points of a curve, such as an evaluation of an earlier save.
        self.totals: dict[str, float] = {}
        # What the reader knows of how this launch ended, in case another follows it.
        self.closing = LaunchSpan()
        self._launches: tuple[LaunchSpan, ...] = ()
        self._resumes: tuple[int, ...] = ()
        self._columns: dict[str, Column] = {}
        self._out_of_turn: dict[str, Point] = {}
        # How often each evaluation had another value at a step that already had one.
        self.clashes = Counter[str]()

    @property
    def names(self) -> list[str]:
        return [name for name, column in self._columns.items() if column.size and name != CLOCK]

    @property
    def contested(self) -> list[str]:
        """The evaluations that usually have several values at a step, as for several data sets.

        One or two such steps are only a resume, or a last evaluation of the best model.
        """
        if not (counts := self.clashes.items()):
            return []
        sizes = {name: column.size for name, column in self._columns.items()}
        return sorted(name for name, count in counts if count > max(sizes.get(name, 0) // 2, 2))

    def first_step_of(self, name: str) -> int:
        return self._columns[name].first_step if name in self._columns else NO_STEP

    def last_step_of(self, name: str) -> int:
        return self._columns[name].last_step if name in self._columns else NO_STEP

    def curves(self) -> Curves:
        series = {name: column.series() for name, column in self._columns.items() if column.size}
        clock = series.pop(CLOCK, None)
        return Curves(
            series,
            clock,
            self.frontier,
            self.launch_step,
            self._resumes,
            self.numbering,
            self._launches,
        )

    def add(self, steps: Ints, table: Mapping[str, Cells]) -> None:
        """Add rows in the order in which they were written."""
        present = [(name, cells) for name, cells in table.items() if len(cells.rows)]
        points = {
            self._column(name): (steps[cells.rows], cells.values)
            for name, cells in sorted(present, key=lambda column: int(column[1].rows[0]))
        }
        # A repeat of an earlier step may be the first sign of a resume, which `put` keeps track of.
        repeats = any(c.last_step == new[0][0] < self.frontier for c, new in points.items())
        rising = {column: _all_rise(new[0]) for column, new in points.items()}
        if repeats or not all(_moves_on(c, *new, rising[c]) for c, new in points.items()):
            self._add_by_row(steps, table)
            return
        for column, (new_steps, values) in points.items():
            if not rising[column]:
                changes = new_steps[1:] != new_steps[:-1]
                if metrics.is_score(column.name):
                    self.clashes[column.name] += int((~changes & (np.diff(values) != 0)).sum())
                # Of a step's repeats the last value counts, but the first time.
                keep = np.insert(changes, 0 if column.name == CLOCK else len(changes), True)
                new_steps, values = new_steps[keep], values[keep]
            if new_steps[0] == column.last_step:
                self._put(column, column.last_step, float(values[0]))
                new_steps, values = new_steps[1:], values[1:]
            column.extend(new_steps, values)
            self._advance(column)
        if self.launch_step is None and points:
            self.launch_step = min(int(new_steps[0]) for new_steps, _ in points.values())

    def put(self, step: int, row: Mapping[str, float]) -> None:
        """Add one row. Only training that goes back is a rewind; a stray metric is not."""
        columns = [self._column(name) for name in row]
        behind = [column for column in columns if column.last_step > step]
        if any(map(self._leads, behind)):
            self.rewind(step)
        for column in columns:
            name = column.name
            if column.last_step > step:
                if name in _PASSIVE:
                    continue
                self._out_of_turn[name] = Point(step, row[name])
                if metrics.is_evaluation(name) and self._on_run_axis(column):
                    self.totals[name] = row[name]
                    continue
                column.drop_from(step)
            elif column.last_step == step < self.frontier:
                self._out_of_turn[name] = Point(step, row[name])
            self._put(column, step, row[name])
            self._advance(column)
        if self.launch_step is None:
            self.launch_step = step

    def rewind(self, step: int) -> None:
        """Training starts again at `step`: what was logged from there on is superseded."""
        self._close_launch()
        early, self._out_of_turn = self._out_of_turn, {}
        self.frontier, self.launch_step, self.totals = NO_STEP, step, {}
        self.rewinds += 1
        for column in self._columns.values():
            column.drop_from(step)
            # The new launch may have logged this metric just before the one that gave it away.
            point = early.get(column.name)
            if point and column.last_step <= point.step <= step:
                column.put(*point)
            self._advance(column)
        loss = roles.main_loss(tuple(self.names))
        kept = tuple(resume for resume in self._resumes if resume < step)
        self._resumes = (*kept, step) if loss and self.first_step_of(loss) < step else ()
        self.restarts += not self._resumes

    def fork(self) -> CurveBuilder:
        twin = copy.copy(self)
        twin._columns = {name: column.fork() for name, column in self._columns.items()}
        twin.totals, twin._out_of_turn = dict(self.totals), dict(self._out_of_turn)
        twin.clashes = self.clashes.copy()
        return twin

    def _close_launch(self) -> None:
        told, self.closing = self.closing, LaunchSpan()
        if told.last_step is None or told.last_step < self.frontier:
            told = LaunchSpan()  # Training went on, so that was no ending.
        if told.ending.crash or set(self.names).difference(_PASSIVE):
            clock = self._columns.get(CLOCK)
            began, ended = times_from(
                clock.series() if clock and clock.size else None, self.launch_step
            )
            last = max(self.frontier, told.last_step or 0)
            span = told._replace(
                first_step=self.launch_step,
                kept_step=self._kept_step(),
                last_step=last,
                began=told.began or began,
                ended=told.ended or ended,
            )
            self._launches = (*self._launches[-_MOST_LAUNCHES:], span)

    def _kept_step(self) -> int | None:
        """None if the launch went on from steps that this log does not hold."""
        loss = self._columns.get(roles.main_loss(tuple(self.names)) or "")
        if loss is None or self.launch_step is None:
            return None
        series = loss.series()
        if kept := series.latest(self.launch_step - 1):
            return kept.step
        return 0 if series.is_from_scratch or len(series) == 1 else None

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            if len(self._columns) > MAX_METRICS:
                raise too_many_metrics()
            self._columns[name] = Column(name)
        return self._columns[name]

    def _add_by_row(self, steps: Ints, table: Mapping[str, Cells]) -> None:
        rows: defaultdict[int, dict[str, float]] = defaultdict(dict)
        for name, cells in table.items():
            for row, value in zip(cells.rows.tolist(), cells.values.tolist(), strict=True):
                rows[row][name] = value
        for row in sorted(rows):
            self.put(int(steps[row]), rows[row])

    def _put(self, column: Column, step: int, value: float) -> None:
        if step == column.last_step and metrics.is_score(column.name):
            self.clashes[column.name] += math.isfinite(value) and value != column.last_value
        if column.name != CLOCK or step > column.last_step:
            column.put(step, value)

    def _advance(self, column: Column) -> None:
        if column.last_step > self.frontier and not _off_axis(column.name):
            self.frontier = column.last_step

    def _on_run_axis(self, column: Column) -> bool:
        """False for a metric that counts epochs while the run counts steps."""
        return column.last_step * 2 >= self.frontier

    def _leads(self, column: Column) -> bool:
        if column.name in _PASSIVE or not self._on_run_axis(column):
            return False
        if metrics.kind(column.name) == Kind.TRAIN_LOSS:
            return True
        if metrics.is_evaluation(column.name):
            return only_evaluations(self.names)
        return all(metrics.kind(name) != Kind.TRAIN_LOSS for name in self.names)


def _off_axis(name: str) -> bool:
    return name == CLOCK or metrics.is_off_axis(name)


def _all_rise(steps: Ints) -> bool:
    return not np.count_nonzero(steps[1:] <= steps[:-1])


def _moves_on(column: Column, steps: Ints, values: Floats, all_rise: bool) -> bool:
    """Whether these points can be appended in bulk, with no rewind and no NaN overwritten."""
    if steps[0] < column.last_step:
        return False
    return all_rise or bool((steps[1:] >= steps[:-1]).all() and np.isfinite(values).all())
