"""Reads a training history from one JSON document, at its top or nested within it.

These three shapes all give the same curve:

    [{"epoch": 1, "loss": 0.9}, {"epoch": 2, "loss": 0.8}]
    {"epoch_1": {"loss": 0.9}, "epoch_2": {"loss": 0.8}}
    {"epoch": [1, 2], "loss": [0.9, 0.8]}

A list of records is followed as it grows, by `RecordList`. The other shapes are parsed whole at
each change, with their long lists of numbers as arrays, which take a quarter of the memory.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from trainwatch._formats.dialects import Dialects
from trainwatch._formats.fields import MISSING, Record, measured, tabulate
from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import PIECE, Content
from trainwatch._formats.io.reader import SAMPLE, NotALogError, Reader, Sample
from trainwatch._formats.records import AXIS_KEYS, STEP_KEYS, TEXT_KEYS, Table
from trainwatch._formats.rereading import read_until_settled
from trainwatch._formats.tables.json_bulk import floats_in
from trainwatch._formats.tables.record_list import RecordList, find_list, incomplete
from trainwatch._formats.tables.sniffing import holds_training
from trainwatch._formats.tables.splitting import SplitHints, TableSplitter
from trainwatch._model import metrics
from trainwatch._model.corrections import NO_CORRECTIONS
from trainwatch._model.curves import MAX_METRICS, Cells, too_many_metrics
from trainwatch._model.log import Log
from trainwatch._model.metrics import Kind
from trainwatch._model.traits import Traits

_LONG_LIST = re.compile(rb":\s*(\[[-+.,\s0-9eENaInfityul]{512,}\])")
# Stands for a list that was taken out. Like it, it does no harm inside a string.
_MARK = -1.2345678901234567e-300


class LongList(NamedTuple):
    """A long JSON list of numbers and nulls, kept as arrays."""

    length: int
    # The nulls are left out of these.
    cells: Cells

    def as_list(self) -> list[Any]:
        values = np.full(self.length, None)
        values[self.cells.rows] = self.cells.values
        return list(values)


def document_of(content: Content) -> Any:
    """Parses a document, with a `LongList` for each long list. Raises ValueError if invalid.

    Each such list is cut out and parsed apart. A marker with its index stands in for it meanwhile.
    """
    data = content.whole()
    kept = []
    lists = list[LongList]()
    done = 0
    for found in _LONG_LIST.finditer(data):
        if numbers := _long_list(data, *found.span(1), content):
            kept += [data[done : found.start(1)], f"[{_MARK},{len(lists)}]".encode()]
            lists.append(numbers)
            done = found.end()
    document = jsontext.loads(b"".join([*kept, data[done:]]).rstrip(b"\0"))
    waiting = [document] if lists else []
    while waiting:
        node = waiting.pop()
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(value, list) and len(value) == 2 and value[0] == _MARK:
                node[key] = lists[value[1]]
            elif isinstance(value, dict | list):
                waiting.append(value)
    return document


def _long_list(data: bytes, start: int, end: int, content: Content) -> LongList | None:
    """Parses the list between two offsets in pieces, or returns None if it is not numeric."""
    parts, nulls = [], []
    while start < end - 1:
        cut = comma if (comma := data.find(b",", start + PIECE, end)) >= 0 else end - 1
        text = b"[" + data[start + 1 : cut] + b"]"
        values = floats_in(bytearray(text.replace(b"null", b" 0 ")))
        if values is None or not len(values):
            return None
        is_null = [b"u" in cell for cell in text.split(b",")] if b"u" in text else False
        parts.append(values)
        nulls.append(np.broadcast_to(is_null, len(values)))
        content.reached(start := cut)
    rows = np.flatnonzero(~np.concatenate(nulls))
    return LongList(sum(map(len, parts)), Cells(rows, np.concatenate(parts)[rows]))


# A key's value, or the first in its list: a bare word, or a string's start.
_VALUE = r'([-\w.+]+|"[^"\\]{0,200})'
_COUNT = r"(?i:(epoch|step|iter(?:ation)?)[ _-]?)?(\d{1,15})"
_COUNT_KEY = re.compile(_COUNT)
_KEY = r'"([^"\\]{1,200})"\s*:\s*'
_COLUMN = re.compile(_KEY + r'(?:\[|\{\s*"(?:[a-zA-Z]{4,9}[ _-]?)?\d+"\s*:)\s*' + _VALUE)
_FIELD = re.compile(_KEY + _VALUE)
_RECORDS = re.compile(rb"^\s*(?:\{[^\[]*)?\[(?=\s*\{)")
_FIRST_RECORD = re.compile(r'\[\s*\{|"' + _COUNT + r'"\s*:\s*\{')
_DEEPEST = 3
_ROWS_AT_ONCE = 50_000
_NOT_A_HISTORY = re.compile(r"(?i)score|result|pred|eval|sample|example")


class JsonHistoryReader(Reader):
    """Finds every history in a document, and joins them into one log for each run."""

    format = "json_history"
    label = "JSON history"

    def __init__(self, path: str, root: str, dialects: Dialects) -> None:
        super().__init__(path, root, dialects)
        self._records = RecordList(SplitHints, lambda hints: TableSplitter(dialects, hints))

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        head = sample.head.lstrip().decode(errors="replace")
        if not re.match(r'\{\s*"|\[\s*\{', head) or sample.path.name.endswith("_results.json"):
            return False
        if len(sample.lines) > 1 and jsontext.parse_object(sample.lines[0]) is not None:
            return False
        columns = _numeric(_COLUMN.findall(head))
        if any(map(_is_measured, columns)) or (columns and head.count('"') < 20 < len(head) // 500):
            return any(
                _is_measured(n) or n in AXIS_KEYS or metrics.is_training_metric(n) for n in columns
            )
        if (start := _FIRST_RECORD.search(head)) is None:
            return False
        fields = _FIELD.findall(head, start.start())
        names = {name for name, value in fields if value not in ("true", "false")}
        numeric = _numeric(fields)
        placed = start[2] or not AXIS_KEYS.isdisjoint(numeric) or names == numeric
        if start[2] and not start[1] and not sample.named:
            return _are_epochs(head, numeric, sample.path.name)
        if not TEXT_KEYS.isdisjoint(names) and not sample.named:
            # Text is a dataset's unless a loss moves on beside it.
            ending = sample.content.ending(SAMPLE).decode(errors="replace")
            places = {field for field in fields + _FIELD.findall(ending) if field[0] in AXIS_KEYS}
            moves_on = start[2] or len(places) > len(AXIS_KEYS & names)
            return bool(moves_on) and any(map(metrics.is_loss, numeric))
        return bool(placed) and any(map(_is_measured, numeric))

    def read(self, content: Content) -> Sequence[Log]:
        content = content.text
        start = find_list(content, _RECORDS) if _RECORDS.match(content.read(0, 4096)) else None
        if start is not None:
            around = self._records.read(content, start)
            logs = self._records.rows.logs(Traits())
            if any(log.series for log in logs) and not any(_histories(around)):
                return logs
        try:
            document = document_of(content)
        except ValueError:
            raise incomplete() from None
        by_run: dict[str | None, Log] = {}
        for key, table in _histories(document):
            for log in self._logs_of(table, content):
                by_run[log.run_id] = _joined(by_run.get(log.run_id), log, key)
        if not any(log.series for log in by_run.values()):
            raise NotALogError("holds no training history")
        return list(by_run.values())

    def _logs_of(self, table: Table, content: Content) -> list[Log]:
        hints = SplitHints()

        def read() -> list[Log]:
            splitter = TableSplitter(self.dialects, hints)
            for start in range(0, max(table.height, 1), _ROWS_AT_ONCE):
                part = table.part(start, min(start + _ROWS_AT_ONCE, table.height))
                dropped = () if start else table.dropped
                splitter.add(part._replace(texts=table.texts, dropped=dropped))
                content.reached(content.size)
            return splitter.logs(Traits())

        return read_until_settled(read)


def _are_epochs(head: str, names: set[str], file_name: str) -> bool:
    """Whether keys that are bare numbers count epochs, and not classes, examples or seeds."""
    counts = sorted({int(found[2]) for found in _FIRST_RECORD.finditer(head) if found[2]})
    gaps = {
        later - earlier for earlier, later in pairwise(counts[:-1] if len(counts) > 4 else counts)
    }
    losses = [name for name in names if metrics.is_loss(name)]
    called_so = len(losses) > 1 or not _NOT_A_HISTORY.search(file_name)
    return bool(losses) and len(gaps) <= 1 and called_so


def _numeric(fields: Iterable[tuple[str, str]]) -> set[str]:
    """Returns the names of the fields that hold a number, or a word for a missing one."""
    pairs = ((name, value.lstrip('"')) for name, value in set(fields))
    return {name for name, text in pairs if measured(name, text) or text.lower() in MISSING[1:]}


def _is_measured(name: str) -> bool:
    """Whether a name is that of a loss or a score."""
    return metrics.is_training_metric(name) and metrics.kind(name) <= Kind.TASK


def _histories(node: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, Table]]:
    """Yields each history in a document, with the key that it is under."""
    if isinstance(node, dict) and (keyed := _by_count(node)):
        node = [dict([count]) | entry for count, entry in keyed if isinstance(entry, dict)] or node
    if isinstance(node, list):
        records: list[Record] = [entry for entry in node if isinstance(entry, dict)]
        if holds_training(records, NO_CORRECTIONS):
            yield key, tabulate(records)
    elif isinstance(node, dict) and depth <= _DEEPEST:
        columns = {name: found for name, value in node.items() if (found := _column(name, value))}
        longest = max((column.length for column in columns.values()), default=0)
        # Beside longer columns, a list of one value is a total.
        columns = {n: c for n, c in columns.items() if c.length > 1 or longest == 1}
        if any(map(_is_measured, columns)):
            yield from ((key, table) for table in _as_tables(columns))
        for name, value in node.items():
            if name not in columns:
                yield from _histories(value, name, depth + 1)


def _by_count(node: dict[str, Any]) -> list[tuple[tuple[str, int], Any]]:
    """Returns a dict's values in the order of their epochs or steps, if most keys are such."""
    keyed = [(found, node[key]) for key in node if (found := _COUNT_KEY.fullmatch(key))]
    keyed.sort(key=lambda entry: int(entry[0][2]))
    # Bare keys that skip numbers are steps.
    bare = "step" if len(keyed) > 1 and int(keyed[1][0][2]) - int(keyed[0][0][2]) > 1 else "epoch"
    return [
        (("epoch" if (found[1] or bare).lower() == "epoch" else "step", int(found[2])), value)
        for found, value in (keyed if 2 * len(keyed) > len(node) else [])
    ]


