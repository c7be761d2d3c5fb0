"""Works out the steps of Trainer's printed dicts, which carry none."""

from __future__ import annotations

import copy
import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

PrintedValues = dict[str, float]


class Pace(NamedTuple):
    """How to place dicts that were printed away from their bar."""

    steps_per_epoch: float | None
    logging_steps: int | None = None
    # From the file that stderr went to, if there is one.
    redraws: Sequence[int] = ()


class StepFinder:
    """For one launch.

    tqdm erases and redraws its bar around each print, on stderr, at once. So the n-th redraw has
    the step of the n-th dict, however long stdout held the dict back. Without redraws, the step
    is estimated from the epoch, or else taken from the bar last seen.
    """

    def __init__(self, pace: Pace | None) -> None:
        self.pace = pace
        self.bar_step: int | None = None
        self.estimated = self.counted = False
        self._redraws: deque[int] = deque()
        self._waiting: deque[tuple[PrintedValues, int | None]] = deque()
        self._redrawn = False
        self._erased = False
        self._last = (0, 0.0)
        self._first_trained: float | None = None
        self._trained = self._borrowed = 0

    def fork(self) -> StepFinder:
        twin = copy.copy(self)
        twin._redraws, twin._waiting = self._redraws.copy(), self._waiting.copy()
        return twin

    def erased(self) -> None:
        self._erased = True

    def redrawn(self, step: int) -> None:
        self._redrawn, self._erased = True, False
        self._redraws.append(step)

    def printed(self, record: PrintedValues) -> None:
        self._waiting.append((record, self.bar_step))
        for step in self.pace.redraws[self._borrowed :] if self.pace else ():
            self.redrawn(step)
            self._borrowed += 1

    def placed(self, final: bool = False) -> list[PrintedValues]:
        """The dicts whose steps can be told by now."""
        ready = []
        while self._waiting:
            record, bar_step = self._waiting[0]
            step = self._from_redraws(record)
            if step is None:
                if self._erased and len(self._waiting) == 1 and not final:
                    break  # its redraw is about to follow
                step = self._estimate(record, bar_step)
            self._waiting.popleft()
            epoch = record.get("epoch", 0.0)
            self._last = (min(step, 2**53), epoch if 1e-9 < epoch < 1e9 else 0.0)
            ready.append({"step": float(step), **record})
        return ready

    def _from_redraws(self, record: PrintedValues) -> int | None:
        step, epoch = self._last
        now = record.get("epoch", math.nan)
        # Other prints redraw the bar too. The epoch tells which redraws are too early.
        if step and epoch >= 0.1 and now >= epoch:
            earliest = step + (now - epoch - 2 * _rounding(now)) * step / epoch * 0.75 - 1
            while len(self._redraws) > 1 and self._redraws[0] < earliest:
                self._redraws.popleft()
        return self._redraws.popleft() if self._redraws else None

    def _estimate(self, record: PrintedValues, bar_step: int | None) -> int:
        step, epoch = self._last
        now = record.get("epoch", math.nan)
        trains = "loss" in record
        if not trains and not now > epoch:
            return max(step, bar_step or 0) if "train_runtime" in record else step
        per_epoch, logging_steps, _ = self.pace or Pace(None)
        if per_epoch is None and self._redrawn and epoch > 0:
            per_epoch = step / epoch
        if bar_step is not None and bar_step >= step + trains and not self._redrawn:
            self.estimated = True
            return bar_step
        if per_epoch is None or not 0 <= now < 1e9:
            self.counted |= bar_step is None
            return step + trains
        self.estimated = True
        rough, slack = now * per_epoch, _rounding(now) * per_epoch + 1
        if not trains:
            return max(step, round(rough))
        if self._first_trained is None or now < epoch:
            self._first_trained, self._trained, step = rough, 0, 0
        measured = (rough - self._first_trained) / self._trained if self._trained else rough
        interval = logging_steps or max(round(measured), 1)
        self._trained += 1
        due = (step // interval + 1) * interval
        # The pace is rough too, so over many epochs the change is surer than the sum.
        if step and abs((now - epoch) * per_epoch - (due - step)) <= 2 * slack:
            return due
        candidates = (due, round(rough / interval) * interval, round(rough))
        return max(next(c for c in candidates if abs(c - rough) <= slack), step + 1)


def _rounding(epoch: float) -> float:
    """Epochs are printed to two decimals, or to four digits."""
    return max(0.005, epoch * 0.0005)
