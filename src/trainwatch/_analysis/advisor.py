"""Advises which of a run's checkpoints to keep or to resume from, and says why.

The functions in the first part each pick one checkpoint. `in_words` turns those picks into
sentences, and `advise` adds a table of all checkpoints. Whether the others can be deleted needs
far more proof, and is for `retention` to decide.
"""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from trainwatch._analysis.best import (
    Criterion,
    best_by,
    contradiction,
    direction_of,
    is_summary,
    known_direction,
    smoothed_if_reward,
)
from trainwatch._model.checkpoint import Checkpoint, Integrity, UnplacedModel, name_in
from trainwatch._model.metrics import Kind
from trainwatch._model.run import Best, RecordedBest, Run
from trainwatch._model.training import Training
from trainwatch._text.formatting import number

TO_RESUME = "To resume:"
_MAX_SECOND_OPINIONS = 8
_MOST_NAMED = 3
_NOT_CRITERIA = (Kind.LEARNING_RATE, Kind.GRAD_NORM, Kind.BOOKKEEPING)


# Picking a checkpoint


def criteria(run: Run) -> list[str]:
    """Returns the metrics that a checkpoint could be chosen by, the most likely first."""
    names = [name for name in run.by_prominence if run.kind_of(name) not in _NOT_CRITERIA]
    names.sort(key=lambda name: (run.series[name].is_constant, not run.is_evaluation(name)))
    return names


def value_at(run: Run, name: str, checkpoint: Checkpoint) -> float | None:
    """Returns a checkpoint's score by one metric.

    An evaluation counts only at its exact step. A training metric holds until its next record.
    """
    series = run.get(name)
    if series is None or checkpoint.stale:
        return None
    if run.is_evaluation(name):
        return series.at(checkpoint.step)
    point = smoothed_if_reward(run, series).latest(checkpoint.step)
    if point and point.value == 0 and name in run.false_zeros:
        return math.nan
    return point.value if point else None


def ranks_of(run: Run, best: Best | None) -> dict[str, int]:
    """Maps the path of each complete checkpoint that has a score to its rank, from 1."""
    if best is None:
        return {}
    order = _best_first(run, best, [one for one in run.checkpoints if one.complete])
    return {checkpoint.path: rank for rank, checkpoint in enumerate(order, 1)}


def best_saved(run: Run) -> Checkpoint | None:
    """Returns the best of the checkpoints that are complete and on disk."""
    best = run.best
    if best is None:
        return None
    if best.checkpoint in run.usable_checkpoints:
        return best.checkpoint
    return best_on_disk(run, best)


def best_on_disk(run: Run, best: Best) -> Checkpoint | None:
    """Returns the checkpoint that scores best, to stand in for a best step that has none."""
    order = _best_first(run, best, _candidates_for_best(run, best))
    return order[0] if order else None


def last_good(run: Run, among: Sequence[Checkpoint] | None = None) -> Checkpoint | None:
    """Returns the last checkpoint before the run's failure, or None if it has not failed."""
    before = _before_failure(run, among)
    return before[-1] if run.failure and before else None


def to_resume_from(run: Run, among: Sequence[Checkpoint] | None = None) -> Checkpoint | None:
    """Returns the newest resumable checkpoint from before any failure or divergence."""
    last_step = math.inf if run.last_healthy_step is None else run.last_healthy_step
    return newest_resumable(one for one in _before_failure(run, among) if one.step <= last_step)


def newest_resumable(checkpoints: Iterable[Checkpoint]) -> Checkpoint | None:
    """Returns the latest checkpoint that has a known layout and may hold an optimizer."""

    def recency(one: Checkpoint) -> tuple[int, bool, bool, float]:
        return one.step, one.label == "last", not one.label, one.modified or 0

    known = (one for one in checkpoints if one.integrity is not Integrity.UNKNOWN)
    return max((one for one in known if one.resumable is not False), key=recency, default=None)


def may_be_better(run: Run) -> list[UnplacedModel]:
    """Returns the models of no known step that their names call the best."""
    return [model for model in run.unplaced_models if model.is_called_best]


def may_be_newer(run: Run, checkpoint: Checkpoint) -> list[UnplacedModel]:
    """Returns the models of no known step that are no older than this, and may be resumed from."""
    saved = checkpoint.modified or 0.0
    return [model for model in run.unplaced_models if model.may_resume and model.modified >= saved]


