"""Works out how far a loop is: its step, its total and the time left."""

from __future__ import annotations

from collections.abc import Mapping

from trainwatch._formats.console.loop.bars import ProgressBarTracker
from trainwatch._formats.console.loop.recorder import Recorder
from trainwatch._model.log import Progress

_LARGEST_TOTAL = 2**53
# An ETA this much longer than the rest of the epoch is that of the whole run.
_BEYOND_THE_EPOCH = 1.5


def progress_of(
    recorder: Recorder, bars: ProgressBarTracker, announced: Mapping[str, int]
) -> Progress:
    """Returns the step, the total and the time left, from the counters and the bar."""
    epoch, step, position = recorder.epoch, recorder.step, recorder.position
    # A heading that goes back is the next job's, and so is its total.
    is_behind = epoch and epoch.value < recorder.last_place.epoch
    own = recorder.restarts.last_epoch if is_behind else epoch
    epochs = (own and own.total) or announced.get("epochs")
    total, remaining = None, None
    if recorder.counts_epochs:
        # Counted from 0, the last is one short of the total, unless it turns out not to be.
        from_zero = recorder.first_epoch == 0 or recorder.restarts.counts_epochs_from_zero()
        total = epochs and epochs - (from_zero and (step or 0) < epochs)
        remaining = recorder.remaining
    elif recorder.counts_steps:
        total, remaining = position.total(announced, epochs), _remaining(recorder)
        if step is None and epoch and epoch.total and not total:
            step = int(epoch.value)
            total = epoch.total
    bar = None if bars.leads or bars.has_restarted else bars.last_frame or bars.frame_beside
    if bar and bar.step and step is not None and not position.restarts:
        # A bar may count something else than the lines do, such as one epoch's batches.
        near = step + 2 * position.stride + 1 if position.stride else bar.step.value
        if step - 1 <= bar.step.value <= near and recorder.counts_steps:
            step = int(bar.step.value)
            total = total or bar.step.total
            remaining = bar.times.remaining
        elif recorder.counts_epochs and abs(step - bar.step.value) <= 1 < step and bar.step.total:
            total = total or bar.step.total - (recorder.first_epoch == 0)
    if total and step is not None and step + 1 == total and position.counts_from_zero:
        step += 1
    elif total and position.is_estimated and position.restarts and recorder.has_closed_last_epoch:
        step = max(step or 0, int(total))
    fits = total and 0 < total < _LARGEST_TOTAL
    # A heading may have begun an epoch that has no results yet.
    last = position.epoch.value if position.epoch else step if recorder.counts_epochs else None
    is_ahead = epoch and last is not None and epoch.value > last
    return Progress(
        step,
        epoch.value if epoch and is_ahead else None,
        int(total) if total and fits else None,
        remaining,
        max_epochs=int(epochs) if epochs and epoch and epoch.is_an_epoch else None,
    )


def _remaining(recorder: Recorder) -> float | None:
    """Returns the printed time left, unless it may be only that of the current epoch."""
    position, printed = recorder.position, recorder.remaining
    if not (printed and position.restarts):
        return printed
    count, seconds = position.count, recorder.stopwatch.seconds_each_step
    if not (count and count.total and seconds) or count.is_bar:
        return None
    return (
        printed if printed > _BEYOND_THE_EPOCH * seconds * (count.total - count.value + 1) else None
    )
