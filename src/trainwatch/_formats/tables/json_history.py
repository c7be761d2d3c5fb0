"""Reads a training history from one JSON document, at its top or nested within it.

`json_shapes.py` lists the shapes that it may have. A list of records is followed as it grows, by
`RecordList`. The other shapes are parsed whole at each change, with their long lists of numbers as
arrays, which take a quarter of the memory.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from trainwatch._formats.column_names import is_axis, is_counter
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.fields import MISSING, measured, tabulate
from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import PIECE, Content
from trainwatch._formats.io.reader import SAMPLE, NotALogError, Reader, Sample
from trainwatch._formats.records import NAMING_KEYS, TEXT_KEYS, Table
from trainwatch._formats.rereading import read_until_settled
from trainwatch._formats.summaries import bests_in
from trainwatch._formats.tables import chart_exports
from trainwatch._formats.tables.json_bulk import floats_in
from trainwatch._formats.tables.json_shapes import (
    COUNT,
    History,
    LongList,
    are_episodes_rewards,
    are_runs,
    are_two_splits,
    by_run,
    histories,
    is_measured,
)
from trainwatch._formats.tables.opening_settings import settings_in
from trainwatch._formats.tables.record_list import RecordList, find_list, first_records, incomplete
from trainwatch._formats.tables.sniffing import are_counted_results
from trainwatch._formats.tables.splitting import SplitHints, TableSplitter
from trainwatch._formats.tables.trial_tables import are_trials
from trainwatch._model import metrics
from trainwatch._model.curves import MAX_RUNS, Cells, UnreadableError
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.log import Log
from trainwatch._model.metrics import Kind
from trainwatch._model.series import Series
from trainwatch._model.traits import Traits

_LONG_LIST = re.compile(rb":\s*(\[[-+.,\s0-9eENaInfityul]{512,}\])")
# No line of valid JSON starts so, since a string cannot span lines.
_COMMENTS = re.compile(rb"(?m)^[ \t]*//.*")
_HEADING = re.compile(rb"(?:\s*(?:/\*(?s:.*?)\*/|(?://|#).*\n)){1,20}\s*")
# Stands for a list that was taken out. Like it, it does no harm inside a string.
_MARK = -1.2345678901234567e-300


def document_of(content: Content) -> Any:
    """Parses a document, with a `LongList` for each long list. Raises ValueError if invalid.

    Each such list is cut out and parsed apart. A marker with its index stands in for it meanwhile.
    """
    data = content.whole()
    if not data.lstrip().startswith((b"{", b"[")) or b"//" in data:
        data = _COMMENTS.sub(b"", data[_start_of(data) :])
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


def _start_of(data: bytes) -> int:
    """Returns the offset at which a document begins, beneath any comments."""
    return heading.end() if (heading := _HEADING.match(data, 0, SAMPLE)) else 0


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
_KEY = r'"([^"\\]{1,200})"\s*:\s*'
_COLUMN = re.compile(_KEY + r'(?:\[|\{\s*"(?:[a-zA-Z]{4,9}[ _-]?)?\d+"\s*:)\s*' + _VALUE)
_FIELD = re.compile(_KEY + _VALUE)
_RECORDS = re.compile(rb"^\s*(?:\{[^\[]*)?\[(?=\s*\{)")
_FIRST_RECORD = re.compile(r'\[\s*\{|"' + COUNT + r'"\s*:\s*\{')
# A metric's name, and then its points with their steps.
_CURVE = re.compile(
    _KEY + r'(?:\[\s*\[\s*\d|\[\s*\{[^{}]*"value"|\{\s*"(?:steps?|epochs?|values?|x|y)"\s*:\s*\[)'
)
_STEPS_FIRST = re.compile(r"\{\s*" + _KEY + r'\{\s*"steps"\s*:\s*\[\s*\d')
# PyMARL follows each list with one of its steps.
_WITH_ITS_TIME_STEPS = re.compile(r'"(\w{1,80})":\s*\[[^\]]*\],\s*"\1_T":\s*\[\s*\d')
# A time of day, a step and a value, as TensorBoard's download has them.
_TRIPLES = re.compile(r"\[\s*\[\s*1\d{9}(\.\d+)?\s*,\s*-?\d+\s*,[^],]+\]")
_COLUMN_NAMES = re.compile(r'\{\s*"columns"\s*:\s*\[([^\]]*)\]')
_LONG_OPENING = re.compile(rb"(:\s*\[\s*[-+.\w]{1,30}),[-+.,\s0-9eENaInfityul]{512,}\]?")
_FURTHEST_OUTLINED = 4 * 1024 * 1024
_ROWS_AT_ONCE = 50_000
_OF_TRAINING = metrics.word_set("train training epoch epochs history reward rewards")
_OF_TRIALS = re.compile(r"(?i)(?<![a-z])(cv|k.?fold|cross.?val|sweep|grid|search|trials)")
_UNDER_HISTORY = re.compile(r'(?i)history"\s*:\s*\[\s*\{$')
_OF_A_HISTORY = re.compile(r"(?i)hist|log|curve|loss|acc")
_NOT_A_HISTORY = re.compile(r"(?i)score|result|pred|eval|sample|example")
_OTHER_COUNTS = Inference(
    Topic.STEP,
    "Its losses and its longer lists are drawn on one axis, though they may count other things",
    "nothing says at which of the losses' steps those values were taken",
    Certainty.GUESSED,
    "log each value with the step that training has reached",
)


class JsonHistoryReader(Reader):
    """Finds every history in a document, and joins them into one log for each run."""

    format = "json_history"
    label = "JSON history"

    def __init__(self, path: str, root: str, dialects: Dialects) -> None:
        super().__init__(path, root, dialects)
        self._records = RecordList(SplitHints, lambda hints: TableSplitter(dialects, hints))

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        head = _outline(sample)
        if _TRIPLES.match(head):
            return sample.named or chart_exports.chart_name(str(sample.path)).metric != "value"
        if not re.match(r'\{\s*"|\[\s*\{', head):
            return False
        first, _, rest = head.partition("\n")
        if rest.strip() and jsontext.parse_object(first.encode()) is not None:
            return False
        if any(map(is_measured, _CURVE.findall(head))):
            return True
        if _STEPS_FIRST.match(head) and (sample.named or "metric" in sample.path.name):
            return True
        if _WITH_ITS_TIME_STEPS.search(head):
            return True
        columns = _numeric(_COLUMN.findall(head))
        if are_counted_results(columns):
            return True
        # The indices of a data set's splits have such names too, but are whole numbers.
        fractions = {name for name, first in _COLUMN.findall(head) if "." in first}
        is_a_history = _OF_A_HISTORY.search(sample.path.name) or any(map(is_axis, columns))
        if are_two_splits(columns & fractions) and is_a_history:
            return True
        has_results = any(map(is_measured, columns)) or are_episodes_rewards(columns)
        if has_results and _may_be_curves(columns, head, sample):
            return True
        if named := _COLUMN_NAMES.match(head):
            names = set(re.findall(r'"([^"]+)"', named[1]))
            return any(map(is_measured, names)) and any(map(is_counter, names))
        if (start := _FIRST_RECORD.search(head)) is None:
            return False
        fields = _FIELD.findall(head, start.start())
        names = {name for name, value in fields if value not in ("true", "false")}
        numeric = _numeric(fields)
        placed = start[2] or any(map(is_counter, numeric)) or names == numeric
        if start[2] and not start[1] and not sample.named:
            return _are_epochs(head, numeric, sample.path.name)
        if not TEXT_KEYS.isdisjoint(names) and not sample.named:
            # Text is a dataset's unless a loss moves on beside it.
            ending = sample.content.ending(SAMPLE).decode(errors="replace")
            places = {field for field in fields + _FIELD.findall(ending) if is_axis(field[0])}
            moves_on = start[2] or len(places) > sum(map(is_axis, names))
            return bool(moves_on) and any(map(metrics.is_loss, numeric))
        in_long_form = {text.lstrip('"') for name, text in fields if name in NAMING_KEYS}
        if are_counted_results(numeric):
            return True
        # Under such a key, a step shows a curve even if no metric has a known name.
        if _UNDER_HISTORY.search(head, 0, start.end()) and any(map(is_axis, numeric)):
            return True
        return bool(placed) and any(
            map(is_measured, numeric | (in_long_form if "value" in numeric else set()))
        )

    def read(self, content: Content) -> Sequence[Log]:
        content = content.text
        start = find_list(content, _RECORDS) if _RECORDS.match(content.read(0, 4096)) else None
        if start is not None and _is_plain_list(content, start):
            around = self._records.read(content, start)
            logs = self._records.rows.logs(Traits())
            if any(log.series for log in logs) and not any(histories(around)):
                return _with_bests(_with_settings(logs, settings_in(around)), around)
        try:
            document = document_of(content)
        except ValueError:
            raise incomplete() from None
        if _TRIPLES.match(content.read(0, SAMPLE).lstrip().decode(errors="replace")):
            return self._chart(document, content)
        return self.logs_in(document, content)

    def logs_in(self, document: Any, content: Content) -> list[Log]:
        """Returns the runs in a parsed document."""
        runs = by_run(list(histories(document)))
        if len(runs) > MAX_RUNS:
            raise UnreadableError(f"holds more than {MAX_RUNS:,} runs, the limit")
        logs = [log for name, found in runs.items() for log in self._run(name, found, content)]
        if not any(log.series for log in logs):
            raise NotALogError("holds no training history")
        return _with_bests(logs, document)

    def _run(self, name: str | None, found: list[History], content: Content) -> list[Log]:
        """Joins the histories of one run. A column of labels in them may part it further."""
        by_id: dict[str | None, Log] = {}
        for keys, table, settings in found:
            for log in _with_settings(self._logs_of(table, content), settings):
                run_id = ",".join(filter(None, (name, log.run_id))) or None
                log = dataclasses.replace(log, run_id=run_id)
                by_id[run_id] = _joined(by_id.get(run_id), log, "".join(keys[-1:]))
        return list(by_id.values())

    def _chart(self, triples: list[Any], content: Content) -> list[Log]:
        chart = chart_exports.chart_name(self.path)
        rows = (row for row in triples if isinstance(row, list))
        table = tabulate([dict(zip(chart.columns, row, strict=False)) for row in rows])
        logs = self._logs_of(table, content)
        return [chart_exports.as_export(logs[0], chart.run)] if len(logs) == 1 else logs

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


def _with_settings(logs: Sequence[Log], settings: Mapping[str, object]) -> list[Log]:
    return [dataclasses.replace(log, config={**settings, **log.config}) for log in logs]


def _with_bests(logs: list[Log], document: object) -> list[Log]:
    """Keeps what a document calls its best, such as `best_epoch`, among its run's totals."""
    if len(logs) != 1 or not isinstance(document, dict):
        return logs
    return [dataclasses.replace(logs[0], summary={**bests_in(document), **logs[0].summary})]


