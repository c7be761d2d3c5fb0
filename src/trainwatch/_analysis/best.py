"""A run's best point, and the metric that decides it."""

from __future__ import annotations

import math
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


class Criterion(NamedTuple):
    metric: str
    direction: Direction | None = None

    @classmethod
    def parse(cls, text: str) -> Criterion:
        name, _, suffix = text.rpartition(":")
        if name and suffix in ("min", "max"):
            return cls(name, "min" if suffix == "min" else "max")
        if name or not suffix.strip():
            raise ValueError(f"{text!r} is not METRIC, METRIC:min or METRIC:max")
        return cls(text)


def criterion_for(run: Run, default: Criterion | None) -> Criterion | None:
    """Returns what the user wants this run's best chosen by. Its own correction comes first."""
    return Criterion.parse(run.corrections.best) if run.corrections.best else default


def direction_guess(run: Run) -> Problem | None:
    """Returns the problem to report if the run's best point rests on a guessed direction."""
    if run.best is None or not run.best.is_guess:
        return None
    metric = run.best.metric
    assumed, other = ("lower", "max") if run.best.direction == "min" else ("higher", "min")
    cause = f"{assumed} {metric} is taken to be better, although its name does not say so"
    hint = f"--best {shlex.quote(f'{metric}:{other}')}"
    return Problem(str(run.path), cause, ProblemKind.GUESS, hint=hint)


def is_summary(run: Run) -> bool:
    return any(source.traits.scores_checkpoints for source in run.sources)


def known_direction(run: Run, name: str) -> Direction | None:
    if given := run.given_direction(name):
        return given
    if _is_configured(run, name):
        return run.plan.best_direction
    return "max" if name in (run.roles.reward, run.roles.eval_reward) else metrics.direction(name)


def direction_of(run: Run, name: str) -> Direction:
    return known_direction(run, name) or "min"


def as_judged(run: Run, series: Series) -> Series:
    """One batch's reward is mostly luck."""
    return series.smoothed if series.name == run.roles.reward else series


def extreme(series: Series, direction: Direction) -> Point | None:
    return series.extremes.lowest if direction == "min" else series.extremes.highest


def series_for(run: Run, criterion: Criterion) -> Series | None:
    """`accuracy` may stand for `eval_accuracy`."""
    return run.find(criterion.metric) or run.find(f"eval_{criterion.metric}")


def best_by(run: Run, criterion: Criterion) -> Best | None:
    series = series_for(run, criterion)
    if series is None:
        return None
    if series.name in run.false_zeros:
        series = Series(series.name, series.steps, np.where(series.values, series.values, np.nan))
    direction = criterion.direction or direction_of(run, series.name)
    judged = as_judged(run, series)
    smoothing = 1 if judged is series else series.smoothing
    saved = None if judged is series else _at_saves(run, judged)
    point = extreme(saved or judged, direction)
    if point is None:
        return None
    is_guess = not (criterion.direction or known_direction(run, series.name))
    return _best(run, series.name, direction, point)._replace(
        is_guess=is_guess,
        smoothing=smoothing,
        among_checkpoints=saved is not None,
        is_direction_given=bool(criterion.direction) or _is_direction_given(run, series.name),
    )


def _at_saves(run: Run, series: Series) -> Series | None:
    """Between saves, a curve of training has no weights to its name."""
    saves = run.usable_checkpoints or run.finished_checkpoints
    values = {c.step: p.value for c in saves if (p := series.latest(c.step))}
    return (
        Series(series.name, np.array(list(values)), np.array(list(values.values())))
        if values
        else None
    )


def best_of(run: Run, wanted: Criterion | None) -> Best | None:
    if wanted and (best := best_by(run, wanted)):
        return best._replace(is_asked_for=True)
    if is_summary(run):
        return best_by(run, Criterion(run.roles.eval_loss or "loss", "min"))
    best = _as_recorded(run, run.recorded_best) if run.recorded_best else None
    if best is None and (configured := _configured(run)):
        best = best_by(run, Criterion(configured))
    # Trainer falls back on the loss, which says nothing of a policy.
    if best and not (run.training is Training.REINFORCEMENT and run.is_loss(best.metric)):
        return best
    return best_by(run, Criterion(run.selection_metric)) if run.selection_metric else best


