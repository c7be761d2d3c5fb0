"""Gives steps to dicts that were printed with no bar, once another log tells the pace."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from trainwatch._formats.console.dicts.scrollback import LastBarFrame, fitted_pace
from trainwatch._formats.console.dicts.step_finder import PrintedValues, StepFinder
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.tables.cells import tabulate
from trainwatch._formats.tables.writer import ParseHints, TableWriter
from trainwatch._model.log import Log, Pace

# A dict, or None where a launch began.
Printed = PrintedValues | None


class Replay:
    """Keeps the printed dicts, and its last placing of them so as to carry on from there."""

    def __init__(self, dialects: Dialects) -> None:
        self.printed: list[Printed] = []
        self._dialects = dialects
        self._start(Pace(), 0)

    def _start(self, pace: Pace, start: int) -> None:
        self._pace, self._first, self._done, self._starved = pace, start, start, False
        self._finder = StepFinder(pace, self._dialects.console.closing_key)
        self._writer = TableWriter(ParseHints(), self._dialects.closing)

    def placed(
        self, log: Log, pace: Pace, length: int, unsure: Sequence[Printed], start: int = 0
    ) -> Log:
        start, unsure = min(start, length), unsure[max(start - length, 0) :]
        if length < self._done or start != self._first or not self._can_carry_on(pace):
            self._start(pace, start)
        self._pace = self._finder.pace = pace
        self._finder = self._play(self._finder, self._writer, self.printed[self._done : length])
        self._done, finder, writer = length, self._finder, self._writer
        if unsure:
            writer = writer.fork()
            finder = self._play(finder.fork(), writer, unsure)
        placed = writer.draft.log(log.traits)
        return dataclasses.replace(
            log,
            curves=placed.curves._replace(numbering=finder.numbering),
            progress=log.progress._replace(step=placed.progress.step),
            summary=placed.summary,
        )

    def _can_carry_on(self, pace: Pace) -> bool:
        old, new = self._pace.redraws, pace.redraws
        if old is None or new is None:
            return pace == self._pace
        if new.steps is not old.steps:
            return False
        # More redraws change nothing, unless a dict had to do without its own.
        same = (new.length, new.unsure) == (old.length, old.unsure)
        grown = new.length >= old.length and not old.unsure
        return same or (grown and not (self._starved or self._finder.starved))

    def _play(
        self, finder: StepFinder, writer: TableWriter, printed: Sequence[Printed]
    ) -> StepFinder:
        records: list[PrintedValues] = []
        for record in printed:
            if record is None:
                writer.add(tabulate(records))
                writer.draft.carry_on()
                self._starved |= finder.starved
                records, finder = [], StepFinder(self._pace, self._dialects.console.closing_key)
            else:
                finder.printed(record)
                records += finder.placed()
        writer.add(tabulate(records))
        return finder


class UnplacedDicts(NamedTuple):
    replay: Replay
    length: int
    # From a last line that is not ended yet.
    unsure: Sequence[Printed]
    drawing: LastBarFrame | None = None

    def placed(self, log: Log, pace: Pace) -> Log:
        replay = self.replay
        if self.drawing and not pace.redraws:
            printed = _last_launch([*replay.printed[: self.length], *self.unsure])
            epochs = [record.get("epoch", -1.0) for record in printed if "loss" in record]
            if fitted := fitted_pace(epochs, self.drawing, pace):
                start = self.length + len(self.unsure) - len(printed)
                placed = replay.placed(log, fitted, self.length, self.unsure, start)
                return dataclasses.replace(placed, progress=log.progress)
        if not (pace.steps_per_epoch or pace.redraws):
            return log
        return replay.placed(log, pace, self.length, self.unsure)


def _last_launch(printed: Sequence[Printed]) -> list[PrintedValues]:
    """It began where the epochs last went back."""
    found: list[PrintedValues] = []
    later = math.inf
    for record in reversed(printed):
        if record is None or ("loss" in record and record.get("epoch", later) > later):
            break
        later = record.get("epoch", later) if "loss" in record else later
        found.append(record)
    return found[::-1]
