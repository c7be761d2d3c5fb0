"""What `--print` and `--export` give."""

from __future__ import annotations

import importlib.util
import os
import sys
import time
from collections.abc import Sequence

from trainwatch._analysis import advisor, keeping
from trainwatch._analysis.ranking import ranked, yardstick_for
from trainwatch._cli.arguments import FIGURES
from trainwatch._cli.options import UsageError
from trainwatch._cli.output import Output
from trainwatch._model.run import Run
from trainwatch._reports import export


def print_checkpoints(runs: Sequence[Run], which: str, output: Output) -> None:
    if which == "spare":
        paths = _spare(runs)
    else:
        choose = keeping.best_saved if which == "best" else advisor.to_resume_from
        order = (one.runs[0] for one in ranked(runs, yardstick_for(runs)))
        paths = [run.located(saved.path) for run in order if (saved := choose(run))]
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


def _spare(runs: Sequence[Run]) -> list[str]:
    """Not one that a kept checkpoint is a link to."""
    fates = [fate for fate in keeping.fates_of(runs) if fate.checkpoint.exists]
    needed = {os.path.realpath(fate.place) for fate in fates if fate.keep}
    return [f.place for f in fates if os.path.realpath(f.place) not in needed]


def write_export(runs: Sequence[Run], target: str, group_by: str | None, output: Output) -> None:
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
                "a figure needs matplotlib: install the extra, with pip install '.[plot]'"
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
