"""Gives steps to dicts that were printed without their bar's redraws.

A `Pace` from another log of the run may have those redraws, or the steps in an epoch. In a
terminal's scrollback only the bar's last frame is left, and `fitted_pace` works from that.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trainwatch._formats.console.dicts.step_finder import (
    PrintedValues,
    StepFinder,
    rounding,
    step_reason,
)
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.fields import tabulate
from trainwatch._formats.ingest import Ingest
from trainwatch._model.inference import Topic
from trainwatch._model.log import LastBarFrame, Log, Pace, UnplacedRecords

# A dict, or None where a launch began.
Printed = Mapping[str, float] | None


class RecordPlacer:
    """Places the records of one growing log.

    Its result depends on its arguments alone. It keeps its last placing only to carry on from it.
    """

    def __init__(self, dialects: Dialects) -> None:
        self._dialects = dialects.of_a_known_trainer()
        self._start((), Pace(), 0)

    def placed(self, log: Log, pace: Pace) -> Log:
        """Returns the log with steps in place of positions, if the pace is enough for that."""
        unplaced = log.printout.unplaced
        if unplaced is None:
            return log
        if unplaced.bar and not pace.redraws:
            printed = _last_launch([*unplaced.records[: unplaced.length], *unplaced.unsure])
            epochs = [record.get("epoch", -1.0) for record in printed if "loss" in record]
            if fitted := fitted_pace(epochs, unplaced.bar, pace):
                start = unplaced.length + len(unplaced.unsure) - len(printed)
                placed = self._replayed(log, unplaced, fitted, start)
                return dataclasses.replace(placed, progress=log.progress)
        if not (pace.steps_per_epoch or pace.redraws):
            return log
        return self._replayed(log, unplaced, pace, 0)

    def _start(self, records: Sequence[Printed], pace: Pace, start: int) -> None:
        self._records = records
        self._pace = pace
        self._first = start
        self._done = start
        self._starved = False
        self._finder = StepFinder(pace, self._dialects.console.closing_key)
        self._ingest = Ingest(self._dialects)

    def _replayed(self, log: Log, unplaced: UnplacedRecords, pace: Pace, start: int) -> Log:
        """Places the records from `start` on, carrying on from the last call if it can."""
        records, length, unsure, _ = unplaced
        start, unsure = min(start, length), unsure[max(start - length, 0) :]
        has_grown = records is self._records and length >= self._done and start == self._first
        if not (has_grown and self._can_carry_on(pace)):
            self._start(records, pace, start)
        self._pace = self._finder.pace = pace
        self._finder = self._play(self._finder, self._ingest, records[self._done : length])
        self._done, finder, ingest = length, self._finder, self._ingest
        if unsure:
            ingest = ingest.fork()
            finder = self._play(finder.fork(), ingest, unsure)
        placed = ingest.log(log.traits)
        reason = step_reason(finder.numbering)._replace(path=log.provenance.path)
        return dataclasses.replace(
            log,
            curves=placed.curves._replace(numbering=finder.numbering),
            progress=log.progress._replace(step=placed.progress.step),
            summary=placed.summary,
            inferences=(reason, *(one for one in log.inferences if one.topic is not Topic.STEP)),
        )

    def _can_carry_on(self, pace: Pace) -> bool:
        """Whether the steps given so far would be the same with this pace."""
        old, new = self._pace.redraws, pace.redraws
        if old is None or new is None:
            return pace == self._pace
        if new.steps is not old.steps:
            return False
        # More redraws change nothing, unless a dict had to do without its own.
        same = (new.length, new.unsure) == (old.length, old.unsure)
        grown = new.length >= old.length and not old.unsure
        return same or (grown and not (self._starved or self._finder.starved))

    def _play(self, finder: StepFinder, ingest: Ingest, printed: Sequence[Printed]) -> StepFinder:
        """Adds dicts to an ingest, and returns the step finder of the last launch."""
        records: list[PrintedValues] = []
        for record in printed:
            if record is None:
                ingest.add(tabulate(records))
                ingest.carry_on()
                self._starved |= finder.starved
                records = []
                finder = StepFinder(self._pace, self._dialects.console.closing_key)
            else:
                finder.printed(dict(record))
                records += finder.placed()
        ingest.add(tabulate(records))
        return finder


def _last_launch(printed: Sequence[Printed]) -> list[Mapping[str, float]]:
    """Returns the dicts since the last launch line, or since the epochs last went back."""
    found: list[Mapping[str, float]] = []
    later = math.inf
    for record in reversed(printed):
        if record is None or ("loss" in record and record.get("epoch", later) > later):
            break
        later = record.get("epoch", later) if "loss" in record else later
        found.append(record)
    return found[::-1]


_MOST_CANDIDATES = 2000
# What people choose, the likeliest first.
_ROUND_NUMBERS = (500, 100, 50, 10, 25, 5, 2, 1)


class _Fit(NamedTuple):
    """A pace that fits the dicts, and whether it makes the bar's total a whole number of epochs."""

    pace: Pace
    has_whole_epochs: bool


