"""Read-only access to a file's bytes, as UTF-8 whatever it was saved in."""

from __future__ import annotations

import codecs
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import google_crc32c

from trainwatch._model.log import UnreadableError

PIECE = 256 * 1024
MAX_RECORD = 64 * 1024 * 1024
MAX_DOCUMENT = 128 * 1024 * 1024
_LFS = b"version https://git-lfs"

# Called between pieces with the fraction done. It may pause the reader.
OnProgress = Callable[[float], None]


class PointerError(UnreadableError):
    """A Git LFS pointer stands where the file should be."""


class Content:
    def __init__(self, descriptor: int, status: os.stat_result, tick: OnProgress | None) -> None:
        self._descriptor, self._tick = descriptor, tick
        self._skip = 0
        self._converted: bytes | None = None
        self.size, self.inode = status.st_size, status.st_ino
        head = self.read(0, 64)
        if head.startswith(_LFS):
            raise PointerError("is a Git LFS pointer, not the file itself; run `git lfs pull`")
        if head.startswith(codecs.BOM_UTF8):
            self._skip = len(codecs.BOM_UTF8)
            self.size -= self._skip
        elif encoding := _wide_encoding(head):
            decoder = codecs.getincrementaldecoder(encoding)("replace")
            self._converted = decoder.decode(self.whole()).encode()
            self.size = len(self._converted)

    def read(self, offset: int, length: int) -> bytes:
        length = max(min(length, self.size - offset), 0)
        if self._converted is not None:
            return self._converted[offset : offset + length]
        return os.pread(self._descriptor, length, offset + self._skip)

    def ending(self, length: int) -> bytes:
        return self.read(max(self.size - length, 0), length)

    def whole(self) -> bytes:
        if self.size > MAX_DOCUMENT:
            raise UnreadableError(f"is over {MAX_DOCUMENT >> 20} MiB, the limit for its format")
        return self.read(0, self.size)

    def checksum(self, offset: int, length: int) -> int:
        total = 0
        for start in range(offset, offset + length, PIECE):
            total = extend_checksum(total, self.read(start, min(PIECE, offset + length - start)))
        return total

    def reached(self, offset: int) -> None:
        if self._tick:
            self._tick(offset / max(self.size, 1))


def extend_checksum(total: int, data: bytes) -> int:
    return int(google_crc32c.extend(total, data))


def decode(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def record_too_long() -> UnreadableError:
    return UnreadableError(f"has a line or record of over {MAX_RECORD >> 20} MiB, the limit")


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = head[:16:2], head[1:16:2]
    if len(odd) == 8 and all(even) and not any(odd):
        return "utf-16-le"
    return "utf-16-be" if len(odd) == 8 and all(odd) and not any(even) else None


@contextmanager
def open_content(path: Path, tick: OnProgress | None = None) -> Iterator[Content]:
    # Even opening a FIFO would wake its writer, so look first. O_NONBLOCK covers a swap.
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise UnreadableError("is not a regular file")
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        yield Content(descriptor, os.fstat(descriptor), tick)
    finally:
        os.close(descriptor)
