"""Collects a run's samples: those that its logs hold, and the files in its sample folders."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from trainwatch._discovery.stamps import Stamp, stamp_of
from trainwatch._formats.io.folders import entries_of
from trainwatch._formats.samples import files
from trainwatch._formats.samples.files import SampleFile
from trainwatch._model.run import ObservedRun
from trainwatch._model.samples import SampleKind, SampleRef, SampleTrack, in_order, track_of
from trainwatch._runs.launches import TOGETHER_SECONDS, LogSlice
from trainwatch._text.formatting import natural_order

_DEEPEST = 2
_MOST_FOLDERS = 2000
# Of a folder with one inside it for each step, only the newest can still change.
_WATCHED_FOLDERS = 20


def of_logs(parts: Sequence[LogSlice]) -> tuple[SampleTrack, ...]:
    """Merges the logs' samples. Those of each step come from the first log that has any."""
    offers = defaultdict[tuple[str, SampleKind], list[tuple[SampleTrack, int]]](list)
    for part in parts:
        for track in part.log.samples:
            offers[track.name, track.kind].append((track, part.cut))
    return in_order(filter(None, map(_merged, offers.values())))


def _merged(offers: list[tuple[SampleTrack, int]]) -> SampleTrack | None:
    first, cut = offers[0]
    if len(offers) == 1 and first.last_step < cut:
        return first
    places: list[SampleRef] = []
    for track, cut in offers:
        taken = {place.step for place in places}
        places += [place for place in track.before(cut) if place.step not in taken]
    return track_of(first.name, first.kind, places) if places else None


class SampleFolders:
    """Keeps the list of one run's sample files, and walks their folders again on a change."""

    def __init__(self) -> None:
        self._stamps: dict[str, Stamp | None] = {}
        self._watched: list[str] = []
        self._asked: object = None
        # Each with the folder that it may not lead out of.
        self._files: list[tuple[str, SampleFile]] = []
        self._tracks: tuple[list[int | None], list[SampleTrack]] | None = None

    @property
    def folders(self) -> list[str]:
        """The folders in which samples were found."""
        return list({os.path.dirname(os.path.join(top, file.path)) for top, file in self._files})

    def changed(self) -> bool:
        return any(stamp_of(path) != self._stamps[path] for path in self._watched)

    def refresh(
        self, run_folders: Mapping[str, Sequence[os.DirEntry[str]]], given: Sequence[str]
    ) -> None:
        """Searches the `given` folders, and the run's that are named like sample folders."""
        inside = (
            (folder, entry.name) for folder, entries in run_folders.items() for entry in entries
        )
        asked = sorted(place for place in inside if files.FOLDERS.fullmatch(place[1]))
        asked += [(folder, "") for folder in given]
        if asked == self._asked and not self.changed():
            return
        self._asked, self._stamps, self._tracks = asked, {}, None
        self._files = [(top, file) for top, name in asked for file in self._walk(top, name, 0)]
        newest = sorted(self._stamps, key=lambda p: -s.modified if (s := self._stamps[p]) else 0)
        self._watched = [*(os.path.join(*place) for place in asked), *newest[:_WATCHED_FOLDERS]]

    def tracks(self, run: ObservedRun, written: float) -> tuple[SampleTrack, ...]:
        """Returns the tracks of the files and of the logs. The logs win where both have a name."""
        if not self._files:
            return run.samples
        steps = [_step_of(top, file, run, written) for top, file in self._files]
        if self._tracks is None or self._tracks[0] != steps:
            places = defaultdict[tuple[str, SampleKind], list[SampleRef]](list)
            fetchers = {top: partial(files.fetch, top) for top in {top for top, _ in self._files}}
            for (top, file), step in zip(self._files, steps, strict=True):
                if step is not None:
                    places[file.track, file.kind].append(
                        SampleRef(step, fetchers[top], key=file.path)
                    )
            self._tracks = steps, [track_of(*key, found) for key, found in places.items()]
        return in_order({(t.name, t.kind): t for t in (*self._tracks[1], *run.samples)}.values())

    def _walk(self, top: str, within: str, depth: int) -> Iterator[SampleFile]:
        folder = os.path.join(top, within)
        self._stamps[folder] = stamp_of(folder)
        for entry in sorted(entries_of(folder), key=lambda entry: natural_order(entry.name)):
            path = os.path.join(within, entry.name)
            if file := files.sample_file(path):
                yield file
            elif (
                depth < _DEEPEST
                and len(self._stamps) < _MOST_FOLDERS
                and entry.is_dir(follow_symlinks=False)
            ):
                yield from self._walk(top, path, depth + 1)


def _step_of(top: str, file: SampleFile, run: ObservedRun, written: float) -> int | None:
    """Returns a file's step, or None if an earlier job left it beyond the run's present step."""
    step, epochs = file.number, run.get("epoch")
    if file.counts_epochs and epochs:
        step = epochs.point(min(int(epochs.values.searchsorted(step)), len(epochs) - 1)).step
    if step > (run.step or 0) and (stamp := stamp_of(os.path.join(top, file.path))):
        return step if stamp.modified > written - TOGETHER_SECONDS else None
    return step
