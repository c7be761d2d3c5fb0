"""Rows of named numbers, kept as sparse columns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from trainwatch._model.curves import Cells
from trainwatch._model.series import Flags, Floats, Ints


class Dropped(NamedTuple):
    reason: str
    times: int
    topic: str


class Table(NamedTuple):
    height: int
    columns: dict[str, Cells]
    # What the codes in its columns of labels stand for.
    texts: Mapping[float, str] = MappingProxyType({})
    dropped: tuple[Dropped, ...] = ()

    def dense(self, names: Sequence[str]) -> Floats:
        """For each row, the first finite value under these names, else NaN."""
        merged = np.full(self.height, np.nan)
        for rows, values in self._cells_of(reversed(names)):
            finite = np.isfinite(values)
            if len(rows) == self.height:
                np.copyto(merged, values, where=finite)
            else:
                merged[rows[finite]] = values[finite]
        return merged

    def has(self, *names: str) -> Flags:
        """For each row, whether it has any of these."""
        present = np.zeros(self.height, bool)
        for rows, _ in self._cells_of(names):
            present[rows] = True
        return present

    def _cells_of(self, names: Iterable[str]) -> list[Cells]:
        return [self.columns[name] for name in names if name in self.columns]

    def part(self, start: int, end: int) -> Table:
        """Returns the rows from `start` up to `end`."""
        if (start, end) == (0, self.height):
            return Table(self.height, self.columns)
        columns = {}
        for name, (rows, values) in self.columns.items():
            low, high = rows.searchsorted((start, end))
            if high > low:
                columns[name] = Cells(rows[low:high] - start, values[low:high])
        return Table(end - start, columns)

    def take(self, chosen: Ints) -> Table:
        """These rows, in this order."""
        places, columns = np.full(self.height, -1), {}
        places[chosen] = np.arange(len(chosen))
        for name, (rows, values) in self.columns.items():
            kept = np.flatnonzero(places[rows] >= 0)
            if len(kept):
                kept = kept[places[rows[kept]].argsort()]
                columns[name] = Cells(places[rows[kept]], values[kept])
        return Table(len(chosen), columns)


def join(parts: Sequence[Cells]) -> Cells:
    if len(parts) == 1:
        return parts[0]
    rows = np.concatenate([part.rows for part in parts])
    order = rows.argsort(kind="stable")
    return Cells(rows[order], np.concatenate([part.values for part in parts])[order])


def stacked(tables: Sequence[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    parts, height = defaultdict[str, list[Cells]](list), 0
    for table in tables:
        for name, (rows, values) in table.columns.items():
            parts[name].append(Cells(rows + height, values))
        height += table.height
    return Table(height, {name: join(found) for name, found in parts.items()})


def filled(values: Floats, before: float) -> Floats:
    """With each NaN replaced by the value before it."""
    missing = np.isnan(values)
    if not missing.any():
        return values
    latest = np.maximum.accumulate(np.where(missing, 0, np.arange(1, len(values) + 1)))
    return np.append(before, values)[latest]
