"""Connects running jobs to `RunIndex`.

It has their consoles read and their output folders searched. A job of which nothing can be read is
reported too, as a problem or as a placeholder run.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from trainwatch._discovery.path_rules import is_within
from trainwatch._formats import registry
from trainwatch._formats.pane.request import PaneRequest
from trainwatch._formats.source import Claim, ReadContext
from trainwatch._model.log import Log
from trainwatch._model.problem import Problem, ProblemKind
from trainwatch._model.run import ObservedRun, Tracking
from trainwatch._model.status import Timing
from trainwatch._runs.folders import FolderTable
from trainwatch._runs.jobs import tracked
from trainwatch._runs.jobs.binder import JobBinder
from trainwatch._runs.jobs.slurm import SlurmJobs
from trainwatch._runs.matching.facts import Binding, FolderRelation, Home, tracked_runs
from trainwatch._runs.matching.match import where_it_prints
from trainwatch._runs.sources import FollowedSource, SourceTable
from trainwatch._system.jobs import RunningJob
from trainwatch._system.tmux import PaneAddress


class LocalJobs:
    """The user's jobs, on this machine and in Slurm, as they bear on sources and runs."""

    def __init__(
        self,
        roots: Sequence[str],
        logs: Sequence[str],
        panes: Sequence[str],
        sources: SourceTable,
        folders: FolderTable,
        context: ReadContext,
    ) -> None:
        self._logs = [os.path.abspath(log) for log in logs]
        requests = (PaneRequest(f"tmux:{pane}", PaneAddress(pane)) for pane in panes)
        given = dict.fromkeys(self._logs) | {request.key: request for request in requests}
        self.binder = JobBinder(roots, given, context.clock)
        self._sources, self._folders = sources, folders
        self.slurm = SlurmJobs(self.binder.homes, context.clock)
        self._has_paths = bool(roots)
        # Logs that Slurm names, but which are bound to no folder.
        self._loose_logs: set[str] = set()
        self._showed_all = False
        # The job of each tracker's run. It is kept when the job has gone, to tell how that ended.
        self._tracked: dict[str, Binding] = {}
        # The folders that are searched only for a job's sake, and when the first such job began.
        self._since: dict[str, float] = {}
        self._placeholders: dict[int, tuple[tuple[RunningJob, Home], ObservedRun]] = {}

    def poll(self, add_root: Callable[[str], bool]) -> bool:
        """Finds and places the jobs. Returns whether they have changed.

        `add_root` has a folder searched, and returns whether it is new.
        """
        before = self.binder.training_jobs, self.binder.candidate_jobs
        all_jobs, folders = self.binder.all_jobs, self._folders.by_path
        is_all_read = not self._sources.unread
        may_be_live = not folders or any(folder.may_be_live for folder in folders.values())
        is_in_a_job = "SLURM_JOB_ID" in os.environ
        is_wanted = all_jobs or (self._has_paths and (may_be_live or is_in_a_job))
        has_news = self.slurm.poll(is_wanted, self._folders.runs())
        has_news |= all_jobs != self._showed_all
        self._showed_all = all_jobs
        scheduled = self.slurm.folders_to_search() if all_jobs and has_news else {}
        for path, started in (scheduled | self.binder.find_jobs(folders)).items():
            if add_root(path):
                self._since[path] = started
        trouble = self.binder.past_panes.problems
        self.binder.place_jobs(self._folders.by_path, is_all_read)
        if has_news:
            self._take_scheduled_consoles()
        has_news |= self.binder.past_panes.problems != trouble
        return has_news or (self.binder.training_jobs, self.binder.candidate_jobs) != before

    def _take_scheduled_consoles(self) -> None:
        self.binder.scheduled, loose = self.slurm.place_jobs(self.binder.all_jobs)
        for log in loose - self._loose_logs:
            self._sources.set_claim(log, Claim.FOUND, True)
        self._loose_logs |= loose

    def follow_consoles(self) -> bool:
        """Has each job's consoles read. Returns whether any binding has changed."""
        changed = self.binder.reconsider(self._folders.by_path)
        for key in changed:
            binding, held = self.binder.bindings.get(key), self._sources.by_key.get(key)
            home = binding.home.folder if binding else None
            if binding and binding.pane and held is None:
                self._sources.add(key, partial(registry.pane_source, binding.pane), "", home or "")
            elif binding and binding.past and held is None:
                create = partial(registry.past_pane_source, key, binding.past)
                self._sources.add(key, create, "", home or "")
            elif os.path.isabs(key):
                self._sources.set_claim(key, Claim.JOB_OUTPUT, binding is not None, home)
            elif held and not binding:
                held.abandon()
                self._sources.due[key] = None
        return bool(changed)

    def bound_sources(self) -> dict[FollowedSource, Binding]:
        """Returns the consoles whose job is known, or which the user has named."""
        sources = self._sources
        found = (
            (sources.by_key.get(k) or sources.of_file(k), b)
            for k, b in self.binder.bindings.items()
        )
        return {source: binding for source, binding in found if source}

    def bindings(self, logs: Sequence[Log]) -> dict[str, Binding]:
        """Returns the job of each log that has one, by the log's key."""
        if self.binder.candidate_jobs:
            self._tracked |= tracked.bindings_of(tracked_runs(logs), self.binder)
        consoles = self.bound_sources().items()
        return self._tracked | {log.key: job for source, job in consoles for log in source.logs}

    def may_write(self, run: Tracking) -> bool:
        """Whether a job that works near the user's paths may be the writer of a tracker's run."""
        return any(tracked.may_write(job, run) for job, _ in self.binder.candidate_jobs)

    def with_jobs(self, runs: list[ObservedRun]) -> list[ObservedRun]:
        """Adds its Slurm job to each run.

        If all jobs are shown, it also adds a placeholder for each job that cannot be read, and
        leaves out the older runs that were found only because they lie in a job's folder.
        """
        if not self.binder.all_jobs:
            return self.slurm.applied(runs, shows_all=False)
        shown = self.slurm.applied(self._with_processes(runs), shows_all=True)
        return [run for run in shown if run.pids or run.job or not self._is_older(run)]

    def _with_processes(self, runs: list[ObservedRun]) -> list[ObservedRun]:
        unread = self._unread(runs)
        held, self._placeholders = self._placeholders, {}
        for found in unread:
            pid = found[0].process.pid
            is_same = pid in held and held[pid][0] == found
            self._placeholders[pid] = held[pid] if is_same else (found, _unread_run(*found))
        return runs + [run for _, run in self._placeholders.values()]

    def problems(self) -> list[Problem]:
        absent = (log for log in self._logs if not os.path.exists(log))
        found = [Problem(log, "does not exist", ProblemKind.MISSING) for log in absent]
        if self.binder.training_jobs and not self.binder.all_jobs:
            runs = list(self._folders.runs())
            found += [
                _unread_problem(job, home)
                for job, home in self._unread(runs)
                if not any(is_within(str(run.path), home.folder) for run in runs)
            ]
        return found + self.binder.past_panes.problems + self.slurm.problems()

    def _is_older(self, run: ObservedRun) -> bool:
        """Whether a run was found only for a job's sake, and was last written before that began."""
        starts = [since for path, since in self._since.items() if is_within(str(run.path), path)]
        return bool(starts) and run.timing.updated < min(starts) and run.status != "running"

    def _unread(self, runs: Sequence[ObservedRun]) -> list[tuple[RunningJob, Home]]:
        """Returns the training jobs that have neither a run nor a console with any text."""
        if self._sources.unread or self._folders.stale:
            return [found for found, _ in self._placeholders.values()]
        shown = {pid for run in runs for pid in run.pids}
        bindings, sources = self.binder.bindings, self._sources.by_key
        read = (t.job for key, t in bindings.items() if key in sources and _has_text(sources[key]))
        shown.update(job.process.pid for job in read if job)
        paths = {str(run.path) for run in runs}
        return [
            (job, home)
            for job, home in self.binder.training_jobs
            if job.pids.isdisjoint(shown)
            and home.relation is not FolderRelation.ANCESTOR
            and not (home.relation is FolderRelation.OUTPUT_DIR and home.folder in paths)
        ]


