"""Goes through console output in order, and passes each line to the followers.

Both `DictFollower` and `LoopFollower` see the lines, until a trainer's dict shows that only the
first is needed. On their way to the second, `ListingSieve` takes out settings and source code.

Three fast paths give the same result as reading every line: frames of a bar are sliced without
decoding, streaks of like lines are read in columns, and idle lines are skipped.
"""

from __future__ import annotations

import copy
import dataclasses
import re
from collections import deque
from itertools import groupby
from typing import Any

from trainwatch._formats import crashes
from trainwatch._formats.console import overflows
from trainwatch._formats.console.corrected import Corrector
from trainwatch._formats.console.decimal_commas import has_decimal_commas, with_decimal_points
from trainwatch._formats.console.dicts.follower import DictFollower
from trainwatch._formats.console.grammar.bars import CURSOR_UP
from trainwatch._formats.console.grammar.layout import Form, Layout
from trainwatch._formats.console.grammar.shapes import (
    AS_ZEROS,
    Grammar,
    grammar_for,
    without_escapes,
)
from trainwatch._formats.console.histories import Histories
from trainwatch._formats.console.listings.sieve import ListingSieve
from trainwatch._formats.console.loop.counters import LoopHints
from trainwatch._formats.console.loop.entries import SHORTEST_STREAK
from trainwatch._formats.console.loop.follower import LoopFollower
from trainwatch._formats.console.remarks import Remarks
from trainwatch._formats.console.runs.starts import StartWatch
from trainwatch._formats.console.skimming import (
    BarFrame,
    BarFrameShapes,
    IdleLines,
    StreakKeys,
    seconds_to_minute,
)
from trainwatch._formats.console.unnamed_metrics import with_metrics_named
from trainwatch._formats.console.unread_results import UnreadResults
from trainwatch._formats.console.wrapped_bars import WrappedBars
from trainwatch._formats.dialects import Dialects
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.log import Log
from trainwatch._model.traits import Precedence

_TAIL_LINES = 40
# Well beyond what is shown, so that no secret is cut before it is masked.
_TAIL_WIDTH = 4000
_MAY_HAVE_CRASHED = Inference(
    Topic.STATUS,
    "It is not taken to have crashed, though its log ends in a traceback",
    "the text stops before it names an exception",
    Certainty.GUESSED,
    "read the end of its log",
)


class Tail:
    """Keeps the last lines of a console, as a terminal would show them."""

    def __init__(self) -> None:
        # Lines; or, as bytes, what was skimmed and is split only if it stays.
        self.pieces: deque[str | bytes] = deque(maxlen=_TAIL_LINES)
        self.ends_in_bar = False

    def copy(self) -> Tail:
        twin = Tail()
        twin.pieces = self.pieces.copy()
        twin.ends_in_bar = self.ends_in_bar
        return twin

    def add_bar(self, piece: str | bytes, is_alone: bool = True) -> None:
        """Adds a bar's frame, over the previous one. Unless it `is_alone`, text follows it."""
        if self.ends_in_bar:
            self.pieces.pop()
        self.pieces.append(piece)
        self.ends_in_bar = is_alone

    def lines(self, grammar: Grammar) -> tuple[str, ...]:
        lines: list[str] = []
        for piece in reversed(self.pieces):
            if isinstance(piece, str):
                lines.append(piece)
            elif len(lines) < _TAIL_LINES:
                shown = (line for line, layout in grammar.lines(piece) if not layout.is_empty)
                lines += reversed(list(shown))
        last = reversed(lines[:_TAIL_LINES])
        return tuple(line.rstrip("\r\n").replace(CURSOR_UP, "")[:_TAIL_WIDTH] for line in last)


def grammar_of(dialects: Dialects) -> Grammar:
    """Returns the shared grammar for these dialects, with its cache of parsed shapes."""
    own = dialects.console
    labels = map(re.escape, (own.launch_line, own.steps_label, own.epochs_label))
    return grammar_for(
        dialects.lines(), re.compile("|".join((crashes.HINTS, overflows.HINTS, *labels)))
    )


def _in_order_of_printing(parts: list[tuple[str, Layout]]) -> list[tuple[str, Layout]]:
    """Puts an evaluation before the bar that it is glued to, if that bar has only just begun.

    A bar goes to stderr, and so overtakes the last epoch's result, which waits in stdout's buffer.
    """
    (frame, framed), (_, glued), *_ = parts
    is_new = framed.bar and framed.bar.may_be_training and not framed.bar.done.read(frame)
    is_evaluation = any(value.split.evaluates for value in glued.values)
    is_late = is_new and is_evaluation and not (glued.has_dict or glued.bar)
    return parts[::-1] if is_late else parts


