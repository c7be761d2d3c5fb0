"""Finds in console output why a job died."""

from __future__ import annotations

import re
from dataclasses import dataclass

_TRACEBACK = "Traceback (most recent call last)"
_RANK = re.compile(r"^(\[(rank|default)\d+\]: ?| *\d+: )+")
_HOST = re.compile(r"[\w.-]+: ")
_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(:( .*)?)?")
_FATAL = re.compile(
    r"slurmstepd\S*: error: .*(CANCELLED|oom.kill|out.of.memory|Exceeded).*"
    r"|\*\*\* (JOB|STEP) \S+ ON \S+ CANCELLED.*|Detected \d+ oom.kill event.*"
    r"|srun: error: .*(Killed|Out Of Memory|Segmentation fault|Exited with exit code).*"
    r"|Watchdog caught collective operation timeout.*|Received \S+ death signal.*"
    r"|exits with return code = -?[1-9]\d*"
    r"|^[\w.]*(OutOfMemoryError|RuntimeError): .*out of memory.*|^CUDA out of memory.*"
    r"|(^|line \d+: +\d+ )(Killed( {2,}.*)?$|Aborted( \(core.*| {2,}.*)?$"
    r"|(Segmentation fault|Bus error).*)"
    r"|^terminate called .*|^Fatal Python error: .*|^Loss is (nan|inf), stopping training"
)
# The launcher's word on the rank that died first. The others then fail in their own ways.
_KILLED = re.compile(r"failed \(exitcode: -9\) local_rank: (\d+)|exits with return code = -9\b")
_INTERRUPT = re.compile(
    r"Received (2|SIGINT|Signals\.SIGINT) death signal|got signal: 2$"
    r"|Detected KeyboardInterrupt|Received SIGINT|\^C$"
)
# As Lightning, DeepSpeed's launcher and a shell tell it. A scheduler may then say why.
_TERMINATED = re.compile(r"(?i:received) SIGTERM|(^|line \d+: +\d+ )Terminated( {2,}.*)?$")
_EXPLAINS_A_KILL = re.compile(r"(?i)CANCELLED|oom.kill|out.of.memory|death signal|^KeyboardInt")
# Outside a traceback, only lines with one of these need be seen. Warnings seldom have one.
HINTS = (
    ": error: |(Bus|Python|Logging) error|CANCELLED|Watchdog|Killed|tion fault|of.[Mm]emory"
    "|stopping train|Aborted|death sig|exits with|terminate called|Traceback|Exception i"
    "|above exception|oom.kill|exitcode|SIGTERM|SIGINT|got signal|Terminated|KeyboardInt|\\^C"
)
# What follows these does not end training.
_HARMLESS = ("Exception ignored", "Exception in thread", "--- Logging error ---")
# Well beyond what is shown, so that no secret is cut before it is masked.
_LONGEST_CAUSE = 4000
_CLEANING_UP = "in _run_finalizers"
_CHAINED = ("During handling of the above", "The above exception was the direct cause")


@dataclass
class CrashWatch:
    cause: str | None = None
    in_traceback: bool = False
    _harmless: bool = False
    _chained: bool = False
    # What a multi-node launcher puts before each line of the present traceback.
    _host: str = ""

    def see(self, line: str) -> None:
        line = _RANK.sub("", line.removeprefix(self._host)).rstrip()
        if line.startswith(_HARMLESS) or (self.in_traceback and line.endswith(_CLEANING_UP)):
            self._harmless = True
        elif line.startswith(_CHAINED):
            self._chained = True
        elif _INTERRUPT.search(line[-200:]):
            self.cause, self.in_traceback = self.cause or "KeyboardInterrupt", False
        elif self.cause is None and _TERMINATED.search(line[-200:]):
            self.cause = "SIGTERM"
        elif killed := _KILLED.search(line[-2000:]):
            if not _EXPLAINS_A_KILL.search(self.cause or ""):
                rank = f"Rank {killed[1]} was killed: exit code -9"
                self.cause = rank if killed[1] else f"A rank was killed: it {killed[0]}"
        elif _TRACEBACK in line:
            self.in_traceback = True
            self._host = found[0] if (found := _HOST.match(line)) else self._host
        elif self.in_traceback and _EXCEPTION.fullmatch(line):
            # The first failure is the cause. A launcher then adds its own.
            replaces = self._chained and self.cause != "KeyboardInterrupt"
            if not self._harmless and (self.cause in (None, "SIGTERM") or replaces):
                self.cause = line[:_LONGEST_CAUSE].rstrip(":")
            self.in_traceback = self._harmless = self._chained = False
        elif self.cause in (None, "SIGTERM") and (found := _FATAL.search(line[-2000:])):
            self.cause = found[0][:_LONGEST_CAUSE]

    def clear(self) -> None:
        self.cause, self.in_traceback, self._harmless = None, False, False
