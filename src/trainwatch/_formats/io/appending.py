"""Base classes for readers of files that grow at their end."""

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
    """Reads only what has been appended, and starts over if the earlier bytes have changed.

    A subclass writes `recognises`, `begin`, `consume` and `result`, and leaves `read` alone. For a
    format whose records end with a semicolon, three reads make these calls:

        the file     the calls
        a;b          begin(again=False), consume(b"a;b") -> 2, result(b"b")
        a;b;c;       consume(b"b;c;") -> 4, result(b"")
        x;           begin(again=False), consume(b"x;") -> 2, result(b"")

    Bytes that are not consumed are offered again. In the third read the checksum of the consumed
    bytes no longer holds, so the file is read from its start. If `consume` or `result` asks to read
    again (see `rereading.py`), the same happens with `begin(again=True)`.

    `piece` is the number of bytes offered at once. A binary format sets `is_text` to False, so that
    its bytes are not converted to UTF-8.
    """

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
        """Resets all state. If `again`, the content is the same, and the hints must be kept."""

    @abstractmethod
    def consume(self, data: bytes) -> int:
        """Takes in the whole records at the start of `data`, and returns their length in bytes."""

    @abstractmethod
    def result(self, rest: bytes) -> Sequence[Log]:
        """Returns the logs so far. `rest` will be offered again, so it must leave no trace."""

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
            self._size = content.size
            self._inode = content.inode
            self._edges = self._read_edges(content)

    def _restart(self, again: bool) -> None:
        self.offset = self._checksum = 0
        self.begin(again)

    def _catch_up(self, content: Content) -> bytes:
        """Consumes the file from `offset`, and returns the bytes after its last whole record."""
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
        """Whether the file still starts with the bytes that have been consumed."""
        if not 0 < self.offset <= content.size or self._read_edges(content) != self._edges:
            return False
        # A large file that only grew is spot-checked: a pass for each new line would be too slow.
        grew = content.inode == self._inode and content.size > self._size
        if grew and self.offset > _ALWAYS_VERIFY_BELOW:
            return True
        return content.checksum(0, self.offset) == self._checksum

    def _read_edges(self, content: Content) -> tuple[bytes, bytes]:
        """Returns the first and the last few kB of what has been consumed."""
        length = min(_EDGE, self.offset)
        return content.read(0, length), content.read(self.offset - length, length)


class LineReader(AppendReader):
    """An `AppendReader` for formats with a record on each line.

    It finds the whole lines and normalises their endings, so a subclass writes `feed` in place of
    `consume`. This reads lines such as `10 0.53`:

        class PairReader(LineReader):
            format = "pairs"
            label = "steps and losses"

            @classmethod
            def recognises(cls, sample):
                return sample.path.suffix == ".pairs"

            def begin(self, again):
                if not again:
                    self._hints = IngestHints()
                self._ingest = Ingest(self.dialects, self._hints)

            def feed(self, block, count):
                pairs = map(str.split, decode(block).splitlines())
                self._ingest.add(tabulate([{"step": step, "loss": loss} for step, loss in pairs]))

            def result(self, rest):
                return [self._ingest.log(Traits())]
    """

    lines_read = 0
    # Where in the file the lines that are being fed lie.
    span = range(0)

    @abstractmethod
    def feed(self, block: bytes, count: int) -> None:
        """Takes in `count` whole lines, ended by LF. `lines_read` counts those before them."""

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
        block = data[:end]
        self.span = range(self.offset, self.offset + end)
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if block:
            ended = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            self.feed(block, ended + (not block.endswith(b"\n")))
            self.lines_read += ended
        return end
