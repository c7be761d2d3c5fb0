"""Works out from a run's totals, settings and checkpoints whether it did all that it planned.

Many training loops never record their end, so this is all that tells a finish from a death.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.log import Log
from trainwatch._model.run import ObservedRun
from trainwatch._model.series import Series
from trainwatch._model.training import Training

# A total that is worked out from epochs may be a little too high.
_NEARLY_ALL = 0.97
# With a few steps to an epoch, Trainer runs out of epochs by itself, but never sooner than this.
_OUT_OF_EPOCHS = 0.5
# Early stopping waits for at least this many evaluations that bring no new best.
_LEAST_PATIENCE = 2
_BATCHES_OF_A_BAR = 10
_PATIENCE_NAMES = ("early_stopping_patience", "early_stop_patience", "es_patience", "patience")
_EVALUATIONS_COMPARED = 2000
# `num_steps` may count one rollout, so it never sets a progress bar. Here the last step checks it.
_TOTAL_STEPS = (*metrics.TOTAL_STEP_NAMES, "num_steps")
# Unlike `max_steps`, none of these is ever the length of an episode.
_SURE_TOTALS = (
    *("total_timesteps", "total_steps", "max_iters", "max_train_steps", "num_train_steps"),
    *("total_iters", "num_train_iter", "total_env_steps", "t_max"),
    *("n_train_iters", "num_train_iters", "n_train_steps", "train_iters", "max_iterations"),
)
_TOTAL_EPISODES = ("total_episodes", "num_episodes", "n_episodes", "max_episodes", "episodes")
_OF_A_PART = re.compile(r"(?i)(warm.?up|search|sweep)\w*\.")
_IN_TRAINING = re.compile(r"^((train|train_cfg|training|trainer|algo|args|config|params|run)\.)+")
# A trainer that uploads its checkpoints copies each one's weights to where the final model goes.
# That takes seconds, or minutes for a large model.
_QUICK_COPY_SECONDS, _SLOW_COPY_SECONDS = 60.0, 1800.0


def total_in_settings(run: ObservedRun, settings: Mapping[str, object]) -> int | None:
    """Returns the total that the settings give, if the run's steps can be what that counts."""
    total, curve = _of_training(settings, _SURE_TOTALS), run.training_curve
    if curve and run.step and any(source.traits.counts_episodes for source in run.sources):
        episodes = None if total else _of_training(settings, _TOTAL_EPISODES)
        last = episodes and episodes - (curve.first.step == 0)
        return last if last and run.step <= last else None
    if not (total and curve and run.step) or count_among(settings, metrics.TOTAL_EPOCH_NAMES):
        return None
    # Steps that count one by one may be epochs, updates or episodes.
    is_by_one = curve.last.step - curve.first.step < len(curve)
    # An agent ends its last rollout, and so may go beyond.
    return None if is_by_one or run.step > total + run.stride else max(total, run.step)


def _of_training(settings: Mapping[str, object], names: tuple[str, ...]) -> int | None:
    """Returns the one count with such a name, leaving out those of a scheduler or an evaluation."""
    own = (value for name, value in settings.items() if _IN_TRAINING.sub("", name) in names)
    counts = {value for value in own if type(value) is int and value > 0}
    return counts.pop() if len(counts) == 1 else None


def steps_left(run: ObservedRun) -> int | None:
    """Returns the steps up to its total, or to the end of its planned epochs if all are alike."""
    epochs = run.get("epoch")
    if run.max_steps and run.step is not None:
        return max(run.max_steps - run.step, 0)
    if not (run.max_epochs and epochs and run.step) or (epochs.values[-8:] % 1).any():
        return None
    ends = epochs.steps[:-1][epochs.values[1:] == epochs.values[:-1] + 1]
    lengths = np.diff(ends)
    if not len(lengths) or np.ptp(lengths) > run.stride or epochs.first.value > 1:
        return None
    left = run.max_epochs - len(ends)
    return max(round(ends[-1] + left * lengths.mean()) - run.step, 0) if left > 0 else None


