"""Finds the step of a checkpoint whose name gives only an epoch, a bare number or a word."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.run import Checkpoint, Run
from trainwatch._model.series import NO_STEP

# Smaller clock values count from some start, and are no time of day.
_EARLIEST_TIME_OF_DAY = 1e9
# A save may be written just before the record of its step.
_LOGGING_LAG_SECONDS = 1.0


def with_steps(run: Run, saves: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Without those that cannot be placed."""
    numbered = {c for c in saves if c.is_estimated and c.step != NO_STEP}
    if numbered and run.epoch is not None and max(c.step for c in numbered) <= run.epoch + 1:
        saves = [c._replace(step=NO_STEP, epoch=c.step) if c in numbered else c for c in saves]
    if (epochs := run.get("epoch")) and epochs.first.value == 0:
        named = [c.epoch for c in saves if c.step == NO_STEP and c.epoch is not None]
        is_ahead = bool(named) and min(named) > 0 and max(named) == epochs.last.value + 1
        if is_ahead or any(c.counts_from_one for c in saves):
            saves = [
                c._replace(epoch=c.epoch - 1) if c.epoch and c.step == NO_STEP else c for c in saves
            ]
    return [placed for c in saves if (placed := c if c.step != NO_STEP else _placed(run, c))]


def _placed(run: Run, saved: Checkpoint) -> Checkpoint | None:
    step = _step_of(run, saved)
    return None if step is None else saved._replace(step=step)


def _step_of(run: Run, saved: Checkpoint) -> int | None:
    if saved.epoch is not None:
        return _end_of_epoch(run, saved.epoch)
    # File times are lost in a copy, and the curve is not.
    if saved.label == "best" and (objective := run.get(run.objective)):
        lowest, highest, _ = objective.extremes
        best = highest if metrics.direction(objective.name) == "max" else lowest
        if run.roles.fitness or not _has_times_of_day(run):
            return best.step if best else None
    if run.clock and _has_times_of_day(run) and saved.modified:
        before = run.clock.values <= saved.modified + _LOGGING_LAG_SECONDS
        return int(run.clock.steps[before][-1]) if before.any() else None
    return None if saved.label == "best" else run.step


def _has_times_of_day(run: Run) -> bool:
    return run.clock is not None and run.clock.first.value > _EARLIEST_TIME_OF_DAY


def _end_of_epoch(run: Run, epoch: float) -> int | None:
    epochs = run.get("epoch")
    if epochs is None:
        return None
    within = np.flatnonzero(epochs.values <= epoch)
    is_reached = len(within) and epochs.last.value > epoch - 1
    return int(epochs.steps[within[-1]]) if is_reached else None
