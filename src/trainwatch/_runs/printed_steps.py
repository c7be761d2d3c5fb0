"""Gives steps to a log of printed records, from what the run's other logs know now."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from trainwatch._formats import registry
from trainwatch._formats.frameworks import CONSOLE_FILES
from trainwatch._model.curves import Curves
from trainwatch._model.inference import Inference, Topic
from trainwatch._model.log import Log, Pace, Progress
from trainwatch._runs.launches import TOGETHER_SECONDS
from trainwatch._runs.matching.echoes import names_in_file, why_echoed
from trainwatch._runs.matching.epoch_means import epoch_means
from trainwatch._runs.matching.overlaps import overlap_of
from trainwatch._runs.matching.values import compare, why_printed

_FAR_APART, _FILES_TRIED = 2, 4


class Placers:
    """Gives steps to the unplaced records of one run's consoles, and carries on as they grow."""

    def __init__(self) -> None:
        self._by_key: dict[str, Callable[[Log, Pace], Log]] = {}

    def with_steps(self, logs: Sequence[Log], log_interval: int | None) -> list[Log]:
        held, self._by_key = self._by_key, {}
        placed = []
        for log in logs:
            if log.printout.unplaced:
                pace = pace_of([other for other in logs if other is not log]) or Pace()
                place = self._by_key[log.key] = held.get(log.key) or registry.record_placer()
                log = place(log, pace._replace(logging_steps=pace.logging_steps or log_interval))
            placed.append(log)
        return placed


def on_one_axis(logs: Sequence[Log]) -> list[Log]:
    """Drops the curves of a console that counts its steps otherwise than the run's files do.

    For example, the console may count batches while a file counts epochs. If the job has resumed,
    and the file does not show that yet, it is the file's curves that are dropped.
    """
    files = [log for log in logs if not log.traits.is_console]
    logs = [_with_names_of(files, log) if log.traits.is_console else log for log in logs]
    consoles = [log for log in logs if log.traits.is_console and log.series]
    pairs = [
        (one, file) for one in consoles for file in files if _counts_otherwise(one, file, files)
    ]
    if not pairs:
        return list(logs)
    # The consoles of a job's other launches count as this one does.
    names = {console.loss.name for console, _ in pairs if console.loss}
    alike = {
        one for one in consoles if one.loss and one.loss.name in names and not _agrees(one, files)
    }
    alike |= {console for console, _ in pairs}
    newest, others = max(alike, key=lambda log: log.written), {file for _, file in pairs}
    if all(_is_left_behind(file, newest) for file in others):
        evidence = f"{newest.file_name} has resumed from an earlier epoch since it was written"
        return [_unused(log, evidence, Progress()) if log in others else log for log in logs]
    evidence = (
        f"{pairs[0][1].file_name} has the run's curves, and the two do not agree step by step"
    )
    return [
        _unused(log, evidence, _what_still_holds(log, logs)) if log in alike else log
        for log in logs
    ]


def _with_names_of(files: Sequence[Log], console: Log) -> Log:
    """Renames what a console prints of the files' curves, so that each is shown once."""
    counted = [file for file in files if file.series and not file.positional]
    for file in counted[-_FILES_TRIED:] if console.series and not console.traits.framework else ():
        if names := names_in_file(console, file):
            console = dataclasses.replace(console, curves=console.curves.renamed(names))
    return console


def _unused(log: Log, evidence: str, progress: Progress) -> Log:
    reason = Inference(Topic.STEP, "Its points are not used", evidence, path=log.provenance.path)
    return dataclasses.replace(log, curves=Curves(), progress=progress, inferences=(reason,))


def _agrees(console: Log, files: Sequence[Log]) -> bool:
    return any(compare(console, file).is_same for file in files)


def _is_left_behind(file: Log, console: Log) -> bool:
    """Whether a file still ends with epochs that the job has gone back on."""
    epochs, loss = console.series.get("epoch"), console.loss
    if not (epochs and loss) or console.written < file.written + TOGETHER_SECONDS:
        return False
    reached = file.series["epoch"].last.value if "epoch" in file.series else file.step or 0
    is_in_epochs = "epoch" in file.series or reached < (console.step or 0) / _FAR_APART
    has_resumed = bool(console.curves.resumes) or not loss.is_from_scratch
    return has_resumed and is_in_epochs and epochs.last.value < reached


def _what_still_holds(console: Log, logs: Sequence[Log]) -> Progress:
    """Keeps a console's epochs, and its steps if it counts about like a tracker with no total."""
    steps = sorted(
        (console.step or 0, max((log.step or 0 for log in logs if log.tracking), default=0))
    )
    is_alike = steps[0] and steps[1] <= _FAR_APART * steps[0]
    return Progress(
        max_steps=console.progress.max_steps if is_alike else None,
        pulse=console.progress.pulse,
        max_epochs=console.progress.max_epochs,
    )


def _counts_otherwise(console: Log, other: Log, files: Sequence[Log]) -> bool:
    """Whether a console and a file are of one launch, but number its steps differently."""
    process = console.launch.process
    if console.traits.framework or other.traits.is_console or not (console.series and other.series):
        return False
    found = None if other.positional else overlap_of(console, other)
    if found and not np.array_equal(found.our_steps, found.their_steps):
        return True
    if epoch_means(other, console):
        return not compare(console, other).is_same
    is_printed = why_printed(console, other) is not None
    # A list with no steps has nothing to add, unless the console prints only some of it.
    adds_points = not other.positional or _most_points(other) > _FAR_APART * _most_points(console)
    if not is_printed and adds_points and why_echoed(console, other):
        return not _agrees(console, files)
    is_of_its_job = process and other.written >= process.started
    if not (is_printed or is_of_its_job or console.file_name in CONSOLE_FILES):
        return False  # It may be of an earlier launch.
    if agrees := compare(console, other).agrees:
        return sum(agrees) * 2 <= len(agrees)
    ours, theirs = console.step or 0, other.step or 0
    # A tracker has all that was printed, under names of its own.
    return (
        is_printed
        or bool(other.tracking)
        or max(ours, theirs) > _FAR_APART * (min(ours, theirs) + 1)
    )


def _most_points(log: Log) -> int:
    return max(map(len, log.series.values()), default=0)


def pace_of(logs: Sequence[Log]) -> Pace | None:
    """Returns what these logs know about the steps of printed records.

    A progress bar is preferred, since it knows each step exactly. Epochs give only an estimate.
    """
    newest_first = sorted(logs, key=lambda log: -log.written)
    for log in newest_first:
        if not log.series and log.printout.redraws:
            return Pace(redraws=log.printout.redraws)
    for log in newest_first:
        if not log.positional and (epochs := log.series.get("epoch")):
            # A new pace means placing all over again, so its point moves only as the log doubles.
            step, epoch = epochs.point(2 ** (len(epochs).bit_length() - 1) - 1)
            if step > 0 and 1e-9 < epoch < 1e9:
                loss = log.loss
                interval = int(loss.steps[-1] - loss.steps[-2]) if loss and len(loss) > 1 else None
                return Pace(step / epoch, interval)
    return None
