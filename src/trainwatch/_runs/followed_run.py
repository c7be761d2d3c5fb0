"""Follows one run over time, and joins its logs with its other files and with its process."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Container, Sequence
from itertools import chain
from typing import NamedTuple

from trainwatch._discovery.path_rules import is_within
from trainwatch._discovery.stamps import Stamp, stamp_of
from trainwatch._formats.checkpoints import final_model
from trainwatch._formats.frameworks import is_launch_folder
from trainwatch._formats.io.folders import entries_of
from trainwatch._formats.source import ReadContext
from trainwatch._model.corrections import Corrections
from trainwatch._model.log import Log
from trainwatch._model.problem import Problem
from trainwatch._model.run import ObservedRun
from trainwatch._model.sharing import shared_set
from trainwatch._model.status import StatusReason, Timing
from trainwatch._model.training import Training
from trainwatch._runs.assembly import RunBuilder
from trainwatch._runs.checkpoints import outer
from trainwatch._runs.checkpoints.index import CheckpointIndex, Neighbourhood
from trainwatch._runs.checkpoints.labels import Label
from trainwatch._runs.checkpoints.unplaced import models_besides
from trainwatch._runs.criterion import with_criterion_of_best_file
from trainwatch._runs.liveness import Liveness, limits_by_age
from trainwatch._runs.matching.facts import MatchedRun
from trainwatch._runs.presence import JobWatch, SeenProcesses
from trainwatch._runs.samples import SampleFolders
from trainwatch._runs.settings import SettingsOnDisk, SettingsPlaces, has_source_code
from trainwatch._runs.status import LEAST_PATIENCE, StatusEvidence, is_of_earlier_launch, status_of
from trainwatch._runs.surroundings import (
    Lifetime,
    OuterFolder,
    experiment_of,
    lifetime_of,
    start_of,
)
from trainwatch._system.disks import device_of
from trainwatch._system.writers import Writers


class RunInputs(NamedTuple):
    """All that a run is built from, apart from the other files in its folder."""

    matched: MatchedRun
    path: str
    # Those of its sources, and of the files beside it that could not be read.
    problems: tuple[Problem, ...]
    # The file names of all the logs in its folder.
    log_names: frozenset[str]
    corrections: Corrections
    outer_folders: Sequence[OuterFolder] = ()
    # When the other folds in its folder ran.
    other_folds: tuple[Lifetime, ...] = ()
    # The folds, seeds or trials that the runs in its folder are of.
    labels: frozenset[Label] = frozenset()
    # The folders that hold other runs.
    taken: Container[str] = ()
    # The end of the latest other run in its folder that ended before it, or along with it.
    rival_end: float | None = None
    # The user's paths.
    roots: Sequence[str] = ()
    # The names of those runs in its folder that share a file. It is empty if there are too many.
    run_names: frozenset[frozenset[str]] = frozenset()


class FolderListings:
    """Lists each folder once for all of its runs, and leaves out the files that are their logs."""

    def __init__(self, log_paths: Collection[str]) -> None:
        self._log_paths = log_paths
        self._entries: dict[str, list[os.DirEntry[str]]] = {}

    def of(self, folder: str) -> list[os.DirEntry[str]]:
        if folder not in self._entries:
            self._entries[folder] = [e for e in entries_of(folder) if e.path not in self._log_paths]
        return self._entries[folder]

    def names_in(self, folder: str) -> Collection[str]:
        return [entry.name for entry in self.of(folder)]


class FollowedRun:
    """Keeps one run up to date. `run` is its latest state."""

    run: ObservedRun
    # Whether its checkpoints are searched for in folders that other runs may share.
    looks_above = False
    _outer_stamps: tuple[tuple[str, Stamp | None], ...] = ()
    _guessed_folders: Collection[str] = ()

    def __init__(
        self, folder: str, context: ReadContext, stall_after: float | None, writers: Writers
    ) -> None:
        self._folder, self._context = folder, context
        self._builder = RunBuilder()
        self._liveness = Liveness(context, stall_after)
        self._checkpoints = CheckpointIndex(folder)
        self._settings = SettingsOnDisk()
        self._samples = SampleFolders()
        self._inputs: RunInputs | None = None
        self._scanned_for: object = None
        self._device: int | None = None
        self._evidence = StatusEvidence(Timing())
        self._job = JobWatch(writers, context.clock)
        self._saved_models: list[final_model.SavedModel] = []

    @property
    def settings_paths(self) -> Collection[str]:
        return self._settings.paths

    @property
    def sample_folders(self) -> Collection[str]:
        return self._samples.folders

    def update(self, inputs: RunInputs, listings: FolderListings, disk_changed: bool) -> None:
        """Builds the run again, unless nothing has changed. `update_status` sets its status."""
        if inputs == self._inputs and not disk_changed:
            return
        self._inputs = None  # If the build raises, the next update tries again.
        logs = inputs.matched.logs
        side_folders = self._side_folders(inputs)
        self._scan_disk(inputs, side_folders, listings, disk_changed)
        other_logs = shared_set(inputs.log_names.difference(log.file_name for log in logs))
        written = max(log.provenance.modified for log in logs)
        began = start_of(logs) if self._settings.has_inputs else None
        files = self._settings.as_of(began, written, is_alone=not other_logs)
        run, parts = self._builder.build(inputs.matched, inputs.path, files, inputs.corrections)

        def around() -> Neighbourhood:
            lifetime = lifetime_of(self._folder, logs)
            return Neighbourhood(
                other_logs,
                self._folders_of(logs),
                lifetime,
                inputs.outer_folders,
                inputs.other_folds,
                inputs.labels,
                self._guessed_folders,
                side_folders,
                inputs.rival_end,
                inputs.run_names,
            )

        checkpoints = self._checkpoints.of(run, logs, around)
        saved = [
            model
            for model in self._saved_models
            if not model.is_archive or run.training is Training.REINFORCEMENT
        ]
        run = dataclasses.replace(
            run,
            checkpoints=checkpoints,
            unplaced_models=models_besides(checkpoints, self._checkpoints.models, saved),
            samples=self._samples.tracks(run, max(log.written for log in logs)),
            device=self._device,
            problems=(*run.problems, *files.problems, *inputs.problems),
        )
        run = with_criterion_of_best_file(run)
        known = filter(None, (part.log.launch.process for part in parts if part.current))
        self._job.process = max(known, key=lambda process: process.started, default=None)
        last = max(
            (log.provenance for log in logs), key=lambda one: (one.arrived or 0, one.modified)
        )
        self._job.last_log = None if last.arrived else last.path
        self._evidence = self._liveness.evidence(run, parts, self._final_save(logs))
        self.run = dataclasses.replace(run, timing=self._evidence.timing)
        self._inputs = inputs

    def changed_on_disk(self) -> bool:
        """Whether its files have changed in a way that no folder's modification time shows."""
        if any(stamp_of(path) != stamp for path, stamp in self._outer_stamps):
            return True
        return self._settings.changed() or self._checkpoints.changed() or self._samples.changed()

    def update_status(self, seen: SeenProcesses) -> bool:
        """Brings its status up to the present. Returns whether that changed anything."""
        run = self.run
        over = self._evidence.finished or self._evidence.crashed
        if over and run.ended and not run.pids:
            return False
        job, pids = self._job.look(run, seen)
        evidence, now = self._evidence, self._context.clock()
        timing = evidence.timing
        # The estimate would change with every record, and matters only in a silence.
        is_quiet = timing.patience is None and now - timing.updated > LEAST_PATIENCE
        if is_quiet and job.started and not is_of_earlier_launch(timing.updated, job.started):
            patience, pause = limits_by_age(run, job.started)
            evidence = evidence._replace(timing=timing._replace(patience=patience))
            job = job._replace(longest_pause=pause)
        status, reason = status_of(evidence, job, now)
        self.run = run.amended(
            status=status,
            status_reason=reason,
            timing=evidence.timing,
            process_gone=reason in (StatusReason.DIED, StatusReason.PROCESS_GONE),
            # A trainer that has finished keeps its pids: it may still be saving, and may fail.
            pids=frozenset() if evidence.crashed else pids,
        )
        return self.run is not run

    def _final_save(self, logs: Sequence[Log]) -> float | None:
        """Returns when a trainer that logs only to its checkpoints saved its closing model."""
        if not any(log.traits.only_at_checkpoints for log in logs):
            return None
        return max((one.modified for one in self._saved_models if one.is_final), default=None)

    def _folders_of(self, logs: Sequence[Log]) -> list[str]:
        """A job has a folder for each logger and each launch, and may save in any."""
        own = (
            log.provenance.folder
            for log in logs
            if not log.traits.is_side_log
            if not log.traits.is_console or is_launch_folder(log.provenance.folder)
        )
        return [self._folder, *sorted({f for f in own if not is_within(self._folder, f)})]

    def _side_folders(self, inputs: RunInputs) -> list[str]:
        """Returns the other folders of its side logs, and those that have its tracker's name."""
        logs = inputs.matched.logs
        folders = {os.path.dirname(log.provenance.path) for log in logs if log.traits.is_side_log}
        # An agent's evaluations often have a folder of their own, beside its checkpoints.
        above = {os.path.dirname(f) for f in folders if outer.is_for_results(os.path.basename(f))}
        found = [path for path in above if path not in inputs.taken]
        if not inputs.outer_folders:  # Otherwise such a folder is found among those.
            found += (path for log in logs for path in outer.named_after_tracked(log))
        folders.update(p for p in found if any(is_within(p, root) for root in inputs.roots))
        own = self._folders_of(logs) if folders else ()
        return sorted(
            f for f in folders if not any(is_within(f, one) or is_within(one, f) for one in own)
        )

    def _beside(self, logs: Sequence[Log]) -> list[str]:
        """Returns the folders within the run's in which its logs lie."""
        folders = (os.path.dirname(log.provenance.path) for log in logs if not log.tracking)
        return [folder for folder in folders if is_within(folder, self._folder)]

    def _scan_disk(
        self, inputs: RunInputs, side_folders: list[str], listings: FolderListings, changed: bool
    ) -> None:
        """Finds the checkpoints, settings and samples again, if they may have changed."""
        logs = inputs.matched.logs
        folders = self._folders_of(logs) + side_folders
        checkpoint_folders = [
            os.path.dirname(log.provenance.path) for log in logs if log.traits.only_at_checkpoints
        ]
        frameworks = shared_set(log.traits.framework for log in logs)
        is_one_of_a_crowd = logs[0].run_id and not inputs.run_names
        claims_none = is_one_of_a_crowd and not logs[0].traits.may_be_a_relaunch
        saved_in = [] if claims_none or logs[0].provenance.owner_pid else folders
        media = sorted({folder for log in logs for folder in log.sample_folders})
        above = [(one.path, bool(one.rivals)) for one in inputs.outer_folders]
        told = [path for log in logs for path in outer.saving_settings(log.config)]
        wanted = (folders, checkpoint_folders, frameworks, saved_in, media, above, told)
        if changed or wanted != self._scanned_for:
            self._scanned_for, self._device = wanted, device_of(self._folder)
            self._outer_stamps = tuple((path, stamp_of(path)) for path, _ in above)
            entries = {folder: listings.of(folder) for folder in saved_in}
            # A job may also save beside its log, in a subfolder such as `logs`.
            beside = (
                {*self._beside(logs)}.difference(entries, checkpoint_folders) if saved_in else ()
            )
            own = [*chain(*entries.values(), *map(listings.of, sorted(beside)))]
            self._checkpoints.look(own, frameworks)
            # A closing state may have been saved without the settings that each checkpoint has.
            newest = self._checkpoints.newest() if checkpoint_folders else ()
            self._find_settings([*checkpoint_folders, *folders, *newest], inputs, listings)
            self.looks_above, self._guessed_folders = False, ()
            if saved_in and not self._checkpoints.has_any:
                self._look_further(own, frameworks, inputs, listings)
            self._saved_models = final_model.among(own) + self._checkpoints.archives
            self._samples.refresh({} if logs[0].run_id else entries, media)

    def _look_further(
        self,
        own: Sequence[os.DirEntry[str]],
        frameworks: Collection[str],
        inputs: RunInputs,
        listings: FolderListings,
    ) -> None:
        """Searches a run's other subfolders and the folders above, since it has no checkpoint."""
        above, logs = inputs.outer_folders, inputs.matched.logs
        named = self._named_in_settings(inputs)
        self._guessed_folders = outer.folders_of_any_name(own, inputs.taken) + named
        self.looks_above, more = bool(above), [*self._guessed_folders]
        run_id = next((log.tracking.id for log in logs if log.tracking), "")
        for folder in above:
            entries = listings.of(folder.path)
            own = [*own, *entries]
            # Such a folder is a logger's alone, and the job may save under any name.
            more += outer.folders_in(entries, is_launch_folder(self._folder), inputs.taken)
            mirrors = outer.mirrors_of(self._folder, folder.path, entries, run_id)
            more += [
                path
                for path in mirrors
                if os.path.dirname(path) not in inputs.taken and path not in inputs.taken
            ]
        if above and not above[0].rivals and start_of(logs):
            # Beside a lone run's logs, the times of day tell what it saved.
            more += outer.small_folders(listings.of(above[0].path), inputs.taken)
        if more or above:
            self._checkpoints.look(own, frameworks, more)

    def _named_in_settings(self, inputs: RunInputs) -> list[str]:
        """Returns the folders that it is told to save in, unless another run has them."""
        logs = inputs.matched.logs
        written = max(log.provenance.modified for log in logs)
        on_disk = self._settings.as_of(start_of(logs), written, is_alone=True).settings
        every = (on_disk, *(log.config for log in logs))
        told = [path for settings in every for path in outer.saving_settings(settings)]
        return outer.named_in_settings(told, self._folder, inputs.roots, inputs.taken)

    def _find_settings(
        self, folders: list[str], inputs: RunInputs, listings: FolderListings
    ) -> None:
        logs, above = inputs.matched.logs, inputs.outer_folders
        for folder in (one.path for one in above if not one.rivals):
            if has_source_code(listings.names_in(folder)):
                break  # A project's own settings are only the defaults for its jobs.
            folders.append(folder)
        folders += self._beside(logs)
        stems = {os.path.splitext(log.file_name)[0] for log in logs}
        names = {os.path.basename(self._folder), experiment_of(self._folder)}
        places = SettingsPlaces(folders, [one.path for one in above], stems, names)
        self._settings.refresh(places, listings.names_in)
