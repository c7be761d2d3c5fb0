"""The tracker's dealings with Slurm: each job's logs and folder, and the run that it makes."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from trainwatch._model.problem import Problem, ProblemKind
from trainwatch._model.run import Allocation, ObservedRun
from trainwatch._runs.jobs import allocations
from trainwatch._runs.jobs.homes import HomeFinder
from trainwatch._runs.matching.facts import Binding, FolderRelation, Home
from trainwatch._system.batch_scripts import BatchScript, script_of
from trainwatch._system.processes import slurm_job_of
from trainwatch._system.slurm import QueueWatch, SlurmJob


class _KnownJob(NamedTuple):
    job: SlurmJob
    script: BatchScript
    # With links resolved.
    logs: tuple[str, ...]


class SlurmJobs:
    def __init__(self, homes: HomeFinder, clock: Callable[[], float]) -> None:
        self.watch = QueueWatch(clock)
        self._homes, self._clock = homes, clock
        self._queue, self._is_first = self.watch.queue, True
        self._known: dict[str, _KnownJob] = {}
        # The jobs that name each path, and those that wait for another job.
        self._by_place: dict[str, list[SlurmJob]] = {}
        self._dependent: list[SlurmJob] = []
        # Each run's job, by their key and id.
        self._ties: dict[str, str] = {}
        self._shown: dict[ObservedRun, tuple[str, ObservedRun]] = {}
        self._placeholders: dict[str, ObservedRun] = {}

    @property
    def is_awaited(self) -> bool:
        """Its first answer has not come, or has not been taken in."""
        is_untaken = self._is_first and self.watch.queue is not self._queue
        return not self.watch.answered.is_set() or is_untaken

    def look(self, is_wanted: bool) -> bool:
        """Returns whether there is news."""
        held, tied = self._known, set(self._ties.values())
        if is_wanted or any(held[job_id].job.is_active for job_id in tied & held.keys()):
            self.watch.ask_if_due()
        if (queue := self.watch.queue) is self._queue:
            return False
        self._queue, self._shown, self._is_first = queue, {}, False
        # One that has ended and left the queue stays, to tell how it ended.
        self._known = {i: held[i] for i in tied & held.keys() if not held[i].job.is_active}
        self._known |= {job.id: _known(job, held.get(job.id)) for job in queue.jobs}
        return True

    def problems(self) -> list[Problem]:
        what = "what is shown of Slurm's jobs is old" if self._known else "Slurm's jobs are unknown"
        problem = Problem("squeue", f"{self._queue.trouble}; {what}", ProblemKind.NO_SCHEDULER)
        return [problem] if self._queue.trouble else []

    def folders_to_search(self) -> dict[str, float]:
        """Each with when its job began. A whole home is too much to ask of shared storage."""
        return {
            folder: job.started or 0.0
            for job, script, _ in self._known.values()
            for folder in script.output_folders or (os.path.realpath(job.folder),)
            if job.runs and folder not in (os.path.realpath(os.path.expanduser("~")), os.sep)
        }

    def place_jobs(self, shows_all: bool) -> tuple[dict[str, Binding], set[str]]:
        """Returns the logs that the tree walk would miss or misplace: with a tie, and with none."""
        self._homes.refresh()
        ties, loose, respelled = dict[str, Binding](), set[str](), self._homes.respelled
        self._dependent = [known.job for known in self._known.values() if known.job.dependency]
        self._by_place, tied = defaultdict(list), set(self._ties.values())
        for job, script, logs in self._known.values():
            folders = list(filter(None, map(respelled, script.output_folders)))
            for place in {*folders, *(respelled(log) or log for log in logs)}:
                self._by_place[place].append(job)
            is_read = job.runs or job.id in tied or not (job.waits or shows_all)
            for log in logs if is_read else ():
                if len(folders) == len(script.output_folders) == 1:
                    ties[respelled(log) or log] = Binding(
                        Home(folders[0], FolderRelation.OUTPUT_DIR), is_scheduled=True
                    )
                elif shows_all:
                    loose.add(respelled(log) or log)
                elif not respelled(log) and self._homes.is_above(os.path.realpath(job.folder)):
                    ties[log] = Binding(
                        Home(job.folder, FolderRelation.ANCESTOR), is_scheduled=True
                    )
        return ties, loose

    def applied(self, runs: list[ObservedRun], shows_all: bool) -> list[ObservedRun]:
        """Each with its job; and if it `shows_all`, with a run for each job that has none."""
        if not self._known:
            return runs
        self._ties = self._tied(runs)
        runs = runs + self._without_runs() if shows_all else runs
        held, self._shown = self._shown, {}
        for run in runs:
            if job_id := self._ties.get(run.key):
                is_same = run in held and held[run][0] == job_id
                self._shown[run] = held[run] if is_same else (job_id, self._with_job(run, job_id))
        return [self._shown[run][1] if run in self._shown else run for run in runs]

    def _without_runs(self) -> list[ObservedRun]:
        held, tied, self._placeholders = self._placeholders, set(self._ties.values()), {}
        for job, script, _ in self._known.values():
            if job.id not in tied and (job.is_active or job.id in held):
                folder = next(iter(script.output_folders), job.folder)
                run = held.get(job.id) or allocations.run_of(job, folder, self._clock())
                self._placeholders[job.id], self._ties[run.key] = run, job.id
        return list(self._placeholders.values())

    def _tied(self, runs: Sequence[ObservedRun]) -> dict[str, str]:
        """Of several jobs that fit a run, one that runs counts before one that waits."""
        started = {k.job.number: k.job for k in self._known.values() if not k.job.waits}
        ours = started.get(os.environ.get("SLURM_JOB_ID", ""))
        ties, newest = {}, max(runs, key=lambda run: run.timing.updated, default=None)
        for run in runs:
            fitting = [*self._naming(run), *self._seen_with(run, started)]
            # A follower in a batch script watches that job's run. Someone at a shell may watch any.
            if ours and run is newest and not fitting and any(map(os.path.exists, ours.logs)):
                fitting = [ours]
            if run.status != "finished":
                fitting += [j for job in fitting for j in self._dependent if _follows(j, job)]
            if fitting:
                ties[run.key] = max(fitting, key=lambda j: (j.runs, j.waits, j.ended or 0)).id
        return ties

    def _naming(self, run: ObservedRun) -> Iterator[SlurmJob]:
        """By one of its logs, or by its folder. A job that only reads a finished run is not its."""
        for source in run.sources:
            yield from self._by_place.get(source.path, ())
        for job in self._by_place.get(str(run.path), ()):
            has_written = run.timing.updated >= (job.started or 0) and not job.waits
            if has_written or (job.is_active and run.status != "finished"):
                yield job

    def _seen_with(self, run: ObservedRun, started: Mapping[str, SlurmJob]) -> Iterator[SlurmJob]:
        if run.pids and (job := started.get(slurm_job_of(min(run.pids)))):
            yield job
        if known := self._known.get(run.entry_in(self._ties) or ""):
            yield known.job

    def _with_job(self, run: ObservedRun, job_id: str) -> ObservedRun:
        job, script, _ = self._known[job_id]
        left = job.seconds_left if job.state == "running" else None
        allocation = Allocation(
            "slurm",
            job.id,
            job.state,
            job.is_active,
            job.node,
            job.reason if job.waits else "",
            None if left is None else self._queue.heard + left,
            script.goes_on or any(_follows(other, job) for other in self._dependent),
            job.number == os.environ.get("SLURM_JOB_ID"),
        )
        return allocations.with_job(run, job, allocation, self._clock())


def _known(job: SlurmJob, old: _KnownJob | None) -> _KnownJob:
    """An array's task gets its own number only as it starts."""
    if old and (old.job.number, old.job.logs) == (job.number, job.logs):
        return old._replace(job=job)
    return _KnownJob(job, script_of(job), tuple(map(os.path.realpath, job.logs)))


def _follows(later: SlurmJob, job: SlurmJob) -> bool:
    """Whether it waits to carry on from that job. What follows only a success is other work."""
    is_alike = later.name == job.name or bool(job.command and later.command == job.command)
    if not (later.waits and is_alike) or later is job:
        return False
    after = re.findall(r"after(?:any|notok):([\d_:]+)", later.dependency)
    is_next = any({job.id, job.number} & set(ids.split(":")) for ids in after)
    return is_next or "singleton" in later.dependency
