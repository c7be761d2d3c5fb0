"""Finds logs that lie in one folder, but belong to a run in another, by the values in both.

These are the cases:

- A console lies above its job's output folder, as `nohup.out` does beside `out/`.
- One job has two loggers, each with a folder, as in `csv_logs/version_0` and `tb_logs/version_0`.
- A job's events lie in a tree of their own, as `tb/exp_1` does beside `experiments/exp_1`.
- A file that only adds details lies apart from the job's main log (`side_logs.py`).
- A run's final results have a folder of their own, just inside that of its curves.
- A run's evaluations have a folder of their own, such as `eval`. There the steps have to fit.

A log that may be one of these is called a stray here.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from trainwatch._formats import registry
from trainwatch._model import metrics
from trainwatch._model.log import Log, Pace
from trainwatch._runs.launches import stem_of
from trainwatch._runs.matching import values
from trainwatch._runs.matching.echoes import why_echoed
from trainwatch._runs.matching.facts import Memo, Move
from trainwatch._runs.matching.overlaps import why_same_results
from trainwatch._runs.matching.side_logs import side_logs_moved
from trainwatch._runs.matching.validation_logs import (
    is_in_evaluations_folder,
    is_validation_log,
    joined,
)
from trainwatch._runs.printed_steps import pace_of

# The folders of one job's loggers, such as `csv_logs/name/version_0`, part within this many levels.
_TWIN_LEVELS = 3
# Both have written a step within this long of each other.
_TWIN_SECONDS = 600.0
# Of runs that repeat each other's values, a console is that of the one written with it.
_IN_STEP_SECONDS = 5.0

_MOST_LONE, _MOST_PAIRS = 16, 256

_ByFolder = Mapping[str, list[Log]]


def moves_by_values(logs: Sequence[Log], memo: Memo) -> dict[str, Move]:
    """Returns a move for each log, by its key, that belongs to a run in another folder."""
    logs = [log for log in logs if not log.tracking and (log.traits.is_console or not log.run_id)]
    marked = {log.provenance.folder for log in logs if log.traits.marks_output_folder}
    strays = [log for log in logs if log.provenance.folder not in marked and _may_be_stray(log)]
    moves: dict[str, Move] = {}
    if strays:
        by_folder = defaultdict[str, list[Log]](list)
        for log in logs:
            by_folder[log.provenance.folder].append(log)
        loose = [log for log in strays if log.traits.framework or log.traits.is_console]
        loggers = [log for log in strays if not (log.traits.framework or log.traits.is_console)]
        moves.update(_consoles_moved(loose, by_folder, memo))
        moves.update(_loggers_moved(loggers, by_folder, memo))
        moves = dict(_namesakes_moved(loggers, by_folder, memo)) | moves
    moves |= dict(side_logs_moved(logs, moves))
    return moves | _results_moved(logs, moves) | dict(_evaluations_moved(logs, memo))


def _may_be_stray(log: Log) -> bool:
    traits, source = log.traits, log.provenance
    if not (traits.framework or traits.family or traits.is_console):
        return False
    is_comparable = log.loss is not None and (traits.is_console or not log.positional)
    if traits.is_console and not traits.framework:
        is_comparable |= any(metrics.kind(name) <= metrics.Kind.TASK for name in log.series)
    return is_comparable and not (source.attached or source.named)


# Consoles above their run.


def _consoles_moved(
    strays: list[Log], by_folder: _ByFolder, memo: Memo
) -> Iterator[tuple[str, Move]]:
    files_beneath = _files_beneath({stray.provenance.folder for stray in strays}, by_folder)
    for folder, files in files_beneath.items():
        here = tuple(stray for stray in strays if stray.provenance.folder == folder)
        lookalikes = memo(values.lookalikes, here, tuple(files))
        without_metrics = defaultdict[object, list[Log]](list)
        for log in by_folder[folder]:
            if not log.series:
                without_metrics[stem_of(log)].append(log)
        for stray in here:
            # Unplaced records get their steps only from the log that they are compared with.
            candidates = files if stray.printout.unplaced else lookalikes[stray]
            found = {log: why for log in candidates if (why := _why_its_run(stray, log, memo))}
            if not found and len(here) * len(files) <= _MOST_PAIRS:
                timely = (log for log in files if _apart(log, stray) < _TWIN_SECONDS)
                timely = (log for log in timely if not is_validation_log(log))
                found = {log: why for log in timely if (why := memo(why_echoed, stray, log))}
            near = [log for log in found if _apart(log, stray) < _IN_STEP_SECONDS] or list(found)
            if len({log.provenance.folder for log in near}) != 1:
                continue
            owner = near[0].provenance
            yield (
                stray.key,
                Move(owner.folder, f"it agrees with {near[0].file_name}: {found[near[0]]}"),
            )
            for log in without_metrics[stem_of(stray)]:
                yield log.key, Move(owner.folder, f"it is named like {stray.file_name}")


def _files_beneath(folders: set[str], by_folder: _ByFolder) -> dict[str, list[Log]]:
    """Returns, for each of these folders, the logs with metrics in deeper folders."""
    found = defaultdict[str, list[Log]](list)
    for folder, logs in by_folder.items() if folders else ():
        while (above := os.path.dirname(folder)) != folder:
            if above in folders:
                found[above] += [log for log in logs if log.series]
            folder = above
    return {folder: files for folder, files in found.items() if files}


def _why_its_run(stray: Log, other: Log, memo: Memo) -> str | None:
    if other.traits.is_console:
        # Hydra copies what each job logs to a file in its folder. A rerun has the same values too.
        is_with_it = _apart(stray, other) < _TWIN_SECONDS or (
            stray.run_id and stray.written >= other.written
        )
        is_copy = is_with_it and not other.run_id
        return memo(values.why_same_job, stray, other) if is_copy else None
    if not stray.traits.framework:
        return memo(values.why_printed, stray, other)
    ours, theirs = stray.loss, other.loss
    if not (other.traits.marks_output_folder and ours and theirs):
        return None
    if stray.printout.unplaced:
        # Placing is slow, so it is tried only where the first loss is somewhere in the other.
        with np.errstate(all="ignore"):
            nearest = theirs.values[
                np.nan_to_num(np.abs(theirs.values - ours.values[0]), nan=np.inf).argmin()
            ]
        if not values.are_near(ours.values[0], nearest):
            return None
        stray = memo(memo(_placer_for, stray.key, other.key), stray, pace_of([other]) or Pace())
        ours = stray.loss
    if not (ours and values.are_near(ours.first.value, theirs.nearest(ours.first.step).value)):
        return None
    return memo(values.why_same_job, stray, other) if len(ours) > 1 < len(theirs) else None


def _placer_for(stray_key: str, other_key: str) -> Callable[[Log, Pace], Log]:
    """Returns a placer. The memo keeps one for each pair of keys, so that it can carry on."""
    return registry.record_placer()


# A job's second logger.


def _loggers_moved(
    strays: list[Log], by_folder: _ByFolder, memo: Memo
) -> Iterator[tuple[str, Move]]:
    if not strays:
        return
    least_exact = min(stray.traits.precedence for stray in strays)
    by_opening = defaultdict[object, list[Log]](list)
    # The tables of folders that have no second logger yet.
    lone = list[Log]()
    for logs in by_folder.values():
        for log in logs:
            is_plain = not (log.traits.framework or log.traits.is_console)
            if is_plain and log.traits.precedence > least_exact and log.loss:
                by_opening[memo(opening_of, log)].append(log)
                if not any(one.traits.precedence == least_exact for one in logs):
                    lone.append(log)
    lone = sorted(lone, key=lambda log: -log.written)[:_MOST_LONE]
    twins, candidates = dict[Log, dict[Log, str]](), defaultdict[Log, list[Log]](list)
    for stray in strays if by_opening else ():
        # A logger with names of its own opens otherwise, but may have the same evaluations.
        timely = (log for log in lone if _apart(log, stray) < _TWIN_SECONDS)
        for other in dict.fromkeys([*by_opening.get(memo(opening_of, stray), ()), *timely]):
            if why := memo(_why_second_logger, stray, other):
                twins.setdefault(stray, {})[other] = why
                candidates[other].append(stray)
    for stray, found in twins.items():
        # A job that is run again with its seed repeats its values, so times tell them apart.
        twin = min(found, key=lambda log: (_apart(log, stray), log.key))
        closest = min(candidates[twin], key=lambda log: (_apart(log, twin), log.key))
        folder, kind = twin.provenance.folder, stray.provenance.format
        if closest is stray and all(log.provenance.format != kind for log in by_folder[folder]):
            move = Move(folder, f"it agrees with {twin.file_name}: {found[twin]}")
            alike = (
                log for log in by_folder[stray.provenance.folder] if log.provenance.format == kind
            )
            yield from ((log.key, move) for log in alike)


def _namesakes_moved(
    strays: list[Log], by_folder: _ByFolder, memo: Memo
) -> Iterator[tuple[str, Move]]:
    """Moves events to a folder of the same name as theirs, whose console prints their values."""
    by_name = defaultdict[str, list[Log]](list)
    for folder, logs in by_folder.items() if strays else ():
        if all(log.traits.is_console for log in logs):
            by_name[os.path.basename(folder)] += (log for log in logs if log.series)
    for stray in strays:
        folder = stray.provenance.folder
        consoles = by_name.get(os.path.basename(folder), [])[:_MOST_LONE]
        timely = (log for log in consoles if _apart(log, stray) < _TWIN_SECONDS)
        found = {log: why for log in timely if (why := memo(_why_its_events, log, stray))}
        if len(found) == 1 and not any(log.traits.is_console for log in by_folder[folder]):
            [(console, why)] = found.items()
            move = Move(console.provenance.folder, f"it agrees with {console.file_name}: {why}")
            yield from ((log.key, move) for log in by_folder[folder])


def _why_its_events(console: Log, events: Log) -> str | None:
    return (
        values.why_printed(console, events)
        or why_same_results(console, events)
        or why_echoed(console, events)
    )


def opening_of(log: Log) -> object:
    """Returns its first loss, as far as the less exact of two loggers keeps it."""
    assert log.loss is not None
    with np.errstate(all="ignore"):
        return log.loss.name, int(log.loss.steps[0]), float(np.float32(log.loss.values[0]))


def _why_second_logger(stray: Log, other: Log) -> str | None:
    folders = stray.provenance.folder, other.provenance.folder
    if folders[0] == folders[1] or other.traits.precedence <= stray.traits.precedence:
        return None
    shared = os.path.commonpath(folders).count(os.sep)
    is_near = all(folder.count(os.sep) - shared <= _TWIN_LEVELS for folder in folders)
    if not is_near:
        return None
    is_timely = _apart(stray, other) < _TWIN_SECONDS
    return why_twins(stray, other) or (why_same_results(stray, other) if is_timely else None)


def why_twins(timed: Log, other: Log) -> str | None:
    """Returns the evidence that two loggers of one job wrote these logs, if there is any."""
    found = values.compare(timed, other)
    return found.evidence if found.is_exact and _kept_pace(timed, other) else None


def _kept_pace(timed: Log, other: Log) -> bool:
    """Jobs with one seed begin alike. One job's loggers end at one step, or passed it together."""
    clock = timed.curves.clock
    if timed.step == other.step or clock is None:
        return timed.step == other.step
    return abs(clock.nearest(other.step or 0).value - other.written) < _TWIN_SECONDS


