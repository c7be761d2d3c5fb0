"""A job's console output: Trainer's dicts, tqdm's bar, `key: value` lines and crashes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from trainwatch._formats.console import lines
from trainwatch._formats.console.step_finder import Pace
from trainwatch._formats.console.transcript import Knowledge, Transcript
from trainwatch._formats.io.appending import AppendReader
from trainwatch._formats.io.content import Content
from trainwatch._formats.io.reader import Sample
from trainwatch._model.log import Log

LOG_NAME = re.compile(r"(?i)\.(log|out|err|txt|o\d+|e\d+|stdout|stderr)(\.\d+)?$|^(slurm|log|std)")
# A job may print its environment and model at length before it trains.
_DEEP_SAMPLE = 1024 * 1024
_NOT_TEXT_LOGS = (b'{"', b"{\n", b"[\n", b"[{", b"<", b"#!")


def _deep_sample(content: Content) -> bytes:
    return content.read(0, _DEEP_SAMPLE) + b"\n" + content.ending(65536)


def _shows_training(data: bytes, least_lines: int, bar_is_enough: bool = True) -> bool:
    if not re.search(rb"(?i)%\||loss|acc|reward|_runtime'|Running training", data):
        return False
    for line in map(lines.clean, re.split("[\r\n]", data.decode(errors="replace"))):
        bar, rest = lines.find_bar(line)
        if (bar_is_enough and bar and bar.may_be_training) or lines.TRAINING_BEGINS in line:
            return True
        dicts = lines.find_dicts(rest)
        if any(map(lines.is_from_trainer, dicts)):
            return True
        least_lines -= bool(dicts or lines.find_counted_pairs(rest))
        if least_lines <= 0:
            return True
    return False


def prints_metrics(content: Content) -> bool:
    return _shows_training(_deep_sample(content), 2, bar_is_enough=False)


class ConsoleReader(AppendReader):
    format = "console"
    label = "console log"
    exactness = 1

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.pace: Pace | None = None
        self._known = Knowledge()
        self._transcript = Transcript(self._known, None)

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        named_like_one = LOG_NAME.search(sample.path.name)
        if not (sample.named or named_like_one):
            return not sample.head.lstrip().startswith(_NOT_TEXT_LOGS) and _shows_training(
                sample.head, 2
            )
        data = _deep_sample(sample.content)
        if named_like_one and re.search(rb"Traceback \(most|slurmstepd|oom.kill", data):
            return True
        return _shows_training(data, 1 if sample.named or len(data) < 4096 else 2)

    @property
    def redraws(self) -> Sequence[int]:
        """The step at each print, as the bar tells it. The list grows as the file does."""
        return self._transcript.redraws

    def follow_pace(self, pace: Pace) -> None:
        """Another source has told where the dicts belong. The next read starts over with it."""
        self.pace, self._offset = pace, 0

    def begin(self, again: bool) -> None:
        self._known = self._known if again else Knowledge()
        self._transcript = Transcript(self._known, self.pace)

    def consume(self, data: bytes) -> int:
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if len(data) - end < 1000 and self._transcript.is_own_bar(
            data[end:].decode(errors="replace")
        ):
            end = len(data)  # The latest bar is never ended, and waiting would lag by one.
        self._transcript.feed(data[:end].decode(errors="replace"))
        return end

    def result(self, rest: bytes) -> Log:
        trial = self._transcript.fork()
        trial.feed(rest.decode(errors="replace"))
        return trial.finish()
