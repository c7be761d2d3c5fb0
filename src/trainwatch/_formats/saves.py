"""The form in which a trainer declares how its checkpoints lie on disk."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import NamedTuple

from trainwatch._model.run import Checkpoint
from trainwatch._model.series import Point

_MOST_ENTRIES = 20_000
_MOST_FILES = 5000
_DEEPEST = 2


class SaveLayout(NamedTuple):
    # Of an entry in a run's folder.
    name: re.Pattern[str]
    # The checkpoints in that entry, given the frameworks that wrote the run's logs.
    measure: Callable[[str, Collection[str]], list[Checkpoint]]
    # The file inside a checkpoint that is written last.
    last_file: str = ""
    # The last training loss that a checkpoint records, which tells whose it is.
    last_loss: Callable[[str], Point | None] = lambda path: None


def entries_of(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(islice(entries, _MOST_ENTRIES))
    except OSError:
        return []


def sizes_of(entries: list[os.DirEntry[str]], depth: int = 0) -> Iterator[int]:
    """Weights are measured, never opened."""
    for entry in entries[:_MOST_FILES]:
        try:
            if not entry.is_dir(follow_symlinks=False):
                yield entry.stat().st_size
            elif depth < _DEEPEST:
                yield from sizes_of(entries_of(entry.path), depth + 1)
        except OSError:
            continue  # rotated away just now
