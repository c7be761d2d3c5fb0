"""A contender is what takes one place in a ranking: a single run, or a group of seeds.

Runs log at different steps and have come different distances. This module gives each contender a
score at any position that it has reached, so that `ranking` can compare two of them fairly.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from operator import sub
from typing import NamedTuple

import numpy as np

from trainwatch._analysis.best import best_point, is_summary, smoothed_if_reward
from trainwatch._analysis.compare import series_of
from trainwatch._analysis.groups import are_seeds
from trainwatch._model.axis import BY_STEP, STEP, Mapping, mapping_for
from trainwatch._model.metrics import Direction, is_test
from trainwatch._model.run import Run
from trainwatch._model.series import Point, Series, all_steps
from trainwatch._model.status import StatusReason

# A value is one batch's luck if it is this many times further from the last than is usual.
_LUCKY = 6
_LEAST_TO_TELL_LUCK = 6
# A run has done all that it planned if it is this close to its total.
_NEARLY_ALL = 0.97


class Score(NamedTuple):
    """The mean of a contender's values, and their sample standard deviation if it has several."""

    mean: float
    deviation: float | None = None

    @classmethod
    def of(cls, values: Sequence[float]) -> Score:
        mean = sum(values) / len(values) if values else math.nan
        if len(values) < 2 or not math.isfinite(mean):
            return cls(mean)
        # Unlike a sum of squares, hypot does not overflow on the values of a diverged run.
        distance = math.hypot(*(value - mean for value in values))
        return cls(mean, distance / math.sqrt(len(values) - 1))


