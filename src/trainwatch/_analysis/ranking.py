"""Who leads. A live run meets each other at the last step that both have reached."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from trainwatch._analysis import compare
from trainwatch._analysis.contenders import Contender, Score
from trainwatch._analysis.groups import Group
from trainwatch._model.metrics import Direction
from trainwatch._model.run import Run

# Beyond this many rivals, a place is first narrowed down by halves.
_MET_ONE_BY_ONE = 32
_STANDARD_ERRORS = 2


class RankingMetric(NamedTuple):
    quantity: str
    direction: Direction
    # All are compared at this step, if the user has chosen one.
    step: int | None = None

    def badness(self, score: Score | None) -> float:
        if score is None or not math.isfinite(score.mean):
            return math.inf
        return score.mean if self.direction == "min" else -score.mean


class Comparison(NamedTuple):
    ours: Score
    theirs: Score
    # None where both have ended, and their bests are compared.
    step: int | None


def ranking_metric_for(runs: Sequence[Run]) -> RankingMetric:
    """What the runs choose their checkpoints by, or else the most telling that they share."""
    chosen = {(run.best.metric, run.best.direction) for run in runs if run.best}
    if len(chosen) == 1 and 2 * sum(run.best is not None for run in runs) >= len(runs):
        return RankingMetric(*chosen.pop())
    quantity = next(iter(compare.shared_quantities(runs)), "loss")
    return RankingMetric(quantity, compare.direction_for(runs, quantity))


def duel(ours: Contender, theirs: Contender, by: RankingMetric) -> Comparison | None:
    """None if they have no step in common."""
    if ours.reach is None or theirs.reach is None:
        return None
    if by.step is None and ours.has_ended and theirs.has_ended:
        return Comparison(ours.best or Score(math.nan), theirs.best or Score(math.nan), None)
    step = min(ours.reach, theirs.reach) if by.step is None else by.step
    return (
        Comparison(ours.at(step), theirs.at(step), step)
        if ours.spans(step) and theirs.spans(step)
        else None
    )


def ranked(runs: Sequence[Run], by: RankingMetric, groups: Sequence[Group] = ()) -> list[Contender]:
    """The best first. A run that is in no group stands for itself."""
    grouped = {run.key for group in groups for run in group.runs}
    field = [Contender(group.name, group.runs, *by[:2], is_group=True) for group in groups]
    field += [Contender(run.name, [run], *by[:2]) for run in runs if run.key not in grouped]
    if (step := by.step) is not None:
        return sorted(field, key=lambda one: (not one.spans(step), by.badness(one.at(step))))
    measured = [one for one in field if one.reach is not None]
    order = sorted((one for one in measured if one.has_ended), key=lambda o: by.badness(o.best))
    # The furthest first, so that one which has just begun moves no other.
    for live in sorted(
        (one for one in measured if not one.has_ended), key=lambda o: -(o.reach or 0)
    ):
        order.insert(_place_for(live, order, by), live)
    return order + [one for one in field if one.reach is None]


def _outcome(ours: Contender, theirs: Contender, by: RankingMetric) -> int:
    """1 for a win and -1 for a loss."""
    met = duel(ours, theirs, by)
    own, other = (by.badness(met.ours), by.badness(met.theirs)) if met else (0.0, 0.0)
    return (own < other) - (own > other)


def _place_for(live: Contender, order: Sequence[Contender], by: RankingMetric) -> int:
    """Wins may go in a circle, so it is the place that goes against the fewest."""
    low, high = 0, len(order)
    while high - low > _MET_ONE_BY_ONE:
        middle = (low + high) // 2
        low, high = (low, middle) if _outcome(live, order[middle], by) > 0 else (middle + 1, high)
    costs = list(accumulate((_outcome(live, other, by) for other in order[low:high]), initial=0))
    return low + max(index for index, cost in enumerate(costs) if cost == min(costs))


def is_within_scatter(first: Contender, second: Contender, met: Comparison) -> bool:
    """A lone run is taken to scatter as the other's seeds do."""
    known = [s.deviation for s in (met.ours, met.theirs) if s.deviation is not None]
    if not known:
        return False
    error = math.hypot(known[0] / len(first.members) ** 0.5, known[-1] / len(second.members) ** 0.5)
    return abs(met.ours.mean - met.theirs.mean) <= max(_STANDARD_ERRORS * error, *known)
