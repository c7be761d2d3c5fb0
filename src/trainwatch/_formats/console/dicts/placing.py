"""Gives steps to dicts that were printed with no bar, once another log tells the pace."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

from trainwatch._formats.console.dicts.scrollback import fitted_pace
from trainwatch._formats.console.dicts.step_finder import PrintedValues, StepFinder, step_reason
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.ingest import Ingest
from trainwatch._formats.tables.cells import tabulate
from trainwatch._model.inference import Topic
from trainwatch._model.log import Log, Pace, UnplacedRecords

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
        self._records, self._pace = records, pace
        self._first, self._done, self._starved = start, start, False
        self._finder = StepFinder(pace, self._dialects.console.closing_key)
        self._ingest = Ingest(self._dialects)

    def _replayed(self, log: Log, unplaced: UnplacedRecords, pace: Pace, start: int) -> Log:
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
        records: list[PrintedValues] = []
        for record in printed:
            if record is None:
                ingest.add(tabulate(records))
                ingest.carry_on()
                self._starved |= finder.starved
                records, finder = [], StepFinder(self._pace, self._dialects.console.closing_key)
            else:
                finder.printed(dict(record))
                records += finder.placed()
        ingest.add(tabulate(records))
        return finder


def _last_launch(printed: Sequence[Printed]) -> list[Mapping[str, float]]:
    """It began where the epochs last went back."""
    found: list[Mapping[str, float]] = []
    later = math.inf
    for record in reversed(printed):
        if record is None or ("loss" in record and record.get("epoch", later) > later):
            break
        later = record.get("epoch", later) if "loss" in record else later
        found.append(record)
    return found[::-1]
