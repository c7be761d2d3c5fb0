"""Which checkpoint to keep, and why."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from trainwatch._analysis.best import (
    Criterion,
    as_judged,
    best_by,
    contradiction,
    direction_of,
    is_summary,
    known_direction,
)
from trainwatch._model.checkpoint import Checkpoint, Integrity, name_in
from trainwatch._model.metrics import Kind
from trainwatch._model.run import Best, RecordedBest, Run
from trainwatch._model.training import Training
from trainwatch._text.formatting import number

_MOST_DISSENTERS = 8
TO_RESUME = "To resume:"


class Row(NamedTuple):
    checkpoint: Checkpoint
    value: float | None
    rank: int | None
    # How much worse than the best, as a fraction of it.
    behind: float | None
    state: str
    notes: tuple[str, ...]


class Advice(NamedTuple):
    rows: list[Row]
    lines: list[str]
    keep: Checkpoint | None


def name_of(checkpoint: Checkpoint) -> str:
    """Its main file's name, and how many more it has: `netG_epoch_2.pth +1`."""
    more = f" +{len(checkpoint.other_parts)}" if checkpoint.other_parts else ""
    return name_in(checkpoint.path) + more


def resume_argument(checkpoint: Checkpoint) -> str:
    path = checkpoint.resume_path or checkpoint.path
    return (checkpoint.resume_form or "{}").format(shlex.quote(path))


def newest_resumable(saves: Iterable[Checkpoint]) -> Checkpoint | None:
    """Of those in a layout that we know, the latest that may hold an optimizer."""
    fit = (c for c in saves if c.resumable is not False and c.integrity is not Integrity.UNKNOWN)
    return max(
        fit, key=lambda c: (c.step, c.label == "last", not c.label, c.modified or 0), default=None
    )


def to_resume_from(run: Run, among: Sequence[Checkpoint] | None = None) -> Checkpoint | None:
    """The newest resumable checkpoint from before any failure."""
    last = math.inf if run.last_healthy_step is None else run.last_healthy_step
    return newest_resumable(c for c in _before_failure(run, among) if c.step <= last)


def last_good(run: Run, among: Sequence[Checkpoint] | None = None) -> Checkpoint | None:
    return next(reversed(_before_failure(run, among)), None) if run.failure else None


def best_saved(run: Run) -> Checkpoint | None:
    """The best of those that are complete and on disk."""
    best = run.best
    if best and best.checkpoint in run.usable_checkpoints:
        return best.checkpoint
    return best_on_disk(run, best) if best else None


def is_trainers_best(recorded: RecordedBest, checkpoint: Checkpoint) -> bool:
    """The trainer loads that one as it ends."""
    is_named = recorded.path is not None and name_in(recorded.path) == name_in(checkpoint.path)
    return is_named or recorded.step == checkpoint.step


def is_being_written(run: Run, checkpoint: Checkpoint) -> bool:
    if not checkpoint.is_torn or run.ended or checkpoint.stale:
        return False
    return not any(c.step > checkpoint.step and not c.stale for c in reversed(run.checkpoints))


def describe(best: Best) -> str:
    word = "lowest" if best.direction == "min" else "highest"
    epoch = "" if best.epoch is None else f" (epoch {number(best.epoch)})"
    what = f"smoothed {best.metric}" if best.smoothing > 1 else best.metric
    if best.among_checkpoints:
        what += " of any save,"
    return f"{word} {what} {number(best.value)} at step {best.step:,}{epoch}"


def criteria(run: Run) -> list[str]:
    """The metrics that a checkpoint could be chosen by, the likeliest first."""
    names = [name for name in run.by_prominence if run.kind_of(name) != Kind.BOOKKEEPING]
    names.sort(key=lambda name: (run.series[name].is_constant, not run.is_evaluation(name)))
    return [name for name in names if run.kind_of(name) not in (Kind.LEARNING_RATE, Kind.GRAD_NORM)]


def value_at(run: Run, name: str, checkpoint: Checkpoint) -> float | None:
    """An evaluation counts only at its very step. A training metric holds until the next."""
    series = run.get(name)
    if series is None or checkpoint.stale:
        return None
    if run.is_evaluation(name):
        return series.at(checkpoint.step)
    point = as_judged(run, series).latest(checkpoint.step)
    if point and point.value == 0 and name in run.false_zeros:
        return math.nan
    return point.value if point else None


