"""A file with its reader, and what is known of when it last had news."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from trainwatch._discovery import path_rules as places
from trainwatch._discovery.stamps import Stamp, cause_of, stamp_of
from trainwatch._formats.console.reader import ConsoleReader
from trainwatch._formats.huggingface.trainer_state import FILE_NAME as STATE
from trainwatch._formats.huggingface.trainer_state import TrainerStateReader
from trainwatch._formats.io.content import PointerError, open_content
from trainwatch._formats.io.reader import IncompleteError, NotALogError, Reader
from trainwatch._formats.registry import reader_for
from trainwatch._model.log import Log, UnreadableError
from trainwatch._model.run import Problem

READ_ERRORS = (OSError, UnreadableError, MemoryError)
# A file that stays half-written for this long is reported.
WRITING_SECONDS = 5.0
_UNKNOWN = "is no training log: no record with a step or an epoch was found in it"


class Context(NamedTuple):
    clock: Callable[[], float]
    # Told the path and the fraction read, between the pieces of a file.
    progress: Callable[[str, float], None]
    # Whether there will be another look, so that a verdict can wait for it.
    live: bool


class FileSource:
    def __init__(self, path: str, root: str, *, named: bool = False) -> None:
        self.path = self.key = path
        self.root, self.named = root, named
        # The run's folder, where something other than the file's place says which it is.
        self.attached_to: str | None = None
        self.adopted_by: str | None = None
        self.reader: Reader | None = None
        self.stamp: Stamp | None = None
        self.modified = 0.0
        # When news was seen to arrive, on our own clock, which no file server can skew.
        self.arrived: float | None = None
        self._news: object = None
        self._failures: dict[str, tuple[Exception, float]] = {}

    @property
    def log(self) -> Log:
        return self.reader.log if self.reader else Log()

    @property
    def written(self) -> float:
        return self.log.last_wall_time or self.modified

    @property
    def home(self) -> str:
        if given := self.attached_to or self.adopted_by:
            return given
        if isinstance(self.reader, TrainerStateReader):
            return places.state_home(self.path)
        events = self.reader is not None and self.reader.format == "tensorboard"
        return places.home_of(self.path, self.root, events, self.log.by_trainer)

    @property
    def usable(self) -> bool:
        log = self.log
        told = log.step is not None or log.max_steps or log.launched or log.crash or log.config
        return self._news is not None and bool(told or log.tail)

    def problems(self, context: Context) -> list[Problem]:
        found = [Problem(self.path, message) for message in self.log.problems()]
        for path, (error, since) in self._failures.items():
            fresh = context.live and context.clock() - since < WRITING_SECONDS
            if not (fresh and isinstance(error, IncompleteError)):
                found.append(Problem(path, cause_of(error)))
        return found

    @property
    def is_failing(self) -> bool:
        """Half-written, so that it will be reported if that lasts."""
        return any(isinstance(error, IncompleteError) for error, _ in self._failures.values())

    def is_outdated(self, thorough: bool = True) -> bool:
        return stamp_of(self.path) != self.stamp or self._should_retry()

    def _should_retry(self) -> bool:
        if not self._failures:
            return False
        passing = (error for error, _ in self._failures.values() if isinstance(error, OSError))
        return any(not isinstance(error, PermissionError | FileNotFoundError) for error in passing)

    def update(self, context: Context) -> None:
        self.stamp = stamp = stamp_of(self.path)
        if stamp is None:
            return
        try:
            with open_content(Path(self.path), _ticks(context, self.path)) as content:
                if self.reader is None or not self.log.names:
                    found = reader_for(Path(self.path), content, self.named)
                    if found is None and self.attached_to:
                        found = ConsoleReader(Path(self.path))
                    if type(found) is not type(self.reader):
                        self.reader = found
                if self.reader:
                    self.reader.read(content)
                    self._succeeded(stamp, context)
                elif self.named:
                    raise UnreadableError(_UNKNOWN if content.size else "is empty")
            self._failures.clear()
        except READ_ERRORS as error:
            if isinstance(error, NotALogError):
                self.reader = None
            expected = self.reader or self.named or self._looks_like_a_log(error)
            if expected and not isinstance(error, FileNotFoundError):
                self._failed(self.path, error, context)

    def _looks_like_a_log(self, error: Exception) -> bool:
        name = os.path.basename(self.path)
        table = isinstance(error, PointerError) and name.endswith((".csv", ".jsonl"))
        return not isinstance(error, NotALogError) and (places.is_likely_log(name) or table)

    def _failed(self, path: str, error: Exception, context: Context) -> None:
        since = self._failures.get(path, (error, context.clock()))[1]
        self._failures[path] = (error.with_traceback(None), since)

    def _succeeded(self, stamp: Stamp, context: Context) -> None:
        log = self.log
        points = sum(column.size for column in log.columns.values())
        news = (log.step, points, log.last_wall_time, log.pulse, log.finished)
        if self._news is not None and news != self._news:
            self.arrived = context.clock()
        self._news, self.modified = news, stamp.modified


class TrainerStateSource(FileSource):
    """All the trainer states of one run, of which the current one is read."""

    def __init__(self, home: str, root: str) -> None:
        super().__init__(os.path.join(home, STATE), root)
        self.reader = self._state = TrainerStateReader(Path(self.path))
        self.members: dict[str, Stamp | None] = {}

    def is_outdated(self, thorough: bool = True) -> bool:
        """Older saves seldom change, so only a thorough look takes them in."""
        for path in self.members if thorough else {self.path, self.key, *self._failures}:
            if path in self.members and stamp_of(path) != self.members[path]:
                return True
        return self._should_retry()

    def update(self, context: Context) -> None:
        before, self.members = self.members, {path: stamp_of(path) for path in self.members}
        stamps = {path: stamp for path, stamp in self.members.items() if stamp}
        self._failures = {
            path: failure
            for path, failure in self._failures.items()
            if path in stamps
            and (isinstance(failure[0], IncompleteError) or stamps[path] == before[path])
        }
        newest_first = sorted(stamps, key=lambda p: (stamps[p].modified_ns, stamps[p].size))[::-1]
        for path in newest_first:
            # Rotation may remove the newest save and leave older ones, or it may be half
            # rewritten. What was read of it holds.
            lost = self.path not in stamps or (self.path in self._failures and path != self.path)
            if lost and stamps[path] == before[path] and stamps[path].modified < self.modified:
                return
            if self._read(path, stamps[path], context, only_if_longer=False):
                break
        else:
            return
        # After `scp -r` the newest may be any of them, so one that continues it wins.
        for longer in sorted(stamps, key=lambda p: -stamps[p].size):
            if stamps[longer].size <= stamps[path].size:
                break
            if self._read(longer, stamps[longer], context, only_if_longer=True):
                break
        self._succeeded(stamps[self.path], context)

    def _read(self, path: str, stamp: Stamp, context: Context, only_if_longer: bool) -> bool:
        if (path, stamp) == (self.path, self.stamp) and not only_if_longer:
            return True
        try:
            with open_content(Path(path), _ticks(context, path)) as content:
                if only_if_longer and not (self.log.names and self._state.is_continued_by(content)):
                    return False
                self._state.read(content)
        except READ_ERRORS as error:
            if not isinstance(error, FileNotFoundError):
                self._failed(path, error, context)
            return False
        self._failures.pop(path, None)
        self.path, self.stamp = path, stamp
        return True


def _ticks(context: Context, path: str) -> Callable[[float], None]:
    return lambda fraction: context.progress(path, fraction)
