"""This module lays out lines of styled text: clipping, wrapping, boxes and tables.

A line is a list of spans, such as `[("loss", "c0 bold"), (" 0.41", "")]`. Widths are in terminal
cells. The text is never parsed as markup, so a name such as `[rank0]` is shown as it is.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, chop_cells, set_cell_size

from trainwatch._text.formatting import printable

# A text, and the names of its styles separated by spaces. `_tui/theme.py` gives them colours.
Span = tuple[str, str]
Line = list[Span]


def text_width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(printable(text))


def width_of(line: Iterable[Span]) -> int:
    return sum(text_width(text) for text, _ in line)


def plain(line: Iterable[Span]) -> str:
    return "".join(text for text, _ in line)


def shorten(text: str, width: int) -> str:
    """Cuts the middle out of a text that is too wide, since names tend to differ at their ends."""
    if text_width(text) <= width:
        return text
    if width < 2:
        return "…" * max(width, 0)
    text, head = printable(text), width // 2
    return set_cell_size(text, head) + "…" + set_cell_size(text[::-1], width - head - 1)[::-1]


def clip(line: Iterable[Span], width: int) -> Line:
    """Cuts the end off a line that is too wide, and puts an ellipsis there."""
    line = list(line)
    if width_of(line) <= width:
        return line
    kept, room = Line(), width - 1
    for text, style in line:
        if text_width(text) > room:
            return [*kept, (set_cell_size(printable(text), room) + "…", style)] if width > 0 else []
        kept.append((text, style))
        room -= text_width(text)
    return kept


def fit(line: Iterable[Span], width: int, fill: Span = (" ", "")) -> Line:
    """Clips or pads a line to exactly this width."""
    line = clip(line, width)
    return [*line, (fill[0] * (width - width_of(line)), fill[1])]


def styled(line: Iterable[Span], extra: str) -> Line:
    """Adds a style to every span of a line."""
    return [(text, f"{style} {extra}") for text, style in line]


def joined(parts: Iterable[Line], width: int, gap: str = "  ") -> Line:
    """Joins parts into one line, and leaves out each part that does not fit whole."""
    line: Line = []
    for part in filter(width_of, parts):
        longer = [*line, (gap, ""), *part] if line else part
        if width_of(longer) <= width or not line:
            line = longer
    return clip(line, width)


def flow(parts: Iterable[Line], width: int, gap: str = "  ") -> list[Line]:
    """Joins parts into as many lines as they need, without splitting any part."""
    lines: list[Line] = []
    for part in parts:
        if lines and width_of(lines[-1]) + len(gap) + width_of(part) <= width:
            lines[-1] += [(gap, ""), *part]
        else:
            lines.append(clip(part, width))
    return lines


def wrap(text: str, width: int, style: str = "", lead: Span = ("", "")) -> list[Line]:
    """Wraps a text at spaces.

    The first line starts with `lead`, and the rest are indented to match.
    """
    indent = text_width(lead[0])
    room, rows = max(width - indent, 2), [""]
    for word in printable(text).split(" "):
        if text_width(rows[-1]) + bool(rows[-1]) + text_width(word) <= room:
            rows[-1] += f" {word}" if rows[-1] else word
        else:
            if not rows[-1]:
                rows.pop()
            rows += chop_cells(word, room) or [""]
    return [[(" " * indent, "") if index else lead, (row, style)] for index, row in enumerate(rows)]


def first_lines(lines: list[Line], count: int, width: int) -> list[Line]:
    """Returns the first `count` lines, with an ellipsis if any are left out."""
    if len(lines) <= count:
        return lines
    return [*lines[: count - 1], clip([*lines[count - 1], ("…", lines[count - 1][-1][1])], width)]


def side_by_side(blocks: Sequence[Sequence[Line]]) -> list[Line]:
    """Joins blocks of the same height from left to right."""
    return [[span for line in row for span in line] for row in zip(*blocks, strict=True)]


def box(
    body: Sequence[Line], width: int, height: int, title: Line, note: str = "", style: str = "faint"
) -> list[Line]:
    """Draws a frame of exactly this size around a body, with a title and a note in its top edge."""
    inner = max(width - 2, 0)
    rows = [*body[: max(height - 2, 0)], *([[]] * (height - 2 - len(body)))]
    sides = [[("│", style), *fit(row, inner), ("│", style)] for row in rows]
    bottom = [("╰" + "─" * inner + "╯", style)]
    return [box_top(width, title, note, style), *sides, bottom][:height]


def box_top(width: int, title: Line, note: str, style: str) -> Line:
    """Draws the top edge of a box. The note is left out if it does not fit beside the title."""
    fits = note and width_of(title) + text_width(note) + 7 <= width
    ending = [(f" {note} ", "dim")] if fits else []
    start = [(" ", ""), *clip(title, width - 4), (" ", "")] if width > 6 else []
    return [
        ("╭", style),
        *fit(start, width - 2 - width_of(ending), ("─", style)),
        *ending,
        ("╮", style),
    ]


class Heading(NamedTuple):
    """The title and layout of a table's column."""

    title: str
    right: bool = False
    # If this is not 0, the column may be dropped for lack of room. The highest numbers go first.
    optional: int = 0
    # Whether the column may be shortened to make the others fit.
    elastic: bool = False


def table(headings: Sequence[Heading], rows: Sequence[Sequence[Span]], width: int) -> list[Line]:
    """Returns a line of headings, and then a line for each row. Blank columns are left out.

    If the table is too wide, elastic columns are shortened a little, then optional columns are
    dropped, and then elastic columns are shortened further.
    """
    widths = {
        index: max(text_width(heading.title), *(text_width(row[index][0]) for row in rows), 0)
        for index, heading in enumerate(headings)
        if any(row[index][0] for row in rows)
    }

    def excess() -> int:
        return sum(widths.values()) + 2 * (len(widths) - 1) - width

    def squeeze(least: int) -> None:
        for index in sorted(widths, key=lambda index: -widths[index]):
            if headings[index].elastic and excess() > 0:
                widths[index] = min(widths[index], max(widths[index] - excess(), least))

    squeeze(22)
    for index in sorted(widths, key=lambda index: (-headings[index].optional, -index)):
        if excess() > 0 and headings[index].optional:
            del widths[index]
    squeeze(8)

    def line(cells: Sequence[Span]) -> Line:
        spans = []
        for index, room in widths.items():
            text = shorten(cells[index][0], room)
            padding = " " * (room - text_width(text))
            spans += [
                (padding + text if headings[index].right else text + padding, cells[index][1]),
                ("  ", ""),
            ]
        return clip(spans[:-1], width)

    return [line([(heading.title, "dim") for heading in headings]), *map(line, rows)]
