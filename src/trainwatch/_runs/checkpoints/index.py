"""Keeps one run's checkpoints up to date with the disk and with its logs."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from trainwatch._discovery.stamps import Stamp, stamp_of
from trainwatch._formats import registry
from trainwatch._formats.checkpoints import contents, words
from trainwatch._formats.checkpoints.save import (
    SHELF,
    CheckpointEntry,
    CheckpointLayout,
    layout_of,
    measure,
)
from trainwatch._formats.io.folders import entries_of
from trainwatch._model.checkpoint import Checkpoint, Ground, Reason, name_in
from trainwatch._model.log import Log
from trainwatch._model.run import ObservedRun
from trainwatch._model.series import NO_STEP
from trainwatch._runs.checkpoints.grouping import CheckpointSeries, Neighbourhood, series_of
from trainwatch._runs.checkpoints.provenance import by_job, doubts_of
from trainwatch._runs.checkpoints.steps import place, times_of_day

_DAY = 86400.0
# Without times in its records, a log is taken to have been written for this long at most.
_LONGEST_RUN = 30 * _DAY
# Any file may be written over, so each poll looks at about this many files of the older saves.
_FILES_PER_POLL = 8


class _Entry(NamedTuple):
    """A path that is called like a save."""

    layout: CheckpointLayout
    stamps: tuple[Stamp | None, ...]
    save: CheckpointEntry | None


class _PlacedSeries(NamedTuple):
    """The checkpoints of a series, with all that they were made from."""

    inputs: object
    checkpoints: list[Checkpoint]


class CheckpointIndex:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._frameworks: Collection[str] = ()
        self._entries: dict[str, _Entry] = {}
        self._shelves: dict[str, Stamp | None] = {}
        # The entries that may still be being written, and the others in the order of their turns.
        self._open: list[str] = []
        self._turns = deque[str]()
        self._around: Neighbourhood | None = None
        self._model_sizes: frozenset[int] = frozenset()
        self._series: list[CheckpointSeries] = []
        self._placed: dict[str, _PlacedSeries] = {}

    def look(self, entries: Sequence[os.DirEntry[str]], frameworks: Collection[str]) -> None:
        """Takes in the entries of the run's folders. Only what has changed is measured again."""
        held = self._entries if frameworks == self._frameworks else {}
        self._entries, self._frameworks, self._shelves = {}, frameworks, {}
        for path in self._paths_among(entries):
            entry = held.get(path)
            if entry is None or self._differs(path, entry, thorough=path in self._open):
                layout = entry.layout if entry else layout_of(path, registry.CHECKPOINT_LAYOUTS)
                if layout is None:
                    continue
                stamps = _stamps_of(path, layout)  # first, so that a write meanwhile shows later
                entry = _Entry(layout, stamps, measure(path, stamps[0], layout, frameworks))
            self._entries[path] = entry
        if self._entries != held or not held:
            self._around, self._model_sizes = None, frozenset(self._sizes_of_plain_models())

    def newest(self) -> list[str]:
        saves = [save for save in self._saves() if save.testimony.is_finished]
        return [
            save.path for save in sorted(saves, key=lambda s: (s.modified, s.name.numbers))[-1:]
        ]

    def changed(self) -> bool:
        """Whether `look` is due, although the run's own folder has not changed."""
        if any(stamp_of(shelf) != stamp for shelf, stamp in self._shelves.items()):
            return True
        for path in (*self._open, *self._next_turns()):
            if (entry := self._entries.get(path)) and self._differs(path, entry, thorough=True):
                self._entries[path] = entry._replace(stamps=())
                return True
        return False

    def of(
        self, run: ObservedRun, logs: Sequence[Log], other_logs: frozenset[str]
    ) -> tuple[Checkpoint, ...]:
        """`other_logs` has the file names of the logs of other runs in the same folder."""
        listed = {one.path: one for log in logs for one in map(self._located, log.checkpoints)}
        if not (self._entries or listed):
            self._open = []
            return ()
        written = max(log.provenance.modified for log in logs)
        own_logs = frozenset(log.file_name for log in logs)
        around = Neighbourhood(own_logs, other_logs, _not_before(run, written), self._model_sizes)
        if around != self._around:
            self._around, self._series, self._placed = around, series_of(self._saves(), around), {}
            self._open = self._still_open()
        of_jobs = (one for series in self._series for one in by_job(series, written))
        found = [c for series in of_jobs for c in self._place(run, series, listed, written)]
        paths = {path for checkpoint in found for path in checkpoint.paths} if listed else ()
        found += [checkpoint for path, checkpoint in listed.items() if path not in paths]
        return tuple(sorted(found, key=lambda checkpoint: (checkpoint.step, checkpoint.path)))

    def _place(
        self,
        run: ObservedRun,
        series: CheckpointSeries,
        listed: Mapping[str, Checkpoint],
        written: float,
    ) -> list[Checkpoint]:
        placement = place(run, series, {path: one.step for path, one in listed.items()})
        shared = series.doubt
        if not shared and placement.is_thinned:
            shared = Ground(Reason.THINNED)
        if not shared and not placement.is_certain:
            shared = Ground(Reason.STEP_UNCERTAIN)
        doubts = doubts_of(run, series, placement.steps, written)
        epochs = _epochs_at(run, placement.steps)
        inputs, key = (placement, shared, doubts, epochs), series.members[0].checkpoint.path
        if key not in self._placed or self._placed[key].inputs != inputs:
            checkpoints = []
            for index, member in enumerate(series.members):
                saved, step, epoch = member.checkpoint, placement.steps[index], epochs[index]
                if told := listed.get(saved.path):
                    step, epoch, saved = told.step, told.epoch, saved._replace(is_estimated=False)
                if step is None:
                    continue
                if placement.other_steps:
                    other = placement.other_steps[index]
                    saved = saved._replace(other_step=NO_STEP if other is None else other)
                saved = saved._replace(
                    step=step, doubt=_gravest(doubts[index], shared, saved.doubt)
                )
                checkpoints.append(saved if saved.stale else saved._replace(epoch=epoch))
            self._placed[key] = _PlacedSeries(inputs, checkpoints)
        return self._placed[key].checkpoints

    def _saves(self) -> Iterator[CheckpointEntry]:
        return (entry.save for entry in self._entries.values() if entry.save)

    def _sizes_of_plain_models(self) -> Iterator[int]:
        for path, entry in self._entries.items():
            if entry.save:
                is_plain = not entry.save.name.numbers
            else:
                is_plain = not words.MODEL.isdisjoint(words.words_in(os.path.basename(path)))
            if is_plain and not entry.layout.is_folder and entry.stamps and entry.stamps[0]:
                yield entry.stamps[0].size

    def _paths_among(self, entries: Sequence[os.DirEntry[str]]) -> Iterator[str]:
        for entry in entries:
            if SHELF.fullmatch(entry.name):
                self._shelves[entry.path] = stamp_of(entry.path)
                yield from (inner.path for inner in entries_of(entry.path))
            else:
                yield entry.path

    def _still_open(self) -> list[str]:
        """Other ranks may go on writing to the newest save after it looks complete."""
        saves = [member.checkpoint for series in self._series for member in series.members]
        newest = sorted(saves, key=lambda saved: saved.modified or 0)[-1:]
        rewritten = [saved for saved in saves if saved.is_torn or saved.label]
        return [path for saved in newest + rewritten[-_FILES_PER_POLL:] for path in saved.paths]

    def _next_turns(self) -> Iterator[str]:
        if not self._turns:
            self._turns.extend(self._entries)
        files = 0
        while self._turns and files < _FILES_PER_POLL:
            if entry := self._entries.get(path := self._turns.popleft()):
                # Listing a folder costs as much as looking at several files.
                files += _FILES_PER_POLL if entry.layout.is_folder else 1
                yield path

    def _differs(self, path: str, entry: _Entry, thorough: bool) -> bool:
        if _stamps_of(path, entry.layout) != entry.stamps:
            return True
        if not (thorough and entry.layout.is_folder):
            return False
        # A file that grows, or that lies deeper, leaves the folder's time as it was.
        if entry.save is None:
            return measure(path, entry.stamps[0], entry.layout, self._frameworks) is not None
        return contents.files_of(path) != entry.save.files

    def _located(self, listed: Checkpoint) -> Checkpoint:
        """A recorded path may be another machine's, Windows too, so it is looked for by name."""
        name = name_in(listed.path)
        places = [os.path.join(self._folder, name)] if name else []
        if os.path.isabs(listed.path):
            places.append(listed.path)
        for path in places:
            if stamp := stamp_of(path):
                alone = Ground(Reason.NO_SERIES)
                return listed._replace(path=path, exists=True, bytes=stamp.size, doubt=alone)
        return listed


