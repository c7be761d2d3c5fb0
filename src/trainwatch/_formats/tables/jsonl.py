"""JSON Lines with a step or an epoch."""

from __future__ import annotations

from itertools import repeat
from operator import contains
from pathlib import Path
from typing import Any

from trainwatch._formats.huggingface.trainer_state import recorded_best
from trainwatch._formats.io import jsontext
from trainwatch._formats.io.appending import LineReader
from trainwatch._formats.io.reader import SAMPLE, Sample
from trainwatch._formats.tables.cells import tabulate
from trainwatch._formats.tables.sniffing import DATASET_KEYS, is_log_record
from trainwatch._formats.tables.uniform import BETWEEN_LINES, uniform_table
from trainwatch._formats.tables.writer import ParseHints, TableWriter
from trainwatch._model.log import Log

_WIDE_RECORD = 1024 * 1024


class JsonLinesReader(LineReader):
    format = "jsonl"
    label = "JSON Lines"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.hints = ParseHints()
        self.writer = TableWriter(self.hints)

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        lines = sample.lines[:20]
        objects = [line for line in lines if line.lstrip().startswith(b"{")]
        if len(objects) * 2 <= len(lines):
            return False
        alone = len(lines) == 1
        if alone and sample.path.suffix == ".json" and not _may_be_first_of_many(sample):
            return False
        if alone and len(sample.head) == SAMPLE and _may_be_wide_record(sample.head):
            objects = sample.content.read(0, _WIDE_RECORD).splitlines()[:1]
        return any(map(is_log_record, filter(None, map(jsontext.parse_object, objects))))

    def begin(self, again: bool) -> None:
        self.hints = self.hints if again else ParseHints()
        self.writer = TableWriter(self.hints)

    def is_whole(self, line: bytes) -> bool:
        return line.rstrip().endswith(b"}") and jsontext.parse_object(line) is not None

    def feed(self, block: bytes, count: int) -> None:
        if table := uniform_table(block.rstrip(), BETWEEN_LINES):
            self.writer.add(table)
            return
        records, damaged = jsontext.parse_lines(block, count)
        if damaged:
            reason = f"line {self.lines_read + damaged[0] + 1} is not a JSON object"
            self.writer.log.skip(reason, len(damaged))
        self.add(records)

    def add(self, records: list[dict[str, Any]]) -> None:
        if any(map(contains, records, repeat("log_history"))):
            # ms-swift ends by repeating everything, after an exception too.
            for ending in (record for record in records if "log_history" in record):
                self.writer.log.recorded_best = recorded_best(ending)
            records = [record for record in records if "log_history" not in record]
        self.writer.add(tabulate(records))

    def result(self, rest: bytes) -> Log:
        if self.hints.dialect and self.hints.dialect.label:
            self.label = f"{self.hints.dialect.label} log"
        return self.writer.log


def _may_be_first_of_many(sample: Sample) -> bool:
    """A `.json` file of one line is a config or a result, unless it is called like a log."""
    return sample.path.stem in ("scalars", "metrics", "log") and (
        b'"step"' in sample.head or b'"iteration"' in sample.head
    )


def _may_be_wide_record(head: bytes) -> bool:
    return b"[" not in head and not any(f'"{key}"'.encode() in head for key in DATASET_KEYS)
