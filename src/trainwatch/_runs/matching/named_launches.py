"""Joins a console to the launch that it names, as Lightning's bar names `version_3`.

Such a bar is drawn over itself, so a pane holds too few values to compare. It also repeats the last
validation at each batch. The logger's file therefore keeps the curves to itself, and the console
gives the run only its process, its signs of life and its ending.
"""

from __future__ import annotations

import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from trainwatch._discovery.path_rules import is_within
from trainwatch._formats.frameworks import is_launch_folder, launch_named_in
from trainwatch._model import metrics
from trainwatch._model.curves import Curves
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log, Progress
from trainwatch._runs.matching.facts import Memo, Move

# With no process to go by, both must have been written within this long of each other.
_TOGETHER_SECONDS = 600.0
# A bar rounds to three digits, and either of the two may be an evaluation ahead.
_ROUNDING, _RECENT = 0.006, 2


def consoles_of_launches(
    logs: Sequence[Log], moves: Mapping[str, Move], memo: Memo
) -> Iterator[tuple[Log, Move]]:
    """Yields each console that names one launch near it, without its curves, and its move."""
    launches = defaultdict[str, list[Log]](list)
    for log in logs:
        if not log.traits.is_console and is_launch_folder(log.provenance.folder):
            launches[os.path.basename(log.provenance.folder)].append(log)
    for console in (log for log in logs if log.traits.is_console) if launches else ():
        if name := memo(_launch_named_by, console):
            evidence = f"its progress bar names {name}, which was written with it"
            named = [log for log in launches.get(name, ()) if _was_written_with(console, log)]
            fitting = [log for log in named if _scores_agree(console, log) is not False]
            # While a job runs, its bar and its file may be some evaluations apart.
            fitting = fitting or (named if console.launch.process else [])
        elif console.ending.crash and console.key not in moves:
            # A long traceback has pushed the bar out of its last lines.
            evidence = "it was written with that launch, and ends with the same scores"
            every = (log for alike in launches.values() for log in alike)
            fitting = [
                n for n in every if _was_written_with(console, n) and _scores_agree(console, n)
            ]
        else:
            continue
        folders = {moves[n.key].folder if n.key in moves else n.provenance.folder for n in fitting}
        if len(folders) == 1:
            yield memo(_without_curves, console), Move(folders.pop(), evidence)


def _launch_named_by(console: Log) -> str | None:
    return launch_named_in("\n".join(console.printout.tail))


def _was_written_with(console: Log, log: Log) -> bool:
    source, process = console.provenance, console.launch.process
    # A job's output often has a folder of its own, such as `slurm`. The scores must then agree.
    is_beside = is_within(log.provenance.folder, os.path.dirname(source.folder))
    if not (
        is_within(log.provenance.folder, source.folder)
        or (is_beside and _scores_agree(console, log))
    ):
        return False
    if process:
        clock = log.curves.clock if log.launch.last_wall_time else None
        return (clock.first.value if clock else log.written) >= process.started
    return abs(log.written - console.written) < _TOGETHER_SECONDS


def _scores_agree(console: Log, log: Log) -> bool | None:
    """Compares their latest evaluations, since two jobs may both be at their `version_0`."""
    agree = []
    for name in filter(metrics.is_score, console.series.keys() & log.series.keys()):
        printed, logged = console.series[name].last.value, log.series[name].values[-_RECENT:]
        agree.append(not (abs(logged - printed) > _ROUNDING * max(abs(printed), 0.1)).all())
    return all(agree) if agree else None


def _without_curves(console: Log) -> Log:
    # Its values change with each frame, so they count as signs of life.
    pulse = console.progress.pulse + (console.step or 0)
    total, ending = console.progress.max_steps, console.ending
    if total and (console.step or 0) >= total and ending == Ending():
        ending = Ending(finished=True)
    return dataclasses.replace(
        console,
        ending=ending,
        curves=Curves(),
        progress=Progress(pulse=pulse, max_epochs=console.progress.max_epochs),
        problems=(),
        inferences=(),
        provenance=console.provenance._replace(attached=True, owner_pid=None),
    )
