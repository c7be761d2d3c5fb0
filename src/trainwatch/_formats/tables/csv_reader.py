"""CSV with a step or an epoch column."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice

from trainwatch._formats.ingest import Skips
from trainwatch._formats.io.appending import LineReader
from trainwatch._formats.io.content import decode
from trainwatch._formats.io.reader import Sample
from trainwatch._formats.rereading import fits_the_reading
from trainwatch._formats.tables import columns
from trainwatch._formats.tables.cells import summary_in, tabulate
from trainwatch._formats.tables.csv_bulk import numeric_table
from trainwatch._formats.tables.csv_rows import RowJoiner, parse_header
from trainwatch._formats.tables.sniffing import holds_training
from trainwatch._formats.tables.splitting import SplitHints, TableSplitter
from trainwatch._formats.tables.table import Table
from trainwatch._formats.tables.values import MISSING, measured, number
from trainwatch._model import metrics
from trainwatch._model.curves import MAX_METRICS, too_many_metrics
from trainwatch._model.log import Log
from trainwatch._model.traits import Traits

_TITLE_LINES = 10
_LONG_SAMPLE = 1024 * 1024
_WORDS_EXPECTED = columns.LABEL_KEYS.union(columns.PHASE_KEYS)


class CsvReader(LineReader):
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
            header, line = parse_header(decode(first), self.dialects.corrections), line + 1
            if header and len(header.names) > MAX_METRICS + len(columns.STEP_KEYS):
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
        return (
            logs
            if any(new.curves.last_step < old.curves.last_step for old, new in pairs)
            else tried
        )


def _any_table(joiner: RowJoiner, lines: Iterable[bytes], first_number: int, skips: Skips) -> Table:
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
    """Only a metric's cell is quoted: any other may be a secret."""
    what = repr(cell[:20]) if metrics.is_training_metric(name) else "text"
    return f"line {line} has {what} for {name}, not a number"
