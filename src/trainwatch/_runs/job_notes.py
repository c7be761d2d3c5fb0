"""What a job's process adds to its logs, and what is said of a job that cannot be read."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from trainwatch._model.log import JobNote, Log
from trainwatch._model.problem import Problem, ProblemKind
from trainwatch._model.run import ObservedRun, Timing
from trainwatch._runs.ownership.by_process import ConsoleBinding
from trainwatch._runs.ownership.homes import FolderRelation, Home
from trainwatch._system.jobs import RunningJob


def tied(log: Log, tie: ConsoleBinding) -> Log:
    job, provenance = tie.job, log.provenance
    if tie.home.relation is not FolderRelation.OUTPUT_DIR:
        provenance = provenance._replace(attached=False)
        if not tie.is_beneath_paths:
            provenance = provenance._replace(
                folder=tie.home.folder, owner_pid=job and job.process.pid
            )
    if job is None:
        return dataclasses.replace(log, provenance=provenance)
    return dataclasses.replace(
        log,
        provenance=provenance,
        launch=log.launch._replace(process=job.process),
        job=JobNote(job.command.name, _whereabouts(job), job.command.settings),
    )


def unread_problem(job: RunningJob, home: Home) -> Problem:
    outputs = job.outputs
    if outputs.files or (outputs.pane and outputs.terminal):
        step = "and has printed nothing yet; PYTHONUNBUFFERED=1 shows output at once"
    elif outputs.in_screen:
        step = "which cannot be read without disturbing it; press C-a H there to log to a file"
        step += ", and give that as --log"
    else:
        step = "which cannot be read; next time start it in tmux, or add `2>&1 | tee train.log`"
    return Problem(home.folder, f"{_whereabouts(job)}, {step}", ProblemKind.NO_METRICS)


def unread_run(job: RunningJob, home: Home) -> ObservedRun:
    return ObservedRun(
        f"job:{job.process.pid}",
        "" if home.relation is FolderRelation.OUTPUT_DIR else job.command.name,
        Path(home.folder),
        {},
        timing=Timing(job.process.started, freshest="its process"),
        config=job.command.settings,
        pids=job.pids,
        problems=(unread_problem(job, home),),
    )


def _whereabouts(job: RunningJob) -> str:
    return f"process {job.process.pid} ({job.command.name}) prints to {job.outputs.description}"
