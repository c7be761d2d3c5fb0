"""Keeps the folders that hold runs. Each is rebuilt when its logs or its other files change."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from trainwatch._formats.io.failures import problem_of
from trainwatch._formats.source import ReadContext
from trainwatch._model.corrections import Corrections
from trainwatch._model.log import Log
from trainwatch._model.problem import Problem
from trainwatch._model.run import ObservedRun
from trainwatch._model.sharing import shared_set
from trainwatch._runs.checkpoints.labels import label_of, name_of
from trainwatch._runs.checkpoints.rivals import RunEnds
from trainwatch._runs.followed_run import FolderListings, FollowedRun, RunInputs
from trainwatch._runs.matching.facts import MatchedFolder, MatchedRun
from trainwatch._runs.presence import SeenProcesses
from trainwatch._runs.sources import FollowedSource
from trainwatch._runs.surroundings import Surroundings, lifetime_of
from trainwatch._system.jobs import RunningJob
from trainwatch._system.writers import Writers

_NO_LOGS = MatchedFolder((), ())
# In a folder with more runs than this, the checkpoints are not searched for each one's label.
_MOST_LABELLED = 64


class RunSettings(NamedTuple):
    """What the user has asked for that bears on each run."""

    stall_after: float | None
    corrections_for: Callable[[str], Corrections]
    roots: Sequence[str]


class RunFolder:
    """One folder, with the runs that matching has put in it."""

    def __init__(
        self, path: str, context: ReadContext, settings: RunSettings, writers: Writers
    ) -> None:
        self.path = path
        self.matched = _NO_LOGS
        # The problems of the sources that are shown here, by their keys.
        self.source_problems: Mapping[str, Sequence[Problem]] = {}
        # The source of each log, by their keys.
        self.source_of: Mapping[str, str] = {}
        # Trouble with its files, while it has no run to report that.
        self.problems: Sequence[Problem] = ()
        # As of the last update of the statuses.
        self.may_be_live = self.is_running = True
        self.has_process_news = False
        self.followed: list[FollowedRun] = []
        self._context, self._settings, self._writers = context, settings, writers
        self._processes = SeenProcesses()

    @property
    def source_keys(self) -> Collection[str]:
        return {*self.source_of.values(), *self.source_problems}

    @property
    def runs(self) -> list[ObservedRun]:
        return [followed.run for followed in self.followed]

    @property
    def updated(self) -> float:
        return max((followed.run.timing.updated for followed in self.followed), default=0.0)

    def rebuild(self, disk_changed: bool, surroundings: Surroundings) -> None:
        """Builds the folder's runs again. Any error becomes a problem of the folder."""
        try:
            if self.matched.fault:
                self.problems = [self.matched.fault]
            else:
                self._rebuild(disk_changed, surroundings)
        except Exception as error:  # What a source yields may be at fault. No run is lost by it.
            self.problems = [problem_of(self.path, error)]
        self.update_statuses()

    def changed_on_disk(self) -> bool:
        try:
            return any(followed.changed_on_disk() for followed in self.followed)
        except Exception:
            return True  # Rebuilding names the fault.

    def see_jobs(self, jobs: Collection[RunningJob]) -> None:
        """Takes note of the jobs that write to this folder now."""
        before, now = self._processes, frozenset(pid for job in jobs for pid in job.pids)
        started = min((job.process.started for job in jobs), default=None)
        left = self._context.clock() if before.pids and not now else before.left
        self._processes = SeenProcesses(now, started, left)
        self.has_process_news |= now != before.pids

    def update_statuses(self) -> bool:
        """Brings each status up to the present. Returns whether any changed."""
        changed, latest = False, self.updated
        for followed in self.followed:
            # A process that names the folder is the latest run's.
            is_latest = followed.run.timing.updated >= latest
            changed |= followed.update_status(self._processes if is_latest else SeenProcesses())
        self.has_process_news = False
        runs = self.runs
        self.is_running = not runs or any(run.status == "running" or run.pids for run in runs)
        self.may_be_live = self.is_running or any(run.status != "finished" for run in runs)
        return changed

    def _rebuild(self, disk_changed: bool, surroundings: Surroundings) -> None:
        logs = [log for log in self.matched.logs if not log.is_blank]
        unread = self._unread_problems(logs)
        names = shared_set(log.file_name for log in logs)
        held = {one.run.key: one for one in self.followed}
        followed = []
        listings = FolderListings({log.provenance.path for log in logs})
        folds = {
            run.fold: lifetime_of(self.path, run.logs) for run in self.matched.runs if run.fold
        }
        labelled = self.matched.runs if 1 < len(self.matched.runs) <= _MOST_LABELLED else ()
        labels = frozenset(filter(None, (label_of(run.logs) for run in labelled)))
        run_names = frozenset(name_of(run.logs) for run in labelled if run.logs[0].run_id)
        ends = RunEnds(run.logs for run in self.matched.runs)
        for matched in self.matched.runs:
            key = next((key for key in sorted(log.key for log in matched.logs) if key in held), "")
            one = held.pop(key, None)
            one = one or FollowedRun(
                self.path, self._context, self._settings.stall_after, self._writers
            )
            path = self._path_of(matched)
            of_sources = (
                problem
                for log in matched.logs
                for problem in self.source_problems.get(self.source_of[log.key], ())
            )
            problems = (*dict.fromkeys(of_sources), *unread)
            corrections = self._settings.corrections_for(path)
            above = surroundings.outer_folders(self.path, matched)
            rivals = tuple(life for fold, life in folds.items() if fold != matched.fold)
            inputs = RunInputs(
                matched,
                path,
                problems,
                names,
                corrections,
                above,
                rivals,
                labels,
                surroundings,
                ends.before(matched.logs),
                self._settings.roots,
                run_names,
            )
            one.update(inputs, listings, disk_changed)
            followed.append(one)
        self.followed = followed
        self.problems = [] if followed else unread

    def _unread_problems(self, usable: Sequence[Log]) -> list[Problem]:
        """Returns the problems of the files that gave nothing. Every run here reports them."""
        read = {self.source_of[log.key] for log in usable}
        found = [problem for log in self.matched.logs if log.is_blank for problem in log.problems]
        for key, problems in sorted(self.source_problems.items()):
            if key not in read:
                found += problems
        return found

    def _path_of(self, matched: MatchedRun) -> str:
        """Returns the folder, if the run has it to itself or is the one that it was made for."""
        logs = matched.logs
        first = logs[0].provenance
        if logs[0].tracking and first.key == self.path:
            return first.path  # It is one of a database's runs.
        if first.named and not first.attached:
            return first.path
        is_alone = len(self.matched.runs) == 1
        is_made_for_it = matched.fold or any(log.traits.marks_output_folder for log in logs)
        has_no_file = not os.path.isabs(first.path) or bool(first.owner_pid)
        return self.path if is_alone or is_made_for_it or has_no_file else first.path


