"""A JSON document whose long lists of numbers are arrays, which take a quarter of the room."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import PIECE, Content
from trainwatch._formats.tables.number_lists import floats_in
from trainwatch._model.curves import Cells

_LONG_LIST = re.compile(rb":\s*(\[[-+.,\s0-9eENaInfityul]{512,}\])")
# Stands for a list that was taken out. Like it, it does no harm inside a string.
_MARK = -1.2345678901234567e-300


class LongList(NamedTuple):
    length: int
    # Without its nulls.
    cells: Cells

    def as_list(self) -> list[Any]:
        values = np.full(self.length, None)
        values[self.cells.rows] = self.cells.values
        return list(values)


def document_of(content: Content) -> Any:
    """Raises ValueError for what is not JSON."""
    data, kept, lists, done = content.whole(), [], list[LongList](), 0
    for found in _LONG_LIST.finditer(data):
        if numbers := _long_list(data, *found.span(1), content):
            kept += [data[done : found.start(1)], f"[{_MARK},{len(lists)}]".encode()]
            lists.append(numbers)
            done = found.end()
    document = jsontext.loads(b"".join([*kept, data[done:]]).rstrip(b"\0"))
    waiting = [document] if lists else []
    while waiting:
        node = waiting.pop()
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(value, list) and len(value) == 2 and value[0] == _MARK:
                node[key] = lists[value[1]]
            elif isinstance(value, dict | list):
                waiting.append(value)
    return document


def _long_list(data: bytes, start: int, end: int, content: Content) -> LongList | None:
    parts, nulls = [], []
    while start < end - 1:
        cut = comma if (comma := data.find(b",", start + PIECE, end)) >= 0 else end - 1
        text = b"[" + data[start + 1 : cut] + b"]"
        values = floats_in(bytearray(text.replace(b"null", b" 0 ")))
        if values is None or not len(values):
            return None
        is_null = [b"u" in cell for cell in text.split(b",")] if b"u" in text else False
        parts.append(values)
        nulls.append(np.broadcast_to(is_null, len(values)))
        content.reached(start := cut)
    rows = np.flatnonzero(~np.concatenate(nulls))
    return LongList(sum(map(len, parts)), Cells(rows, np.concatenate(parts)[rows]))