def is_trainers_best(recorded: RecordedBest, checkpoint: Checkpoint) -> bool:
    """Whether this is the checkpoint that the trainer will load when it ends."""
    is_named = recorded.path is not None and name_in(recorded.path) == name_in(checkpoint.path)
    return is_named or recorded.step == checkpoint.step


def is_being_written(run: Run, checkpoint: Checkpoint) -> bool:
    """Whether an incomplete checkpoint is the latest of a live run, and so may yet be finished."""
    if not checkpoint.is_torn or run.ended or checkpoint.stale:
        return False
    later = (one for one in reversed(run.checkpoints) if one.step > checkpoint.step)
    return all(one.stale for one in later)


def was_saved(run: Run, best: Best) -> bool | None:
    """Whether the best step ever had a checkpoint, by the disk or by the job's settings.

    It is None if that cannot be told, since the job may have replaced it with a later one.
    """
    if best.checkpoint is not None:
        return True
    if interval := run.plan.save_interval:
        return best.step != 0 and best.step % interval == 0
    if run.plan.saves_each_epoch:
        return bool(best.epoch) and float(best.epoch or 0).is_integer()
    steps = sorted({one.step for one in run.finished_checkpoints if not one.label})
    if best.step > max(steps, default=best.step):
        return False
    # Only a series with no gap in it shows at which steps the job saved.
    gaps = {later - earlier for earlier, later in pairwise(steps[:-1] if steps[3:] else steps)}
    return False if len(steps) > 2 and len(gaps) == 1 and steps[0] <= min(gaps) else None


def _best_first(run: Run, best: Best, checkpoints: Iterable[Checkpoint]) -> list[Checkpoint]:
    """Sorts checkpoints by the best point's metric, and drops those with no finite score."""
    sign = 1 if best.direction == "min" else -1
    scored = []
    for checkpoint in checkpoints:
        value = value_at(run, best.metric, checkpoint)
        if value is not None and math.isfinite(value):
            scored.append((sign * value, checkpoint))
    scored.sort(key=lambda pair: pair[0])
    return [checkpoint for _, checkpoint in scored]


def _before_failure(run: Run, among: Sequence[Checkpoint] | None = None) -> list[Checkpoint]:
    checkpoints = run.usable_checkpoints if among is None else among
    return [one for one in checkpoints if not run.failure or one.step < run.failure.step]


def _candidates_for_best(run: Run, best: Best) -> list[Checkpoint]:
    """Checkpoints from after a failure count only if the best point itself came after it."""
    has_recovered = run.failure is not None and best.step >= run.failure.step
    return run.usable_checkpoints if has_recovered else _before_failure(run)


def _next_to_be_rotated(run: Run) -> Checkpoint | None:
    """A trainer deletes the oldest checkpoint beyond its limit, but spares its own best."""
    limit, on_disk = run.plan.most_checkpoints, [one for one in run.checkpoints if one.exists]
    if run.ended or limit is None or len(on_disk) < limit:
        return None
    spared_step = run.recorded_best.step if run.recorded_best and run.recorded_best.path else None
    unprotected = [one for one in on_disk if one.step != spared_step]
    return min(unprotected, key=lambda one: one.modified or 0, default=None)


# The advice in sentences


def name_of(checkpoint: Checkpoint) -> str:
    """Returns the name of its main file, and how many more it has, as in `netG_epoch_2.pth +1`."""
    more = f" +{len(checkpoint.other_parts)}" if checkpoint.other_parts else ""
    return name_in(checkpoint.path) + more


def names_of(models: Sequence[UnplacedModel]) -> str:
    """Returns the first few names, and how many more there are."""
    names = ", ".join(name_in(model.path) for model in models[:_MOST_NAMED])
    return f"{names} and {len(models) - _MOST_NAMED} more" if models[_MOST_NAMED:] else names


def resume_argument(checkpoint: Checkpoint) -> str:
    """Returns what to add to the trainer's command line to resume from this checkpoint."""
    path = checkpoint.resume_path or checkpoint.path
    return (checkpoint.resume_form or "{}").format(shlex.quote(path))


def describe(best: Best) -> str:
    """Returns a phrase such as `lowest eval_loss 0.52 at step 300 (epoch 3)`."""
    extreme = "lowest" if best.direction == "min" else "highest"
    epoch = "" if best.epoch is None else f" (epoch {number(best.epoch)})"
    what = f"smoothed {best.metric}" if best.smoothing > 1 else best.metric
    if best.among_checkpoints:
        what += " of any save,"
    return f"{extreme} {what} {number(best.value)} at step {best.step:,}{epoch}"


