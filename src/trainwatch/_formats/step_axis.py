"""Gives each record its step. `ingest.py` uses this for every format.

`steps.py` says which column counts the records. What that column or the writer has counted
is then put right, where it is not yet the step of the whole run:

    it overflows, or starts again while training goes on     restarts.py
    one metric has no steps, or counts epochs                own_steps.py
"""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from trainwatch._formats import column_names
from trainwatch._formats.own_steps import EpochCounts, OwnStepHints, StampRepair
from trainwatch._formats.records import AXIS_KEYS, EPOCH_KEYS, INDEX, STEP_KEYS, Table, filled
from trainwatch._formats.restarts import EpochCarry, Overflow, Restarts
from trainwatch._formats.steps import LARGEST_STEP, ChoiceHints, Stamps, StepChoice, counts_in
from trainwatch._model import metrics
from trainwatch._model.curves import Cells, Curves, Numbering
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.series import Flags, Floats, Ints, Series


@dataclass
class StepHints(ChoiceHints, OwnStepHints):
    """All that one reading found out about a log's steps."""


class StepAxis:
    """Gives steps to the records of one log, a table at a time: first `place`, and then `mend`."""

    def __init__(self, hints: StepHints, given: str | None) -> None:
        self.hints = hints
        self.given = given
        self.choice = StepChoice(hints, given)
        self.rows = 0
        self._counts_calls = False
        self._overflow = Overflow()
        self._carry = EpochCarry()
        # Each is made at its first use, since consoles and known trainers need none.
        self._stamp_repair: StampRepair | None = None
        self._menders: tuple[Restarts, EpochCounts] | None = None
        # The step and the epoch of the last row that had its own.
        self._step = 0.0
        self._epoch = math.nan
        self._first_epoch = math.nan
        # The step at which each whole epoch ended.
        self._ends: dict[float, float] = {}
        self._outer = ""
        self._names: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the steps come from. With none, they are stamps or positions."""
        return self.choice.columns

    @property
    def numbering(self) -> Numbering:
        is_positional = self.rows and not (self.columns or self.choice.has_stamps)
        if is_positional:
            return Numbering.POSITIONAL
        return Numbering.ESTIMATED if self._carry.is_used and self._carry.skips else Numbering.EXACT

    @property
    def counts_epochs(self) -> bool:
        return self.columns in (EPOCH_KEYS, ("epoch",)) and not self._carry.is_used

    @property
    def is_unusual(self) -> bool:
        """Whether the step counts something that the job's own totals do not."""
        is_a_total = self.choice.name in metrics.TOTAL_STEP_NAMES
        return is_a_total or (self.choice.uses_given and self.given not in AXIS_KEYS)

    @property
    def not_metrics(self) -> Collection[str]:
        """The columns that only count, and so get no curve."""
        if self.choice.has_stamps and not self.choice.uses_given:
            return [name for name in self.columns if name in STEP_KEYS]
        return [name for name in self.columns if name not in EPOCH_KEYS]

    def fork(self, hints: StepHints) -> StepAxis:
        """Returns a copy that changes only the given hints."""
        if self.rows or self._stamp_repair:
            return copy.deepcopy(self, {id(self.hints): hints})
        # A console counts its own steps, and is forked at every read. There is nothing to copy.
        twin = StepAxis(hints, self.given)
        twin.choice.is_trusted = self.choice.is_trusted
        return twin

    def repaired(self, stamps: Stamps, table: Table) -> Stamps:
        """Returns stamps that can be placed, for rows that each have one value."""
        self._stamp_repair = self._stamp_repair or StampRepair(self.hints)
        return stamps._replace(steps=self._stamp_repair.repaired(stamps.steps, table))

    def place(self, table: Table, stamps: Stamps | None, evaluating: Flags, lagging: Flags) -> Ints:
        """Returns each row's step, as far as the row itself and those before it tell.

        A row with no step shares that of the row before. So does a row marked `evaluating`, whose
        count is most often of its own batches, unless that points to an earlier step. A row marked
        `lagging` does so too, unless its own step is further on.
        """
        following = evaluating | lagging
        self.choice.has_stamps = stamps is not None
        self._counts_calls = stamps is not None and stamps.counts_calls
        if stamps is None or stamps.counts_calls:
            self.choice.follow(table, following)
        self.hints.count_in(self.columns)
        self.rows += table.height
        if self.columns:
            counts = self._overflow.unwrapped(counts_in(table, self.columns))
        elif stamps is None:
            return self._positions(table, following)
        elif lagging.any():
            counts = stamps.steps.astype(np.float64)
        else:
            self._step = float(stamps.steps[-1])
            return stamps.steps
        own = counts.copy()
        if self.columns != EPOCH_KEYS:
            counts[following] = np.nan
        if stamps is None:
            steps = self._among_epochs(table, counts, np.where(evaluating, own, np.nan))
        else:
            steps = filled(counts, self._step)
            self._step = steps[-1]
        if self.columns != EPOCH_KEYS:
            steps[lagging] = np.fmax(steps[lagging], own[lagging])
        return steps.astype(np.int64)

    def mend(self, steps: Ints, table: Table) -> tuple[Ints, Cells | None]:
        """Returns the steps as the curves show them to be, and any epochs that this has revealed.

        The columns of `table` have their final names.
        """
        if self.choice.is_trusted or (self._counts_calls and not self.columns):
            return steps, None
        if new := [name for name in table.columns if name not in self._names]:
            self._names = (*self._names, *new)
        main = column_names.main_curve(self._names)
        name = self.choice.name
        counts_epochs = name in (*EPOCH_KEYS, INDEX, *column_names.outer_counters([name]))
        counts_epochs |= self.numbering is Numbering.POSITIONAL
        self._menders = self._menders or (Restarts(self.hints), EpochCounts(self.hints))
        restarts, epoch_counts = self._menders
        carried = restarts.carried_on(steps, table, main, counts_epochs)
        if self.numbering is Numbering.POSITIONAL:
            return carried, None
        return epoch_counts.placed(carried, steps, table)

    def declare(self, name: str) -> None:
        """Takes note that the job has declared this metric to be the step of its loss."""
        self.choice.declare(name)

    def inference(self) -> Inference:
        """Says what the step is, and why."""
        if self._carry.is_used and not self.choice.uses_given:
            conclusion = f"The step is {self.choice.name}, added up over the {self._outer}s"
            return Inference(Topic.STEP, conclusion, f"it starts again with each {self._outer}")
        if self.columns or not self.choice.has_stamps:
            return self.choice.inference()
        if self._counts_calls:
            evidence = self.choice.passed_over or "no metric is called like a step"
            return Inference(Topic.STEP, "The step is the tracker's own", evidence)
        if name := min(self.hints.stepless - self.hints.moved, default=""):
            conclusion = f"The step of {name} is the position of each value"
            return Inference(Topic.STEP, conclusion, "its own steps would lose points")
        evidence = "the format stores one with each value"
        return Inference(Topic.STEP, "The step is the one logged", evidence, Certainty.STATED)

    def repairs(self) -> list[Inference]:
        """Says what was done to the steps that were logged, and why."""
        found = self._stamp_repair.inferences() if self._stamp_repair else []
        return found + [one for mender in self._menders or () for one in mender.inferences()]

    def _positions(self, table: Table, following: Flags) -> Ints:
        """Numbers the rows, and begins again wherever training goes back to its first epoch."""
        rows = np.arange(table.height)
        begun = np.full(table.height, -1 - int(self._step))
        is_main = table.has(column_names.main_curve(tuple(table.columns))) & ~following
        epochs = np.where(is_main, counts_in(table, EPOCH_KEYS), np.nan)
        if (is_known := np.isfinite(epochs)).any():
            if math.isnan(self._first_epoch):
                self._first_epoch = epochs[is_known.argmax()]
            known = np.append(self._epoch, filled(epochs, self._epoch))
            self._epoch = known[-1]
            is_start = (epochs < known[:-1]) & (epochs <= self._first_epoch)
            begun = np.maximum.accumulate(np.where(is_start, rows - 1, begun))
        self._step = float(rows[-1] - begun[-1])
        positions: Ints = rows - begun
        return positions

    def _among_epochs(self, table: Table, counts: Floats, evaluated: Floats) -> Floats:
        """Returns the steps of a table's rows. `evaluated` has the counts of its evaluations."""
        outer: tuple[str, ...] = () if self.columns == EPOCH_KEYS else EPOCH_KEYS
        if self.hints.names.isdisjoint(outer):
            names = column_names.outer_counters(self.hints.names.difference(self.columns))
            outer = tuple(names[:1])
        self._outer = "".join(outer[:1]).lower().removesuffix("s")
        own_epochs, has_count = counts_in(table, outer), np.isfinite(counts)
        epochs = filled(np.where(has_count, own_epochs, np.nan), self._epoch)
        epochs_before, step_before = np.append(self._epoch, epochs[:-1]), self._step
        steps = filled(self._carry.added_up(counts, epochs), self._step)
        self._step, self._epoch = steps[-1], epochs[-1]
        if len(ended := np.flatnonzero(epochs >= epochs_before + 1)):
            last_steps = np.append(step_before, steps)[ended]
            self._ends.update(zip(epochs_before[ended].tolist(), last_steps.tolist(), strict=True))
        # An evaluation may come late, or all of them may come after the training rows.
        for row in np.flatnonzero(~has_count & (own_epochs < epochs)).tolist():
            steps[row] = self._ends.get(own_epochs[row], steps[row])
        if not self._carry.is_used:
            is_earlier = (evaluated < steps) & np.isnan(own_epochs)
            steps[is_earlier] = evaluated[is_earlier]
        return steps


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