def is_cut_short(run: ObservedRun, logs: Sequence[Log]) -> bool:
    """Whether a run that recorded a normal end was in fact stopped before its time.

    A trainer that is asked to stop ends as if it had finished. So does early stopping, but that
    evaluates at its last step, and does not count as being cut short.
    """
    done, interval = run.progress or 1, run.plan.save_interval
    was_asked = (
        any(log.ending.on_request or log.ending.interrupted for log in logs) and done < _NEARLY_ALL
    )
    # Where no request is on record, a checkpoint off the usual interval suggests one.
    last_checkpoints = [c for c in run.finished_checkpoints if c.step == run.step]
    is_off_interval = interval and any(c.step % interval for c in last_checkpoints)
    if not (was_asked or (is_off_interval and done < _OUT_OF_EPOCHS)):
        return False
    scores = (run.series[name] for name in run.series if metrics.is_score(name))
    return not any(score.last.step == run.step for score in scores)


def has_final_model(run: ObservedRun, logs: Sequence[Log], saved: float | None) -> bool:
    """Whether a run whose only logs are in its checkpoints has saved a model since the last.

    Its logs would not show the steps after that checkpoint, which may even have been deleted.
    """
    if saved is None or not all(log.traits.only_at_checkpoints for log in logs):
        return False
    uploads = run.config.get("push_to_hub")
    copying = _SLOW_COPY_SECONDS if uploads else 0.0 if uploads is False else _QUICK_COPY_SECONDS
    times = [log.provenance.modified for log in logs]
    return (
        saved > max(times + [c.modified or 0.0 for c in run.checkpoints if not c.label]) + copying
    )


def seems_complete(run: ObservedRun) -> bool:
    """Whether a run has a final checkpoint or test, or has met the plan in its settings."""
    if run.step is None:
        return False
    timely = (c for c in run.finished_checkpoints if not c.is_untimely)
    has_final = any(c.label == "final" and c.step >= run.step for c in timely)
    if has_final or _was_tested_at_the_end(run):
        # Some scripts write their `final` checkpoint again after every epoch.
        return not run.is_short_of_total or may_have_stopped_early(run)
    if run.max_steps:
        # A bar may be wiped before it shows its last batch, and the evaluation then comes early.
        if run.step + 1 == run.max_steps and _is_evaluated_after_batches(run):
            return True
        # An agent takes only whole rollouts, and may leave out the last.
        is_agent = run.training is Training.REINFORCEMENT
        has_no_room = run.step + run.stride > run.max_steps
        return is_agent and has_no_room and (run.progress or 0) >= _NEARLY_ALL
    if total := count_among(run.config, _TOTAL_STEPS):
        return _NEARLY_ALL * total <= run.step + 1 <= total + 1
    return _has_done_all_epochs(run)


def would_show_end(run: ObservedRun, logs: Sequence[Log]) -> bool:
    """Whether the files would show it if the run had ended. If so, a silence is a stall."""
    if any(log.traits.counts_training or log.traits.records_exit for log in logs):
        return True
    if may_have_stopped_early(run):
        return False
    if run.max_steps:
        return run.is_short_of_total
    planned = run.max_epochs if run.epoch is not None else None
    # Early stopping, like any other clean end, leaves a checkpoint of the last step.
    saved_last = [c.step for c in run.finished_checkpoints if c.label == "last" and not c.guess]
    total = count_among(run.config, _TOTAL_STEPS) or 0
    is_saved = any(c.step >= (run.step or 0) for c in run.finished_checkpoints)
    return not is_saved and bool(planned or saved_last or total >= (run.step or 1))


def is_short_of_plan(run: ObservedRun) -> bool:
    """Whether a run is known to be well short of its total steps or epochs."""
    if run.max_steps:
        return run.is_short_of_total and (run.progress or 0) < _NEARLY_ALL
    epochs = run.max_epochs
    return bool(epochs and run.epoch is not None and run.epoch + 1 < epochs)


