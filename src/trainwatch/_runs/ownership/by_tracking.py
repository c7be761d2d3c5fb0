"""Finds the output folder, and the job, that a tracker's run belongs to."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

from trainwatch._discovery.path_rules import is_within
from trainwatch._formats import registry
from trainwatch._model.log import Log
from trainwatch._model.run import Tracking
from trainwatch._runs.launches import TOGETHER_SECONDS
from trainwatch._runs.nearby_stores import folders_above
from trainwatch._runs.ownership import tracked_jobs
from trainwatch._runs.ownership.agreement import agreement, mostly, prints_same_values
from trainwatch._runs.ownership.by_process import ConsoleBinding, JobBinder
from trainwatch._runs.ownership.by_values import are_twins, opening_of
from trainwatch._runs.ownership.homes import FolderRelation, Home
from trainwatch._runs.ownership.tracked_jobs import Bundle


class Placement(NamedTuple):
    # None if it is not shown.
    folder: str | None
    tie: ConsoleBinding | None = None


class TrackedRuns:
    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = roots
        self._binder: JobBinder | None = None
        # By the key of each tracker's log.
        self._placements: dict[str, Placement] = {}
        # For each console that only prints what a tracker's run holds: that run's folder.
        self.consoles: dict[str, str] = {}
        self._ties: dict[str, ConsoleBinding] = {}
        self._folders: dict[tuple[Tracking, int], list[str]] = {}

    def follow_jobs_of(self, binder: JobBinder) -> None:
        self._binder = binder

    def wants(self, tracking: Tracking) -> bool:
        jobs = (job for job, _ in (self._binder.around if self._binder else ()))
        return any(tracked_jobs.may_write(job, tracking) for job in jobs) or any(
            map(os.path.isdir, self._folders_meant(tracking))
        )

    def placement_of(self, log: Log) -> Placement | None:
        """None if it is no tracker's. One that may have an output folder waits to be placed."""
        if log.tracking is None:
            return None
        may_move = log.provenance.is_outside or log.tracking.output_folder
        return self._placements.get(log.key) or Placement(
            None if may_move else log.provenance.folder
        )

    def reconsider(self, logs: Iterable[Log], owners: dict[str, str]) -> set[str]:
        """`owners` has the other logs that are not where they lie. Returns the keys that moved."""
        by_id, others = defaultdict[tuple[str, str], list[Log]](list), list[Log]()
        for log in logs:
            (by_id[log.provenance.format, log.tracking.id] if log.tracking else others).append(log)
        bundles = [Bundle(found) for found in by_id.values()]
        before, consoles = self._placements, self.consoles
        self._placements, self.consoles = {}, {}
        if bundles and self._binder:
            self._ties |= tracked_jobs.ties_of(bundles, self._binder)
            self._place(
                sorted(bundles, key=lambda b: (b.began, b.key)), _Neighbours(others, owners)
            )
            self._place_consoles(bundles, [log for log in others if log.key not in owners])
        moved = {key for key, now in self._placements.items() if before.get(key) != now}
        return moved | {key for key, _ in consoles.items() ^ self.consoles.items()}

    def _place_consoles(self, bundles: list[Bundle], logs: list[Log]) -> None:
        """Both end with their job, and a job that is run again repeats its values."""
        loose = (log for log in logs if log.traits.is_console and log.series and not log.job)
        for console in (log for log in loose if not log.provenance.attached):
            apart = ((abs(log.written - console.written), log) for b in bundles for log in b.logs)
            near = sorted((pair for pair in apart if pair[0] < TOGETHER_SECONDS), key=itemgetter(0))
            told = next((log for _, log in near if prints_same_values(console, log)), None)
            if told and (folder := self._placements[told.key].folder):
                self.consoles[console.key] = folder

    def _place(self, bundles: list[Bundle], neighbours: _Neighbours) -> None:
        claims = defaultdict[tuple[str, str], list[Bundle]](list)
        for bundle in bundles:
            if folder := self._claimed_by(bundle, neighbours):
                claims[folder, bundle.latest.provenance.format].append(bundle)
        adopted = {
            b.key: f for (f, _), found in claims.items() for b in _current(found, neighbours.of(f))
        }
        parents = {bundle.tracking.parent for bundle in bundles}
        for bundle in bundles:
            folder, tie = self._home_of(bundle, adopted.get(bundle.key))
            # A run that only holds others has nothing to show.
            folder = folder if bundle.has_points or bundle.tracking.id not in parents else None
            for log in bundle.logs:
                self._placements[log.key] = Placement(folder, tie if log is bundle.latest else None)

    def _home_of(self, bundle: Bundle, output_folder: str | None) -> Placement:
        tie, own = self._ties.get(bundle.key), bundle.latest.provenance
        relation = tie.home.relation if tie else FolderRelation.ANCESTOR
        if tie and relation is FolderRelation.WORKING_DIR and not output_folder:
            return Placement(tie.home.folder, tie)
        is_shown = not own.is_outside or relation is FolderRelation.OUTPUT_DIR
        folder = output_folder or (own.folder if is_shown else None)
        return Placement(
            folder, tie and tie._replace(home=Home(folder or "", FolderRelation.OUTPUT_DIR))
        )

    def _claimed_by(self, bundle: Bundle, neighbours: _Neighbours) -> str | None:
        tracking, tie = bundle.tracking, self._ties.get(bundle.key)
        meant = list(filter(os.path.isdir, self._folders_meant(tracking)))
        told = os.path.realpath(
            os.path.join(tracking.working_folder or os.sep, tracking.output_folder)
        )
        for folder in meant:
            if os.path.realpath(folder) == told or is_within(bundle.latest.provenance.path, folder):
                return folder
        if tie and tie.home.relation is FolderRelation.OUTPUT_DIR:
            return tie.home.folder
        if tie and tie.job and tracking.output_folder:
            told = os.path.realpath(os.path.join(tie.job.folder, tracking.output_folder))
            if found := [folder for folder in meant if os.path.realpath(folder) == told]:
                return found[0]
        # A name that is relative to an unknown folder, or to another machine's, proves nothing.
        agreeing = (f for f in meant if any(_agree(bundle, log) for log in neighbours.of(f)))
        return next(agreeing, None) or neighbours.twin_of(bundle)

    def _folders_meant(self, tracking: Tracking) -> list[str]:
        """Those beneath the user's paths that its output folder may be."""
        key = tracking, len(self._roots)
        if tracking.output_folder and key not in self._folders:
            named, found = os.path.normpath(tracking.output_folder), []
            # A copy of a run keeps the end of its path.
            endings = [named, os.path.basename(named)] if os.path.isabs(named) else [named]
            for root in self._roots:
                real = os.path.realpath(root)
                bases = filter(None, (tracking.working_folder, real, *folders_above(real)))
                paths = (
                    os.path.realpath(os.path.join(base, end)) for base in bases for end in endings
                )
                found += [root + path[len(real) :] for path in paths if is_within(path, real)]
            self._folders[key] = list(dict.fromkeys(found))
        return self._folders.get(key, [])


