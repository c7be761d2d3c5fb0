"""Finds the trackers' stores that lie outside the user's paths, and may tell of runs within."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator, Sequence

from trainwatch._discovery.path_rules import is_within
from trainwatch._discovery.stamps import stamp_of
from trainwatch._formats import registry
from trainwatch._formats.source import Claim, JobEnvironment, StoreKind
from trainwatch._runs.source_table import SourceTable

# As from `outputs/sweep/run` to the folder that the job was started in.
LEVELS_ABOVE = 3
_TIME_GRAIN_SECONDS = 2.0


def folders_above(path: str) -> Iterator[str]:
    for _ in range(LEVELS_ABOVE):
        path = os.path.dirname(path)
        yield path


class NearbyStores:
    def __init__(self, roots: Sequence[str], sources: SourceTable) -> None:
        self._roots, self._sources = roots, sources
        self._asked: set[tuple[StoreKind, str]] = set()
        self._real_roots: list[str] = []
        # A store stays after its job has gone, to tell how that ended.
        self._places: dict[tuple[StoreKind, str], object] = {}
        self._files: dict[tuple[StoreKind, str], set[str]] = {}

    def look(self, jobs: Iterable[JobEnvironment]) -> None:
        if len(self._real_roots) != len(self._roots):
            self._real_roots = list(map(os.path.realpath, self._roots))
            above = {folder for root in self._real_roots for folder in folders_above(root)}
            # Our own environment may well be the job's, and so may the defaults.
            environments = ({"HOME": os.path.expanduser("~")}, dict(os.environ))
            self._add(JobEnvironment(f, told) for f in sorted(above) for told in environments)
        self._add(jobs)
        for (kind, place), before in self._places.items():
            stamps = list(map(stamp_of, kind.folders(place)))
            if stamps != before:
                recent = time.time() - _TIME_GRAIN_SECONDS
                is_settled = all(stamp.modified < recent for stamp in stamps if stamp)
                self._places[kind, place] = stamps if is_settled else None
                self._claim(kind, place)

    def _add(self, whereabouts: Iterable[JobEnvironment]) -> None:
        for where in whereabouts:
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
