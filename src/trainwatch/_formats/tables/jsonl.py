"""JSON Lines with a step or an epoch."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from itertools import chain, islice, repeat
from operator import contains
from typing import Any

from trainwatch._formats.ingest import Skips
from trainwatch._formats.io import jsontext
from trainwatch._formats.io.appending import LineReader
from trainwatch._formats.io.content import MAX_RECORD
from trainwatch._formats.io.reader import Sample
from trainwatch._formats.samples.text_fields import TextFields
from trainwatch._formats.tables.cells import tabulate
from trainwatch._formats.tables.sniffing import holds_training
from trainwatch._formats.tables.splitting import SplitHints, TableSplitter
from trainwatch._formats.tables.uniform import BETWEEN_LINES, BULK_PIECE, uniform_table
from trainwatch._model.log import Log
from trainwatch._model.run import RecordedBest

_SAMPLED_LINES = 20
_LONG_SAMPLE = 1024 * 1024
_SUFFIXES = (".jsonl", ".ndjson")


class ObjectLineReader(LineReader):
    """For formats with a JSON object on each line."""

    def is_whole(self, line: bytes) -> bool:
        return line.rstrip().endswith(b"}") and jsontext.parse_object(line) is not None

    def objects(self, block: bytes, count: int, skips: Skips) -> list[dict[str, Any]]:
        records, damaged = jsontext.parse_lines(block, count)
        if damaged:
            skips.add(f"line {self.lines_read + damaged[0] + 1} is not a JSON object", len(damaged))
        return records


class JsonLinesReader(ObjectLineReader):
    format = "jsonl"
    label = "JSON Lines"
    piece = BULK_PIECE
    _hints: SplitHints

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        lines, called_so = sample.lines[:_SAMPLED_LINES], sample.path.suffix in _SUFFIXES
        objects = sum(line.lstrip().startswith(b"{") for line in lines)
        if not objects or (objects * 2 <= len(lines) and not called_so):
            return False
        # One line may be very long. Many are worth reading only within the usual sample.
        most = MAX_RECORD if len(lines) == 1 and (called_so or sample.named) else _LONG_SAMPLE
        more = sample.lines_within(most)
        first = list(islice(more, 2))
        if len(first) == 1 and sample.path.suffix == ".json" and not _may_be_first_of_many(sample):
            return False
        records = filter(None, map(jsontext.parse_object, chain(first, more)))
        return holds_training(records, sample.dialects.corrections, sample.named)

    def begin(self, again: bool) -> None:
        self._hints = self._hints if again else SplitHints()
        self._splitter = TableSplitter(self.dialects, self._hints)
        self._best: RecordedBest | None = None
        self._texts = TextFields(self.path)

    def feed(self, block: bytes, count: int) -> None:
        if (table := uniform_table(block.rstrip(), BETWEEN_LINES)) and table.height == count:
            self._splitter.add(table)
            return
        records = self.objects(block, count, self._splitter.skips)
        self._texts.add(records, block, self.span)
        _, recap_key, best_in_recap = self.dialects.closing
        if any(map(contains, records, repeat(recap_key))):
            self._best = best_in_recap(next(r for r in reversed(records) if recap_key in r))
            records = [record for record in records if recap_key not in record]
        envelope = self.dialects.envelope
        if any(map(contains, records, repeat(envelope))):
            records = [_opened(record, envelope) for record in records]
        self._splitter.add(tabulate(records))

    def result(self, rest: bytes) -> Sequence[Log]:
        trainer = self._splitter.label
        self.label = f"{trainer} log" if trainer else JsonLinesReader.label
        logs = self._splitter.logs()
        samples = self._texts.index.tracks() if len(logs) == 1 else ()
        return [dataclasses.replace(n, recorded_best=self._best, samples=samples) for n in logs]


def _opened(record: dict[str, Any], envelope: str) -> dict[str, Any]:
    if record.keys() == {"step", envelope} and isinstance(record[envelope], dict):
        return {**record[envelope], "step": record["step"]}
    return record


def _may_be_first_of_many(sample: Sample) -> bool:
    """A `.json` file of one line is a config or a result, unless it is called like a log."""
    return sample.path.stem in ("scalars", "metrics", "log") and (
        b'"step"' in sample.head or b'"iteration"' in sample.head
    )
