"""W&B runs: a folder for each launch, with its records, its console and its media."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from trainwatch._discovery.path_rules import Store
from trainwatch._discovery.stamps import Stamp, stamp_of
from trainwatch._formats.console.reader import ConsoleReader
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.io.content import Content, open_content
from trainwatch._formats.io.failures import GONE, READ_ERRORS, FailedReads
from trainwatch._formats.io.file_source import sourced
from trainwatch._formats.io.reader import IncompleteError
from trainwatch._formats.saves import entries_of
from trainwatch._formats.source import (
    MOST_NEARBY,
    Claim,
    ReadContext,
    SourceOfFiles,
    StoreKind,
    Whereabouts,
)
from trainwatch._formats.trackers.wandb_console import OutputLogReader, with_console
from trainwatch._formats.trackers.wandb_reader import WandbReader
from trainwatch._model.log import Log, Provenance
from trainwatch._model.problem import Problem
from trainwatch._model.run import Tracking

FILE_NAMES = re.compile(r".\.wandb$")
_LAUNCH = re.compile(r"(?:offline-)?run-(\d{8}_\d{6})-(.+)")
# A run's settings are logged as it starts.
_HEAD = 64 * 1024
_TORN = "ends in the middle of a record, or in a damaged one; that is left out"


def source_key(path: str) -> str | None:
    """The launches of one run have files of one name."""
    if not path.endswith(".wandb"):
        return None
    above, launch = os.path.split(os.path.dirname(path))
    return os.path.join(above, os.path.basename(path)) if _LAUNCH.fullmatch(launch) else path


def store_in(names: Collection[str]) -> Store | None:
    own = [name for name in names if FILE_NAMES.search(name)]
    if "files" in names and (own or ("logs" in names and "tmp" in names)):
        return Store(own, has_runs_beneath=False)
    return Store([], has_runs_beneath=True) if "debug-internal.log" in names else None


def _places(job: Whereabouts) -> Iterator[str]:
    for name in ("wandb", ".wandb"):  # It uses the hidden one if that exists.
        yield os.path.join(job.folder, job.environment.get("WANDB_DIR", ""), name)
    for path in job.open_files:
        if found := re.fullmatch(rf"(.*)/{_LAUNCH.pattern}/logs/debug\.log", path):
            yield found[1]


def _newest_files(place: str) -> list[str]:
    launches = filter(None, (_LAUNCH.fullmatch(entry.name) for entry in entries_of(place)))
    newest = sorted(launches, key=lambda found: found[1])[-MOST_NEARBY:]
    return [os.path.join(place, found[0], f"run-{found[2]}.wandb") for found in newest]


STORES = StoreKind(_places, _newest_files)


class _LaunchFiles:
    def __init__(self, path: str, dialects: Dialects) -> None:
        self.path, self._dialects = path, dialects
        self.output = os.path.join(os.path.dirname(path), "files", "output.log")
        self.reader = WandbReader(path, "", dialects)
        self.stamps: tuple[Stamp | None, ...] = ()
        self.log: Log | None = None
        self._own: Log | None = None
        self._console: ConsoleReader | None = None

    def stamps_now(self) -> tuple[Stamp | None, ...]:
        return stamp_of(self.path), stamp_of(self.output)

    def opening(self) -> Tracking | None:
        with open_content(self.path) as content:
            head = Content(content.read, min(content.size, _HEAD), content.inode, None)
            return WandbReader(self.path, "", self._dialects).read(head)[0].tracking

    def read(self, context: ReadContext, counted_before: int) -> None:
        if counted_before != self.reader.counted_before:
            self.reader, self._own = WandbReader(self.path, "", self._dialects), None
            self.reader.counted_before = counted_before
        before, self.stamps = self.stamps, self.stamps_now()
        self.reader.keeps_printed &= self.stamps[1] is None
        if self._own is None or before[:1] != self.stamps[:1]:
            self._own = None
            with open_content(self.path, lambda done: context.progress(self.path, done)) as content:
                [self._own] = self.reader.read(content)
        console = None
        with contextlib.suppress(*READ_ERRORS):  # The records are whole without it.
            console = self._read_console()
        self.log = with_console(self._own, console) if console else self._own

    def _read_console(self) -> Log | None:
        """The file is fresher than the records, but older releases write none when offline."""
        if self.stamps[1]:
            if not isinstance(self._console, OutputLogReader):
                self._console = OutputLogReader(self.output, "", self._dialects)
            with open_content(self.output) as content:
                return self._console.read(content)[0]
        if not (printed := self.reader.printed):
            return None
        self._console = self._console or ConsoleReader(self.path, "", self._dialects)
        text = Content(lambda at, count: bytes(printed[at : at + count]), len(printed), 0, None)
        return self._console.read(text)[0]


class WandbSource(SourceOfFiles):
    def __init__(self, dialects: Dialects, key: str, root: str, context: ReadContext) -> None:
        self.folder = os.path.dirname(key)
        self._dialects, self._key, self._context = dialects, key, context
        self._launches: list[_LaunchFiles] = []
        self._is_outside = self._is_wanted = False
        # Of a run outside the user's paths, until it is wanted.
        self._opening: Tracking | None = None
        self._failures = FailedReads(context)

    def set_files(self, files: Mapping[str, Claim]) -> None:
        held = {launch.path: launch for launch in self._launches}
        paths = sorted(files, key=lambda path: path.replace("offline-run-", "run-"))
        self._launches = [held.get(path) or _LaunchFiles(path, self._dialects) for path in paths]
        self._is_outside = set(files.values()) == {Claim.NEARBY}
        self.folder = os.path.dirname(paths[0]) if paths else self.folder
        for path in held.keys() - files.keys():
            self._failures.clear(path)

    def changed(self, thorough: bool) -> bool:
        if self._opening and self._context.wants(self._opening):
            return True
        stamps = self._launches[-1].stamps if self._launches else ()
        if self._opening and stamps and stamps[0] and stamps[0].size >= _HEAD:
            return False
        launches = self._launches if thorough else self._launches[-1:]
        return any(n.stamps != n.stamps_now() for n in launches) or self._failures.need_a_look

    def logs(self) -> Sequence[Log]:
        return [
            self._sourced(n, n.log)
            for n in self._launches
            if n.log and n.log.tracking != Tracking("")
        ]

    def problems(self) -> Sequence[Problem]:
        return self._failures.problems()

    def watch_paths(self) -> Sequence[str]:
        return [os.path.dirname(launch.path) for launch in self._launches[-1:]]

    def read(self) -> None:
        if self._is_outside and not self._is_wanted and not self._turns_out_wanted():
            return
        counted = 0
        for launch in self._launches:
            try:
                launch.read(self._context, counted)
                counted = launch.reader.next_count
                if launch.reader.is_torn:
                    raise IncompleteError(_TORN)
                self._failures.clear(launch.path)
            except GONE:
                launch.log = None
                self._failures.clear(launch.path)
            except READ_ERRORS as error:
                self._failures.add(launch.path, error)

    def _turns_out_wanted(self) -> bool:
        for launch in self._launches:
            launch.stamps = launch.stamps_now()
        for launch in self._launches[-1:]:
            with contextlib.suppress(*READ_ERRORS):
                opening = launch.opening()
                self._opening = opening and self._placed(opening)
        self._is_wanted = bool(self._opening and self._context.wants(self._opening))
        self._opening = None if self._is_wanted else self._opening
        return self._is_wanted

    def _placed(self, tracking: Tracking) -> Tracking:
        store = os.path.dirname(os.path.realpath(self.folder))
        return tracking._replace(working_folder=os.path.dirname(store))

    def _sourced(self, launch: _LaunchFiles, log: Log) -> Log:
        stamp, reader = launch.stamps[0], launch.reader
        modified = stamp.modified if stamp else 0.0
        whence = Provenance(
            launch.path, launch.path, self.folder, reader.format, reader.label, modified
        )
        log = dataclasses.replace(log, tracking=log.tracking and self._placed(log.tracking))
        return sourced(log, whence._replace(is_outside=self._is_outside))