def contradiction(run: Run) -> str | None:
    """Where a checkpoint summary's own choice is not the lowest in its list."""
    recorded, loss = run.recorded_best, run.get("loss")
    lowest = loss.extremes.lowest if loss else None
    if not (is_summary(run) and recorded and loss and lowest):
        return None
    listed = None if recorded.step is None else loss.at(recorded.step)
    claimed = listed if recorded.value is None else recorded.value
    if (
        listed == lowest.value
        and claimed is not None
        and math.isclose(claimed, listed, rel_tol=1e-3)
    ):
        return None
    where = "an epoch not listed" if recorded.step is None else f"step {recorded.step:,}"
    return (
        f"its recorded best ({number(claimed)} at {where}) contradicts its list, "
        f"whose lowest loss is {number(lowest.value)} at step {lowest.step:,}"
    )


def checkpoint_at(run: Run, step: int) -> Checkpoint | None:
    """A complete one comes first, and `last` comes last since it is written over.

    Of several that are alike, the newest is the likeliest to be the log's.
    """

    def rank(saved: Checkpoint) -> tuple[bool, bool, bool, float]:
        age = -(saved.modified or 0.0)
        return not saved.complete, saved.label == "last", saved.label != "best", age

    return min(
        (c for c in run.checkpoints if c.step == step and not c.stale), key=rank, default=None
    )


def _best(run: Run, metric: str, direction: Direction, point: Point) -> Best:
    saved = checkpoint_at(run, point.step)
    recorded = run.recorded_best
    if saved is None and recorded and recorded.path and recorded.step == point.step:
        saved = Checkpoint(recorded.path, point.step)
    return Best(metric, direction, point.value, point.step, run.epoch_at(point.step), saved)


def _configured(run: Run) -> str | None:
    return next((name for name in run.plan.best_metrics if name in run.series), None)


def _is_configured(run: Run, name: str) -> bool:
    """Whether the job's settings give this metric a direction."""
    return run.plan.best_direction is not None and name == _configured(run)


def _is_direction_given(run: Run, name: str) -> bool:
    return run.given_direction(name) is not None or _is_configured(run, name)


def _as_recorded(run: Run, recorded: RecordedBest) -> Best | None:
    """A state has the best value, but not its metric or direction. The history tells both."""
    if recorded.value is None or not math.isfinite(recorded.value):
        return None
    names = [name for name in run.metric_names if run.is_evaluation(name)]
    found = []
    for name in dict.fromkeys(filter(None, [_configured(run), *names])):
        series = run.series[name]
        values = series.values[: series.count_before(recorded.as_of + 1)]
        # JSON Lines and event files may hold the value with fewer digits.
        margin = abs(recorded.value) * 1e-6 + 1e-8
        hits = np.flatnonzero(
            (values >= recorded.value - margin) & (values <= recorded.value + margin)
        )
        if len(hits):
            at_step = [hit for hit in hits.tolist() if series.steps[hit] == recorded.step]
            found.append((not at_step, series, values, (at_step or hits.tolist())[0]))
    if not found:
        return None
    _, series, values, index = min(found, key=lambda match: match[0])
    point, direction = series.point(index), direction_of(run, series.name)
    lowest, highest = (point.value == bound(values) for bound in (np.nanmin, np.nanmax))
    if lowest != highest:
        direction = "min" if lowest else "max"
    # Evaluations since the last save may have done better still.
    top = extreme(series, direction)
    newer = top is not None and top.step > recorded.as_of
    best = _best(run, series.name, direction, top if top and newer else point)
    return best._replace(
        is_direction_given=lowest != highest or _is_direction_given(run, series.name)
    )
