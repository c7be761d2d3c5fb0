"""What the totals and times on lines such as `Epoch 2/10 step 50/600 loss 1.2` come to."""

from __future__ import annotations

from dataclasses import dataclass

from trainwatch._formats.console.step_finder import PrintedValues
from trainwatch._formats.tables.axis import StepUnit
from trainwatch._formats.tables.columns import EPOCH_TOTAL, EVALUATING, MARK

STEP_TOTAL = f"{MARK}steps"


@dataclass
class Counts:
    _steps: float | None = None
    _epochs: float | None = None
    _first_epoch: float | None = None
    _epoch: float | None = None
    _step: float = 0.0
    _steps_restart: bool = False
    _first_time: float | None = None

    def see(self, record: PrintedValues, time: float | None) -> PrintedValues:
        """Returns the record without its totals, and with the time since the first line."""
        steps, epochs = record.pop(STEP_TOTAL, None), record.pop(EPOCH_TOTAL, None)
        if EVALUATING not in record:
            self._steps, self._epochs = steps or self._steps, epochs or self._epochs
            step, epoch = record.get("step", self._step), record.get("epoch", self._epoch)
            self._steps_restart |= step < self._step and epoch != self._epoch
            self._step, self._epoch = step, epoch
            self._first_epoch = epoch if self._first_epoch is None else self._first_epoch
        if time is not None:
            # The time zone is unknown, so these give a rhythm, and not the time of day.
            self._first_time = self._first_time or time
            record["elapsed"] = time - self._first_time
        return record

    def total(self, unit: StepUnit) -> int | None:
        if unit == "epoch":
            return int(self._epochs) - (self._first_epoch == 0) if self._epochs else None
        if unit != "step" or not self._steps:
            return None
        if self._steps_restart:
            return int(self._steps * self._epochs) if self._epochs else None
        # During the first of several epochs, the total may be that epoch's or the whole run's.
        unsure = (self._epochs or 1) > 1 and self._epoch == self._first_epoch
        return None if unsure else int(self._steps)
