"""What a scheduler's word on a job means for its run."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from trainwatch._model.launch_span import Ending
from trainwatch._model.run import Allocation, Run, Status, Timing
from trainwatch._runs.launches import TOGETHER_SECONDS
from trainwatch._system.slurm import SlurmJob

# A job may load its data and model for this long before it logs anything.
_START_UP_SECONDS = 1800.0
_ASKED_TO_END = ("cancelled", "preempted", "revoked")
_FAILURES = {
    "timeout": "reached its time limit",
    "node_fail": "lost its node",
    "out_of_memory": "ran out of memory",
}


def with_job(run: Run, job: SlurmJob, allocation: Allocation, now: float) -> Run:
    status, crash = _status(run, job, now)
    is_ours = (status, crash) == (run.status, run.crash)
    # The scheduler has said why the process is gone, or that another has taken its place.
    gone = run.process_gone and is_ours and job.state not in _ASKED_TO_END
    return dataclasses.replace(run, job=allocation, status=status, crash=crash, process_gone=gone)


def run_of(job: SlurmJob, folder: str, now: float) -> Run:
    """For a job of which nothing can be read yet."""
    name, timing = f"{job.name} ({job.id})", Timing(min(job.started or now, now), freshest="Slurm")
    return Run(f"slurm:{job.id}", name, Path(folder), {}, timing=timing, title=name)


def _status(run: Run, job: SlurmJob, now: float) -> tuple[Status, str | None]:
    timing, is_imposed = run.timing, Ending(crash=run.crash).was_imposed
    if run.status == "finished":
        return run.status, None
    if job.waits or (
        job.runs and "REQUEUE" in (run.crash or "") and timing.updated >= (job.started or 0)
    ):
        return ("failed", run.crash) if run.crash and not is_imposed else ("queued", None)
    if job.runs:
        if timing.updated >= (job.started or 0) and run.sources:
            return run.status, run.crash
        # All that is on record is of an earlier launch.
        is_late = now - (job.started or now) > max(timing.patience or 0, _START_UP_SECONDS)
        return "stalled" if is_late and run.series else "running", None
    if run.crash or timing.updated > (job.ended or now) + TOGETHER_SECONDS:
        return run.status, run.crash
    if job.state == "completed":
        return "stopped" if (run.step or 0) + run.stride < (
            run.max_steps or 0
        ) else "finished", None
    if job.state in _ASKED_TO_END:
        return "stopped", None
    return "failed", f"Slurm job {job.id} {_FAILURES.get(job.state, f'ended as {job.state}')}"
