"""Finds a run's best point, and decides which metric and direction define it.

The user's choice comes first, then the trainer's, and then what this kind of training is usually
judged by. "The best checkpoint" in docs/verdict.md gives the order in full.
"""

from __future__ import annotations

import math
import os
import shlex
from typing import NamedTuple

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.checkpoint import Checkpoint
from trainwatch._model.metrics import Direction
from trainwatch._model.problem import Problem, ProblemKind
from trainwatch._model.run import Best, RecordedBest, Run
from trainwatch._model.series import Point, Series
from trainwatch._model.training import Training
from trainwatch._text.formatting import number

_LEAST_EVALUATIONS = 3


class Criterion(NamedTuple):
    """A metric to choose the best point by. Without a direction, that is inferred."""

    metric: str
    direction: Direction | None = None

    @classmethod
    def parse(cls, text: str) -> Criterion:
        """Reads the argument of --best. Raises ValueError, with a message for the user."""
        name, _, suffix = text.rpartition(":")
        if name and suffix in ("min", "max"):
            return cls(name, "min" if suffix == "min" else "max")
        if name or not suffix.strip():
            raise ValueError(f"{text!r} is not METRIC, METRIC:min or METRIC:max")
        return cls(text)


def criterion_for(run: Run, default: Criterion | None) -> Criterion | None:
    """Returns what the user wants this run's best chosen by. Its own correction comes first."""
    return Criterion.parse(run.corrections.best) if run.corrections.best else default


def series_for(run: Run, criterion: Criterion) -> Series | None:
    """Returns the series that a criterion names. `accuracy` may stand for `eval_accuracy`."""
    return run.find(criterion.metric) or run.find(f"eval_{criterion.metric}")


# Whether lower or higher is better


def known_direction(run: Run, name: str) -> Direction | None:
    """Returns a metric's direction, if the user, the trainer, its role or its name tells it."""
    if given := _given_direction(run, name):
        return given
    roles = run.roles
    if name in (roles.reward, roles.eval_reward, roles.probe):
        return "max"
    if name in (roles.reconstruction, roles.eval_reconstruction):
        return "min"
    return metrics.direction(name)


def direction_of(run: Run, name: str) -> Direction:
    """Returns a metric's direction, and guesses that lower is better where it is unknown."""
    return known_direction(run, name) or "min"


def guess_behind_best(run: Run) -> Problem | None:
    """Returns the problem to report if the best point's metric or direction is a guess."""
    if run.best is None or not (run.best.is_guess or run.best.is_presumed):
        return None
    metric = run.best.metric
    if run.best.is_presumed:
        cause = f"{metric} chooses the best, although its name does not say that it is validation"
        hint = "--best " + shlex.quote(metric)
        return Problem(str(run.path), cause, ProblemKind.GUESS, hint=hint)
    assumed, other = ("lower", "max") if run.best.direction == "min" else ("higher", "min")
    cause = f"{assumed} {metric} is taken to be better, although its name does not say so"
    hint = "--best " + shlex.quote(f"{metric}:{other}")
    return Problem(str(run.path), cause, ProblemKind.GUESS, hint=hint)


def _given_direction(run: Run, name: str) -> Direction | None:
    """Returns the direction that follows from a role the user gave, or from the job's settings."""
    if by_role := run.given_direction(name):
        return by_role
    return run.plan.best_direction if name == _configured_metric(run) else None


def _configured_metric(run: Run) -> str | None:
    """Returns the metric that the job's settings choose the best checkpoint by."""
    return next((name for name in run.plan.best_metrics if name in run.series), None)


# The best point


def best_of(run: Run, wanted: Criterion | None) -> Best | None:
    """Returns the best point by the wanted metric, or by the run's own if it lacks that one."""
    if wanted and (best := best_by(run, wanted)):
        return best._replace(is_asked_for=True)
    if run.study_metric:
        return best_by(run, Criterion(run.study_metric))
    if is_summary(run):
        return best_by(run, Criterion(run.selection_metric or run.roles.loss or "loss"))
    best = _as_recorded(run, run.recorded_best) if run.recorded_best else None
    if best is None and (configured := _configured_metric(run)):
        best = best_by(run, Criterion(configured))
    # Trainer falls back on the loss, which says nothing about a policy.
    if best and not (run.training is Training.REINFORCEMENT and run.is_loss(best.metric)):
        return best
    metric = run.selection_metric
    if metric is None and best is None:
        return _by_a_presumed_score(run) or _by_an_unknown_score(run)
    metric = _named_by_its_best_file(run) or metric
    if metric and not _is_baseline(run, metric):
        best = best_by(run, Criterion(metric))
    is_kept = best is None or best.checkpoint is not None
    return best if is_kept else _by_the_score_in_names(run) or best


