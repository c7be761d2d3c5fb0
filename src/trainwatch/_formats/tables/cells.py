"""Records to columns of numbers."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from trainwatch._formats.io.jsontext import MAX_DEPTH, too_deep
from trainwatch._model.log import MAX_METRICS, Cells, too_many_metrics
from trainwatch._model.series import Floats, Ints

Record = Mapping[str, Any]

STEP_KEYS = (
    *("global_step", "step", "current_steps", "iteration", "iter", "global_steps", "steps"),
    *("trainer/global_step", "train/global_step", "train/step", "num_updates", "_step"),
)
EPOCH_KEYS = ("epoch", "epochs", "train/epoch")
TOTAL_KEYS = ("total_steps", "max_steps", "max_iters")
ELAPSED_KEYS = ("elapsed_time", "elapsed", "elapsed_seconds", "_runtime")
REMAINING_KEYS = ("remaining_time", "eta_seconds")
WALL_KEYS = ("timestamp", "_timestamp", "wall_time", "wall time", "time")
# Set in rows that call themselves an evaluation, and name their metrics as training rows do.
EVALUATING = "\0evaluating"

_PHASE_KEYS = ("mode", "phase", "split", "stage")
_EVALUATING = ("val", "valid", "validation", "eval", "dev", "test")
_FRACTION = re.compile(r"(\d{1,15}) ?/ ?(\d{1,15})")
_DURATION = re.compile(
    r"(?:(\d+) ?d(?:ays?,)? ?)?(?:(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)"
    r"|(?:(\d+)h ?)?(?:(\d+)m ?)?(?:(\d+(?:\.\d+)?)s)?)"
)
_NO_CELLS = Cells(np.empty(0, np.int64), np.empty(0))


class Table(NamedTuple):
    height: int
    columns: dict[str, Cells]

    def dense(self, names: Sequence[str]) -> Floats:
        """For each row, the first finite value under these names, else NaN."""
        merged = np.full(self.height, np.nan)
        for name in reversed(names):
            rows, values = self.columns.get(name, _NO_CELLS)
            finite = np.isfinite(values)
            merged[rows[finite]] = values[finite]
        return merged

    def has(self, *names: str) -> np.ndarray[Any, np.dtype[np.bool_]]:
        """For each row, whether it has any of these."""
        present = np.zeros(self.height, bool)
        for name in names:
            present[self.columns.get(name, _NO_CELLS).rows] = True
        return present

    def part(self, start: int, end: int) -> Table:
        columns = {}
        for name, (rows, values) in self.columns.items():
            low, high = rows.searchsorted((start, end))
            if high > low:
                columns[name] = Cells(rows[low:high] - start, values[low:high])
        return Table(end - start, columns)


def seconds(text: str) -> float | None:
    """Reads `1 day, 2:03:04`, `01:17` and `1h 28m 33s`."""
    found = _DURATION.fullmatch(text.strip()[:60])
    if not found or not any(found.groups()):
        return None
    units = (86400, 3600, 60, 1, 3600, 60, 1)
    return sum(float(part or 0) * unit for part, unit in zip(found.groups(), units, strict=True))


def number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return None if isinstance(value, str) and "_" in value else float(value)
    except ValueError:
        return None
    except OverflowError:
        return -math.inf if isinstance(value, int) and value < 0 else math.inf


def whole_number(value: object) -> int | None:
    found = number(value)
    return int(found) if found is not None and abs(found) < 2**53 else None


def total_steps(value: object) -> int | None:
    """Trainer gives 0 or -1 where it does not know."""
    return max(whole_number(value) or 0, 0) or None


def numbers(name: str, value: object, depth: int = 0) -> Iterator[tuple[str, float]]:
    """Every number in one field. Nested names are joined by a slash."""
    if depth > MAX_DEPTH:
        raise too_deep()
    if (plain := number(value)) is not None:
        yield name, plain
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from numbers(f"{name}/{key}", item, depth + 1)
    elif isinstance(value, list) and len(value) == 1 and not isinstance(value[0], dict):
        yield from numbers(name, value[0], depth + 1)
    elif isinstance(value, str):
        yield from _numbers_in_text(name, value)


def _numbers_in_text(name: str, text: str) -> Iterator[tuple[str, float]]:
    if name in _PHASE_KEYS and text.lower() in _EVALUATING:
        yield EVALUATING, 1.0
    elif name.removesuffix("/max_steps") in STEP_KEYS and (found := _FRACTION.fullmatch(text)):
        yield "global_step", float(found[1])
        yield "max_steps", float(found[2])
    elif name in ELAPSED_KEYS + REMAINING_KEYS and (length := seconds(text)) is not None:
        yield name, length
    elif name in WALL_KEYS:
        try:
            yield "timestamp", datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
        except (ValueError, OverflowError, OSError):
            return


def tabulate(records: Sequence[Record]) -> Table:
    parts: defaultdict[str, list[Cells]] = defaultdict(list)
    lengths = np.fromiter(map(len, records), np.int64, len(records))
    # Records of one length nearly always have the same keys, and lengths are cheap to compare.
    for length in set(lengths.tolist()):
        rows = np.flatnonzero(lengths == length)
        alike = records if len(rows) == len(records) else [records[row] for row in rows.tolist()]
        try:
            found = list(_columns(alike, rows))
        except KeyError:
            found = list(_columns_by_shape(alike, rows))
        for name, cells in found:
            parts[name].append(cells)
        if len(parts) > MAX_METRICS + len(STEP_KEYS):
            raise too_many_metrics()
    return Table(len(records), {name: join(found) for name, found in parts.items()})


def join(parts: Sequence[Cells]) -> Cells:
    if len(parts) == 1:
        return parts[0]
    rows = np.concatenate([part.rows for part in parts])
    order = rows.argsort(kind="stable")
    return Cells(rows[order], np.concatenate([part.values for part in parts])[order])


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
