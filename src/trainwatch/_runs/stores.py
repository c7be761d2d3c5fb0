"""Trackers keep their runs in stores, apart from the jobs' output folders.

This module finds the stores that lie outside the user's paths, and works out which folder the
settings of a tracker's run name. Matching needs both, and may not touch the disk itself.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from trainwatch._discovery.path_rules import is_within
from trainwatch._discovery.stamps import stamp_of
from trainwatch._formats import registry
from trainwatch._formats.source import Claim, JobEnvironment, StoreKind
from trainwatch._model.log import Log
from trainwatch._model.run import Tracking
from trainwatch._runs.matching.facts import Binding, FolderRelation, OutputFolders
from trainwatch._runs.sources import FollowedSource, SourceTable

# As from `outputs/sweep/run` to the folder that the job was started in.
LEVELS_ABOVE = 3
_TIME_GRAIN_SECONDS = 2.0


def folders_above(path: str) -> Iterator[str]:
    for _ in range(LEVELS_ABOVE):
        path = os.path.dirname(path)
        yield path


class OutputFolderFinder:
    """Looks on disk for the output folder that a tracker's run has among its settings."""

    def __init__(self, roots: Sequence[str]) -> None:
        """`roots` may grow."""
        self._roots = roots
        self._meant: dict[tuple[str, str, int], dict[str, str]] = {}

    def of_logs(self, logs: Iterable[Log], jobs: Mapping[str, Binding]) -> dict[str, OutputFolders]:
        """Returns what was found for each log that names an output folder, by the log's key."""
        found = {}
        for log in logs:
            if log.tracking and (possible := self.possible(log.tracking)):
                sure = self._sure(log.tracking, log.provenance.path, possible, jobs.get(log.key))
                found[log.key] = OutputFolders(sure, tuple(possible))
        return found

    def possible(self, run: Tracking) -> dict[str, str]:
        """Returns the folders beneath the user's paths that it may mean, with their real paths."""
        if not run.output_folder:
            return {}
        key = run.output_folder, run.working_folder, len(self._roots)
        if key not in self._meant:
            named, found = os.path.normpath(run.output_folder), {}
            # A copy of a run keeps the end of its path.
            endings = [named, os.path.basename(named)] if os.path.isabs(named) else [named]
            for root in self._roots:
                real = os.path.realpath(root)
                for base in filter(None, (run.working_folder, real, *folders_above(real))):
                    for path in (os.path.realpath(os.path.join(base, end)) for end in endings):
                        if is_within(path, real):
                            found[root + path[len(real) :]] = path
            self._meant[key] = found
        return {path: real for path, real in self._meant[key].items() if os.path.isdir(path)}

    def _sure(
        self, run: Tracking, log_path: str, possible: Mapping[str, str], job: Binding | None
    ) -> str | None:
        named = os.path.realpath(os.path.join(run.working_folder or os.sep, run.output_folder))
        for folder, real in possible.items():
            if real == named or is_within(log_path, folder):
                return folder
        if job and job.job and job.home.relation is not FolderRelation.OUTPUT_DIR:
            named = os.path.realpath(os.path.join(job.job.folder, run.output_folder))
            return next((folder for folder, real in possible.items() if real == named), None)
        return None


class NearbyStores:
    """Has the newest runs of each store near the user's paths, or near a job, previewed."""

    def __init__(self, roots: Sequence[str], sources: SourceTable) -> None:
        self._roots, self._sources = roots, sources
        self._asked: set[tuple[StoreKind, str]] = set()
        self._real_roots: list[str] = []
        # A store stays after its job has gone, to tell how that ended.
        self._places: dict[tuple[StoreKind, str], object] = {}
        self._files: dict[tuple[StoreKind, str], set[str]] = {}

    def poll(self, jobs: Iterable[JobEnvironment]) -> None:
        """Adds the stores of these jobs, and claims the files of each store that has changed."""
        if len(self._real_roots) != len(self._roots):
            self._real_roots = list(map(os.path.realpath, self._roots))
            above = {folder for root in self._real_roots for folder in folders_above(root)}
            # Our own environment may well be the job's, and so may the defaults.
            environments = ({"HOME": os.path.expanduser("~")}, dict(os.environ))
            self._add(JobEnvironment(f, env) for f in sorted(above) for env in environments)
        self._add(jobs)
        for (kind, place), before in self._places.items():
            stamps = list(map(stamp_of, kind.folders(place)))
            if stamps != before:
                recent = time.time() - _TIME_GRAIN_SECONDS
                is_settled = all(stamp.modified < recent for stamp in stamps if stamp)
                self._places[kind, place] = stamps if is_settled else None
                self._claim(kind, place)

    def sources(self) -> list[FollowedSource]:
        """Returns the sources of the files that it has claimed."""
        found = (self._sources.of_file(path) for paths in self._files.values() for path in paths)
        return list(filter(None, found))

    def _add(self, environments: Iterable[JobEnvironment]) -> None:
        for where in environments:
            for kind in registry.STORE_KINDS:
                for place in kind.places(where):
                    if (kind, place) not in self._asked:
                        self._asked.add((kind, place))
                        self._places.setdefault((kind, os.path.realpath(place)), None)

    def _claim(self, kind: StoreKind, place: str) -> None:
        held, roots = self._files.get((kind, place), set()), self._real_roots
        found = {p for p in kind.files(place) if not any(is_within(p, root) for root in roots)}
        self._files[kind, place] = found | set(filter(os.path.exists, held))
        for path in sorted(held ^ self._files[kind, place]):
            self._sources.set_claim(path, Claim.NEARBY, path in found)
