"""One source as the tracker holds it: it cannot raise, and its news is timed."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import cached_property

from trainwatch._discovery.stamps import stamp_of
from trainwatch._formats.io.failures import problem_of
from trainwatch._formats.source import Claim, ReadContext, Source, SourceOfFiles
from trainwatch._model.log import Log
from trainwatch._model.metrics import SYSTEM
from trainwatch._model.problem import Problem
from trainwatch._runs.turns import PausableRead


class FollowedSource:
    def __init__(
        self, key: str, create: Callable[[], Source], folder: str, context: ReadContext
    ) -> None:
        self.key, self.folder = key, folder
        # The files that it is made of, if it is made of files.
        self.files: dict[str, Claim] = {}
        self.logs: Sequence[Log] = ()
        self.problems: Sequence[Problem] = ()
        self.watch_paths: Sequence[str] = ()
        # Adds to each log what is known of the job that writes it.
        self.amend: Callable[[Log], Log] | None = None
        self.paused: PausableRead | None = None
        self._create, self._context = create, context
        self._source: Source | None = None
        # Each log as the source gave it, and as it was passed on.
        self._timed_logs: dict[str, tuple[Log, Log]] = {}
        # What it raised when it was last asked whether it has changed.
        self._blind: Exception | None = None
        self._is_abandoned = False

    @property
    def has_ended(self) -> bool:
        return self._is_abandoned and not self.logs and self.paused is None

    @cached_property
    def found_modified(self) -> float:
        """When it had last been written, as it was first asked."""
        stamp = stamp_of(next(reversed(self.files))) if self.files else None
        return stamp.modified if stamp else math.inf

    def changed(self, thorough: bool) -> bool:
        if self.paused is not None:
            return False  # The next look will tell.
        was_blind, self._blind = self._blind, None
        try:
            return self._source is None or self._source.changed(thorough) or was_blind is not None
        except Exception as error:
            self._blind = error
            return True

    def abandon(self) -> None:
        """For one that is not made of files. It ends at its next read."""
        self._is_abandoned, self.logs, self.problems = True, (), ()

    def take_turn(self, seconds: float) -> None:
        """Reads for about this long. A first read that has to pause may show the log's end."""
        is_new, read = (
            self.paused is None,
            PausableRead(self._read) if self.paused is None else self.paused,
        )
        self.paused = None if read.go_on(seconds) else read
        if self.paused is not None and is_new and not self.logs:
            # Whatever is at fault, the read itself will name it.
            with contextlib.suppress(Exception):
                logs = self._source.glimpse() if isinstance(self._source, SourceOfFiles) else ()
                self.logs = list(map(self.amend, logs)) if self.amend else logs

    def _read(self) -> None:
        if (
            self._is_abandoned
            and not self.logs
            and not self.files
            and not isinstance(self._source, SourceOfFiles)
        ):
            return
        try:
            source = self._source = self._source or self._create()
            if isinstance(source, SourceOfFiles):
                self._is_abandoned = not self.files
                source.set_files(self.files)
            if self._blind:
                raise self._blind
            source.read()
            self._timed_logs = {log.key: self._timed(log) for log in source.logs()}
            logs = [timed for _, timed in self._timed_logs.values()]
            logs = list(map(self.amend, logs)) if self.amend else logs
            found = source.folder, source.problems(), source.watch_paths()
        except Exception as error:
            self.problems = [] if self._is_abandoned else [problem_of(self.key, error)]
            self.logs = [] if self._is_abandoned or not self._timed_logs else self.logs
        else:
            self.logs, (self.folder, self.problems, self.watch_paths) = logs, found

    def _timed(self, log: Log) -> tuple[Log, Log]:
        given, held = self._timed_logs.get(log.key, (log, log))
        if given is log:
            return log, held
        arrived = held.provenance.arrived if _news(log) == _news(held) else self._context.clock()
        return log, dataclasses.replace(log, provenance=log.provenance._replace(arrived=arrived))


def _news(log: Log) -> object:
    points = sum(len(one) for one in log.series.values() if not one.name.startswith(SYSTEM))
    return log.step, points, log.launch.last_wall_time, log.progress.pulse, log.ending.finished
