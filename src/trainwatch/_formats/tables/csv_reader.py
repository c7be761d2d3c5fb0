"""Reads CSV files of metrics, as scripts and spreadsheets write them.

`parse_header` finds the header and its delimiter. A block of plain numbers then takes the fast
path, `numeric_table`. Any other block is read row by row, which copes with quotes, decimal commas,
units, repeated headers and summary rows.
"""

from __future__ import annotations

import contextlib
import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from trainwatch._formats.fields import MISSING, WRAPPED, measured, number, summary_in, tabulate
from trainwatch._formats.ingest import Skips
from trainwatch._formats.io.appending import LineReader
from trainwatch._formats.io.content import MAX_RECORD, decode
from trainwatch._formats.io.reader import Sample
from trainwatch._formats.records import (
    AXIS_KEYS,
    LABEL_KEYS,
    PHASE_KEYS,
    RUN_KEYS,
    STEP_KEYS,
    TEXT_KEYS,
    Table,
)
from trainwatch._formats.rereading import fits_the_reading
from trainwatch._formats.tables.json_bulk import floats_in
from trainwatch._formats.tables.sniffing import holds_training
from trainwatch._formats.tables.splitting import SplitHints, TableSplitter
from trainwatch._model import metrics
from trainwatch._model.corrections import NO_CORRECTIONS, Corrections
from trainwatch._model.curves import MAX_METRICS, Cells, too_many_metrics
from trainwatch._model.log import Log
from trainwatch._model.traits import Traits

_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}((,\d{3})+(\.\d+)?|(\.\d{3})+(,\d+)?)")
_SPACED = re.compile(r"[-+]?\d{1,3}([ ']\d{3})+([.,]\d+)?")
_UNIT = re.compile(r"(?<=\d) ?(?:[^\W\d_]|[%°/]){1,16}$")
_NAMING = ("metric", "tag", "name", "key")
# The limit is the whole process's, which is one reason why `load` reads in a process of its own.
csv.field_size_limit(MAX_RECORD)


class Header(NamedTuple):
    """A file's column names and delimiter, with which its rows are split and read."""

    names: tuple[str, ...]
    delimiter: str
    # It was recognised with these, and a repeated header is too.
    corrections: Corrections = NO_CORRECTIONS

    def split(self, line: str) -> list[str]:
        # A tensor that was printed into the row brings commas of its own.
        line = WRAPPED.sub(r"\1", line) if "(" in line else line
        return [cell.strip() for cell in self._cells(line)]

    def ends_in_quotes(self, text: str) -> bool:
        """Whether the text ends inside a quoted cell."""
        return '"' in text and self._cells(f"{text}\n")[-1].endswith("\n")

    def is_full_row(self, line: str) -> bool:
        """Whether a line has a cell for each column, and a number where it counts."""
        row = self.split(line)
        record = self.record(row) if len(row) == len(self.names) else {}
        counts = [name for name in self.names if name in AXIS_KEYS] or self.names
        return any(measured(name, record.get(name)) for name in counts)

    def record(self, row: list[str]) -> dict[str, str]:
        """Returns the cells that are not empty, by name and in plain notation."""
        cells = zip(self.names, row, strict=False)
        record = {name: self._plain(name, cell) for name, cell in cells if name and cell}
        # In the long form, each row names its one metric.
        if "value" in record and (key := next((k for k in _NAMING if k in record), None)):
            metric, value = record.pop(key), record.pop("value")
            record.setdefault(metric, value)
        return record

    def _cells(self, text: str) -> list[str]:
        if '"' in text:
            with contextlib.suppress(csv.Error):
                return next(csv.reader([text], delimiter=self.delimiter, skipinitialspace=True))
        return text.rstrip("\n").split(self.delimiter)

    def _plain(self, name: str, cell: str) -> str:
        """Rewrites a number in a local notation, such as `1.234,5`, as `1234.5`."""
        if name in RUN_KEYS:
            return cell
        if not cell.isascii():
            cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
        if not cell[-1].isdigit() and (unit := _UNIT.search(cell)):
            return self._plain(name, cell[: unit.start()]) + unit[0]
        cell = re.sub("[ ']", "", cell) if _SPACED.fullmatch(cell) else cell
        if _GROUPED.fullmatch(cell):
            mark = re.sub(r"[^.,]", "", cell)
            # One mark before three digits is a decimal mark, unless the column counts steps.
            if len(mark) > 1 or (name in STEP_KEYS and (mark == "," or self.delimiter != ",")):
                cell = cell.replace(mark[0], "")
        return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell


