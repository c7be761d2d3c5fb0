"""What a W&B run's console adds to its records: the bar's progress, the tail and the crash."""

from __future__ import annotations

import dataclasses

from trainwatch._formats.console.reader import ConsoleReader
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log, Printout


class OutputLogReader(ConsoleReader):
    # W&B plays the output on a terminal of its own, and saves what that shows.
    is_scrollback = True


def with_console(log: Log, console: Log) -> Log:
    """The records have the points exactly, so printed ones count only where there are none."""
    ending = log.ending
    if console.ending.crash and not ending.finished:
        ending = ending._replace(crash=console.ending.crash, interrupted=False)
    if console.series and not console.positional and not log.series and log.ending != Ending():
        log = dataclasses.replace(log, curves=console.curves)
    progress, (step, total) = log.progress, (console.step or 0, console.progress.max_steps)
    if console.traits.counts_training or (
        log.traits.counts_training and total == progress.max_steps
    ):
        progress = console.progress._replace(max_steps=total or progress.max_steps)
    elif log.step is not None and total and log.step - 1 <= step <= max(total - 1, log.step + 1):
        progress = progress._replace(max_steps=progress.max_steps or total)
    return dataclasses.replace(
        log,
        ending=ending,
        progress=progress._replace(pulse=console.progress.pulse),
        printout=Printout(console.printout.tail),
    )
