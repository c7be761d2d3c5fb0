"""This module lists the user's Slurm jobs, with one `squeue` query for all of them."""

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
# We ask for text, since the shape of `--json` changes between versions.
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
    """One job, or one task of a job array."""

    # `id` is what people type, such as `4211_3`. `number` is the job ID that each array task gets
    # as it starts.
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
    """The latest answer from Slurm. The jobs are kept while the controller does not answer."""

    jobs: tuple[SlurmJob, ...] = ()
    # The time of the last query that succeeded.
    heard: float = 0.0
    trouble: str = ""


class SlurmError(Exception):
    """`squeue` failed. The message completes a sentence that starts with its name."""


def query() -> tuple[SlurmJob, ...]:
    """Lists the jobs, including those that ended in the last few minutes, without accounting."""
    # A width of 0 means that nothing is truncated.
    columns = ",".join(f"{name}:0{_SEPARATOR}" for name in _FIELDS.split())
    words = [PROGRAM, "--noheader", "--array", "--states=all", f"--user={os.getuid()}"]
    # The user's own SQUEUE_ variables would change what is listed, and how.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
    try:
        done = subprocess.run(
            [*words, f"--Format={columns}"],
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
        last_line = os.fsdecode(done.stderr).strip().rpartition("\n")[2]
        raise SlurmError(f"failed: {last_line[:300]}")
    names, jobs = _FIELDS.split(), []
    for row in os.fsdecode(done.stdout).split(f"{_SEPARATOR}\n"):
        cells = ["" if cell in _NOTHING else cell for cell in row.split(_SEPARATOR)]
        if len(cells) == len(names):
            jobs.append(_parse_job(dict(zip(names, cells, strict=True))))
    return tuple(jobs)


def _parse_job(fields: dict[str, str]) -> SlurmJob:
    days, _, rest = fields["TimeLeft"].rpartition("-")
    left = parse_duration(rest) if ":" in rest else None
    started, ended = (
        float(fields[n]) if fields[n].isdecimal() else None for n in ("StartTime", "EndTime")
    )
    # Newer releases print nothing for a log that has the default name.
    out = fields["STDOUT"] or ("slurm-%A_%a.out" if fields["ArrayTaskID"] else "slurm-%j.out")
    logs = (
        os.path.join(fields["WorkDir"], _expand_log_pattern(n, fields))
        for n in (out, fields["STDERR"] or out)
    )
    return SlurmJob(
        id=fields["JobArrayID"],
        number=fields["JobID"],
        task=fields["ArrayTaskID"],
        name=fields["Name"],
        state=fields["State"].lower(),
        reason=fields["Reason"],
        node=fields["NodeList"],
        seconds_left=None if left is None else left + 86400 * int(days if days.isdecimal() else 0),
        started=started,
        ended=ended,
        folder=fields["WorkDir"],
        logs=tuple(dict.fromkeys(p for p in map(os.path.normpath, logs) if p != os.devnull)),
        command=fields["Command"],
        dependency=fields["Dependency"],
    )


def _expand_log_pattern(pattern: str, fields: dict[str, str]) -> str:
    """Fills in a pattern such as `%x-%j.out` as sbatch does. A backslash turns that off."""
    values = {"%": "%", "A": fields["ArrayJobID"], "a": fields["ArrayTaskID"] or "4294967294"}
    values |= {
        "j": fields["JobID"],
        "J": fields["JobID"],
        "u": fields["UserName"],
        "x": fields["Name"],
    }
    values |= {"N": fields["BatchHost"], "n": "0", "t": "0", "s": "batch"}
    values |= {"b": values["a"][-1], "r": fields["RestartCnt"]}

    def filled(found: re.Match[str]) -> str:
        value = values.get(found[2], found[0])
        return value.zfill(int(found[1] or 0)) if value.isdecimal() else value

    return pattern.replace("\\", "") if "\\" in pattern else _PATTERN.sub(filled, pattern)


class QueueWatch:
    """Keeps `queue` up to date. It queries on a thread, and only when `ask_if_due` is called."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.queue = Queue()
        self.on_change: Callable[[], None] = lambda: None
        # This is clear only while the first query is waiting for its answer.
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
