"""Lines of a CSV file to its header and its records, however it was saved."""

from __future__ import annotations

import contextlib
import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from trainwatch._formats.io.content import MAX_RECORD, decode
from trainwatch._formats.tables.columns import AXIS_KEYS, RUN_KEYS, STEP_KEYS
from trainwatch._formats.tables.values import WRAPPED, measured, number
from trainwatch._model import metrics
from trainwatch._model.corrections import NO_CORRECTIONS, Corrections

_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}((,\d{3})+(\.\d+)?|(\.\d{3})+(,\d+)?)")
_SPACED = re.compile(r"[-+]?\d{1,3}([ ']\d{3})+([.,]\d+)?")
_UNIT = re.compile(r"(?<=\d) ?(?:[^\W\d_]|[%°/]){1,16}$")
_NAMING = ("metric", "tag", "name", "key")
# The limit is the whole process's, which is one reason why `load` reads in a process of its own.
csv.field_size_limit(MAX_RECORD)


class Header(NamedTuple):
    names: tuple[str, ...]
    delimiter: str
    # What it was recognised with, and so what a repeat of it is.
    corrections: Corrections = NO_CORRECTIONS

    def split(self, line: str) -> list[str]:
        # A tensor that was printed into the row brings commas of its own.
        line = WRAPPED.sub(r"\1", line) if "(" in line else line
        return [cell.strip() for cell in self._cells(line)]

    def ends_in_quotes(self, text: str) -> bool:
        return '"' in text and self._cells(f"{text}\n")[-1].endswith("\n")

    def is_full_row(self, line: str) -> bool:
        row = self.split(line)
        record = self.record(row) if len(row) == len(self.names) else {}
        counts = [name for name in self.names if name in AXIS_KEYS] or self.names
        return any(measured(name, record.get(name)) for name in counts)

    def record(self, row: list[str]) -> dict[str, str]:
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
    """A quoted cell may run over several lines. A whole row inside it shows that it was torn."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.open_lines: list[str] = []
        self._opened_at = 0

    def fork(self) -> RowJoiner:
        twin = RowJoiner(self.header)
        twin.open_lines, twin._opened_at = list(self.open_lines), self._opened_at
        return twin

    def rows(
        self, lines: Iterable[bytes], first_number: int, skip: Callable[[str], None]
    ) -> Iterator[tuple[int, str]]:
        """The text of each row, with the number of its first line."""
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
                    joined, self.open_lines = "\n".join(self.open_lines), []
                    yield self._opened_at, joined
            elif self.header.ends_in_quotes(text):
                self.open_lines, self._opened_at = [text], position
            else:
                yield position, text
