"""Ties console logs and running trainers to the runs that they belong to."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from trainwatch._formats.console.reader import prints_metrics
from trainwatch._formats.io.content import open_content
from trainwatch._runs.run_folder import Home
from trainwatch._runs.sources import READ_ERRORS
from trainwatch._system.processes import ProcessFinder, Trainer


class Attacher:
    def __init__(self, roots: Sequence[str], logs: Sequence[str]) -> None:
        self._roots, self._logs = roots, logs
        self._finder = ProcessFinder()
        self._given: dict[str, str] = {}
        self._proven: set[int] = set()

    def logs(self, homes: Mapping[str, Home]) -> dict[str, str]:
        """Each console log to follow, with its run's folder. Homes are told of their trainers."""
        found = {}
        if not homes or any(home.may_be_live for home in homes.values()):
            found = self._of_trainers(homes)
        return found | self._named_by_user(homes)

    def _is_proven(self, trainer: Trainer) -> bool:
        if trainer.pid not in self._proven and any(map(_trains, trainer.logs)):
            self._proven = self._proven & self._finder.trainers.keys() | {trainer.pid}
        return trainer.pid in self._proven

    def _named_by_user(self, homes: Mapping[str, Home]) -> dict[str, str]:
        """Until a run shows up, such a log is one by itself. Then it stays with that run."""
        with_runs = {path for path, home in homes.items() if home.sources.keys() - self._logs}
        for log in self._logs:
            if self._given.get(log) not in with_runs:
                root = self._roots[0]
                newest = max(with_runs, key=lambda path: homes[path].updated, default=None)
                self._given[log] = newest or (
                    os.path.dirname(root) if os.path.isfile(root) else root
                )
        return self._given

    def _of_trainers(self, homes: Mapping[str, Home]) -> dict[str, str]:
        self._finder.scan()
        roots = {os.path.realpath(root): root for root in self._roots}
        by_home: dict[str, list[Trainer]] = {}
        for trainer in self._finder.trainers.values():
            for folder, is_output in trainer.folders.items():
                path = _respelled(folder, roots)
                # Any script may be handed the folder, as to plot it. A trainer shows more.
                if not (path and (is_output or trainer.named_so or self._is_proven(trainer))):
                    continue
                # ms-swift and Lightning make the run's folder inside the one that they are given.
                awaited = (is_output or path in self._roots) and not os.path.isfile(path)
                if path in homes or (awaited and not any(_is_within(h, path) for h in homes)):
                    by_home.setdefault(path, []).append(trainer)
        owners: dict[str, set[str]] = {}
        for path, trainers in by_home.items():
            for log in (log for trainer in trainers for log in trainer.logs):
                owners.setdefault(_respelled(log, roots) or log, set()).add(path)
        for path, home in homes.items():
            home.see_trainers(by_home.get(path, []))
        # A log that several jobs share, as nohup.out may be, says nothing sure of any.
        return {log: paths.pop() for log, paths in owners.items() if len(paths) == 1}


def _trains(log: str) -> bool:
    try:
        with open_content(Path(log)) as content:
            return prints_metrics(content)
    except READ_ERRORS:
        return False


def _is_within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


def _respelled(real: str, roots: Mapping[str, str]) -> str | None:
    """A resolved path as it is spelled beneath the user's paths, if it is beneath one."""
    for real_root, root in roots.items():
        if _is_within(real, real_root):
            return os.path.normpath(os.path.join(root, os.path.relpath(real, real_root)))
    return None
