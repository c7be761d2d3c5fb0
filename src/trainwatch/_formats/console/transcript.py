"""Goes through console output in order, keeping track of launches, bars and crashes."""

from __future__ import annotations

import copy
import re
from collections import deque

from trainwatch._formats.console import lines
from trainwatch._formats.console.counts import Counts
from trainwatch._formats.console.crash import CrashWatch
from trainwatch._formats.console.lines import Bar
from trainwatch._formats.console.step_finder import Pace, PrintedValues, StepFinder
from trainwatch._formats.io.reader import RereadError
from trainwatch._formats.tables.cells import tabulate
from trainwatch._formats.tables.dialects import Dialect
from trainwatch._formats.tables.writer import ParseHints, TableWriter
from trainwatch._hook.masking import mask_text
from trainwatch._model.log import CLOCK, Log

_SEGMENT = re.compile(r"([^\r\n]*)(\r\n|\r|\n|$)")
_ANNOUNCED = re.compile(r"(Total optimization steps|Num Epochs|\bmax_iters) = (\d[\d,]{0,18})")
_CURSOR_UP = "\x1b[A"
_TAIL_LINES = 40
# Where a log's metrics are. Each is a surer source than the one before, and displaces it.
ON_THE_BAR, ON_LINES, IN_DICTS = range(3)


class Knowledge:
    """Outlives a reading, so that the next one starts out with it."""

    def __init__(self) -> None:
        self.hints = ParseHints(Dialect())
        self.metrics_are = ON_THE_BAR


