"""How far a loop is, and how far it will go."""

from __future__ import annotations

from collections.abc import Mapping

from trainwatch._formats.console.loop.drawings import ProgressBarTracker
from trainwatch._formats.console.loop.recorder import Recorder
from trainwatch._model.log import Progress

_LARGEST_TOTAL = 2**53
# An ETA this much longer than the rest of the epoch is that of the whole run.
_BEYOND_THE_EPOCH = 1.5


def progress_of(
    recorder: Recorder, drawings: ProgressBarTracker, announced: Mapping[str, int]
) -> Progress:
    epoch, step, position = recorder.epoch, recorder.step, recorder.position
    epochs = (epoch and epoch.total) or announced.get("epochs")
    total, remaining = None, None
    if recorder.counts_epochs:
        # Counted from 0, the last is one short of the total, unless it turns out not to be.
        total = epochs and epochs - (recorder.first_epoch == 0 and (step or 0) < epochs)
        remaining = recorder.remaining
    elif recorder.counts_steps:
        total, remaining = position.total(announced, epochs), _remaining(recorder)
        if step is None and epoch and epoch.total and not total:
            step, total = int(epoch.value), epoch.total
    bar = None if drawings.leads or drawings.has_restarted else drawings.held
    if bar and bar.step and step is not None and not position.restarts:
        # A bar may count something else than the lines do, such as one epoch's batches.
        near = step + 2 * position.stride + 1 if position.stride else bar.step.value
        if step - 1 <= bar.step.value <= near and recorder.counts_steps:
            step, total = int(bar.step.value), total or bar.step.total
            remaining = bar.times.remaining
        elif recorder.counts_epochs and abs(step - bar.step.value) <= 1 < step and bar.step.total:
            total = total or bar.step.total - (recorder.first_epoch == 0)
    if total and step is not None and step + 1 == total and position.counts_from_zero:
        step += 1
    fits = total and 0 < total < _LARGEST_TOTAL
    return Progress(step, None, int(total) if total and fits else None, remaining)


def _remaining(recorder: Recorder) -> float | None:
    position, told = recorder.position, recorder.remaining
    if not (told and position.restarts):
        return told
    count, seconds = position.count, recorder.stopwatch.seconds_each_step
    if not (count and count.total and seconds) or count.is_bar:
        return None
    return told if told > _BEYOND_THE_EPOCH * seconds * (count.total - count.value + 1) else None
