"""Problems that lie in what a run says, or in what was asked of it, and not in its files."""

from __future__ import annotations

import difflib
from collections.abc import Sequence

from trainwatch._alerts.rules import threshold
from trainwatch._analysis.best import contradiction, criterion_for, series_for
from trainwatch._model.problem import Problem, ProblemKind
from trainwatch._model.run import Run
from trainwatch._monitor.options import Options


def of_run(run: Run, options: Options) -> list[Problem]:
    found = []
    if doubt := contradiction(run):
        found.append(Problem(run.sources[0].path, doubt, ProblemKind.CONTRADICTION))
    unlogged = (limit.metric for limit in options.thresholds if not run.find(limit.metric))
    absent = [("--alert", metric, ProblemKind.ABSENT_METRIC) for metric in unlogged]
    if (best := criterion_for(run, options.best)) and not series_for(run, best):
        asker = "its project's best" if run.corrections.best else "--best"
        absent.append((asker, best.metric, ProblemKind.ABSENT_BEST_METRIC))
    for asker, metric, kind in absent if run.series else ():
        cause = (
            f"{asker} names {metric}, which this run has not logged{'' if run.ended else ' yet'}"
        )
        found.append(Problem(str(run.path), cause, kind))
    return found


def of_all_runs(runs: Sequence[Run], options: Options) -> list[Problem]:
    """A limit on a metric that no run ever had has checked nothing."""
    if not runs or not all(run.ended for run in runs) or threshold.NAME in options.muted:
        return []
    found = []
    for metric in dict.fromkeys(limit.metric for limit in options.thresholds):
        if not any(run.find(metric) for run in runs):
            names = sorted({name for run in runs for name in run.series})
            nearest = difflib.get_close_matches(metric, names, n=1, cutoff=0)
            cause = f"--alert names {metric}, which no run has logged"
            cause += f"; the nearest name is {nearest[0]}" if nearest else ""
            found.append(Problem((*options.paths, "jobs")[0], cause, ProblemKind.UNKNOWN_METRIC))
    return found
