"""This module keeps one run's checkpoints up to date with the disk and with its logs."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from trainwatch._discovery.path_rules import is_within
from trainwatch._discovery.stamps import Stamp, stamp_of
from trainwatch._formats import registry
from trainwatch._formats.checkpoints import contents, final_model, words
from trainwatch._formats.checkpoints.layouts import (
    CheckpointEntry,
    CheckpointLayout,
    is_checkpoints_folder,
    layout_of,
    measure,
)
from trainwatch._formats.frameworks import is_launch_folder
from trainwatch._formats.io.folders import entries_of
from trainwatch._model.checkpoint import Checkpoint, Ground, Reason, name_in
from trainwatch._model.log import Log
from trainwatch._model.metrics import words_of
from trainwatch._model.run import ObservedRun
from trainwatch._model.series import NO_STEP
from trainwatch._model.sharing import shared_set
from trainwatch._runs.checkpoints.grouping import (
    CheckpointSeries,
    FolderContext,
    models_among,
    series_of,
)
from trainwatch._runs.checkpoints.labels import (
    Label,
    entries_named,
    is_labelled,
    is_named_after,
    label_of,
    name_of,
    own_entries,
)
from trainwatch._runs.checkpoints.outer import SAVING_SECONDS, Ownership, may_have_saved, ownership
from trainwatch._runs.checkpoints.provenance import (
    by_job,
    doubts_of,
    with_ages_checked,
    with_bests_checked,
    with_lasts_placed,
    without_others_scores,
)
from trainwatch._runs.checkpoints.rivals import with_rivals_doubted
from trainwatch._runs.checkpoints.steps import may_be_another_best, place, times_of_day
from trainwatch._runs.surroundings import Lifetime, OuterFolder

_DAY = 86400.0
# Without times in its records, a log is taken to have been written for this long at most.
_LONGEST_RUN = 30 * _DAY
# Any file may be overwritten, so each poll also checks about this many of the older checkpoints.
_FILES_PER_POLL = 8
_SAVED_BEFORE_LOGGING_SECONDS = 5.0
_CLOSING_SECONDS = 1200.0
_OF_THE_BEST = ("best", "best_model")


class _Entry(NamedTuple):
    """A path that is named like a checkpoint. `measured` is None if it proved not to be one."""

    layout: CheckpointLayout
    stamps: tuple[Stamp | None, ...]
    measured: CheckpointEntry | None


class _PlacedSeries(NamedTuple):
    """The checkpoints of a series, cached with the inputs that they were made from."""

    inputs: object
    checkpoints: list[Checkpoint]


class Neighbourhood(NamedTuple):
    """What else lies around a run, and so may have saved the checkpoints that were found."""

    # The file names of the logs of the other runs in its folder.
    other_logs: frozenset[str]
    # Its own folders, when it ran, and the folders above that were searched too.
    folders: Sequence[str]
    lifetime: Lifetime
    outer_folders: Sequence[OuterFolder]
    # When the folds ran that share its own folder.
    other_folds: tuple[Lifetime, ...]
    # The folds, seeds or trials that the runs in its folder are of.
    labels: frozenset[Label]
    # The folders in its own that were searched though their names do not suggest checkpoints.
    guessed_folders: Collection[str]
    # The other folders of its side logs, which only their times and steps tie to it.
    side_folders: Collection[str]
    # The end of the latest other run in its folder that ended before it, or along with it.
    rival_end: float | None
    # The names of the runs in its folder that share a file.
    run_names: frozenset[frozenset[str]]


class CheckpointIndex:
    """The checkpoints in one run's folders.

    Its owner calls `look` when a folder's listing changes, `changed` at each poll, and `of` to get
    the result. For example, `checkpoint-500` appears, and `look` measures it. It is the newest, so
    every poll checks it again. When a late rank adds a file, `changed` clears its stamps and
    returns true, and the next `look` measures only that folder.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._frameworks: Collection[str] = ()
        self._entries: dict[str, _Entry] = {}
        self._subfolders: dict[str, Stamp | None] = {}
        # Every poll checks the entries that may still be being written, and a few of the rest.
        self._unsettled: list[str] = []
        self._round_robin = list[str]()
        self._context: object = None
        self._model_sizes: frozenset[int] = frozenset()
        self._series: list[CheckpointSeries] = []
        self._placed: dict[str, _PlacedSeries] = {}
        # The entries that hold weights, and that may be this run's.
        self.models: list[CheckpointEntry] = []
        self.archives: list[final_model.SavedModel] = []

    def look(
        self,
        entries: Sequence[os.DirEntry[str]],
        frameworks: Collection[str],
        more_folders: Iterable[str] = (),
    ) -> None:
        """Takes in the entries of the run's folders. Only what has changed is measured again."""
        previous = self._entries if frameworks == self._frameworks else {}
        self._entries, self._frameworks, self._subfolders = {}, frameworks, {}
        paths = list(self._paths_among(entries, more_folders))
        self.archives = final_model.archives_among(paths)
        for path in paths:
            entry = previous.get(path)
            if entry is None or self._differs(path, entry, thorough=path in self._unsettled):
                layout = layout_of(path, registry.CHECKPOINT_LAYOUTS)
                if layout is None:
                    continue
                stamps = _stamps_of(path, layout)  # Taken first, so that no write is missed.
                entry = _Entry(layout, stamps, measure(path, stamps[0], layout, frameworks))
            self._entries[path] = entry
        if self._entries != previous or not previous:
            self._context, self._model_sizes = None, shared_set(self._sizes_of_plain_models())

    def newest(self) -> list[str]:
        """Returns a list with the path of the newest finished checkpoint, if there is one."""
        candidates = [measured for measured in self._measured() if measured.record.is_finished]
        return [
            measured.path
            for measured in sorted(candidates, key=lambda s: (s.modified, s.name.numbers))[-1:]
        ]

    def changed(self) -> bool:
        """Whether `look` is due, although the run's own folder has not changed."""
        if any(stamp_of(subfolder) != stamp for subfolder, stamp in self._subfolders.items()):
            return True
        for path in (*self._unsettled, *self._next_in_round_robin()):
            if (entry := self._entries.get(path)) and self._differs(path, entry, thorough=True):
                self._entries[path] = entry._replace(stamps=())
                return True
        return False

    @property
    def has_any(self) -> bool:
        return any(one.is_clear for one in self._measured())

    def of(
        self, run: ObservedRun, logs: Sequence[Log], around: Callable[[], Neighbourhood]
    ) -> tuple[Checkpoint, ...]:
        """Returns a run's checkpoints in the order of their steps, with any that its logs list."""
        listed = {one.path: one for log in logs for one in map(self._located, log.checkpoints)}
        if not (self._entries or listed):
            self._unsettled, self.models = [], []
            return ()
        written = max(log.provenance.modified for log in logs)
        own_logs = shared_set(log.file_name for log in logs)
        neighbourhood, earlier = around(), _earlier_launches(self._folder, logs)
        context = FolderContext(
            own_logs,
            neighbourhood.other_logs,
            _not_before(run, written),
            self._model_sizes,
            tuple(earlier),
            shared_set(self._timely(neighbourhood.lifetime)),
        )
        owners = self._owners(neighbourhood, written)
        is_relaunch = logs[0].traits.may_be_a_relaunch
        grounds = context, owners, neighbourhood.labels, neighbourhood.run_names, is_relaunch
        if grounds != self._context:
            self._context, self._placed = grounds, {}
            own = [e for e in self._measured() if owners.get(e.path) is not Ownership.OTHERS]
            own = _nearest_plain(own, owners)
            peers = [name for name in neighbourhood.run_names if not name <= name_of(logs)]
            self.models = models_among((e for e in own if not is_named_after(e, peers)), context)
            self._series = series_of(_claimed(own, logs, neighbourhood, written), context)
            self._unsettled = self._find_unsettled()
        # A console may go on to other work once a table has had its last row.
        ended = (log.provenance.modified for log in logs if log.series and log.step == run.step)
        reached = min(ended, default=written)
        of_jobs = (one for series in self._series for one in by_job(series, written))
        found = [
            c for series in of_jobs for c in self._place(run, series, listed, written, reached)
        ]
        members = (member for series in self._series for member in series.members)
        disputed = {one.checkpoint.path for one in members if may_be_another_best(run, one)}
        found = with_bests_checked(found, disputed - listed.keys())
        found = with_lasts_placed(run, found, written)
        lone = {one.members[0].checkpoint.path for one in self._series if one.is_lone}
        found = with_ages_checked(run, logs, found, lone - listed.keys())
        found = with_rivals_doubted(found, self._unnamed() - listed.keys(), neighbourhood.rival_end)
        found = without_others_scores(run, found, owners)
        if logs[0].run_id:  # Only a name or the order ties each to this run, so none may be spare.
            claim = Ownership.LIKELY if is_relaunch else Ownership.OWN
            owners = {path: claim for one in found for path in one.paths} | owners
        if earlier or owners:
            found = [_doubted(checkpoint, earlier, owners) for checkpoint in found]
        paths = {path for checkpoint in found for path in checkpoint.paths} if listed else ()
        found += [checkpoint for path, checkpoint in listed.items() if path not in paths]
        return tuple(sorted(found, key=lambda checkpoint: (checkpoint.step, checkpoint.path)))

    def _place(
        self,
        run: ObservedRun,
        series: CheckpointSeries,
        listed: Mapping[str, Checkpoint],
        written: float,
        reached: float,
    ) -> list[Checkpoint]:
        """Gives each member of a series its step, its epoch and its doubt."""
        placement = place(run, series, {path: one.step for path, one in listed.items()}, reached)
        shared = series.doubt
        # The job numbered its checkpoints by a counter of its own, which the user's may not be.
        given = set(words_of(run.corrections.step or ""))
        may_count_otherwise = not given <= set(words_of(series.members[0].checkpoint.series))
        if may_count_otherwise and not (shared and shared.reason is Reason.EARLIER_JOB):
            shared = Ground(Reason.STEP_UNCERTAIN)
        if not shared and not placement.is_certain:
            shared = Ground(Reason.STEP_UNCERTAIN)
        if not shared and placement.is_thinned:
            shared = Ground(Reason.THINNED)
        doubts = doubts_of(run, series, placement.steps, written)
        epochs = _epochs_at(run, placement.steps)
        inputs, key = (placement, shared, doubts, epochs), series.members[0].checkpoint.path
        if key not in self._placed or self._placed[key].inputs != inputs:
            checkpoints = []
            for index, member in enumerate(series.members):
                checkpoint, step, epoch = member.checkpoint, placement.steps[index], epochs[index]
                if logged := listed.get(checkpoint.path):
                    step, epoch, checkpoint = (
                        logged.step,
                        logged.epoch,
                        checkpoint._replace(is_estimated=False),
                    )
                if step is None:
                    continue
                if placement.other_steps:
                    other = placement.other_steps[index]
                    checkpoint = checkpoint._replace(other_step=NO_STEP if other is None else other)
                checkpoint = checkpoint._replace(
                    step=step, doubt=_strongest_doubt(doubts[index], shared, checkpoint.doubt)
                )
                checkpoints.append(
                    checkpoint if checkpoint.stale else checkpoint._replace(epoch=epoch)
                )
            self._placed[key] = _PlacedSeries(inputs, checkpoints)
        return self._placed[key].checkpoints

    def _owners(self, around: Neighbourhood, written: float) -> dict[str, Ownership]:
        """Judges whose each checkpoint is, of those that lie where other runs may save too."""
        # Each job in a shared folder overwrites a file such as `best.pt`.
        found = {
            entry.path: Ownership.OTHERS
            for entry in (self._measured() if around.other_logs else ())
            if not entry.name.numbers and entry.modified > written + SAVING_SECONDS
        }
        for entry in self._measured() if around.side_folders else ():
            if any(is_within(entry.path, folder) for folder in around.side_folders):
                # A later job with the same name may have overwritten it.
                is_later = entry.modified > around.lifetime.ended + _CLOSING_SECONDS
                found[entry.path] = Ownership.LIKELY if is_later else Ownership.OWN
        for entry in self._measured() if around.guessed_folders else ():
            if os.path.dirname(entry.path) in around.guessed_folders:
                likely = may_have_saved(around.lifetime, entry.modified)
                found[entry.path] = Ownership.LIKELY if likely else Ownership.OTHERS
                if likely and is_labelled(os.path.dirname(entry.path), around.labels):
                    found[entry.path] = Ownership.OWN  # The label tells whose it is.
        for entry in self._measured() if around.other_folds else ():
            shared = OuterFolder(self._folder, around.other_folds)
            found[entry.path] = ownership(entry.path, entry.modified, around.lifetime, shared)
        for entry in self._measured() if around.outer_folders else ():
            if not any(is_within(entry.path, folder) for folder in around.folders):
                outer = (one for one in around.outer_folders if is_within(entry.path, one.path))
                above = next(outer, around.outer_folders[-1])
                found[entry.path] = ownership(entry.path, entry.modified, around.lifetime, above)
        return found

    def _unnamed(self) -> set[str]:
        """Returns the paths whose names have neither a number nor that of the run's log."""
        members = (m for one in self._series if not one.is_named_after_log for m in one.members)
        return {one.checkpoint.path for one in members if not one.name.numbers}

    def _timely(self, life: Lifetime) -> Iterator[str]:
        """Yields the files with vague names that were written as the run logged, or as it ended."""
        earliest = life.began or life.modified - _SAVED_BEFORE_LOGGING_SECONDS
        for entry in self._measured():
            if entry.name.is_vague and earliest <= entry.modified <= life.modified + SAVING_SECONDS:
                yield entry.path

    def _measured(self) -> Iterator[CheckpointEntry]:
        return (entry.measured for entry in self._entries.values() if entry.measured)

    def _sizes_of_plain_models(self) -> Iterator[int]:
        """Yields the sizes of the files of weights that have no number, such as `model.pt`."""
        for path, entry in self._entries.items():
            if entry.measured and not entry.measured.name.is_vague:
                is_plain = not entry.measured.name.numbers
            else:
                is_plain = not words.MODEL.isdisjoint(words.words_in(os.path.basename(path)))
            if is_plain and not entry.layout.is_folder and entry.stamps and entry.stamps[0]:
                yield entry.stamps[0].size

    def _paths_among(
        self, entries: Sequence[os.DirEntry[str]], more_folders: Iterable[str]
    ) -> Iterator[str]:
        folders = [entry.path for entry in entries if is_checkpoints_folder(entry.name)]
        yield from (entry.path for entry in entries if not is_checkpoints_folder(entry.name))
        for folder in dict.fromkeys([*folders, *more_folders]):
            self._subfolders[folder] = stamp_of(folder)
            yield from (inner.path for inner in entries_of(folder))
        # Stable-Baselines3's examples keep `best_model.zip` in a folder of that name.
        for entry in (entry for entry in entries if entry.name in _OF_THE_BEST):
            self._subfolders[entry.path] = stamp_of(entry.path)
            yield from (one.path for one in entries_of(entry.path) if one.name.startswith("best"))

    def _find_unsettled(self) -> list[str]:
        """Returns the paths that may still change: the newest, the torn and the labelled.

        Other ranks may go on writing to the newest checkpoint after it looks complete.
        """
        candidates = [member.checkpoint for series in self._series for member in series.members]
        newest = sorted(candidates, key=lambda checkpoint: checkpoint.modified or 0)[-1:]
        rewritten = [
            checkpoint for checkpoint in candidates if checkpoint.is_torn or checkpoint.label
        ]
        return [
            path
            for checkpoint in newest + rewritten[-_FILES_PER_POLL:]
            for path in checkpoint.paths
        ]

    def _next_in_round_robin(self) -> Iterator[str]:
        if not self._round_robin:
            self._round_robin.extend(self._entries)
        files = 0
        while self._round_robin and files < _FILES_PER_POLL:
            if entry := self._entries.get(path := self._round_robin.pop()):
                # Listing a folder costs as much as looking at several files.
                files += _FILES_PER_POLL if entry.layout.is_folder else 1
                yield path

    def _differs(self, path: str, entry: _Entry, thorough: bool) -> bool:
        """Whether an entry has changed on disk. A thorough check lists a folder's files too."""
        if _stamps_of(path, entry.layout) != entry.stamps:
            return True
        if not (thorough and entry.layout.is_folder):
            return False
        # A file that grows, or that lies deeper, leaves the folder's time as it was.
        if entry.measured is None:
            return measure(path, entry.stamps[0], entry.layout, self._frameworks) is not None
        return contents.files_of(path) != entry.measured.files

    def _located(self, listed: Checkpoint) -> Checkpoint:
        """Finds a checkpoint that a log lists.

        Its path may be another machine's, so the name is tried first.
        """
        name = name_in(listed.path)
        places = [os.path.join(self._folder, name)] if name else []
        if os.path.isabs(listed.path):
            places.append(listed.path)
        for path in places:
            if stamp := stamp_of(path):
                alone = Ground(Reason.NO_SERIES)
                return listed._replace(path=path, exists=True, bytes=stamp.size, doubt=alone)
        return listed


