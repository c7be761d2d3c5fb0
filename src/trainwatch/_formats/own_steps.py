"""Repairs the steps of metrics that each have steps of their own, as TensorBoard's do.

Whoever logs a scalar chooses its step, and may leave it out, or give the epoch. The order in which
the values were logged shows where they belong:

    metric      logged steps    result
    loss        100, 200, 300   They are kept.
    val_loss    1, 2, 3         `EpochCounts` moves each to the step that the loss had reached.
    lr          0, 0, 0         `StampRepair` makes them 0, 1, 2, and then they are moved too.

A metric is repaired from its first point or not at all, so a late finding starts the reading over.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from trainwatch._formats.records import EPOCH_KEYS, MARK, Table, filled
from trainwatch._formats.restarts import HIGH_STEP, Overflow, RestartHints
from trainwatch._model import metrics
from trainwatch._model.curves import Cells
from trainwatch._model.inference import Inference, Topic
from trainwatch._model.metrics import Kind
from trainwatch._model.series import Flags, Floats, Ints
from trainwatch._text.formatting import listing

_NONE = frozenset[str]()
# How many times short of the loss's step a count of epochs is. One that skips numbers could as well
# be the step of an evaluation that lags, so it has to be much further behind.
_BEHIND, _FAR_BEHIND = 2, 10


@dataclass
class OwnStepHints(RestartHints):
    # The metrics that had seemed to have no steps, until those moved.
    stepped: frozenset[str] = _NONE
    # The metrics that are moved to the loss's steps, and those that had seemed to need that.
    moved: frozenset[str] = _NONE
    unmoved: frozenset[str] = _NONE
    # The moved metric whose own steps are the run's epochs, unless the log has those itself.
    epoch_giver: str = ""
    has_epochs: bool = False
    # The columns whose counts all of this was found in, and the metrics that were `stepped` then.
    found_in: object = None
    found_with_epochs: bool = False

    def count_in(self, columns: tuple[str, ...]) -> None:
        """Forgets what was found about the counts, if they have become other counts since."""
        if (basis := (columns, self.stepped)) != self.found_in:
            kept = {"stepless": self.stepless, "stepped": self.stepped, "found_in": basis}
            vars(self).update(vars(OwnStepHints(self.subject)), **kept)
        if self.restarts_are_epochs != self.found_with_epochs:
            self.found_with_epochs, self.unmoved = self.restarts_are_epochs, _NONE


@dataclass
class StampRepair:
    """Gives positions to the metrics that were logged with no step, and undoes overflows."""

    hints: OwnStepHints
    # For each metric that has had no step but 0: how many values it has had.
    _zeros: Counter[str] = field(default_factory=Counter)
    _moving: set[str] = field(default_factory=set)
    _has_rows: bool = False
    _overflows: dict[str, Overflow] = field(default_factory=dict)

    def repaired(self, steps: Ints, table: Table) -> Ints:
        """Returns the step of each row. Each row has one value."""
        steps = self._unwrapped(steps, table)
        hints, before = self.hints, self._zeros.copy()
        for name in table.columns.keys() - self._moving:
            if name in hints.stepped or steps[table.columns[name].rows].any():
                self._moving.add(name)
                self._zeros.pop(name, None)
            else:
                self._zeros[name] += len(table.columns[name].rows)
        # The first value is at 0 either way, so it is never too late to find that it has no step.
        stepped = hints.stepless & self._moving
        hints.stepless = hints.stepless - stepped | {n for n, k in self._zeros.items() if k > 1}
        hints.learn(stepped=hints.stepped | stepped, is_late=self._has_rows)
        self._has_rows = True
        if stepless := hints.stepless & table.columns.keys():
            steps = steps.copy()
            for name in stepless:
                steps[table.columns[name].rows] = np.arange(before[name], self._zeros[name])
        return steps

    def _unwrapped(self, steps: Ints, table: Table) -> Ints:
        if not self._overflows and steps.max() <= HIGH_STEP:
            return steps
        whole = steps.copy()
        for name, (rows, _) in table.columns.items():
            if name not in self._overflows:
                # A metric that begins with a negative step began after the others had wrapped.
                self._overflows[name] = Overflow(last=2**31 - 1)
            whole[rows] = self._overflows[name].unwrapped(steps[rows].astype(np.float64))
        return whole

    def inferences(self) -> list[Inference]:
        if not any(overflow.added for overflow in self._overflows.values()):
            return []
        conclusion = "Its steps are carried on where they wrap"
        return [
            Inference(Topic.STEP, conclusion, "they were kept in 32 bits, which overflow there")
        ]


@dataclass
class _Trail:
    """What is known of a metric whose steps have all been far behind the loss's."""

    count: int = 0
    behind: int = 0
    first: float = np.nan
    last: float = np.nan
    last_paced: float = np.nan
    counts_by_one: bool = False

    def follow(self, own: Ints, reached: Floats, paced: Ints) -> bool:
        """Returns whether these points too could be counted in epochs.

        At each, the loss had `reached` a step, and had been logged `paced` times.
        """
        is_counting = own <= self.count + np.arange(1, len(own) + 1)
        is_behind = own * np.where(is_counting, _BEHIND, _FAR_BEHIND) <= reached
        moves = np.diff(own, prepend=self.last)
        shares_step = (np.diff(paced, prepend=self.last_paced) == 0) & (moves >= 0)
        shares_step &= np.isfinite(reached)
        if shares_step.any() or not np.where(np.isnan(reached), own <= 1, is_behind).all():
            return False
        self.first = self.first if self.count else own[0]
        self.count += len(own)
        self.behind += int(is_behind.sum())
        self.last, self.last_paced = own[-1], paced[-1]
        self.counts_by_one |= bool((moves == 1).any())
        return True

    def is_telling(self, loss_began: float) -> bool:
        """One point alone may be an evaluation of an earlier checkpoint, at its true step."""
        return self.behind > (self.first > 1 and _FAR_BEHIND * self.first > loss_began)


