"""Ties running jobs, and what they print to, to the runs that they belong to."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import IntEnum

from trainwatch._formats.pane.request import PaneRequest
from trainwatch._runs.folders import RunFolder
from trainwatch._runs.jobs.evidence import JobEvidence, pane_request
from trainwatch._runs.jobs.homes import HomeFinder
from trainwatch._runs.matching.facts import Binding, FolderRelation, Home
from trainwatch._system.jobs import JobFinder, RunningJob


class _Presence(IntEnum):
    NOTHING, FOLDER, OWN_LOGS = range(3)


class JobBinder:
    def __init__(
        self,
        roots: Sequence[str],
        given: Mapping[str, PaneRequest | None],
        clock: Callable[[], float],
    ) -> None:
        """`given` has the files and panes that the user named. `roots` may grow."""
        # Each console to follow.
        self.ties: dict[str, Binding] = {}
        # The jobs that have a place here, as of the last look.
        self.present: list[tuple[RunningJob, Home]] = []
        # Also those that have shown no sign of training, which a tracker's run would be.
        self.around: list[tuple[RunningJob, Home]] = []
        # The consoles that a scheduler names. A process that is seen here knows better.
        self.scheduled: dict[str, Binding] = {}
        self.all_jobs = False
        self.evidence = JobEvidence(clock)
        self._roots, self._given, self._finder = roots, given, JobFinder()
        self.homes = HomeFinder(roots, self.evidence)
        self._given_to: dict[str, str] = {}
        self._written: dict[str, Binding] = {}
        self._occupied: set[str] = set()
        # Consoles that a job was seen to write, and the most that their folder has held.
        self._seen: dict[str, tuple[Binding, _Presence]] = {}

    @property
    def jobs(self) -> Sequence[RunningJob]:
        """All of the user's, wherever they work."""
        return self._finder.jobs

    def find_jobs(self, folders: Mapping[str, RunFolder]) -> dict[str, float]:
        """Returns the output folders that are to be searched, with when their jobs began."""
        may_be_live = not folders or any(folder.may_be_live for folder in folders.values())
        if self.all_jobs or may_be_live:
            self._finder.scan()
        self.evidence.keep_only(self._finder.jobs)
        training = filter(self.evidence.trains, self._finder.jobs if self.all_jobs else ())
        return {path: j.process.started for j in training for path in self.homes.output_folders(j)}

    def place_jobs(self, folders: Mapping[str, RunFolder]) -> None:
        """Finds each job's folder and consoles, and passes each folder its processes."""
        if jobs := self._finder.jobs:
            self.homes.refresh()
        self.present = [(j, h) for j in jobs for h in self.homes.homes(j, folders, self.all_jobs)]
        placed = {job.process for job, _ in self.present}
        others = (
            (j, self.homes.lodging(j, self.all_jobs)) for j in jobs if j.process not in placed
        )
        self.around = [*self.present, *((job, home) for job, home in others if home)]
        pids, ties = defaultdict[str, set[int]](set), defaultdict[str, list[Binding]](list)
        by_hand = {pane.address.target for pane in self._given.values() if pane}
        for job, home in self.present:
            pids[home.folder] |= job.pids if home.relation is FolderRelation.OUTPUT_DIR else set()
            for path in job.outputs.files:
                near = self.homes.respelled(path)
                ties[near or path].append(Binding(home, job, None, near is not None))
            if (pane := pane_request(job)) and not by_hand:
                ties[pane.key].append(Binding(home, job, pane))
        for path in filter(folders.__contains__, {*pids, *self._occupied}):
            folders[path].see_processes(pids.get(path, ()))
        self._occupied = set(pids)
        # A log that several runs share, as nohup.out may be, says nothing sure of any.
        self._written = {
            key: found[0]
            for key, found in ties.items()
            if len(found) == 1
            or {tie.home for tie in found}
            == {Home(found[0].home.folder, FolderRelation.OUTPUT_DIR)}
        }

    def reconsider(self, folders: Mapping[str, RunFolder]) -> set[str]:
        """Returns the consoles whose tie has changed."""
        self._remember(folders)
        before = self.ties
        seen = {key: tie for key, (tie, _) in self._seen.items()}
        owned = {
            key: tie
            for key, tie in self.scheduled.items()
            if tie.home.relation is FolderRelation.OUTPUT_DIR
        }
        surer = {
            k: t
            for k, t in seen.items()
            if k not in owned or t.home.relation is FolderRelation.OUTPUT_DIR
        }
        self.ties = self.scheduled | surer | self._by_user(folders)
        return {key for key in {*before, *self.ties} if before.get(key) != self.ties.get(key)}

    def _remember(self, folders: Mapping[str, RunFolder]) -> None:
        """A console outlives its process, to tell how that ended, but not its run."""
        ties, seen = {key: tie for key, (tie, _) in self._seen.items()} | self._written, {}
        for key, tie in ties.items():
            now = _presence(tie.home, folders.get(tie.home.folder), ties)
            most = now if key in self._written else max(now, self._seen[key][1])
            if now == most and (tie.pane or os.path.exists(key)):
                seen[key] = tie, most
        self._seen = seen

    def _by_user(self, folders: Mapping[str, RunFolder]) -> dict[str, Binding]:
        """Until a run shows up, such a console is one by itself. Then it stays with that run."""
        ties = {}
        for key, pane in self._given.items():
            with_runs = {p for p, f in folders.items() if set(f.source_keys) - {*self._given}}
            if self._given_to.get(key) not in with_runs:
                newest = max(sorted(with_runs), key=lambda p: folders[p].updated, default=None)
                root = self._roots[0] if self._roots else ""
                self._given_to[key] = newest or (
                    os.path.dirname(root) if os.path.isfile(root) else root
                )
            ties[key] = Binding(Home(self._given_to[key], FolderRelation.OUTPUT_DIR), pane=pane)
        return ties


def _presence(home: Home, folder: RunFolder | None, attached: Collection[str]) -> _Presence:
    if not os.path.isdir(home.folder):
        return _Presence.NOTHING
    has_own = folder is not None and any(key not in attached for key in folder.source_keys)
    return (
        _Presence.OWN_LOGS
        if has_own and home.relation is FolderRelation.OUTPUT_DIR
        else _Presence.FOLDER
    )
