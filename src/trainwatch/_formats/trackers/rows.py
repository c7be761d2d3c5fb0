"""Records of named values, as W&B and trackio log them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import TypeVar

import numpy as np

from trainwatch._formats.steps import Stamps
from trainwatch._formats.tables.table import join
from trainwatch._formats.trackers import media
from trainwatch._formats.trackers.history import TrackedHistory
from trainwatch._model.curves import MAX_METRICS, Cells, too_many_metrics
from trainwatch._model.samples import SampleItem, SampleKind, SampleRef
from trainwatch._model.series import Floats, Ints

_T = TypeVar("_T")


def by_name(
    names: Sequence[str], values: Sequence[_T], lengths: Sequence[int]
) -> Iterator[tuple[str, Ints, list[_T]]]:
    """From all the fields of some records, one after another: each name's rows and values."""
    code_of = defaultdict[str, int](count().__next__)
    codes = np.fromiter(map(code_of.__getitem__, names), np.int64, len(names))
    if len(code_of) > MAX_METRICS:
        raise too_many_metrics()
    order, rows = codes.argsort(kind="stable"), np.repeat(np.arange(len(lengths)), lengths)
    held = np.fromiter(values, object, len(values))
    for name, chosen in zip(code_of, np.split(order, np.bincount(codes).cumsum()), strict=False):
        yield name, rows[chosen], held[chosen].tolist()


class RowBatch:
    """Some records, as columns of numbers and a list of the samples among their values."""

    def __init__(self) -> None:
        self.table: dict[str, Cells] = {}
        self.samples: list[tuple[int, str, SampleKind]] = []

    def add_numbers(self, name: str, rows: Ints, values: Sequence[object]) -> None:
        cells = Cells(rows, np.array(values, np.float64))
        self.table[name] = join([self.table[name], cells]) if name in self.table else cells

    def add(self, name: str, rows: Ints, values: Sequence[object]) -> None:
        if set(map(type, values)) <= {float}:
            self.add_numbers(name, rows, values)
            return
        numbers = defaultdict[str, dict[int, float]](dict)
        for row, value in zip(rows.tolist(), values, strict=True):
            for leaf_name, leaf in media.leaves(name, value):
                if (number := media.as_number(leaf)) is not None:
                    numbers[leaf_name][row] = number
                elif kind := media.kind_of(leaf_name, leaf):
                    self.samples.append((row, leaf_name, kind))
        for leaf_name, by_row in numbers.items():
            self.add_numbers(leaf_name, np.array(list(by_row)), list(by_row.values()))

    def add_to(
        self,
        history: TrackedHistory,
        counts: Ints,
        times: Floats,
        fetch: Callable[[int, str], Sequence[SampleItem]],
        places: Sequence[int],
    ) -> None:
        """`counts` are the tracker's own steps. `places` has what `fetch` finds each row by."""
        columns = {name: cells for name, cells in self.table.items() if not name.startswith("_")}
        steps = history.add(columns, Stamps(counts, times, counts_calls=True))
        history.ingest.declare_step(int(steps[-1]))
        dialect = history.hints.tag_dialect
        for row, name, kind in sorted(self.samples):
            sample = SampleRef(int(steps[row]), fetch, places[row], name)
            history.ingest.samples.add(dialect.name_of(name) if dialect else name, kind, sample)