def _ranked(run: Run, best: Best, checkpoints: Iterable[Checkpoint]) -> list[Checkpoint]:
    sign = 1 if best.direction == "min" else -1
    scored = [
        (sign * v, c) for c in checkpoints if (v := value_at(run, best.metric, c)) is not None
    ]
    return [c for _, c in sorted((s for s in scored if math.isfinite(s[0])), key=lambda s: s[0])]


def ranks_of(run: Run, best: Best | None) -> dict[str, int]:
    """By each scored checkpoint's path: its place, from 1 for the best."""
    order = _ranked(run, best, (c for c in run.checkpoints if c.complete)) if best else []
    return {checkpoint.path: rank for rank, checkpoint in enumerate(order, 1)}


def _before_failure(run: Run, among: Sequence[Checkpoint] | None = None) -> list[Checkpoint]:
    saves = run.usable_checkpoints if among is None else among
    return [c for c in saves if not run.failure or c.step < run.failure.step]


def _contenders(run: Run, best: Best) -> list[Checkpoint]:
    """None from after a failure, unless the metric found its best there."""
    recovered = run.failure is not None and best.step >= run.failure.step
    return run.usable_checkpoints if recovered else _before_failure(run)


def best_on_disk(run: Run, best: Best) -> Checkpoint | None:
    return next(iter(_ranked(run, best, _contenders(run, best))), None)


def was_saved(run: Run, best: Best) -> bool:
    if best.checkpoint is not None:
        return True
    if interval := run.plan.save_interval:
        return bool(best.step and best.step % interval == 0)
    return run.plan.saves_each_epoch and float(best.epoch or 0.5).is_integer()


def next_rotated(run: Run) -> Checkpoint | None:
    """A trainer deletes the oldest beyond its limit, sparing the best that it tracks."""
    limit, saved = run.plan.most_checkpoints, [c for c in run.checkpoints if c.exists]
    if run.ended or limit is None or len(saved) < limit:
        return None
    spared = run.recorded_best.step if run.recorded_best and run.recorded_best.path else None
    return min((c for c in saved if c.step != spared), key=lambda c: c.modified or 0, default=None)


def in_words(
    run: Run, best: Best | None, *, urgent_first: bool = False
) -> tuple[list[str], Checkpoint | None]:
    """The advice without its table, and the best that is on disk."""
    lines, keep = _choice(run, best)
    if doubt := contradiction(run):
        lines.insert(1, f"The summary's {doubt.removeprefix('its ')}.")
    urgent = []
    if failure := run.failure:
        which = f"is {name_of(good)}" if (good := last_good(run)) else "is not on disk"
        when = f"before the {failure.what} at step {failure.step:,}"
        urgent.append(f"The last good checkpoint {when} {which}.")
    resumed = to_resume_from(run) if run.status in ("failed", "stopped") else None
    if resumed and resumed.resume_form:
        urgent.append(f"{TO_RESUME} {resume_argument(resumed)}")
    return (urgent + lines if urgent_first else lines + urgent), keep


def advise(run: Run, best: Best | None) -> Advice:
    lines, keep = in_words(run, best)
    failure, usable, good = run.failure, run.usable_checkpoints, last_good(run)
    checkpoints = list(run.checkpoints)
    if best and best.checkpoint and best.checkpoint not in checkpoints:
        checkpoints = sorted([*checkpoints, best.checkpoint], key=lambda c: c.step)
    ranks = ranks_of(run, best)
    rotated, rows = next_rotated(run), []
    for checkpoint in checkpoints:
        value = value_at(run, best.metric, checkpoint) if best else None
        behind = None
        if best and best.value and value is not None and math.isfinite(value):
            behind = abs(value - best.value) / abs(best.value)
        notes = {
            "best": best is not None and best.checkpoint == checkpoint and checkpoint.complete,
            "best on disk": best is not None
            and keep == checkpoint != best.checkpoint
            and checkpoint.path in ranks,
            "last good": good == checkpoint,
            f"after the {failure and failure.what}": failure is not None
            and checkpoint.step >= failure.step
            and not checkpoint.stale,
            "rotates next": checkpoint == rotated,
            "earlier job": checkpoint.stale,
        }
        said = tuple(note for note, holds in notes.items() if holds)
        rank = ranks.get(checkpoint.path)
        rows.append(Row(checkpoint, value, rank, behind, _state(run, checkpoint), said))
    if good and failure and (keep is None or keep.step >= failure.step):
        keep = good
    return Advice(rows, lines, keep or next(reversed(usable), None))


