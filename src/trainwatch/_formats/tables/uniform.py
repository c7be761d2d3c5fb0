"""The fast way through JSON records that differ only in their numbers.

The text between the numbers is verified and blanked out, which leaves one flat list. That spares
making a dict for each record, and taking it apart again.
"""

from __future__ import annotations

import re

import numpy as np
import orjson

from trainwatch._formats.tables.table import Table
from trainwatch._model.curves import Cells

BETWEEN_LINES, BETWEEN_ENTRIES = re.compile(rb"\n"), re.compile(rb"\s*,\s*")
_KEY = re.compile(rb'(?:\A\{|(?<=.),)\s*"([^"\\:{}\x00-\x1f\x7f-\xff]*)":')
_ENDING = re.compile(rb"\s*\}([^{]*)\{")
_FEWEST_RECORDS = 32


def uniform_table(data: bytes, between: re.Pattern[bytes]) -> Table | None:
    """`data` runs from the first record's `{` to the last one's `}`. None if they are not alike."""
    first = data[: data.find(b"}")].rstrip()
    keys, ending = list(_KEY.finditer(first)), _ENDING.match(data, len(first))
    names = [key[1].decode() for key in keys]
    if not (keys and ending and between.fullmatch(ending[1]) and data.endswith(b"}")):
        return None
    text = bytearray(data)
    colons = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(":"))
    count, extra = divmod(len(colons), len(names))
    if extra or count < _FEWEST_RECORDS or len(set(names)) < len(names) or keys[0].start():
        return None
    for index, key in enumerate(keys):
        ends = colons[index :: len(names)] + 1
        literal, ends = (key[0], ends) if index else (ending[0] + key[0][1:], ends[1:])
        starts = ends - len(literal)
        places = np.ndarray((len(text) - len(literal) + 1,), f"V{len(literal)}", text, 0, (1,))
        if starts[0] < 0 or places[starts].tobytes() != literal * len(starts):
            return None
        places[starts] = np.void(b",".ljust(len(literal)))
    text[: keys[0].end()], text[-1] = b"[".ljust(keys[0].end()), ord("]")
    if any(text.find(mark, 1) >= 0 for mark in b'"[{tfn'):  # anything but a number
        return None
    try:
        values = orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    if len(values) != len(colons):
        return None
    columns = np.fromiter(values, np.float64, len(values)).reshape(count, -1).T
    rows = np.arange(count)
    return Table(count, {n: Cells(rows, column) for n, column in zip(names, columns, strict=True)})
