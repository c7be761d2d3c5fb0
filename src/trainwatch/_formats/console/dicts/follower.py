"""Follows printed dicts and the bar around them, from launch to launch."""

from __future__ import annotations

import copy
import dataclasses
import re
from typing import NamedTuple

import numpy as np

from trainwatch._formats.console.dicts.step_finder import PrintedValues, StepFinder, step_reason
from trainwatch._formats.console.grammar.layout import Form, Layout
from trainwatch._formats.console.loop.entries import seconds_in, times_of
from trainwatch._formats.console.loop.points import Stopwatch
from trainwatch._formats.console.overflows import Overflows
from trainwatch._formats.console.runs.starts import Restart, Sign, StartWatch
from trainwatch._formats.crashes import CrashWatch
from trainwatch._formats.dialects import ConsoleDialect, Dialects
from trainwatch._formats.fields import number, tabulate
from trainwatch._formats.ingest import Ingest, IngestHints
from trainwatch._model import metrics
from trainwatch._model.column import Column
from trainwatch._model.curves import CLOCK, Numbering, only_evaluations
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import BarSteps, LastBarFrame, Log, Pace, Printout, UnplacedRecords
from trainwatch._model.series import NO_STEP
from trainwatch._model.traits import Traits
from trainwatch._text.durations import parse_duration

_DICT = re.compile(r"\{'[^{}]*\}")
_ITEM = re.compile(r"'([^']+)': (?:np\.float\d+\(|tensor\()?'?([^,'})]+)")


def find_dicts(line: str, dialect: ConsoleDialect) -> list[PrintedValues]:
    """Returns the dicts of metrics in a line. They are matched, and never evaluated."""
    records = []
    for text in _DICT.findall(line):
        items = ((name, number(value)) for name, value in _ITEM.findall(text))
        record = {name: value for name, value in items if value is not None}
        if dialect.printed(record) or _is_placed_result(record):
            records.append(record)
    return records


def _is_placed_result(record: PrintedValues) -> bool:
    """Whether a dict has a loss or a score beside an epoch or a step."""
    placed = not record.keys().isdisjoint(("epoch", "step"))
    return placed and any(metrics.kind(name) <= metrics.Kind.TASK for name in record)


# Another job may log less often: its first epoch may be this many times that of the last one, or
# this many times less than where that ended.
_NEAR_FIRST, _BEGINNING = 1.5, 10
_ANNOUNCED = re.compile(r" = (\d[\d,]{0,18})")


class Bar(NamedTuple):
    """The numbers in one frame of a progress bar."""

    done: int
    total: int
    elapsed: float
    # This stays as text, since only the last frame's is ever parsed.
    remaining: str


