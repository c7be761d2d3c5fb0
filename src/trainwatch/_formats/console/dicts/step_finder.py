"""Works out the steps of printed dicts that carry none."""

from __future__ import annotations

import copy
import math
from collections import deque

from trainwatch._model.curves import Numbering
from trainwatch._model.inference import Inference, Topic
from trainwatch._model.log import Pace

PrintedValues = dict[str, float]


def step_reason(numbering: Numbering) -> Inference:
    """Explains to the user where the steps of printed dicts came from."""
    if numbering is Numbering.EXACT:
        conclusion, evidence = "The step is the progress bar's", "it is redrawn around each record"
    elif numbering is Numbering.ESTIMATED:
        conclusion, evidence = "The step is estimated", "its records carry only a rounded epoch"
    else:
        conclusion, evidence = (
            "The step is the position of each record",
            "nothing tells steps",
        )
    return Inference(Topic.STEP, conclusion, evidence)


class StepFinder:
    """Gives steps to the dicts of one launch.

    tqdm erases and redraws its bar around each print, on stderr, at once. So the n-th redraw has
    the step of the n-th dict, however long stdout's buffer held the dict back:

        call                                     what `placed` then returns
        redrawn(10), redrawn(20)                 nothing
        printed({"loss": 0.9, "epoch": 0.1})     that dict, with step 10
        printed({"loss": 0.8, "epoch": 0.2})     that dict, with step 20
        printed({"loss": 0.7, "epoch": 0.3})     that dict, with step 30, estimated from its epoch

    With no redraws at all, a step is that of the bar last seen, or is estimated from the epoch and
    the pace. If neither is known, the dicts are counted.
    """

    def __init__(self, pace: Pace, closing_key: str) -> None:
        self.pace = pace
        self._closing_key = closing_key
        self.bar_step: int | None = None
        # Whether a dict found no redraw of its own, which may be only late.
        self.starved = False
        self._estimated = self._counted = False
        self._redraws: deque[int] = deque()
        self._waiting: deque[tuple[PrintedValues, int | None]] = deque()
        self._redrawn = False
        self._erased = False
        self._last = (0, 0.0)
        self._evaluated_at: int | None = None
        self._first_trained: float | None = None
        self._trained = self._borrowed = 0

    @property
    def numbering(self) -> Numbering:
        if self._counted:
            return Numbering.POSITIONAL
        return Numbering.ESTIMATED if self._estimated else Numbering.EXACT

    def fork(self) -> StepFinder:
        twin = copy.copy(self)
        twin._redraws = self._redraws.copy()
        twin._waiting = self._waiting.copy()
        return twin

    def erased(self) -> None:
        """Notes that the bar was erased, so that a redraw is about to follow."""
        self._erased = True

    def redrawn(self, step: int) -> None:
        """Notes the step of a frame that follows an erasure."""
        self._redrawn = True
        self._erased = False
        self._redraws.append(step)

    def printed(self, record: PrintedValues) -> None:
        """Queues a dict, with any new redraws that another log has seen."""
        self._waiting.append((record, self.bar_step))
        if redraws := self.pace.redraws:
            unsure = redraws.unsure[max(self._borrowed - redraws.length, 0) :]
            for step in (*redraws.steps[self._borrowed : redraws.length], *unsure):
                self.redrawn(step)
                self._borrowed += 1

    def withdraw(self) -> list[PrintedValues]:
        """Takes back the dicts that have no step yet."""
        waiting = self._waiting
        self._waiting = deque()
        return [record for record, _ in waiting]

    def placed(self, final: bool = False) -> list[PrintedValues]:
        """Returns the queued dicts whose steps are known, with those steps. `final` takes all."""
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
            self._evaluated_at = None if "loss" in record else step
            self._last = (min(step, 2**53), epoch if 1e-9 < epoch < 1e9 else 0.0)
            ready.append({"step": float(step), **record})
        return ready

    def _from_redraws(self, record: PrintedValues) -> int | None:
        """Returns the step of a dict's own redraw, or None if none is queued."""
        step, epoch = self._last
        now = record.get("epoch", math.nan)
        # Other prints redraw the bar too. The epoch tells which redraws are too early.
        if step and epoch >= 0.1 and now >= epoch:
            earliest = step + (now - epoch - 2 * rounding(now)) * step / epoch * 0.75 - 1
            # The last is kept for want of a better, unless another is about to follow.
            kept = 0 if self._erased else 1
            while len(self._redraws) > kept and self._redraws[0] < earliest:
                self._redraws.popleft()
            self.starved |= bool(self._redraws) and self._redraws[0] < earliest
        self.starved |= not self._redraws
        return self._redraws.popleft() if self._redraws else None

    def _estimate(self, record: PrintedValues, bar_step: int | None) -> int:
        """Estimates the step of a dict that has no redraw."""
        step, epoch = self._last
        now = record.get("epoch", math.nan)
        trains = "loss" in record
        if not trains and not now > epoch:
            return max(step, bar_step or 0) if self._closing_key in record else step
        per_epoch, logging_steps, _, first_step = self.pace
        if first_step and logging_steps and trains:
            self._estimated = True
            self._trained += 1
            return first_step if self._trained == 1 else (step // logging_steps + 1) * logging_steps
        if per_epoch is None and self._redrawn and epoch > 0:
            per_epoch = step / epoch
        if bar_step is not None and bar_step >= step + trains and not self._redrawn:
            self._estimated = True
            return bar_step
        if per_epoch is None or not 0 <= now < 1e9:
            self._counted |= bar_step is None
            # There may be several evaluations between two losses, or no loss at all.
            is_taken = self._evaluated_at == step and self._closing_key not in record
            return step + (trains or (is_taken and bar_step is None))
        self._estimated = True
        rough, slack = now * per_epoch, rounding(now) * per_epoch + 1
        if not trains:
            return max(step, round(rough))
        if self._first_trained is None or now < epoch:
            self._first_trained = rough
            self._trained = 0
            step = 0
        measured = (rough - self._first_trained) / self._trained if self._trained else rough
        interval = logging_steps or max(round(measured), 1)
        self._trained += 1
        due = (step // interval + 1) * interval
        # The pace is rough too, so over many epochs the change is surer than the sum.
        if step and abs((now - epoch) * per_epoch - (due - step)) <= 2 * slack:
            return due
        candidates = (due, round(rough / interval) * interval, round(rough))
        return max(next(c for c in candidates if abs(c - rough) <= slack), step + 1)


def rounding(epoch: float) -> float:
    """Returns the error of a printed epoch, which has two decimals or four digits."""
    return max(0.005, epoch * 0.0005)
