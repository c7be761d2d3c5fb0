"""A job's console output: Trainer's dicts, tqdm's bar, `key: value` lines and crashes."""

from __future__ import annotations

import copy
import re
from collections import deque
from pathlib import Path

from trainwatch._hook.masking import mask_text
from trainwatch._model.log import CLOCK, Log
from trainwatch._readers import console_lines as lines
from trainwatch._readers.appending import AppendReader
from trainwatch._readers.base import RereadError, Sample
from trainwatch._readers.cells import tabulate
from trainwatch._readers.console_crash import CrashWatch
from trainwatch._readers.console_lines import Bar
from trainwatch._readers.console_steps import Pace, Record, StepFinder
from trainwatch._readers.dialects import Dialect
from trainwatch._readers.writer import Lessons, TableWriter

LOG_NAME = re.compile(r"(?i)\.(log|out|err|txt|o\d+|e\d+|stdout|stderr)(\.\d+)?$|^(slurm|log|std)")
_SEGMENT = re.compile(r"([^\r\n]*)(\r\n|\r|\n|$)")
_ANNOUNCED = re.compile(r"(Total optimization steps|Num Epochs) = (\d[\d,]{0,18})")
_TRAINING_BEGINS = "***** Running training *****"
_CURSOR_UP = "\x1b[A"
_DEEP_SAMPLE = 1024 * 1024
_TAIL_LINES = 40


class _Knowledge:
    """Outlives a reading, so that the next one starts out with it."""

    def __init__(self) -> None:
        self.lessons = Lessons(Dialect())
        self.has_dicts = False


class ConsoleReader(AppendReader):
    format = "console"
    label = "console log"
    exactness = 1

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.pace: Pace | None = None
        self._known = _Knowledge()
        self._session = _Session(self._known, None)

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        data = sample.head
        if sample.named or LOG_NAME.search(sample.path.name):
            # A job may print its environment and model at length before it trains.
            data = sample.content.read(0, _DEEP_SAMPLE) + b"\n" + sample.content.ending(65536)
        elif data.lstrip().startswith((b'{"', b"{\n", b"[\n", b"[{", b"<", b"#!")):
            return False
        if LOG_NAME.search(sample.path.name) and re.search(rb"Traceback \(most|slurmstepd", data):
            return True
        if not re.search(rb"(?i)%\||loss|acc|reward|_runtime'|Running training", data):
            return False
        counted = 0
        for line in map(lines.clean, re.split("[\r\n]", data.decode(errors="replace"))):
            bar, rest = lines.find_bar(line)
            if (bar and bar.may_be_training) or lines.find_dicts(rest) or _TRAINING_BEGINS in line:
                return True
            counted += len(rest) < 4096 and lines.find_counted_pairs(rest) is not None
            if counted > (len(data) > 4096 and not sample.named):
                return True
        return False

    def follow_pace(self, pace: Pace) -> None:
        """Another source has told how epochs map to steps. The next read starts over with it."""
        self.pace, self._offset = pace, 0

    def begin(self, again: bool) -> None:
        self._known = self._known if again else _Knowledge()
        self._session = _Session(self._known, self.pace)

    def consume(self, data: bytes) -> int:
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if self._session.is_own_bar(data[end : end + 1000].decode(errors="replace")):
            end = len(data)  # The latest bar is never ended, and waiting would lag by one.
        self._session.feed(data[:end].decode(errors="replace"))
        return end

    def result(self, rest: bytes) -> Log:
        trial = self._session.fork()
        trial.feed(rest.decode(errors="replace"))
        return trial.finish()