class Transcript:
    """The state of reading one console. `feed` takes its text, and `log` gives the result."""

    # If this is false, no fast path is taken.
    skims = True

    def __init__(
        self,
        hints: LoopHints,
        dialects: Dialects,
        is_scrollback: bool = False,
        starts: StartWatch | None = None,
    ) -> None:
        self.hints = hints
        self._starts = starts or StartWatch()
        self._grammar = grammar_of(dialects)
        self._loop = LoopFollower(hints, dialects, self._starts)
        self._dicts = DictFollower(dialects, is_scrollback, self._starts)
        self._wrapped = WrappedBars(self._grammar)
        self._listings = ListingSieve()
        # The numbers of the lines that are held back: in the sieve, and as a frame that may go on.
        self._sifted = deque[int]()
        self._frame_line = 0
        self._remarks = Remarks(dialects)
        self._unread = UnreadResults()
        self._histories = Histories(hints)
        self._tail, self._idle, self._frame_shapes = (
            Tail(),
            IdleLines(),
            BarFrameShapes(self._grammar),
        )
        self._streak_keys = StreakKeys(self._grammar)
        self._corrector: Corrector | None = None
        if dialects.corrections.patterns or dialects.corrections.results:
            self._corrector = Corrector(dialects.corrections, hints)
            self.skims = False  # The user's patterns see every line.
        self._bars = 0
        self._after_bar = False

    def feed(self, data: bytes) -> None:
        """Takes whole lines. The last may lack its ending if it is a whole frame of a bar."""
        data = without_escapes(data)
        if not self.hints.has_decimal_commas and has_decimal_commas(data):
            self.hints.learn(has_decimal_commas=True)
        if self.hints.has_decimal_commas:
            data = with_decimal_points(data)
        if self._dicts.has_dicts and self.skims:
            self._skim_frames(data)
        else:
            self._see_lines(data)
        self._loop.flush()
        self._dicts.flush()

    def _skim_frames(self, data: bytes) -> None:
        """Splits text at carriage returns, and reads each run of plain frames in bulk."""
        frames = self._frame_shapes
        texts = data.split(b"\r")
        found = [frames[text.translate(AS_ZEROS)] for text in texts[:-1]] + [None]
        if b"\r\n" in data:  # The LF belongs to the line before it.
            for index in (i for i, text in enumerate(texts) if text[:1] == b"\n"):
                found[index] = found[index - 1] = None
        start = 0
        for are_frames, group in groupby(found, bool):
            row: list[Any] = list(group)
            end = start + len(row)
            if are_frames and not (self._dicts.in_traceback or self._holds_lines):
                self._see_frames(texts[start:end], row)
            else:
                ending = b"\r" if end < len(texts) else b""
                self._see_lines(b"\r".join(texts[start:end]) + ending)
            start = end

    def _see_frames(self, texts: list[bytes], frames: list[BarFrame]) -> None:
        add_bar = self._tail.add_bar
        bars = []
        for text, (done, total, elapsed, remaining, is_alone) in zip(texts, frames, strict=True):
            add_bar(text, is_alone)
            clock = text[elapsed]
            seconds = seconds_to_minute(clock[:-3]) + int(clock[-2:])
            bars.append((int(text[done]), int(text[total]), seconds, text[remaining]))
        self._dicts.see_bars(bars)
        self._bars += len(bars)
        self._starts.line += b"".join(texts).count(b"\n")
        self._after_bar = False

    def _see_lines(self, data: bytes) -> None:
        """Splits the lines into streaks, which are read in bulk, and the others."""
        raws = data.splitlines(keepends=True)
        shapes = data.translate(AS_ZEROS).splitlines(keepends=True)
        start = 0
        if self.skims and len(raws) > SHORTEST_STREAK and not self._dicts.has_dicts:
            end = 0
            for key, group in groupby(map(self._streak_keys.__getitem__, shapes)):
                begin = end
                end = end + len(list(group))
                if key and end - begin > SHORTEST_STREAK:
                    self._see_each(raws[start:begin], shapes[start:begin])
                    self._see_streak(raws[begin:end], shapes[begin:end])
                    start = end
        self._see_each(raws[start:], shapes[start:])

    def _see_streak(self, raws: list[bytes], shapes: list[bytes]) -> None:
        if self._holds_lines:  # The first line may show that they need wait no longer.
            self._see_each(raws[:1], shapes[:1])
            raws, shapes = raws[1:], shapes[1:]
        lines = [raw.decode("utf-8", "replace") for raw in raws]
        layouts = list(map(self._grammar.layout, lines, shapes))
        # Lines of one shape may still differ in the digits of a name, as `top1` and `top5` do.
        keys = {layout.streak_key for layout in layouts}
        is_busy = self._dicts.has_dicts or self._dicts.in_traceback or self._loop.heeds_every_line
        if is_busy or self._holds_lines or len(keys) > 1 or None in keys:
            self._see_each(raws, shapes)
            return
        self._loop.see_streak(lines, layouts)
        self._tail.pieces.extend(lines)
        self._tail.ends_in_bar = False
        self._after_bar = lines[-1][-1] not in "\r\n"

    def _see_each(self, raws: list[bytes], shapes: list[bytes]) -> None:
        """Reads lines one by one, skipping those known to be idle. This loop is hot."""
        idle, tail, parts = self._idle.by_shape.get, self._tail, self._grammar.parts
        loop, dicts, corrector = self._loop, self._dicts, self._corrector
        # Whether an idle line may be passed over; and whether text has ended all that was open.
        is_calm = is_after_text = False
        line, starts = "", self._starts
        for raw, shape in zip(raws, shapes, strict=True):
            starts.line += line[-1:] == "\n"
            line = raw.decode("utf-8", "replace")
            if is_calm and (known := idle(shape)):
                mark_of, marks, is_text = known
                if mark_of(line) in marks and (
                    not is_text or (is_after_text and loop.has_no_use_for(line))
                ):
                    tail.pieces.append(line)
                    tail.ends_in_bar = self._after_bar = False
                    continue
            found = parts(line, shape)
            for part, layout in _in_order_of_printing(found) if len(found) > 1 else found:
                is_idle = self._see(part, corrector.correct(part, layout) if corrector else layout)
                if is_idle and part is line and self.skims:
                    self._idle.add(line, shape, layout)
            is_after_text = layout.says_nothing or (is_after_text and is_idle)
            is_calm = not (dicts.in_traceback or loop.heeds_every_line or self._holds_lines)
            if loop.has_new_speakers:
                loop.has_new_speakers = False
                self._idle.by_shape.clear()
        if line:
            starts.line += line[-1] == "\n"
            self._after_bar = line[-1] not in "\r\n"

    def _see(self, line: str, layout: Layout) -> bool:
        """Reads one line. Returns whether it was idle: plain text, or another rank's copy."""
        dicts, tail = self._dicts, self._tail
        if layout.is_empty:
            pads = self._after_bar
            self._after_bar = False
            if layout.form is Form.ERASURE and not pads and (tail.ends_in_bar or line[-1] == "\r"):
                dicts.see(line, layout)
            return False
        self._after_bar = False
        if layout.bar:
            self._bars += 1
            tail.add_bar(line)
        else:
            tail.pieces.append(line)
            tail.ends_in_bar = False
        dicts.see(line, layout, layout.has_dict and self._loop.has_loss_curve)
        if layout.may_open_listing or self._holds_lines or (layout.bar and layout.bar.may_wrap):
            self._sift(self._wrapped.see(line, layout), line)
            if self._wrapped.frame is line:
                self._frame_line = self._starts.line
            return False
        is_copy = not dicts.has_dicts and self._follow(line, layout)
        return layout.says_nothing or (is_copy and not (layout.has_dict or layout.may_be_notice))

    @property
    def _holds_lines(self) -> bool:
        """Whether earlier lines wait for the next, which therefore may not be skipped."""
        return self._listings.is_open or bool(self._wrapped.frame)

    def _sift(self, lines: list[tuple[str, Layout]], latest: str = "") -> None:
        for line, layout in lines:
            self._sifted.append(self._starts.line if line is latest else self._frame_line)
            self._pass_on(self._listings.see(line, layout))

    def _pass_on(self, lines: list[tuple[str, Layout]]) -> None:
        """Gives the loop's follower the lines that have come through the sieve."""
        starts, latest = self._starts, self._starts.line
        for line, layout in lines:
            starts.line = self._sifted.popleft()
            if not self._dicts.has_dicts:
                self._follow(line, layout)
        starts.line = latest

    def _follow(self, line: str, layout: Layout) -> bool:
        """Takes a loop's line. Returns whether all lines of its shape and rank are mere copies."""
        if layout.has_list and (shorter := self._histories.with_newest_alone(line)) != line:
            line = shorter
            layout = self._grammar.layout(line, line.encode().translate(AS_ZEROS))
            layout = self._corrector.correct(line, layout) if self._corrector else layout
        if layout.remark:
            self._remarks.see(line, layout.remark)
        elif layout.form in (Form.FINISH, Form.EARLY_STOP):
            self._remarks.has_ended = True
        if layout.best:
            self._remarks.see_best(line, layout.best)
        self._remarks.bests_announced += layout.announces_best
        if unread := layout.unread or layout.mention:
            self._unread.see(line, unread, layout.text_start, is_remark=not layout.unread)
        return self._loop.see(line, layout) and not unread

    def ends_in_bar(self, last_line: bytes) -> bool:
        """Whether an unfinished line is a whole frame, which nothing can add to."""
        if not last_line.endswith(b"]"):
            return False
        *_, (_, layout) = self._grammar.lines(last_line)
        bar = layout.bar
        return bool(bar and bar.elapsed and last_line.count(b"[") == last_line.count(b"]"))

    def shows_training(self, least_entries: int, bar_is_enough: bool) -> bool:
        """Whether the text so far is a training job's."""
        dicts = self._dicts
        has_bar = bar_is_enough and self._loop.has_bar
        return (
            bool(self._corrector and (self._corrector.matched or self.hints.runaway_patterns))
            or dicts.has_dicts
            or dicts.has_launch_line
            or has_bar
            or self._remarks.show_training
            or self._loop.shows_training(least_entries)
        )

    def fork(self, hints: LoopHints) -> Transcript:
        twin = copy.copy(self)
        twin.hints = hints
        twin._tail = self._tail.copy()
        twin._starts = copy.copy(self._starts)
        twin._dicts = self._dicts.fork(twin._starts)
        twin._wrapped = copy.copy(self._wrapped)
        twin._listings = self._listings.fork()
        twin._sifted = self._sifted.copy()
        twin._remarks = self._remarks.fork()
        twin._unread = self._unread.fork()
        twin._histories = self._histories.fork(hints)
        twin._idle = IdleLines()
        twin._corrector = copy.copy(self._corrector)
        if twin._corrector:
            twin._corrector.hints = hints
        twin._loop = self._loop if self._dicts.has_dicts else self._loop.fork(hints, twin._starts)
        return twin

    def close(self) -> None:
        """Places whatever was waiting for a later line, since the text ends here."""
        self._sift(self._wrapped.release())
        self._pass_on(self._listings.release())
        if not self._dicts.has_dicts:
            self._loop.close()

    def log(self, rest: bytes, hints: LoopHints) -> Log:
        return self.outcome(rest, hints)[0]

    def outcome(self, rest: bytes, hints: LoopHints) -> tuple[Log, StartWatch]:
        """Returns the log, and its latest start, as if `rest` had been fed too.

        That unfinished line may yet grow, so it goes into a fork, which uses `hints`.
        """
        trial = self.fork(hints)
        trial.feed(rest)
        trial.close()
        dicts = trial._dicts
        awaits_dicts = dicts.has_redraws or dicts.has_launch_line
        if dicts.has_dicts or (awaits_dicts and not trial._loop.shows_training(2)):
            log = self._dicts.log(dicts)
        else:
            log = with_metrics_named(trial._remarks.added_to(trial._loop.log()))
            log = trial._histories.added_to(trial._unread.added_to(log))
        if (dicts if dicts.has_dicts else trial._loop).ends_in_traceback:
            log = dataclasses.replace(log, inferences=(*log.inferences, _MAY_HAVE_CRASHED))
        if corrector := trial._corrector:
            log = dataclasses.replace(
                log,
                problems=(*log.problems, *corrector.problems()),
                met_corrections=log.met_corrections | corrector.matched | hints.runaway_patterns,
            )
        log = dataclasses.replace(
            log,
            # A console's total may be only one epoch's, so its last step proves no end.
            traits=log.traits._replace(
                precedence=Precedence.FOUR_DIGITS, announces_end=True, is_console=True
            ),
            config=trial._listings.settings,
            progress=log.progress._replace(pulse=trial._bars),
            printout=log.printout._replace(tail=trial._tail.lines(self._grammar)),
        )
        return log, trial._starts
