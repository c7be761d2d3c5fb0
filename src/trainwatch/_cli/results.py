"""Produces the results of `--print` and `--export`."""

from __future__ import annotations

import difflib
import importlib.util
import os
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from operator import itemgetter

from trainwatch._analysis import advisor, compare, retention
from trainwatch._analysis.best import criterion_for, series_for
from trainwatch._analysis.contenders import Score
from trainwatch._analysis.ranking import ranked, ranking_metric_for
from trainwatch._cli.arguments import FIGURES, is_of_points
from trainwatch._cli.options import UsageError
from trainwatch._cli.output import Output
from trainwatch._model.checkpoint import Checkpoint
from trainwatch._model.problem import ProblemKind
from trainwatch._model.run import Run
from trainwatch._model.snapshot import Snapshot
from trainwatch._monitor.options import Options
from trainwatch._reports import export
from trainwatch._reports.hiding import hidden_text, without_hidden
from trainwatch._reports.narrowing import metrics_matching, narrowed, with_positions
from trainwatch._reports.retention_text import explanation, held_back

# An export has no place to tell of these.
_LOSING_POINTS = (
    ProblemKind.SKIPPED,
    ProblemKind.REPLACED,
    ProblemKind.GUESS,
    ProblemKind.UNMET_CORRECTION,
    ProblemKind.ABSENT_METRIC,
    ProblemKind.UNREADABLE,
    ProblemKind.INTERNAL,
)


def print_checkpoints(snapshot: Snapshot, which: str, options: Options, output: Output) -> None:
    """Prints one path a line. `which` is `best`, `resume` or `spare`."""
    runs = snapshot.runs
    if which != "resume" and options.best and all(_lacked(run, options) for run in runs):
        raise UsageError(f"--best names {options.best.metric}, which no run has logged")
    if which == "spare":
        paths = _spare(snapshot, output)
    else:
        chosen = _to_resume_from(runs) if which == "resume" else _best(runs, options, output)
        if not chosen:
            lacking = "has a score" if which == "best" else "is sound and can be resumed from"
            unplaced = [model for run in runs for model in run.unplaced_models]
            besides = f"; saved at no known step: {advisor.names_of(unplaced)}" if unplaced else ""
            raise UsageError(f"there is no complete checkpoint that {lacking}{besides}")
        for run, saved in chosen:
            for problem in run.problems:
                if problem.kind in (ProblemKind.GUESS, ProblemKind.UNMET_CORRECTION):
                    output.warn(str(problem))
            if run.notes.is_hidden:
                output.warn(f"{run.name}: is hidden, but --print lists every run")
            if saved.guess:
                output.warn(f"{run.located(saved.path)}: is a guess. {explanation(saved.guess)}")
            _warn_of_unplaced(run, saved, which, output)
        paths = [run.located(path) for run, saved in chosen for path in saved.paths]
    for path in dict.fromkeys(paths):
        if "\n" in path or "\r" in path:
            # A script would take it for two paths, and might delete both.
            output.warn(f"{path}: left out, as its name has a line break")
        elif sys.stdout.isatty():
            output.say(path)
        else:
            with output.writing():
                sys.stdout.buffer.write(os.fsencode(path) + b"\n")


def _warn_of_unplaced(run: Run, saved: Checkpoint, which: str, output: Output) -> None:
    if which == "best" and (rivals := advisor.may_be_better(run)):
        output.warn(f"{run.name}: called best, but of no known step: {advisor.names_of(rivals)}")
    if which == "resume" and (rivals := advisor.may_be_newer(run, saved)):
        output.warn(f"{run.name}: saved later, but at no known step: {advisor.names_of(rivals)}")


def _lacked(run: Run, options: Options) -> str | None:
    """Returns the metric that the user wants the best chosen by, if the run has not logged it."""
    asked = criterion_for(run, options.best)
    return asked.metric if asked and not series_for(run, asked) else None


def _to_resume_from(runs: Sequence[Run]) -> list[tuple[Run, Checkpoint]]:
    """Returns each run's checkpoint to resume from, in the order of the leaderboard."""
    order = (one.runs[0] for one in ranked(runs, ranking_metric_for(runs)))
    return [(run, saved) for run in order if (saved := advisor.to_resume_from(run))]


