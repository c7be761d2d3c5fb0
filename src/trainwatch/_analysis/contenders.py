"""A run or a group, as one metric sees it: its value at any step, and its best."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trainwatch._analysis.best import as_judged, extreme
from trainwatch._analysis.compare import series_of
from trainwatch._model.metrics import Direction
from trainwatch._model.run import Run
from trainwatch._model.series import Point, Series, all_steps

_NOISE_WINDOW = 20
# A seed counts once it has come this far beside the furthest, or it would drag its group back.
_CAUGHT_UP = 0.5


class Score(NamedTuple):
    mean: float
    # Between seeds. None for one run.
    deviation: float | None = None

    @classmethod
    def of(cls, values: Sequence[float]) -> Score:
        mean = sum(values) / len(values) if values else math.nan
        if len(values) < 2 or not math.isfinite(mean):
            return cls(mean)
        return cls(mean, math.hypot(*(v - mean for v in values)) / math.sqrt(len(values) - 1))


def level(series: Series, step: int, is_evaluation: bool) -> float:
    """An evaluation's value there, or a training curve's mean up to there. NaN outside it."""
    count = series.count_before(step + 1)
    if not count or step > series.steps[-1]:
        return math.nan
    if not is_evaluation:
        values = series.values[count - min(max(count // _NOISE_WINDOW, 1), _NOISE_WINDOW) : count]
        if len(values) > 1:
            return float(sum(values.tolist()) / len(values))
    before = series.point(count - 1)
    if before.step == step:
        return before.value
    after = series.point(count)
    share = (step - before.step) / (after.step - before.step)
    return before.value + (after.value - before.value) * share


def counted(curves: Sequence[tuple[Run, Series | None]]) -> list[tuple[Run, Series]]:
    """Those of a group's curves that its mean is taken over."""
    known = [(run, series) for run, series in curves if series]
    furthest = max((series.last.step for _, series in known), default=0)
    return [(run, s) for run, s in known if s.last.step >= _CAUGHT_UP * furthest] or known


def mean_and_range(curves: Sequence[Series]) -> tuple[Series, Series, Series] | None:
    """Over the steps that all of them span. No point of any is passed over."""
    first, last = max(s.first.step for s in curves), min(s.last.step for s in curves)
    steps = all_steps(curves)
    steps = steps[steps.searchsorted(first) : steps.searchsorted(last, "right")]
    if not len(steps):
        return None
    with np.errstate(all="ignore"):
        values = np.array([np.interp(steps, s.steps, s.values) for s in curves])
        mean, low, high = (
            Series(curves[0].name, steps, f(values, axis=0)) for f in (np.mean, np.min, np.max)
        )
    return mean, low, high


class Contender:
    def __init__(
        self,
        name: str,
        runs: Sequence[Run],
        quantity: str,
        direction: Direction,
        is_group: bool = False,
    ) -> None:
        self.name, self.runs, self.is_group = name, runs, is_group
        self._direction = direction
        self.members = counted([(run, series_of(run, quantity)) for run in runs])
        self.has_ended = all(run.ended or run.status == "silent" for run, _ in self.members)
        # The last step that all its members have a value for.
        self.reach = min((series.last.step for _, series in self.members), default=None)
        self._scores: dict[int, Score] = {}

    def at(self, step: int) -> Score:
        if step not in self._scores:
            self._scores[step] = Score.of(
                [level(s, step, run.is_evaluation(s.name)) for run, s in self.members]
            )
        return self._scores[step]

    def spans(self, step: int) -> bool:
        return self.reach is not None and all(
            s.first.step <= step <= self.reach for _, s in self.members
        )

    @property
    def last(self) -> Score | None:
        if self.reach is None:
            return None
        return self.at(self.reach) if self.is_group else Score(self.members[0][1].last.value)

    @property
    def best(self) -> Score | None:
        return (
            Score.of([p.value if p else math.nan for p in self._bests])
            if any(self._bests)
            else None
        )

    @property
    def best_step(self) -> int | None:
        """By this step each of its members had had its best."""
        return max((point.step for point in self._bests if point), default=None)

    @cached_property
    def _bests(self) -> list[Point | None]:
        return [extreme(as_judged(run, series), self._direction) for run, series in self.members]