def _state(run: Run, checkpoint: Checkpoint) -> str:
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


def _choice(run: Run, best: Best | None) -> tuple[list[str], Checkpoint | None]:
    if best is None:
        return _without_a_best(run), None
    saved = best.checkpoint if best.checkpoint and not best.checkpoint.is_torn else None
    is_usable = saved is not None and saved.exists and saved.complete
    keep = saved if is_usable else best_on_disk(run, best)
    if saved and (is_usable or not run.usable_checkpoints):
        lack = ", whose weights are not here" if saved.exists else ", not on disk here"
        lines = [f"Best: {name_of(saved)}{'' if is_usable else lack}; {describe(best)}."]
    else:
        lines = [f"Best: {describe(best)}.", _absence(run, best, keep)]
    if not run.is_evaluation(best.metric) and run.kind_of(best.metric) == Kind.TRAIN_LOSS:
        lines.append("This is a training loss: it shows fit to the training data, not quality.")
    if keep and keep.guess:
        lines.append(f"It is only a guess that this job saved {name_of(keep)} at that step.")
    if best.is_guess:
        lines.append(f"That lower is better is a guess: if not, give --best {best.metric}:max.")
    if run.training is Training.REINFORCEMENT and run.is_loss(best.metric):
        lines.append("In reinforcement learning loss says little: choose by reward instead.")
    return [line for line in lines + _dissent(run, best) if line], keep or saved


def _without_a_best(run: Run) -> list[str]:
    usable = run.usable_checkpoints
    latest = f"The latest checkpoint is {name_of(usable[-1])}." if usable else _none_usable(run)
    if run.training is Training.DIFFUSION:
        return ["A diffusion loss says little of quality: choose by the samples.", latest]
    if unsure := next((name for name in criteria(run) if _has_no_direction(run, name)), None):
        return [f"To choose by {unsure}, give --best {unsure}:min or :max.", latest]
    return ["No evaluation to choose by.", latest]


def _has_no_direction(run: Run, name: str) -> bool:
    return run.is_evaluation(name) and known_direction(run, name) is None


def _none_usable(run: Run) -> str:
    if any(c.exists for c in run.checkpoints):
        return "This job has no complete checkpoint."
    return "No checkpoint was found."


def _fate(run: Run, best: Best) -> str:
    if best.checkpoint and best.checkpoint.integrity is Integrity.HOLLOW:
        return "That step's weights are gone"
    if best.checkpoint and best.checkpoint.is_torn:
        return f"That step's save is {_state(run, best.checkpoint)}"
    if not was_saved(run, best):
        return "That step was never saved"
    # Only a later save rotates one away.
    if best.step < run.usable_checkpoints[-1].step:
        return "That step has been rotated away"
    if not run.ended:
        return "That step is not saved yet"
    return f"That step {'is no longer on disk' if best.checkpoint else 'was never saved'}"


def _absence(run: Run, best: Best, keep: Checkpoint | None) -> str:
    if not run.usable_checkpoints:
        return "" if is_summary(run) else _none_usable(run)
    if keep is None:
        lacks = "has a score" if _contenders(run, best) else "is from before the failure"
        return f"{_fate(run, best)}, and no checkpoint on disk {lacks}."
    value = number(value_at(run, best.metric, keep))
    return f"{_fate(run, best)}; the best on disk is {name_of(keep)} ({value})."


def _dissent(run: Run, best: Best) -> list[str]:
    if (other := second_opinion(run, best)) is None:
        return []
    which = f": {name_of(other.checkpoint)}" if other.checkpoint else ""
    return [f"Metrics disagree: {describe(other)}{which}."]


def second_opinion(run: Run, best: Best) -> Best | None:
    """Of the first other metric that would choose otherwise."""
    scores = [name for name in criteria(run) if run.is_score(name) and name != best.metric]
    # These losses are not what the run is after, and a lone test compares no checkpoints.
    loss_counts = run.training is not Training.REINFORCEMENT and best.metric != run.roles.fitness
    for name in scores[:_MOST_DISSENTERS]:
        if len(run.series[name]) > 1 and (loss_counts or not run.is_loss(name)):
            other = best_by(run, Criterion(name, direction_of(run, name)))
            if other and other.step != best.step and run.series[name].at(best.step) != other.value:
                return other
    return None
