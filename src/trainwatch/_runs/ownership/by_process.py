"""Ties console logs and running trainers to the runs that they belong to."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum

from trainwatch._discovery.path_rules import is_within
from trainwatch._formats import registry
from trainwatch._formats.io.failures import READ_ERRORS
from trainwatch._runs.run_folder import RunFolder
from trainwatch._system.processes import ProcessFinder, TrainingProcess


class _Presence(IntEnum):
    NOTHING, FOLDER, OWN_LOGS = range(3)


class Attacher:
    def __init__(self, roots: Sequence[str], logs: Sequence[str]) -> None:
        # Each console log to follow, with its run's folder.
        self.owners: dict[str, str] = {}
        self._roots, self._logs = roots, logs
        self._finder = ProcessFinder()
        self._given: dict[str, str] = {}
        # Logs that trainers are writing, as of the last look, with their folders.
        self._written: dict[str, str] = {}
        # Logs that a trainer was seen to write: their folder, and the most that it has held.
        self._seen: dict[str, tuple[str, _Presence]] = {}
        self._proven: set[int] = set()

    def look_at_processes(self, folders: Mapping[str, RunFolder]) -> None:
        """Folders are told of theirs."""
        wanted = not folders or any(folder.may_be_live for folder in folders.values())
        self._written = self._of_processes(folders) if wanted else {}

    def reconsider(self, folders: Mapping[str, RunFolder]) -> set[str]:
        """Returns the logs whose owner has changed."""
        self._remember(folders)
        before = self.owners
        self.owners = {log: path for log, (path, _) in self._seen.items()}
        self.owners |= self._named_by_user(folders)
        return {log for log, _ in before.items() ^ self.owners.items()}

    def _remember(self, folders: Mapping[str, RunFolder]) -> None:
        """A log outlives its process, to tell how that ended, but not its run."""
        paths, seen = {log: path for log, (path, _) in self._seen.items()} | self._written, {}
        for log, path in paths.items():
            now = _presence(path, folders.get(path), paths)
            most = now if log in self._written else max(now, self._seen[log][1])
            if now == most and os.path.exists(log):
                seen[log] = path, most
        self._seen = seen

    def _is_proven(self, trainer: TrainingProcess) -> bool:
        if trainer.pid not in self._proven and any(map(_trains, trainer.logs)):
            self._proven = self._proven & self._finder.trainers.keys() | {trainer.pid}
        return trainer.pid in self._proven

    def _named_by_user(self, folders: Mapping[str, RunFolder]) -> dict[str, str]:
        """Until a run shows up, such a log is one by itself. Then it stays with that run."""
        for log in self._logs:
            with_runs = {
                p for p, folder in folders.items() if set(folder.source_keys) - {*self._logs}
            }
            if self._given.get(log) not in with_runs:
                root = self._roots[0]
                newest = max(
                    sorted(with_runs), key=lambda path: folders[path].updated, default=None
                )
                self._given[log] = newest or (
                    os.path.dirname(root) if os.path.isfile(root) else root
                )
        return self._given

    def _of_processes(self, folders: Mapping[str, RunFolder]) -> dict[str, str]:
        self._finder.scan()
        roots = {os.path.realpath(root): root for root in self._roots if self._finder.trainers}
        by_folder = defaultdict[str, list[TrainingProcess]](list)
        for trainer in self._finder.trainers.values():
            for named, is_output in trainer.folders.items():
                path = _respelled(named, roots)
                # Any script may be handed the folder, as to plot it. A trainer shows more.
                if not (path and (is_output or trainer.named_so or self._is_proven(trainer))):
                    continue
                # Some trainers make the run's folder inside the one that they are given.
                awaited = (is_output or path in self._roots) and not os.path.isfile(path)
                if path in folders or (awaited and not any(is_within(f, path) for f in folders)):
                    by_folder[path].append(trainer)
        owners = defaultdict[str, set[str]](set)
        for path, trainers in by_folder.items():
            for log in (log for trainer in trainers for log in trainer.logs):
                owners[_respelled(log, roots) or log].add(path)
        for path, folder in folders.items():
            folder.see_processes(trainer.pid for trainer in by_folder.get(path, ()))
        # A log that several jobs share, as nohup.out may be, says nothing sure of any.
        return {log: paths.pop() for log, paths in owners.items() if len(paths) == 1}


def _presence(path: str, folder: RunFolder | None, attached: Collection[str]) -> _Presence:
    if not os.path.isdir(path):
        return _Presence.NOTHING
    has_own = folder is not None and any(key not in attached for key in folder.source_keys)
    return _Presence.OWN_LOGS if has_own else _Presence.FOLDER


def _trains(log: str) -> bool:
    try:
        return registry.shows_training(log)
    except READ_ERRORS:
        return False


def _respelled(real: str, roots: Mapping[str, str]) -> str | None:
    """A resolved path as it is spelled beneath the user's paths, if it is beneath one."""
    for real_root, root in roots.items():
        if is_within(real, real_root):
            return os.path.normpath(os.path.join(root, os.path.relpath(real, real_root)))
    return None
