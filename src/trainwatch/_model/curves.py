"""One log's points, and how they change when steps repeat or go back.

No number vanishes here. Each one that `CurveBuilder` is given ends as a point, is superseded by a
later launch, becomes a total, or is counted in `replaced`. For example:

    put(10, loss=0.9)   a point
    put(20, loss=0.8)   a point, until the next call replaces it; that is counted
    put(20, loss=0.7)   a point, until the launch below supersedes it
    put(30, loss=0.6)   the same
    put(20, loss=0.5)   the loss went back, so a launch begins at step 20

Only training that goes back is a launch. An evaluation that comes late is put at its own step.
"""

from __future__ import annotations

import copy
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from enum import Enum, auto
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from trainwatch._model import metrics, roles
from trainwatch._model.column import Column
from trainwatch._model.launch_span import Ending, LaunchSpan
from trainwatch._model.metrics import Kind
from trainwatch._model.series import NO_STEP, Floats, Ints, Point, Series

MAX_METRICS = 10_000
MAX_RUNS = 5000
# Times are kept as one more column, so that they rewind with the rest.
CLOCK = "\0clock"
# These accompany the results, and repeat or lag without meaning anything by it.
PASSIVE = (CLOCK, "epoch")
_OPENING_LOSSES, _FAR_LOWER = 3, 3
_MOST_LAUNCHES = 500


class UnreadableError(Exception):
    """The file cannot be used as it stands. The message gives the cause."""

    def __init__(self, cause: str, hint: str | None = None) -> None:
        super().__init__(cause)
        self.hint = hint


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

    def renamed(self, names: Mapping[str, str]) -> Curves:
        """Returns the same curves, with a new name for each series that `names` has one for."""
        every = (replace(one, name=names.get(name, name)) for name, one in self.series.items())
        return self._replace(series={one.name: one for one in every})

    def is_from_scratch(self, curve: Series) -> bool:
        """Whether a curve begins at the start. An agent logs its losses once it has data."""
        if curve.is_from_scratch or len(curve) < 2:
            return curve.is_from_scratch
        leaders = (one for one in self.series.values() if one.is_from_scratch)
        start = curve.steps[:2].tolist()
        return any(one.steps[one.count_before(start[0]) :][:2].tolist() == start for one in leaders)


def only_evaluations(names: Collection[str]) -> bool:
    measured = [name for name in names if name != "epoch" and not name.startswith(metrics.SYSTEM)]
    return bool(measured) and all(map(metrics.is_evaluation, measured))


def times_from(clock: Series | None, step: int | None) -> tuple[float | None, float | None]:
    """The first and the last from this step on."""
    first = clock.count_before(NO_STEP if step is None else step) if clock else 0
    if clock is None or first == len(clock):
        return None, None
    return clock.point(first).value, clock.last.value


class Start(NamedTuple):
    """All that training logged from one fresh start up to the next."""

    curves: Curves
    # How many launches had ended before its last one began.
    launches_before: int


class _Lost(NamedTuple):
    name: str
    steps: Ints