def _claimed(
    entries: list[CheckpointEntry], logs: Sequence[Log], around: Neighbourhood, written: float
) -> list[CheckpointEntry]:
    """Of several folds, or of several runs in one file, each claims only what is named after it."""
    if len(around.labels) > 1 and (label := label_of(logs)):
        own = own_entries(entries, label, around.labels, bool(logs[0].run_id))
        return [e for e in own if e.name.numbers or e.modified <= written + SAVING_SECONDS]
    if not logs[0].run_id:
        return entries
    named = entries_named(entries, name_of(logs), around.run_names)
    return named or (entries if logs[0].traits.may_be_a_relaunch else [])


def _nearest_plain(
    entries: list[CheckpointEntry], shared: Collection[str]
) -> list[CheckpointEntry]:
    """A `model.pt` in the run's own folder is its model, rather than one in a folder it shares."""
    has_its_own = any(
        e.name.is_plain and not e.name.is_vague for e in entries if e.path not in shared
    )
    return [e for e in entries if not (has_its_own and e.name.is_plain and e.path in shared)]


def _earlier_launches(folder: str, logs: Sequence[Log]) -> dict[str, tuple[int, int]]:
    """Maps the folder of each earlier launch to its last step, and to where the next took over."""
    launches = [log for log in logs if log.loss and is_launch_folder(log.provenance.folder)]
    # A console may count epochs where the files count batches.
    launches = [log for log in launches if not log.traits.is_console] or launches
    resumes = [log for log in launches if log.loss and not log.loss.is_from_scratch]
    found = {}
    for log in launches:
        own = log.provenance.folder
        began = log.curves.launch_step or 0
        later = (
            n for n in resumes if n.written > log.written and (n.curves.launch_step or 0) > began
        )
        taken_over = min((other.curves.launch_step or 0 for other in later), default=0)
        if own != folder and taken_over:
            found[own] = log.step or 0, taken_over
    return found