def parse_header(line: str, corrections: Corrections = NO_CORRECTIONS) -> Header | None:
    """Parses a line as a header, if it names a step, an epoch, a loss or a given role."""
    delimiter = max(",;\t|", key=line.count)
    names = Header((), delimiter).split(line.lstrip("#\ufeff "))
    if len(names) < 2 or any(number(name) is not None or "{" in name for name in names):
        return None
    if any(name.lower() in AXIS_KEYS and name not in AXIS_KEYS for name in names):
        names = [name.lower() for name in names]
    has_axis = not AXIS_KEYS.isdisjoint(names)
    has_loss = any(metrics.is_loss(name) and " " not in name for name in names)
    has_role = any(metric in names for _, metric in corrections.roles)
    is_header = has_axis or has_loss or has_role
    return Header(tuple(names), delimiter, corrections) if is_header else None


class RowJoiner:
    """Joins the lines of a row whose quoted cell runs over several of them.

    A whole row inside an open quote shows that the earlier row was torn, and that row is skipped.
    """

    def __init__(self, header: Header) -> None:
        self.header = header
        self.open_lines: list[str] = []
        self._opened_at = 0

    def fork(self) -> RowJoiner:
        twin = RowJoiner(self.header)
        twin.open_lines = list(self.open_lines)
        twin._opened_at = self._opened_at
        return twin

    def rows(
        self, lines: Iterable[bytes], first_number: int, skip: Callable[[str], None]
    ) -> Iterator[tuple[int, str]]:
        """Yields the number of each row's first line, and the row's text."""
        for position, raw in enumerate(lines, first_number):
            if b"\0" in raw:
                skip(f"line {position} is damaged")
            text = decode(raw.rpartition(b"\0")[2])
            if self.open_lines and self.header.is_full_row(text):
                skip(f"line {self._opened_at} opens a quote that is never closed")
                self.open_lines = []
            if self.open_lines:
                self.open_lines.append(text)
                if not self.header.ends_in_quotes(f'"{text}'):
                    joined = "\n".join(self.open_lines)
                    self.open_lines = []
                    yield self._opened_at, joined
            elif self.header.ends_in_quotes(text):
                self.open_lines = [text]
                self._opened_at = position
            else:
                yield position, text


_NUMERIC = b"0123456789.,-+eE\n"
_AS_SPACES = bytes.maketrans(b",\n", b"  ")
_NEVER_NUMBERS = TEXT_KEYS.union(RUN_KEYS)


