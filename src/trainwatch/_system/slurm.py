"""The user's jobs, as `squeue` tells of them. One query covers them all."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from trainwatch._text.durations import parse_duration

PROGRAM = "squeue"
SECONDS_BETWEEN_QUERIES = 30.0
TIMEOUT_SECONDS = 10.0
# Text, since the shape of `--json` changes between versions.
_FIELDS = (
    "JobArrayID JobID ArrayJobID ArrayTaskID State Reason NodeList BatchHost TimeLeft StartTime "
    "EndTime WorkDir STDOUT STDERR Name Command Dependency UserName RestartCnt"
)
_SEPARATOR = "\x1f"
_NOTHING = ("(null)", "N/A", "n/a", "None")
_PATTERN = re.compile(r"%(\d{0,2})(.)")
_NO_CLUSTER = "Could not establish a configuration source"
_WAITING = ("pending", "configuring", "suspended", "stopped", "special_exit", "resv_del_hold")
_RUNNING = ("running", "completing", "resizing", "signaling", "stage_out")


class SlurmJob(NamedTuple):
    # As people type it, such as `4211_3`; and the number that each array task gets as it starts.
    id: str
    number: str
    task: str
    name: str
    state: str
    reason: str
    node: str
    seconds_left: float | None
    started: float | None
    ended: float | None
    folder: str
    logs: tuple[str, ...]
    command: str
    dependency: str

    @property
    def waits(self) -> bool:
        return self.state in _WAITING or self.state.startswith("requeue")

    @property
    def runs(self) -> bool:
        return self.state in _RUNNING

    @property
    def is_active(self) -> bool:
        return self.runs or self.waits


class Queue(NamedTuple):
    jobs: tuple[SlurmJob, ...] = ()
    # When the jobs were heard of. They stay while the controller is silent.
    heard: float = 0.0
    trouble: str = ""


class SlurmError(Exception):
    pass


def query() -> tuple[SlurmJob, ...]:
    """Those that ended in the last few minutes too, so that no accounting is needed."""
    # A size of 0 cuts nothing.
    fields = ",".join(f"{name}:0{_SEPARATOR}" for name in _FIELDS.split())
    words = [PROGRAM, "--noheader", "--array", "--states=all", f"--user={os.getuid()}"]
    # The user's own SQUEUE_ variables would change what is listed, and how.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
    try:
        done = subprocess.run(
            [*words, f"--Format={fields}"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment | {"SLURM_TIME_FORMAT": "%s"},
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"gave no answer within {TIMEOUT_SECONDS:g} s") from None
    except OSError as error:
        raise SlurmError(f"cannot be run: {error.strerror}") from None
    if done.returncode:
        raise SlurmError(f"failed: {os.fsdecode(done.stderr).strip().rpartition(chr(10))[2][:300]}")
    rows = (row.split(_SEPARATOR) for row in os.fsdecode(done.stdout).split(f"{_SEPARATOR}\n"))
    names = _FIELDS.split()
    told = (
        ["" if cell in _NOTHING else cell for cell in row] for row in rows if len(row) == len(names)
    )
    return tuple(_job(dict(zip(names, cells, strict=True))) for cells in told)


def _job(told: dict[str, str]) -> SlurmJob:
    days, _, rest = told["TimeLeft"].rpartition("-")
    left = parse_duration(rest) if ":" in rest else None
    started, ended = (
        float(told[n]) if told[n].isdecimal() else None for n in ("StartTime", "EndTime")
    )
    # Newer releases leave the default unsaid.
    out = told["STDOUT"] or ("slurm-%A_%a.out" if told["ArrayTaskID"] else "slurm-%j.out")
    logs = (os.path.join(told["WorkDir"], _expanded(n, told)) for n in (out, told["STDERR"] or out))
    return SlurmJob(
        told["JobArrayID"],
        told["JobID"],
        told["ArrayTaskID"],
        told["Name"],
        told["State"].lower(),
        told["Reason"],
        told["NodeList"],
        None if left is None else left + 86400 * int(days if days.isdecimal() else 0),
        started,
        ended,
        told["WorkDir"],
        tuple(dict.fromkeys(path for path in map(os.path.normpath, logs) if path != os.devnull)),
        told["Command"],
        told["Dependency"],
    )


def _expanded(pattern: str, told: dict[str, str]) -> str:
    values = {"%": "%", "A": told["ArrayJobID"], "a": told["ArrayTaskID"] or "4294967294"}
    values |= {"j": told["JobID"], "J": told["JobID"], "u": told["UserName"], "x": told["Name"]}
    values |= {"N": told["BatchHost"], "n": "0", "t": "0", "s": "batch"}
    values |= {"b": values["a"][-1], "r": told["RestartCnt"]}

    def filled(found: re.Match[str]) -> str:
        value = values.get(found[2], found[0])
        return value.zfill(int(found[1] or 0)) if value.isdecimal() else value

    return pattern.replace("\\", "") if "\\" in pattern else _PATTERN.sub(filled, pattern)


class QueueWatch:
    """Asks on a thread of its own, and only for as long as there is a reason to."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.queue = Queue()
        self.on_change: Callable[[], None] = lambda: None
        # Set unless the first answer is outstanding.
        self.answered = threading.Event()
        self.answered.set()
        self._clock = clock
        self._is_installed: bool | None = None
        self._thread: threading.Thread | None = None
        self._due = 0.0

    def ask_if_due(self) -> None:
        if self._is_installed is None:
            self._is_installed = shutil.which(PROGRAM) is not None
        is_asking = self._thread is not None and self._thread.is_alive()
        if self._is_installed and not is_asking and time.monotonic() >= self._due:
            if self._thread is None:
                self.answered.clear()
            self._thread = threading.Thread(target=self._ask, name="slurm", daemon=True)
            self._thread.start()

    def _ask(self) -> None:
        try:
            self.queue = Queue(query(), self._clock())
        except SlurmError as error:
            # The client alone may be installed, on a machine that belongs to no cluster.
            self._is_installed = _NO_CLUSTER not in str(error)
            self.queue = self.queue._replace(trouble=str(error) if self._is_installed else "")
        finally:
            self._due = time.monotonic() + SECONDS_BETWEEN_QUERIES
            self.answered.set()
            self.on_change()
