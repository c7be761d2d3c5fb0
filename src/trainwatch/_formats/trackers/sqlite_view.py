"""This module queries a live SQLite database without taking a lock or making a side file.

SQLite's own read-only mode takes locks that a writer must wait for, and leaves `-wal` and `-shm`
files behind. So we give it a virtual file system whose files can only be read, and whose locks do
nothing. The data may then change during a query. A result is therefore accepted only if the files
did not change meanwhile, or if two attempts agree.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

import apsw

from trainwatch._discovery.stamps import Stamp, stamp_of
from trainwatch._formats.io.content import open_content
from trainwatch._formats.io.failures import GONE
from trainwatch._formats.io.reader import IncompleteError
from trainwatch._model.curves import UnreadableError

_ATTEMPTS, _PAUSE_SECONDS = 30, 0.005
# File times advance in ticks, so a time this recent may hide a later write.
_TICK_SECONDS = 0.05
# SQLite locks this range of bytes in the database's file.
_SHARED_LOCK_AT, _SHARED_LOCK_BYTES = 0x40000002, 510
_LOCKED = "is locked by a write that has not ended"


class _ReadOnlyFile:
    """A file for apsw's virtual file system, which dictates the names of its methods."""

    def __init__(self, path: str, may_be_missing: bool) -> None:
        self._closing, self._content = contextlib.ExitStack(), None
        with contextlib.suppress(*(GONE if may_be_missing else ())):
            self._content = self._closing.enter_context(open_content(path))

    def xRead(self, amount: int, offset: int) -> bytes:
        return self._content.read(offset, amount) if self._content else b""

    def xFileSize(self) -> int:
        return self._content.size if self._content else 0

    def xClose(self) -> None:
        self._closing.close()

    def xWrite(self, data: bytes, offset: int) -> None:
        raise apsw.ReadOnlyError

    def _nothing(self, *arguments: object) -> bool:
        return False

    xLock = xUnlock = xSync = xTruncate = xCheckReservedLock = xFileControl = _nothing
    xSectorSize = xDeviceCharacteristics = _nothing


class _ReadOnlyFiles(apsw.VFS):
    """The virtual file system. It opens files only for reading, and deletes none."""

    def xOpen(self, name: Any, flags: list[int]) -> Any:
        path = name.filename() if isinstance(name, apsw.URIFilename) else name
        flags[1] = flags[0]
        return _ReadOnlyFile(path, may_be_missing=bool(flags[0] & apsw.SQLITE_OPEN_WAL))

    def xAccess(self, pathname: str, flags: int) -> bool:
        return False  # Nothing is rolled back. A database says itself if it has a write-ahead log.

    def xDelete(self, filename: str, syncdir: bool) -> None:
        return


@cache
def _file_system() -> tuple[str, apsw.VFS]:
    """Returns the file system and its name. apsw unregisters it unless the cache holds it."""
    return __name__, _ReadOnlyFiles(__name__, "")


class Database:
    """A read-only view of a database that another process may be writing to."""

    def __init__(self, path: str) -> None:
        self._path = os.path.realpath(path)
        self._connection: apsw.Connection | None = None
        self._stamps_at_open: tuple[Stamp | None, ...] = ()
        self._was_at_rest = False

    def stamps(self) -> tuple[Stamp | None, ...]:
        return stamp_of(self._path), stamp_of(f"{self._path}-wal")

    def is_locked(self) -> bool:
        """Whether a writer holds the lock. With a write-ahead log, no lock prevents reading."""
        if stamp_of(f"{self._path}-wal"):
            return False
        descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.lseek(descriptor, _SHARED_LOCK_AT, os.SEEK_SET)
            os.lockf(descriptor, os.F_TEST, _SHARED_LOCK_BYTES)
        except OSError as error:
            return isinstance(error, PermissionError | BlockingIOError)
        finally:
            os.close(descriptor)
        return False

    def check_lock(self) -> None:
        """Raises IncompleteError if a lock outlasts the moment that a commit takes."""
        stamps = self.stamps()
        for _ in range(_ATTEMPTS):
            if not self.is_locked() or self.stamps() != stamps:
                return
            time.sleep(_PAUSE_SECONDS)
        raise IncompleteError(_LOCKED)

    def rows(self, query: str, *values: Any) -> Sequence[tuple[Any, ...]]:
        """Runs a query, and repeats it until its result can be trusted.

        If the files are at rest, the first result is returned. If a job is appending, the first
        attempt may give rows 1 to 100, and the second rows 1 to 103. The second confirms the first,
        so rows 1 to 100 are returned. If no two attempts agree, it raises IncompleteError.
        """
        earlier: tuple[object, list[tuple[Any, ...]]] | None = None
        for attempt in range(_ATTEMPTS):
            trouble, found = "is written too fast to be read", None
            try:
                found = (self._connection or self._open()).execute(query, values).fetchall()
            except (apsw.Error, UnicodeError) as error:
                trouble = f"is damaged: {str(error).rpartition('Error: ')[2]}"
            in_commit, stamps = self._is_in_commit(), self._stamps_at_open
            if self._was_at_rest and self.stamps() == stamps and not in_commit:
                if found is None:
                    raise UnreadableError(trouble)
                return found
            self.close()
            # Two readings of one half-written state would agree as well.
            is_independent = earlier is not None and (earlier[0] != stamps or not in_commit)
            if (
                found is not None
                and earlier
                and is_independent
                and found[: len(earlier[1])] == earlier[1]
            ):
                return earlier[1]
            earlier = None if found is None else (stamps, found)
            time.sleep(_PAUSE_SECONDS if attempt else 0)
        raise IncompleteError(_LOCKED if in_commit else trouble)

    def close(self) -> None:
        if self._connection:
            self._connection.close(force=True)
        self._connection = None

    def _open(self) -> apsw.Connection:
        self._stamps_at_open, now = self.stamps(), time.time()
        self._was_at_rest = all(
            abs(now - s.modified) > _TICK_SECONDS for s in self._stamps_at_open if s
        )
        connection = apsw.Connection(self._path, apsw.SQLITE_OPEN_READONLY, _file_system()[0])
        self._connection = connection
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        # A view, or a function in a schema, would be the file's own code.
        connection.config(apsw.SQLITE_DBCONFIG_ENABLE_VIEW, 0)
        connection.config(apsw.SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0)
        # In this mode the log's index is kept in memory, and not in a shared file.
        connection.pragma("locking_mode", "exclusive")
        connection.pragma("temp_store", "memory")
        return connection

    def _is_in_commit(self) -> bool:
        """Whether the journal has a header, which is filled in just before the database changes."""
        with contextlib.suppress(*GONE), open_content(f"{self._path}-journal") as journal:
            return any(journal.read(0, 1))
        return False
