"""Every command, to be searched by its words.

Textual's own palette fills and closes in the background, and fails on keys and clicks that arrive
meanwhile. This one has settled before the next key is taken.
"""

from __future__ import annotations

from trainwatch._text.spans import Heading, Line, box, table
from trainwatch._tui import keys
from trainwatch._tui.views.base import cursor_row, scrolled_to

_ROWS_ABOVE = 2  # the border and the search
_MOVES = {"up": -1, "down": 1, "pageup": -10, "pagedown": 10}


class CommandPalette:
    def __init__(self) -> None:
        self._text = ""
        self._index = self._top = 0

    @property
    def chosen(self) -> keys.Key | None:
        matches = self._matches()
        return matches[self._index] if matches else None

    def press(self, key: str, typed: str | None) -> None:
        if key in _MOVES:
            self._index = max(min(self._index + _MOVES[key], len(self._matches()) - 1), 0)
        else:
            edits = {"backspace": self._text[:-1], "ctrl+u": ""}
            self._text, self._index = edits.get(key, self._text + (typed or "")), 0

    def point_at(self, y: int) -> bool:
        """Whether a command is on that row. It is then the chosen one."""
        index = self._top + y - _ROWS_ABOVE
        if is_on_one := y >= _ROWS_ABOVE and index < len(self._matches()):
            self._index = index
        return is_on_one

    def draw(self, width: int, height: int) -> list[Line]:
        matches, page = self._matches(), max(height - _ROWS_ABOVE - 1, 1)
        self._top = scrolled_to(self._top, self._index, page, len(matches))
        cells = [[(key.help, ""), (" ".join(key.keys), "accent")] for key in matches]
        lines = table([Heading("", elastic=True), Heading("")], cells, width - 3)[1:]
        rows = [cursor_row(line, width - 2, i == self._index) for i, line in enumerate(lines)]
        search = [(" Search for commands: ", "accent bold"), (self._text, ""), ("▏", "accent")]
        body = [search, *(rows[self._top :] or [[(" No command matches.", "dim")]])]
        return box(body, width, height, [("Commands", "bold")], "enter runs, esc closes", "accent")

    def _matches(self) -> list[keys.Key]:
        words = self._text.lower().split()
        return [key for key in keys.KEYS if all(word in key.help.lower() for word in words)]
