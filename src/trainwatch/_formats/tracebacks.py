"""Follows the Python tracebacks in a console, and picks out the exceptions that they end in."""

from __future__ import annotations

import re
from typing import NamedTuple

_OPENING = "Traceback (most recent call last)"
# A class, perhaps with its module. `INFO: ...` and `wandb: ...` are other writers' lines.
_EXCEPTION = re.compile(
    r"(([A-Za-z_]\w*\.)+[A-Za-z_]\w*|_?[A-Z][A-Z\d_]*[a-z]\w*)(\(\w+\))?(:( .*)?)?", re.DOTALL
)
_PLAINLY_AN_EXCEPTION = re.compile(r"[\w.]*(Error|Exception|Interrupt)\b")
# What follows these does not end training.
_HARMLESS = ("Exception ignored", "Exception in thread", "--- Logging error ---")
_CLEANING_UP = "in _run_finalizers"
_CHAINED = ("During handling of the above", "The above exception was the direct cause")
# Ray goes on with the remote frames and their exception, under no heading.
_GOES_ON = "ray.exceptions.RayTaskError"
# Ray's and vLLM's prefixes. Their workers print many tracebacks that the job survives.
_WORKERS_PREFIX = re.compile(r"\(\S* ?pid=\d|ERROR [\d: -]+\[\S+:\d+\]")
_RANKS_PREFIX = re.compile(r"(\[(rank|default)\d+\]: ?|\[\d+,\d+\]<std...>: ?| *\d+: )*$")
_AS_ZEROS = str.maketrans("123456789", "000000000")
_MOST_OPEN = 64


class Raised(NamedTuple):
    """The last line of a traceback."""

    message: str
    # It was raised while the one before it was being handled.
    is_chained: bool
    may_be_survived: bool
    is_a_workers: bool


class TracebackWatch(NamedTuple):
    """Where a console is among its tracebacks. Several ranks may be printing theirs at once."""

    open: int = 0
    # The shape of what a logger, a host or a worker puts before each line of the latest one.
    prefix: str = ""
    # How many of the coming exceptions have been announced as ones that do not end training.
    harmless: int = 0
    # How many more there are among those that were open when the last one ended.
    left_harmless: int = 0
    is_chained: bool = False
    # One of those that are open together has ended. The rest may have been cut off.
    is_overlapping: bool = False

    @property
    def awaits_fatal_exception(self) -> bool:
        is_harmless = self.harmless or self.left_harmless or _WORKERS_PREFIX.search(self.prefix)
        return self.open > 0 and not (is_harmless or self.is_overlapping)

    def without_prefix(self, line: str) -> str:
        size = len(self.prefix)
        has_it = size and line[:size].translate(_AS_ZEROS) == self.prefix
        return line[size:] if has_it and _OPENING not in line else line

    def after(self, line: str) -> tuple[TracebackWatch, Raised | None]:
        """Returns the state after a line with no prefix, and the exception if the line is one."""
        if any(sign in line for sign in _HARMLESS) or (self.open and line.endswith(_CLEANING_UP)):
            return self._replace(harmless=self.harmless + 1), None
        if any(sign in line for sign in _CHAINED):
            return self._replace(is_chained=True), None
        if _OPENING in line:
            before = line.partition(_OPENING)[0]
            prefix = _RANKS_PREFIX.sub("", before[:200]).translate(_AS_ZEROS)
            # A worker's traceback that never ended is not waited for.
            count = 1 if prefix != self.prefix else min(self.open + 1, _MOST_OPEN)
            return self._replace(
                open=count, prefix=prefix, left_harmless=0, is_overlapping=False
            ), None
        is_exception = self.open and _EXCEPTION.fullmatch(line)
        if not is_exception or (self.is_overlapping and not _PLAINLY_AN_EXCEPTION.match(line)):
            return self, None
        is_a_workers = _WORKERS_PREFIX.search(self.prefix) is not None
        harmless = self.harmless + self.left_harmless
        may_be_survived = harmless > 0 or is_a_workers
        left = self.open - (not line.startswith(_GOES_ON))
        state = TracebackWatch(
            left,
            self.prefix,
            left_harmless=max(min(harmless - 1, left), 0),
            is_overlapping=left > 0,
        )
        return state, Raised(line.rstrip(": "), self.is_chained, may_be_survived, is_a_workers)
