"""Something that could not be read, or not as the user would expect."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple


class ProblemKind(Enum):
    MISSING = auto()
    UNREADABLE = auto()
    # The rest of the file was read.
    SKIPPED = auto()
    INEXACT = auto()
    NO_METRICS = auto()
    CONTRADICTION = auto()
    SEARCH_LIMIT = auto()
    # --alert or --best names a metric that one run lacks.
    ABSENT_METRIC = auto()
    ABSENT_BEST_METRIC = auto()
    # --alert names a metric that every run has ended without.
    UNKNOWN_METRIC = auto()
    UNREACHABLE = auto()
    NO_SCHEDULER = auto()
    # An exception that nothing foresaw: a fault of ours.
    INTERNAL = auto()
    # A large log's history is still being read.
    GLIMPSED = auto()


class Problem(NamedTuple):
    path: str
    cause: str
    kind: ProblemKind
    # How often it has happened again. It is the same problem whatever this is.
    repeats: int = 0

    @property
    def message(self) -> str:
        return f"{self.cause}, with {self.repeats:,} more" if self.repeats else self.cause

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


def cannot_be_read(path: str, error: OSError) -> Problem:
    cause = f"cannot be read: {(error.strerror or str(error)).lower()}"
    return Problem(path, cause, ProblemKind.UNREADABLE)