class _Column(NamedTuple):
    """One metric's values, in a history that is stored by column."""

    values: list[Any] | LongList
    # Its epochs or steps, if its keys give them.
    counts: tuple[tuple[str, int], ...] = ()

    @property
    def length(self) -> int:
        return self.values.length if isinstance(self.values, LongList) else len(self.values)


def _column(name: str, value: Any) -> _Column | None:
    """Returns a value as a column, if it is a flat list of numbers or a dict of them by count."""
    if isinstance(value, LongList):
        return _Column(value) if len(value.cells.rows) else None
    counts: tuple[tuple[str, int], ...] = ()
    if isinstance(value, dict) and len(keyed := _by_count(value)) == len(value):
        # pandas numbers its rows from 0, which says nothing.
        if value.keys() != set(map(str, range(len(value)))):
            counts = tuple(count for count, _ in keyed)
        value = [item for _, item in keyed]
    flat = isinstance(value, list) and not any(
        isinstance(item, dict | list | LongList) for item in value
    )
    return _Column(value, counts) if flat and any(measured(name, item) for item in value) else None


def _as_tables(columns: dict[str, _Column]) -> Iterator[Table]:
    """Yields a table for each set of columns that have the same length and the same keys."""
    if len(columns) > MAX_METRICS + len(STEP_KEYS):
        raise too_many_metrics()
    shapes: dict[tuple[int, tuple[tuple[str, int], ...]], dict[str, list[Any] | LongList]] = {}
    for name, column in columns.items():
        shapes.setdefault((column.length, column.counts), {})[name] = column.values
    for (length, counts), alike in sorted(shapes.items(), key=lambda shape: -shape[0][0]):
        arrays = {n: values.cells for n, values in alike.items() if isinstance(values, LongList)}
        if len(arrays) == len(alike):
            yield Table(length, arrays)
            continue
        lists = (v.as_list() if isinstance(v, LongList) else v for v in alike.values())
        rows = [dict(zip(alike, row, strict=True)) for row in zip(*lists, strict=True)]
        for row, (unit, count) in zip(rows, counts, strict=False):
            row.setdefault(unit, count)
        yield tabulate(rows)


def _joined(earlier_log: Log | None, log: Log, key: str) -> Log:
    """Adds a log's curves to an earlier log's. `key` is prefixed to names that need it."""
    series = dict(earlier_log.series) if earlier_log else {}
    for name, curve in log.series.items():
        unnamed = metrics.is_evaluation(key) and not metrics.is_evaluation(name)
        if name != "epoch" and (unnamed or name in series):
            curve = dataclasses.replace(curve, name=f"{key}/{name}")
        series.setdefault(curve.name, curve)
    base = earlier_log or log
    last_step = max(base.curves.last_step, log.curves.last_step)
    return dataclasses.replace(
        base,
        curves=base.curves._replace(series=series, last_step=last_step),
        problems=tuple(dict.fromkeys((*base.problems, *log.problems))),
    )
