"""Finds a run's settings files, and reads them only when they have changed."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence

from trainwatch._discovery.stamps import Stamp, stamp_of
from trainwatch._formats import registry
from trainwatch._formats.io.failures import problem_of
from trainwatch._model.problem import Problem


class SettingsOnDisk:
    """The merged values of one run's settings files, and the problems of reading them."""

    def __init__(self) -> None:
        self.values: dict[str, object] = {}
        self.problems: list[Problem] = []
        self._stamps: dict[str, Stamp] = {}

    @property
    def paths(self) -> list[str]:
        return list(self._stamps)

    def changed(self) -> bool:
        return any(stamp_of(path) != stamp for path, stamp in self._stamps.items())

    def refresh(self, folders: Sequence[str], listed: Mapping[str, Collection[str]]) -> None:
        """Finds the files, and reads them on a change. For each name, the first folder counts.

        `listed` has the names in some of the folders, which saves asking for each file in turn.
        """
        stamps, kinds = {}, {}
        for kind in registry.SETTINGS_FILES:
            for name in kind.names:
                for folder in dict.fromkeys(folders):
                    if folder in listed and name not in listed[folder]:
                        continue
                    if stamp := stamp_of(path := os.path.join(folder, name)):
                        stamps[path], kinds[path] = stamp, kind
                        break
        if stamps == self._stamps:
            return
        self._stamps, self.values, self.problems = stamps, {}, []
        for path, kind in kinds.items():
            try:
                values, cut = kind.read(path)
            except Exception as error:
                self.problems.append(problem_of(path, error))
            else:
                self.values |= values
                self.problems += [problem._replace(path=path) for problem in cut]