class _Neighbours:
    """The logs that are no tracker's."""

    def __init__(self, logs: Sequence[Log], owners: dict[str, str]) -> None:
        self._folders = {log.key: owners.get(log.key, log.provenance.folder) for log in logs}
        self._by_folder = defaultdict[str, list[Log]](list)
        self._by_opening = defaultdict[object, list[Log]](list)
        for log in logs:
            if log.loss and not log.traits.is_console:
                self._by_folder[self._folders[log.key]].append(log)
                self._by_opening[opening_of(log)].append(log)

    def of(self, folder: str) -> list[Log]:
        return self._by_folder.get(folder, [])

    def twin_of(self, bundle: Bundle) -> str | None:
        """As when Lightning has a CSV logger too."""
        first = bundle.logs[0]
        alike = self._by_opening.get(opening_of(first), ()) if first.loss else ()
        twins = [log for log in alike if abs(log.written - first.written) < TOGETHER_SECONDS]
        folders = {self._folders[log.key] for log in twins if are_twins(first, log)}
        return folders.pop() if len(folders) == 1 else None


def _agree(bundle: Bundle, other: Log) -> bool:
    return any(mostly(agreement(log, other)) for log in bundle.logs)


def _current(claimants: list[Bundle], own_logs: list[Log]) -> list[Bundle]:
    """Of the runs that used one folder, the last has it, together with those that it resumed."""
    current: list[Bundle] = []
    resumed_at: int | None = None
    for bundle in reversed(claimants):
        loss = bundle.logs[0].loss
        if loss is None:
            current += [bundle] if resumed_at is None else []
            continue
        later = [log for log in own_logs if log.written > bundle.latest.written + TOGETHER_SECONDS]
        if resumed_at is None and later and not any(_agree(bundle, log) for log in later):
            break  # The folder has gone to a job that reports to no tracker.
        if resumed_at is not None and loss.first.step >= resumed_at:
            continue
        current.append(bundle)
        resumed_at = loss.first.step
        if _is_from_scratch(bundle):
            break
    return current


def _is_from_scratch(bundle: Bundle) -> bool:
    loss, interval = bundle.logs[0].loss, registry.PLAN_OF(bundle.latest.config).log_interval
    assert loss is not None
    return loss.is_from_scratch or (
        len(loss) == 1 and loss.first.step <= (interval or loss.first.step)
    )
