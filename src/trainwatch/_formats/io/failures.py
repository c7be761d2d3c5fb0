"""Turns failed reads into problems, after a short wait if the file may be half written."""

from __future__ import annotations

from trainwatch._formats.io.reader import IncompleteError
from trainwatch._formats.source import ReadContext
from trainwatch._model.curves import UnreadableError
from trainwatch._model.problem import Problem, ProblemKind, cannot_be_read

READ_ERRORS = (OSError, UnreadableError, MemoryError)
GONE = (FileNotFoundError, NotADirectoryError)
WRITING_SECONDS = 5.0


def problem_of(path: str, error: Exception) -> Problem:
    """Describes an error for the user. An unexpected one is reported as a fault of ours."""
    if isinstance(error, OSError):
        return cannot_be_read(path, error)
    if isinstance(error, MemoryError):
        cause = "is too large for the memory left"
    elif isinstance(error, UnreadableError):
        return Problem(path, str(error), ProblemKind.UNREADABLE, hint=error.hint)
    else:
        cause = f"could not be read, by a fault in trainwatch: {error!r}"[:500]
        return Problem(path, cause, ProblemKind.INTERNAL)
    return Problem(path, cause, ProblemKind.UNREADABLE)


class Grace:
    """The time that a writer is given to finish, before its file is taken as it stands."""

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._ends: float | None = None
        self._waiting = False

    def lasts(self) -> bool:
        """Whether the wait still lasts. The first call starts it."""
        now = self._context.clock()
        if self._ends is None:
            self._ends = now + WRITING_SECONDS
        self._waiting = self._context.live and now < self._ends
        return self._waiting

    @property
    def has_run_out(self) -> bool:
        """Whether the wait has ended since `lasts` was called, so that a poll is due."""
        return self._waiting and self._context.clock() >= (self._ends or 0.0)

    def cancel(self) -> None:
        self._ends = None
        self._waiting = False


class FailedReads:
    """Keeps the last error of each path, and hides an IncompleteError during its grace."""

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._by_path: dict[str, tuple[Exception, Grace]] = {}

    @property
    def paths(self) -> list[str]:
        return list(self._by_path)

    def add(self, path: str, error: Exception) -> None:
        grace = self._by_path[path][1] if path in self._by_path else Grace(self._context)
        if not isinstance(error, IncompleteError):
            grace.cancel()
        self._by_path[path] = error.with_traceback(None), grace

    def clear(self, path: str) -> None:
        self._by_path.pop(path, None)

    @property
    def need_a_poll(self) -> bool:
        """Whether to retry unchanged files, since storage may be back or a wait be over."""
        return any(
            grace.has_run_out
            or (isinstance(error, OSError) and not isinstance(error, PermissionError))
            for error, grace in self._by_path.values()
        )

    def problems(self) -> list[Problem]:
        return [
            problem_of(path, error)
            for path, (error, grace) in sorted(self._by_path.items())
            if not (isinstance(error, IncompleteError) and grace.lasts())
        ]