def _stamps_of(path: str, layout: CheckpointLayout) -> tuple[Stamp | None, ...]:
    if not layout.last_file:
        return (stamp_of(path),)
    return stamp_of(path), stamp_of(os.path.normpath(f"{path}/{layout.last_file}"))


def _not_before(run: ObservedRun, written: float) -> float:
    """It moves only by whole days, so that the saves are seldom grouped again."""
    clock, curve = times_of_day(run), run.training_curve
    start = written - _LONGEST_RUN
    if clock and curve and curve.is_from_scratch:
        # A log's times may be those of another time zone.
        start = clock.first.value - _DAY
    return start // _DAY * _DAY


def _epochs_at(run: ObservedRun, steps: Sequence[int | None]) -> list[float | None]:
    epochs = run.get("epoch")
    if epochs is None:
        return [None] * len(steps)
    places = epochs.steps.searchsorted([step or 0 for step in steps], "right") - 1
    pairs = zip(places.tolist(), epochs.values[places].tolist(), strict=True)
    return [epoch if place >= 0 else None for place, epoch in pairs]


def _gravest(*doubts: Ground | None) -> Ground | None:
    """That a checkpoint is an earlier job's must not be hidden by any other doubt."""
    found = [doubt for doubt in doubts if doubt]
    return min(found, key=lambda doubt: doubt.reason is not Reason.EARLIER_JOB, default=None)
