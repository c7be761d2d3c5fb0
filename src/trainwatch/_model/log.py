"""What one file says about a run, and how its points change when steps go back."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.metrics import Kind
from trainwatch._model.run import Checkpoint, RecordedBest
from trainwatch._model.series import NO_STEP, Column, Floats, Ints, Point, Series

MAX_METRICS = 10_000
# Times are kept as one more column, so that they rewind and merge with the rest.
CLOCK = "\0clock"
_PASSIVE = (CLOCK, "epoch")


class UnreadableError(Exception):
    """The file cannot be used as it stands. The message gives the cause."""


def too_many_metrics() -> UnreadableError:
    return UnreadableError(f"has more than {MAX_METRICS:,} metrics, the limit")


class Cells(NamedTuple):
    """The rows of a table in which one column has a value, and those values."""

    rows: Ints
    values: Floats


class Process(NamedTuple):
    host: str
    namespace: str
    pid: int
    started: float


@dataclass(eq=False)
class Log:
    columns: dict[str, Column] = field(default_factory=dict)
    frontier: int = NO_STEP
    # Progress that the writer declares, which may be ahead of any point.
    declared_step: int | None = None
    declared_epoch: float | None = None
    max_steps: int | None = None
    remaining_seconds: float | None = None
    finished: bool = False
    interrupted: bool = False
    crash: str | None = None
    summary: dict[str, float] = field(default_factory=dict)
    config: dict[str, object] = field(default_factory=dict)
    recorded_best: RecordedBest | None = None
    checkpoints: tuple[Checkpoint, ...] = ()
    resumes: tuple[int, ...] = ()
    # The latest launch: whether it has begun to train, its first step, its length so far and,
    # where records carry the time of day, when the last one was written.
    launched: bool = False
    origin: int | None = None
    launch_seconds: float | None = None
    last_wall_time: float | None = None
    process: Process | None = None
    by_trainer: bool = False
    # Steps are only the positions of records, so no other source's steps match them.
    positional: bool = False
    # Steps were worked out from rounded epochs, so they may be a little off.
    estimated: bool = False
    # Counts signs of life that add no point, such as an evaluation's progress bar.
    pulse: int = 0
    tail: tuple[str, ...] = ()
    skipped: int = 0
    first_skipped: str = ""
    _out_of_turn: dict[str, Point] = field(default_factory=dict)

    @property
    def step(self) -> int | None:
        step = max(self.frontier, NO_STEP if self.declared_step is None else self.declared_step)
        return None if step == NO_STEP else step

    @property
    def names(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.size and name != CLOCK]

    @property
    def evaluation_only(self) -> bool:
        names = [name for name in self.names if name != "epoch"]
        return bool(names) and all(map(metrics.is_evaluation, names))

    def series(self, name: str | None) -> Series | None:
        column = self.columns.get(name or "")
        return column.series() if column and column.size else None

    def loss(self) -> Series | None:
        return self.series(metrics.roles(tuple(self.names)).loss)

    def skip(self, reason: str, count: int = 1) -> None:
        self.first_skipped = self.first_skipped or reason
        self.skipped += count

    def problems(self) -> list[str]:
        more = f", with {self.skipped - 1:,} more" if self.skipped > 1 else ""
        return [f"{self.first_skipped}; skipped{more}"] if self.skipped else []

    def add(self, steps: Ints, table: Mapping[str, Cells]) -> None:
        """Add rows in the order in which they were written."""
        points = {
            self._column(name): (steps[cells.rows], cells.values)
            for name, cells in table.items()
            if len(cells.rows)
        }
        # A repeat of an earlier step may be the first sign of a resume, which `put` keeps track of.
        repeats = any(c.last_step == new[0][0] < self.frontier for c, new in points.items())
        if repeats or not all(_moves_on(column, *new) for column, new in points.items()):
            self._add_by_row(steps, table)
            return
        for column, (new_steps, values) in points.items():
            changes = new_steps[1:] != new_steps[:-1]
            if not changes.all():
                # Of a step's repeats the last value counts, but the first time.
                keep = np.insert(changes, 0 if column.name == CLOCK else len(changes), True)
                new_steps, values = new_steps[keep], values[keep]
            self._put(column, int(new_steps[0]), float(values[0]))
            column.extend(new_steps[1:], values[1:])
            self._advance(column)
        if self.origin is None and points:
            self.origin = min(int(new_steps[0]) for new_steps, _ in points.values())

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
                    self.summary[name] = row[name]
                    continue
                column.drop_from(step)
            elif column.last_step == step < self.frontier:
                self._out_of_turn[name] = Point(step, row[name])
            self._put(column, step, row[name])
            self._advance(column)
        if self.origin is None:
            self.origin = step

    def rewind(self, step: int) -> None:
        """Training starts again at `step`: what was logged from there on is superseded."""
        early, self._out_of_turn = self._out_of_turn, {}
        self.frontier, self.declared_step, self.origin = NO_STEP, None, step
        for column in self.columns.values():
            column.drop_from(step)
            # The new launch may have logged this metric just before the one that gave it away.
            point = early.get(column.name)
            if point and column.last_step <= point.step <= step:
                column.put(*point)
            self._advance(column)
        loss = self.loss()
        kept = tuple(resume for resume in self.resumes if resume < step)
        self.resumes = (*kept, step) if loss and loss.first.step < step else ()
        self.carry_on()

    def carry_on(self) -> None:
        self.finished, self.interrupted, self.crash, self.summary = False, False, None, {}

    def fork(self) -> Log:
        twin = copy.copy(self)
        twin.columns = {name: column.fork() for name, column in self.columns.items()}
        twin.summary, twin._out_of_turn = dict(self.summary), dict(self._out_of_turn)
        return twin

    def _column(self, name: str) -> Column:
        if name not in self.columns:
            if len(self.columns) > MAX_METRICS:
                raise too_many_metrics()
            self.columns[name] = Column(name)
        return self.columns[name]

    def _add_by_row(self, steps: Ints, table: Mapping[str, Cells]) -> None:
        rows: defaultdict[int, dict[str, float]] = defaultdict(dict)
        for name, cells in table.items():
            for row, value in zip(cells.rows.tolist(), cells.values.tolist(), strict=True):
                rows[row][name] = value
        for row in sorted(rows):
            self.put(int(steps[row]), rows[row])

    @staticmethod
    def _put(column: Column, step: int, value: float) -> None:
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
            return self.evaluation_only
        return all(metrics.kind(name) != Kind.TRAIN_LOSS for name in self.names)


def _off_axis(name: str) -> bool:
    return name == CLOCK or metrics.is_off_axis(name)


def _moves_on(column: Column, steps: Ints, values: Floats) -> bool:
    """Whether these points can be appended in bulk, with no rewind and no NaN overwritten."""
    if steps[0] < column.last_step:
        return False
    if (steps[1:] > steps[:-1]).all():
        return True
    return bool((steps[1:] >= steps[:-1]).all() and np.isfinite(values).all())
