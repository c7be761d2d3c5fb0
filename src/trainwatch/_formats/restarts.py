"""Carries on a count that starts again while training goes on, or that overflows.

`EpochCarry` serves the tables whose rows have an epoch, which shows when the count starts again.
Without one, `Restarts` has only the loss to go by:

    steps              loss                       reading
    1 2 3  1 2 3       2.0 1.2 0.9  0.8 0.7 0.6   Training goes on, so the steps are 1 to 6.
    1 2 3  1 2 3       2.0 1.2 0.9  2.1 1.1 0.8   It starts afresh, and the steps stay as they are.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from trainwatch._formats.records import OWN_PHASE, STAGE_KEYS, TEXT, UNDER_A_HEADER, Table, filled
from trainwatch._formats.rereading import Hints
from trainwatch._formats.steps import LARGEST_STEP
from trainwatch._model import metrics
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.series import NO_STEP, Flags, Floats, Ints

_INT32 = 2**32
# No count wraps before it has come this far.
HIGH_STEP = 2**30
_RECENT_LOSSES = 5
# Training goes on if its loss has come back by no more than this share of its fall.
_MOST_SETBACK = 1 / 3


@dataclass
class Overflow:
    """Undoes the wrapping of one count that was kept in 31 or 32 bits."""

    last: float = math.nan
    added: int = 0
    _stride: float = 0.0

    def unwrapped(self, counts: Floats) -> Floats:
        """Returns the counts as they would have been. A NaN is a row with no count."""
        if not (self.added or self.last > HIGH_STEP or (counts > HIGH_STEP).any()):
            return counts
        known = np.append(self.last, filled(counts, self.last))
        moves, wraps = np.diff(known), np.zeros(len(counts), np.int64)
        rises = filled(np.where(moves > 0, moves, np.nan), self._stride)
        for row in np.flatnonzero(moves < -HIGH_STEP).tolist():
            # One that is not negative may be a restart, unless it is just the next step.
            sizes = (size for size in (_INT32 // 2, _INT32) if known[row] < size)
            fitting = (size for size in sizes if 0 < moves[row] + size <= 2 * rises[row])
            is_signed = counts[row] < -HIGH_STEP and known[row] < _INT32 // 2
            wraps[row] = _INT32 if is_signed else next(fitting, 0)
        added = self.added + wraps.cumsum()
        self.last, self.added, self._stride = known[-1], int(added[-1]), rises[-1]
        whole: Floats = counts + added
        return whole


@dataclass
class EpochCarry:
    """Adds up a count that starts again with each epoch. A resume goes back to its epoch's sum."""

    # The epochs at which the count started again, and what is added to it from each on.
    _epochs: list[float] = field(default_factory=lambda: [-math.inf])
    _sums: list[float] = field(default_factory=lambda: [0.0])
    _count: float = math.nan
    _epoch: float = math.nan
    # The count skips numbers, so an epoch may have gone on after its last row.
    skips: bool = False

    @property
    def is_used(self) -> bool:
        return len(self._epochs) > 1

    def added_up(self, counts: Floats, epochs: Floats) -> Floats:
        """Returns the step of each row, or NaN for a row with no count."""
        known = np.append(self._count, filled(counts, self._count))
        of_counts = np.append(self._epoch, epochs)
        if (missing := np.isnan(counts)).any():
            of_counts[1:] = filled(np.where(missing, np.nan, epochs), self._epoch)
        self._count, self._epoch = known[-1], of_counts[-1]
        self.skips |= bool((counts > known[:-1] + 1).any())
        begins = np.flatnonzero((counts < known[:-1]) & (np.diff(of_counts) == 1)).tolist()
        if not (begins or self.is_used):
            return counts
        steps, start = counts.copy(), 0
        for row in begins:
            carried = known[row] + (counts[row] == 0)
            if 0 < carried < _INT32:
                steps[start:row] += self._sum_at(epochs[start:row])
                place, start = bisect_left(self._epochs, epochs[row]), row
                self._epochs[place:] = [float(epochs[row])]
                self._sums[place:] = [self._sums[place - 1] + carried]
        steps[start:] += self._sum_at(epochs[start:])
        return steps

    def _sum_at(self, epochs: Floats) -> Floats | float:
        if (epochs >= self._epochs[-1]).all():
            return self._sums[-1]
        places = np.searchsorted(self._epochs, np.nan_to_num(epochs, nan=-math.inf), "right")
        sums: Floats = np.array(self._sums)[places - 1]
        return sums


@dataclass
class RestartHints(Hints):
    # Rows that came just before a restart's first loss, each with what is added from there on.
    early_rows: tuple[tuple[int, int], ...] = ()
    # Another metric counts 0, 1, 2 from one restart to the next, so each is a new epoch.
    restarts_are_epochs: bool = False
    # The metrics whose own steps proved useless, and which have positions in their place.
    stepless: frozenset[str] = frozenset()