def _has_text(source: FollowedSource) -> bool:
    return any(not log.is_blank for log in source.logs)


def _unread_problem(job: RunningJob, home: Home) -> Problem:
    """Says where a job prints, and what the user can do to have that read."""
    outputs = job.outputs
    if job.command.is_kernel:
        cause = f"process {job.process.pid} ({job.command.name}) prints to its notebook"
        hint = "save the notebook, and give it as PATH"
        return Problem(home.folder, cause, ProblemKind.NO_METRICS, hint=hint)
    if outputs.files or (outputs.pane and outputs.terminal):
        advice = "and has printed nothing yet; PYTHONUNBUFFERED=1 shows output at once"
    elif outputs.in_screen:
        advice = "which cannot be read without disturbing it; press C-a H there to log to a file"
        advice += ", and give that as --log"
    else:
        advice = "which cannot be read; next time start it in tmux, or add `2>&1 | tee train.log`"
    return Problem(home.folder, f"{where_it_prints(job)}, {advice}", ProblemKind.NO_METRICS)


def _unread_run(job: RunningJob, home: Home) -> ObservedRun:
    """Returns a placeholder run for a job of which nothing can be read."""
    return ObservedRun(
        f"job:{job.process.pid}",
        "" if home.relation is FolderRelation.OUTPUT_DIR else job.command.name,
        Path(home.folder),
        {},
        timing=Timing(job.process.started, freshest="its process"),
        config=job.command.settings,
        pids=job.pids,
        problems=(_unread_problem(job, home),),
    )
