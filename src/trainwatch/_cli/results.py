"""What `--print` and `--export` give."""

from __future__ import annotations

import importlib.util
import os
import sys
import time
from collections.abc import Sequence
from operator import itemgetter

from trainwatch._analysis import advisor, keeping
from trainwatch._analysis.best import series_for
from trainwatch._analysis.contenders import Score
from trainwatch._analysis.ranking import ranked, yardstick_for
from trainwatch._cli.arguments import FIGURES
from trainwatch._cli.options import UsageError
from trainwatch._cli.output import Output
from trainwatch._discovery.path_rules import is_within
from trainwatch._model.problem import ProblemKind
from trainwatch._model.run import Run
from trainwatch._monitor.options import Options
from trainwatch._reports import export

# An export has no place to tell of these.
_LOSING_POINTS = (ProblemKind.SKIPPED, ProblemKind.UNREADABLE, ProblemKind.INTERNAL)


def print_checkpoints(runs: Sequence[Run], which: str, options: Options, output: Output) -> None:
    if which == "resume":
        order = (one.runs[0] for one in ranked(runs, yardstick_for(runs)))
        paths = [run.located(c.path) for run in order if (c := advisor.to_resume_from(run))]
    else:
        scored = _with_the_metric(runs, options, output)
        paths = _best(scored) if which == "best" else _spare(runs, scored, options)
    if not paths and which != "spare":
        lacking = "that has a score" if which == "best" else "that is sound and can be resumed from"
        raise UsageError(f"there is no complete checkpoint {lacking}")
    for path in dict.fromkeys(paths):
        if "\n" in path or "\r" in path:
            # A script would take it for two paths, and might delete both.
            output.warn(f"{path}: left out, as its name has a line break")
        elif sys.stdout.isatty():
            output.say(path)
        else:
            with output.writing():
                sys.stdout.buffer.write(os.fsencode(path) + b"\n")


def _with_the_metric(runs: Sequence[Run], options: Options, output: Output) -> list[Run]:
    """A mistyped `--best` would make the true best spare."""
    if options.best is None:
        return list(runs)
    found = [run for run in runs if series_for(run, options.best)]
    if not found:
        raise UsageError(f"--best names {options.best.metric}, which no run has logged")
    for run in (run for run in runs if run not in found):
        output.warn(f"{run.name}: left out, as it has not logged {options.best.metric}")
    return found


def _best(runs: Sequence[Run]) -> list[str]:
    """By what is on disk, since the leader's best step may never have been saved."""
    by, found = yardstick_for(runs), []
    for run in (one.runs[0] for one in ranked(runs, by)):
        if run.best and (saved := keeping.best_saved(run)):
            is_alike = run.best.metric == by.quantity
            value = advisor.value_at(run, run.best.metric, saved) if is_alike else None
            found.append((by.badness(None if value is None else Score(value)), run, saved))
    return [run.located(saved.path) for _, run, saved in sorted(found, key=itemgetter(0))]


def _spare(runs: Sequence[Run], scored: Sequence[Run], options: Options) -> list[str]:
    """Not one that a kept checkpoint is a link to, nor one outside the paths that were given."""
    fates = [fate for fate in keeping.fates_of(runs) if fate.checkpoint.exists]
    needed = {os.path.realpath(f.place) for f in fates if f.keep or f.run not in scored}
    roots = [] if options.jobs else [os.path.abspath(path) for path in options.paths]
    return [
        fate.place
        for fate in fates
        if os.path.realpath(fate.place) not in needed
        and (fate.run.host or not roots or any(is_within(fate.place, root) for root in roots))
    ]


def write_export(runs: Sequence[Run], target: str, group_by: str | None, output: Output) -> None:
    for problem in dict.fromkeys(problem for run in runs for problem in run.problems):
        if problem.kind in _LOSING_POINTS:
            output.warn(str(problem))
    if target == "-":
        with output.writing():
            export.write_csv(runs, sys.stdout)
        return
    if os.path.realpath(target) in {os.path.realpath(s.path) for run in runs for s in run.sources}:
        raise UsageError(f"{target}: is a log being read, so it is not overwritten")
    try:
        _write(runs, target, group_by)
    except OSError as error:
        raise UsageError(f"{target}: cannot be written: {error.strerror}") from None


def _write(runs: Sequence[Run], target: str, group_by: str | None) -> None:
    if target.lower().endswith(FIGURES):
        if importlib.util.find_spec("matplotlib") is None:
            raise UsageError(
                "a figure needs matplotlib: run `pip install '.[plot]'` in trainwatch's checkout, "
                "or `pip install matplotlib` in its environment"
            )
        from trainwatch._reports.figure import save_figure

        save_figure(runs, target, group_by)
        return
    with open(target, "w", encoding="utf-8", newline="") as file:
        if target.lower().endswith(".md"):
            from trainwatch._reports.markdown import markdown

            file.write(markdown(runs, time.time(), group_by))
        else:
            (export.write_csv if target.lower().endswith(".csv") else export.write_jsonl)(
                runs, file
            )
