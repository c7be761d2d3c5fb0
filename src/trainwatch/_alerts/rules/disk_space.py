"""The checkpoints still to come will not fit."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from trainwatch._alerts.rule import ExternalState, Finding, Rule, RuleContext
from trainwatch._model.checkpoint import Checkpoint
from trainwatch._model.run import Run
from trainwatch._text.formatting import size


def _saves_to_come(run: Run, saved: list[Checkpoint]) -> int:
    if run.max_steps is None:
        return 1
    interval = saved[-1].step - (saved[-2].step if len(saved) > 1 else 0)
    planned = run.plan.save_interval
    # A spared best checkpoint makes the gap between the last two look longer than it is.
    if planned and saved[-1].step % planned == 0:
        interval = planned
    return math.ceil(max(run.max_steps - saved[-1].step, 0) / max(interval, 1))


class Need(NamedTuple):
    saves: int
    each: int
    begun: int

    @property
    def bytes(self) -> int:
        return max(self.saves * self.each - self.begun, 0)

    def exceeds(self, external: ExternalState) -> bool:
        free, claimed = external.free_bytes, external.claimed_bytes
        return free is not None and self.bytes > 0 and self.bytes + claimed > free


def need_of(run: Run) -> Need | None:
    if run.ended:
        return None
    saved = [c for c in run.usable_checkpoints if c.bytes]
    if not saved:
        return None
    count = _saves_to_come(run, saved)
    if limit := run.plan.most_checkpoints:
        # The oldest is deleted only after the new one has been written.
        count = min(count, max(limit - len(saved), 0) + 1)
    begun = sum(c.bytes or 0 for c in run.checkpoints if c.is_torn and c.step > saved[-1].step)
    return Need(count, saved[-1].bytes or 0, begun)


def lasting_need(run: Run, need: Need | None) -> int:
    """What it will take from its neighbours for good. The room for a rotation is given back."""
    if need is None or run.status != "running":
        return 0
    return max(need.bytes - (need.each if run.plan.most_checkpoints else 0), 0)


def check(context: RuleContext) -> Iterator[Finding]:
    run, need = context.run, need_of(context.run)
    free, others = context.external.free_bytes, context.external.claimed_bytes
    if need and need.exceeds(context.external):
        needed = f"{size(need.saves * need.each)} more ({need.saves:,} of {size(need.each)})"
        shared = f", other runs on this disk {size(others)}" if others else ""
        message = f"Checkpoints need {needed}{shared}, and {size(free)} is free."
        verb = "lower" if run.plan.most_checkpoints else "set"
        advice = f"Free space or move old checkpoints now. Next time, {verb} save_total_limit."
        yield Finding("warning", True, run.step or 0, run.step or 0, message, advice)


RULE = Rule("disk_space", check, momentary=True)
