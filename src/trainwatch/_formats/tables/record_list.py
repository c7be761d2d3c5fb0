"""Follows a list of records inside a JSON document that is rewritten whole as the list grows.

`trainer_state.json` is such a document. Parsing all of it at each checkpoint would take ever
longer. So the bytes of the known records are only verified by checksum, and the new records and the
small document around the list are parsed.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, Protocol, TypeVar

from trainwatch._formats.fields import tabulate
from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import (
    MAX_RECORD,
    PIECE,
    Content,
    extend_checksum,
    record_too_long,
)
from trainwatch._formats.io.reader import SAMPLE, IncompleteError
from trainwatch._formats.records import Dropped, Table
from trainwatch._formats.rereading import fits_the_reading, read_until_settled
from trainwatch._formats.tables.json_bulk import BETWEEN_ENTRIES, BULK_PIECE, uniform_table

_END_OF_ENTRY = re.compile(rb"\}\s*(?:,\s*\{|(?P<last>\]))")
_GAP = re.compile(r"[ \t\r\n]*,?[ \t\r\n]*")
_NO_GAP = re.compile(rb"[^, \t\r\n]")
_PADDING, _LAST_FEW = b" \t\r\n\0", 64


def incomplete() -> IncompleteError:
    return IncompleteError("is not valid JSON: it is empty, cut short or damaged")


def find_list(content: Content, opening: re.Pattern[bytes]) -> int | None:
    """Returns the offset just inside the list whose start `opening` matches, or None."""
    length = 4096
    while True:
        if found := opening.search(content.read(0, length)):
            return found.end()
        if length >= min(content.size, MAX_RECORD):
            return None
        length *= 16


def first_records(content: Content, start: int) -> list[dict[str, Any]]:
    """Returns the whole records in the first 16 kB of the list at this offset."""
    data = content.read(start, SAMPLE)
    try:
        entries = jsontext.loads(b"[" + data[: _walk(data.decode("latin-1"))[0]] + b"]")
    except ValueError:
        return []
    return [entry for entry in entries if isinstance(entry, dict)]


class Rows(Protocol):
    """Whatever takes the records, such as an `Ingest` or a `TableSplitter`."""

    def add(self, table: Table) -> None: ...


_Rows = TypeVar("_Rows", bound=Rows)
_Hints = TypeVar("_Hints")


class RecordList(Generic[_Rows, _Hints]):
    """Feeds a list's new records to `rows`, which is replaced if the old ones have changed."""

    def __init__(
        self, new_hints: Callable[[], _Hints], new_rows: Callable[[_Hints], _Rows]
    ) -> None:
        self._new_hints = new_hints
        self._new_rows = new_rows
        self._hints = new_hints()
        self.rows = new_rows(self._hints)
        self.length = self._checksum = 0

    def is_start_of(self, content: Content, start: int) -> bool:
        """Whether the list at this offset begins with the records that have been read."""
        fits = start + self.length < content.size
        return fits and content.checksum(start, self.length) == self._checksum

    def read(self, content: Content, start: int) -> Any:
        """Brings `rows` up to date, and returns the document with that list left empty."""
        endings = (content.ending(length).rstrip(_PADDING) for length in (_LAST_FEW, PIECE))
        if not any(ending.endswith((b"}", b"]")) for ending in endings):
            raise incomplete()
        hints = self._new_hints()
        if self.length and self.is_start_of(content, start):
            scan = _Scan(content, start, self.length, self._checksum)
            # Held back until the whole file has proved sound.
            tables, document = list(scan.tables()), scan.document()
            self.length = 0  # Should adding fail half-way, the next read starts over.
            if fits_the_reading(lambda: _add_all(self.rows, tables)):
                self.length = scan.length
                self._checksum = scan.checksum
                return document
            hints = self._hints
        return read_until_settled(lambda: self._read_afresh(content, start, hints))

    def _read_afresh(self, content: Content, start: int, hints: _Hints) -> Any:
        scan, rows = _Scan(content, start, 0, 0), self._new_rows(hints)
        _add_all(rows, scan.tables())
        document = scan.document()
        self.rows = rows
        self._hints = hints
        self.length = scan.length
        self._checksum = scan.checksum
        return document


def _add_all(rows: Rows, tables: Iterable[Table]) -> None:
    for table in tables:
        rows.add(table)


class _Scan:
    """One pass over a list, which begins after the `length` bytes that are already known."""

    def __init__(self, content: Content, start: int, length: int, checksum: int) -> None:
        self._content = content
        self._start = start
        self.length = length
        self.checksum = checksum

    def tables(self) -> Iterator[Table]:
        """Yields the remaining records, a piece of the file at a time."""
        size = BULK_PIECE
        ended = False
        while not ended:
            at = self._start + self.length
            # Each piece has a fixed cost, so a short last one goes with the one before.
            is_last = self._content.size - at < size + BULK_PIECE // 2
            data = self._content.read(at, size + BULK_PIECE // 2 if is_last else size)
            table, used, ended = self._whole_entries(data)
            if not used and not ended:
                if len(data) < size:
                    raise incomplete()
                if size > MAX_RECORD:
                    raise record_too_long()
                size = min(size * 4, MAX_RECORD + BULK_PIECE)
                continue
            self.checksum = extend_checksum(self.checksum, data[:used])
            self.length = self.length + used
            size = BULK_PIECE
            yield table
            self._content.reached(self._start + self.length)

    def document(self) -> Any:
        """Parses what surrounds the list. `tables` must have been exhausted first."""
        after = self._content.read(self._start + self.length, MAX_RECORD).rstrip(_PADDING)
        try:
            return jsontext.loads(self._content.read(0, self._start) + after)
        except ValueError:
            raise incomplete() from None

    def _whole_entries(self, data: bytes) -> tuple[Table, int, bool]:
        """Returns the whole entries in `data`, their length, and whether the list ends."""
        end = len(data)
        for _ in range(16):
            end = data.rfind(b"}", 0, end)
            if end < 0:
                break
            if found := _END_OF_ENTRY.match(data, end):
                try:
                    # A cut in a string or a nested list cannot parse, so one that does is right.
                    return self._table(data, end + 1), end + 1, bool(found["last"])
                except ValueError:
                    break
        used, ended = _walk(data.decode("latin-1"))
        try:
            return self._table(data, used), used, ended
        except ValueError:
            raise incomplete() from None

    def _table(self, data: bytes, end: int) -> Table:
        text = data[first.start() : end] if (first := _NO_GAP.search(data)) else b""
        if table := uniform_table(text, BETWEEN_ENTRIES):
            return table
        entries = jsontext.loads(b"[" + text + b"]")
        if set(map(type, entries)) <= {dict}:
            return tabulate(entries)
        records = [entry for entry in entries if isinstance(entry, dict)]
        strays = Dropped("an entry of the history is not a record", len(entries) - len(records), "")
        table = tabulate(records)
        return table._replace(dropped=(*table.dropped, strays))


def _walk(text: str) -> tuple[int, bool]:
    """Returns the length of the whole entries and whether the list ends, an entry at a time."""
    decoder = json.JSONDecoder()
    used = 0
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