def fitted_pace(epochs: Sequence[float], bar: LastBarFrame, known_pace: Pace) -> Pace | None:
    """Finds the logging interval that fits the epochs of one launch and the bar's last frame.

    A terminal shows each dict at once, so the last is at the last multiple of the interval that the
    bar has passed. `known_pace` is what other sources know, and its interval is tried first.
    """
    if not epochs or not all(0 <= epoch < 1e9 for epoch in (epochs[0], epochs[-1])):
        return None
    for intervals in ([known_pace.logging_steps or 0], _intervals(epochs, bar)):
        fits = [fit for interval in intervals if interval and (fit := _fit(epochs, bar, interval))]
        if fits:
            return max(fits, key=lambda fit: _likelihood(fit, known_pace)).pace
    return None


def _intervals(epochs: Sequence[float], bar: LastBarFrame) -> range:
    """Returns the intervals that let all the dicts fit, and are near what the epochs suggest."""
    longest = bar.done // max(len(epochs) - 1, 1)
    slack, span = 2 * rounding(epochs[-1]), epochs[-1] - epochs[0]
    if len(epochs) < 2 or span <= slack:
        return range(longest, max(longest - _MOST_CANDIDATES, 0), -1)
    share = (span - slack) / (len(epochs) - 1) / (epochs[-1] + span + slack)
    least = max(int(share * bar.done), 1)
    high = int((span + slack) / max(len(epochs) - 2, 1) / max(epochs[-1] - slack, slack) * bar.done)
    high = min(high + 1, longest)
    return range(high, max(least - 1, high - _MOST_CANDIDATES), -1)


def _fit(epochs: Sequence[float], bar: LastBarFrame, interval: int) -> _Fit | None:
    """Returns the pace for an interval, or None if the printed epochs contradict it."""
    passed = bar.done // interval
    count = len(epochs)
    # The bar reaches a step a moment before its dict is printed.
    for last in (passed, passed - 1) if bar.done % interval == 0 else (passed,):
        first = last - count + 1
        if first < 0 or last < 1:
            continue
        # A first dict at 0 is that of step 1, which some ask for.
        picked = {0, min(1, count - 1), count // 2, count - 1}
        pairs = [(max((first + index) * interval, 1), epochs[index]) for index in picked]
        low = max((epoch - rounding(epoch)) / step for step, epoch in pairs)
        high = min((epoch + rounding(epoch)) / step for step, epoch in pairs)
        if low <= high * (1 + 1e-9):
            per_epoch = 2 / (max(low, 0) + high)
            # The last epoch may be cut short, and its first batch counted.
            whole = int(high * bar.total + 0.01) >= max(low * bar.total - 0.01, 1)
            return _Fit(Pace(per_epoch, interval, None, max(first * interval, 1)), whole)
    return None


def _likelihood(fit: _Fit, known_pace: Pace) -> tuple[object, ...]:
    """Returns a key by which the likeliest of several fits is the greatest."""
    interval, first = fit.pace.logging_steps or 1, fit.pace.first_step or 1
    roundness = -next(index for index, n in enumerate(_ROUND_NUMBERS) if interval % n == 0)
    known = known_pace.steps_per_epoch
    own = fit.pace.steps_per_epoch or 1.0
    agrees = known is None or abs(own / known - 1) < 0.05
    return (
        agrees,
        first <= interval,
        interval % 5 == 0 or interval < 5,
        fit.has_whole_epochs,
        roundness,
        first > 1,
    )
