"""The tracker's dealings with running jobs: their consoles, their folders, and the unread."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial

from trainwatch._discovery.path_rules import is_within
from trainwatch._formats import registry
from trainwatch._formats.pane.request import PaneRequest
from trainwatch._formats.source import Claim, ReadContext
from trainwatch._model.problem import Problem, ProblemKind
from trainwatch._model.run import ObservedRun
from trainwatch._runs import job_notes
from trainwatch._runs.folder_table import FolderTable
from trainwatch._runs.ownership.by_process import JobBinder
from trainwatch._runs.ownership.homes import FolderRelation, Home
from trainwatch._runs.slurm_desk import SlurmJobs
from trainwatch._runs.source_table import SourceTable
from trainwatch._runs.tracked_source import FollowedSource
from trainwatch._system.jobs import RunningJob
from trainwatch._system.tmux import PaneAddress


class LocalJobs:
    def __init__(
        self,
        roots: Sequence[str],
        logs: Sequence[str],
        panes: Sequence[str],
        tables: tuple[SourceTable, FolderTable],
        context: ReadContext,
    ) -> None:
        self._logs = [os.path.abspath(log) for log in logs]
        requests = (PaneRequest(f"tmux:{pane}", PaneAddress(pane)) for pane in panes)
        given = dict.fromkeys(self._logs) | {request.key: request for request in requests}
        self.binder = JobBinder(roots, given, context.clock)
        (self._sources, self._folders), self._context = tables, context
        self.slurm = SlurmJobs(self.binder.homes, context.clock)
        self._has_paths, self._loose_logs = bool(roots), set[str]()
        self._showed_all = False
        # The folders that are searched only for a job's sake, and when the first such job began.
        self._since: dict[str, float] = {}
        self._placeholders: dict[int, tuple[tuple[RunningJob, Home], ObservedRun]] = {}

    def look(self, add_root: Callable[[str], bool]) -> bool:
        """Returns whether the jobs have changed."""
        before = self.binder.present, self.binder.around
        all_jobs, folders = self.binder.all_jobs, self._folders.by_path
        may_be_live = not folders or any(folder.may_be_live for folder in folders.values())
        is_in_a_job = "SLURM_JOB_ID" in os.environ
        has_news = self.slurm.look(all_jobs or (self._has_paths and (may_be_live or is_in_a_job)))
        has_news, self._showed_all = has_news or all_jobs != self._showed_all, all_jobs
        scheduled = self.slurm.folders_to_search() if all_jobs and has_news else {}
        for path, started in (scheduled | self.binder.find_jobs(folders)).items():
            if add_root(path):
                self._since[path] = started
        self.binder.place_jobs(self._folders.by_path)
        if has_news:
            self._take_scheduled_consoles()
        return has_news or (self.binder.present, self.binder.around) != before

    def _take_scheduled_consoles(self) -> None:
        self.binder.scheduled, loose = self.slurm.place_jobs(self.binder.all_jobs)
        for log in loose - self._loose_logs:
            self._sources.set_claim(log, Claim.FOUND, True)
        self._loose_logs |= loose

    def attach(self) -> None:
        for key in self.binder.reconsider(self._folders.by_path):
            tie, held = self.binder.ties.get(key), self._sources.by_key.get(key)
            if tie and tie.pane and held is None:
                self._sources.add(key, partial(registry.pane_source, tie.pane, self._context), "")
            elif os.path.isabs(key):
                self._sources.set_claim(key, Claim.JOB_OUTPUT, tie is not None)
            elif held and not tie:
                held.abandon()
            if source := self._sources.by_key.get(key) or self._sources.of_file(key):
                source.amend = partial(job_notes.tied, tie=tie) if tie else None
                self._sources.due[source.key] = None

    def owner_of(self, source: FollowedSource) -> Home | None:
        tie = next(filter(None, map(self.binder.ties.get, (source.key, *source.files))), None)
        return tie.home if tie else None

    def with_jobs(self, runs: list[ObservedRun]) -> list[ObservedRun]:
        """Without the older runs in jobs' folders, and with one for each job that is unread."""
        if not self.binder.all_jobs:
            return self.slurm.applied(runs, shows_all=False)
        shown = self.slurm.applied(self._with_processes(runs), shows_all=True)
        return [run for run in shown if run.pids or run.job or not self._is_older(run)]

    def _with_processes(self, runs: list[ObservedRun]) -> list[ObservedRun]:
        unread, held, self._placeholders = self._unread(runs), self._placeholders, {}
        for found in unread:
            pid = found[0].process.pid
            is_same = pid in held and held[pid][0] == found
            self._placeholders[pid] = (
                held[pid] if is_same else (found, job_notes.unread_run(*found))
            )
        return runs + [run for _, run in self._placeholders.values()]

    def problems(self) -> list[Problem]:
        absent = (log for log in self._logs if not os.path.exists(log))
        found = [Problem(log, "does not exist", ProblemKind.MISSING) for log in absent]
        if self.binder.present and not self.binder.all_jobs:
            runs = list(self._folders.runs())
            found += [
                job_notes.unread_problem(job, home)
                for job, home in self._unread(runs)
                if not any(is_within(str(run.path), home.folder) for run in runs)
            ]
        return found + self.slurm.problems()

    def _is_older(self, run: ObservedRun) -> bool:
        starts = [since for path, since in self._since.items() if is_within(str(run.path), path)]
        return bool(starts) and run.timing.updated < min(starts) and run.status != "running"

    def _unread(self, runs: Sequence[ObservedRun]) -> list[tuple[RunningJob, Home]]:
        if self._sources.unread or self._folders.stale:
            return [found for found, _ in self._placeholders.values()]
        shown = {pid for run in runs for pid in run.pids}
        ties, sources = self.binder.ties, self._sources.by_key
        read = (t.job for key, t in ties.items() if key in sources and _has_text(sources[key]))
        shown.update(job.process.pid for job in read if job)
        paths = {str(run.path) for run in runs}
        return [
            (job, home)
            for job, home in self.binder.present
            if job.pids.isdisjoint(shown)
            and home.relation is not FolderRelation.ANCESTOR
            and not (home.relation is FolderRelation.OUTPUT_DIR and home.folder in paths)
        ]


def _has_text(source: FollowedSource) -> bool:
    return any(not log.is_blank for log in source.logs)
