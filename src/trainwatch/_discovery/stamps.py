"""A stamp shows that a file has changed, without the file being opened."""

from __future__ import annotations

import os
import struct

# The size, the modification time, the inode and the time of the last change. That last one moves
# when a writer puts the modification time back, and when permissions change.
_FIELDS = struct.Struct("=QqIQQ")
_NS = 10**9

# Two file times this close do not show which came first.
SAME_MOMENT_SECONDS = 2.0


class Stamp(bytes):
    """What a file's status was. It is packed, since a sweep keeps tens of them for each run."""

    __slots__ = ()

    @classmethod
    def of(cls, size: int, modified_ns: int, inode: int, changed_ns: int = 0) -> Stamp:
        return cls(_FIELDS.pack(size, *divmod(modified_ns, _NS), inode, changed_ns % 2**64))

    @property
    def size(self) -> int:
        return int(_FIELDS.unpack(self)[0])

    @property
    def modified_ns(self) -> int:
        _, seconds, nanoseconds, *_ = _FIELDS.unpack(self)
        return int(seconds * _NS + nanoseconds)

    @property
    def modified(self) -> float:
        return self.modified_ns / 1e9


def stamp_of(path: str) -> Stamp | None:
    """Returns None if the path does not exist, or cannot be reached."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return Stamp.of(status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns)