class DictFollower:
    """Builds a log from printed dicts, with the steps of the training bar.

    tqdm erases its bar before each print, and redraws it afterwards. That frame has the dict's
    step:

         10%|#   | 10/100 [00:05<00:45, 2.0it/s]                  The first bar is the training bar.
        (spaces between carriage returns)                        The bar is erased.
        {'loss': 0.9, 'learning_rate': 0.001, 'epoch': 0.1}      This waits for its step.
         10%|#   | 10/100 [00:05<00:45, 2.0it/s]                  The dict is placed at step 10.
         50%|##  | 2/4 [00:01<00:01, 2.0it/s]                     Another total is an evaluation's.

    A new launch begins at the trainer's launch line, or when another bar takes the training bar's
    place, as one does after a crash.
    """

    def __init__(self, dialects: Dialects, is_scrollback: bool, starts: StartWatch) -> None:
        self._starts = starts
        # The epoch of the first dict with a loss, and how training has ended since the last one.
        self._first_epoch: float | None = None
        self._ended = Ending()
        # The epoch of the first evaluation. One that early, after the end, is another training's.
        self._first_evaluated: float | None = None
        self._dialect = dialects.console
        self._is_scrollback = is_scrollback
        # The step finder gives each record a step, as soon as it can tell one.
        hints = IngestHints(names=frozenset(["step"]))
        self._ingest = Ingest(dialects.of_a_known_trainer(), hints)
        self._steps = self._step_finder()
        self._crash = CrashWatch()
        self._overflows = Overflows()
        self._records: list[PrintedValues] = []
        self._announced: dict[str, int] = {}
        self._bar: Bar | None = None
        self._other_bar: Bar | None = None
        self.has_dicts = self.has_launch_line = self.has_redraws = False
        self._erased = self._expecting_bar = self._rewound = False
        self._advances_since_crash = 0
        self._seconds_before = 0.0
        self._stopwatch = Stopwatch()
        # The bar's own step, time left and clock. Dicts lag behind it, and must not rewind them.
        self._reached: tuple[int, str] | None = None
        self._clock = Column(CLOCK)
        # These steps and their times have yet to be added to the clock.
        self._timed: list[tuple[int, float]] = []
        self._timed_until = NO_STEP
        self._redraws: list[int] = []
        # Each dict, or None where a launch began, for as long as no redraw has given them steps.
        self._printed: list[PrintedValues | None] = []
        # This counts the launch's dicts with no frame just before them, less those with one.
        self._undrawn = 0
        self._is_drawn = False
        # Dicts have been placed under this bar. A pasted terminal may have few of its frames.
        self._has_own_points = False

    def see(self, line: str, layout: Layout, has_rival: bool = False) -> None:
        """Takes a line. If other lines have given the loss, only a dict with one takes over."""
        if at := layout.bar:
            if at.may_be_training and at.total and at.elapsed and not at.is_nested:
                done, total = int(at.done.read(line)), int(at.total.read(line))
                remaining = at.remaining.text(line) if at.remaining else ""
                self._see_bar(Bar(done, total, seconds_in(line, at.elapsed) or 0.0, remaining))
        elif layout.form is Form.ERASURE:
            self._erased = True
            self._steps.erased()
        elif layout.has_dict and (dicts := find_dicts(line, self._dialect)):
            printed = list(filter(self._dialect.printed, dicts))
            if not self.has_dicts and any("loss" in one or not has_rival for one in printed):
                self.has_dicts = True
                self._starts.forget_restarts()  # What the loop's follower made of the bars is void.
                self._starts.forget_entries()
            seconds = (
                None
                if self._bar
                else self._stopwatch.read(times_of(line, layout), steps_on=0, is_new_count=False)
            )
            for record in dicts if self.has_dicts else printed:
                self._see_dict(record if seconds is None else {**record, "elapsed": seconds})
        elif layout.may_be_notice or self._crash.in_traceback:
            self._see_text(line)

    def see_bars(self, bars: list[tuple[int, int, float, bytes]]) -> None:
        """Takes consecutive frames. One in the middle of a rising run adds only its time."""
        last = None
        timed = self._timed
        for bar, following in zip(bars, [*bars[1:], None], strict=True):
            done, total, elapsed, remaining = bar
            if (
                last
                and following
                and last[0] < done < following[0]
                and last[1] == total == following[1]
            ):
                if done > self._timed_until:
                    timed.append((done, self._seconds_before + elapsed))
                    self._timed_until = done
                last = bar
                continue
            self._see_bar(seen := Bar(done, total, elapsed, remaining.decode()))
            is_steady = self._bar is seen and self._rewound and not self._crash.found
            last = bar if is_steady and self._ingest.launch.has_trained else None

    @property
    def in_traceback(self) -> bool:
        return self._crash.in_traceback

    @property
    def ends_in_traceback(self) -> bool:
        return self._crash.is_cut_off

    def flush(self, final: bool = False) -> None:
        """Passes on the placed dicts. If `final`, none waits for its redraw any longer."""
        if self._timed:
            steps, seconds = zip(*self._timed, strict=True)
            self._clock.extend(np.array(steps), np.array(seconds))
            self._timed.clear()
        if self._bar:
            ingest = self._ingest
            ingest.launch = ingest.launch._replace(seconds=self._bar.elapsed)
        records = self._records + self._steps.placed(final)
        self._records = []
        if records:
            self._ingest.add(tabulate(records))

    def fork(self, starts: StartWatch) -> DictFollower:
        """Returns a copy for trying an unfinished line. Its lists have only what it adds."""
        twin = copy.copy(self)
        twin._starts = starts
        twin._ingest = self._ingest.fork()
        twin._steps = self._steps.fork()
        twin._crash = copy.copy(self._crash)
        twin._stopwatch = copy.copy(self._stopwatch)
        twin._announced = dict(self._announced)
        twin._clock = self._clock.fork()
        twin._overflows = copy.copy(self._overflows)
        twin._records = []
        twin._redraws = []
        twin._printed = []
        twin._timed = []
        return twin

    def log(self, trial: DictFollower) -> Log:
        """Returns the log of `trial`, a fork that has seen the unfinished last line too."""
        log = trial._finish()
        bar = trial._bar
        redraws = BarSteps(self._redraws, len(self._redraws), tuple(trial._redraws))
        lacks_redraws = self._is_scrollback or (trial._undrawn > 0 and not trial.has_redraws)
        last_frame = (
            LastBarFrame(bar.done, bar.total) if bar and bar.done and lacks_redraws else None
        )
        unplaced = None
        if trial.has_dicts and (last_frame or (log.positional and bar is None)):
            unplaced = UnplacedRecords(
                self._printed, len(self._printed), trial._printed, last_frame
            )
        has_redraws = redraws.length or redraws.unsure
        return dataclasses.replace(
            log, printout=Printout((), redraws if has_redraws else None, unplaced)
        )

    def _step_finder(self) -> StepFinder:
        return StepFinder(Pace(), self._dialect.closing_key)

    def _finish(self) -> Log:
        self.flush(final=True)
        ingest = self._ingest
        ingest.ending = Ending.by(self._crash.found, ingest.ending.finished)
        if ingest.points.numbering is Numbering.EXACT:
            ingest.points.numbering = self._steps.numbering
        if self._reached:
            step, remaining = self._reached
            ingest.progress = ingest.progress._replace(
                step=step, remaining_seconds=parse_duration(remaining)
            )
        # A bar that is erased for prints which went elsewhere has its dicts in another file.
        is_sure = self.has_dicts or self.has_redraws
        traits = self._dialect.traits if is_sure else Traits()
        log = ingest.log(traits, step_reason(ingest.points.numbering))
        clock = self._clock.series() if self._clock.size else log.curves.clock
        return dataclasses.replace(log, curves=log.curves._replace(clock=clock))

    def _see_text(self, line: str) -> None:
        dialect = self._dialect
        self._crash.see(line)
        self._overflows.see(line)
        if dialect.launch_line in line:
            self._launch()
            self._expecting_bar = self.has_launch_line = True
        elif found := _ANNOUNCED.search(line):
            for label in (dialect.steps_label, dialect.epochs_label):
                if line.endswith(label, 0, found.start()):
                    self._announce(label, int(found[1].replace(",", "")))

    def _announce(self, label: str, count: int) -> None:
        """Takes a total of steps or of epochs that the trainer prints as it starts."""
        self._announced[label] = count
        if total := self._announced.get(self._dialect.steps_label):
            self._ingest.declare_total(total)
            if epochs := self._announced.get(self._dialect.epochs_label):
                self._steps.pace = Pace(total / epochs)

    def _see_dict(self, record: PrintedValues) -> None:
        other = self._other_bar
        trains = "loss" in record
        if trains:
            self._note_start(record)
        elif "epoch" in record and self._dialect.closing_key not in record:
            self._note_evaluation(record["epoch"])
        if trains and other and 0 < other.done < other.total and not self._erased:
            self._adopt(other)
        if self._dialect.closing_key in record:
            if not trains:
                self._ended = Ending(finished=True)
                self._starts.trained(self._starts.line, self._starts.start.reach)
            if not Ending.by(self._crash.found).interrupted:
                self._crash.clear()
        elif self._bar is None and trains:
            self._note_crash()
        if trains:
            record = {**self._overflows.take(), **record}
        if not self.has_redraws:
            self._printed.append(record)
        if trains:
            self._undrawn += -1 if self._is_drawn else 1
            self._is_drawn = False
        self._steps.printed(record)
        placed = self._steps.placed()
        self._records += placed
        self._has_own_points |= bool(self._bar) and any("loss" in one for one in placed)

    def _note_start(self, record: PrintedValues) -> None:
        """Takes a dict with a loss. It begins a new start if its epoch is back at the first."""
        starts, epoch = self._starts, record.get("epoch", 0.0)
        ending = (
            self._ended
            if self._ended.finished
            else Ending.by(self._crash.found or self._ended.crash)
        )
        if self._first_epoch is None:
            self._first_epoch = epoch
        reach = starts.start.reach if starts.start.entries else -1.0
        is_back = epoch < reach or (ending.finished and epoch == reach)
        is_early = epoch <= max(_NEAR_FIRST * self._first_epoch, reach / _BEGINNING)
        if is_back and is_early:
            starts.offer(Restart(Sign.AFRESH, starts.start, starts.line, ending))
        starts.trained(starts.line, epoch)
        self._ended = Ending()

    def _note_evaluation(self, epoch: float) -> None:
        """Takes an evaluation's dict. A short training may print no other until it ends."""
        starts, first = self._starts, self._first_evaluated
        if first is None:
            self._first_evaluated = None if self._ended.finished else epoch
        elif self._ended.finished and epoch <= first and epoch < starts.start.reach:
            starts.offer(Restart(Sign.AFRESH, starts.start, starts.line, self._ended))
            self._ended = Ending()
        if self._first_epoch is None and not self._ended.finished:
            starts.trained(starts.line, epoch)

    def _see_bar(self, bar: Bar) -> None:
        """Takes a frame, which is the training bar's, a new launch's or an evaluation's."""
        erased = self._erased
        self._erased = False
        previous = self._bar
        if previous is None or self._expecting_bar:
            self._adopt(bar)
        elif bar.total != previous.total or bar.done < previous.done:
            again = bar.total == previous.total and not bar.done
            prepared = previous.done == previous.total and not (self.has_dicts or self.has_redraws)
            if not (
                (erased and bar.done)
                or (again and not self._has_finished())
                or (prepared and bar.total > previous.total)
                or (self._crash.found and not bar.done)
            ):
                self._other_bar = bar  # an evaluation, unless training turns out to log under it
                return
            # A dict that waits for this very redraw is the new launch's first. A bar at 0 is
            # no redraw, though the last launch may have died between an erasure and its own.
            erased = erased and bar.done > 0
            waiting = self._steps.withdraw() if erased else []
            self._adopt(bar)
            for record in waiting:
                self._steps.erased()
                self._steps.printed(record)
        self._advance(bar, erased)

    def _has_finished(self) -> bool:
        self.flush()
        return self._ingest.ending.finished

    def _adopt(self, bar: Bar) -> None:
        """Makes this the training bar. If it replaces another, a new launch begins."""
        if self._bar is not None and not self._expecting_bar:
            self._launch()
        self._bar = bar._replace(done=0)
        self._has_own_points = False
        self._expecting_bar = False
        self._ingest.declare_total(bar.total)
        self._steps.bar_step = bar.done

    def _launch(self) -> None:
        """Ends the current launch, and prepares for the next."""
        self.flush(final=True)
        self._seconds_before += self._bar.elapsed if self._bar else 0.0
        self._ingest.carry_on()
        self._note_crash()
        self._rewound = False
        self._reached = None
        self._undrawn = 0
        self._printed.append(None)
        self._steps = self._step_finder()

    def _note_crash(self) -> None:
        """Records how the last launch ended, so that its crash is no longer current."""
        ingest, cause = self._ingest, self._crash.found
        if cause:
            self.flush()
            self._ended = self._ended._replace(crash=cause)
        if cause or (self._reached and not ingest.points.closing.ending.finished):
            ingest.note_ending(Ending.by(cause), self._reached[0] if self._reached else None)
        self._crash.clear()

    def _advance(self, bar: Bar, erased: bool) -> None:
        """Moves to a frame of the training bar. After an erasure, it places a dict."""
        previous = self._bar or bar
        self._bar = bar
        self._other_bar = None
        self._steps.bar_step = bar.done
        self._is_drawn = True
        ingest, step = self._ingest, bar.done
        if step > previous.done:
            self._crash.forget_clues()
            # tqdm draws once more as it closes, after the traceback.
            self._advances_since_crash = self._advances_since_crash + 1 if self._crash.found else 0
            if self._advances_since_crash > 1:
                self._crash.clear()
            if not self._rewound:
                self._begin_at(step)
            if step > self._timed_until:
                self._timed.append((step, self._seconds_before + bar.elapsed))
                self._timed_until = step
        if step:
            self._reached = step, bar.remaining
        if not ingest.launch.has_trained and (erased or 0 < step < bar.total):
            ingest.launch = ingest.launch._replace(has_trained=True)
        if erased:
            self.has_redraws = self.has_redraws or step > 0
            self._redraws.append(step)
            self._steps.redrawn(step)
            self._records += self._steps.placed()

    def _begin_at(self, step: int) -> None:
        """Marks the launch's first step. After a resume the bar starts at 0 and jumps there."""
        self.flush()
        self._clock.drop_from(step)
        self._timed_until = self._clock.last_step
        self._rewound = True
        if self._has_own_points:
            return
        ingest = self._ingest
        if self.has_dicts and ingest.points.names and not only_evaluations(ingest.points.names):
            ingest.begin_launch(step)
        ingest.points.launch_step = step
