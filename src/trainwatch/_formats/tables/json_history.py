"""JSON histories: lists of records or columns of values, at the top or under a key."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import Content, decode
from trainwatch._formats.io.reader import NotALogError, Reader, Sample
from trainwatch._formats.tables.cells import Record, number, tabulate
from trainwatch._formats.tables.record_list import RecordList, find_list, incomplete
from trainwatch._formats.tables.sniffing import AXIS_KEYS, DATASET_KEYS, is_log_record
from trainwatch._formats.tables.writer import ParseHints, TableWriter
from trainwatch._model import metrics
from trainwatch._model.log import Log
from trainwatch._model.metrics import Kind

_NUMBER = rb'"?(?:-?\d|NaN|-?Infinity|null|[nN]/?[aA])'
_COLUMN = re.compile(rb'"([^"\\]{1,200})"\s*:\s*(?:\[|\{\s*"\d+"\s*:)\s*' + _NUMBER)
_FIELD = re.compile(rb'"([^"\\]{1,200})"\s*:\s*(?:(' + _NUMBER + rb')|")')
_RECORDS = re.compile(rb"^\s*(?:\{[^\[]*)?\[(?=\s*\{)")
_DEEPEST = 3


class JsonHistoryReader(Reader):
    format = "json_history"
    label = "JSON history"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._records = RecordList(None)

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        head = sample.head.lstrip()
        if not re.match(rb'\{\s*"|\[\s*\{', head) or sample.path.name.endswith("_results.json"):
            return False
        if len(sample.lines) > 1 and jsontext.parse_object(sample.lines[0]) is not None:
            return False
        columns = [decode(name) for name in _COLUMN.findall(head)]
        if any(map(_is_measured, columns)) or (
            columns and head.count(b'"') < 20 < len(head) // 500
        ):
            return any(_is_measured(n) or n in AXIS_KEYS or metrics.is_telling(n) for n in columns)
        start = re.search(rb"\[\s*\{", head)
        fields = _FIELD.findall(head, start.start()) if start else []
        names = {decode(name) for name, _ in fields}
        numeric = {decode(name) for name, value in fields if value}
        placed = not AXIS_KEYS.isdisjoint(numeric) or names == numeric
        return placed and DATASET_KEYS.isdisjoint(names) and any(map(_is_measured, numeric))

    def read(self, content: Content) -> None:
        start = find_list(content, _RECORDS) if _RECORDS.match(content.read(0, 4096)) else None
        if start is not None:
            around = self._records.read(content, start)
            if self._records.log.names and not any(_histories(around)):
                self.log = self._records.log
                return
        try:
            document = jsontext.loads(content.whole().rstrip(b"\0"))
        except ValueError:
            raise incomplete() from None
        self.log = _merged(list(_histories(document)))


def _is_measured(name: str) -> bool:
    return metrics.is_telling(name) and metrics.kind(name) <= Kind.TASK


def _histories(node: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, list[Record]]]:
    """Each history in a document as records, with the key that it is under."""
    if isinstance(node, list):
        records: list[Record] = [entry for entry in node if isinstance(entry, dict)]
        if any(map(is_log_record, records[:20])):
            yield key, records
    elif isinstance(node, dict) and depth <= _DEEPEST:
        columns = {name: found for name, value in node.items() if (found := _column(value))}
        longest = max(map(len, columns.values()), default=0)
        # Beside longer columns, a list of one value is a total.
        columns = {n: column for n, column in columns.items() if len(column) > 1 or longest == 1}
        if any(map(_is_measured, columns)):
            for length in sorted({len(column) for column in columns.values()}, reverse=True):
                alike = {n: column for n, column in columns.items() if len(column) == length}
                rows = zip(*alike.values(), strict=True)
                yield key, [dict(zip(alike, row, strict=True)) for row in rows]
        for name, value in node.items():
            if name not in columns:
                yield from _histories(value, name, depth + 1)


def _column(value: Any) -> list[Any]:
    if isinstance(value, dict) and all(key.isdecimal() and len(key) < 16 for key in value):
        value = [value[key] for key in sorted(value, key=int)]  # as pandas saves it
    flat = isinstance(value, list) and not any(isinstance(item, dict | list) for item in value)
    return value if flat and any(number(item) is not None for item in value) else []


def _merged(histories: list[tuple[str, list[Record]]]) -> Log:
    merged: Log | None = None
    for key, records in histories:
        writer = TableWriter(ParseHints())
        writer.add(tabulate(records))
        columns, writer.log.columns = writer.log.columns, {}
        merged = merged or writer.log
        for name, column in columns.items():
            unnamed = metrics.is_evaluation(key) and not metrics.is_evaluation(name)
            if name != "epoch" and name.isprintable() and (unnamed or name in merged.columns):
                column.name = f"{key}/{name}"
            merged.columns.setdefault(column.name, column)
        merged.frontier = max(merged.frontier, writer.log.frontier)
    if merged is None or not merged.names:
        raise NotALogError("holds no training history")
    return merged
