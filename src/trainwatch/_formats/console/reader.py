"""A job's console output: printed dicts, tqdm's bar, `key: value` lines and crashes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from trainwatch._discovery.path_rules import OUTPUT_NAME
from trainwatch._formats.console import lines
from trainwatch._formats.console.transcript import ConsoleHints, Transcript
from trainwatch._formats.dialects import ConsoleDialect
from trainwatch._formats.io.appending import AppendReader
from trainwatch._formats.io.content import Content
from trainwatch._formats.io.reader import Sample
from trainwatch._model.log import Log

# A job may print its environment and model at length before it trains.
_DEEP_SAMPLE = 1024 * 1024
_NOT_TEXT_LOGS = (b'{"', b"{\n", b"[\n", b"[{", b"<", b"#!")
_LONGEST_BAR = 1000


def _deep_sample(content: Content) -> bytes:
    return content.text.read(0, _DEEP_SAMPLE) + b"\n" + content.text.ending(65536)


def _shows_training(
    data: bytes, dialect: ConsoleDialect, least_lines: int, bar_is_enough: bool = True
) -> bool:
    if not re.search(rb"(?i)%\||loss|acc|reward|runtime'|training", data):
        return False
    for line in map(lines.clean, re.split("[\r\n]", data.decode(errors="replace"))):
        bar, rest = lines.find_bar(line)
        if (bar_is_enough and bar and bar.may_be_training) or dialect.launch_line in line:
            return True
        dicts = lines.find_dicts(rest, dialect)
        if any(map(dialect.printed, dicts)):
            return True
        least_lines -= bool(dicts or lines.find_counted_pairs(rest))
        if least_lines <= 0:
            return True
    return False


def prints_metrics(content: Content, dialect: ConsoleDialect) -> bool:
    return _shows_training(_deep_sample(content), dialect, 2, bar_is_enough=False)


class ConsoleReader(AppendReader):
    format = "console"
    label = "console log"
    _hints: ConsoleHints

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        dialect, named_like_one = sample.dialects.console, OUTPUT_NAME.search(sample.path.name)
        if not (sample.named or named_like_one):
            is_other = sample.head.lstrip().startswith(_NOT_TEXT_LOGS)
            return not is_other and _shows_training(sample.head, dialect, 2)
        data = _deep_sample(sample.content)
        if named_like_one and re.search(rb"Traceback \(most|slurmstepd|oom.kill", data):
            return True
        return _shows_training(data, dialect, 1 if sample.named or len(data) < 4096 else 2)

    def begin(self, again: bool) -> None:
        self._hints = self._hints if again else ConsoleHints()
        self._transcript = Transcript(self._hints, self.dialects)

    def consume(self, data: bytes) -> int:
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        self._transcript.feed(data[:end].decode(errors="replace"))
        # The latest bar is never ended, and trying it out on a copy each time would be slow.
        last = data[end:].decode(errors="replace") if len(data) - end < _LONGEST_BAR else ""
        if self._transcript.is_own_bar(last):
            self._transcript.feed(last)
            return len(data)
        return end

    def result(self, rest: bytes) -> Sequence[Log]:
        return [self._transcript.log(rest.decode(errors="replace"))]
