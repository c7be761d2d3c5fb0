"""The fast way through JSON records that differ only in their numbers.

The text between the numbers is verified and blanked out, which leaves one flat list. That spares
making a dict for each record, and taking it apart again.
"""

from __future__ import annotations

import re
from collections import defaultdict

import numpy as np

from trainwatch._formats.io import jsontext
from trainwatch._formats.tables.cells import tabulate
from trainwatch._formats.tables.number_lists import floats_in
from trainwatch._formats.tables.table import Table, join
from trainwatch._model.curves import Cells
from trainwatch._model.series import Ints

BETWEEN_LINES, BETWEEN_ENTRIES = re.compile(rb"\n"), re.compile(rb"\s*,\s*")
_KEY = re.compile(rb'(?:\A\{|(?<=.),)\s*"([^"\\:{}\x00-\x1f\x7f-\xff]*)":')
_ENDING = re.compile(rb"\s*\}([^{]*)\{")
_FEWEST_RECORDS = 32
# Beyond this share, taking the odd records out costs more than it saves.
_MOST_ODD = 0.25


def uniform_table(data: bytes, between: re.Pattern[bytes]) -> Table | None:
    """`data` runs from the first record's `{` to the last one's `}`.

    None unless all hold only numbers, and most are alike. The others, such as evaluations, are
    parsed the plain way.
    """
    colons = np.flatnonzero(np.frombuffer(data, np.uint8) == ord(":"))
    return _all_alike(data, colons, between) or _mostly_alike(data, colons, between)


def _mostly_alike(data: bytes, colons: Ints, between: re.Pattern[bytes]) -> Table | None:
    raw = np.frombuffer(data, np.uint8)
    starts = np.flatnonzero(raw == ord("{"))
    firsts = colons.searchsorted(starts)
    if len(starts) < _FEWEST_RECORDS or starts[0] or firsts[-1] == len(colons):
        return None
    # Only a guess at each record's keys, from their last letters. `_all_alike` verifies it.
    marks = np.add.reduceat(raw[colons - 2] + (raw[colons - 3].astype(np.int64) << 12), firsts)
    is_odd = marks != np.partition(marks, len(marks) // 2)[len(marks) // 2]
    odd_rows, usual_rows = np.flatnonzero(is_odd), np.flatnonzero(~is_odd)
    if not 0 < len(odd_rows) <= _MOST_ODD * len(starts):
        return None
    bounds, kept, odd, done = np.append(starts, len(data)), [], [], 0
    for start, end in zip(bounds[odd_rows].tolist(), bounds[odd_rows + 1].tolist(), strict=True):
        record, brace, gap = data[start:end].rpartition(b"}")
        if not (between.fullmatch(gap) if end < len(data) else not gap):
            return None
        kept.append(data[done:start])
        odd.append(jsontext.parse_object(record + brace) or {"": None})
        done = end
    rest = b"".join([*kept, data[done:]])
    if is_odd[-1]:
        rest, brace, gap = rest.rpartition(b"}")
        rest += brace if between.fullmatch(gap) else b""
    if not {type(value) for record in odd for value in record.values()} <= {int, float}:
        return None
    widths, removed = np.diff(firsts, append=len(colons)), (np.diff(bounds) * is_odd).cumsum()
    usual = _all_alike(rest, (colons - removed.repeat(widths))[~is_odd.repeat(widths)], between)
    if usual is None or usual.height != len(usual_rows):
        return None
    return _interleaved(len(starts), (usual, usual_rows), (tabulate(odd), odd_rows))


def _interleaved(height: int, *tables: tuple[Table, Ints]) -> Table:
    parts: defaultdict[str, list[Cells]] = defaultdict(list)
    placed = (
        (name, Cells(rows[cells.rows], cells.values))
        for table, rows in tables
        for name, cells in table.columns.items()
    )
    for name, cells in sorted(placed, key=lambda column: int(column[1].rows[0])):
        parts[name].append(cells)
    return Table(height, {name: join(found) for name, found in parts.items()})


def _all_alike(data: bytes, colons: Ints, between: re.Pattern[bytes]) -> Table | None:
    first = data[: data.find(b"}")].rstrip()
    keys, ending = list(_KEY.finditer(first)), _ENDING.match(data, len(first))
    names = [key[1].decode() for key in keys]
    if not (keys and ending and between.fullmatch(ending[1]) and data.endswith(b"}")):
        return None
    count, extra = divmod(len(colons), len(names))
    if extra or count < _FEWEST_RECORDS or len(set(names)) < len(names) or keys[0].start():
        return None
    text = bytearray(data)
    for index, key in enumerate(keys):
        ends = colons[index :: len(names)] + 1
        literal, ends = (key[0], ends) if index else (ending[0] + key[0][1:], ends[1:])
        starts = ends - len(literal)
        places = np.ndarray((len(text) - len(literal) + 1,), f"V{len(literal)}", text, 0, (1,))
        if starts[0] < 0 or places[starts].tobytes() != literal * len(starts):
            return None
        places[starts] = np.void(b",".ljust(len(literal)))
    text[: keys[0].end()], text[-1] = b"[".ljust(keys[0].end()), ord("]")
    values = floats_in(text)
    if values is None or len(values) != len(colons):
        return None
    columns = values.reshape(count, -1).T
    rows = np.arange(count)
    return Table(count, {n: Cells(rows, column) for n, column in zip(names, columns, strict=True)})
