"""CSV with a step or an epoch column, however it was saved."""

from __future__ import annotations

import contextlib
import csv
import re
import unicodedata
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson

from trainwatch._formats.io.appending import LineReader
from trainwatch._formats.io.content import MAX_RECORD, decode
from trainwatch._formats.io.reader import SAMPLE, RereadError, Sample
from trainwatch._formats.tables.cells import STEP_KEYS, Table, number, tabulate
from trainwatch._formats.tables.sniffing import AXIS_KEYS, DATASET_KEYS, is_log_record
from trainwatch._formats.tables.writer import ParseHints, TableWriter
from trainwatch._model import metrics
from trainwatch._model.log import MAX_METRICS, Cells, Log, too_many_metrics

_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}((,\d{3})+(\.\d+)?|(\.\d{3})+(,\d+)?)")
_SPACED = re.compile(r"[-+]?\d{1,3}([ ']\d{3})+([.,]\d+)?")
_MISSING = ("na", "n/a", "none", "null", "-", "--")
_NUMERIC = b"0123456789.,-+eE\n"
_NAMING = ("metric", "tag", "name", "key")
_TITLE_LINES = 10
csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))


class Header(NamedTuple):
    names: tuple[str, ...]
    delimiter: str

    def split(self, line: str) -> list[str]:
        if '"' in line:
            with contextlib.suppress(csv.Error):
                row = next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
                return [cell.strip() for cell in row]
        return [cell.strip() for cell in line.split(self.delimiter)]

    def record(self, row: list[str]) -> dict[str, str]:
        cells = zip(self.names, row, strict=False)
        record = {name: self._plain(name, cell) for name, cell in cells if name and cell}
        # In the long form, each row names its one metric.
        if "value" in record and (key := next((k for k in _NAMING if k in record), None)):
            metric, value = record.pop(key), record.pop("value")
            record.setdefault(metric, value)
        return record

    def _plain(self, name: str, cell: str) -> str:
        cell = (
            cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
        )
        cell = re.sub("[ ']", "", cell) if _SPACED.fullmatch(cell) else cell
        if _GROUPED.fullmatch(cell):
            mark = re.sub(r"[^.,]", "", cell)
            # One mark before three digits is a decimal mark, unless the column counts steps.
            if len(mark) > 1 or (name in STEP_KEYS and (mark == "," or self.delimiter != ",")):
                cell = cell.replace(mark[0], "")
        return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell


def parse_header(line: str) -> Header | None:
    delimiter = max(",;\t|", key=line.count)
    names = Header((), delimiter).split(line.lstrip("#\ufeff "))
    if len(names) < 2 or any(number(name) is not None or "{" in name for name in names):
        return None
    if any(name.lower() in AXIS_KEYS and name not in AXIS_KEYS for name in names):
        names = [name.lower() for name in names]
    has_axis = not AXIS_KEYS.isdisjoint(names)
    has_loss = any(metrics.kind(n) <= metrics.Kind.EVAL_LOSS and " " not in n for n in names)
    return Header(tuple(names), delimiter) if has_axis or has_loss else None


class CsvReader(LineReader):
    format = "csv"
    label = "CSV"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._hints = ParseHints()
        self._writer = TableWriter(self._hints)
        self._header: Header | None = None

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        lines = sample.lines
        if len(lines) <= 2 and len(sample.head) == SAMPLE and sample.path.suffix == ".csv":
            lines = sample.content.read(0, 64 * SAMPLE).splitlines()
        for index, line in enumerate(lines[:_TITLE_LINES]):
            header = parse_header(decode(line))
            if header and DATASET_KEYS.isdisjoint(header.names):
                rows = (header.split(decode(row)) for row in lines[index + 1 : index + 20])
                return any(is_log_record(header.record(row)) for row in rows if len(row) > 1)
        return False

    def begin(self, again: bool) -> None:
        self._hints = self._hints if again else ParseHints()
        self._writer, self._header = TableWriter(self._hints), None

    def feed(self, block: bytes, count: int) -> None:
        line = self.lines_read
        while self._header is None and block:
            first, _, block = block.partition(b"\n")
            self._header, line = parse_header(decode(first)), line + 1
            if self._header and len(self._header.names) > MAX_METRICS + len(STEP_KEYS):
                raise too_many_metrics()
        if self._header and block:
            table = numeric_table(self._header, block)
            self._writer.add(table or self._any_table(self._header, block, line))

    def _any_table(self, header: Header, block: bytes, line: int) -> Table:
        records, log = [], self._writer.log
        for position, raw in enumerate(block.split(b"\n"), line + 1):
            if b"\0" in raw:
                log.skip(f"line {position} is damaged")
            text = decode(raw.rpartition(b"\0")[2])
            row = header.split(text)
            if any(row[len(header.names) :]) and not parse_header(text):
                cause = "a decimal comma, or two lines run together"
                log.skip(f"line {position} has more cells than the header: {cause}")
                continue
            record = header.record(row)
            if len(record) > 1 and any(number(cell) is not None for cell in record.values()):
                records.append(record)
                if name := next(filter(partial(_is_spoilt, record), record), None):
                    log.skip(f"line {position} has {record[name][:20]!r} for {name}, not a number")
            elif again := parse_header(text):
                self._header = header = again
            elif record and len(row) < len(header.names):
                log.skip(f"line {position} is not a row of the table")
        return tabulate(records)

    def result(self, rest: bytes) -> Log:
        if self._hints.dialect and self._hints.dialect.label:
            self.label = f"{self._hints.dialect.label} CSV"
        log, header = self._writer.log, self._header
        row = header.split(decode(rest.strip(b"\0\r"))) if header and rest else []
        if not header or len(row) != len(header.names):
            return log
        # The last line counts, but it may yet grow, so it goes into a copy.
        trial = self._writer.fork()
        try:
            trial.add(tabulate([header.record(row)]))
        except RereadError:
            return log
        return trial.log if trial.log.frontier >= log.frontier else log


def _is_spoilt(record: dict[str, str], name: str) -> bool:
    cell = record[name]
    if metrics.kind(name) > metrics.Kind.EVAL_LOSS or number(cell) is not None:
        return False
    return cell.lower() not in _MISSING and not cell.startswith("[")


def numeric_table(header: Header, block: bytes) -> Table | None:
    """The fast way, for full rows of plain numbers and blanks: let orjson parse them."""
    if header.delimiter != "," or block.translate(None, _NUMERIC):
        return None
    width = len(header.names)
    marks = block.translate(None, _NUMERIC.translate(None, b",\n"))
    if marks != (b"," * (width - 1) + b"\n") * (len(marks) // width):
        return None
    flat = b"," + block.replace(b"\n", b",")
    if sparse := b",," in flat:
        flat = flat.replace(b",,", b",null,").replace(b",,", b",null,")
    try:
        grid = np.array(orjson.loads(b"[" + flat[1:-1] + b"]"), np.float64).reshape(-1, width)
    except orjson.JSONDecodeError:
        return None
    grid = grid[np.count_nonzero(grid == grid, axis=1) > 1] if sparse else grid
    columns = {}
    for name, values in zip(header.names, grid.T, strict=True):
        rows = np.flatnonzero(values == values)
        if name and len(rows):
            columns[name] = Cells(rows, values[rows])
    return Table(len(grid), columns)