class _Session:
    def __init__(self, known: _Knowledge, pace: Pace | None) -> None:
        self._known, self._pace = known, pace
        self._writer = TableWriter(known.lessons)
        self._steps, self._crash = StepFinder(pace), CrashWatch()
        self._records: list[Record] = []
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._announced: dict[str, int] = {}
        self._bar: Bar | None = None
        self._other_bar: Bar | None = None
        self._erased = self._expecting_bar = self._rewound = self._tail_is_bar = False
        self._advances_since_crash = 0
        self._seconds_before = 0.0

    def fork(self) -> _Session:
        twin = copy.copy(self)
        twin._writer, twin._steps = self._writer.fork(), self._steps.fork()
        twin._crash, twin._tail = copy.copy(self._crash), self._tail.copy()
        twin._announced, twin._records = dict(self._announced), []
        return twin

    def is_own_bar(self, text: str) -> bool:
        bar, rest = lines.find_bar(text)
        return bool(bar and self._bar and bar.total == self._bar.total and not rest)

    def feed(self, text: str) -> None:
        for segment, ending in _SEGMENT.findall(text):
            if segment.strip(" "):
                self._line(segment)
            elif len(segment) > 8 and (ending == "\r" or (ending and self._tail_is_bar)):
                self._erased = True
                self._steps.erased()
        self._flush()

    def finish(self) -> Log:
        self._flush(final=True)
        log, cause = self._writer.log, self._crash.cause
        log.interrupted = bool(cause and cause.startswith("KeyboardInterrupt"))
        log.crash = mask_text(cause) if cause and not log.interrupted else None
        log.tail = tuple(self._tail)
        log.positional |= self._steps.counted
        if log.names and not log.by_trainer and self._bar and log.frontier > self._bar.total:
            # The bar counts the batches of one epoch, while the lines count the whole run.
            log.declared_step = log.remaining_seconds = None
            log.max_steps = None if log.max_steps == self._bar.total else log.max_steps
        log.estimated = self._steps.estimated
        return log

    def _line(self, raw: str) -> None:
        line = lines.clean(raw)
        bar, rest = lines.find_bar(line)
        if bar and bar.may_be_training and _CURSOR_UP not in raw:
            self._see_bar(bar)
        self._writer.log.pulse += bar is not None
        if line.strip():
            if bar and self._tail_is_bar:
                self._tail.pop()
            self._tail.append(line[:400])
            self._tail_is_bar = bool(bar) and not rest
        if not rest.strip():
            return
        if records := lines.find_dicts(rest):
            for record in records:
                self._see_dict(record)
        elif not self._known.has_dicts and (pairs := lines.find_counted_pairs(rest[:4096])):
            self._records.append(pairs)
            self._writer.log.by_trainer = False
            self._crash.clear()
        else:
            self._see_text(rest)

    def _see_text(self, line: str) -> None:
        self._crash.see(line)
        if _TRAINING_BEGINS in line:
            self._launch()
            self._expecting_bar = True
        elif found := _ANNOUNCED.search(line):
            self._announced[found[1]] = int(found[2].replace(",", ""))
            total = self._announced.get("Total optimization steps")
            self._writer.log.max_steps = total or self._writer.log.max_steps
            if total and (epochs := self._announced.get("Num Epochs")) and not self._pace:
                self._steps.pace = Pace(total / epochs)

    def _see_dict(self, record: Record) -> None:
        if not self._known.has_dicts:
            self._known.has_dicts = True
            if self._records or self._writer.log.names:
                self._known.lessons = Lessons(Dialect())
                raise RereadError
        self._writer.log.by_trainer = True
        other = self._other_bar
        if "loss" in record and other and 0 < other.done < other.total and not self._erased:
            self._adopt(other)
        if "train_runtime" in record or (self._bar is None and "loss" in record):
            self._crash.clear()
        self._steps.printed(record)
        self._records += self._steps.placed()

    def _see_bar(self, bar: Bar) -> None:
        erased, self._erased, held = self._erased, False, self._bar
        log = self._writer.log
        if held is None or self._expecting_bar:
            self._adopt(bar)
        elif bar.total != held.total or bar.done < held.done:
            restarts = bar.total == held.total and not bar.done and not log.finished
            only_evaluated = held.done == held.total and not log.by_trainer
            if not (erased or restarts or only_evaluated or (self._crash.cause and not bar.done)):
                self._other_bar = bar  # an evaluation, unless training turns out to log under it
                return
            self._adopt(bar)
        self._advance(bar, erased)

    def _adopt(self, bar: Bar) -> None:
        if self._bar is not None and not self._expecting_bar:
            self._launch()
        self._bar, self._expecting_bar = bar._replace(done=0), False
        self._writer.log.max_steps = bar.total
        self._steps.bar_step = bar.done

    def _launch(self) -> None:
        self._flush(final=True)
        log = self._writer.log
        self._seconds_before += log.launch_seconds or 0.0
        log.launch_seconds, self._rewound = None, False
        log.carry_on()
        self._steps = StepFinder(self._pace)
        self._crash.clear()

    def _advance(self, bar: Bar, erased: bool) -> None:
        log, moved = self._writer.log, self._bar is not None and bar.done > self._bar.done
        self._bar, self._other_bar, self._steps.bar_step = bar, None, bar.done
        if moved and not self._rewound:
            # After a resume the bar starts at 0 and jumps, so only now is the start known.
            self._rewound = True
            if log.by_trainer and log.names and not log.evaluation_only:
                log.rewind(bar.done)
            log.origin = bar.done
        if moved:
            log.put(bar.done, {CLOCK: self._seconds_before + bar.elapsed})
            # tqdm draws once more as it closes, after the traceback.
            self._advances_since_crash = self._advances_since_crash + 1 if self._crash.cause else 0
            if self._advances_since_crash > 1:
                self._crash.clear()
            if (
                bar.postfix
                and not self._known.has_dicts
                and (pairs := lines.find_pairs(bar.postfix))
            ):
                self._records.append({**pairs, "step": bar.done})
        if bar.done and (log.by_trainer or not log.names):
            log.declared_step, log.remaining_seconds = bar.done, bar.remaining
        log.launch_seconds = bar.elapsed
        log.launched |= erased or 0 < bar.done < bar.total
        if erased:
            log.by_trainer |= not log.names
            self._steps.redrawn(bar.done)
            self._records += self._steps.placed()

    def _flush(self, final: bool = False) -> None:
        records, self._records = self._records + self._steps.placed(final), []
        declared = self._writer.log.declared_step
        self._writer.add(tabulate(records))
        if declared is not None and self._bar and self._bar.done == declared:
            self._writer.log.declared_step = declared
