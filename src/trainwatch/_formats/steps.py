"""Chooses the step of each record. `ingest.py` uses this for every format.

The candidates, from the most to the least trusted, are:

1. the metric that the user named with `--role step=`;
2. a metric that the job declared to be its step;
3. a column that is called like a step (`STEP_KEYS`);
4. the counter that the writer keeps, such as W&B's count of calls;
5. the epoch;
6. the position of the record.

A candidate is ruled out when the records contradict it. For example, these rows begin by epoch:

    epoch=1 loss=0.9,  epoch=1 loss=0.8,  epoch=1 loss=0.7,  epoch=1 loss=0.6

The fourth loss in one epoch shows that epochs would lose points. So `epoch` is ruled out, the file
is read again, and the rows get the steps 1, 2, 3 and 4.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trainwatch._formats.records import (
    AXIS_KEYS,
    EPOCH_KEYS,
    STEP_KEYS,
    WHOLE_RUN_STEP_KEYS,
    Table,
    filled,
)
from trainwatch._formats.rereading import Hints
from trainwatch._model import roles
from trainwatch._model.curves import Curves, Numbering
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.series import Flags, Floats, Ints, Series

LARGEST_STEP = 2**53
# A resume may log one step again. A loop may log an epoch's loss again as it closes.
_STEP_REPEATS_ALLOWED, _EPOCH_REPEATS_ALLOWED = 1, 2


@dataclass
class StepHints(Hints):
    # The columns that have been seen, and those of them that proved to be no steps.
    names: frozenset[str] = frozenset()
    ruled_out: frozenset[str] = frozenset()
    # The metrics that the job has declared to be the step of its loss.
    declared: tuple[str, ...] = ()
    # The metrics whose own steps proved useless, where each metric has steps of its own.
    stepless: frozenset[str] = frozenset()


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
    went_back: bool = False
    started_over: bool = False

    def follow(self, counts: Floats | Ints) -> None:
        if not len(counts):
            return
        if math.isnan(self.first):
            self.first = float(counts[0])
        before, self.last = self.last, float(counts[-1])
        if not counts[0] <= before and (counts[1:] > counts[:-1]).all():
            return
        moves = np.diff(counts, prepend=before)
        self.repeats += int(np.count_nonzero(moves == 0))
        self.went_back |= bool((moves < 0).any())
        self.started_over |= bool(((moves <= 0) & (counts <= self.first)).any())

    @property
    def loses_points(self) -> bool:
        """Whether it stands still, or starts again with each epoch. A resume does neither."""
        return self.repeats > _STEP_REPEATS_ALLOWED or self.started_over


@dataclass
class StepAxis:
    """Gives steps to the records of one log, a table at a time."""

    hints: StepHints
    # The metric that the user has said is the step.
    given: str | None = None
    # A known trainer wrote the records, so its counter is the step whatever it does.
    is_trusted: bool = False
    # The columns that the steps come from. With none, they are stamps or positions.
    columns: tuple[str, ...] = ()
    rows: int = 0
    _has_stamps: bool = False
    _counts_calls: bool = False
    _courses: defaultdict[tuple[str, ...], Course] = field(
        default_factory=lambda: defaultdict(Course)
    )
    _count: float = 0.0
    _epoch: float = math.nan
    # What is added to a count that starts again with each epoch.
    _offset: float = 0.0

    @property
    def numbering(self) -> Numbering:
        is_positional = self.rows and not (self.columns or self._has_stamps)
        return Numbering.POSITIONAL if is_positional else Numbering.EXACT

    @property
    def counts_epochs(self) -> bool:
        return self.columns in (EPOCH_KEYS, ("epoch",))

    @property
    def uses_given(self) -> bool:
        is_first = self.columns == STEP_KEYS and self.given == self._first_seen(STEP_KEYS)
        return self.columns == (self.given,) or is_first

    @property
    def is_unusual(self) -> bool:
        """Whether the user's step counts something that the job's own totals do not."""
        return self.uses_given and self.given not in AXIS_KEYS

    @property
    def not_metrics(self) -> Collection[str]:
        """The columns that only count, and so get no curve."""
        if self.uses_given:
            return [name for name in self.columns if name not in EPOCH_KEYS]
        if self._has_stamps:
            return [name for name in self.columns if name in STEP_KEYS]
        return STEP_KEYS

    def place(self, table: Table, stamps: Stamps | None, following: Flags, lagging: Flags) -> Ints:
        """Returns the step of each row.

        A row with no step shares that of the row before, and so does a row marked `following`. A
        row marked `lagging` does so too, unless its own step is further on.
        """
        following = following | lagging
        self._has_stamps = stamps is not None
        self._counts_calls = stamps is not None and stamps.counts_calls
        if stamps is None or stamps.counts_calls:
            self._choose(table, following)
        before, self.rows = self.rows, self.rows + table.height
        if self.columns == EPOCH_KEYS:
            steps = filled(_counts(table, EPOCH_KEYS), self._count)
            self._count = steps[-1]
            return steps.astype(np.int64)
        if self.columns:
            counts = _counts(table, self.columns)
        elif stamps is None:
            return np.arange(before + 1, self.rows + 1)
        elif lagging.any():
            counts = stamps.steps.astype(np.float64)
        else:
            self._count = float(stamps.steps[-1])
            return stamps.steps
        own, counts[following] = counts[lagging], np.nan
        epochs = filled(_counts(table, EPOCH_KEYS if stamps is None else ()), self._epoch)
        steps = self._counted_on(filled(counts, self._count), epochs)
        steps[lagging] = np.fmax(steps[lagging], own)
        return steps.astype(np.int64)

    def declare(self, name: str) -> None:
        """Takes note that the job has declared this metric to be the step of its loss."""
        if name not in self.hints.declared:
            self.hints.declared = (*self.hints.declared, name)
            if self.rows and self._best_columns() != self.columns:
                self.hints.read_again()

    def inference(self) -> Inference:
        """Says what the step is, and why."""
        name = self._first_seen(self.columns)
        passed_over = self._first_seen(sorted(self.hints.ruled_out))
        why_not = f"{passed_over} would lose points, or is no whole number"
        if self.uses_given:
            return given_step(name)
        if name in self.hints.declared:
            return Inference(Topic.STEP, f"The step is {name}", "the job says so", Certainty.STATED)
        if self._offset:
            conclusion = f"The step is {name}, added up over the epochs"
            return Inference(Topic.STEP, conclusion, "it starts again with each epoch")
        if self.counts_epochs:
            evidence = why_not if passed_over else "no column is called like a step"
            return Inference(Topic.STEP, "The step is the epoch", evidence)
        if self.columns:
            return Inference(
                Topic.STEP, f"The step is the column `{name}`", "that is a usual name for it"
            )
        if not self._has_stamps:
            evidence = why_not if passed_over else "it has no step and no epoch"
            return Inference(Topic.STEP, "The step is the position of each record", evidence)
        if self._counts_calls:
            evidence = why_not if passed_over else "no metric is called like a step"
            return Inference(Topic.STEP, "The step is the tracker's own", evidence)
        if name := next(iter(sorted(self.hints.stepless)), ""):
            conclusion = f"The step of {name} is the position of each value"
            return Inference(Topic.STEP, conclusion, "its own steps would lose points")
        evidence = "the format stores one with each value"
        return Inference(Topic.STEP, "The step is the one logged", evidence, Certainty.STATED)

    def _first_seen(self, names: Collection[str]) -> str:
        return next((name for name in names if name in self.hints.names), "")

    def _choose(self, table: Table, following: Flags) -> None:
        hints = self.hints
        if new := table.columns.keys() - hints.names:
            counters = new & {*AXIS_KEYS, *hints.declared, self.given or ""}
            hints.names |= new - {n for n in counters if np.isnan(_counts(table, (n,))).all()}
        while (columns := self._best_columns()) and not self._are_steps(columns, table, following):
            hints.ruled_out |= set(columns)
        if columns != self.columns and self.rows:
            hints.read_again()
        self.columns = columns

    def _best_columns(self) -> tuple[str, ...]:
        usable = self.hints.names - self.hints.ruled_out
        if self.given in usable and not self.is_trusted:
            return (self.given,)
        if self._has_stamps:
            return next(((n,) for n in (*self.hints.declared, *STEP_KEYS) if n in usable), ())
        # A table's rows may spell the step in several ways, so each row takes the first it has.
        return next((keys for keys in (STEP_KEYS, EPOCH_KEYS) if not usable.isdisjoint(keys)), ())

    def _are_steps(self, columns: tuple[str, ...], table: Table, following: Flags) -> bool:
        counts = _counts(table, columns)
        if (counts > np.floor(counts)).any():
            return False
        if columns in ((self.given,), STEP_KEYS) or self.is_trusted:
            return True
        course = self._courses[columns]
        if columns == EPOCH_KEYS:
            course.follow(
                counts[table.has(roles.main_loss(tuple(table.columns)) or "") & ~following]
            )
            return course.repeats <= _EPOCH_REPEATS_ALLOWED
        # The writer's own counter loses no point, so a column has to do as well as that.
        loss = roles.main_loss(tuple(sorted(self.hints.names)))
        course.follow(filled(counts, self._count)[table.has(loss or columns[0])])
        if course.went_back and columns[0] not in WHOLE_RUN_STEP_KEYS:
            return False
        return loss is None or course.repeats <= _STEP_REPEATS_ALLOWED

    def _counted_on(self, counts: Floats, epochs: Floats) -> Floats:
        """Carries on a count that starts again with each epoch."""
        earlier = np.append(self._count, counts[:-1])
        steps = counts + self._offset
        for row in (counts < earlier).nonzero()[0].tolist():
            carried = earlier[row] + (counts[row] == 0)
            is_next_epoch = epochs[row] == (epochs[row - 1] if row else self._epoch) + 1
            if is_next_epoch and 0 < carried < 2**32:
                steps[row:] += carried
                self._offset += carried
        self._count, self._epoch = counts[-1], epochs[-1]
        return steps


def _counts(table: Table, columns: tuple[str, ...]) -> Floats:
    """Returns each row's value under these names, or NaN where that can be no step."""
    counts = table.dense(columns)
    counts[np.abs(counts) >= LARGEST_STEP] = np.nan
    return counts


