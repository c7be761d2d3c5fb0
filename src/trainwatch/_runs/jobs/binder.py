"""Binds the consoles of running jobs to the folders of their runs.

A console is a file or a tmux pane that a job prints to. It may lie anywhere, so often only the
process shows which run it belongs to.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import IntEnum

from trainwatch._formats.pane.request import PaneRequest
from trainwatch._runs.folders import RunFolder
from trainwatch._runs.jobs.homes import HomeFinder, JobEvidence, pane_request
from trainwatch._runs.jobs.past_panes import PastPanes
from trainwatch._runs.matching.facts import Binding, FolderRelation, Home
from trainwatch._system.jobs import JobFinder, RunningJob


class _Presence(IntEnum):
    """How much is left of a run's folder: nothing, the folder, or also logs of its own."""

    NOTHING, FOLDER, OWN_LOGS = range(3)


class JobBinder:
    """Finds this machine's jobs, and keeps a binding for each console that is to be read.

    Each poll calls `find_jobs`, `place_jobs` and `reconsider`, in that order. For example:

        `train.py --output_dir out > /tmp/a.log` starts   a.log is bound to out/
        the job crashes                                   it stays bound, and shows the traceback
        out/ is deleted                                   the binding ends

    A console that the user named outranks one that a process was seen to write. That in turn
    outranks one that the scheduler names, unless only the scheduler knows the output folder.
    """

    def __init__(
        self,
        roots: Sequence[str],
        given: Mapping[str, PaneRequest | None],
        clock: Callable[[], float],
    ) -> None:
        """`given` has the files and panes that the user named. `roots` may grow."""
        # The binding of each console that is to be read, by its key.
        self.bindings: dict[str, Binding] = {}
        # The training jobs that have a home here, as of the last poll.
        self.training_jobs: list[tuple[RunningJob, Home]] = []
        # The same, and jobs that work here with no sign of training yet but may write to a tracker.
        self.candidate_jobs: list[tuple[RunningJob, Home]] = []
        # The consoles that a scheduler names. A process that is seen here knows better.
        self.scheduled: dict[str, Binding] = {}
        self.all_jobs = False
        self.evidence = JobEvidence(clock)
        self._roots, self._given = roots, given
        self._finder = JobFinder()
        self.homes = HomeFinder(roots, self.evidence)
        self.past_panes = PastPanes(self.homes)
        self._given_to: dict[str, str] = {}
        self._written: dict[str, Binding] = {}
        self._occupied: set[str] = set()
        # Consoles that a job was seen to write, and the most that their folder has held.
        self._seen: dict[str, tuple[Binding, _Presence]] = {}

    @property
    def jobs(self) -> Sequence[RunningJob]:
        """All of the user's jobs, wherever they work."""
        return self._finder.jobs

    def find_jobs(self, folders: Mapping[str, RunFolder]) -> dict[str, float]:
        """Returns the output folders that are to be searched, with when their jobs began."""
        may_be_live = not folders or any(folder.may_be_live for folder in folders.values())
        if self.all_jobs or may_be_live:
            self._finder.scan()
        self.evidence.keep_only(self._finder.jobs)
        training = filter(self.evidence.trains, self._finder.jobs if self.all_jobs else ())
        return {path: j.process.started for j in training for path in self.homes.output_folders(j)}

    def place_jobs(self, folders: Mapping[str, RunFolder], is_all_read: bool) -> None:
        """Finds each job's folder and consoles, and passes each folder its processes."""
        if jobs := self._finder.jobs:
            self.homes.refresh()
        self.training_jobs = [
            (j, h) for j in jobs for h in self.homes.homes(j, folders, self.all_jobs)
        ]
        placed = {job.process for job, _ in self.training_jobs}
        others = (
            (j, self.homes.working_folder(j, self.all_jobs))
            for j in jobs
            if j.process not in placed
        )
        self.candidate_jobs = [*self.training_jobs, *((job, home) for job, home in others if home)]
        owners = defaultdict[str, list[RunningJob]](list)
        bindings = defaultdict[str, list[Binding]](list)
        by_hand = {pane.address.target for pane in self._given.values() if pane}
        for job, home in self.training_jobs:
            if home.relation is FolderRelation.OUTPUT_DIR:
                owners[home.folder].append(job)
            for path in job.outputs.files:
                near = self.homes.respelled(path)
                bindings[near or path].append(Binding(home, job, is_beneath_paths=near is not None))
            if (pane := pane_request(job)) and not by_hand:
                bindings[pane.key].append(Binding(home, job, pane))
        for path in filter(folders.__contains__, {*owners, *self._occupied}):
            folders[path].see_jobs(owners.get(path, ()))
        self._occupied = set(owners)
        if self._roots and not (by_hand or self.all_jobs):
            self.past_panes.poll(folders, self.training_jobs, is_all_read)
        # A log that several runs share, as nohup.out may be, says nothing sure of any.
        self._written = {key: found[0] for key, found in bindings.items() if _is_of_one_run(found)}

    def reconsider(self, folders: Mapping[str, RunFolder]) -> set[str]:
        """Brings `bindings` up to date. Returns the consoles whose binding has changed."""
        self._remember(folders)
        before = self.bindings
        seen = {key: binding for key, (binding, _) in self._seen.items()}
        owned = {
            key: binding
            for key, binding in self.scheduled.items()
            if binding.home.relation is FolderRelation.OUTPUT_DIR
        }
        surer = {
            k: t
            for k, t in seen.items()
            if k not in owned or t.home.relation is FolderRelation.OUTPUT_DIR
        }
        self.bindings = self.past_panes.bindings | self.scheduled | surer | self._by_user(folders)
        return {
            key for key in {*before, *self.bindings} if before.get(key) != self.bindings.get(key)
        }

    def _remember(self, folders: Mapping[str, RunFolder]) -> None:
        """Keeps a console after its process has gone, to show how that ended.

        The console is forgotten once its run's folder, or the logs in that, have been deleted.
        """
        bindings = {key: binding for key, (binding, _) in self._seen.items()} | self._written
        seen = {}
        for key, binding in bindings.items():
            now = _presence(binding.home, folders.get(binding.home.folder), bindings)
            most = now if key in self._written else max(now, self._seen[key][1])
            if now == most and (binding.pane or os.path.exists(key)):
                seen[key] = binding, most
        self._seen = seen

    def _by_user(self, folders: Mapping[str, RunFolder]) -> dict[str, Binding]:
        """Binds each console that the user named to the newest run, and then keeps it there.

        Until a run shows up, such a console is a run by itself.
        """
        bindings = {}
        for key, pane in self._given.items():
            with_runs = {p for p, f in folders.items() if set(f.source_keys) - {*self._given}}
            if self._given_to.get(key) not in with_runs:
                newest = max(sorted(with_runs), key=lambda p: folders[p].updated, default=None)
                root = self._roots[0] if self._roots else ""
                self._given_to[key] = newest or (
                    os.path.dirname(root) if os.path.isfile(root) else root
                )
            bindings[key] = Binding(Home(self._given_to[key], FolderRelation.OUTPUT_DIR), pane=pane)
        return bindings


def _is_of_one_run(bindings: Sequence[Binding]) -> bool:
    """Whether a console has one writer, or all of its writers have the same output folder."""
    output_folder = Home(bindings[0].home.folder, FolderRelation.OUTPUT_DIR)
    return len(bindings) == 1 or all(binding.home == output_folder for binding in bindings)


def _presence(home: Home, folder: RunFolder | None, attached: Collection[str]) -> _Presence:
    if not os.path.isdir(home.folder):
        return _Presence.NOTHING
    has_own = folder is not None and any(key not in attached for key in folder.source_keys)
    if has_own and home.relation is FolderRelation.OUTPUT_DIR:
        return _Presence.OWN_LOGS
    return _Presence.FOLDER
