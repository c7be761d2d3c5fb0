"""Chooses the column that is the step of a log's records. `step_axis.py` then numbers them.

The candidates, from the most to the least trusted, are:

1. the metric that the user named with `--role step=`;
2. a metric that the job, or its framework, declared to be its step;
3. a column that is called like a step (`STEP_KEYS`);
4. the counter that the writer keeps, such as W&B's count of calls;
5. the epoch;
6. a column that is called like another counter, such as `timesteps` or `episode`;
7. a column of any other name whose whole numbers rise from row to row;
8. the position of the record.

A candidate is ruled out when the records contradict it. For example, these rows begin by epoch:

    epoch=1 loss=0.9,  epoch=1 loss=0.8,  epoch=1 loss=0.7,  epoch=1 loss=0.6

The fourth loss in one epoch shows that epochs would lose points. So `epoch` is ruled out, the file
is read again, and the rows get the steps 1, 2, 3 and 4.

A counter *falters* where it fails to rise while another does, as `steps` does if it is the length
of each `episode`. It is then used only if all the other counters falter too.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trainwatch._formats import column_names
from trainwatch._formats.records import (
    AXIS_KEYS,
    EPOCH_KEYS,
    STEP_KEYS,
    UNDER_A_HEADER,
    WHOLE_RUN_STEP_KEYS,
    Table,
    filled,
)
from trainwatch._formats.rereading import Hints
from trainwatch._model import roles
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.series import Flags, Floats, Ints
from trainwatch._model.sharing import shared_set

LARGEST_STEP = 2**53
# A resume may log one step again. A loop may log an epoch's loss again as it closes.
_STEP_REPEATS_ALLOWED, _EPOCH_REPEATS_ALLOWED = 1, 2
# Only this many of a table's first columns are tried, if none is called like a counter.
_MOST_UNNAMED = 8

# The names under which one count may stand. Each row takes the first that it has.
Columns = tuple[str, ...]


@dataclass
class ChoiceHints(Hints):
    # The columns that have been seen, and those of them that proved to be no steps.
    names: frozenset[str] = frozenset()
    ruled_out: frozenset[str] = frozenset()
    faltering: frozenset[str] = frozenset()
    # The columns of the first record, in order.
    first_names: tuple[str, ...] = ()
    # The metrics that the job has declared to be the step of its loss.
    declared: tuple[str, ...] = ()


class Stamps(NamedTuple):
    """The step and the time of day that a writer has put on each record."""

    steps: Ints
    times: Floats
    # The steps only count calls, as W&B's do. Each record is whole, and may hold the real step.
    counts_calls: bool = False


@dataclass
class Course:
    """How a counter has moved from one point of a metric to the next."""

    first: float = math.nan
    last: float = math.nan
    repeats: int = 0
    has_risen: bool = False
    went_back: bool = False
    started_over: bool = False
    # It went back, and not to its start.
    fell_astray: bool = False
    # It did so twice within three moves. No run is resumed so often.
    is_erratic: bool = False
    _since_fall: float = math.inf

    def follow(self, counts: Floats | Ints) -> None:
        if not len(counts):
            return
        if math.isnan(self.first):
            self.first = float(counts[0])
        before, self.last = self.last, float(counts[-1])
        if not counts[0] <= before and (counts[1:] > counts[:-1]).all():
            self.has_risen |= self.last > self.first
            self._since_fall += len(counts)
            return
        moves = np.diff(counts, prepend=before)
        self.repeats += int(np.count_nonzero(moves == 0))
        self.has_risen |= bool((moves > 0).any())
        self.went_back |= bool((moves < 0).any())
        self.started_over |= bool(((moves <= 0) & (counts <= self.first)).any())
        falls = np.append(-self._since_fall, np.flatnonzero((moves < 0) & (counts != self.first)))
        self.fell_astray |= len(falls) > 1
        self.is_erratic |= bool((np.diff(falls) <= 2).any())
        self._since_fall = len(counts) - falls[-1]

    @property
    def loses_points(self) -> bool:
        """Whether it stands still, or starts again with each epoch. A resume does neither."""
        return self.repeats > _STEP_REPEATS_ALLOWED or self.started_over


@dataclass
class StepChoice:
    """Keeps the choice for one log up to date, a table at a time."""

    hints: ChoiceHints
    # The metric that the user has said is the step.
    given: str | None = None
    # A known trainer wrote the records, so its counter is the step whatever it does.
    is_trusted: bool = False
    # The writer has a counter of its own, which loses no point.
    has_stamps: bool = False
    # The columns that the steps come from. With none, they are stamps or positions.
    columns: Columns = ()
    _has_rows: bool = False
    _courses: defaultdict[Columns, Course] = field(default_factory=lambda: defaultdict(Course))
    # Where positions are the steps: the course of each counter that has a count in every record.
    _unused: dict[str, Course | None] = field(default_factory=dict)
    # Each counter's value at the last point of the main curve.
    _last_counts: dict[Columns, float] = field(default_factory=dict)

    @property
    def uses_given(self) -> bool:
        is_first = self.columns == STEP_KEYS and self.given == self.name
        return self.columns == (self.given,) or is_first

    @property
    def name(self) -> str:
        return self._first_seen(self.columns)

    @property
    def passed_over(self) -> str:
        """Says why a column that is called like a step is not used, or is empty if none is so."""
        unused = (self.hints.ruled_out | self.hints.faltering).difference(self.columns)
        name = self._first_seen(sorted(filter(column_names.is_counter, unused)))
        return name and f"{name} would lose points, or is no whole number"

    def follow(self, table: Table, following: Flags) -> None:
        """Takes in the next records. If they change the choice, the reading starts over."""
        hints = self.hints
        if self.given and not self.has_stamps:
            self.given = column_names.usual_name(self.given)
        if new := table.columns.keys() - hints.names:
            counters = new & {*AXIS_KEYS, *hints.declared, self.given or ""}
            blank = {name for name in counters if np.isnan(counts_in(table, (name,))).all()}
            hints.names = shared_set(hints.names | (new - blank))
        if not hints.first_names:
            first_row = (name for name, cells in table.columns.items() if 0 in cells.rows[:1])
            hints.first_names = tuple(first_row)[:_MOST_UNNAMED]
        main = column_names.main_curve(tuple(sorted(hints.names)))
        is_main = table.has(main) & ~following
        faltering = self._faltering(table, is_main)
        judged: set[Columns] = set()
        while (columns := self._best_columns()) and columns not in judged:
            if columns != self.columns and self._has_rows:
                break  # It has to be judged from the first record.
            judged.add(columns)
            if not self._are_steps(columns, table, is_main if main else table.has(*columns)):
                hints.ruled_out |= set(columns)
            elif columns in faltering:
                hints.faltering |= set(columns)
        if columns != self.columns and self._has_rows:
            hints.read_again()
        self.columns, self._has_rows = columns, True
        if not (columns or self.has_stamps):
            self._follow_unused(table, is_main if main else None)

    def declare(self, name: str) -> None:
        """Takes note that the job has declared this metric to be the step of its loss."""
        if name not in self.hints.declared:
            self.hints.declared = (*self.hints.declared, name)
            if self._has_rows and self._best_columns() != self.columns:
                self.hints.read_again()

    def inference(self) -> Inference:
        """Says which column is the step, or that none is, and why."""
        name, hints = self.name, self.hints
        if self.uses_given:
            return given_step(name)
        if name in hints.declared:
            return Inference(Topic.STEP, f"The step is {name}", "the job says so", Certainty.STATED)
        if name in EPOCH_KEYS:
            evidence = self.passed_over or "no column is called like a step"
            return Inference(Topic.STEP, "The step is the epoch", evidence)
        conclusion = f"The step is the column `{name}`"
        if column_names.is_counter(name):
            return Inference(Topic.STEP, conclusion, "that is a usual name for it")
        if name and name == hints.first_names[0]:
            return Inference(Topic.STEP, conclusion, "it comes first, and its whole numbers rise")
        if name:
            evidence = "no column is called like a step, and its whole numbers rise"
            hint = f"--role step={name}, or another"
            return Inference(Topic.STEP, conclusion, evidence, Certainty.GUESSED, hint)
        conclusion = "The step is the position of each record"
        if erratic := min((n for n, c in self._unused.items() if c and c.is_erratic), default=""):
            evidence, hint = f"{erratic} goes back and forth", f"--role step={erratic} if it counts"
            return Inference(Topic.STEP, conclusion, evidence, Certainty.GUESSED, hint)
        return Inference(Topic.STEP, conclusion, self.passed_over or "no column counts its rows")

    def _follow_unused(self, table: Table, is_main: Flags | None) -> None:
        """A counter may begin to go back and forth long after it was ruled out."""
        for name in column_names.other_counters(self.hints.names):
            counts = counts_in(table, (name,))[table.has(name) if is_main is None else is_main]
            if not (counts == np.floor(counts)).all():
                self._unused[name] = None
            elif course := self._unused.setdefault(name, Course()):
                course.follow(counts)

    def _first_seen(self, names: Collection[str]) -> str:
        return next((name for name in names if name in self.hints.names), "")

    def _counters(self) -> list[Columns]:
        """Lists the columns that are called like counters, with the most trusted first."""
        names = self.hints.names
        plain: list[Columns] = [k for k in (STEP_KEYS, EPOCH_KEYS) if not names.isdisjoint(k)]
        return plain + [(name,) for name in column_names.other_counters(names)]

    def _best_columns(self) -> Columns:
        hints = self.hints
        usable = hints.names - hints.ruled_out
        if self.given in usable and not self.is_trusted:
            return (self.given,)
        if self.has_stamps:
            return next(((n,) for n in (*hints.declared, *STEP_KEYS) if n in usable), ())
        if declared := next((name for name in hints.declared if name in usable), None):
            return (declared,)
        counters = self._counters()
        # Beside a counter that is of no use, only a first column is likely to be the step.
        first_names = () if self.is_trusted else hints.first_names[: 1 if counters else None]
        counters.sort(key=lambda columns: columns[0] in hints.faltering)
        counters += [(name,) for name in first_names if column_names.may_count(name)]
        return next((columns for columns in counters if not usable.isdisjoint(columns)), ())

    def _faltering(self, table: Table, is_main: Flags) -> set[Columns]:
        """Returns the counters that fail to rise between two training rows, as another does."""
        counters = [] if self.has_stamps or self.is_trusted else self._counters()
        if len(counters) < 2 or not is_main.any():
            return set()
        moves = {}
        for columns in counters:
            before, counts = self._last_counts.get(columns, math.nan), counts_in(table, columns)
            moves[columns] = np.diff(counts[is_main], prepend=before)
            self._last_counts[columns] = counts[is_main][-1]
        any_rises = np.logical_or.reduce([moved > 0 for moved in moves.values()])
        return {columns for columns, moved in moves.items() if (any_rises & (moved <= 0)).any()}

    def _are_steps(self, columns: Columns, table: Table, is_main: Flags) -> bool:
        counts = counts_in(table, columns)
        if (counts > np.floor(counts)).any():
            return False
        is_declared = columns[0] in self.hints.declared and not self.has_stamps
        if columns in ((self.given,), STEP_KEYS) or self.is_trusted or is_declared:
            return True
        course = self._courses[columns]
        if columns == EPOCH_KEYS:
            if column_names.main_curve(tuple(table.columns)):
                # A job that is launched again writes its header, and then its first epoch again.
                first = counts[is_main][:1] if math.isnan(course.first) else [course.first]
                is_relaunch = table.has(UNDER_A_HEADER) & np.isin(counts, first)
                course.follow(counts[is_main & ~is_relaunch])
            return course.repeats <= _EPOCH_REPEATS_ALLOWED
        if self.has_stamps:
            # The writer's own counter loses no point, so a column has to do as well as that.
            counts = filled(counts, self._last_counts.get(columns, 0.0))
            self._last_counts[columns] = counts[-1]
            loss = roles.main_loss(tuple(sorted(self.hints.names)))
            course.follow(counts[table.has(loss or columns[0])])
            if course.went_back and columns[0] not in WHOLE_RUN_STEP_KEYS:
                return False
            return loss is None or course.repeats <= _STEP_REPEATS_ALLOWED
        # A counter that only other rows have, such as those of episodes, does not count these.
        if not table.has(*columns)[is_main].all():
            return False
        course.follow(counts[is_main])
        if not column_names.is_counter(columns[0]):
            return not (course.repeats or course.fell_astray)
        return course.repeats <= _STEP_REPEATS_ALLOWED * course.has_risen and not course.is_erratic


def counts_in(table: Table, columns: Columns) -> Floats:
    """Returns each row's value under these names, or NaN where that can be no step."""
    counts = table.dense(columns)
    counts[np.abs(counts) >= LARGEST_STEP] = np.nan
    return counts


def given_step(name: str) -> Inference:
    return Inference(Topic.STEP, f"The step is {name}", "you said so", Certainty.STATED)
