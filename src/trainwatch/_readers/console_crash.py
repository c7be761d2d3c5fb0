"""Finds in console output why a job died."""

from __future__ import annotations

import re
from dataclasses import dataclass

_RANK = re.compile(r"^(\[(rank|default)\d+\]: ?|\d+: )+")
_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(: .*)?")
_FATAL = re.compile(
    r"slurmstepd\S*: error: .*(CANCELLED|oom.kill|out.of.memory|Exceeded).*"
    r"|\*\*\* (JOB|STEP) \S+ ON \S+ CANCELLED.*"
    r"|srun: error: .*(Killed|Out Of Memory|Segmentation fault|Exited with exit code).*"
    r"|Watchdog caught collective operation timeout.*"
    r"|^[\w.]*(OutOfMemoryError|RuntimeError): .*out of memory.*|^CUDA out of memory.*"
    r"|^Killed$|line \d+: +\d+ (Killed|Segmentation fault|Aborted|Bus error).*"
    r"|^Segmentation fault.*|^Fatal Python error: .*|^Loss is (nan|inf), stopping training"
)
_HINTS = re.compile("rror|CANCELLED|Watchdog|Killed|fault|memory|stopping|Aborted")
_HARMLESS = ("Exception ignored", "--- Logging error ---")
_CHAINED = ("During handling of the above", "The above exception was the direct cause")
TRACEBACK = "Traceback (most recent call last):"


@dataclass
class CrashWatch:
    cause: str | None = None
    _in_traceback: bool = False
    _harmless: bool = False
    _chained: bool = False

    def see(self, line: str) -> None:
        line = _RANK.sub("", line).rstrip()
        if line.startswith(_HARMLESS):
            self._harmless = True
        elif line.startswith(_CHAINED):
            self._chained = True
        elif line.endswith(TRACEBACK):
            self._in_traceback = True
        elif self._in_traceback and _EXCEPTION.fullmatch(line):
            # The first failure is the cause. A launcher then adds its own.
            if not self._harmless and (self.cause is None or self._chained):
                self.cause = line[:500]
            self._in_traceback = self._harmless = self._chained = False
        elif self.cause is None and _HINTS.search(line) and (found := _FATAL.search(line[-2000:])):
            self.cause = found[0][:500]

    def clear(self) -> None:
        self.cause, self._in_traceback, self._harmless = None, False, False
