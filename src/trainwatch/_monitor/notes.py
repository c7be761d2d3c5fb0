"""Problems that lie in what a run says, or in what was asked of it, and not in its files."""

from __future__ import annotations

import difflib
from collections.abc import Sequence

from trainwatch._alerts.rules import threshold
from trainwatch._analysis.best import contradiction, series_for
from trainwatch._model.problem import Problem, ProblemKind
from trainwatch._model.run import Run
from trainwatch._monitor.options import Options


def of_run(run: Run, options: Options) -> list[Problem]:
    found = []
    if doubt := contradiction(run):
        found.append(Problem(run.sources[0].path, doubt, ProblemKind.CONTRADICTION))
    absent = [("--alert", t.metric) for t in options.thresholds if not run.find(t.metric)]
    if options.best and not series_for(run, options.best):
        absent.append(("--best", options.best.metric))
    for flag, metric in absent if run.series else ():
        cause = f"{flag} names {metric}, which this run has not logged{'' if run.ended else ' yet'}"
        kind = ProblemKind.ABSENT_BEST_METRIC if flag == "--best" else ProblemKind.ABSENT_METRIC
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