def _named_by_its_best_file(run: Run) -> str | None:
    """Returns the score that a file such as `best_cer.pth` names, if no other is called best."""
    timely = (one for one in run.usable_checkpoints if not one.is_untimely)
    bests = [one for one in timely if one.label == "best"]
    if len(bests) != 1 or run.is_criterion_sure or run.given_role(run.objective or ""):
        return None
    curve = run.curve_named_in(os.path.basename(bests[0].path))
    return curve.name if curve and run.is_score(curve.name) else None


def _by_the_score_in_names(run: Run) -> Best | None:
    """Returns the best by the score in the checkpoints' names, if that one has been kept.

    A job that keeps only its best few has then chosen them by that score.
    """
    named = [one for one in run.usable_checkpoints if len(one.named_scores) == 1]
    if not named or run.is_criterion_sure:
        return None
    metric = run.metric_with([one.step for one in named], [one.named_scores[0][1] for one in named])
    best = best_by(run, Criterion(metric)) if metric and run.is_score(metric) else None
    return best if best and best.checkpoint else None


def _by_a_presumed_score(run: Run) -> Best | None:
    """Returns the best by a score that names no split, but is logged as an evaluation would be.

    Either the loss says that it is of training while the score does not, or the score is logged far
    less often. It must then not come with a loss of its own, which would be an epoch's mean.
    """
    lengths = {len(curve) for name, curve in run.series.items() if run.is_loss(name)}
    is_training_named = metrics.names_a_split(run.roles.loss or "") and run.roles.reward is None
    # Lightning's `acc_step` is of one batch, and its `acc_epoch` of them all.
    for name in sorted(run.metric_names, key=lambda name: name.endswith("_step")):
        count = len(run.series[name])
        if run.kind_of(name) is not metrics.Kind.TASK or metrics.names_a_split(name) or count < 2:
            continue
        is_apart = count not in lengths and count <= max(lengths, default=0) / 2
        # A GAN's losses say nothing of its quality, so such a score is all that it has.
        is_apart |= run.training is Training.ADVERSARIAL
        if is_training_named or (is_apart and metrics.needs_a_pass(name)):
            best = best_by(run, Criterion(name))
            return best and best._replace(is_presumed=True)
    return None