def _apart(first: Log, second: Log) -> float:
    return abs(first.written - second.written)


# Results inside their run.


def _results_moved(logs: Sequence[Log], moves: Mapping[str, Move]) -> dict[str, Move]:
    results = [log for log in logs if log.traits.holds_results]
    run_folders: dict[str, str | None] = {}
    for log in logs if results else ():
        if log.series and not log.traits.holds_results:
            source = log.provenance
            for place in (os.path.dirname(source.path), source.folder):
                run_folders[place] = moves[log.key].folder if log.key in moves else source.folder
    above = {log.key: os.path.dirname(os.path.dirname(log.provenance.path)) for log in results}
    evidence = "it holds only final results, just inside the folder of the run's curves"
    return {
        key: Move(run_folders[folder], evidence)
        for key, folder in above.items()
        if folder in run_folders
    }


# Evaluations in a folder of their own.


def _evaluations_moved(logs: Sequence[Log], memo: Memo) -> Iterator[tuple[str, Move]]:
    """Moves each to the run in the folder above it, or in a folder `train` beside it."""
    strays = [log for log in logs if is_in_evaluations_folder(log) and is_validation_log(log)]
    above = defaultdict[str, list[Log]](list)
    for log in logs if strays else ():
        if log.loss and log not in strays:
            folder, name = os.path.split(log.provenance.folder)
            above[folder if name in ("train", "training") else log.provenance.folder].append(log)
    for stray in strays:
        near = above.get(os.path.dirname(os.path.dirname(stray.provenance.path)), ())
        if owner := next((log for log in near if memo(joined, stray, ((log,),))), None):
            evidence = "it lies in the run's folder of evaluations, and its steps fit"
            yield stray.key, Move(owner.provenance.folder, evidence)
