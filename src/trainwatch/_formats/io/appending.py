"""Following a file that grows at its end, and noticing when it did something else."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from trainwatch._formats.dialects import Dialects
from trainwatch._formats.io.content import (
    MAX_RECORD,
    PIECE,
    Content,
    extend_checksum,
    record_too_long,
)
from trainwatch._formats.io.reader import Reader
from trainwatch._formats.rereading import read_until_settled
from trainwatch._model.log import Log

_EDGE = 4096
_ALWAYS_VERIFY_BELOW = 8 * 1024 * 1024


class AppendReader(Reader):
    piece = PIECE
    is_text = True

    def __init__(self, path: str, root: str, dialects: Dialects) -> None:
        super().__init__(path, root, dialects)
        # Where the bytes that `consume` is given begin.
        self.offset = 0
        self._checksum = self._size = self._inode = 0
        self._edges = (b"", b"")

    @abstractmethod
    def begin(self, again: bool) -> None:
        """Start from nothing. `again` is true if it is the same content, read anew."""

    @abstractmethod
    def consume(self, data: bytes) -> int:
        """Take in the whole records at the start of `data`. Returns how many bytes they were."""

    @abstractmethod
    def result(self, rest: bytes) -> Sequence[Log]:
        """The logs so far, given the bytes that follow the last whole record."""

    def read(self, content: Content) -> Sequence[Log]:
        content = content.text if self.is_text else content
        if not self._continues(content):
            self._restart(again=False)
        try:
            return read_until_settled(
                lambda: self.result(self._catch_up(content)), lambda: self._restart(again=True)
            )
        except BaseException:
            self.offset = 0
            raise
        finally:
            self._size, self._inode = content.size, content.inode
            self._edges = self._read_edges(content)

    def _restart(self, again: bool) -> None:
        self.offset = self._checksum = 0
        self.begin(again)

    def _catch_up(self, content: Content) -> bytes:
        length = self.piece
        while True:
            data = content.read(self.offset, length)
            used = self.consume(data)
            self._checksum = extend_checksum(self._checksum, data[:used])
            self.offset += used
            content.reached(self.offset)
            if len(data) < length:
                return data[used:]
            if not used and length > MAX_RECORD:
                raise record_too_long()
            length = self.piece if used else min(length * 4, MAX_RECORD + _EDGE)

    def _continues(self, content: Content) -> bool:
        if not 0 < self.offset <= content.size or self._read_edges(content) != self._edges:
            return False
        # A large file that only grew is spot-checked: a pass for each new line would be too slow.
        grew = content.inode == self._inode and content.size > self._size
        if grew and self.offset > _ALWAYS_VERIFY_BELOW:
            return True
        return content.checksum(0, self.offset) == self._checksum

    def _read_edges(self, content: Content) -> tuple[bytes, bytes]:
        length = min(_EDGE, self.offset)
        return content.read(0, length), content.read(self.offset - length, length)


class LineReader(AppendReader):
    """For formats with a record on each line."""

    lines_read = 0
    # Where in the file the lines that are being fed lie.
    span = range(0)

    @abstractmethod
    def feed(self, block: bytes, count: int) -> None:
        """Take in `count` whole lines, ended by LF alone. `lines_read` counts those before them."""

    def is_whole(self, line: bytes) -> bool:
        """Whether a last line without its newline cannot grow any more."""
        return False

    def consume(self, data: bytes) -> int:
        if not self.offset:
            self.lines_read = 0
        # A CR at the very end may be half of a CRLF.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if len(data) < self.piece and end < len(data) and self.is_whole(data[end:]):
            end = len(data)
        block, self.span = data[:end], range(self.offset, self.offset + end)
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if block:
            ended = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            self.feed(block, ended + (not block.endswith(b"\n")))
            self.lines_read += ended
        return end
