"""Gives each row of a table its step."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from trainwatch._formats.io.reader import RereadError
from trainwatch._formats.tables.columns import EPOCH_KEYS, STEP_KEYS
from trainwatch._formats.tables.table import Table, filled
from trainwatch._model import roles
from trainwatch._model.series import Flags, Floats, Ints

StepUnit = Literal["step", "epoch", "position"]
_EPOCH_REPEATS_ALLOWED = 2


@dataclass
class AxisEvidence:
    """What rules out a unit. It outlives a reading, so that the next starts out knowing it."""

    has_steps: bool = False
    has_epochs: bool = False
    unusable_steps: bool = False
    unusable_epochs: bool = False

    @property
    def unit(self) -> StepUnit:
        if self.has_steps and not self.unusable_steps:
            return "step"
        return "epoch" if self.has_epochs and not self.unusable_epochs else "position"


@dataclass
class Axis:
    """Steps where a log has them, else whole epochs, else the positions of its rows."""

    evidence: AxisEvidence
    rows: int = 0
    _count: float = 0.0
    _epoch: float = math.nan
    _offset: float = 0.0
    _loss_epoch: float = math.nan
    _repeats: int = 0

    def place(self, table: Table, following: Flags, lagging: Flags) -> Ints:
        """Rows marked `following`, and rows without a step, share that of the row before.

        So do those marked `lagging`, unless their own is further on.
        """
        following = following | lagging
        counts, epochs = _sane(table.dense(STEP_KEYS)), _sane(table.dense(EPOCH_KEYS))
        before = self.evidence.unit
        self._learn(table, counts, epochs, following)
        unit = self.evidence.unit
        if unit != before and self.rows:
            raise RereadError
        if unit == "position":
            steps = np.arange(self.rows + 1.0, self.rows + 1 + table.height)
        elif unit == "epoch":
            steps = filled(epochs, self._count)
            self._count = steps[-1]
        else:
            own, counts[following] = counts[lagging], np.nan
            steps = self._counted_on(filled(counts, self._count), filled(epochs, self._epoch))
            steps[lagging] = np.fmax(steps[lagging], own)
        self.rows += table.height
        return steps.astype(np.int64)

    def _learn(self, table: Table, counts: Floats, epochs: Floats, following: Flags) -> None:
        found = self.evidence
        found.has_steps |= not np.isnan(counts).all()
        found.unusable_steps |= bool((counts > np.floor(counts)).any())
        found.has_epochs |= not np.isnan(epochs).all()
        if found.unit == "epoch":
            loss = roles.main_loss(tuple(table.columns))
            trained = epochs[table.has(loss or "") & ~following]
            trained = np.append(self._loss_epoch, trained)
            self._loss_epoch = trained[-1]
            self._repeats += int(np.count_nonzero(trained[1:] == trained[:-1]))
            several = self._repeats > _EPOCH_REPEATS_ALLOWED
            found.unusable_epochs = several or bool((epochs > np.floor(epochs)).any())

    def _counted_on(self, counts: Floats, epochs: Floats) -> Floats:
        """A count that starts again with each epoch is carried on instead."""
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


def _sane(values: Floats) -> Floats:
    values[np.abs(values) >= 2**53] = np.nan
    return values
