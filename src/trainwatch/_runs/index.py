"""Keeps the runs beneath some paths up to date, a slice of work at a time."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from trainwatch._discovery.path_rules import is_within
from trainwatch._discovery.tree import Tree
from trainwatch._formats import registry
from trainwatch._formats.source import Claim, ReadContext, Source
from trainwatch._model.log import Log
from trainwatch._model.problem import Problem
from trainwatch._model.run import ObservedRun
from trainwatch._runs import job_notes
from trainwatch._runs.folder_table import FolderTable
from trainwatch._runs.job_desk import LocalJobs
from trainwatch._runs.naming import Namer
from trainwatch._runs.nearby_stores import NearbyStores
from trainwatch._runs.ownership.by_tracking import TrackedRuns
from trainwatch._runs.ownership.by_values import Adopter
from trainwatch._runs.ownership.homes import FolderRelation
from trainwatch._runs.patrol import PollScheduler
from trainwatch._runs.source_table import SourceTable
from trainwatch._runs.tracked_source import FollowedSource
from trainwatch._runs.turns import PausableRead
from trainwatch._system import disks
from trainwatch._system.slurm import QueueWatch

_EXPLORE_SECONDS = 0.5
_TURN_SECONDS = 0.05


class RunIndex:
    def __init__(
        self,
        paths: Sequence[str],
        context: ReadContext,
        logs: Sequence[str] = (),
        stall_after: float | None = None,
        panes: Sequence[str] = (),
    ) -> None:
        self._roots = list(dict.fromkeys(map(os.path.abspath, paths)))
        self._tracked = TrackedRuns(self._roots)
        context = context._replace(wants=self._tracked.wants)
        self._tree = Tree(self._roots, registry.FILE_RULES)
        self._sources = SourceTable(self._roots, context)
        self._folders = FolderTable(context, stall_after)
        self._jobs = LocalJobs(self._roots, logs, panes, (self._sources, self._folders), context)
        self._tracked.follow_jobs_of(self._jobs.binder)
        self._nearby = NearbyStores(self._roots, self._sources)
        self._adopter = Adopter()
        self._namer = Namer(self._roots)
        self._patrol = PollScheduler(self._roots, self._tree, self._sources, self._folders)
        # For each device that has been asked about: a folder on it, and the bytes free there.
        self._disks: dict[int | None, tuple[str, int | None]] = {}
        self._explored = 0.0
        self._poll_due, self._owners_due = True, False
        # Rises whenever `runs`, `problems` or `free_bytes` may have changed.
        self.version = 0

    @property
    def busy(self) -> bool:
        due = self._sources.unread or self._folders.stale or self._poll_due or self._owners_due
        return self._tree.busy or bool(due)

    @property
    def backlog(self) -> tuple[int, int]:
        """How many sources are still to be read, of how many."""
        return len(self._sources.unread), len(self._sources.by_key)

    @property
    def long_reads(self) -> Collection[PausableRead]:
        return self._sources.paused.values()

    @property
    def unbegun(self) -> bool:
        """Whether any source that is due has no logs yet."""
        return not all(self._sources.by_key[key].logs for key in self._sources.due)

    def prefer(self, log_keys: Iterable[str]) -> None:
        """Their sources are read first, and looked at in every poll."""
        self._sources.preferred = {k for key in log_keys for k in (key, key.rpartition("#")[0])}

    def runs(self) -> list[ObservedRun]:
        return self._namer.named(self._jobs.with_jobs(list(self._folders.runs())))

    def problems(self) -> list[Problem]:
        unread = [p for folder in self._folders.by_path.values() for p in folder.problems]
        unread.sort(key=lambda problem: problem.path)
        return unread + self._jobs.problems() + self._tree.problems()

    @property
    def shows_all_jobs(self) -> bool:
        return self._jobs.binder.all_jobs

    @property
    def scheduler(self) -> QueueWatch:
        return self._jobs.slurm.watch

    @property
    def awaits_scheduler(self) -> bool:
        return self._jobs.slurm.is_awaited

    def show_all_jobs(self) -> None:
        """From now on each of the user's training jobs is a run, wherever it is."""
        self._jobs.binder.all_jobs = self._poll_due = True

    def see_gpu_users(self, pids: Collection[int]) -> None:
        self._jobs.binder.evidence.gpu_pids = pids

    def free_bytes(self, run: ObservedRun) -> int | None:
        """On its disk, as of the last poll. From now on each poll measures that disk."""
        if run.device not in self._disks:
            self._disks[run.device] = str(run.path), disks.free_bytes(str(run.path))
        return self._disks[run.device][1]

    def folders_to_watch(self, most: int) -> list[str]:
        return self._patrol.folders_to_watch(most)

    def follow(self, key: str, create: Callable[[], Source]) -> None:
        """Adds a source that is no file beneath the paths."""
        self._sources.add(key, create, self._roots[0])

    def notice(self, paths: Collection[str]) -> None:
        """File events said that these changed."""
        self._sources.notice(paths)
        for path in paths:
            self._tree.check(os.path.dirname(path))
            self._tree.check(path)

    def poll(self) -> None:
        """Look for changes that no event told of, and let time pass."""
        self._poll_due = True
        if self._sources.due:  # The whole of it has to wait for them.
            self._patrol.poll_sources()

    def work(self, seconds: float) -> None:
        """For about this long. With no limit, each read runs to its end."""
        began = time.monotonic()
        self._take_in_listings()
        while self.busy:
            self._take_one_step(seconds if math.isinf(seconds) else min(seconds, _TURN_SECONDS))
            self._take_in_listings()
            if time.monotonic() - began > seconds:
                return

    def _take_one_step(self, turn_seconds: float) -> None:
        due, stale = self._sources.can_begin_a_read, self._folders.stale
        # Listing goes in spells, so that a run is seldom read before all its files are known.
        if not (due or stale):
            self._explored = 0.0 if self._explored >= _EXPLORE_SECONDS else self._explored
        if self._tree.busy and self._explored < _EXPLORE_SECONDS:
            started = time.monotonic()
            self._tree.explore_one()
            self._explored += time.monotonic() - started
        elif due:
            self._read_next(turn_seconds)
        elif self._owners_due:
            self._owners_due = False
            self._jobs.attach()
            self._reconsider_owners()
        elif stale:
            self._rebuild(next(iter(stale)))
        elif self._poll_due:
            self._poll_due = False
            self._poll()
        elif self._sources.paused:
            self._read_next(turn_seconds)

    def _take_in_listings(self) -> None:
        tree = self._tree
        changes, tree.changes = tree.changes, {}
        for path, is_there in changes.items():
            self._sources.set_claim(path, Claim.FOUND, is_there)
        while tree.listed:
            path = tree.listed.pop()
            if path in self._roots:
                is_file = os.path.exists(path) and not os.path.isdir(path)
                self._sources.set_claim(path, Claim.NAMED, is_file)
            self._folders.mark_stale(path, on_disk=True)
            self._folders.mark_stale(os.path.dirname(path), on_disk=True)
            self.version += 1

    def _read_next(self, seconds: float) -> None:
        """Reads one source and its neighbours, so that a run first shows up whole."""
        if (source := self._sources.read_next(seconds)) is None:
            return
        paths = self._file(source)
        self._owners_due |= bool(self._folders.stale or source.logs)
        for path in paths if self._sources.due else ():
            if not self._sources.bring_forward(self._tree.files_near(path)):
                self._rebuild(path)

    def _file(self, source: FollowedSource) -> list[str]:
        home, adopter = self._jobs.owner_of(source), self._adopter.owners.get(source.key)
        adopter = adopter or self._tracked.consoles.get(source.key)
        if home and home.relation is FolderRelation.ANCESTOR and not adopter:
            self._owners_due = True
            return self._folders.withdraw(source.key)
        owner = home.folder if home and home.relation is FolderRelation.OUTPUT_DIR else adopter
        return self._folders.file(source, self._placed(source, owner), owner)

    def _placed(self, source: FollowedSource, owner: str | None) -> Iterator[tuple[str, Log]]:
        for log in source.logs:
            folder, tie = self._tracked.placement_of(log) or (owner or log.provenance.folder, None)
            if folder:
                yield folder, job_notes.tied(log, tie) if tie else log

    def _reconsider_owners(self) -> None:
        sources = self._sources.with_logs
        keys = self._adopter.reconsider(sources)
        logs = (log for source in sources for log in source.logs)
        moved = self._tracked.reconsider(logs, self._adopter.owners)
        keys |= {s.key for s in sources if moved and any(log.key in moved for log in s.logs)}
        for source in filter(None, map(self._sources.by_key.get, keys)):
            self._file(source)

    def _rebuild(self, path: str) -> None:
        self._folders.rebuild(path)
        self.version += 1

    def _poll(self) -> None:
        # Processes first: whatever one wrote before it left is then read before it is judged.
        jobs_changed, binder = self._jobs.look(self._add_root), self._jobs.binder
        self.version += jobs_changed
        self._owners_due |= jobs_changed
        self._jobs.attach()
        self._nearby.look(binder.evidence.whereabouts(job) for job, _ in binder.around)
        visited = self._patrol.look()
        self._measure_disks()
        due = self._sources.unread
        for folder in visited:
            if due.isdisjoint(folder.source_keys) and folder.judge():
                self.version += 1

    def _add_root(self, path: str) -> bool:
        if any(is_within(path, root) for root in self._roots):
            return False
        self._roots.append(path)
        self._tree.add_root(path)
        self._poll_due = True  # Its runs are then there to be told of their processes.
        return True

    def _measure_disks(self) -> None:
        for device, (path, before) in list(self._disks.items()):
            free = disks.free_bytes(path)
            self.version += free != before
            if free is None:
                del self._disks[device]
            else:
                self._disks[device] = path, free
