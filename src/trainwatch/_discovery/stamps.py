"""A stamp shows that a file has changed, without the file being opened."""

from __future__ import annotations

import os
from typing import NamedTuple


class Stamp(NamedTuple):
    size: int
    modified_ns: int
    inode: int
    # Moves when a writer puts the modification time back, and when permissions change.
    changed_ns: int

    @property
    def modified(self) -> float:
        return self.modified_ns / 1e9


def stamp_of(path: str) -> Stamp | None:
    """Returns None if the path does not exist, or cannot be reached."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns)
