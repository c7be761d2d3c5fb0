"""Goes through console output in order, keeping track of launches, bars and crashes."""

from __future__ import annotations

import copy
import dataclasses
import re
from collections import deque

from trainwatch._formats.console import lines
from trainwatch._formats.console.counts import Counts
from trainwatch._formats.console.crash import CrashWatch
from trainwatch._formats.console.lines import Bar
from trainwatch._formats.console.placing import Printed, Replay, UnplacedDicts
from trainwatch._formats.console.step_finder import PrintedValues, StepFinder
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.draft import ending_by
from trainwatch._formats.io.reader import RereadError
from trainwatch._formats.tables.cells import tabulate
from trainwatch._formats.tables.writer import ParseHints, TableWriter
from trainwatch._model.curves import CLOCK, Numbering, only_evaluations
from trainwatch._model.log import Log, Pace, Printout, Redraws
from trainwatch._model.series import Column
from trainwatch._model.traits import Precedence, Traits

_SEGMENT = re.compile(r"([^\r\n]*)(\r\n|\r|\n|$)")
_ANNOUNCED = re.compile(r" = (\d[\d,]{0,18})")
_MAX_ITERS = "max_iters"
_CURSOR_UP = "\x1b[A"
_TAIL_LINES = 40
# Well beyond what is shown, so that no secret is cut before it is masked.
_TAIL_WIDTH = 4000
# Where a log's metrics are. Each is a surer source than the one before, and displaces it.
ON_THE_BAR, ON_LINES, IN_DICTS = range(3)


class ConsoleHints:
    """Outlives a reading, so that the next one starts out with it."""

    def __init__(self) -> None:
        self.table = ParseHints()
        self.metrics_are = ON_THE_BAR


