"""Puts runs, or groups of seeds, in order from the best to the worst.

Two that have ended are compared by their best values. A live run would always lose that way, so it
is compared with each other run at the last position on the axis that both have reached. So is a run
that was given fewer tokens, or less of any axis but the step. Comparisons at different positions
can form a cycle, in which A beats B, B beats C and C beats A. Such a run therefore takes the place
that contradicts the fewest of its comparisons.

A trial that was pruned, or failed, comes after all of those, since its study would not choose it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from trainwatch._analysis import compare
from trainwatch._analysis.axes import axis_for
from trainwatch._analysis.contenders import Contender, Score
from trainwatch._analysis.groups import Group
from trainwatch._analysis.tasks import difference_in_task
from trainwatch._model.axis import STEP
from trainwatch._model.metrics import Direction
from trainwatch._model.run import Run

# A longer ranking is first narrowed down by bisection, to a stretch of this many.
_MAX_COMPARED_ONE_BY_ONE = 32
# A budget that is less than this share of another is a smaller one.
_SMALLER_BUDGET = 0.8


class RankingMetric(NamedTuple):
    """What a ranking goes by."""

    quantity: str
    direction: Direction
    # If the user has chosen a position on the axis, all are compared at that one.
    step: float | None = None
    axis: str = STEP
    # A sentence on why this is the axis, if the user needs to know.
    note: str = ""

    def badness(self, score: Score | None) -> float:
        """Returns a sort key that puts the best first, and a missing score last."""
        if score is None or not math.isfinite(score.mean):
            return math.inf
        return score.mean if self.direction == "min" else -score.mean


class Comparison(NamedTuple):
    """The scores of two contenders, where they can be compared fairly."""

    ours: Score
    theirs: Score
    # The position on the axis, or None if their best values are compared.
    step: float | None
    axis: str = STEP


def ranking_metric_for(runs: Sequence[Run], axis: str | None = None) -> RankingMetric:
    """Returns the metric and the axis to rank by. `axis` outranks what the runs' settings say."""
    quantity, direction = _quantity_for(runs)
    choice = axis_for([run for run in runs if compare.series_of(run, quantity)], axis)
    return RankingMetric(quantity, direction, None, choice.name, choice.note)


def _quantity_for(runs: Sequence[Run]) -> tuple[str, Direction]:
    """Returns what the runs choose their best by, or else the most useful metric they share.

    For the former, at least half of the runs with metrics must have a best point, and all those
    must agree. A majority is enough if the shared metric would rank fewer runs.
    """
    voters = [run for run in runs if run.series and not _lacks_its_result(run)]
    chosen = list(filter(None, map(_chosen_by, voters)))
    if len(set(chosen)) == 1 and 2 * len(chosen) >= len(voters):
        return chosen[0]
    shared = compare.shared_quantities(runs)
    quantity = shared[0] if shared else "loss"
    having = sum(bool(compare.series_of(run, quantity)) for run in voters)
    for choice, count in Counter(chosen).most_common(1):
        if 2 * count > len(voters) and count > having:
            return choice
    return quantity, compare.direction_for(runs, quantity)


def _chosen_by(run: Run) -> tuple[str, Direction] | None:
    """A trial is ranked as its study ranks it, whatever chooses among its own checkpoints."""
    first = run.trial.objectives[0] if run.trial else None
    if first and first.direction and not (run.best and run.best.is_asked_for):
        return first.metric, first.direction
    return (run.best.metric, run.best.direction) if run.best else None


def _lacks_its_result(run: Run) -> bool:
    """Whether it is a trial that has no value yet of what its study goes by."""
    if run.trial is None or (run.best and run.best.is_asked_for):
        return False
    return run.trial.objectives[0].metric not in run.series


def duel(ours: Contender, theirs: Contender, by: RankingMetric) -> Comparison | None:
    """Compares two contenders. Returns None if they have no task, or no position, in common."""
    return None if task_apart(ours, theirs) else _meeting(ours, theirs, by)


def task_apart(ours: Contender, theirs: Contender) -> str | None:
    """Returns a clause that says how their tasks differ, if anything shows that they do."""
    if not (ours.members and theirs.members):
        return None
    (run, series), (other, _) = ours.members[0], theirs.members[0]
    return difference_in_task(run, other, series.name)


