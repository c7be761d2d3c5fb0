"""The syntax of a CSV file: its header, its rows, and the fast path for rows of plain numbers."""

from __future__ import annotations

import contextlib
import copy
import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trainwatch._formats.column_names import is_axis, is_counter, usual_name
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.fields import (
    WRAPPED,
    measured,
    number,
    with_its_metric_named,
)
from trainwatch._formats.io.content import MAX_RECORD, decode
from trainwatch._formats.records import (
    AXIS_KEYS,
    INDEX,
    RUN_KEYS,
    TEXT_KEYS,
    Table,
)
from trainwatch._formats.tables import chart_exports
from trainwatch._formats.tables.json_bulk import floats_in
from trainwatch._formats.tables.notation import Notation
from trainwatch._model import metrics
from trainwatch._model.curves import Cells

_LONGEST_TITLE = 4
_LOSS = (("loss",), ("losses",))
# The limit is the whole process's, which is one reason why `load` reads in a process of its own.
csv.field_size_limit(MAX_RECORD)


class Header(NamedTuple):
    """A file's column names and delimiter, with which its rows are split and read."""

    names: tuple[str, ...]
    delimiter: str
    # Its columns give away the framework or the site that wrote it, so it is surely a log's.
    is_known: bool = False
    is_wandb_chart: bool = False
    # The run, if it is the download of a chart from TensorBoard and its name says so.
    chart_run: str | None = None

    @property
    def fewest_cells(self) -> int:
        """A count with nothing beside it is no row, unless the table has only one column."""
        return min(len(self.names), 2)

    @property
    def has_index(self) -> bool:
        return self.names[0] in ("", INDEX)

    def is_too_bare(self, record: Collection[str], width: int) -> bool:
        """Whether a row has too few filled cells. One is enough if it is an evaluation."""
        is_evaluation = width == len(self.names) and any(map(metrics.is_evaluation, record))
        return len(record) < self.fewest_cells and not is_evaluation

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
        record = self.record(row, Notation()) if len(row) == len(self.names) else {}
        counts = list(filter(is_axis, self.names)) or self.names
        return any(measured(name, record.get(name)) for name in counts)

    def record(self, row: list[str], notation: Notation) -> dict[str, str]:
        """Returns the cells that are not empty, by name and in plain notation."""
        record = {
            name: cell if name in RUN_KEYS else notation.plain(name, cell, self.delimiter)
            for name, cell in zip(self.names, row, strict=False)
            if name and cell
        }
        return dict(with_its_metric_named(record)) if "value" in record else record

    def _cells(self, text: str) -> list[str]:
        if '"' in text:
            with contextlib.suppress(csv.Error):
                return next(csv.reader([text], delimiter=self.delimiter, skipinitialspace=True))
        return text.rstrip("\n").split(self.delimiter)


def parse_header(line: str, dialects: Dialects, path: str) -> Header | None:
    """Parses a line as a header, if it names a counter, a loss or a given role."""
    delimiter = max(",;\t|", key=line.count)
    names = Header((), delimiter).split(line.lstrip("#\ufeff "))
    if len(names) < 2:
        return Header(tuple(names), delimiter) if _is_bare_loss(names[0], path) else None
    words = [name for name in names if number(name) is None]
    # A column may be called by a number, such as a threshold, if its header is plainly one.
    is_plain = words[:3] == names[:3] and is_axis(names[0]) and any(map(metrics.is_loss, words))
    if "{" in line or (len(words) < len(names) and not is_plain):
        return None
    if chart_exports.is_wandb_chart(names):
        return Header(chart_exports.wandb_columns(names), delimiter, True, is_wandb_chart=True)
    if chart_exports.is_tensorboard_chart(names):
        chart = chart_exports.chart_name(path)
        return Header(chart.columns, delimiter, True, chart_run=chart.run)
    given = {metric for _, metric in dialects.corrections.roles}
    if any(name.lower() in AXIS_KEYS and name not in AXIS_KEYS for name in names):
        names = [name if name in given else _in_lower_case(name) for name in names]
    names = _told_apart([name if name in given else usual_name(name) for name in names])
    if dialect := dialects.table_with(names):
        kept = ("" if dialect.drops(name) and name not in dialect.marks else name for name in names)
        return Header(tuple(kept), delimiter, is_known=True)
    losses = [name for name in names if metrics.is_loss(name)]
    # A sentence may have a comma and the word `loss` too.
    is_terse = all(len(name.split()) <= _LONGEST_TITLE for name in names)
    has_metrics = is_terse and sum(map(metrics.is_training_metric, names)) > 1
    has_loss = has_metrics or any(" " not in name for name in losses)
    is_header = any(map(is_counter, names)) or has_loss or not given.isdisjoint(names)
    if not names[0] and not any(map(is_counter, names)):
        names[0] = INDEX
    return Header(tuple(names), delimiter) if is_header else None


def _told_apart(names: list[str]) -> list[str]:
    """Numbers each further column of one metric, as `loss_2`, so that none hides another."""
    seen, numbered = Counter[str](), []
    for name in names:
        seen[name] += 1
        is_again = seen[name] > 1 and (metrics.is_loss(name) or metrics.direction(name))
        numbered.append(f"{name}_{seen[name]}" if is_again else name)
    return numbered


def _is_bare_loss(name: str, path: str) -> bool:
    """Whether this line heads a table that has only a column of losses."""
    is_a_name = re.fullmatch(r"[\w/]+( \w+)?", name) and metrics.words_of(name)[-1:] in _LOSS
    return bool(is_a_name) and path.endswith(".csv")


def _in_lower_case(name: str) -> str:
    """Only its capitals part the words of a name such as `ValLoss`, so that one keeps them."""
    return name.lower() if metrics.words_of(name.lower()) == metrics.words_of(name) else name


class RowJoiner:
    """Joins the lines of a row whose quoted cell runs over several of them.

    A whole row inside an open quote shows that the earlier row was torn, and that row is skipped.
    """

    def __init__(self, header: Header) -> None:
        self.header = header
        self.open_lines: list[str] = []
        # The last line was a header; or the rows are those of a table that is no log.
        self.is_under_a_header = self.is_elsewhere = False
        self._opened_at = 0

    def fork(self) -> RowJoiner:
        twin = copy.copy(self)
        twin.open_lines = list(self.open_lines)
        return twin

    @property
    def is_plain(self) -> bool:
        """Whether the next row needs no knowledge of those before it."""
        return not (self.open_lines or self.is_under_a_header or self.is_elsewhere)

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
    if header.delimiter != "," or len(header.names) == 1 or block.translate(None, _NUMERIC):
        return None
    if not _NEVER_NUMBERS.isdisjoint(header.names):
        return None
    if header.has_index and b"\n," in b"\n" + block:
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
    is_row[rows[np.array(list(map(metrics.is_evaluation, names)))[columns]]] = True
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
