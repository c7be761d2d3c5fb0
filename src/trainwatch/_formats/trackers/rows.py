"""Records of named values, as W&B and trackio log them, and the steps that they belong to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import TypeVar

import numpy as np

from trainwatch._formats.io.reader import RereadError
from trainwatch._formats.tables.table import filled, join
from trainwatch._formats.trackers import media
from trainwatch._formats.trackers.history import TrackedHistory
from trainwatch._model import roles
from trainwatch._model.curves import MAX_METRICS, Cells, too_many_metrics
from trainwatch._model.samples import SampleItem, SampleKind, SampleRef
from trainwatch._model.series import Floats, Ints

# These go back only when training does.
_SURE_STEPS = ("train/global_step", "trainer/global_step", "global_step")
# These may as well count the batches of one epoch.
_LIKELY_STEPS = ("train/step", "step", "iteration", "iter")
_LARGEST_STEP = 2**53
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


class RowHistory:
    """A tracker counts its own calls. Where the records carry the training's step, that is used."""

    def __init__(self, history: TrackedHistory) -> None:
        self.history = history
        self.axis: str | None = None
        self._has_rows = False
        self._step, self._last_of_loss, self._repeats = 0.0, -np.inf, 0

    def add(
        self,
        batch: RowBatch,
        counts: Ints,
        times: Floats,
        fetch: Callable[[int, str], Sequence[SampleItem]],
        places: Sequence[int],
    ) -> None:
        """`places` has what `fetch` finds each row by."""
        table = {name: cells for name, cells in batch.table.items() if not name.startswith("_")}
        self.history.learn(*table)
        self.choose_axis()
        self._has_rows = True
        steps = counts if self.axis is None else self._steps(self.axis, table, len(counts))
        if self.axis in (*_SURE_STEPS, *_LIKELY_STEPS):
            table.pop(self.axis, None)
        self.history.add(steps, times, table)
        self.history.draft.declare_step(int(steps[-1]))
        for row, name, kind in sorted(batch.samples):
            shown = self.history.hints.dialect.name_of(name)
            self.history.draft.samples.add(
                shown, kind, SampleRef(int(steps[row]), fetch, places[row], name)
            )

    def choose_axis(self) -> None:
        hints = self.history.hints
        known = hints.names - hints.no_steps
        names = (*hints.declared, *_SURE_STEPS, *_LIKELY_STEPS)
        axis = next((name for name in names if name in known), None)
        if axis != self.axis and self._has_rows:
            raise RereadError
        self.axis = axis

    def _steps(self, axis: str, table: dict[str, Cells], height: int) -> Ints:
        told = np.full(height, np.nan)
        if cells := table.get(axis):
            told[cells.rows] = cells.values
        steps = filled(told, self._step)
        if not self._are_steps(axis, steps, table):
            self.history.hints.no_steps.add(axis)
            raise RereadError
        self._step = float(steps[-1])
        return steps.astype(np.int64)

    def _are_steps(self, axis: str, steps: Floats, table: dict[str, Cells]) -> bool:
        """They are not if losses would be lost by them."""
        if not ((np.abs(steps) < _LARGEST_STEP).all() and (steps % 1 == 0).all()):
            return False
        hints = self.history.hints
        main = table.get(roles.main_loss(tuple(sorted(hints.names))) or "")
        if main is None or hints.dialect.traits.counts_training:
            return True
        moves = np.diff(steps[main.rows], prepend=self._last_of_loss)
        self._last_of_loss = steps[main.rows[-1]]
        self._repeats += int((moves == 0).sum())
        # A resume may log one step again.
        return self._repeats <= 1 and (axis in _SURE_STEPS or not (moves < 0).any())
