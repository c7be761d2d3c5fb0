"""Reads a console as one run after another, each with a transcript and hints of its own."""

from __future__ import annotations

import copy
import dataclasses
import re

from trainwatch._formats.console.loop.counters import LoopHints
from trainwatch._formats.console.runs import naming, trials
from trainwatch._formats.console.runs.interlude import labels_in, subjects_in, tag_of
from trainwatch._formats.console.runs.judge import Boundary, Judge, RunEnds
from trainwatch._formats.console.runs.naming import Part
from trainwatch._formats.console.runs.starts import StartWatch
from trainwatch._formats.console.runs.text import NumberedText, end_of_lines
from trainwatch._formats.console.transcript import Transcript, grammar_of
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.io.content import PIECE, Content
from trainwatch._formats.rereading import read_until_settled
from trainwatch._model.launch_span import Crash
from trainwatch._model.log import Log
from trainwatch._model.problem import Problem, ProblemKind

# Beyond this many, further starts are launches of the last run.
MAX_RUNS = 2000
_TOO_MANY = Problem(
    "",
    f"has {MAX_RUNS:,} runs, the limit; any later ones are not told apart",
    ProblemKind.SKIPPED,
    hint="split the file, or name the study's own store",
)
# A run's first pieces are small, since it may be short, and is often read again at once.
_FIRST_PIECE = 4096
_LONGEST_FAILURE = 64 * 1024
_HEAD_LINES = 1000


