"""Reads CSV files of metrics, as scripts and spreadsheets write them.

`parse_header` finds the header and its delimiter. A block of plain numbers then takes the fast
path, `numeric_table`. Any other block is read row by row, which copes with quotes, decimal commas,
units, repeated headers and summary rows.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Sequence
from itertools import islice

from trainwatch._formats.fields import (
    MISSING,
    is_understood,
    measured,
    number,
    summary_in,
    tabulate,
)
from trainwatch._formats.frameworks import is_part_file
from trainwatch._formats.io.appending import LineReader
from trainwatch._formats.io.content import decode
from trainwatch._formats.io.reader import Sample
from trainwatch._formats.records import (
    STEP_KEYS,
    UNDER_A_HEADER,
    Table,
)
from trainwatch._formats.rereading import fits_the_reading
from trainwatch._formats.skips import Skips
from trainwatch._formats.tables import chart_exports
from trainwatch._formats.tables.csv_rows import Header, RowJoiner, numeric_table, parse_header
from trainwatch._formats.tables.notation import Notation, NotationHints
from trainwatch._formats.tables.sniffing import holds_training
from trainwatch._formats.tables.splitting import SplitHints, TableSplitter
from trainwatch._model import metrics
from trainwatch._model.curves import MAX_METRICS, too_many_metrics
from trainwatch._model.log import Log
from trainwatch._model.traits import Traits

_TITLE_LINES = 10
_LONG_SAMPLE = 1024 * 1024


class CsvReader(LineReader):
    """Reads a CSV file, whose header may follow a few lines of title."""

    format = "csv"
    label = "CSV"
    _hints: SplitHints

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        lines = sample.lines_within(_LONG_SAMPLE) if sample.path.suffix == ".csv" else sample.lines
        dialects, path = sample.dialects, str(sample.path)
        for index, line in enumerate(islice(lines, _TITLE_LINES)):
            if header := parse_header(line.decode(errors="replace"), dialects, path):
                body = islice(sample.lines_within(_LONG_SAMPLE), index + 1, None)
                texts = RowJoiner(header).rows(body, 0, lambda reason: None)
                rows = (
                    row
                    for _, text in texts
                    if len(row := header.split(text)) >= header.fewest_cells
                )
                records = (header.record(row, Notation()) for row in rows)
                # A framework may keep the epochs in a file of their own, which has no metric.
                if header.is_known or ("epoch" in header.names and is_part_file(path)):
                    cells = (cell for record in islice(records, 2) for cell in record.values())
                    return any(number(cell) is not None for cell in cells)
                return holds_training(records, dialects.corrections, sample.named)
        return False

    def begin(self, again: bool) -> None:
        if not again:
            self._hints, self._notation_hints = SplitHints(), NotationHints()
        self._splitter = TableSplitter(self.dialects, self._hints)
        self._notation = Notation(self._notation_hints)
        self._joiner: RowJoiner | None = None

    def feed(self, block: bytes, count: int) -> None:
        line = self.lines_read
        while self._joiner is None and block:
            first, _, block = block.partition(b"\n")
            header = parse_header(decode(first), self.dialects, self.path)
            line = line + 1
            if header and len(header.names) > MAX_METRICS + len(STEP_KEYS):
                raise too_many_metrics()
            self._joiner = RowJoiner(header) if header else None
        if not ((joiner := self._joiner) and block):
            return
        if table := numeric_table(joiner.header, block) if joiner.is_plain else None:
            if b"." in block:
                self._notation.see_decimal_point()
        else:
            lines = block.split(b"\n")[:-1]
            table = self._any_table(joiner, lines, line + 1, self._splitter.skips, self._notation)
        _add(table, joiner.header, self._notation, self._splitter)

    def result(self, rest: bytes) -> Sequence[Log]:
        self.label = f"{self._splitter.label} CSV".lstrip()
        if self._joiner is None:
            return self._splitter.logs(Traits())
        header = self._joiner.header
        logs = _logs(header, self._notation, self._splitter)
        if not (rest := rest.strip(b"\0\r")):
            return logs
        if not self._joiner.open_lines and len(header.split(decode(rest))) != len(header.names):
            return logs
        # The last line counts, but it may yet grow, so it goes into a copy.
        trial, notation = self._splitter.fork(), copy.deepcopy(self._notation)
        row = self._any_table(
            self._joiner.fork(), [rest], self.lines_read + 1, trial.skips, notation
        )
        if not fits_the_reading(lambda: _add(row, header, notation, trial)):
            return logs
        tried = _logs(header, notation, trial)
        pairs = zip(logs, tried, strict=False)
        went_back = any(new.curves.last_step < old.curves.last_step for old, new in pairs)
        return logs if went_back else tried

    def _any_table(
        self,
        joiner: RowJoiner,
        lines: Iterable[bytes],
        first_number: int,
        skips: Skips,
        notation: Notation,
    ) -> Table:
        """Reads lines one by one, and counts in `skips` whatever has to be left out."""
        records = []
        for line, text in joiner.rows(lines, first_number, skips.add):
            header = joiner.header
            row = header.split(text)
            record = header.record(row, notation)
            words = {n: c for n, c in record.items() if number(c) is None and not measured(n, c)}
            index = {} if not header.has_index or row[0].isdigit() else {"": row[0]}
            if len(words) == len(record) and (
                again := parse_header(text, self.dialects, self.path)
            ):
                joiner.header, joiner.is_under_a_header, joiner.is_elsewhere = again, True, False
            elif joiner.is_elsewhere or _heads_another_frame(row, header):
                joiner.is_elsewhere = True
                skips.add(f"line {line} is of another table", topic="another table")
            elif any(row[len(header.names) :]):
                cause = "a decimal comma, or two lines run together"
                skips.add(f"line {line} has more cells than the header: {cause}")
            elif header.is_too_bare(record, len(row)) or len(words) == len(record):
                is_empty = len(row) == len(header.names) and all(map(_is_missing, words.values()))
                if record and not is_empty:
                    skips.add(f"line {line} is not a row of the table")
            elif (words or index) and (summary := summary_in(record | index)):
                skips.add(f"line {line} {summary}", topic="summaries")
            else:
                for name, cell in words.items():
                    if not is_understood(name, cell) and _is_lost(name, record.pop(name)):
                        skips.add(_no_number(line, name, cell), topic=name)
                records.append(
                    record | {UNDER_A_HEADER: "1"} if joiner.is_under_a_header else record
                )
                joiner.is_under_a_header = False
        return tabulate(records)


def _add(table: Table, header: Header, notation: Notation, splitter: TableSplitter) -> None:
    notation.settle()
    splitter.add(chart_exports.by_run(table) if header.is_wandb_chart else table)


def _logs(header: Header, notation: Notation, splitter: TableSplitter) -> list[Log]:
    logs = splitter.logs(Traits(), names_one_run=header.is_wandb_chart)
    if guesses := notation.inferences():
        logs = [dataclasses.replace(n, inferences=(*n.inferences, *guesses)) for n in logs]
    if header.is_wandb_chart:
        return [chart_exports.as_export(log, log.run_id) for log in logs]
    return [chart_exports.as_export(logs[0], header.chart_run)] if len(logs) == 1 else logs


def _heads_another_frame(row: list[str], header: Header) -> bool:
    """Whether pandas has appended another frame here, such as a confusion matrix."""
    is_named = all(cell.isdigit() or number(cell) is None for cell in row[1:])
    return header.has_index and len(row) > 1 and not row[0] and all(row[1:]) and is_named


def _is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def _is_lost(name: str, cell: str) -> bool:
    """Whether a cell that is no number is worth a warning. A list of some detail is not."""
    is_result = metrics.is_loss(name) or metrics.direction(name) is not None
    return not _is_missing(cell) and (is_result or not cell.startswith(("[", "{", "(")))


def _no_number(line: int, name: str, cell: str) -> str:
    """Describes a bad cell. Only a metric's is quoted, since any other may be a secret."""
    what = repr(cell[:20]) if metrics.is_training_metric(name) else "text"
    return f"line {line} has {what} for {name}, not a number"
