"""Which checkpoints an evaluation has scored, and which any metric would choose."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from trainwatch._analysis import advisor
from trainwatch._model import metrics
from trainwatch._model.checkpoint import Checkpoint, Ground, Integrity, Reason
from trainwatch._model.metrics import Direction, Kind
from trainwatch._model.run import Best, Run
from trainwatch._model.series import Floats, Series

_KINDS_OF_RESULTS = (Kind.TRAIN_LOSS, Kind.EVAL_LOSS, Kind.TASK, Kind.OTHER)
_BOTH_ENDS: tuple[Direction, ...] = ("min", "max")
# A metric that is logged this many times as often as the evaluations is one of training.
_FAR_DENSER = 2


def evaluations_of(run: Run) -> list[Series]:
    """Every metric that someone might choose a checkpoint by.

    That includes a plain `fid` or `ood_loss`, if it is logged about as seldom as the evaluations.
    """
    main = run.get(run.best.metric if run.best else None)
    most_points = _FAR_DENSER * len(main) if main else 0
    found = []
    for name, curve in run.series.items():
        if not _is_a_result(run, name) or curve is run.training_curve:
            continue
        has_other_role = (
            run.kind_of(name) is Kind.OTHER and name in run.roles and not run.given_direction(name)
        )
        is_unmarked = not (metrics.names_a_split(name) or has_other_role)
        may_evaluate = run.is_evaluation(name) or (is_unmarked and len(curve) <= most_points)
        if may_evaluate and not metrics.is_off_axis(name) and not curve.is_constant:
            found.append(curve)
    return found


def _is_a_result(run: Run, name: str) -> bool:
    """`eval_runtime` is about the evaluation itself, but `val_time_to_goal` is not."""
    if run.kind_of(name) is Kind.BOOKKEEPING and run.is_evaluation(name):
        return metrics.kind(metrics.words_of(name)[-1]) is not Kind.BOOKKEEPING
    return run.kind_of(name) in _KINDS_OF_RESULTS


def lack_of_score(run: Run, saved: Checkpoint) -> Ground | None:
    """None if the run's best metric was logged at its step, or closely on both sides of it."""
    if saved.other_step is not None and (lack := lack_of_score(run, _at_its_other_step(saved))):
        return lack
    curve = run.get(run.best.metric if run.best else None)
    if curve is not None and curve.at(saved.step) is not None:
        return Ground(Reason.UNSCORED) if _has_two_scores(run, curve, saved) else None
    if curve is None or not curve.first.step < saved.step < curve.last.step:
        return Ground(Reason.UNSCORED)
    after = curve.count_before(saved.step)
    gap = curve.steps[after] - curve.steps[after - 1]
    # One evaluation before training and one after it say nothing of the steps between.
    return None if 2 * gap <= (run.step or 0) else Ground(Reason.UNSCORED)


def _has_two_scores(run: Run, curve: Series, saved: Checkpoint) -> bool:
    """In a table with no steps, the rows for two data sets are two steps of one epoch."""
    if not (saved.is_estimated and run.is_evaluation(curve.name)):
        return False
    before = saved.step - 1
    is_other = curve.at(before) not in (None, curve.at(saved.step))
    return is_other and saved.epoch is not None and run.epoch_at(before) == saved.epoch


def chosen_by_any_metric(
    run: Run, series: Sequence[Checkpoint]
) -> Iterator[tuple[Checkpoint, Ground]]:
    """Those of a series that are the best by some metric, or may be."""
    # The best may be from after a failure, may not be whole, or may lack its optimizer. So the
    # best of those that have no such flaw stays too.
    sound = [saved for saved in series if not run.failure or saved.step < run.failure.step]
    whole = [saved for saved in series if saved.integrity is Integrity.WHOLE]
    resumable = [saved for saved in series if saved.resumable is not False]
    flawless = (subset for subset in (sound, whole, resumable) if 0 < len(subset) < len(series))
    subsets = [series, *flawless]
    if any(saved.other_step is not None for saved in series):
        subsets += [sorted(map(_at_its_other_step, f), key=lambda c: c.step) for f in subsets]
    curves = evaluations_of(run)
    for subset in subsets:
        if run.best:
            yield from _by_the_best_metric(run, run.best, subset)
        for curve in curves:
            is_main = run.best is not None and curve.name == run.best.metric
            for direction in () if is_main else _ends_of(run, curve.name):
                yield from _by_evaluation(curve, direction, subset, is_main=False)
        yield from _by_scores_in_names(run, subset)


