"""Lines of styled text, measured in terminal cells. Nothing in them is ever parsed as markup."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, chop_cells, set_cell_size

from trainwatch._text.formatting import printable

# Text, and the names of its styles with spaces between them.
Span = tuple[str, str]
Line = list[Span]


def text_width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(printable(text))


def width_of(line: Iterable[Span]) -> int:
    return sum(text_width(text) for text, _ in line)


def plain(line: Iterable[Span]) -> str:
    return "".join(text for text, _ in line)


def shorten(text: str, width: int) -> str:
    """Cut in the middle, since names tend to differ at their ends."""
    if text_width(text) <= width:
        return text
    if width < 2:
        return "…" * max(width, 0)
    text, head = printable(text), width // 2
    return set_cell_size(text, head) + "…" + set_cell_size(text[::-1], width - head - 1)[::-1]


def clip(line: Iterable[Span], width: int) -> Line:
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
    line = clip(line, width)
    return [*line, (fill[0] * (width - width_of(line)), fill[1])]


def styled(line: Iterable[Span], extra: str) -> Line:
    return [(text, f"{style} {extra}") for text, style in line]


def joined(parts: Iterable[Line], width: int, gap: str = "  ") -> Line:
    """As many of the parts as fit, whole."""
    line: Line = []
    for part in filter(width_of, parts):
        longer = [*line, (gap, ""), *part] if line else part
        if width_of(longer) <= width or not line:
            line = longer
    return clip(line, width)


def flow(parts: Iterable[Line], width: int, gap: str = "  ") -> list[Line]:
    lines: list[Line] = []
    for part in parts:
        if lines and width_of(lines[-1]) + len(gap) + width_of(part) <= width:
            lines[-1] += [(gap, ""), *part]
        else:
            lines.append(clip(part, width))
    return lines


def wrap(text: str, width: int, style: str = "", lead: Span = ("", "")) -> list[Line]:
    """Lines after the first are indented as far as `lead` reaches."""
    indent = text_width(lead[0])
    room, rows = max(width - indent, 2), [""]
    for word in printable(text).split(" "):
        if text_width(rows[-1]) + bool(rows[-1]) + text_width(word) <= room:
            rows[-1] += f" {word}" if rows[-1] else word
        else:
            rows[len(rows) - (not rows[-1]) :] = chop_cells(word, room) or [""]
    return [[(" " * indent, "") if index else lead, (row, style)] for index, row in enumerate(rows)]


def first_lines(lines: list[Line], count: int, width: int) -> list[Line]:
    """With an ellipsis if any are left out."""
    if len(lines) <= count:
        return lines
    return [*lines[: count - 1], clip([*lines[count - 1], ("…", lines[count - 1][-1][1])], width)]


def side_by_side(blocks: Sequence[Sequence[Line]]) -> list[Line]:
    return [[span for line in row for span in line] for row in zip(*blocks, strict=True)]


def box(
    body: Sequence[Line], width: int, height: int, title: Line, note: str = "", style: str = "faint"
) -> list[Line]:
    inner = max(width - 2, 0)
    rows = [*body[: max(height - 2, 0)], *([[]] * (height - 2 - len(body)))]
    sides = [[("│", style), *fit(row, inner), ("│", style)] for row in rows]
    bottom = [("╰" + "─" * inner + "╯", style)]
    return [box_top(width, title, note, style), *sides, bottom][:height]


def box_top(width: int, title: Line, note: str, style: str) -> Line:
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
    title: str
    right: bool = False
    # In a narrow space, columns with the highest number go first.
    optional: int = 0
    # It is shortened to make the others fit.
    elastic: bool = False


def table(headings: Sequence[Heading], rows: Sequence[Sequence[Span]], width: int) -> list[Line]:
    """The heading line, then one line for each row. Columns that are wholly blank are left out."""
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