def may_have_stopped_early(run: ObservedRun) -> bool:
    """Whether it ends with an evaluation, some after its best. Early stopping may print nothing."""
    if (score := _closing_evaluation(run)) is None:
        return False
    if (run.epoch or 0) > (run.epoch_at(score.last.step) or 0):
        return False  # It has begun another epoch.
    patience = count_among(run.config, _PATIENCE_NAMES) or _LEAST_PATIENCE
    # A trainer that has a fitness stops by that alone.
    others = () if run.roles.fitness else (run.roles.eval_loss, run.main_score)
    watched = filter(None, map(run.get, (score.name, *others)))
    return any(_has_run_out_of(patience, series) for series in watched)


def _closing_evaluation(run: ObservedRun) -> Series | None:
    """Returns the evaluation that chooses the run's best, if it has a point at the last step."""
    score = run.selection_evaluation
    return score if score is not None and score.last.step == run.step else None


def _has_run_out_of(patience: int, score: Series) -> bool:
    """Whether a score has gone that long without a new best, and longer than it ever did before.

    If it had waited as long earlier, early stopping would have ended the run then.
    """
    values = score.values[-_EVALUATIONS_COMPARED:]
    best = np.fmin.accumulate(-values if metrics.direction(score.name) == "max" else values)
    records = np.flatnonzero(np.append(True, best[1:] < best[:-1]))
    *earlier, last = (np.diff(records, append=len(values)) - 1).tolist()
    return bool(last >= patience and last > max(earlier, default=0))


def _is_evaluated_after_batches(run: ObservedRun) -> bool:
    """Whether its last step has an evaluation, though only few of its steps do."""
    if (score := _closing_evaluation(run)) is None:
        return False
    return len(score) > 1 and score.last.step - int(score.steps[-2]) >= _BATCHES_OF_A_BAR


def _was_tested_at_the_end(run: ObservedRun) -> bool:
    """Whether a run that validates as it trains has been scored once on test data, at its end."""
    scores = [run.series[name] for name in run.series if metrics.is_score(name)]
    tests = [score for score in scores if metrics.is_test(score.name)]
    validates = any(len(score) > 1 for score in scores)
    return validates and any(len(t) == 1 and t.last.step >= (run.step or 0) for t in tests)


def count_among(settings: Mapping[str, object], names: tuple[str, ...]) -> int | None:
    """Returns a positive whole number with one of these names, from the outermost section."""
    found = (name for name in settings if name.rpartition(".")[2] in names)
    found = (name for name in found if not _OF_A_PART.search(name))
    values = (settings[name] for name in sorted(found, key=lambda name: name.count(".")))
    return next((value for value in values if type(value) is int and value > 0), None)


def _has_done_all_epochs(run: ObservedRun) -> bool:
    """Whether the run is in its last epoch, and that is as long as the one before."""
    total, epochs = run.max_epochs, run.get("epoch")
    if not total:
        return False
    if not epochs:  # A logger such as DVCLive calls each epoch a step.
        loss = run.get(run.roles.loss)
        return loss is not None and 1 < len(loss) == total and loss.last.step in (total - 1, total)
    last = epochs.last.value
    if last % 1 or last != total - (epochs.first.value == 0):
        return False
    if (epochs.values == last).sum() >= (epochs.values == last - 1).sum():
        return True
    # Records fall at other places in each epoch, and some may be waiting for a flush.
    if (score := _closing_evaluation(run)) is None:
        return False
    steps = score.steps[-_EVALUATIONS_COMPARED:].tolist()
    # The last evaluation of each of the last three epochs.
    ends = {run.epoch_at(step): step for step in steps}
    if any(last - back not in ends for back in range(3)):
        return False
    first, second, third = (ends[last - back] for back in (2, 1, 0))
    closes_its_epoch = epochs.values[epochs.count_before(second + 1) :].min(initial=last) == last
    return bool(closes_its_epoch and third - second >= second - first)
