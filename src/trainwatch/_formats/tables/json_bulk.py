"""The fast path for JSON records that differ only in their numbers.

The text between the numbers is verified and blanked out, which leaves one flat list. That spares
making a dict for each record, and taking it apart again:

    {"step": 1, "loss": 0.9}, {"step": 2, "loss": 0.8}
    [        1,         0.9,           2,         0.8]

Wherever the text is not just as expected, the result is None and the caller parses it as usual.
"""

from __future__ import annotations

import math
import re
import struct
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import orjson

from trainwatch._formats.fields import Record, tabulate
from trainwatch._formats.io import jsontext
from trainwatch._formats.records import Table, join
from trainwatch._model.curves import Cells
from trainwatch._model.series import Floats, Ints

_NOT_FINITE = {b"NaN": math.nan, b"Infinity": math.inf}


def floats_in(text: bytearray) -> Floats | None:
    """Parses a JSON list of numbers, NaN and Infinity included, or else returns None.

    It overwrites parts of `text`.
    """
    not_finite = [found for word in _NOT_FINITE for found in _take_out(word, text)]
    if any(text.find(mark, 1) >= 0 for mark in b'"[{tfn'):
        return None
    try:
        parsed = orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    values = np.empty(len(parsed))
    struct.pack_into(f"{len(parsed)}d", values.data, 0, *parsed)  # twice as fast as numpy's ways
    for index, value in not_finite:
        values[index] = value
    return values


def _take_out(word: bytes, text: bytearray) -> Iterator[tuple[int, float]]:
    """Replaces each NaN or Infinity with 0, and yields its index in the list and its value.

    Spaces keep the 0 apart from whatever the word may be glued to.
    """
    index = counted = 0
    while (start := text.find(word[0], counted)) >= 0 and text.startswith(word, start):
        value = _NOT_FINITE[word]
        end = start + len(word)
        if math.isinf(value) and text[start - 1] == ord("-"):
            value = -value
            start = start - 1
        index += int(np.count_nonzero(np.frombuffer(text, np.uint8)[counted:start] == ord(",")))
        text[start:end] = b" 0".ljust(end - start)
        counted = end
        yield index, value


BETWEEN_LINES, BETWEEN_ENTRIES = re.compile(rb"\n"), re.compile(rb"\s*,\s*")
_KEY = re.compile(rb'(?:\A\{|(?<=.),)\s*"([^"\\:{}\x00-\x1f\x7f-\xff]*)":')
_ENDING = re.compile(rb"\s*\}([^{]*)\{")
# Records are read in pieces so large that the fixed cost of each hardly counts.
BULK_PIECE = 1024 * 1024
_FEWEST_RECORDS, _SAMPLED_RECORDS = 32, 24
# Beyond this share, taking the odd records out costs more than it saves.
_MOST_ODD = 0.25


def uniform_table(data: bytes, between: re.Pattern[bytes]) -> Table | None:
    """Parses records that hold only numbers and are mostly alike, or else returns None.

    `data` runs from the first record's `{` to the last one's `}`, and `between` matches what
    separates two records. The odd ones, such as evaluations, are parsed in the usual way.
    """
    colons = (np.frombuffer(data, np.uint8) == ord(":")).nonzero()[0]
    if len(colons) < _FEWEST_RECORDS:
        return None
    return _all_alike(data, colons, between) or _mostly_alike(data, colons, between)


def _mostly_alike(data: bytes, colons: Ints, between: re.Pattern[bytes]) -> Table | None:
    """Cuts out the odd records, parses the rest in bulk, and puts the rows back in order."""
    # Only a guess at each key, from its last letter. `_all_alike` verifies it.
    letters = np.frombuffer(data, np.uint8).take(colons - 2).tobytes()
    usual_keys = _usual_keys(data, colons, letters)
    if not usual_keys:
        return None
    skip_usual = re.compile(b"(?:%b)*" % re.escape(usual_keys)).match
    width = len(usual_keys)
    odd: dict[int, Record] = {}
    kept, kept_colons = [], []
    done = place = removed = row = 0
    while (usual_run := skip_usual(letters, place)) and usual_run.end() < len(letters):
        start, end = _record_around(data, int(colons[usual_run.end()]))
        record, brace, gap = data[start:end].rpartition(b"}")
        is_apart = start >= done and (between.fullmatch(gap) if end < len(data) else not gap)
        if not is_apart or len(odd) >= _MOST_ODD * len(letters) / width:
            return None
        first, after = colons.searchsorted((start, end)).tolist()
        kept.append(memoryview(data)[done:start])
        kept_colons.append(colons[place:first] - removed)
        row += (first - place) // width
        odd[row] = jsontext.parse_object(record + brace) or {"": None}
        done = end
        place = after
        removed = removed + end - start
        row = row + 1
    rest = b"".join([*kept, memoryview(data)[done:]])
    if done == len(data):
        rest, brace, gap = rest.rpartition(b"}")
        rest += brace if between.fullmatch(gap) else b""
    records, odd_rows = list(odd.values()), np.array(list(odd))
    if not odd or not {type(value) for one in records for value in one.values()} <= {int, float}:
        return None
    usual = _all_alike(rest, np.concatenate([*kept_colons, colons[place:] - removed]), between)
    if usual is None or len(usual.columns) != width:
        return None
    height = usual.height + len(odd)
    usual_rows = np.delete(np.arange(height), odd_rows)
    return _interleaved(height, (usual, usual_rows), (tabulate(records), odd_rows))


def _record_around(data: bytes, place: int) -> tuple[int, int]:
    """Returns the span from the brace of the record at an offset to that of the next."""
    following = data.find(b"{", place)
    return data.rfind(b"{", 0, place), following if following >= 0 else len(data)


def _usual_keys(data: bytes, colons: Ints, letters: bytes) -> bytes:
    """Returns the last letters of the keys that most of a sample of records have."""
    sampled = colons[:: len(colons) // _SAMPLED_RECORDS + 1].tolist()
    spans = (colons.searchsorted(_record_around(data, place)).tolist() for place in sampled)
    found = [letters[first:after] for first, after in spans]
    return max(found, key=found.count)


def _interleaved(height: int, *tables: tuple[Table, Ints]) -> Table:
    """Merges tables, each of which comes with the rows that it takes in the result."""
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
    """Parses records that all have the keys and the spacing of the first."""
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
