"""Finds the folder in which each run of W&B, MLflow or trackio is shown.

A tracker keeps its runs in a store of its own, apart from the job's output folder. A run is moved
to that folder if its settings name it, if its job is known to use it, or if a log there has the
same values. Otherwise it stays in its store, and is shown only if that is beneath the user's paths.
"""

from __future__ import annotations

import dataclasses
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from trainwatch._formats import registry
from trainwatch._model.log import Log
from trainwatch._runs.launches import TOGETHER_SECONDS
from trainwatch._runs.matching import values
from trainwatch._runs.matching.across_folders import opening_of, why_twins
from trainwatch._runs.matching.facts import (
    Binding,
    FolderRelation,
    Home,
    Memo,
    Move,
    OutputFolders,
    TrackedRun,
)

_MOST_EARLIER = 20


class Neighbours:
    """The logs that are no tracker's and no console, with the folders that they are shown in."""

    def __init__(self, logs: Sequence[Log], moves: Mapping[str, Move], memo: Memo) -> None:
        self._logs, self._moves, self._memo = logs, moves, memo

    def of(self, folder: str) -> list[Log]:
        return self._by_folder.get(folder, [])

    def why_agrees(self, run: TrackedRun, other: Log) -> str | None:
        found = (self._memo(values.why_same_job, log, other) for log in run.logs)
        return next(filter(None, found), None)

    def twin_of(self, run: TrackedRun) -> Move | None:
        """Finds another logger of the same job, as when Lightning has a CSV logger too."""
        first, found = run.logs[0], {}
        if not (first.loss and self._by_opening):
            return None
        for log in self._by_opening.get(self._memo(opening_of, first), ()):
            is_together = abs(log.written - first.written) < TOGETHER_SECONDS
            if is_together and (why := self._memo(why_twins, first, log)):
                found[self._folder_of(log)] = f"it agrees with {log.file_name}: {why}"
        return Move(*found.popitem()) if len(found) == 1 else None

    def _folder_of(self, log: Log) -> str:
        move = self._moves.get(log.key)
        return move.folder if move and move.folder else log.provenance.folder

    @cached_property
    def _by_folder(self) -> dict[str, list[Log]]:
        found = defaultdict[str, list[Log]](list)
        for log in self._logs:
            if not (log.tracking or log.traits.is_console) and log.loss:
                found[self._folder_of(log)].append(log)
        return found

    @cached_property
    def _by_opening(self) -> dict[object, list[Log]]:
        found = defaultdict[object, list[Log]](list)
        for logs in self._by_folder.values():
            for log in logs:
                found[self._memo(opening_of, log)].append(log)
        return found


def moves_of_tracked(
    runs: Sequence[TrackedRun],
    jobs: Mapping[str, Binding],
    stores: Mapping[str, OutputFolders],
    neighbours: Neighbours,
) -> Iterator[tuple[TrackedRun, Move, Binding | None]]:
    """Yields each run that leaves its store or has a job, with that job as its folder sees it."""
    claims = defaultdict[tuple[str, str], dict[TrackedRun, Move]](dict)
    for run in runs:
        move = _output_folder(run, jobs.get(run.key), stores.get(run.key), neighbours)
        if move and move.folder:
            claims[move.folder, run.latest.provenance.format][run] = move
    granted = {
        run: claimants[run]
        for (folder, _), claimants in claims.items()
        for run in _current(list(claimants), neighbours, folder)
    }
    parents = {run.tracking.parent for run in runs}
    for run in runs:
        job, move, source = jobs.get(run.key), granted.get(run), run.latest.provenance
        relation = job.home.relation if job else FolderRelation.ANCESTOR
        if not run.has_points and run.tracking.id in parents:
            yield run, Move(None, "it only holds other runs"), None
        elif job and relation is FolderRelation.WORKING_DIR and not (move or run.latest.trial):
            yield run, Move(job.home.folder, job.evidence), job
        elif job and (move or not source.is_outside or relation is FolderRelation.OUTPUT_DIR):
            move = move or Move(source.folder, job.evidence)
            home = Home(move.folder or "", FolderRelation.OUTPUT_DIR)
            yield run, move, dataclasses.replace(job, home=home)
        elif move:
            yield run, move, None
        elif source.is_outside:
            yield run, Move(None, "it is of no run beneath the paths"), None


def moves_of_printers(
    consoles: Sequence[Log], tracked: Sequence[tuple[Log, str]], memo: Memo
) -> Iterator[tuple[str, Move]]:
    """Finds consoles that only print what a tracker's log holds. `tracked` has those, with folders.

    Both end with their job, and a job that is run again repeats its values, so times must fit too.
    An earlier run of a console may have ended at any time, so it must fit just one earlier log.
    """
    by_time = sorted(tracked, key=lambda pair: pair[0].written)
    times = [log.written for log, _ in by_time]
    for console in consoles:
        start = bisect_right(times, console.written - TOGETHER_SECONDS)
        near = by_time[start : bisect_left(times, console.written + TOGETHER_SECONDS)]
        for log, folder in sorted(near, key=lambda pair: abs(pair[0].written - console.written)):
            if why := memo(values.why_printed, console, log):
                yield console.key, Move(folder, f"it agrees with the {log.provenance.label}: {why}")
                break
        else:
            earlier = by_time[:start][-_MOST_EARLIER:] if console.traits.is_past else ()
            whys = (
                (log, folder, memo(values.why_printed, console, log)) for log, folder in earlier
            )
            if len(fitting := [found for found in whys if found[2]]) == 1:
                log, folder, why = fitting[0]
                yield console.key, Move(folder, f"it agrees with the {log.provenance.label}: {why}")


def _output_folder(
    run: TrackedRun, job: Binding | None, named: OutputFolders | None, neighbours: Neighbours
) -> Move | None:
    if run.latest.trial:
        return None  # The job's folder is the whole study's.
    if named and named.sure:
        return Move(named.sure, "its settings name this folder")
    if job and job.home.relation is FolderRelation.OUTPUT_DIR:
        return Move(job.home.folder, f"{job.evidence}, and has this folder")
    # A name that is relative to an unknown folder, or to another machine's, proves nothing alone.
    for folder in named.possible if named else ():
        for log in neighbours.of(folder):
            if why := neighbours.why_agrees(run, log):
                return Move(folder, f"it agrees with {log.file_name}: {why}")
    return neighbours.twin_of(run)


def _current(claimants: list[TrackedRun], neighbours: Neighbours, folder: str) -> list[TrackedRun]:
    """Of the runs that used one folder, the last has it, together with those that it resumed."""
    current: list[TrackedRun] = []
    resumed_at: int | None = None
    for run in reversed(claimants):
        loss = run.logs[0].loss
        if loss is None:
            if resumed_at is None:
                current.append(run)
            continue
        ended = run.latest.written + TOGETHER_SECONDS
        later = [log for log in neighbours.of(folder) if log.written > ended]
        if resumed_at is None and later and not any(neighbours.why_agrees(run, n) for n in later):
            break  # The folder has gone to a job that reports to no tracker.
        if resumed_at is not None and loss.first.step >= resumed_at:
            continue
        current.append(run)
        resumed_at = loss.first.step
        if _is_from_scratch(run):
            break
    return current


def _is_from_scratch(run: TrackedRun) -> bool:
    loss = run.logs[0].loss
    assert loss is not None
    if len(loss) > 1:
        return loss.is_from_scratch
    interval = registry.PLAN_OF(run.latest.config).log_interval
    return interval is None or loss.first.step <= interval
