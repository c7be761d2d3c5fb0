"""Whether a process is still there. No process is ever signalled."""

from __future__ import annotations

import re
import socket

import psutil

from trainwatch._hook.callback import pid_namespace
from trainwatch._model.log import Process

_LAUNCHER = re.compile("torchrun|accelerate|deepspeed|distributed")
# Start times are rough, since they are worked out from the time of booting.
_START_SLACK_SECONDS = 60


def identity_of(process: psutil.Process) -> Process:
    return Process(socket.gethostname(), pid_namespace(), process.pid, process.create_time())


def is_alive(process: Process) -> bool | None:
    """None if it ran on another machine or in another container."""
    if process.host != socket.gethostname() or process.namespace != pid_namespace():
        return None
    return is_running(process.pid, process.started)


def family_of(pid: int) -> frozenset[int]:
    """A trainer's process and its children, with the other ranks if a launcher started it."""
    try:
        process = psutil.Process(pid)
        parent = process.parent()
        is_rank = parent and _LAUNCHER.search(" ".join(parent.cmdline()[:4]))
        others = (parent if parent and is_rank else process).children(recursive=True)
        return frozenset([pid, *(other.pid for other in others)])
    except (psutil.Error, OSError):
        return frozenset([pid])


def is_running(pid: int, started: float) -> bool:
    try:
        process = psutil.Process(pid)
        # A process that is younger has only been given the same number.
        is_same = process.create_time() <= started + _START_SLACK_SECONDS
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, OSError, ValueError, OverflowError):
        return False


def slurm_job_of(pid: int) -> str:
    try:
        return psutil.Process(pid).environ().get("SLURM_JOB_ID", "")
    except (psutil.Error, OSError):
        return ""