class ConsoleSplitter:
    """Follows the last run of a console, and keeps those that are over.

    That a run is over often shows only when the next has begun. Its stretch of the text is then
    read once more, so that it has nothing of the next, and reading goes on from where it ends.

    If `splits` is false, all the text is one run. `is_one_process` says that the last run is known
    to be one process's, so that nothing before a crash and a fresh start is part of it.
    """

    def __init__(
        self,
        content: Content,
        dialects: Dialects,
        is_scrollback: bool = False,
        splits: bool = True,
        is_one_process: bool = False,
    ) -> None:
        self._dialects = dialects
        self._is_scrollback = is_scrollback
        self._splits = splits
        self._is_one_process = is_one_process
        self._parts: tuple[Part, ...] = ()
        self._for_now: tuple[Boundary, ConsoleSplitter] | None = None
        self._begin(content, 0)

    def read_to(self, content: Content, end: int) -> None:
        """Takes in the text up to `end`, which is the end of a line or of a bar's frame."""
        self._text.content = content
        while self._offset < end:
            try:
                read_until_settled(lambda: self._feed(end), self._start_over)
            except RunEnds as found:
                self._end_at(found.boundary)

    def ends_in_bar(self, last_line: bytes) -> bool:
        return self._transcript.ends_in_bar(last_line)

    def logs(self, content: Content, rest: bytes) -> list[Log]:
        """Returns each run's log. Nothing that the unfinished line `rest` shows is kept."""
        self._text.content = content
        end = self._offset
        trial, reads_rest = copy.copy(self), self._judge and trials.CLOSING_LINE.search(rest)
        if reads_rest:
            end, rest = end + len(rest), b""
            trial._begin(content, self._text.start)
            trial.read_to(content, end)
        while True:
            try:
                last = trial._last_part(rest)
                break
            except RunEnds as found:
                is_first = trial._parts is self._parts and not reads_rest
                trial = (
                    self._split_for_now(found.boundary)
                    if is_first
                    else trial._after(found.boundary)
                )
                trial.read_to(content, end)
        parts = trial._parts
        if not parts:
            return [last.log]
        # What follows a search's last trial is no run.
        crash, before = last.log.ending.crash, parts[-1]
        is_raised_again = before.trial and _is_same_crash(crash, before.log.ending.crash)
        is_run = last.log.series or last.log.step is not None or (crash and not is_raised_again)
        logs = naming.named((*parts, last) if is_run else parts)
        if len(parts) >= MAX_RUNS:
            logs[-1] = dataclasses.replace(logs[-1], problems=(*logs[-1].problems, _TOO_MANY))
        return logs

    def _split_for_now(self, boundary: Boundary) -> ConsoleSplitter:
        """Returns a splitter that goes on from a boundary which later text may yet refute.

        It is kept, so that the run before the boundary is not read again at every refresh.
        """
        if self._for_now is None or self._for_now[0] != boundary:
            self._for_now = boundary, self._after(boundary)
        return self._for_now[1]

    def _after(self, boundary: Boundary) -> ConsoleSplitter:
        twin = copy.copy(self)
        twin._end_at(boundary)
        return twin

    def _begin(self, content: Content, start: int) -> None:
        self._text = NumberedText(content, start)
        self._hints = LoopHints()
        self._for_now = None
        self._judge = None
        if self._splits and len(self._parts) < MAX_RUNS:
            previous = self._parts[-1].boundary if self._parts else None
            grammar = grammar_of(self._dialects)
            self._judge = Judge(self._text, grammar, previous, self._is_one_process)
        self._start_over()

    def _start_over(self) -> None:
        self._offset = self._text.start
        starts = StartWatch(self._judge, self._judge.end_given_up if self._judge else None)
        self._transcript = Transcript(self._hints, self._dialects, self._is_scrollback, starts)

    def _feed(self, end: int) -> None:
        """Feeds the transcript up to `end`, or up to the end of a trial if that comes first."""
        content = self._text.content
        while self._offset < end:
            data = self._next_piece(end)
            closing = trials.CLOSING_LINE.search(data) if self._judge else None
            if closing:
                self._end_trial(data, closing)
                return
            self._transcribe(data)
            self._offset += len(data)
            content.reached(self._offset)

    def _next_piece(self, end: int) -> bytes:
        length = min(max(self._offset - self._text.start, _FIRST_PIECE), PIECE)
        while True:
            data = self._text.content.read(self._offset, min(length, end - self._offset))
            if len(data) < length:
                return data or b"\n"  # The file has shrunk, which the next read will notice.
            if whole := end_of_lines(data):
                return data[:whole]
            length *= 4

    def _transcribe(self, data: bytes) -> None:
        self._transcript.feed(trials.without_parameters(data))

    def _end_trial(self, data: bytes, closing: re.Match[bytes]) -> None:
        content, start = self._text.content, self._text.start
        self._transcribe(data[: closing.end()])
        offset = self._offset + closing.end()
        part = self._last_part(b"", until=offset)
        begin = max(offset - _LONGEST_FAILURE, start)
        trial = trials.trial_of(closing, content.read(begin, offset - begin))
        boundary = Boundary(offset, f"the search says that trial {trial.number} is over")
        self._parts += (naming.ended(part._replace(boundary=boundary, trial=trial)),)
        self._begin(content, offset)

    def _end_at(self, boundary: Boundary) -> None:
        """Closes the present run, and begins the next."""
        alone = copy.copy(self)
        alone._splits = False
        alone._begin(self._text.content, self._text.start)
        alone.read_to(self._text.content, boundary.offset)
        part = alone._last_part(b"", until=boundary.offset)
        self._parts += (naming.ended(part._replace(boundary=boundary)),)
        self._begin(self._text.content, boundary.offset)

    def _last_part(self, rest: bytes, until: int | None = None) -> Part:
        """Returns the present run as if the text ended here. It is over if `until` is given."""
        hints, end = copy.copy(self._hints), until or self._offset

        def read() -> tuple[Log, StartWatch]:
            transcript = self._transcript if hints == self._hints else self._aside(end, hints)
            return transcript.outcome(rest, hints)

        log, starts = read_until_settled(read)
        if self._judge:
            self._judge.conclude(starts)
        if not (self._parts or until):
            return Part(log, {}, {})
        first = starts.start.first_line
        opening = starts.passed.before.last_line + 1 if starts.passed else 0
        head = self._text.lines(max(opening, first - _HEAD_LINES), first)
        labels = labels_in([*head, self._text.beginning_of(first)])
        is_federated = naming.speaks_of_federation(head)
        entry = self._text.beginning_of(first) if starts.start.entries else b""
        tag = tag_of(entry, grammar_of(self._dialects))
        subjects = subjects_in(head) | ({"model": tag} if tag else {})
        # What is trained comes first, since the first settings that vary name the run.
        settings = subjects | naming.settings_in(head) | subjects
        return Part(log, labels, settings, is_federated=is_federated)

    def _aside(self, end: int, hints: LoopHints) -> Transcript:
        """Reads the present run into a separate transcript, with other hints."""
        aside = copy.copy(self)
        aside._hints = hints
        aside._start_over()
        while aside._offset < end:
            data = aside._next_piece(end)
            aside._transcribe(data)
            aside._offset += len(data)
        return aside._transcript


def _is_same_crash(first: Crash | None, second: Crash | None) -> bool:
    return bool(first and second and first.message == second.message)