def _by_an_unknown_score(run: Run) -> Best | None:
    """Returns the best by its only evaluation, which is taken to have improved since its start."""
    names = [
        name
        for name in run.metric_names
        if run.is_evaluation(name) and run.kind_of(name) is metrics.Kind.OTHER
        if name not in run.derived and len(run.series[name]) >= _LEAST_EVALUATIONS
    ]
    if len(names) != 1 or run.training is not Training.SUPERVISED:
        return None
    curve = run.series[names[0]]
    first, second = curve.values[:2].tolist()
    usual = np.sort(curve.values[1:])[(len(curve) - 1) // 2]
    has_fallen, has_risen = max(second, usual) < first, min(second, usual) > first
    if not (has_fallen or has_risen):
        return None
    best = best_by(run, Criterion(curve.name, "min" if has_fallen else "max"))
    return best and best._replace(is_guess=True, is_direction_given=False)


def _is_baseline(run: Run, metric: str) -> bool:
    """Whether a metric was measured only before training, and so says nothing of it."""
    series, curve = run.get(metric), run.training_curve
    return bool(series and curve and series.last.step == 0 < curve.last.step)


def best_by(run: Run, criterion: Criterion) -> Best | None:
    """Returns the best point by one metric, or None if the run has no finite value of it."""
    series = series_for(run, criterion)
    if series is None:
        return None
    name = series.name
    if name in run.false_zeros:
        series = Series(name, series.steps, np.where(series.values == 0, np.nan, series.values))
    compared = smoothed_if_reward(run, series)
    is_smoothed = compared is not series
    at_checkpoints = _at_checkpoints(run, compared) if is_smoothed else None
    direction = criterion.direction or direction_of(run, name)
    point = best_point(run, at_checkpoints or compared, direction)
    if point is None:
        return None
    return _best_at(run, name, direction, point)._replace(
        is_guess=not (criterion.direction or known_direction(run, name)),
        smoothing=series.smoothing if is_smoothed else 1,
        among_checkpoints=at_checkpoints is not None,
        is_direction_given=bool(criterion.direction or _given_direction(run, name)),
    )


def smoothed_if_reward(run: Run, series: Series) -> Series:
    """Returns the values to compare. One batch's reward is mostly luck, so that is smoothed."""
    return series.smoothed if series.name == run.roles.reward else series


def best_point(run: Run, series: Series, direction: Direction) -> Point | None:
    """Returns a curve's finite extreme. A complete trial counts by the value that it returned."""
    objective = run.trial.objective(series.name) if run.trial else None
    if objective is None or objective.value is None:
        return series.extremes.best(direction)
    if not math.isfinite(objective.value):
        return None
    reached = series.steps[series.values == objective.value]
    return Point(int(reached[-1]) if len(reached) else series.last.step, objective.value)


def _at_checkpoints(run: Run, series: Series) -> Series | None:
    """Samples a training curve at the checkpoints, since no other step's weights can be had."""
    values = {}
    for checkpoint in run.usable_checkpoints or run.finished_checkpoints:
        if point := series.latest(checkpoint.step):
            values[checkpoint.step] = point.value
    if not values:
        return None
    return Series(series.name, np.array(list(values)), np.array(list(values.values())))


def _best_at(run: Run, metric: str, direction: Direction, point: Point) -> Best:
    checkpoint, recorded = _checkpoint_at(run, point.step), run.recorded_best
    if checkpoint is None and recorded and recorded.path and recorded.step == point.step:
        checkpoint = Checkpoint(recorded.path, point.step)
    return Best(metric, direction, point.value, point.step, run.epoch_at(point.step), checkpoint)


def _checkpoint_at(run: Run, step: int) -> Checkpoint | None:
    """Picks one of a step's checkpoints.

    A complete one is preferred. `last` is avoided, since it gets overwritten, and so is a guess.
    Among equals, the newest is the most likely to belong to this log.
    """

    def rank(one: Checkpoint) -> tuple[object, ...]:
        is_last, is_guess = one.label == "last", one.guess is not None
        return not one.complete, is_last, is_guess, one.label != "best", -(one.modified or 0.0)

    candidates = [one for one in run.checkpoints if one.step == step and not one.stale]
    return min(candidates, key=rank, default=None)


# What the trainer recorded


def _as_recorded(run: Run, recorded: RecordedBest) -> Best | None:
    """A trainer's state has the best value, but not its metric or direction. The history does."""
    found = _find_recorded_point(run, recorded)
    if found is None:
        return None
    series, point = found
    known_then = series.values[: series.count_before(recorded.as_of + 1)]
    is_lowest = point.value == np.nanmin(known_then)
    is_highest = point.value == np.nanmax(known_then)
    history_tells = bool(is_lowest != is_highest)
    direction = direction_of(run, series.name)
    if history_tells:
        direction = "min" if is_lowest else "max"
    # An evaluation since the state was written may have done better still.
    overall = series.extremes.best(direction)
    if overall and overall.step > recorded.as_of:
        point = overall
    is_given = history_tells or _given_direction(run, series.name) is not None
    return _best_at(run, series.name, direction, point)._replace(is_direction_given=is_given)


def _find_recorded_point(run: Run, recorded: RecordedBest) -> tuple[Series, Point] | None:
    """Searches the evaluations for the recorded value, preferably at the recorded step."""
    if recorded.value is None or not math.isfinite(recorded.value):
        return None
    # JSON Lines and event files may hold the value with fewer digits.
    tolerance = abs(recorded.value) * 1e-6 + 1e-8
    low, high = recorded.value - tolerance, recorded.value + tolerance
    names = [_configured_metric(run), *filter(run.is_evaluation, run.metric_names)]
    first_match = None
    for name in dict.fromkeys(filter(None, names)):
        series = run.series[name]
        values = series.values[: series.count_before(recorded.as_of + 1)]
        for index in np.flatnonzero((values >= low) & (values <= high)).tolist():
            if series.steps[index] == recorded.step:
                return series, series.point(index)
            if first_match is None:
                first_match = series, series.point(index)
    return first_match


def is_summary(run: Run) -> bool:
    """Whether a log lists each checkpoint with its loss, as a checkpoint summary does."""
    return any(source.traits.scores_checkpoints for source in run.sources)


def contradiction(run: Run) -> str | None:
    """Describes the conflict, if a checkpoint summary's own choice is not its lowest loss."""
    recorded, loss = run.recorded_best, run.get("loss")
    lowest = loss.extremes.lowest if loss else None
    if not (is_summary(run) and recorded and loss and lowest):
        return None
    listed = None if recorded.step is None else loss.at(recorded.step)
    claimed = listed if recorded.value is None else recorded.value
    is_right_value = claimed is not None and math.isclose(claimed, lowest.value, rel_tol=1e-3)
    if listed == lowest.value and is_right_value:
        return None
    where = "an epoch not listed" if recorded.step is None else f"step {recorded.step:,}"
    return (
        f"its recorded best ({number(claimed)} at {where}) contradicts its list, "
        f"whose lowest loss is {number(lowest.value)} at step {lowest.step:,}"
    )