class FolderTable:
    """All the run folders, and which of them are due to be rebuilt."""

    def __init__(self, context: ReadContext, settings: RunSettings) -> None:
        self._context, self._settings = context, settings
        self.by_path: dict[str, RunFolder] = {}
        self._writers = Writers()
        self._surroundings = Surroundings(settings.roots)
        # Folders to rebuild, and whether their checkpoints and settings may have changed.
        self.stale: dict[str, bool] = {}
        # For each source's key, the folders in which it is shown.
        self.filed_in: dict[str, list[str]] = {}

    def runs(self) -> Iterator[ObservedRun]:
        return (run for folder in self.by_path.values() for run in folder.runs)

    def take(
        self,
        matched: Mapping[str, MatchedFolder],
        sources: Collection[FollowedSource],
        output_folders: Mapping[str, str],
    ) -> None:
        """Takes in a matching, and marks the folders that it changes as stale.

        A source's problems are shown with its logs. If it has none, they go to the output folder of
        its job, which `output_folders` has, or else to its own.
        """
        source_of = {log.key: source.key for source in sources for log in source.logs}
        self.filed_in = filed_in = dict[str, list[str]]()
        for path, found in matched.items():
            for key in {source_of[log.key] for log in found.logs}:
                filed_in.setdefault(key, []).append(path)
        problems: dict[str, dict[str, Sequence[Problem]]] = {}
        for source in sources:
            if source.problems:
                own = [output_folders.get(source.key, source.folder)]
                for path in filed_in.setdefault(source.key, own):
                    problems.setdefault(path, {})[source.key] = source.problems
        for path in self._surroundings.take(matched):
            self.mark_stale(path, on_disk=False)
        for path in dict.fromkeys([*matched, *problems, *self.by_path]):
            if path not in self.by_path:
                self.by_path[path] = RunFolder(path, self._context, self._settings, self._writers)
            folder, found = self.by_path[path], matched.get(path, _NO_LOGS)
            troubles = problems.get(path, {})
            if found is not folder.matched or troubles != folder.source_problems:
                self.mark_stale(path, on_disk=_may_differ_on_disk(folder.matched, found))
                folder.matched, folder.source_problems = found, troubles
                folder.source_of = {log.key: source_of[log.key] for log in found.logs}
                self._mark_sharers_stale(path)

    def _mark_sharers_stale(self, path: str) -> None:
        """When one run goes on, a checkpoint in a shared folder may turn out to be its own."""
        for other in filter(None, map(self.by_path.get, self._surroundings.neighbours_of(path))):
            if any(
                followed.looks_above and followed.run.checkpoints for followed in other.followed
            ):
                self.mark_stale(other.path, on_disk=False)

    def mark_stale(self, path: str, on_disk: bool) -> None:
        if path in self.by_path:
            self.stale[path] = on_disk or self.stale.get(path, False)

    def rebuild(self, path: str) -> None:
        folder = self.by_path[path]
        folder.rebuild(self.stale.pop(path), self._surroundings)
        if not folder.source_keys:
            del self.by_path[path]


def _may_differ_on_disk(before: MatchedFolder, now: MatchedFolder) -> bool:
    """Whether a log has gone, or one that is written with each checkpoint has changed."""
    has_lost_one = not {log.key for log in before.logs} <= {log.key for log in now.logs}
    return has_lost_one or any(n.traits.only_at_checkpoints for n in {*now.logs} - {*before.logs})
