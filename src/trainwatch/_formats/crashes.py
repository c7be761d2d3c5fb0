"""Finds out why a job died, from the text that it or its launcher printed.

This module decides which lines tell of a death. The table in `_model/causes.py` says what each of
those means, and which of them is the cause. Everything after that goes by the `Cause`.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field, fields
from functools import lru_cache

from trainwatch._formats.tracebacks import Raised, TracebackWatch
from trainwatch._model.causes import DEATHS, root_cause
from trainwatch._model.launch_span import Cause, Crash, Weight

# What torchrun, srun and mpirun put before a rank's lines.
_RANK_PREFIX = re.compile(r"\[(?:rank|default)(\d+)\]: ?|\[\d+,(\d+)\]<std...>: ?| *(\d+): ")
_RANK_IN_TEXT = re.compile(
    r"\b[Rr]ank:? (\d{1,6})[\]:]|process rank (\d{1,6})\b|: process (\d{1,6}) terminated"
    r"|: task (\d{1,6}): "
)
_SHELLS = r"(^|line \d+: +\d+ )"
# Each of these shows by itself that the job is over. The message begins where the match does.
_FATAL = re.compile(
    # Schedulers
    r"slurmstepd\S*: error: .*(CANCELLED|oom.kill|out.of.memory|[Ee]xceeded(?!.*at some point))"
    r"|\*\*\* (JOB|STEP) \S+ ON \S+ CANCELLED|Detected \d+ oom.kill event"
    r"|srun: error: (Node failure|.*task.*: (Killed|Out Of Memory|Segmentation fault|Bus error"
    r"|Aborted|Illegal instruction|Terminated|Exited with exit code))"
    r"|PBS: job killed: |^TERM_[A-Z_]+: job |^Exited with (exit code \d|signal termination)"
    r'|job \S+ exceed(ed hard wallclock time|s job hard limit "h_(vmem|rss)")'
    r"|(Reason: +|^)OOMKilled$|The node was low on resource: |^command terminated with exit code"
    # Launchers
    r"|Received \S+ death signal|exits with return code = -?[1-9]|BAD TERMINATION OF ONE"
    r"|(mpirun|mpiexec|prterun) (noticed that process rank|detected that one or more processes)"
    r"|YOUR APPLICATION TERMINATED WITH|(\[rank: \d+\] )?Child process with PID \d+ terminated"
    r"|^KeyboardInterrupt(?=\W+(?i:sav|exit|stop|received|caught|detected))"
    r"|Detected KeyboardInterrupt|Received SIGINT|\^C$|(?i:received) SIGTERM"
    # Shells
    rf"|{_SHELLS}(Killed|Terminated|Hangup|Aborted)(: \d+| \(core.*| {{2,}}.*| +\(core.*)?$"
    rf"|{_SHELLS}(Segmentation fault|Bus error|Illegal instruction|Floating point exception)"
    rf"|{_SHELLS}((CPU time|File size) limit exceeded|User defined signal \d)( *\(core.*|  .*)?$"
    r"|^Windows fatal exception: (access violation|stack overflow)"
    r"|^zsh: (killed|abort|segmentation fault|bus error)\b"
    # Runtimes
    r"|Watchdog caught collective operation timeout|watchdog thread terminated with exception"
    r"|watchdog got stuck|Caught signal \d+ \(|^(Memory access fault|HW Exception) by GPU"
    r"|aborting with error : HSA_|\b(\w+: )?block: \[[\d,]+\], thread: \[[\d,]+\] Assertion"
    r"|^F\d{4} [\d:.]+ +\d+ \S+\] |(?<=\d: )F \S+:\d+\] |^libc\+\+abi\S*: terminating "
    r"|^terminate called |(?<=^  what\(\):  )\S|^Fatal Python error: "
    r"|^[\w.]*(OutOfMemoryError|RuntimeError): .*out of memory|^CUDA out of memory"
    # Trainers and inference engines
    r"|Loss is (nan|-?inf), stopping training|Invalid loss, terminating training"
    r"|Received sigquit from a child|SIGQUIT received\."
)
# A job may survive each of these. If it dies with no reason of its own, this was the reason.
_CLUE = re.compile(
    r"(?i)out.of.(device.)?memory|OOM when allocating|low on memory|shared memory|No space left"
    r"|quota exceeded|ECC error|NVLink error|Cannot allocate memory"
)
_SURVIVED = re.compile(r"(?i)(?<!NCCL )warn|\bW \S+\]|skipping|retry|not a failure|potential root")
# torchrun names the first rank to end by its local number, and later gives the global one.
_FIRST_EXIT = re.compile(r"failed \(exitcode: (-?\d{1,4})\) local_rank: (\d{1,6})")
_GLOBAL_RANK = re.compile(r"rank +: (\d{1,6}) \(local_rank: (\d{1,6})\)")
_SPAWNED = re.compile(r"-- Process (\d{1,6}) terminated with the following error")
# Outside a traceback, only lines with one of these need be seen. Warnings seldom have one. Each
# begins with a plain character, which makes the search several times faster.
HINTS = (
    ": error: |Bus error|Python error|Logging error|ECC error|NVLink error|CANCELLED|Watchdog"
    "|watchdog|Killed|tion fault|of.[Mm]emory|OF_(DEVICE_)?MEMORY|w on (memory|resource)"
    "|shared memory|allocate memory|ing training|Aborted|death sig|exits with|Traceback"
    "|terminated? (called|with)|Exception (i|by)|above exception|oom.kill|exitcode|local_rank: "
    "|SIG(TERM|INT|QUIT)|sigquit|t signal|Terminated|KeyboardInt|\\^C|Hangup|what\\(\\)|HSA_"
    "|c\\+\\+abi|zsh: |job killed|TERM(_|INAT)|d hard |b hard |xited (with|on)|access fault"
    "|Assertion |Illegal ins|point exception|OOM w|No space|quota ex|F\\d{4} |: F "
    "|e limit exceeded|defined signal|s fatal exc"
)
# Well beyond what is shown, so that no secret is cut before it is masked.
_LONGEST_CAUSE = 4000
# By Linux's numbers, whichever system reads the log.
_SIGNALS = {
    1: "SIGHUP",
    4: "SIGILL",
    6: "SIGABRT",
    7: "SIGBUS",
    8: "SIGFPE",
    11: "SIGSEGV",
    15: "SIGTERM",
}
_NUMBERED_SIGNAL = re.compile(r"(?<=Received )\d\d?(?= death signal)|(?<=got signal: )\d\d?$")


def crash_from_error(message: str, rank: int | None = None) -> Crash:
    """Classifies a line that tells of a death, such as the last of a traceback."""
    row = DEATHS[_row_of(message[:_LONGEST_CAUSE])]
    rank = _rank_in(message) if rank is None else rank
    # A rank that has lost its peers, or was told to stop, is not the one that failed.
    is_victim = row.cause is Cause.COLLECTIVE or row.weight in (Weight.REQUEST, Weight.STOP)
    return Crash(row.cause, message, row.reason, None if is_victim else rank, row.weight)


@lru_cache(maxsize=64)
def _row_of(message: str) -> int:
    return next(i for i, row in enumerate(DEATHS) if re.search(row.signs, message, re.IGNORECASE))


@dataclass
class CrashWatch:
    """Follows console lines, and keeps the cause of the death that they tell of.

    Given these lines, it finds the second error, with its rank:

        [rank0]: Traceback (most recent call last):
        [rank0]: RuntimeError: Connection closed by peer
        [rank1]: Traceback (most recent call last):
        [rank1]: torch.OutOfMemoryError: CUDA out of memory.
        Traceback (most recent call last):
        ChildFailedError:

    Every field is immutable, so that a shallow copy is a whole one.
    """

    found: Crash | None = None
    _tracebacks: TracebackWatch = field(default_factory=TracebackWatch)
    # The cause by the job's own lines, and a line that would explain a death without one.
    _printed: Crash | None = None
    _clue: Crash | None = None
    # torchrun's exit code and local rank for the first to end, and that rank's global number.
    _first_exit: tuple[int, int] | None = None
    _global_rank: int | None = None
    # The ranks that have said that they lost a peer.
    _victims: frozenset[int | None] = frozenset()
    # The rank whose traceback its parent is about to print.
    _spawned: int | None = None
    # The last line named a file and a line in it, so the next is source code.
    _was_a_frame: bool = False
    # `clear` is called at every step, and must then cost next to nothing.
    _has_seen: bool = False

    @property
    def in_traceback(self) -> bool:
        return self._tracebacks.open > 0

    @property
    def is_cut_off(self) -> bool:
        """Whether a traceback that would end the job has begun, and has not named its exception."""
        return self.found is None and self._tracebacks.awaits_fatal_exception

    def see(self, line: str) -> bool:
        """Takes a line. Returns whether it tells of a death, so that its numbers are no metrics."""
        self._has_seen, is_fatal = True, False
        rank, line = _split_rank(self._tracebacks.without_prefix(line[: 2 * _LONGEST_CAUSE]))
        self._tracebacks, raised = self._tracebacks.after(line)
        follows_a_frame, self._was_a_frame = self._was_a_frame, line.startswith("  File ")
        if raised:
            self._see_exception(raised, self._spawned if rank is None else rank)
        elif line.startswith(("  File ", "    ")) and self.in_traceback:
            # Source code may have any words in it. Other indented lines may be the job's own.
            return follows_a_frame
        elif exited := _FIRST_EXIT.search(line):
            self._first_exit = self._first_exit or (int(exited[1]), int(exited[2]))
        elif numbers := _GLOBAL_RANK.search(line):
            if self._first_exit and self._first_exit[1] == int(numbers[2]):
                self._global_rank = int(numbers[1])
        elif spawned := _SPAWNED.search(line):
            self._spawned = int(spawned[1])
        elif fatal := _FATAL.search(line):
            self._enter(line[fatal.start() :], _rank_in(line) if rank is None else rank)
            is_fatal = not line.endswith("^C")  # The terminal adds that to any line.
        elif _CLUE.search(line) and not _SURVIVED.search(line):
            clue = crash_from_error(line[:_LONGEST_CAUSE], rank)
            if clue.weight is Weight.DIAGNOSIS:
                self._note_clue(clue)
        else:
            return False
        self.found = self._conclusion()
        return is_fatal or raised is not None

    def clear(self) -> None:
        """Forgets everything, since training has gone on."""
        if self._has_seen:
            for one in fields(self):
                setattr(self, one.name, getattr(_BLANK, one.name))

    def forget_clues(self) -> None:
        """Notes that a progress bar has advanced, which a dying job's may still do once."""
        if not (self.found or self.in_traceback):
            self.clear()

    def _see_exception(self, raised: Raised, rank: int | None) -> None:
        message = raised.message[:_LONGEST_CAUSE]
        if not raised.may_be_survived:
            self._enter(message, rank, raised.is_chained)
            return
        clue = crash_from_error(message, rank)
        if clue.weight is Weight.DIAGNOSIS or (raised.is_a_workers and clue.weight >= Weight.ERROR):
            self._note_clue(clue)

    def _note_clue(self, clue: Crash) -> None:
        if self._clue is None or self._clue.weight < Weight.DIAGNOSIS:
            self._clue = clue

    def _enter(self, message: str, rank: int | None, is_chained: bool = False) -> None:
        if (number := _NUMBERED_SIGNAL.search(message)) and int(number[0]) in _SIGNALS:
            message += f" ({_SIGNALS[int(number[0])]})"
        crash, earlier = crash_from_error(message[:_LONGEST_CAUSE], rank), self._printed
        if crash.cause is Cause.COLLECTIVE:
            self._victims |= {rank}
        if crash.weight is Weight.REQUEST:
            self._tracebacks = TracebackWatch()
        is_own_chain = earlier and is_chained and earlier.rank == crash.rank
        if earlier is None:
            self._printed = crash
        elif is_own_chain and earlier.cause is Cause.ERROR and crash.weight >= Weight.ERROR:
            self._printed = crash  # It is the same failure, in the program's own words.
        elif not (is_own_chain and _is_generic(crash) and earlier.weight > Weight.WRAPPER):
            self._printed = _in_one_log(earlier, crash)

    def _conclusion(self) -> Crash | None:
        found = self._printed
        if self._first_exit:
            code, local = self._first_exit
            rank = local if self._global_rank is None else self._global_rank
            exited = _exit_of(rank, code)
            found = _in_one_log(found, exited) if found else exited
            is_no_victim = self._global_rank is not None and not {rank, None} & self._victims
            if found.cause is Cause.COLLECTIVE and found.weight is Weight.ECHO and is_no_victim:
                found = exited
            elif found.rank is None and not (found.cause is Cause.COLLECTIVE or _is_a_stop(found)):
                found = found._replace(rank=rank)
        if found and self._clue and found.may_be_an_echo:
            # A worker's plain error is blamed only for a worker's death.
            is_workers = found.cause in (Cause.ENGINE, Cause.WORKER)
            if is_workers or self._clue.cause is not Cause.ERROR:
                rank_of_clue = found.rank if self._clue.rank is None else self._clue.rank
                return self._clue._replace(rank=rank_of_clue)
        return found