def _doubted(
    checkpoint: Checkpoint, earlier: Mapping[str, tuple[int, int]], owners: Mapping[str, Ownership]
) -> Checkpoint:
    """Adds the doubt that follows from a checkpoint's lying where another job may have saved it."""
    for folder, (last_step, taken_over) in earlier.items():
        if is_within(checkpoint.path, folder):
            checkpoint = checkpoint._replace(step=min(checkpoint.step, last_step))
            if checkpoint.step >= taken_over:  # The next launch has done that step again.
                return checkpoint._replace(doubt=Ground(Reason.EARLIER_JOB), epoch=None)
    found = {owners[path] for path in checkpoint.paths if path in owners}
    if Ownership.LIKELY in found and not checkpoint.stale:
        return checkpoint._replace(doubt=Ground(Reason.OWNER_UNCERTAIN))
    if found and not (checkpoint.stale or checkpoint.guess):
        return checkpoint._replace(doubt=Ground(Reason.OUTSIDE_RUN))
    return checkpoint


def _stamps_of(path: str, layout: CheckpointLayout) -> tuple[Stamp | None, ...]:
    if not layout.last_file:
        return (stamp_of(path),)
    return stamp_of(path), stamp_of(os.path.normpath(f"{path}/{layout.last_file}"))


def _not_before(run: ObservedRun, written: float) -> float:
    """Returns a time before which the run surely wrote nothing.

    It moves only by whole days, so that the checkpoints seldom have to be grouped again.
    """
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


def _strongest_doubt(*doubts: Ground | None) -> Ground | None:
    """Returns the first doubt, except that being an earlier job's outranks every other."""
    found = [doubt for doubt in doubts if doubt]
    return min(found, key=lambda doubt: doubt.reason is not Reason.EARLIER_JOB, default=None)