def _outline(sample: Sample) -> str:
    """Returns the start of a document with its long lists cut short, so as to show more keys."""
    head = sample.head
    if len(head) < sample.content.size and _LONG_OPENING.search(head):
        head = _LONG_OPENING.sub(rb"\1]", sample.content.text_head(_FURTHEST_OUTLINED))[:SAMPLE]
    return head[_start_of(head) :].lstrip().decode(errors="replace")


def _is_plain_list(content: Content, start: int) -> bool:
    """Whether the records at this offset are the points of one history, and need nothing else."""
    key = "".join(re.findall(_KEY, content.read(0, start).decode(errors="replace"))[-1:])
    # Under a name such as `val` or `loss`, the records need that name.
    if is_measured(key) or metrics.is_evaluation(key):
        return False
    records = first_records(content, start)
    if not records or are_trials(records) or are_runs(records):
        return False
    return any(map(is_counter, records[0])) or "id" not in records[0]


def _may_be_curves(columns: set[str], head: str, sample: Sample) -> bool:
    """In a file of results, lists of scores alone are those of folds, seeds or examples."""
    is_nested = head.partition("[")[0].count("{") > 1
    if _OF_TRIALS.search(sample.path.name) and not (is_nested or sample.named):
        return any(map(is_counter, columns))
    words = {word for name in columns for word in metrics.words_of(name)}
    is_of_training = not words.isdisjoint(_OF_TRAINING) or any(
        metrics.is_loss(name) or is_counter(name) for name in columns
    )
    return is_of_training or sample.named or not _NOT_A_HISTORY.search(sample.path.name)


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