def _best(runs: Sequence[Run], options: Options, output: Output) -> list[tuple[Run, Checkpoint]]:
    """Returns each run's best checkpoint, the best first.

    They are ranked by what is on disk, since the leader's best step may never have been saved.
    """
    for run in runs:
        if metric := _lacked(run, options):
            output.warn(f"{run.name}: left out, as it has not logged {metric}")
    runs = [run for run in runs if not _lacked(run, options)]
    by = ranking_metric_for(runs)
    found = []
    order = [one.runs[0] for one in ranked(runs, by)]
    for run in order:
        if run.best and (saved := advisor.best_saved(run)):
            compared = compare.series_of(run, by.quantity)
            is_alike = compared is not None and compared.name == run.best.metric
            value = advisor.value_at(run, run.best.metric, saved) if is_alike else None
            found.append((by.badness(None if value is None else Score(value)), run, saved))
    if found and found[0][1] is not order[0]:
        output.warn(f"{order[0].name}: ranks first, but has no best checkpoint to print")
    return [(run, saved) for _, run, saved in sorted(found, key=itemgetter(0))]


def _spare(snapshot: Snapshot, output: Output) -> list[str]:
    """Returns the spare paths, and says on stderr why any others are held back."""
    decisions = retention.decide(snapshot)
    notes = list(held_back(decisions))
    paths = [place for decision in decisions if decision.is_spare for place in decision.places]
    if not any(decision.checkpoint.exists for decision in decisions):
        notes.append("no checkpoint was found")
    elif not (paths or notes):
        notes.append("nothing is spare: each checkpoint is the best by some metric, or the latest")
    for note in notes:
        output.warn(note)
    return paths


def narrowed_runs(runs: Sequence[Run], arguments: Namespace, output: Output) -> Sequence[Run]:
    """Applies `--metric`, `--steps` and `--points`. A table of points also gains the axis."""
    if not is_of_points(arguments.export):
        return runs
    return with_positions(_narrowed(runs, arguments, output), runs, ranking_metric_for(runs).axis)


def _narrowed(runs: Sequence[Run], arguments: Namespace, output: Output) -> Sequence[Run]:
    if not (arguments.metric or arguments.steps or arguments.points):
        return runs
    for glob in arguments.metric:
        if not any(metrics_matching(run, glob) for run in runs):
            names = {name for run in runs for name in run.series}
            nearest = difflib.get_close_matches(glob, names, n=1, cutoff=0)
            hint = f"; the nearest name is {nearest[0]}" if nearest else ""
            raise UsageError(f"--metric {glob} matches nothing that a run has logged{hint}")
    steps = arguments.steps or (None, None)
    found = [narrowed(run, arguments.metric, steps, arguments.points) for run in runs]
    if arguments.steps and not any(run.series for run in found):
        output.warn("--steps: there is no point in that range")
    return found


def write_export(
    runs: Sequence[Run], target: str, group_by: str | None, baseline: Run | None, output: Output
) -> None:
    """Writes the runs to `target`, in the format that its suffix names. `-` is CSV on stdout."""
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
        _write(runs, target, group_by, baseline, output)
    except OSError as error:
        raise UsageError(f"{target}: cannot be written: {error.strerror}") from None


def _write(
    runs: Sequence[Run], target: str, group_by: str | None, baseline: Run | None, output: Output
) -> None:
    """An export of points has every run. One that is meant for people leaves out the hidden."""
    hidden: list[Run] = []
    if target.lower().endswith((".md", ".html", *FIGURES)):
        runs, hidden = without_hidden(runs, baseline)
    if hidden:
        output.warn(hidden_text(hidden))
    if target.lower().endswith(FIGURES):
        if importlib.util.find_spec("matplotlib") is None:
            raise UsageError(
                "a figure needs matplotlib: run `pip install '.[plot]'` in trainwatch's checkout, "
                "or `pip install matplotlib` in its environment"
            )
        from trainwatch._reports.figure import save_figure

        save_figure(runs, target, group_by, baseline)
        return
    with open(target, "w", encoding="utf-8", newline="") as file:
        if target.lower().endswith(".md"):
            from trainwatch._reports.markdown import markdown

            file.write(markdown(runs, time.time(), group_by, baseline))
        elif target.lower().endswith(".html"):
            from trainwatch._reports.page.document import page

            file.write(page(runs, time.time(), group_by, baseline, len(hidden)))
        elif target.lower().endswith(".csv"):
            export.write_csv(runs, file)
        else:
            export.write_jsonl(runs, file)
