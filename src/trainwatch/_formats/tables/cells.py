"""Records to columns of numbers."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from trainwatch._formats.tables.columns import (
    AXIS_KEYS,
    FOLD_KEYS,
    STEP_KEYS,
    TEXT,
    TEXT_KEYS,
    UNUSABLE,
)
from trainwatch._formats.tables.table import Dropped, Table, join
from trainwatch._formats.tables.values import MISSING, code_of, measured, numbers
from trainwatch._model.curves import MAX_METRICS, Cells, too_many_metrics
from trainwatch._model.series import Floats, Ints

Record = Mapping[str, Any]

_SUMMARY_WORD = re.compile(
    r"(?i)\W*(average|avg|mean|median|total|sum|best|min(imum)?|max(imum)?|std|overall)\W*"
)


def tabulate(records: Sequence[Record]) -> Table:
    columns, dropped = _all_columns(records), []
    if any(TEXT + key in columns for key in (*AXIS_KEYS, *FOLD_KEYS)):
        summaries = list(map(summary_in, records))
        if found := list(filter(None, summaries)):
            dropped.append(Dropped(f"a record {found[0]}", len(found), "summaries"))
            records = [r for r, summary in zip(records, summaries, strict=True) if not summary]
            columns = _all_columns(records)
    texts: dict[float, str] = {}
    for marked in list(columns):
        if (name := marked.removeprefix(TEXT)) != marked:
            labels = {label for record in records if isinstance(label := record.get(name), str)}
            texts.update((code_of(label), label) for label in labels)
        elif (name := marked.removeprefix(UNUSABLE)) != marked:
            count = len(columns.pop(marked).rows)
            dropped.append(Dropped(f"a value of {name} is not one number", count, name))
    return Table(len(records), columns, texts, tuple(dropped))


def summary_in(record: Record) -> str | None:
    """Why this record sums up the others and is no point, if so."""
    texts = {
        name: value
        for name, value in record.items()
        if isinstance(value, str)
        and name not in TEXT_KEYS
        and value.lower() not in MISSING
        and not measured(name, value)
    }
    placed = any(measured(name, record.get(name)) for name in AXIS_KEYS)
    for name, text in texts.items():
        says_so = _SUMMARY_WORD.fullmatch(text) is not None
        # The index of a pandas frame is saved with no name.
        is_index = name in AXIS_KEYS or name in FOLD_KEYS or not name
        if (says_so and (is_index or not placed)) or (name in AXIS_KEYS and not placed):
            return f"has {text[:20]!r} for {name or 'its index'}, so it is no point of a curve"
    return None


def _all_columns(records: Sequence[Record]) -> dict[str, Cells]:
    parts: defaultdict[str, list[Cells]] = defaultdict(list)
    first_seen: dict[str, tuple[int, int]] = {}
    lengths = np.fromiter(map(len, records), np.int64, len(records))
    # Records of one length nearly always have the same keys, and lengths are cheap to compare.
    for length in set(lengths.tolist()):
        rows = np.flatnonzero(lengths == length)
        alike = records if len(rows) == len(records) else [records[row] for row in rows.tolist()]
        try:
            found = list(_columns(alike, rows))
        except KeyError:
            found = list(_columns_by_shape(alike, rows))
        for order, (name, cells) in enumerate(found):
            parts[name].append(cells)
            place = int(cells.rows[0]), order
            first_seen[name] = min(first_seen.get(name, place), place)
        if len(parts) > MAX_METRICS + len(STEP_KEYS):
            raise too_many_metrics()
    # As they first appear, so that their order does not depend on how the records were batched.
    return {name: join(parts[name]) for name in sorted(parts, key=first_seen.__getitem__)}


def _columns_by_shape(records: Sequence[Record], rows: Ints) -> Iterator[tuple[str, Cells]]:
    shapes: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, record in enumerate(records):
        shapes[tuple(record)].append(index)
    for members in shapes.values():
        yield from _columns([records[index] for index in members], rows[members])


def _columns(records: Sequence[Record], rows: Ints) -> Iterator[tuple[str, Cells]]:
    for name, first in records[0].items():
        values = _plain_column(records, name) if type(first) in (int, float) else None
        if values is not None:
            yield name, Cells(rows, values)
            continue
        found: defaultdict[str, dict[int, float]] = defaultdict(dict)
        for row, record in zip(rows.tolist(), records, strict=True):
            for flat, value in numbers(name, record[name]):
                found[flat][row] = value
        for flat, cells in found.items():
            yield flat, Cells(np.array(list(cells)), np.array(list(cells.values())))


def _plain_column(records: Sequence[Record], name: str) -> Floats | None:
    try:
        values = np.fromiter(map(itemgetter(name), records), np.float64, len(records))
    except (TypeError, ValueError, OverflowError):
        return None
    # NumPy reads None as NaN, and a missing value must stay apart from one.
    if np.isnan(values).any() and None in map(itemgetter(name), records):
        return None
    return values
