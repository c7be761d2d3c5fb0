"""Goes through console output in order, and tells which kind of job printed it."""

from __future__ import annotations

import copy
import dataclasses
import re
from collections import deque

from trainwatch._formats.console import crash, overflows
from trainwatch._formats.console.dicts.follower import DictFollower
from trainwatch._formats.console.grammar.bars import CURSOR_UP
from trainwatch._formats.console.grammar.layout import Form, Layout
from trainwatch._formats.console.grammar.shapes import Grammar, grammar_for
from trainwatch._formats.console.loop.follower import LoopFollower
from trainwatch._formats.console.loop.lead import LoopHints
from trainwatch._formats.dialects import Dialects
from trainwatch._model.log import Log
from trainwatch._model.traits import Precedence

_TAIL_LINES = 40
# Well beyond what is shown, so that no secret is cut before it is masked.
_TAIL_WIDTH = 4000


def grammar_of(dialects: Dialects) -> Grammar:
    own = dialects.console
    labels = map(re.escape, (own.launch_line, own.steps_label, own.epochs_label))
    return grammar_for(
        dialects.lines, re.compile("|".join((crash.HINTS, overflows.HINTS, *labels)))
    )


class Transcript:
    def __init__(self, hints: LoopHints, dialects: Dialects, is_scrollback: bool = False) -> None:
        self.hints, self._grammar = hints, grammar_of(dialects)
        self._loop, self._dicts = LoopFollower(hints), DictFollower(dialects, is_scrollback)
        self._tail: deque[tuple[str, Layout]] = deque(maxlen=_TAIL_LINES)
        self._bars = 0
        self._after_bar = False

    def feed(self, data: bytes) -> None:
        """Whole lines, except that the last may be the whole of a bar."""
        loop, dicts, tail = self._loop, self._dicts, self._tail
        line = ""
        for line, layout in self._grammar.lines(data):
            form, after_bar = layout.form, bool(tail) and tail[-1][1].bar is not None
            if form is Form.BLANK or form is Form.ERASURE:
                pads, self._after_bar = self._after_bar, False
                if form is Form.ERASURE and not pads and (after_bar or line[-1] == "\r"):
                    dicts.see(line, layout)
                continue
            self._after_bar = False
            if layout.bar:
                self._bars += 1
                if after_bar:
                    tail.pop()
            tail.append((line, layout))
            dicts.see(line, layout)
            if not dicts.has_dicts:
                loop.see(line, layout)
        if line:
            self._after_bar = line[-1] not in "\r\n"
        loop.flush()
        dicts.flush()

    def ends_in_bar(self, last_line: bytes) -> bool:
        """Whether it is all of a bar, so that nothing which follows can change what it says."""
        if not last_line.endswith(b"]"):
            return False
        *_, (_, layout) = self._grammar.lines(last_line)
        bar = layout.bar
        return bool(bar and bar.elapsed and last_line.count(b"[") == last_line.count(b"]"))

    def shows_training(self, least_entries: int, bar_is_enough: bool) -> bool:
        dicts = self._dicts
        has_bar = bar_is_enough and self._loop.has_bar
        return (
            dicts.has_dicts
            or dicts.has_launch_line
            or has_bar
            or self._loop.shows_training(least_entries)
        )

    def fork(self, hints: LoopHints) -> Transcript:
        twin = copy.copy(self)
        twin.hints, twin._tail, twin._dicts = hints, self._tail.copy(), self._dicts.fork()
        twin._loop = self._loop if self._dicts.has_dicts else self._loop.fork(hints)
        return twin

    def close(self) -> None:
        if not self._dicts.has_dicts:
            self._loop.close()

    def log(self, rest: bytes, hints: LoopHints) -> Log:
        """As if `rest` had been fed too. It may yet grow, so it goes into a copy, with `hints`."""
        trial = self.fork(hints)
        trial.feed(rest)
        trial.close()
        dicts = trial._dicts
        awaits_dicts = dicts.has_redraws or dicts.has_launch_line
        if dicts.has_dicts or (awaits_dicts and not trial._loop.shows_training(2)):
            log = self._dicts.log(dicts)
        else:
            log = trial._loop.log()
        tail = (line.rstrip("\r\n").replace(CURSOR_UP, "") for line, _ in trial._tail)
        return dataclasses.replace(
            log,
            # A console's total may be only one epoch's, so its last step proves no end.
            traits=log.traits._replace(
                precedence=Precedence.FOUR_DIGITS, announces_end=True, is_console=True
            ),
            progress=log.progress._replace(pulse=trial._bars),
            printout=log.printout._replace(tail=tuple(line[:_TAIL_WIDTH] for line in tail)),
        )
