"""Keeps the runs beneath some paths up to date, a slice of work at a time.

`RunIndex.work` takes steps until nothing is due. Each step is the first of these that is due:

1. list a folder, which may bring new sources;
2. rebuild a folder's runs;
3. match all logs into runs, which makes the folders that changed stale;
4. read a source, which makes a matching due;
5. bind jobs to their consoles, which may bring new sources, and make a matching due;
6. poll for changes, which may make any of the above due;
7. carry on with a long read that had paused.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from trainwatch._discovery.path_rules import is_within
from trainwatch._discovery.tree import Tree
from trainwatch._formats import registry
from trainwatch._formats.source import Claim, ReadContext, Source
from trainwatch._model.corrections import Project, corrections_for
from trainwatch._model.inference import FileNote
from trainwatch._model.problem import Problem
from trainwatch._model.run import ObservedRun
from trainwatch._runs.checkpoints.late_scores import LateScores
from trainwatch._runs.checkpoints.unplaced import UnplacedFilter
from trainwatch._runs.folders import FolderTable, RunSettings
from trainwatch._runs.jobs.local import LocalJobs
from trainwatch._runs.matching.facts import FolderRelation, Memo
from trainwatch._runs.matching.match import match
from trainwatch._runs.matching.resumes import folders_to_compare
from trainwatch._runs.matching.score_sheets import without_sheets
from trainwatch._runs.naming import Namer
from trainwatch._runs.polling import PollScheduler
from trainwatch._runs.settings import SettingsOfFolders
from trainwatch._runs.sources import FollowedSource, PausableRead, SourceTable
from trainwatch._runs.stores import NearbyStores, OutputFolderFinder
from trainwatch._runs.streams import StreamTable
from trainwatch._system import disks
from trainwatch._system.slurm import QueueWatch

if TYPE_CHECKING:
    from trainwatch._formats.stream.stream import Stream

_EXPLORE_SECONDS = 0.5
_TURN_SECONDS = 0.05
# A matching goes through all logs. While many are waiting to be read, it is repeated only after
# this many times as long as the last one took.
_READING_PER_MATCHING = 30


class RunIndex:
    """All the runs beneath some paths. Only one thread may use it."""

    def __init__(
        self,
        paths: Sequence[str],
        context: ReadContext,
        logs: Sequence[str] = (),
        stall_after: float | None = None,
        panes: Sequence[str] = (),
        projects: Sequence[Project] = (),
        streams: Sequence[Stream] = (),
    ) -> None:
        corrections = lru_cache(maxsize=1024)(partial(corrections_for, projects=projects))
        self._roots = list(dict.fromkeys(map(os.path.abspath, paths)))
        self._tree = Tree(self._roots, registry.FILE_RULES)
        self._sources = SourceTable(self._roots, context, corrections)
        self._folders = FolderTable(context, RunSettings(stall_after, corrections, self._roots))
        self._jobs = LocalJobs(self._roots, logs, panes, self._sources, self._folders, context)
        self.streams = StreamTable(streams, self._sources)
        self._nearby = NearbyStores(self._roots, self._sources)
        self._output_folders = OutputFolderFinder(self._roots)
        self._namer = Namer(self._roots)
        self._memo = Memo()
        self._launch_settings = SettingsOfFolders()
        self._scores = LateScores()
        self._unplaced = UnplacedFilter()
        self._polls = PollScheduler(self._roots, self._tree, self._sources, self._folders)
        # For each device that has been asked about: a folder on it, and the bytes free there.
        self._disks: dict[int | None, tuple[str, int | None]] = {}
        self._sheet_keys: set[str] = set()
        self._hidden: Mapping[str, str] = {}
        # The folders that a poll has visited, and whose statuses it could not update yet.
        self._statuses_due: set[str] = set()
        self._explored = self._next_matching = 0.0
        self._poll_due = True
        self._matching_due = self._binding_due = False
        # No poll has seen all the runs yet. One that comes amid a long read sees only some.
        self._first_full_poll_due = True
        # The last source that was read has neighbours that are still due.
        self._is_amid_a_run = False
        # Rises whenever `runs`, `problems` or `free_bytes` may have changed.
        self.version = 0

    @property
    def busy(self) -> bool:
        is_due = self._poll_due or self._matching_due or self._binding_due
        is_due |= self._first_full_poll_due
        return self._tree.busy or bool(self._sources.unread or self._folders.stale) or is_due

    @property
    def backlog(self) -> tuple[int, int]:
        """How many sources are still to be read, and how many there are."""
        return len(self._sources.unread), len(self._sources.by_key)

    @property
    def long_reads(self) -> Collection[PausableRead]:
        return self._sources.paused.values()

    @property
    def unbegun(self) -> bool:
        """Whether any source that is due has no logs yet."""
        return not all(self._sources.by_key[key].logs for key in self._sources.due)

    def prefer(self, log_keys: Iterable[str]) -> None:
        """Has the sources of these logs read first, and checked at every poll."""
        self._sources.preferred = {k for key in log_keys for k in (key, key.rpartition("#")[0])}

    def runs(self) -> list[ObservedRun]:
        runs = self._unplaced.applied(list(self._folders.runs()))
        runs = self._jobs.with_jobs(self._scores.applied(runs))
        return self._namer.named(self.streams.applied(runs, self._are_streams_built))

    @property
    def _are_streams_built(self) -> bool:
        """Whether the runs of the streams are those of their last reads."""
        folders = (one.folder for one in self.streams.followed)
        return not self._matching_due and self._folders.stale.keys().isdisjoint(folders)

    def problems(self) -> list[Problem]:
        unread = [p for folder in self._folders.by_path.values() for p in folder.problems]
        unread += self._scores.problems
        unread.sort(key=lambda problem: problem.path)
        return self.streams.problems() + unread + self._jobs.problems() + self._tree.problems()

    def file_notes(self, places: Sequence[str]) -> list[FileNote]:
        """Says what became of each file at or beneath these places. An empty one means all."""
        from trainwatch._runs.file_notes import FileNotes

        folders = self._folders.by_path.values()
        runs = self.runs()
        hidden = {**self._hidden, **self._scores.unjoined}
        notes = FileNotes(self._tree, self._sources, folders, runs, hidden)
        return notes.beneath(places)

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
        """Shows each of the user's training jobs as a run from now on, wherever it works."""
        self._jobs.binder.all_jobs = self._poll_due = True

    def see_gpu_users(self, pids: Collection[int]) -> None:
        self._jobs.binder.evidence.gpu_pids = pids

    def free_bytes(self, run: ObservedRun) -> int | None:
        """Returns the free space on a run's disk. From now on each poll measures that disk."""
        if run.device not in self._disks:
            self._disks[run.device] = str(run.path), disks.free_bytes(str(run.path))
        return self._disks[run.device][1]

    def folders_to_watch(self, most: int) -> list[str]:
        return self._polls.folders_to_watch(most)

    def follow(self, key: str, create: Callable[[], Source]) -> None:
        """Adds a source that is no file beneath the paths."""
        self._sources.add(key, lambda context: create(), self._roots[0], self._roots[0])

    def notice(self, paths: Collection[str]) -> None:
        """Takes in the paths that file events have reported as changed."""
        self._sources.notice(paths)
        for path in paths:
            self._tree.check(os.path.dirname(path))
            self._tree.check(path)

    def poll(self) -> None:
        """Makes a poll due, which finds changes that sent no event and updates the statuses."""
        self._poll_due = True
        if self._sources.due:  # The full poll has to wait until they are read.
            self._polls.poll_sources()

    def work(self, seconds: float) -> None:
        """Does what is due for about this long. With no limit, each read runs to its end."""
        began = time.monotonic()
        self._take_in_listings()
        while self.busy:
            self._take_one_step(seconds if math.isinf(seconds) else min(seconds, _TURN_SECONDS))
            self._take_in_listings()
            if time.monotonic() - began > seconds:
                break
        # A stream may have ended, or failed, with no change in its logs.
        self.version += self.streams.has_unapplied_reads

    def _take_one_step(self, turn_seconds: float) -> None:
        due, stale = self._sources.can_begin_a_read, self._folders.stale
        # Listing goes in spells, so that a run is seldom read before all its files are known.
        if not (due or stale or self._matching_due) and self._explored >= _EXPLORE_SECONDS:
            self._explored = 0.0
        # With no limit nobody sees the runs meanwhile, so all the reading comes first.
        may_wait = math.isinf(turn_seconds) or time.monotonic() < self._next_matching
        if self._tree.busy and (self._explored < _EXPLORE_SECONDS or math.isinf(turn_seconds)):
            started = time.monotonic()
            self._tree.explore_one()
            self._explored += time.monotonic() - started
        elif stale and not self._matching_due:
            self._rebuild()
        elif self._matching_due and not (due and (may_wait or self._is_amid_a_run)):
            self._match()
        elif due:
            self._read_next(turn_seconds)
        elif self._binding_due:
            self._binding_due = False
            self._matching_due = self._jobs.follow_consoles()
        elif self._poll_due:
            self._poll_due = False
            self._poll()
        elif self._sources.paused:
            self._read_next(turn_seconds)
        elif self._first_full_poll_due:
            self._poll()

    def _take_in_listings(self) -> None:
        """Passes the files that came or went to the sources, and marks their folders as stale."""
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
        """Reads one source, and has its neighbours read next, so that a run first shows whole."""
        if (source := self._sources.read_next(seconds)) is None:
            return
        self._want_previewed(source)
        # Most files of a dataset are no logs, and change nothing.
        was_shown = source.key in self._folders.filed_in or source.key in self._sheet_keys
        self._matching_due |= bool(source.logs or source.problems or was_shown)
        self._is_amid_a_run = bool(self._sources.due) and self._sources.bring_forward(
            self._tree.files_near(source.folder)
        )

    def _want_previewed(self, source: FollowedSource) -> None:
        """Has those runs of a store outside the paths read that may belong to a run within."""
        wanted = {
            run.id
            for run in source.previews
            if self._jobs.may_write(run) or self._output_folders.possible(run)
        }
        if wanted and source.paused is None:
            source.want(wanted)
            self._sources.due[source.key] = None

    def _match(self) -> None:
        began, sources = time.monotonic(), self._sources.by_key.values()
        logs, sheets = without_sheets([log for source in sources for log in source.logs])
        if sheets != self._scores.sheets:
            self._scores.sheets, self._sheet_keys = sheets, {log.key for log in sheets}
            self.version += 1
        jobs = self._jobs.bindings(logs)
        stores = self._output_folders.of_logs(logs, jobs)
        settings = self._launch_settings.of(folders_to_compare(logs))
        matching = match(logs, jobs, stores, self._memo, settings)
        output_folders = {
            source.key: binding.home.folder
            for source, binding in self._jobs.bound_sources().items()
            if binding.home.relation is FolderRelation.OUTPUT_DIR
        }
        self._folders.take(matching.folders, sources, output_folders)
        self._hidden = matching.hidden
        # A read that found nothing new makes no folder stale, though its process may have gone.
        self._update_statuses()
        self._matching_due = False
        self._binding_due = True
        now = time.monotonic()
        self._next_matching = now + _READING_PER_MATCHING * (now - began)

    def _rebuild(self) -> None:
        self._folders.rebuild(next(iter(self._folders.stale)))
        self.version += 1

    def _poll(self) -> None:
        if not self._sources.unread:
            self._first_full_poll_due = False
        # Processes first: whatever one wrote before it left is then read before it is judged.
        jobs_changed = self._jobs.poll(self._add_root)
        if jobs_changed:
            self.version += 1
        self._matching_due |= self._jobs.follow_consoles() or jobs_changed
        binder = self._jobs.binder
        self._nearby.poll(binder.evidence.environment_of(job) for job, _ in binder.candidate_jobs)
        for source in self._nearby.sources():
            self._want_previewed(source)
        self._statuses_due.update(folder.path for folder in self._polls.poll())
        self._measure_disks()
        self._update_statuses()

    def _update_statuses(self) -> None:
        """Updates the statuses that are due, except those that must wait for a read."""
        unread, paths = self._sources.unread, self._statuses_due
        self._statuses_due = set()
        for folder in filter(None, map(self._folders.by_path.get, paths)):
            if unread and not unread.isdisjoint(folder.source_keys):
                self._statuses_due.add(folder.path)
            # A stale folder's statuses are updated when it is rebuilt.
            elif folder.path not in self._folders.stale and folder.update_statuses():
                self.version += 1

    def _add_root(self, path: str) -> bool:
        """Has one more folder searched. Returns False if it is searched already."""
        if any(is_within(path, root) for root in self._roots):
            return False
        self._roots.append(path)
        self._tree.add_root(path)
        self._poll_due = True  # Its runs are then there to be given their processes.
        return True

    def _measure_disks(self) -> None:
        for device, (path, before) in list(self._disks.items()):
            free = disks.free_bytes(path)
            if free != before:
                self.version += 1
            if free is None:
                del self._disks[device]
            else:
                self._disks[device] = path, free