class _Ground(Enum):
    """Why a count was carried on."""

    LOSS = auto()
    PHASE = auto()


@dataclass
class Restarts:
    """Carries on the steps of one log where they start again, and training plainly goes on."""

    hints: RestartHints
    _rows: int = 0
    # What is added to the main curve's counts, and what was added to the last row's.
    _added: int = 0
    _applied: int = 0
    # Of the main curve: its first and its last count, as they were written, and its last rise.
    _first: int = NO_STEP
    _last: int = NO_STEP
    _stride: int = 1
    # Its first value since training began afresh, and its latest ones.
    _opening: float = math.nan
    _recent: list[float] = field(default_factory=list)
    _length: int = 0
    _phase: float = math.nan
    _phases: set[float] = field(default_factory=set)
    # The count of the last row, and the row since which all have had that count.
    _tail: tuple[int, int] = (NO_STEP, 0)
    # For each restart that was carried on: why, and the count that had been reached.
    _carried: list[tuple[_Ground, int]] = field(default_factory=list)
    _has_begun_afresh: bool = False
    _has_own_phases: bool = False
    # The rows of the first two restarts, and the row and count of each metric's first two values.
    _restart_rows: list[int] = field(default_factory=list)
    _openings: dict[str, list[tuple[int, int]]] = field(default_factory=dict)

    def carried_on(self, counts: Ints, table: Table, main: str, counts_epochs: bool) -> Ints:
        """Returns the step of each row. `main` is the metric that shows how training goes.

        Batches are counted anew in each epoch. Epochs that start again are another job's, whatever
        the loss does, unless a column names a new phase.
        """
        before, self._rows = self._rows, self._rows + table.height
        changes = {0: self._applied}
        hinted = ((row - before, added) for row, added in self.hints.early_rows)
        changes |= {row: added for row, added in hinted if 0 <= row < table.height}
        self._has_own_phases |= OWN_PHASE in table.columns
        self._look_for_epochs(counts, table, main, before)
        last_before, stride_before = self._last, self._stride
        if main in table.columns:
            rows, values = table.columns[main]
            is_new_job = table.has(UNDER_A_HEADER)[rows] | counts_epochs
            phases = self._phases_of(table, rows)
            for index in self._follow(
                counts[rows], values, phases, is_new_job, metrics.is_loss(main)
            ):
                start = self._since(counts[: rows[index] + 1], before)
                if start < before:
                    found = (start, self._added)
                    self.hints.learn(early_rows=tuple(sorted({*self.hints.early_rows, found})))
                changes[max(start - before, 0)] = self._added
        self._tail = int(counts[-1]), self._since(counts, before)
        self._applied = changes[max(changes)]
        if not any(changes.values()):
            return counts
        starts = sorted(changes)
        added = np.repeat([changes[row] for row in starts], np.diff(starts, append=len(counts)))
        # A metric that is ahead of the main curve never started again. Nor did an evaluation that
        # is behind it, which counts epochs or its own batches.
        is_main = table.has(main)
        reached = filled(np.where(is_main, counts, np.nan), last_before)
        rises = np.diff(reached, prepend=last_before)
        strides = filled(
            np.where((rises > 0) & (rises < LARGEST_STEP), rises, np.nan), stride_before
        )
        is_own = (counts <= reached + strides) & ~table.has(*self.hints.stepless)
        is_own &= ~(table.has(*filter(metrics.is_evaluation, table.columns)) & (counts < reached))
        steps: Ints = counts + added * (is_main | is_own)
        return steps

    def inferences(self) -> list[Inference]:
        if not self._added:
            return []
        conclusion = "Its steps are added up where they start again"
        reached = [count for ground, count in self._carried if ground is _Ground.LOSS]
        if not reached:
            return [Inference(Topic.STEP, conclusion, "its phase column names a new phase there")]
        evidence = "training goes on from the level that it had reached"
        is_a_loop = len(reached) > 1 and len(set(reached)) == 1
        if self.hints.restarts_are_epochs and not self._has_begun_afresh:
            return [Inference(Topic.STEP, conclusion, "another metric counts an epoch for each")]
        if is_a_loop and not self._has_begun_afresh:
            return [Inference(Topic.STEP, conclusion, f"{evidence}, and each round is as long")]
        hint = "--role step=METRIC if another counter goes on; if these are runs, give each a file"
        return [Inference(Topic.STEP, conclusion, evidence, Certainty.GUESSED, hint)]

    def _look_for_epochs(self, counts: Ints, table: Table, main: str, before: int) -> None:
        """Looks for a metric whose first two values count epochs, with one restart between them."""
        if len(self._restart_rows) > 1 or self.hints.restarts_are_epochs:
            return
        for name, (rows, _) in table.columns.items():
            if len(known := self._openings.setdefault(name, [])) < 2:
                known += [(before + row, int(counts[row])) for row in rows[:2].tolist()]
        if main in table.columns:
            rows = table.columns[main].rows
            own, first = counts[rows], self._openings[main][0][1]
            is_restart = (own < np.append(self._last, own[:-1])) & (own <= first)
            self._restart_rows += (before + rows[is_restart][:2]).tolist()
        if not self._restart_rows:
            return
        first_restart, second_restart, *_ = *self._restart_rows, math.inf
        pairs = (
            known[:2]
            for name, known in self._openings.items()
            if len(known) > 1 and name not in (main, *self.hints.stepless)
        )
        if any(
            count in (0, 1)
            and next_count == count + 1
            and row < first_restart < next_row < second_restart
            for (row, count), (next_row, next_count) in pairs
        ):
            self.hints.learn(restarts_are_epochs=True, is_late=first_restart < before)

    def _phases_of(self, table: Table, rows: Ints) -> Floats | None:
        if self._has_own_phases:
            return np.nan_to_num(table.dense((OWN_PHASE,))[rows])
        names = [name for key in STAGE_KEYS for name in (TEXT + key, key) if name in table.columns]
        return table.dense(names)[rows] if names else None

    def _since(self, counts: Ints, before: int) -> int:
        """Returns the row of the log since which all rows have had the last of these counts."""
        length = 8
        while not (differs := counts[-length:] != counts[-1]).any() and length < len(counts):
            length *= 8
        if differs.any():
            return before + len(counts) - int(differs[::-1].argmax())
        return self._tail[1] if self._tail[0] == counts[-1] else before

    def _follow(
        self,
        counts: Ints,
        values: Floats,
        phases: Floats | None,
        is_new_job: Flags,
        is_loss: bool,
    ) -> Iterator[int]:
        """Follows the main curve, and yields each index from which another sum is added."""
        if self._first == NO_STEP:
            self._first, self._opening = int(counts[0]), float(values[0])
        earlier = np.append(self._last, counts[:-1])
        is_restart = (counts < earlier) & (counts <= self._first)
        is_new_phase = np.zeros(len(counts), bool)
        if phases is not None:
            phases = np.append(self._phase, filled(phases, self._phase))
            is_new_phase = (np.abs(np.diff(phases)) > 0) & (counts <= earlier)
            self._phase = phases[-1]
        start = 0
        for index in np.flatnonzero(is_restart | is_new_phase).tolist():
            self._take(counts[start:index], values[start:index])
            start, added, ground = index, self._added, None
            if phases is not None and is_new_phase[index]:
                self._phases.add(phases[index])
                ground = None if phases[index + 1] in self._phases else _Ground.PHASE
            may_go_on = is_restart[index] and not (ground or is_new_job[index])
            if may_go_on and self._goes_on(values[index], is_loss):
                ground = _Ground.LOSS
            if ground:
                self._carried.append((ground, self._last))
                self._added += self._last + (self._stride if counts[index] == 0 else 0)
            elif is_restart[index]:
                self._added, self._opening, self._phases = 0, float(values[index]), set()
                self._recent, self._length, self._has_begun_afresh = [], 0, True
            if self._added != added:
                yield index
        self._take(counts[start:], values[start:])

    def _take(self, counts: Ints, values: Floats) -> None:
        if not len(counts):
            return
        if len(counts) > 1 and counts[-1] > counts[-2]:  # This is nearly always so.
            self._stride = int(counts[-1] - counts[-2])
        else:
            rises = np.diff(counts, prepend=counts[0] if self._last == NO_STEP else self._last)
            if (rises > 0).any():
                self._stride = int(rises[-1 - (rises[::-1] > 0).argmax()])
        self._last = int(counts[-1])
        self._recent = [*self._recent, *values[-_RECENT_LOSSES:].tolist()][-_RECENT_LOSSES:]
        self._length += len(values)

    def _goes_on(self, value: float, is_loss: bool) -> bool:
        """Whether a value is at the level that training has reached, and far from its start."""
        recent = self._recent[-max(self._length // 3, 1) :]
        if self._length < 3 or not all(map(math.isfinite, (*recent, value, self._opening))):
            return self.hints.restarts_are_epochs
        low, high = min(recent), max(recent)
        progress = (
            self._opening - high if is_loss else max(self._opening - high, low - self._opening)
        )
        # Once the count is known to loop, one noisy batch is no new start.
        share = (
            2 * _MOST_SETBACK if self._added or self.hints.restarts_are_epochs else _MOST_SETBACK
        )
        if progress <= high - low:
            return self.hints.restarts_are_epochs
        return max(low - value, value - high) <= share * progress