class Transcript:
    def __init__(self, hints: ConsoleHints, dialects: Dialects) -> None:
        self._hints, self._dialect = hints, dialects.console
        self._writer, self._replay = TableWriter(hints.table, dialects.closing), Replay(dialects)
        self._steps, self._crash, self._counts = self._step_finder(), CrashWatch(), Counts()
        self._records: list[PrintedValues] = []
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._announced: dict[str, int] = {}
        self._bar: Bar | None = None
        self._other_bar: Bar | None = None
        self._in_dialect = self._erased = self._expecting_bar = self._rewound = False
        self._tail_is_bar = self._after_bar = False
        self._advances_since_crash = self._bars = 0
        # What earlier bars counted: steps if there is a bar for each epoch, and seconds.
        self._steps_before, self._seconds_before = 0, 0.0
        # The bar's own step, time left and clock. Dicts lag behind it, and must not rewind them.
        self._reached: tuple[int, float | None] | None = None
        self._clock = Column(CLOCK)
        self._redraws: list[int] = []
        self._printed: list[Printed] = self._replay.printed

    def is_own_bar(self, text: str) -> bool:
        bar, rest = lines.find_bar(text)
        return bool(bar and self._bar and bar.total == self._bar.total and not rest)

    def feed(self, text: str) -> None:
        for segment, ending in _SEGMENT.findall(text):
            if segment.strip(" "):
                self._line(segment)
            elif self._after_bar:
                pass  # It only pads a bar that was fed before its line had ended.
            elif len(segment) > 8 and (ending == "\r" or (ending and self._tail_is_bar)):
                self._erased = True
                self._steps.erased()
            if segment or ending:
                self._after_bar = not ending
        self._flush()

    def log(self, rest: str) -> Log:
        """As if `rest` had been fed too. It may yet grow, so it goes into a copy."""
        trial = self._fork()
        trial.feed(rest)
        log = trial._finish()
        redraws = Redraws(self._redraws, len(self._redraws), tuple(trial._redraws))
        unplaced = log.positional and trial._in_dialect and trial._bar is None
        printout = Printout(
            tuple(trial._tail),
            redraws if redraws.length or redraws.unsure else None,
            UnplacedDicts(self._replay, len(self._printed), trial._printed) if unplaced else None,
        )
        return dataclasses.replace(log, printout=printout)

    def _fork(self) -> Transcript:
        twin = copy.copy(self)
        twin._writer, twin._steps = self._writer.fork(), self._steps.fork()
        twin._crash, twin._counts = copy.copy(self._crash), copy.copy(self._counts)
        twin._tail, twin._announced = self._tail.copy(), dict(self._announced)
        twin._clock = self._clock.fork()
        twin._records, twin._redraws, twin._printed = [], [], []
        return twin

    def _step_finder(self) -> StepFinder:
        return StepFinder(Pace(), self._dialect.closing_key)

    def _finish(self) -> Log:
        self._flush(final=True)
        draft, bar = self._writer.draft, self._bar
        draft.ending = ending_by(self._crash.cause)._replace(finished=draft.ending.finished)
        if draft.points.numbering is Numbering.EXACT:
            draft.points.numbering = self._steps.numbering
        progress = draft.progress._replace(pulse=self._bars)
        if self._reached:
            progress = progress._replace(step=self._reached[0], remaining_seconds=self._reached[1])
        if self._hints.metrics_are == ON_LINES:
            unit = self._hints.table.evidence.unit
            total = self._counts.total(unit) or self._announced.get(_MAX_ITERS)
            # A bar may count something else than the lines do, such as one epoch's batches.
            agrees = bar and not self._steps_before and draft.points.frontier <= bar.done + 1
            if bar and agrees and unit == "step":
                progress = progress._replace(step=bar.done, remaining_seconds=bar.remaining)
                total = total or bar.total
            progress = progress._replace(max_steps=total)
        elif self._steps_before:
            progress = progress._replace(max_steps=None, remaining_seconds=None)
        draft.progress = progress
        traits = self._dialect.traits if self._in_dialect else Traits()
        # A console's total may be only one epoch's, so its last step proves no end.
        log = draft.log(
            traits._replace(precedence=Precedence.FOUR_DIGITS, announces_end=True, is_console=True)
        )
        clock = self._clock.series() if self._clock.size else log.curves.clock
        return dataclasses.replace(log, curves=log.curves._replace(clock=clock))

    def _line(self, raw: str) -> None:
        line = lines.clean(raw)
        bar, rest = lines.find_bar(line)
        if bar:
            if bar.may_be_training and _CURSOR_UP not in raw:
                self._see_bar(bar)
            if self._tail_is_bar:
                self._tail.pop()
            self._bars, self._tail_is_bar = self._bars + 1, True
            self._tail.append(line[: len(line) - len(rest)][:_TAIL_WIDTH])
        if not rest.strip():
            return
        self._tail.append(rest[:_TAIL_WIDTH])
        self._tail_is_bar = False
        dicts, time = lines.find_dicts(rest, self._dialect), lines.find_time(rest)
        if any(map(self._dialect.printed, dicts)):
            self._learn(IN_DICTS)
        if self._hints.metrics_are == IN_DICTS:
            for record in dicts:
                self._see_dict(self._counts.see(record, None if self._bar else time))
        elif dicts := dicts or list(filter(None, [lines.find_counted_pairs(rest)])):
            self._learn(ON_LINES)
            self._records += [self._counts.see(record, time) for record in dicts]
            self._crash.clear()
        if not dicts:
            self._see_text(rest)

    def _learn(self, metrics_are: int) -> None:
        if metrics_are > self._hints.metrics_are:
            self._hints.metrics_are, self._hints.table = metrics_are, ParseHints()
            raise RereadError

    def _see_text(self, line: str) -> None:
        dialect = self._dialect
        self._crash.see(line)
        if dialect.launch_line in line:
            self._launch()
            self._expecting_bar = True
        elif found := _ANNOUNCED.search(line):
            for label in (dialect.steps_label, dialect.epochs_label, _MAX_ITERS):
                if line.endswith(label, 0, found.start()):
                    self._announce(label, int(found[1].replace(",", "")))

    def _announce(self, label: str, count: int) -> None:
        self._announced[label] = count
        if total := self._announced.get(self._dialect.steps_label):
            self._writer.draft.declare_total(total)
            if epochs := self._announced.get(self._dialect.epochs_label):
                self._steps.pace = Pace(total / epochs)

    def _see_dict(self, record: PrintedValues) -> None:
        self._in_dialect, other = True, self._other_bar
        if "loss" in record and other and 0 < other.done < other.total and not self._erased:
            self._adopt(other)
        if self._dialect.closing_key in record or (self._bar is None and "loss" in record):
            self._crash.clear()
        if self._bar is None:
            self._printed.append(record)
        self._steps.printed(record)
        self._records += self._steps.placed()

    def _see_bar(self, bar: Bar) -> None:
        erased, self._erased, held = self._erased, False, self._bar
        plain_loop = self._hints.metrics_are != IN_DICTS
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
                or (again and not self._has_finished())
                or (complete and not self._in_dialect and bar.total > held.total)
                or (self._crash.cause and not bar.done)
            ):
                # A dict that waits for this very redraw is the new launch's first. A bar at 0 is
                # no redraw, though the last launch may have died between an erasure and its own.
                erased = erased and bar.done > 0
                waiting = self._steps.withdraw() if erased else []
                self._adopt(bar)
                for record in waiting:
                    self._steps.erased()
                    self._steps.printed(record)
            else:
                self._other_bar = bar  # an evaluation, unless training turns out to log under it
                return
        self._advance(bar, erased)

    def _has_finished(self) -> bool:
        self._flush()
        return self._writer.draft.ending.finished

    def _adopt(self, bar: Bar) -> None:
        if self._bar is not None and not self._expecting_bar:
            self._launch()
        self._bar, self._expecting_bar = bar._replace(done=0, postfix=""), False
        self._writer.draft.declare_total(bar.total)
        self._steps.bar_step = bar.done

    def _launch(self) -> None:
        self._flush(final=True)
        self._seconds_before += self._bar.elapsed if self._bar else 0.0
        self._rewound, self._steps_before, self._reached = False, 0, None
        self._writer.draft.carry_on()
        self._printed.append(None)
        self._steps = self._step_finder()
        self._crash.clear()

    def _advance(self, bar: Bar, erased: bool) -> None:
        held, self._bar = self._bar or bar, bar
        self._other_bar, self._steps.bar_step = None, bar.done
        if bar.done > held.done:
            # tqdm draws once more as it closes, after the traceback.
            self._advances_since_crash = self._advances_since_crash + 1 if self._crash.cause else 0
            if self._advances_since_crash > 1:
                self._crash.clear()
        if self._hints.metrics_are != ON_LINES:
            self._take_progress(bar, held, erased)

    def _take_progress(self, bar: Bar, held: Bar, erased: bool) -> None:
        draft, step = self._writer.draft, self._steps_before + bar.done
        if bar.done > held.done:
            if not self._rewound:
                # After a resume the bar starts at 0 and jumps, so only now is the start known.
                self._flush()
                self._clock.drop_from(step)
                names = draft.points.names
                if self._in_dialect and names and not only_evaluations(names):
                    draft.rewind(step)
                draft.points.launch_step, self._rewound = step, True
            if step > self._clock.last_step:
                self._clock.put(step, self._seconds_before + bar.elapsed)
        # Values are set after the step that they belong to, and linger into the next.
        is_new = bar.postfix != held.postfix and self._hints.metrics_are == ON_THE_BAR
        if is_new and (pairs := lines.find_pairs(bar.postfix)):
            self._records.append({**pairs, "step": step})
        if step:
            self._reached = step, bar.remaining
        has_trained = draft.launch.has_trained or erased or 0 < bar.done < bar.total
        draft.launch = draft.launch._replace(has_trained=has_trained, seconds=bar.elapsed)
        if erased:
            # A bar erased for a print that went elsewhere: the dicts are in another file.
            self._in_dialect = self._in_dialect or not (self._records or draft.points.names)
            self._redraws.append(step)
            self._steps.redrawn(step)
            self._records += self._steps.placed()

    def _flush(self, final: bool = False) -> None:
        records, self._records = self._records + self._steps.placed(final), []
        if records:
            self._writer.add(tabulate(records))
