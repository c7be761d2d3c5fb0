"""What a scheduler's word on a job means for its run."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from trainwatch._model.launch_span import Cause, Crash
from trainwatch._model.run import Allocation, ObservedRun, Status, StatusReason, Timing
from trainwatch._runs.launches import TOGETHER_SECONDS
from trainwatch._system.slurm import SlurmJob

# A job may load its data and model for this long before it logs anything.
_START_UP_SECONDS = 1800.0
_ASKED_TO_END = ("cancelled", "preempted", "revoked")
_FAILURES = {
    "timeout": (Cause.TIME_LIMIT, "reached its time limit"),
    "node_fail": (Cause.ERROR, "lost its node"),
    "out_of_memory": (Cause.HOST_MEMORY, "ran out of memory"),
}


def with_job(run: ObservedRun, job: SlurmJob, allocation: Allocation, now: float) -> ObservedRun:
    status, crash = _status(run, job, now)
    is_ours = (status, crash) == (run.status, run.crash)
    # The scheduler has said why the process is gone, or that another has taken its place.
    gone = run.process_gone and is_ours and job.state not in _ASKED_TO_END
    reason = run.status_reason if is_ours and run.sources else StatusReason.SCHEDULER
    return dataclasses.replace(
        run, job=allocation, status=status, status_reason=reason, crash=crash, process_gone=gone
    )


def run_of(job: SlurmJob, folder: str, now: float) -> ObservedRun:
    """For a job of which nothing can be read yet."""
    name, timing = f"{job.name} ({job.id})", Timing(min(job.started or now, now), freshest="Slurm")
    return ObservedRun(f"slurm:{job.id}", name, Path(folder), {}, timing=timing, title=name)


def _status(run: ObservedRun, job: SlurmJob, now: float) -> tuple[Status, Crash | None]:
    timing, crash = run.timing, run.crash
    if run.status == "finished":
        return run.status, None
    is_requeued = crash is not None and crash.cause is Cause.REQUEUED
    if job.waits or (job.runs and is_requeued and timing.updated >= (job.started or 0)):
        return ("failed", crash) if crash and not crash.was_imposed else ("queued", None)
    if job.runs:
        if timing.updated >= (job.started or 0) and run.sources:
            return run.status, run.crash
        # All that is on record is of an earlier launch.
        is_late = now - (job.started or now) > max(timing.patience or 0, _START_UP_SECONDS)
        return "stalled" if is_late and run.series else "running", None
    if run.crash or timing.updated > (job.ended or now) + TOGETHER_SECONDS:
        return run.status, run.crash
    if job.state == "completed":
        is_short = (run.step or 0) + run.stride < (run.max_steps or 0)
        return "stopped" if is_short else "finished", None
    if job.state in _ASKED_TO_END:
        return "stopped", None
    cause, what = _FAILURES.get(job.state, (Cause.ERROR, f"ended as {job.state}"))
    return "failed", Crash(cause, f"Slurm job {job.id} {what}")