class CurveBuilder:
    """Takes rows in the order in which they were written, and keeps a column for each metric."""

    def __init__(self) -> None:
        # The furthest step that any metric has reached.
        self.frontier = NO_STEP
        self.launch_step: int | None = None
        self.numbering = Numbering.EXACT
        self.rewinds = 0
        # How often training started from nothing, with no sign of why the last start had ended.
        self.unexplained_restarts = 0
        # Whether more than the steps showed that the latest launch began.
        self.was_announced = False
        # The lowest training loss from before the steps last went back.
        self._lowest_before = math.nan
        # Values that are no points of a curve, such as an evaluation of an earlier checkpoint.
        self.totals: dict[str, float] = {}
        # What the reader knows of how this launch ended, in case another follows it.
        self.closing = LaunchSpan()
        self.earlier_launches: tuple[LaunchSpan, ...] = ()
        # While this is not None, it keeps what each unexplained start from nothing supersedes.
        self.earlier_starts: tuple[Start, ...] | None = None
        self._launches_ended = 0
        # The curves from before any metric went back to its start, and the frontier at that time.
        self._intact: tuple[Curves, int] | None = None
        self._resumes: tuple[int, ...] = ()
        self._columns: dict[str, Column] = {}
        self._out_of_turn: dict[str, Point] = {}
        self._replaced: Counter[str] = Counter()
        # Values lost to a metric that went back alone, and the frontier at that time. If training
        # goes back too before the frontier moves, they may be superseded after all.
        self._in_doubt: tuple[_Lost, ...] = ()
        self._doubted_at = NO_STEP
        # The step of each total that is an evaluation of an earlier checkpoint.
        self._steps_of_totals: dict[str, int] = {}

    @property
    def names(self) -> list[str]:
        return [name for name, column in self._columns.items() if column.size and name != CLOCK]

    @property
    def replaced(self) -> Counter[str]:
        """For each metric, how many of its values gave way to another, within one launch."""
        found = self._replaced.copy()
        for name, steps in self._in_doubt:
            found[name] += len(steps)
        return found

    def size_of(self, name: str) -> int:
        return self._columns[name].size if name in self._columns else 0

    def count_replaced(self, name: str, count: int = 1) -> None:
        self._replaced[name] += count

    def sum_up(self, values: Mapping[str, float]) -> None:
        """Keeps values as totals, which belong to no step."""
        for name, value in values.items():
            self._replaced[name] += _differ(self.totals.get(name, value), value)
            self.totals[name] = value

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
            self.earlier_launches,
        )

    def starts(self) -> list[Start]:
        """Returns the earlier starts that it has kept, and then the present one."""
        return [*(self.earlier_starts or ()), Start(self.curves(), self._launches_ended)]

    def add(self, steps: Ints, table: Mapping[str, Cells]) -> None:
        """Adds rows in the order in which they were written."""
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
        may_repeat = (c for c, new in points.items() if not rising[c] or new[0][0] == c.last_step)
        if (start := self._start_of_late_repeats(steps, dict(present), may_repeat)) is not None:
            self.add(steps, {name: _within(cells, 0, start) for name, cells in present})
            self._add_by_row(
                steps, {name: _within(cells, start, len(steps)) for name, cells in present}
            )
            return
        for column, (new_steps, values) in points.items():
            if not rising[column]:
                changes = new_steps[1:] != new_steps[:-1]
                is_replaced = ~changes & (values[1:] != values[:-1])
                self._replaced[column.name] += int(np.count_nonzero(is_replaced))
                if new_steps[0] == column.last_step and not changes[0]:
                    # The held value gives way to the first of the repeats, and not to the last.
                    last = values[np.append(changes, True).argmax()]
                    held = column.last_value
                    self._replaced[column.name] += _differ(held, values[0]) - _differ(held, last)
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

    def _start_of_late_repeats(
        self, steps: Ints, table: Mapping[str, Cells], may_repeat: Iterable[Column]
    ) -> int | None:
        """Returns the row after the frontier's last move, if an earlier step may repeat from there.

        The steps of each metric must not fall. A repeat before that row was no sign of a resume.
        """
        if not (columns := list(may_repeat)):
            return None
        on_axis = [cells.rows for name, cells in table.items() if not _off_axis(name)]
        top = max((int(steps[rows[-1]]) for rows in on_axis), default=NO_STEP)
        start = 0
        if top > self.frontier:
            reaching = (rows for rows in on_axis if steps[rows[-1]] == top)
            start = 1 + min(int(rows[steps[rows].searchsorted(top)]) for rows in reaching)
        late = (_within(table[column.name], start, len(steps)).rows for column in columns)
        is_behind = (len(rows) and steps[rows[0]] < max(top, self.frontier) for rows in late)
        return start if any(is_behind) else None

    def put(self, step: int, row: Mapping[str, float]) -> None:
        """Adds one row. Only training that goes back is a rewind; a stray metric is not."""
        columns = [self._column(name) for name in row]
        behind = [column for column in columns if column.last_step > step]
        if any(self._leads(column, step) for column in behind):
            self.rewind(step)
        for column in columns:
            name, value = column.name, row[column.name]
            if column.last_step > step and name in PASSIVE:
                continue
            if column.last_step > step or column.last_step == step < self.frontier:
                self._put_out_of_turn(column, step, value)
            else:
                self._put(column, step, value)
            self._advance(column)
        if self.launch_step is None:
            self.launch_step = step

    def rewind(self, step: int, is_announced: bool = False) -> None:
        """Training starts again at `step`: what was logged from there on is superseded."""
        had_results = bool(set(self.names).difference(PASSIVE))
        start = None if self.earlier_starts is None else self._start_so_far()
        ending = self._close_launch(had_results)
        self._settle_doubt()
        early, self._out_of_turn = self._out_of_turn, {}
        self._lowest_before = float(np.fmin.reduce(self._losses_from(NO_STEP), initial=math.nan))
        for column in self._columns.values():
            column.drop_from(step)
        loss = roles.main_loss(tuple(self.names))
        # A launch may log again at the step that it resumes from, before it trains.
        resumed_from = self.last_step_of(loss) if loss else step
        for name, steps in self._in_doubt:
            self._replaced[name] += int(np.count_nonzero(steps < resumed_from))
        for name, at in self._steps_of_totals.items():
            self._replaced[name] += name in self.totals and at < resumed_from
        self._in_doubt, self._steps_of_totals, self.totals = (), {}, {}
        self.frontier, self.launch_step = NO_STEP, step
        self.rewinds, self.was_announced = self.rewinds + 1, is_announced
        for column in self._columns.values():
            # The new launch may have logged this metric just before the one that gave it away.
            point = early.get(column.name)
            if (
                point
                and max(column.last_step, resumed_from if loss else NO_STEP) <= point.step <= step
            ):
                column.put(*point)
            self._advance(column)
        kept = tuple(resume for resume in self._resumes if resume < step)
        self._resumes = (*kept, step) if loss and self.first_step_of(loss) < step else ()
        earlier = [n for n in self.names if n not in PASSIVE and self.first_step_of(n) < step]
        is_afresh = not (self._resumes if self._has_had_loss() else earlier)
        if had_results and is_afresh and not is_announced and ending == Ending():
            self.unexplained_restarts += 1
            if start and self.earlier_starts is not None:
                is_full = len(self.earlier_starts) >= MAX_RUNS
                self.earlier_starts = None if is_full else (*self.earlier_starts, start)

    @property
    def resumes_far_lower(self) -> bool:
        """Whether the last resume opens far below any loss that came before, as no resume can."""
        if not self._resumes:
            return False
        opening = self._losses_from(self._resumes[-1])[:_OPENING_LOSSES]
        return bool(len(opening) and 0 < opening.max() < self._lowest_before / _FAR_LOWER)

    def _losses_from(self, step: int) -> Floats:
        if not (loss := roles.main_loss(tuple(self.names))):
            return np.empty(0)
        series = self._columns[loss].series()
        return series.values[series.count_before(step) :]

    def fork(self) -> CurveBuilder:
        twin = copy.copy(self)
        twin._columns = {name: column.fork() for name, column in self._columns.items()}
        twin.totals, twin._out_of_turn = dict(self.totals), dict(self._out_of_turn)
        twin._replaced, twin._steps_of_totals = self._replaced.copy(), dict(self._steps_of_totals)
        return twin

    def _start_so_far(self) -> Start:
        intact, self._intact = self._intact, None
        is_recent = intact is not None and intact[1] == self.frontier
        return Start(intact[0] if intact and is_recent else self.curves(), self._launches_ended)

    def _has_had_loss(self) -> bool:
        return roles.main_loss(tuple(self._columns)) is not None

    def _close_launch(self, had_results: bool) -> Ending:
        """Puts the launch so far on record, and returns how it ended."""
        known, self.closing = self.closing, LaunchSpan()
        if known.last_step is None or known.last_step < self.frontier:
            known = LaunchSpan()  # Training went on, so that was no ending.
        if known.ending.crash or had_results:
            clock = self._columns.get(CLOCK)
            began, ended = times_from(
                clock.series() if clock and clock.size else None, self.launch_step
            )
            last = max(self.frontier, known.last_step or 0)
            span = known._replace(
                first_step=self.launch_step,
                kept_step=self._kept_step(),
                last_step=last,
                began=known.began or began,
                ended=known.ended or ended,
            )
            self.earlier_launches = (*self.earlier_launches[-_MOST_LAUNCHES:], span)
            self._launches_ended += 1
        return known.ending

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

    def _put_out_of_turn(self, column: Column, step: int, value: float) -> None:
        """Adds a value for a step that the run has passed. It may be a new launch's first."""
        name = column.name
        self._settle_doubt()
        self._out_of_turn[name], self._doubted_at = Point(step, value), self.frontier
        is_saved = self._intact is not None and self._intact[1] == self.frontier
        if self.earlier_starts is not None and step <= column.first_step and not is_saved:
            self._intact = self.curves(), self.frontier
        lost: list[int] = []
        if column.last_step == step:
            if name not in PASSIVE and _differ(column.last_value, value):
                lost = [step]
            if name != CLOCK:
                column.put(step, value)
        elif _is_late_evaluation(column, step):
            column.insert(step, value)  # Evaluations that run beside training end in any order.
        elif not (metrics.is_evaluation(name) and self._on_run_axis(column)):
            held = column.series()
            lost = held.steps[held.count_before(step) :].tolist()
            column.drop_from(step)
            column.put(step, value)
        elif _differ(column.series().nearest(step).value, value):
            if name in self._steps_of_totals and _differ(self.totals.get(name, value), value):
                lost = [self._steps_of_totals[name]]
            self.totals[name], self._steps_of_totals[name] = value, step
        if lost:
            self._in_doubt = (*self._in_doubt, _Lost(name, np.array(lost)))

    def _settle_doubt(self) -> None:
        if self.frontier != self._doubted_at:
            self._out_of_turn = {}  # Training went on, so they were no new launch's.
        has_moved_on = self.frontier != self._doubted_at or len(self._in_doubt) > MAX_METRICS
        if self._in_doubt and has_moved_on:
            self._replaced, self._in_doubt = self.replaced, ()

    def _put(self, column: Column, step: int, value: float) -> None:
        if step == column.last_step:
            self._replaced[column.name] += _differ(column.last_value, value)
        if column.name != CLOCK or step > column.last_step:
            column.put(step, value)

    def _advance(self, column: Column) -> None:
        if column.last_step > self.frontier and not _off_axis(column.name):
            self.frontier = column.last_step

    def _on_run_axis(self, column: Column) -> bool:
        """False for a metric that counts epochs while the run counts steps."""
        return column.last_step * 2 >= self.frontier

    def _leads(self, column: Column, step: int) -> bool:
        if column.name in PASSIVE or not self._on_run_axis(column):
            return False
        if metrics.kind(column.name) == Kind.TRAIN_LOSS:
            return True
        if metrics.is_evaluation(column.name):
            return only_evaluations(self.names) and not _is_late_evaluation(column, step)
        return all(metrics.kind(name) != Kind.TRAIN_LOSS for name in self.names)


def _within(cells: Cells, start: int, end: int) -> Cells:
    part = slice(*cells.rows.searchsorted((start, end)))
    return Cells(cells.rows[part], cells.values[part])


def _differ(first: float, second: float) -> int:
    """Returns 1 for two different values, else 0. Two NaNs are the same."""
    return int(first != second and not (math.isnan(first) and math.isnan(second)))


def _is_late_evaluation(column: Column, step: int) -> bool:
    return metrics.is_evaluation(column.name) and column.series().at(step) is None


def _off_axis(name: str) -> bool:
    return name == CLOCK or metrics.is_off_axis(name)


def _all_rise(steps: Ints) -> bool:
    return not np.count_nonzero(steps[1:] <= steps[:-1])


def _moves_on(column: Column, steps: Ints, values: Floats, all_rise: bool) -> bool:
    """Whether these points can be appended in bulk, with no rewind and no NaN overwritten."""
    if steps[0] < column.last_step:
        return False
    return all_rise or bool((steps[1:] >= steps[:-1]).all() and np.isfinite(values).all())
