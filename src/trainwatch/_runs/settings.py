"""Finds a run's settings files, and reads each only when it has changed."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from trainwatch._discovery.stamps import Stamp, cause_of, stamp_of
from trainwatch._formats.settings import FILE_NAMES, read_settings
from trainwatch._model.run import Problem
from trainwatch._runs.sources import READ_ERRORS


class Configs:
    def __init__(self) -> None:
        self.values: dict[str, object] = {}
        self.problems: list[Problem] = []
        self._stamps: dict[str, Stamp] = {}

    def look(self, folders: Sequence[str]) -> None:
        """Of files with one name, that in the first folder counts."""
        stamps = {}
        for name in FILE_NAMES:
            paths = (os.path.join(folder, name) for folder in folders)
            if found := next(((p, s) for p in paths if (s := stamp_of(p))), None):
                stamps[found[0]] = found[1]
        if stamps == self._stamps:
            return
        self._stamps, self.values, self.problems = stamps, {}, []
        for path in stamps:
            try:
                self.values |= read_settings(Path(path))
            except READ_ERRORS as error:
                self.problems.append(Problem(path, cause_of(error)))