@dataclass
class EpochCounts:
    """Moves the metrics that count epochs to the steps that the loss had as they were logged."""

    hints: OwnStepHints
    _trails: dict[str, _Trail] = field(default_factory=dict)
    # The metrics that have proved to be on the loss's steps, and the losses that set the pace.
    _settled: set[str] = field(default_factory=set)
    _pacers: set[str] = field(default_factory=set)
    _furthest: int = 0
    # The first step of the loss, and its latest.
    _began: float = np.inf
    _reached: float = np.nan
    _paced: int = 0

    def placed(self, steps: Ints, logged: Ints, table: Table) -> tuple[Ints, Cells | None]:
        """Returns the step of each row, and the epochs that the moved rows were logged under.

        `logged` has the steps as they were before any were added up.
        """
        is_pacing, paced_before = self._pacing_rows(steps, table), self._paced
        self._paced += int(np.count_nonzero(is_pacing))
        if not paced_before and is_pacing.any():
            self._began = float(steps[is_pacing.argmax()])
        names = [n for n in table.columns if n not in self._settled and not n.startswith(MARK)]
        if not names:
            if is_pacing.any():
                self._reached = float(steps[-1 - is_pacing[::-1].argmax()])
            return steps, None
        reached = filled(np.where(is_pacing, steps, np.nan), self._reached)
        self._reached = reached[-1]
        self._judge(names, logged, reached, paced_before + is_pacing.cumsum(), table)
        if not self.hints.moved:
            return steps, None
        epochs = None
        if giver := table.columns.get(self.hints.epoch_giver):
            epochs = Cells(giver.rows, logged[giver.rows].astype(np.float64))
        is_moved = table.has(*self.hints.moved) & np.isfinite(reached)
        return np.where(is_moved, reached, steps).astype(np.int64), epochs

    def inferences(self) -> list[Inference]:
        if not self.hints.moved:
            return []
        names = listing(sorted(self.hints.moved))
        conclusion = f"Each value of {names} is put at the step that the loss had reached"
        return [Inference(Topic.STEP, conclusion, "it was logged by epoch, or with no step")]

    def _pacing_rows(self, steps: Ints, table: Table) -> Flags:
        """Flags the rows of each loss, from where it has kept up with the furthest of them."""
        losses = [name for name in table.columns if _may_set_the_pace(name)]
        is_pacing = table.has(*self._pacers.intersection(losses))
        if others := [name for name in losses if name not in self._pacers]:
            furthest = np.maximum.accumulate(np.where(table.has(*losses), steps, 0))
            keeps_up = (steps > 1) & (_BEHIND * steps > np.maximum(furthest, self._furthest))
            for name in others:
                rows = table.columns[name].rows
                if keeps_up[rows].any():
                    is_pacing[rows[keeps_up[rows].argmax() :]] = True
                    self._pacers.add(name)
        self._furthest = max(self._furthest, int(steps.max(initial=0, where=is_pacing)))
        return is_pacing

    def _judge(
        self, names: list[str], steps: Ints, reached: Floats, paced: Ints, table: Table
    ) -> None:
        hints = self.hints
        was_misplaced = {name for name, trail in self._trails.items() if trail.behind}
        had_points = set(self._trails)
        for name in names:
            rows, trail = table.columns[name].rows, self._trails.setdefault(name, _Trail())
            # Most metrics are ruled out by their last point, which costs next to nothing.
            is_ruled_out = name in hints.unmoved or _BEHIND * steps[rows[-1]] > reached[rows[-1]]
            is_ruled_out |= name in self._pacers
            if is_ruled_out or not trail.follow(steps[rows], reached[rows], paced[rows]):
                self._settled.add(name)
                del self._trails[name]
        unmoved = hints.moved & self._settled
        telling = {name for name, trail in self._trails.items() if trail.is_telling(self._began)}
        moved = hints.moved - unmoved | telling
        has_epochs = hints.has_epochs or not table.columns.keys().isdisjoint(EPOCH_KEYS)
        givers = (n for n, t in self._trails.items() if t.counts_by_one and n not in hints.stepless)
        giver = hints.epoch_giver if hints.epoch_giver in moved else None
        giver = "" if has_epochs else giver or next((n for n in givers if n in moved), "")
        is_late = bool((moved ^ hints.moved) & was_misplaced) or (
            giver != hints.epoch_giver and not had_points.isdisjoint((giver, hints.epoch_giver))
        )
        hints.learn(
            moved=moved,
            unmoved=hints.unmoved | unmoved,
            epoch_giver=giver,
            has_epochs=has_epochs,
            is_late=is_late,
        )


def _may_set_the_pace(name: str) -> bool:
    """Megatron and Keras log copies of a loss against other counts, as `loss vs samples`."""
    return metrics.kind(name) is Kind.TRAIN_LOSS and "vs" not in metrics.words_of(name)