def _joined(earlier: Log | None, log: Log, key: str) -> Log:
    """Adds a log's curves to an earlier log's. `key` is prefixed to names that need it."""
    series = dict(earlier.series) if earlier else {}
    is_further = earlier is None or log.curves.last_step > earlier.curves.last_step
    is_alone = sum(map(is_measured, log.series)) == 1
    for name, curve in log.series.items():
        if name == "epoch":
            series[name] = curve if is_further else series.get(name, curve)
            continue
        is_held_out = metrics.is_evaluation(key) and not metrics.is_evaluation(name)
        if name in series and not is_held_out and _is_same(series[name], curve):
            continue
        if is_alone and is_measured(key) and metrics.kind(name) <= Kind.TASK:
            name = key
        elif name in series or is_held_out:
            name = f"{key}/{name}"
        series.setdefault(name, dataclasses.replace(curve, name=name))
    base, other = (log, earlier or log) if is_further or earlier is None else (earlier, log)
    guesses = [one for one in other.inferences if one.certainty is Certainty.GUESSED]
    is_shorter = 2 * other.curves.last_step < base.curves.last_step
    if base.positional and not base.loss and other.loss and is_shorter:
        guesses.append(_OTHER_COUNTS)
    return dataclasses.replace(
        base,
        curves=base.curves._replace(series=series),
        config={**other.config, **base.config},
        problems=tuple(dict.fromkeys((*base.problems, *other.problems))),
        inferences=tuple(dict.fromkeys((*base.inferences, *guesses))),
    )


def _is_same(first: Series, second: Series) -> bool:
    are_alike = np.array_equal(first.values, second.values, equal_nan=True)
    return are_alike and np.array_equal(first.steps, second.steps)