def _at_its_other_step(saved: Checkpoint) -> Checkpoint:
    step = saved.step if saved.other_step is None else saved.other_step
    return saved._replace(step=step, other_step=None)


def _ends_of(run: Run, metric: str) -> tuple[Direction, ...]:
    direction = run.given_direction(metric) or metrics.certain_direction(metric)
    return (direction,) if direction else _BOTH_ENDS


def _by_the_best_metric(
    run: Run, best: Best, saves: Sequence[Checkpoint]
) -> Iterator[tuple[Checkpoint, Ground]]:
    curve = run.series[best.metric]
    ends = (
        (best.direction,)
        if best.is_direction_given
        else (best.direction, *_ends_of(run, best.metric))
    )
    for direction in dict.fromkeys(ends):
        if curve is not run.training_curve:
            yield from _by_evaluation(curve, direction, saves, is_main=True)
        if not run.is_evaluation(best.metric):
            found = (advisor.value_at(run, best.metric, saved) for saved in saves)
            values = np.array([math.nan if value is None else value for value in found])
            ground = Ground(Reason.BEST_BY_OTHER_METRIC, best.metric)
            yield from ((saves[index], ground) for index in _best_of(values, direction))


def _by_evaluation(
    curve: Series, direction: Direction, saves: Sequence[Checkpoint], is_main: bool
) -> Iterator[tuple[Checkpoint, Ground]]:
    """All that tie for the best score. Where the best step has no save, those beside it too."""
    steps = np.array([saved.step for saved in saves])
    after = np.minimum(curve.steps.searchsorted(steps), len(curve) - 1)
    is_scored = curve.steps[after] == steps
    scores = np.where(is_scored, curve.values[after], np.nan)
    for index in _best_of(scores, direction):
        yield saves[index], Ground(Reason.BEST_BY_OTHER_METRIC, curve.name)
    if len(curve) == 1 and not is_main:
        return  # A lone test compares no checkpoints.
    # One with no score may be as good as the better of the evaluations on its two sides.
    better = np.fmin if direction == "min" else np.fmax
    is_between = ~is_scored & (curve.first.step < steps) & (steps < curve.last.step)
    best_cases = np.where(is_between, better(curve.values[after - 1], curve.values[after]), scores)
    beside = _best_of(best_cases, direction)
    beside = [] if is_scored[beside].any() else beside
    best_steps = curve.steps[_best_of(curve.values, direction)]
    if len(best_steps) and not np.isin(best_steps, steps).any():
        before = int(steps.searchsorted(best_steps[0]))
        beside += [index for index in (before - 1, before) if 0 <= index < len(saves)]
    for index in beside:
        if not is_scored[index]:
            yield saves[index], Ground(Reason.BESIDE_BEST, "" if is_main else curve.name)


def _by_scores_in_names(
    run: Run, saves: Sequence[Checkpoint]
) -> Iterator[tuple[Checkpoint, Ground]]:
    """A name such as `epoch=3-val_f1=0.81.ckpt` may hold a metric that no log has."""
    for place, (metric, _) in enumerate(saves[0].named_scores):
        if all(len(saved.named_scores) > place for saved in saves):
            values = np.array([saved.named_scores[place][1] for saved in saves])
            metric = metric or run.metric_with([c.step for c in saves], values.tolist()) or ""
            ground = Ground(Reason.BEST_BY_OTHER_METRIC, metric or "the score in its name")
            for direction in _ends_of(run, metric):
                yield from ((saves[index], ground) for index in _best_of(values, direction))


def _best_of(values: Floats, direction: Direction) -> list[int]:
    """The indexes of all that tie for the best finite value."""
    finite = values[np.isfinite(values)]
    if not len(finite):
        return []
    best = finite.min() if direction == "min" else finite.max()
    return [int(index) for index in np.flatnonzero(values == best)]
