"""Which folder a running job's run is in."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from trainwatch._discovery.path_rules import is_within
from trainwatch._runs.folders import RunFolder
from trainwatch._runs.jobs.evidence import JobEvidence
from trainwatch._runs.matching.facts import FolderRelation, Home
from trainwatch._system.jobs import RunningJob


class HomeFinder:
    def __init__(self, roots: Sequence[str], evidence: JobEvidence) -> None:
        self._roots, self._evidence = roots, evidence
        self._real: dict[str, str] = {}

    def refresh(self) -> None:
        self._real = {os.path.realpath(root): root for root in self._roots}

    def respelled(self, real: str) -> str | None:
        """A resolved path as it is spelled beneath the user's paths, if it is beneath one."""
        for real_root, root in self._real.items():
            if is_within(real, real_root):
                return os.path.normpath(os.path.join(root, os.path.relpath(real, real_root)))
        return None

    def output_folders(self, job: RunningJob) -> list[str]:
        named = [path for path in job.command.output_folders if not os.path.isfile(path)]
        # The whole of a working folder, which may be a home, is not searched.
        opened = (
            path for path in self._evidence.log_folders(job) if not is_within(job.folder, path)
        )
        return named or list(opened)[:1]

    def homes(
        self, job: RunningJob, folders: Mapping[str, RunFolder], all_jobs: bool
    ) -> list[Home]:
        if owned := self._owned(job, folders):
            return [Home(folder, FolderRelation.OUTPUT_DIR) for folder in owned]
        home = self.lodging(job, all_jobs)
        return [home] if home and self._evidence.trains(job) else []

    def lodging(self, job: RunningJob, all_jobs: bool) -> Home | None:
        here = self.respelled(job.folder) or (job.folder if all_jobs else None)
        named = job.command.output_folders
        is_elsewhere = bool(named) and not all_jobs and not any(map(self.respelled, named))
        if is_elsewhere or not (here or self._works_above(job)):
            return None
        return (
            Home(here, FolderRelation.WORKING_DIR)
            if here
            else Home(job.folder, FolderRelation.ANCESTOR)
        )

    def _owned(self, job: RunningJob, folders: Mapping[str, RunFolder]) -> list[str]:
        named = job.command.folders
        if not any(named.values()) and (self.respelled(job.folder) or self._works_above(job)):
            named = dict.fromkeys(self.output_folders(job), True) | named
        owned = []
        for real, is_output in named.items():
            path = self.respelled(real)
            # Any script may be handed the folder, as to plot it. A trainer shows more.
            if not path or not (is_output or self._evidence.trains(job)):
                continue
            within = [folder for folder in folders if is_within(folder, path)]
            if path in folders:
                owned.append(path)
            elif (is_output or path in self._roots) and not os.path.isfile(path):
                # Some trainers make the run's folder inside the one that they are given.
                new = [f for f in within if folders[f].updated >= job.process.started]
                owned += [path] if not within else new if len(new) == 1 and is_output else []
        return owned

    def _works_above(self, job: RunningJob) -> bool:
        return self.is_above(job.folder)

    def is_above(self, folder: str) -> bool:
        return any(is_within(real, folder) for real in self._real)