def numeric_table(header: Header, block: bytes) -> Table | None:
    """Parses rows of plain numbers and blanks with orjson. Returns None for other rows."""
    if header.delimiter != "," or block.translate(None, _NUMERIC):
        return None
    if not _NEVER_NUMBERS.isdisjoint(header.names):
        return None
    width = len(header.names)
    marks = block.translate(None, _NUMERIC.translate(None, b",\n"))
    if marks != (b"," * (width - 1) + b"\n") * (len(marks) // width):
        return None
    height = len(marks) // width
    flat = block.replace(b"\n", b",")
    if b",," in flat or flat.startswith(b","):
        return _sparse_table(header.names, block, height)
    if (values := floats_in(bytearray(b"[" + flat[:-1] + b"]"))) is None:
        return None
    rows, columns = np.arange(height), zip(header.names, values.reshape(-1, width).T, strict=True)
    return Table(height, {name: Cells(rows, column) for name, column in columns if name})


def _sparse_table(names: Sequence[str], block: bytes, height: int) -> Table | None:
    """Parses a block with blank cells, by making a list of only the filled ones."""
    text = bytearray(b" " + block.translate(_AS_SPACES))
    raw = np.frombuffer(text, np.uint8)
    is_gap = raw == ord(" ")
    starts, ends = np.flatnonzero(is_gap[1:] != is_gap[:-1]).reshape(-1, 2).T
    raw[ends[:-1] + 1], raw[0], raw[-1] = ord(","), ord("["), ord("]")
    if (values := floats_in(text)) is None:
        return None
    # A cell's number is that of the separators before it.
    rows, columns = np.divmod(ends - (ends - starts).cumsum(), len(names))
    is_row = np.bincount(rows, minlength=height) > 1
    kept = np.flatnonzero(is_row[rows])
    kept = kept[columns[kept].astype(np.uint16).argsort(kind="stable")]
    rows, values = (is_row.cumsum() - 1)[rows[kept]], values[kept]
    bounds = pairwise(columns[kept].searchsorted(np.arange(len(names) + 1)).tolist())
    found = {
        name: Cells(rows[low:high], values[low:high])
        for name, (low, high) in zip(names, bounds, strict=True)
        if name and high > low
    }
    return Table(int(is_row.sum()), found)


_TITLE_LINES = 10
_LONG_SAMPLE = 1024 * 1024
_WORDS_EXPECTED = LABEL_KEYS.union(PHASE_KEYS)


class CsvReader(LineReader):
    """Reads a CSV file, whose header may follow a few lines of title."""

    format = "csv"
    label = "CSV"
    _hints: SplitHints

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        lines = sample.lines_within(_LONG_SAMPLE) if sample.path.suffix == ".csv" else sample.lines
        corrections = sample.dialects.corrections
        for index, line in enumerate(islice(lines, _TITLE_LINES)):
            if header := parse_header(line.decode(errors="replace"), corrections):
                body = islice(sample.lines_within(_LONG_SAMPLE), index + 1, None)
                texts = RowJoiner(header).rows(body, 0, lambda reason: None)
                rows = (row for _, text in texts if len(row := header.split(text)) > 1)
                return holds_training(map(header.record, rows), corrections, sample.named)
        return False

    def begin(self, again: bool) -> None:
        self._hints = self._hints if again else SplitHints()
        self._splitter = TableSplitter(self.dialects, self._hints)
        self._joiner: RowJoiner | None = None

    def feed(self, block: bytes, count: int) -> None:
        line = self.lines_read
        while self._joiner is None and block:
            first, _, block = block.partition(b"\n")
            header = parse_header(decode(first), self.dialects.corrections)
            line = line + 1
            if header and len(header.names) > MAX_METRICS + len(STEP_KEYS):
                raise too_many_metrics()
            self._joiner = RowJoiner(header) if header else None
        if (joiner := self._joiner) and block:
            table = None if joiner.open_lines else numeric_table(joiner.header, block)
            lines = () if table else block.split(b"\n")[:-1]
            self._splitter.add(table or _any_table(joiner, lines, line + 1, self._splitter.skips))

    def result(self, rest: bytes) -> Sequence[Log]:
        self.label = f"{self._splitter.label} CSV".lstrip()
        logs = self._splitter.logs(Traits())
        if not (self._joiner and (rest := rest.strip(b"\0\r"))):
            return logs
        header = self._joiner.header
        if not self._joiner.open_lines and len(header.split(decode(rest))) != len(header.names):
            return logs
        # The last line counts, but it may yet grow, so it goes into a copy.
        trial = self._splitter.fork()
        row = _any_table(self._joiner.fork(), [rest], self.lines_read + 1, trial.skips)
        if not fits_the_reading(lambda: trial.add(row)):
            return logs
        tried = trial.logs(Traits())
        pairs = zip(logs, tried, strict=False)
        went_back = any(new.curves.last_step < old.curves.last_step for old, new in pairs)
        return logs if went_back else tried


def _any_table(joiner: RowJoiner, lines: Iterable[bytes], first_number: int, skips: Skips) -> Table:
    """Reads lines one by one, and counts in `skips` whatever has to be left out."""
    records = []
    for line, text in joiner.rows(lines, first_number, skips.add):
        header = joiner.header
        row = header.split(text)
        record = header.record(row)
        words = {n: c for n, c in record.items() if number(c) is None and not measured(n, c)}
        index = {} if header.names[0] or row[0].isdigit() else {"": row[0]}
        if len(words) == len(record) and (again := parse_header(text, header.corrections)):
            joiner.header = again
        elif any(row[len(header.names) :]):
            cause = "a decimal comma, or two lines run together"
            skips.add(f"line {line} has more cells than the header: {cause}")
        elif len(record) < 2 or len(words) == len(record):
            is_empty = len(row) == len(header.names) and all(map(_is_missing, words.values()))
            if record and not is_empty:
                skips.add(f"line {line} is not a row of the table")
        elif (words or index) and (summary := summary_in(record | index)):
            skips.add(f"line {line} {summary}", topic="summaries")
        else:
            for name, cell in words.items():
                if name not in _WORDS_EXPECTED and not _is_missing(record.pop(name)):
                    skips.add(_no_number(line, name, cell), topic=name)
            records.append(record)
    return tabulate(records)


def _is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def _no_number(line: int, name: str, cell: str) -> str:
    """Describes a bad cell. Only a metric's is quoted, since any other may be a secret."""
    what = repr(cell[:20]) if metrics.is_training_metric(name) else "text"
    return f"line {line} has {what} for {name}, not a number"
