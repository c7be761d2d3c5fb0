"""The one kind of widget: lines of styled text, of which only the changes are sent."""

from __future__ import annotations

from collections.abc import Callable

from rich.segment import Segment
from textual import events
from textual.color import Color
from textual.filter import LineFilter
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from trainwatch._text.formatting import printable, to_ascii
from trainwatch._text.spans import Line, fit, width_of
from trainwatch._tui.palette import style_of

Draw = Callable[[int, int], list[Line]]
# Told a place in the widget, and "click", "drag", "up" or "down" (the wheel).
Pointer = Callable[[int, int, str], None]


class AsciiFilter(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(to_ascii(text), style, control) for text, style, control in segments]


class Canvas(Widget):
    def __init__(self, name: str, draw: Draw, point: Pointer) -> None:
        super().__init__(id=name)
        self._draw, self._point = draw, point
        self.lines: list[Line] = []
        self.is_drawn = self.has_shown_text = False
        self._drawn_for: tuple[object, ...] = ()

    def repaint(self) -> None:
        width, height = self.size
        if not width or not height or not self.display:
            return
        old, lines = self.lines, self._draw(width, height)[:height]
        self.lines = lines + [[]] * (height - len(lines))
        if self._drawn_for != (width, height, self.app.theme):
            self._drawn_for = (width, height, self.app.theme)
            self.refresh()
            return
        pairs = enumerate(zip(old, self.lines, strict=True))
        regions = [
            _changed(row, before, after, width) for row, (before, after) in pairs if before != after
        ]
        if regions:
            self.refresh(*regions)

    def draw_again(self) -> None:
        self.is_drawn = False
        self.refresh()

    def render_line(self, y: int) -> Strip:
        self.is_drawn = True
        width, theme = self.size.width, self.app.theme
        line = self.lines[y] if y < len(self.lines) else []
        self.has_shown_text |= bool(line)
        line = fit(line, width)
        # All text reaches the terminal through here, so this is where it is made harmless.
        return Strip(
            [Segment(printable(text), style_of(names, theme)) for text, names in line if text],
            width,
        )

    def on_resize(self) -> None:
        self.repaint()

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._point(event.x, event.y, "click")

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if event.button:
            self._point(event.x, event.y, "drag")

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._point(event.x, event.y, "up")

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._point(event.x, event.y, "down")


def _changed(row: int, before: Line, after: Line, width: int) -> Region:
    def shared(first: Line, second: Line) -> int:
        pairs = enumerate(zip(first, second, strict=False))
        count = next((i for i, (a, b) in pairs if a != b), min(len(first), len(second)))
        return width_of(first[:count])

    start, end = shared(before, after), min(max(width_of(before), width_of(after)), width)
    if width_of(before) == width_of(after) <= width:
        end -= shared(before[::-1], after[::-1])
    start = min(start, width - 1)
    return Region(start, row, max(end - start, 1), 1)