def given_step(name: str) -> Inference:
    return Inference(Topic.STEP, f"The step is {name}", "you said so", Certainty.STATED)


def along_metric(curves: Curves, name: str, replaced: Counter[str]) -> Curves | None:
    """Returns the curves with one metric's values as their steps, or None if it is no counter.

    This serves the formats whose records hold one value each, where no column can be chosen while
    reading. Points that come to share a step are counted in `replaced`.
    """
    axis = curves.series.get(name)
    if axis is None or not (np.abs(axis.values) < LARGEST_STEP).all():
        return None
    counts = axis.values.astype(np.int64)
    if (counts != axis.values).any() or (np.diff(counts) < 0).any():
        return None

    def moved_step(step: int | None) -> int | None:
        return step and int(counts[min(axis.count_before(step), len(counts) - 1)])

    def moved(series: Series) -> Series:
        latest = np.maximum(axis.steps.searchsorted(series.steps, "right") - 1, 0)
        steps = counts[latest]
        is_last = np.append(steps[1:] != steps[:-1], True)
        # The last value at a step is kept, unless that would hide a NaN.
        values = series.values[is_last]
        broken = ~np.isfinite(series.values)
        values[steps[is_last].searchsorted(steps[broken])] = series.values[broken]
        replaced[series.name] += len(series) - len(values)
        return Series(series.name, steps[is_last], values)

    launches = (
        span._replace(
            first_step=moved_step(span.first_step),
            last_step=moved_step(span.last_step),
            kept_step=moved_step(span.kept_step),
        )
        for span in curves.earlier_launches
    )
    kept = (one for one in curves.series.values() if one is not axis or name == "epoch")
    return Curves(
        series={one.name: moved(one) for one in kept},
        clock=curves.clock and moved(curves.clock),
        last_step=int(counts[-1]),
        launch_step=moved_step(curves.launch_step),
        resumes=tuple(moved_step(step) or 0 for step in curves.resumes),
        earlier_launches=tuple(launches),
    )