class Transcript:
    def __init__(self, known: Knowledge, pace: Pace | None) -> None:
        self.redraws: list[int] = []
        self._known, self._pace = known, pace
        self._writer = TableWriter(known.hints)
        self._steps, self._crash, self._counts = StepFinder(pace), CrashWatch(), Counts()
        self._records: list[PrintedValues] = []
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._announced: dict[str, int] = {}
        self._bar: Bar | None = None
        self._other_bar: Bar | None = None
        self._erased = self._expecting_bar = self._rewound = self._tail_is_bar = False
        self._advances_since_crash = 0
        # What earlier bars counted: steps if there is a bar for each epoch, and seconds.
        self._steps_before, self._seconds_before = 0, 0.0

    def fork(self) -> Transcript:
        twin = copy.copy(self)
        twin._writer, twin._steps = self._writer.fork(), self._steps.fork()
        twin._crash, twin._counts = copy.copy(self._crash), copy.copy(self._counts)
        twin._tail, twin._announced = self._tail.copy(), dict(self._announced)
        twin._records, twin.redraws = [], []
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
        log, cause, bar = self._writer.log, self._crash.cause, self._bar
        log.interrupted = bool(cause and cause.startswith("KeyboardInterrupt"))
        log.crash = mask_text(cause) if cause and not log.interrupted else None
        log.tail = tuple(self._tail)
        log.positional |= self._steps.counted
        log.estimated = self._steps.estimated
        if self._known.metrics_are == ON_LINES:
            unit = self._known.hints.evidence.unit
            log.max_steps = self._counts.total(unit) or self._announced.get("max_iters")
            # A bar may count something else than the lines do, such as one epoch's batches.
            if bar and unit == "step" and not self._steps_before and log.frontier <= bar.done + 1:
                log.declared_step, log.remaining_seconds = bar.done, bar.remaining
                log.max_steps = log.max_steps or bar.total
        elif self._steps_before:
            log.max_steps = log.remaining_seconds = None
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
        dicts, time = lines.find_dicts(rest), lines.find_time(rest)
        if any(map(lines.is_from_trainer, dicts)):
            self._learn(IN_DICTS)
        if self._known.metrics_are == IN_DICTS:
            for record in dicts:
                self._see_dict(self._counts.see(record, None if self._bar else time))
        elif dicts := dicts or list(filter(None, [lines.find_counted_pairs(rest)])):
            self._learn(ON_LINES)
            self._records += [self._counts.see(record, time) for record in dicts]
            self._crash.clear()
        if not dicts:
            self._see_text(rest)

    def _learn(self, metrics_are: int) -> None:
        if metrics_are > self._known.metrics_are:
            self._known.metrics_are, self._known.hints = metrics_are, ParseHints(Dialect())
            raise RereadError

    def _see_text(self, line: str) -> None:
        self._crash.see(line)
        if lines.TRAINING_BEGINS in line:
            self._launch()
            self._expecting_bar = True
        elif found := _ANNOUNCED.search(line):
            self._announced[found[1]] = int(found[2].replace(",", ""))
            total = self._announced.get("Total optimization steps")
            self._writer.log.max_steps = total or self._writer.log.max_steps
            if total and (epochs := self._announced.get("Num Epochs")) and not self._pace:
                self._steps.pace = Pace(total / epochs)

    def _see_dict(self, record: PrintedValues) -> None:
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
        log, plain_loop = self._writer.log, self._known.metrics_are != IN_DICTS
        if held is None or self._expecting_bar:
            self._adopt(bar)
        elif bar.total != held.total or bar.done < held.done:
            again = bar.total == held.total and not bar.done
            complete = held.done == held.total
            if again and plain_loop and (complete or erased) and not self._crash.cause:
                self._steps_before += held.total  # the next epoch
                self._seconds_before += held.elapsed
                self._bar, erased = bar, False
            elif (
                (erased and bar.done)
                or (again and not log.finished)
                or (complete and not log.by_trainer and bar.total > held.total)
                or (self._crash.cause and not bar.done)
            ):
                self._adopt(bar)
            else:
                self._other_bar = bar  # an evaluation, unless training turns out to log under it
                return
        self._advance(bar, erased)

    def _adopt(self, bar: Bar) -> None:
        if self._bar is not None and not self._expecting_bar:
            self._launch()
        self._bar, self._expecting_bar = bar._replace(done=0, postfix=""), False
        self._writer.log.max_steps = bar.total
        self._steps.bar_step = bar.done

    def _launch(self) -> None:
        self._flush(final=True)
        log = self._writer.log
        self._seconds_before += self._bar.elapsed if self._bar else 0.0
        self._rewound, self._steps_before = False, 0
        log.carry_on()
        self._steps = StepFinder(self._pace)
        self._crash.clear()

    def _advance(self, bar: Bar, erased: bool) -> None:
        held, self._bar = self._bar or bar, bar
        self._other_bar, self._steps.bar_step = None, bar.done
        if bar.done > held.done:
            # tqdm draws once more as it closes, after the traceback.
            self._advances_since_crash = self._advances_since_crash + 1 if self._crash.cause else 0
            if self._advances_since_crash > 1:
                self._crash.clear()
        if self._known.metrics_are != ON_LINES:
            self._take_progress(bar, held, erased)

    def _take_progress(self, bar: Bar, held: Bar, erased: bool) -> None:
        log, step = self._writer.log, self._steps_before + bar.done
        if bar.done > held.done:
            if not self._rewound:
                # After a resume the bar starts at 0 and jumps, so only now is the start known.
                if log.by_trainer and log.names and not log.evaluation_only:
                    log.rewind(step)
                log.origin, self._rewound = step, True
            log.put(step, {CLOCK: self._seconds_before + bar.elapsed})
        # Values are set after the step that they belong to, and linger into the next.
        is_new = bar.postfix != held.postfix and self._known.metrics_are == ON_THE_BAR
        if is_new and (pairs := lines.find_pairs(bar.postfix)):
            self._records.append({**pairs, "step": step})
        if step:
            log.declared_step, log.remaining_seconds = step, bar.remaining
        log.launch_seconds = bar.elapsed
        log.launched |= erased or 0 < bar.done < bar.total
        if erased:
            log.by_trainer |= not log.names and not self._records
            self.redraws.append(step)
            self._steps.redrawn(step)
            self._records += self._steps.placed()

    def _flush(self, final: bool = False) -> None:
        records, self._records = self._records + self._steps.placed(final), []
        declared = self._writer.log.declared_step
        self._writer.add(tabulate(records))
        if self._bar and self._steps_before + self._bar.done == declared:
            self._writer.log.declared_step = declared  # buffered dicts lag behind the bar
