"""Parses the lines of printed tables: headers, rows of numbers, and `| name | value |` rows."""

from __future__ import annotations

import re

from trainwatch._formats.console.grammar import counters, words
from trainwatch._formats.console.grammar.layout import (
    WHOLE,
    Field,
    Form,
    Layout,
    MetricConfidence,
    RoundedCount,
    ValueAt,
)
from trainwatch._formats.dialects import NUMBER

_PAIR_ROW = re.compile(
    rf"[\s|]*[|│] *(?P<name>[^\W\d][^|│]{{0,80}}?) *[|│] *(?P<value>{NUMBER})?%? *[|│]\s*"
)
_CELL = re.compile(
    rf"(?P<count>{WHOLE})/(?P<total>{WHOLE})|(?P<number>{NUMBER})(?:[%GMksmh]|ms)?:?|[\d:]+|-+|all|None"
)
# skorch marks the rows that it saves with a lone plus.
_CELLS = re.compile(r"(?!\+(?:\s|$))[^\s|│▼▲~]+")
_AMONG_COMMAS = re.compile(r"[^\s|,]+(?: [^\s|,]+)*")
# What makes a comment of a header, as in `%Iter` or `# epoch`.
_COMMENT = re.compile(r"^[\s|]*[%~#]+ {0,8}(?=(?i:epoch|iter|step))")
# What singles out a row, such as the best so far.
_MARK = re.compile(r"(?i)[*★☆✓✔←<(\[](?:[*★<= -]{0,5}(?:new )?(?:best|saved))?[*)\]!-]{0,3} *$")
_WIDE_CELLS = re.compile(r"[^\s|│]+(?: [^\s|│]+)*")
_NAME = re.compile(r"(?!.*[: ] ?-?(\d|nan))[^\W\d][\w/@.:() %-]{0,40}|#")
# Ultralytics: `Box(P  R  mAP50  mAP50-95)`.
_GROUP = re.compile(r"(\w)\w*\((\w+(?: +[\w-]+)+)\)")
_NAMES_AMONG_COMMAS = re.compile(r"(?i)^[\s|]*(?:epoch|iter|iteration|step), ?[a-z]")
_SHORT_NAMES = {"P": "precision", "R": "recall", "E": "epoch", "#": "step"}
_SHORT_NAMES |= {name: f"{name}_loss" for name in ("box", "obj", "cls")}  # YOLOv5
_ROUNDED = re.compile(r"\d(?:\.\d+)?[eE]\+\d\d")
_MOST_COLUMNS = 40


def as_pair_row(text: str, message: str) -> Layout | None:
    """Parses a `| name | value |` row. One with no value, like `rollout/`, opens a section."""
    found = _PAIR_ROW.fullmatch(message) if "|" in text or "│" in text else None
    if not found:
        return None
    name = found["name"].replace(" ", "_")
    if not found["value"]:
        return Layout(Form.PAIR_ROW, columns=((name,),)) if name.endswith("/") else None
    at = Field(*found.span("value"))
    count = RoundedCount(*at) if _ROUNDED.fullmatch(found["value"]) else at
    if counter := counters.counter_named(name, count, None):
        if counters.counts_epochs(counter):
            return Layout(Form.PAIR_ROW, epoch=counter)
        return Layout(Form.PAIR_ROW, step=counter)
    value = ValueAt(name, at, words.own_split(name), words.confidence_of(name))
    return Layout(Form.PAIR_ROW, values=(value,))


def find_cells(text: str) -> tuple[tuple[Field, Field | None] | None, ...]:
    """Returns each cell's number and total, if the line is a row of at least two numbers."""
    text = text[: mark.start()] if (mark := _MARK.search(text)) else text
    has_commas = "." in text and text.count(",") > 1
    return _cells_by(_CELLS, text) or (_cells_by(_AMONG_COMMAS, text) if has_commas else ())


def _cells_by(pattern: re.Pattern[str], text: str) -> tuple[tuple[Field, Field | None] | None, ...]:
    cells: list[tuple[Field, Field | None] | None] = []
    for cell in pattern.finditer(text):
        if not (found := _CELL.fullmatch(text, *cell.span())) or len(cells) >= _MOST_COLUMNS:
            return ()
        group = "count" if found["count"] else "number"
        total = Field(*found.span("total")) if found["total"] else None
        at = Field(*found.span(group), 1e3 if cell[0].endswith("k") else 1.0)
        cells.append((at, total) if found[group] else None)
    return tuple(cells) if sum(map(bool, cells)) >= 2 else ()


def find_columns(text: str) -> tuple[tuple[str, ...], ...]:
    """Returns each way to split a line into the names of a header.

    A header names a counter and a result, or else mostly scores.
    """
    text = _GROUP.sub(_ungrouped, _COMMENT.sub("", text)).rstrip(": |")
    ways: list[tuple[str, ...]] = []
    patterns = (_AMONG_COMMAS,) if _NAMES_AMONG_COMMAS.search(text) else (_WIDE_CELLS, _CELLS)
    for cells in dict.fromkeys(tuple(pattern.findall(text)) for pattern in patterns):
        if 2 <= len(cells) <= _MOST_COLUMNS and all(map(_NAME.fullmatch, cells)):
            names = tuple(_SHORT_NAMES.get(cell, cell.replace(" ", "_")) for cell in cells)
            scores = sum(words.confidence_of(name) >= MetricConfidence.SCORE for name in names)
            # `Train Loss` is one column, once wider gaps have parted the others.
            if ways and any(map(words.SPLIT_WORD.fullmatch, names)):
                continue
            if scores >= (1 if has_counter(names) else max(len(names) // 2, 2)):
                ways.append(names)
    return tuple(ways)


def spans_of_cells(text: str) -> tuple[tuple[int, int], ...]:
    """Returns where each of a header's names stands, to place the cells of a row with gaps."""
    return tuple(cell.span() for cell in _CELLS.finditer(text))


def with_gaps(row: Layout, header: Layout) -> tuple[tuple[Field, Field | None] | None, ...]:
    """Returns a short row's cells under a header's columns, if each lines up with one."""
    for edge in (0, 1):
        columns = [span[edge] for span in header.column_spans]
        by_edge = {cell[0][edge]: cell for cell in row.cells if cell}
        if by_edge.keys() <= set(columns) and columns[0] in by_edge:
            return tuple(map(by_edge.get, columns))
    return ()


def has_counter(names: tuple[str, ...]) -> bool:
    """Whether one of the first two columns is a step or an epoch."""
    return any(counters.counter_named(name, Field(0, 0), None) for name in names[:2])


def _ungrouped(group: re.Match[str]) -> str:
    return "  ".join(f"{_SHORT_NAMES.get(name, name)}({group[1]})" for name in group[2].split())
