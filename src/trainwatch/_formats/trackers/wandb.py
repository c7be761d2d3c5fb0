"""Finds W&B runs, which have a folder for each launch with its records, console and media.

`wandb_launch.py` does the reading. It is imported only once a run has been found.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from trainwatch._discovery.path_rules import Store
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.io.failures import GONE, READ_ERRORS, FailedReads
from trainwatch._formats.io.file_source import sourced
from trainwatch._formats.io.folders import entries_of
from trainwatch._formats.io.reader import IncompleteError
from trainwatch._formats.source import (
    MOST_NEARBY,
    Claim,
    JobEnvironment,
    ReadContext,
    SourceOfFiles,
    StoreKind,
)
from trainwatch._model.log import Log, Provenance
from trainwatch._model.problem import Problem
from trainwatch._model.run import Tracking
from trainwatch._text.formatting import plural

if TYPE_CHECKING:
    from trainwatch._formats.trackers.wandb_launch import LaunchFiles

FILE_NAMES = re.compile(r".\.wandb$")
_LAUNCH = re.compile(r"(?:offline-)?run-(\d{8}_\d{6})-(.+)")
_CUT_OFF = "is cut off: the job went on for {}, as its wandb-summary.json shows"
_TORN = "ends in the middle of a record, or in a damaged one; that is left out"


def source_key(path: str) -> str | None:
    """Returns the same key for all the launches of a run, whose files have the same name."""
    if not path.endswith(".wandb"):
        return None
    above, launch = os.path.split(os.path.dirname(path))
    return os.path.join(above, os.path.basename(path)) if _LAUNCH.fullmatch(launch) else path


def store_in(names: Collection[str]) -> Store | None:
    """Recognises W&B's folders by their entries, so that the walk takes only `.wandb` files."""
    own = [name for name in names if FILE_NAMES.search(name)]
    if "files" in names and (own or ("logs" in names and "tmp" in names)):
        return Store(own, has_runs_beneath=False)
    links = ["latest-run"] if any(map(_LAUNCH.fullmatch, names)) else []
    return Store([], has_runs_beneath=True, links=links) if "debug-internal.log" in names else None


def _places(job: JobEnvironment) -> Iterator[str]:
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


class WandbSource(SourceOfFiles):
    """Yields a log for each launch of one run.

    Of a run outside the user's paths, only the opening is read until the run is wanted.
    """

    def __init__(self, dialects: Dialects, key: str, root: str, context: ReadContext) -> None:
        self.folder = os.path.dirname(key)
        self._dialects = dialects.corrected(context.corrections)
        self._key = key
        self._context = context
        self._launches: list[LaunchFiles] = []
        self._is_outside = self._is_wanted = False
        # This describes a run outside the user's paths, until it is wanted.
        self._opening: Tracking | None = None
        self._failures = FailedReads(context)

    def set_files(self, files: Mapping[str, Claim]) -> None:
        from trainwatch._formats.trackers.wandb_launch import LaunchFiles

        known = {launch.path: launch for launch in self._launches}
        paths = sorted(files, key=lambda path: path.replace("offline-run-", "run-"))
        self._launches = [known.get(path) or LaunchFiles(path, self._dialects) for path in paths]
        self._is_outside = set(files.values()) == {Claim.NEARBY}
        self.folder = os.path.dirname(paths[0]) if paths else self.folder
        for path in known.keys() - files.keys():
            self._failures.clear(path)

    def changed(self, thorough: bool) -> bool:
        if self._opening and self._launches and self._launches[-1].has_whole_opening:
            return False
        launches = self._launches if thorough else self._launches[-1:]
        return any(n.stamps != n.stamps_now() for n in launches) or self._failures.need_a_poll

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

    def previews(self) -> Sequence[Tracking]:
        return [self._opening] if self._opening else []

    def want(self, ids: Collection[str]) -> None:
        self._is_wanted = True
        self._opening = None

    def read(self) -> None:
        if self._is_outside and not self._is_wanted:
            self._read_opening()
            return
        counted = 0
        for launch in self._launches:
            try:
                launch.read(self._context, counted)
                counted = launch.reader.next_count
                if missing := launch.missing_steps():
                    raise IncompleteError(_CUT_OFF.format(plural(missing, "more step")))
                if launch.reader.is_torn:
                    raise IncompleteError(_TORN)
                self._failures.clear(launch.path)
            except GONE:
                launch.log = None
                self._failures.clear(launch.path)
            except READ_ERRORS as error:
                self._failures.add(launch.path, error)

    def _read_opening(self) -> None:
        for launch in self._launches:
            launch.stamps = launch.stamps_now()
        for launch in self._launches[-1:]:
            with contextlib.suppress(*READ_ERRORS):
                opening = launch.opening()
                self._opening = opening and self._placed(opening)

    def _placed(self, tracking: Tracking) -> Tracking:
        """Adds the job's working folder, which is taken to be the one that holds `wandb/`."""
        store = os.path.dirname(os.path.realpath(self.folder))
        return tracking._replace(working_folder=os.path.dirname(store))

    def _sourced(self, launch: LaunchFiles, log: Log) -> Log:
        stamp = launch.stamps[0]
        reader = launch.reader
        modified = stamp.modified if stamp else 0.0
        provenance = Provenance(
            key=launch.path,
            path=launch.path,
            folder=self.folder,
            format=reader.format,
            label=reader.label,
            modified=modified,
        )
        log = dataclasses.replace(log, tracking=log.tracking and self._placed(log.tracking))
        return sourced(log, provenance._replace(is_outside=self._is_outside))