def has_advice(run: Run, best: Best | None) -> bool:
    return bool(best or run.checkpoints or run.unplaced_models)


def in_words(
    run: Run, best: Best | None, *, urgent_first: bool = False
) -> tuple[list[str], Checkpoint | None]:
    """Returns the advice as sentences, and the checkpoint that they call the best.

    What to do after a failure or a stop normally follows the sentences on the best point.
    `urgent_first` puts it in front, for a place that may cut the advice short.
    """
    lines, keep = _on_the_best(run, best) if best else (_without_a_best(run), None)
    if conflict := contradiction(run):
        lines.insert(1, f"The summary's {conflict.removeprefix('its ')}.")
    if run.unplaced_models:
        lines.append(f"Saved at no known step: {names_of(run.unplaced_models)}.")
    urgent = _on_recovering(run)
    return (urgent + lines if urgent_first else lines + urgent), keep


def _on_the_best(run: Run, best: Best) -> tuple[list[str], Checkpoint | None]:
    at_best = best.checkpoint if best.checkpoint and not best.checkpoint.is_torn else None
    if at_best and at_best.exists and at_best.complete:
        keep: Checkpoint | None = at_best
        lines = [f"Best: {name_of(at_best)}; {describe(best)}."]
    elif at_best and not run.usable_checkpoints:
        keep = None
        lack = "whose weights are not here" if at_best.exists else "not on disk here"
        lines = [f"Best: {name_of(at_best)}, {lack}; {describe(best)}."]
    else:
        keep = best_on_disk(run, best)
        lines = [f"Best: {describe(best)}."]
        if run.usable_checkpoints:
            lines.append(_on_the_substitute(run, best, keep))
        elif not (is_summary(run) or run.unplaced_models):
            lines.append(_why_none_is_usable(run))
    return lines + _caveats(run, best, keep), keep or at_best


def _on_the_substitute(run: Run, best: Best, substitute: Checkpoint | None) -> str:
    fate = _what_became_of(run, best)
    if substitute is None:
        lacks = "has a score" if _candidates_for_best(run, best) else "is from before the failure"
        return f"{fate}, and no checkpoint on disk {lacks}."
    value = number(value_at(run, best.metric, substitute))
    return f"{fate}; the best on disk is {name_of(substitute)} ({value})."


def _what_became_of(run: Run, best: Best) -> str:
    """Says why the best step has no usable checkpoint, in a run that has others."""
    if best.checkpoint and best.checkpoint.integrity is Integrity.HOLLOW:
        return "That step's weights are gone"
    if best.checkpoint and best.checkpoint.is_torn:
        return f"That step's save is {_state_of(run, best.checkpoint)}"
    if (saved := was_saved(run, best)) is None:
        return "That step has no checkpoint now"
    if not saved:
        return "That step was never saved"
    if best.step < run.usable_checkpoints[-1].step:
        return "That step has been rotated away"
    if not run.ended:
        return "That step is not saved yet"
    return "That step is no longer on disk" if best.checkpoint else "That step was never saved"


def _caveats(run: Run, best: Best, keep: Checkpoint | None) -> list[str]:
    lines = []
    if not run.is_evaluation(best.metric) and run.kind_of(best.metric) == Kind.TRAIN_LOSS:
        lines.append("This is a training loss: it shows fit to the training data, not quality.")
    if keep and keep.guess:
        lines.append(f"It is only a guess that this job saved {name_of(keep)} at that step.")
    if best.is_presumed:
        lines.append(f"It is only a guess that {best.metric} is measured on held-out data.")
    if best.is_guess:
        lines.append(f"That lower is better is a guess: if not, give --best {best.metric}:max.")
    if run.training is Training.REINFORCEMENT and run.is_loss(best.metric):
        lines.append("In reinforcement learning loss says little: choose by reward instead.")
    if other := _second_opinion(run, best):
        which = f": {name_of(other.checkpoint)}" if other.checkpoint else ""
        lines.append(f"Metrics disagree: {describe(other)}{which}.")
    return lines


def _second_opinion(run: Run, best: Best) -> Best | None:
    """Returns the best point by the first other evaluation metric that would choose differently."""
    names = [name for name in criteria(run) if run.is_score(name) and name != best.metric]
    # A low loss is not what a policy or a detector is trained for.
    losses_count = run.training is not Training.REINFORCEMENT and best.metric != run.roles.fitness
    for name in names[:_MAX_SECOND_OPINIONS]:
        series = run.series[name]
        if len(series) < 2 or (run.is_loss(name) and not losses_count):
            continue
        other = best_by(run, Criterion(name, direction_of(run, name)))
        if other and other.step != best.step and series.at(best.step) != other.value:
            return other
    return None


