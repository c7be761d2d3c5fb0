"""JSON objects one after another, as `json.dump(record, file, indent=2)` appends them."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from trainwatch._formats.io import jsontext
from trainwatch._formats.io.appending import AppendReader
from trainwatch._formats.io.reader import Sample
from trainwatch._formats.tables.cells import tabulate
from trainwatch._formats.tables.sniffing import holds_training
from trainwatch._formats.tables.splitting import SplitHints, TableSplitter
from trainwatch._model.log import Log

_GAP = re.compile(r"[\s,\0]*")
# What is nested in an indented record is indented, so a record starts here.
_RECORD_START = re.compile(r"(?m)(?:^|(?<=^\}))\{")


class JsonSequenceReader(AppendReader):
    format = "jsonl"
    label = "JSON records"
    _hints: SplitHints

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        if not sample.head.lstrip().startswith(b"{"):
            return False
        found = _objects(sample.head)
        # One object alone is a config or a result.
        several = found.first_end and sample.head[found.first_end :].lstrip(b", \t\r\n")[:1] == b"{"
        return bool(several) and holds_training(
            found.records, sample.dialects.corrections, sample.named
        )

    def begin(self, again: bool) -> None:
        self._hints = self._hints if again else SplitHints()
        self._splitter = TableSplitter(self.dialects, self._hints)

    def consume(self, data: bytes) -> int:
        found = _objects(data)
        if found.damaged:
            self._splitter.skips.add("a record is not a JSON object", found.damaged)
        self._splitter.add(tabulate(found.records))
        return found.used

    def result(self, rest: bytes) -> Sequence[Log]:
        return self._splitter.logs()


class _Objects(NamedTuple):
    records: list[dict[str, Any]]
    damaged: int
    used: int
    # Where the first ends, if the data starts with a sound one.
    first_end: int


def _objects(data: bytes) -> _Objects:
    # One character a byte, so that places in the text are offsets in the file.
    text, decoder = data.decode("latin-1"), json.JSONDecoder()
    records, damaged, used, first_end = list[dict[str, Any]](), 0, 0, 0
    while (gap := _GAP.match(text, used)) and (start := gap.end()) < len(text):
        try:
            end = decoder.raw_decode(text, start)[1]
        except ValueError:
            end = start
        except RecursionError:
            raise jsontext.too_deep() from None
        if record := jsontext.parse_object(data[start:end]):
            first_end = first_end if used else end
            records.append(record)
            used = end
        elif following := _RECORD_START.search(text, start + 1):
            damaged, used = damaged + 1, following.start()
        else:
            break
    return _Objects(records, damaged, used, first_end)
