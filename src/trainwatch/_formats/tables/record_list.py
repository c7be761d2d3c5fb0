"""A list of records inside a JSON document that is rewritten whole as the list grows."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import (
    MAX_RECORD,
    PIECE,
    Content,
    extend_checksum,
    record_too_long,
)
from trainwatch._formats.io.reader import IncompleteError, RereadError
from trainwatch._formats.tables.cells import Table, tabulate
from trainwatch._formats.tables.dialects import Dialect
from trainwatch._formats.tables.uniform import BETWEEN_ENTRIES, uniform_table
from trainwatch._formats.tables.writer import ParseHints, TableWriter
from trainwatch._model.log import Log

_NEXT_RECORD = re.compile(rb"\}\s*,\s*\{")
_GAP = re.compile(r"[ \t\r\n]*,?[ \t\r\n]*")
_PADDING = b" \t\r\n\0"


def incomplete() -> IncompleteError:
    return IncompleteError("is not valid JSON: it is empty, cut short or damaged")


def find_list(content: Content, opening: re.Pattern[bytes]) -> int | None:
    """The offset just inside the list that `opening` matches the start of."""
    length = 4096
    while True:
        if found := opening.search(content.read(0, length)):
            return found.end()
        if length >= min(content.size, MAX_RECORD):
            return None
        length *= 16


class RecordList:
    """Verifies the records it holds by checksum, and parses only the new ones."""

    def __init__(self, dialect: Dialect | None) -> None:
        self._dialect = dialect
        self._hints = ParseHints(dialect)
        self._writer = TableWriter(self._hints)
        self.length = self._checksum = 0

    @property
    def log(self) -> Log:
        return self._writer.log

    def is_start_of(self, content: Content, start: int) -> bool:
        fits = start + self.length < content.size
        return fits and content.checksum(start, self.length) == self._checksum

    def read(self, content: Content, start: int) -> Any:
        """Returns the document around the list. If it raises, `log` is as it was."""
        if not content.ending(PIECE).rstrip(_PADDING).endswith((b"}", b"]")):
            raise incomplete()
        hints = ParseHints(self._dialect)
        if self.length and self.is_start_of(content, start):
            scan = _Scan(content, start, self.length, self._checksum)
            # Held back until the whole file has proved sound.
            tables, document = list(scan.tables()), scan.document()
            try:
                for table in tables:
                    self._writer.add(table)
                return self._adopt(scan, document)
            except RereadError:
                self.length, hints = 0, self._hints
        while True:
            scan, writer = _Scan(content, start, 0, 0), TableWriter(hints)
            try:
                for table in scan.tables():
                    writer.add(table)
            except RereadError:
                continue
            document = scan.document()
            self._writer, self._hints = writer, hints
            return self._adopt(scan, document)

    def _adopt(self, scan: _Scan, document: Any) -> Any:
        self.length, self._checksum = scan.length, scan.checksum
        if scan.strays:
            self.log.skip("an entry of the history is not a record", scan.strays)
        return document


class _Scan:
    def __init__(self, content: Content, start: int, length: int, checksum: int) -> None:
        self._content, self._start = content, start
        self.length, self.checksum, self.strays = length, checksum, 0

    def tables(self) -> Iterator[Table]:
        size, ended = PIECE, False
        while not ended:
            data = self._content.read(self._start + self.length, size)
            table, used, ended = self._whole_entries(data)
            if not used and not ended:
                if len(data) < size:
                    raise incomplete()
                if size > MAX_RECORD:
                    raise record_too_long()
                size = min(size * 4, MAX_RECORD + PIECE)
                continue
            self.checksum = extend_checksum(self.checksum, data[:used])
            self.length, size = self.length + used, PIECE
            yield table
            self._content.reached(self._start + self.length)

    def document(self) -> Any:
        after = self._content.read(self._start + self.length, MAX_RECORD).rstrip(_PADDING)
        try:
            return jsontext.loads(self._content.read(0, self._start) + after)
        except ValueError:
            raise incomplete() from None

    def _whole_entries(self, data: bytes) -> tuple[Table, int, bool]:
        """The entries at the start of `data`, their length, and whether the list then ends."""
        end = len(data)
        for _ in range(16):
            end = data.rfind(b"}", 0, end)
            if end < 0:
                break
            if _NEXT_RECORD.match(data, end):
                try:
                    # A cut in a string or a nested list cannot parse, so one that does is right.
                    return self._table(data[: end + 1]), end + 1, False
                except ValueError:
                    break
        used, ended = _walk(data.decode("latin-1"))
        try:
            return self._table(data[:used]), used, ended
        except ValueError:
            raise incomplete() from None

    def _table(self, text: bytes) -> Table:
        text = text.lstrip(b", \t\r\n")
        if table := uniform_table(text, BETWEEN_ENTRIES):
            return table
        entries = jsontext.loads(b"[" + text + b"]")
        if set(map(type, entries)) - {dict}:
            records = [entry for entry in entries if isinstance(entry, dict)]
            self.strays, entries = self.strays + len(entries) - len(records), records
        return tabulate(entries)


def _walk(text: str) -> tuple[int, bool]:
    """Finds the same by stepping over one entry at a time."""
    decoder, used = json.JSONDecoder(), 0
    while True:
        gap = _GAP.match(text, used)
        start = gap.end() if gap else used
        if text.startswith("]", start):
            return used, True
        try:
            end = decoder.raw_decode(text, start)[1]
        except ValueError:
            return used, False
        except RecursionError:
            raise jsontext.too_deep() from None
        if end == len(text):
            return used, False
        used = end