def _without_a_best(run: Run) -> list[str]:
    if run.usable_checkpoints:
        latest = f"The latest checkpoint is {name_of(run.usable_checkpoints[-1])}."
    else:
        latest = _why_none_is_usable(run)
    if run.training is Training.DIFFUSION:
        return ["A diffusion loss says little of quality: choose by the samples.", latest]
    for name in criteria(run):
        if run.is_evaluation(name) and known_direction(run, name) is None:
            return [f"To choose by {name}, give --best {name}:min or :max.", latest]
    return ["No evaluation to choose by.", latest]


def _why_none_is_usable(run: Run) -> str:
    if any(checkpoint.exists for checkpoint in run.checkpoints):
        return "This job has no complete checkpoint."
    return "No checkpoint has a known step." if run.unplaced_models else "No checkpoint was found."


def _on_recovering(run: Run) -> list[str]:
    """Names the last good checkpoint after a failure, and the way to resume after a stop."""
    lines = []
    if failure := run.failure:
        good = last_good(run)
        when = f"before the {failure.what} at step {failure.step:,}"
        which = name_of(good) if good else "not on disk"
        lines.append(f"The last good checkpoint {when} is {which}.")
    if run.status in ("failed", "stopped"):
        checkpoint = to_resume_from(run)
        if checkpoint and checkpoint.resume_form:
            lines.append(f"{TO_RESUME} {resume_argument(checkpoint)}")
    return lines


# The advice as a table


class Row(NamedTuple):
    """One checkpoint in the table. Its value and rank are by the best point's metric."""

    checkpoint: Checkpoint
    value: float | None
    rank: int | None
    # How much worse it is than the best, as a fraction of the best.
    behind: float | None
    state: str
    notes: tuple[str, ...]


class Advice(NamedTuple):
    """The table, the sentences, and the one checkpoint to keep."""

    rows: list[Row]
    lines: list[str]
    keep: Checkpoint | None


def advise(run: Run, best: Best | None) -> Advice:
    """Returns the full advice. `best` may be by another metric than the run's own."""
    lines, keep = in_words(run, best)
    rows = _rows(run, best, keep)
    good = last_good(run)
    if good and run.failure and (keep is None or keep.step >= run.failure.step):
        keep = good
    if keep is None and run.usable_checkpoints:
        keep = run.usable_checkpoints[-1]
    return Advice(rows, lines, keep)


def _rows(run: Run, best: Best | None, keep: Checkpoint | None) -> list[Row]:
    checkpoints = list(run.checkpoints)
    if best and best.checkpoint and best.checkpoint not in checkpoints:
        checkpoints = sorted([*checkpoints, best.checkpoint], key=lambda one: one.step)
    ranks, good, rotated = ranks_of(run, best), last_good(run), _next_to_be_rotated(run)

    def notes_on(checkpoint: Checkpoint) -> tuple[str, ...]:
        notes = []
        if best and checkpoint == best.checkpoint:
            if checkpoint.complete:
                notes.append("best")
        elif checkpoint == keep and checkpoint.path in ranks:
            notes.append("best on disk")
        if checkpoint == good:
            notes.append("last good")
        if run.failure and checkpoint.step >= run.failure.step and not checkpoint.stale:
            notes.append(f"after the {run.failure.what}")
        if checkpoint == rotated:
            notes.append("rotates next")
        if checkpoint.stale:
            notes.append("earlier job")
        return tuple(notes)

    rows = []
    for checkpoint in checkpoints:
        value = value_at(run, best.metric, checkpoint) if best else None
        behind = None
        if best and best.value and value is not None and math.isfinite(value):
            behind = abs(value - best.value) / abs(best.value)
        rank, state = ranks.get(checkpoint.path), _state_of(run, checkpoint)
        rows.append(Row(checkpoint, value, rank, behind, state, notes_on(checkpoint)))
    return rows


def _state_of(run: Run, checkpoint: Checkpoint) -> str:
    if not checkpoint.exists:
        return "not on disk"
    if checkpoint.is_torn:
        return "being written" if is_being_written(run, checkpoint) else "incomplete"
    if checkpoint.integrity is Integrity.HOLLOW:
        return "no weights"
    if checkpoint.integrity is Integrity.UNKNOWN:
        return "unknown layout"
    if checkpoint.resumable is None:
        return "on disk"
    return "resumable" if checkpoint.resumable else "weights only"