_BLANK = CrashWatch()


def _split_rank(line: str) -> tuple[int | None, str]:
    """Takes the launchers' prefixes off a line. The innermost has the rank."""
    rank = None
    while prefix := _RANK_PREFIX.match(line):
        rank, line = int(prefix[prefix.lastindex or 0][:9]), line[prefix.end() :]
    return rank, line.rstrip()


def _rank_in(text: str) -> int | None:
    named = _RANK_IN_TEXT.search(text)
    return int(named[named.lastindex or 0]) if named else None


def _is_generic(crash: Crash) -> bool:
    return (crash.cause, crash.weight) == (Cause.ERROR, Weight.ERROR)


def _is_a_stop(crash: Crash) -> bool:
    return crash.was_imposed or crash.cause is Cause.INTERRUPTED


def _in_one_log(earlier: Crash, later: Crash) -> Crash:
    """Returns the cause of two reports whose order is certain."""
    if _is_a_stop(earlier):
        # What follows a request to stop comes of it, unless a scheduler says why it asked.
        says_why = later.reason and later.weight >= Weight.LIMIT > earlier.weight
        return later if says_why else earlier
    if earlier.weight is Weight.TIMEOUT and later.was_imposed:
        return earlier  # It had hung, and only waited for its limit.
    return root_cause((earlier, later))


def _exit_of(rank: int, code: int) -> Crash:
    if code == -9:
        message = f"Rank {rank} was killed: exit code -9"
    elif name := _SIGNALS.get(-code):
        message = f"Rank {rank} died of {name}: exit code {code}"
    else:
        message = f"Rank {rank} exited with code {code}"
    return crash_from_error(message)._replace(rank=rank)
