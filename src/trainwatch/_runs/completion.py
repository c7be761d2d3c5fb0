"""What a run's totals, settings and checkpoints say of whether it did all that it set out to."""

from __future__ import annotations

from collections.abc import Sequence

from trainwatch._model import metrics
from trainwatch._model.log import Log
from trainwatch._model.run import ObservedRun

# A total that is worked out from epochs may be a little too high.
_NEARLY_ALL = 0.97
# With a few steps to an epoch, Trainer runs out of epochs by itself, but never sooner than this.
_OUT_OF_EPOCHS = 0.5
# `num_steps` may count one rollout, so it never sets a progress bar. Here the last step checks it.
_TOTAL_STEPS = (*metrics.TOTAL_STEP_NAMES, "num_steps")


def is_cut_short(run: ObservedRun, logs: Sequence[Log]) -> bool:
    """A trainer that is told to stop ends as if it had finished. Early stopping evaluates first."""
    done, interval = run.progress or 1, run.plan.save_interval
    was_asked = (
        any(log.ending.on_request or log.ending.interrupted for log in logs) and done < _NEARLY_ALL
    )
    # Where no request is on record, a save out of turn tells of one.
    last_saves = [c for c in run.finished_checkpoints if c.step == run.step]
    if not (
        was_asked
        or (interval and done < _OUT_OF_EPOCHS and any(c.step % interval for c in last_saves))
    ):
        return False
    scores = (run.series[name] for name in run.series if metrics.is_score(name))
    return not any(score.last.step == run.step for score in scores)


def seems_complete(run: ObservedRun) -> bool:
    if run.step is None or run.max_steps:
        return False
    if any(c.label == "final" and c.step >= run.step for c in run.finished_checkpoints):
        return True
    if total := _setting(run, _TOTAL_STEPS):
        return _NEARLY_ALL * total <= run.step + 1 <= total + 1
    return _has_done_all_epochs(run)


def would_show_end(run: ObservedRun, logs: Sequence[Log]) -> bool:
    if any(log.traits.counts_training or log.traits.records_exit for log in logs):
        return True
    if run.max_steps:  # A loop that counts from 0 logs for the last time one stride short.
        return (run.step or 0) + run.stride < run.max_steps
    planned = _setting(run, metrics.TOTAL_EPOCH_NAMES) if run.epoch is not None else None
    # Early stopping, like any other clean end, leaves a save of the last step.
    saved_last = [c.step for c in run.finished_checkpoints if c.label == "last"]
    is_saved = any(c.step >= (run.step or 0) for c in run.finished_checkpoints)
    return not is_saved and bool(planned or saved_last or _setting(run, _TOTAL_STEPS))


def _setting(run: ObservedRun, names: tuple[str, ...]) -> int | None:
    values = (value for name, value in run.config.items() if name.rpartition(".")[2] in names)
    return next((value for value in values if type(value) is int and value > 0), None)


def _has_done_all_epochs(run: ObservedRun) -> bool:
    """It is in its last epoch, and that is as long as the one before."""
    total, epochs = _setting(run, metrics.TOTAL_EPOCH_NAMES), run.get("epoch")
    if not (total and epochs):
        return False
    last = epochs.last.value
    if last % 1 or last != total - (epochs.first.value == 0):
        return False
    return int((epochs.values == last).sum()) >= int((epochs.values == last - 1).sum())