def level(series: Series, step: float, is_evaluation: bool) -> float:
    """Returns a curve's value at any step, or NaN outside the steps that it spans.

    An evaluation is interpolated. A training metric is noisy, so it is the mean of the last 5% of
    its records up to that step, and of at most 20.
    """
    count = series.count_before(math.floor(step) + 1)
    if not count or step > series.steps[-1]:
        return math.nan
    width = 1 if is_evaluation else min(count // 20, 20)
    if width > 1:
        return float(sum(series.values[count - width : count].tolist()) / width)

    def value(index: int) -> float:
        if is_evaluation:
            return float(series.values[index])
        return _unless_lucky(series.values[: index + 1][-_LEAST_TO_TELL_LUCK:].tolist())

    before = int(series.steps[count - 1])
    if before == step:
        return value(count - 1)
    share = (step - before) / (int(series.steps[count]) - before)
    return value(count - 1) + (value(count) - value(count - 1)) * share


def _unless_lucky(latest: Sequence[float]) -> float:
    """Returns the last of a few values, or the one before it if the last is a lucky dip."""
    *earlier, value = latest
    if len(latest) < _LEAST_TO_TELL_LUCK or value >= earlier[-1]:
        return value
    usual = max(map(abs, map(sub, earlier[1:], earlier)))
    return earlier[-1] if min(earlier) - value > _LUCKY * usual else value


def steady(run: Run, series: Series) -> Series:
    """Returns the values to take a run's best from. What is measured on one batch is smoothed."""
    main = run.training_curve
    is_of_batches = run.is_loss(series.name) or (main is not None and len(series) >= len(main))
    is_averaged = run.is_evaluation(series.name) or run.logs_by_epoch or is_summary(run)
    if series.name == run.roles.reward or is_averaged or run.trial or not is_of_batches:
        return smoothed_if_reward(run, series)
    if series.smoothing > 1:
        return series.smoothed
    logged = series.values.tolist()
    ends = range(1, len(logged) + 1)
    values = [_unless_lucky(logged[max(end - _LEAST_TO_TELL_LUCK, 0) : end]) for end in ends]
    return Series(series.name, series.steps, np.array(values))


def counted(
    curves: Sequence[tuple[Run, Series | None]], axis: str = STEP
) -> list[tuple[Run, Series]]:
    """Returns the members of a group that count towards its mean.

    A seed counts once it is half as far along as the furthest. Before that it would hold the
    whole group back at its own position. A run that lacks the axis does not count.
    """
    known = [
        (run, series, mapping.position(series.last.step))
        for run, series in curves
        if series and (mapping := mapping_for(run, axis))
    ]
    furthest = max((reach for *_, reach in known), default=0)
    caught_up = [one for one in known if one[2] >= furthest / 2]
    return [(run, series) for run, series, _ in caught_up or known]


def mean_and_range(
    curves: Sequence[Series], mappings: Sequence[Mapping] = ()
) -> tuple[Series, Series, Series] | None:
    """Returns the mean, the lowest and the highest of some curves, over the span they share.

    The results have a point wherever any of the curves has one, so no spike is lost. With each
    curve's mapping, the curves meet at equal positions, and the results are on the first's steps.
    """
    if len(curves) > 1 and any(len(mapping.steps) for mapping in mappings):
        others = zip(curves[1:], mappings[1:], strict=True)
        curves = [curves[0], *(on_steps_of(mappings[0], *other) for other in others)]
    first = max(curve.first.step for curve in curves)
    last = min(curve.last.step for curve in curves)
    steps = all_steps(curves)
    steps = steps[steps.searchsorted(first) : steps.searchsorted(last, "right")]
    if not len(steps):
        return None
    name = curves[0].name
    with np.errstate(all="ignore"):
        values = np.array([np.interp(steps, curve.steps, curve.values) for curve in curves])
        return (
            Series(name, steps, values.mean(axis=0)),
            Series(name, steps, values.min(axis=0)),
            Series(name, steps, values.max(axis=0)),
        )


def on_steps_of(target: Mapping, series: Series, own: Mapping) -> Series:
    """Moves each point to another run's step at the same position. Those that meet are averaged."""
    if all(map(np.array_equal, (target.steps, target.positions), (own.steps, own.positions))):
        return series
    moved = target.to_steps(own.to_positions(series.steps.astype(float)))
    steps = np.rint(moved.clip(-(2**60), 2**60)).astype(np.int64)
    starts = np.append(0, np.flatnonzero(steps[1:] > steps[:-1]) + 1)
    with np.errstate(all="ignore"):
        means = np.add.reduceat(series.values, starts) / np.diff(starts, append=len(steps))
    return Series(series.name, steps[starts], means)


def _only_tests(run: Run) -> bool:
    """Whether a job has only tested a model, as a logger's folder shows after `trainer.test`."""
    scores = [name for name in run.series if run.is_score(name)]
    return run.step == 0 and not run.roles.loss and bool(scores) and all(map(is_test, scores))


def _used_its_budget(run: Run) -> bool:
    """Whether nothing shows that it ended before it had done what it planned."""
    if run.status == "failed" or run.status_reason is StatusReason.EARLY_STOP:
        return False
    return (run.step or 0) + run.stride >= _NEARLY_ALL * (run.max_steps or 0)


def _opposite_direction(
    members: Sequence[tuple[Run, Series]], direction: Direction
) -> Direction | None:
    for run, series in members:
        objective = run.trial.objective(series.name) if run.trial else None
        is_overridden = run.best and run.best.is_asked_for
        if objective and objective.direction != direction and not is_overridden:
            return objective.direction
    return None


class Contender:
    """A run or a group of runs, measured by one quantity along one axis."""

    def __init__(
        self,
        name: str,
        runs: Sequence[Run],
        quantity: str,
        direction: Direction,
        is_group: bool = False,
        axis: str = STEP,
    ) -> None:
        self.name = name
        self.runs = runs
        self.is_group = is_group
        self.axis = axis
        trained = [run for run in runs if not _only_tests(run)]
        # The runs that count towards its scores, each with its curve of the quantity.
        self.members = counted([(run, series_of(run, quantity)) for run in trained], axis)
        # The same curves, each with its mapping to the axis.
        self.curves = [(series, mapping_for(run, axis) or BY_STEP) for run, series in self.members]
        self.has_ended = all(run.ended or run.status == "silent" for run, _ in self.members)
        # The last position that all members have reached, or None if no run has the quantity.
        self.reach = min((on.position(one.last.step) for one, on in self.curves), default=None)
        # It is a trial that ended without a result that its study would accept.
        self.is_ruled_out = self.has_ended and all(r.trial and not r.trial.may_win for r in runs)
        # Set if its study optimises this quantity the other way, and so means something else by it.
        self.opposite_direction = _opposite_direction(self.members, direction)
        self._direction = direction
        self._scores: dict[float, Score] = {}

    @cached_property
    def is_of_seeds(self) -> bool:
        """Whether its members differ only in their seed, so that their deviation is chance."""
        return self.is_group and are_seeds([run for run, _ in self.members])

    @cached_property
    def used_its_budget(self) -> bool:
        """Whether it ended where it was meant to, and not by a failure or an early stop."""
        return self.has_ended and all(_used_its_budget(run) for run, _ in self.members)

    def at(self, position: float) -> Score:
        if position not in self._scores:
            values = [
                level(series, mapping.step(position), run.is_evaluation(series.name))
                for (run, series), (_, mapping) in zip(self.members, self.curves, strict=True)
            ]
            self._scores[position] = Score.of(values)
        return self._scores[position]

    def spans(self, position: float) -> bool:
        """Whether every member has a value at this position."""
        return self.reach is not None and self._start <= position <= self.reach

    @cached_property
    def _start(self) -> float:
        return max(mapping.position(series.first.step) for series, mapping in self.curves)

    @property
    def last(self) -> Score | None:
        """A group's score at its reach, or a single run's last value as it was logged."""
        if self.reach is None:
            return None
        if self.is_group:
            return self.at(self.reach)
        _, series = self.members[0]
        return Score(series.last.value)

    @property
    def best(self) -> Score | None:
        """The score of the members' own best values, whichever steps those are at."""
        if not any(self._best_points):
            return None
        return Score.of([point.value if point else math.nan for point in self._best_points])

    @property
    def best_step(self) -> int | None:
        """The step by which every member had reached its best."""
        return max((point.step for point in self._best_points if point), default=None)

    @property
    def best_position(self) -> float | None:
        """The position by which every member had reached its best."""
        pairs = zip(self._best_points, self.curves, strict=True)
        return max((on.position(point.step) for point, (_, on) in pairs if point), default=None)

    @property
    def reach_step(self) -> int | None:
        """The last step that all members have reached."""
        return min((series.last.step for series, _ in self.curves), default=None)

    @cached_property
    def _best_points(self) -> list[Point | None]:
        direction = self.opposite_direction or self._direction
        return [best_point(run, steady(run, series), direction) for run, series in self.members]