def _meeting(ours: Contender, theirs: Contender, by: RankingMetric) -> Comparison | None:
    if ours.reach is None or theirs.reach is None:
        return None
    if ours.opposite_direction or theirs.opposite_direction:
        return None
    are_whole = all(one.has_ended and not one.is_ruled_out for one in (ours, theirs))
    are_unequal = _had_less(ours, theirs.reach) or _had_less(theirs, ours.reach)
    if by.step is None and are_whole and not are_unequal:
        unknown = Score(math.nan)
        return Comparison(ours.best or unknown, theirs.best or unknown, None, by.axis)
    position = min(ours.reach, theirs.reach) if by.step is None else by.step
    if not (ours.spans(position) and theirs.spans(position)):
        return None
    return Comparison(ours.at(position), theirs.at(position), position, by.axis)


def _had_less(one: Contender, reach: float) -> bool:
    """Whether it was given a smaller budget than this. Steps are not counted as a budget."""
    return one.axis != STEP and (one.reach or 0) < _SMALLER_BUDGET * reach and one.used_its_budget


def ranked(runs: Sequence[Run], by: RankingMetric, groups: Sequence[Group] = ()) -> list[Contender]:
    """Returns the groups, and the runs that are in none of them, with the best first."""
    grouped = {run.key for group in groups for run in group.runs}
    contenders = [
        Contender(group.name, group.runs, by.quantity, by.direction, True, by.axis)
        for group in groups
    ]
    for run in runs:
        if run.key not in grouped:
            contenders.append(Contender(run.name, [run], by.quantity, by.direction, axis=by.axis))
    order = _in_order([one for one in contenders if not one.opposite_direction], by)
    if opposed := [one for one in contenders if one.opposite_direction]:
        order += _in_order(opposed, by._replace(direction=opposed[0].opposite_direction or "min"))
    return order


def _in_order(contenders: Sequence[Contender], by: RankingMetric) -> list[Contender]:
    if (step := by.step) is not None:
        return sorted(contenders, key=lambda one: (not one.spans(step), by.badness(one.at(step))))

    measured = [one for one in contenders if one.reach is not None]
    ended = [one for one in measured if one.has_ended and not one.is_ruled_out]
    furthest = max((one.reach or 0 for one in ended), default=0)
    short = [one for one in ended if _had_less(one, furthest)]
    live = [one for one in measured if not one.has_ended] + short
    order = [one for one in ended if not _had_less(one, furthest)]
    order.sort(key=lambda one: by.badness(one.best))
    # The furthest are placed first, so that a run which has just started reorders no others.
    for contender in sorted(live, key=lambda one: one.reach or 0, reverse=True):
        order.insert(_place_for(contender, order, by), contender)
    ruled_out = [one for one in measured if one.is_ruled_out]
    order += sorted(ruled_out, key=lambda one: by.badness(one.best))
    return order + [one for one in contenders if one.reach is None]


def _place_for(live: Contender, order: Sequence[Contender], by: RankingMetric) -> int:
    """Returns the last of the places that contradict the fewest comparisons."""
    low, high = 0, len(order)
    while high - low > _MAX_COMPARED_ONE_BY_ONE:
        middle = (low + high) // 2
        if _outcome(live, order[middle], by) > 0:
            high = middle
        else:
            low = middle + 1
    # Moving down past one that it beats adds a contradiction. Past one that beats it, it sheds one.
    costs = list(accumulate((_outcome(live, other, by) for other in order[low:high]), initial=0))
    lowest = min(costs)
    return low + max(index for index, cost in enumerate(costs) if cost == lowest)


def _outcome(ours: Contender, theirs: Contender, by: RankingMetric) -> int:
    """Returns 1 for a win, -1 for a loss, and 0 for a tie or if they cannot be compared."""
    comparison = _meeting(ours, theirs, by)
    if comparison is None:
        return 0
    own, other = by.badness(comparison.ours), by.badness(comparison.theirs)
    if own == other:
        return 0
    return 1 if own < other else -1


def is_within_scatter(first: Contender, second: Contender, comparison: Comparison) -> bool:
    """Whether two means differ by at most one standard deviation, or two standard errors.

    A single run is taken to scatter as much as the other contender's seeds do. The spread of a
    group whose runs differ in another setting is that setting's effect, and no scatter.
    """
    ours, theirs = comparison.ours, comparison.theirs
    deviations = [score.deviation for score in (ours, theirs) if score.deviation is not None]
    if not deviations or not all(
        one.is_of_seeds or len(one.members) == 1 for one in (first, second)
    ):
        return False
    standard_error = math.hypot(
        deviations[0] / math.sqrt(len(first.members)),
        deviations[-1] / math.sqrt(len(second.members)),
    )
    return abs(ours.mean - theirs.mean) <= max(2 * standard_error, *deviations)
