"""The last lines of a console, as a terminal would show them."""

from __future__ import annotations

from collections import deque

from trainwatch._formats.console.grammar.bars import CURSOR_UP
from trainwatch._formats.console.grammar.shapes import Grammar

_LINES = 40
# Well beyond what is shown, so that no secret is cut before it is masked.
_WIDTH = 4000


class Tail:
    def __init__(self) -> None:
        # Lines; or, as bytes, what was skimmed and is split only if it stays.
        self.pieces: deque[str | bytes] = deque(maxlen=_LINES)
        self.ends_in_bar = False

    def copy(self) -> Tail:
        twin = Tail()
        twin.pieces, twin.ends_in_bar = self.pieces.copy(), self.ends_in_bar
        return twin

    def add_bar(self, piece: str | bytes, is_alone: bool = True) -> None:
        """It is drawn over the last one. Unless it `is_alone`, text follows it."""
        if self.ends_in_bar:
            self.pieces.pop()
        self.pieces.append(piece)
        self.ends_in_bar = is_alone

    def lines(self, grammar: Grammar) -> tuple[str, ...]:
        lines: list[str] = []
        for piece in reversed(self.pieces):
            if isinstance(piece, str):
                lines.append(piece)
            elif len(lines) < _LINES:
                shown = (line for line, layout in grammar.lines(piece) if not layout.is_empty)
                lines += reversed(list(shown))
        last = reversed(lines[:_LINES])
        return tuple(line.rstrip("\r\n").replace(CURSOR_UP, "")[:_WIDTH] for line in last)
