"""Finds the checkpoints that another run has gone on from.

Such a run either begins just after the checkpoint's step, or has copied the log so far, as
Trainer does: it has the same loss up to that step, and another loss by the next save.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

from trainwatch._model.checkpoint import Checkpoint
from trainwatch._model.run import Run
from trainwatch._model.series import Point, Series

# The runs that had each loss at a step, by the point that each had reached at a later step.
_Courses = dict[Point | None, dict[Point | None, Run]]


def branch_points(
    runs: Sequence[Run], candidates: Sequence[tuple[Run, Checkpoint]]
) -> dict[tuple[str, str], Run]:
    """By a run's key and a checkpoint's path: another run that began from it."""
    curves = {run: curve for run in runs if (curve := run.training_curve) and len(curve) > 1}
    late = sorted(
        (r for r in curves if not curves[r].is_from_scratch), key=lambda r: curves[r].first
    )
    starts = [curves[run].first.step for run in late]
    by_first_point = defaultdict[Point, list[Run]](list)
    for run, curve in curves.items():
        by_first_point[curve.first].append(run)
    courses: dict[tuple[Point, int, int], _Courses] = {}
    found = {}
    for run, saved in candidates:
        at = bisect_left(starts, saved.step)
        branch = next(
            (r for r in late[at : at + 2] if r is not run and _begins_at(curves[r], saved.step)),
            None,
        )
        curve = curves.get(run)
        if branch is None and curve and len(kin := by_first_point[curve.first]) > 1:
            until = next(c.step for c in run.usable_checkpoints if c.step > saved.step)
            key = curve.first, saved.step, until
            if key not in courses:
                courses[key] = _courses({one: curves[one] for one in kin}, saved.step, until)
            later = courses[key].get(curve.latest(saved.step), {})
            branch = next((r for point, r in later.items() if _departs(curve, point)), None)
        if branch and branch is not run:
            found[run.key, saved.path] = branch
    return found


def _begins_at(curve: Series, step: int) -> bool:
    return curve.first.step - step <= curve.point(1).step - curve.first.step


def _courses(curves: dict[Run, Series], step: int, until: int) -> _Courses:
    found: _Courses = defaultdict(dict)
    for run, curve in curves.items():
        found[curve.latest(step)].setdefault(curve.latest(until), run)
    return found


def _departs(curve: Series, point: Point | None) -> bool:
    """By their text, so that a NaN equals itself."""
    return point is not None and repr(curve.at(point.step)) != repr(point.value)
