"""Turns a table round if its newest row comes first."""

from __future__ import annotations

import copy

import numpy as np

from trainwatch._formats.dialects import Dialects
from trainwatch._formats.ingest import Ingest, IngestHints
from trainwatch._formats.tables.columns import EPOCH_KEYS, STEP_KEYS
from trainwatch._formats.tables.table import Table, filled, stacked
from trainwatch._model import roles
from trainwatch._model.series import Floats

# The first of these in which two rows differ tells their order.
_ORDER_KEYS = (EPOCH_KEYS, STEP_KEYS, ("timestamp", "_timestamp", "wall_time"))


class OrderedRows:
    """Holds rows back until most have gone forward. Until then they may be in either order."""

    def __init__(self, dialects: Dialects, hints: IngestHints) -> None:
        self._dialects, self._ingest = dialects, Ingest(dialects, hints)
        self._held: tuple[Table, ...] | None = ()
        self._balance = 0.0
        self._last: Floats = np.full(len(_ORDER_KEYS), np.nan)

    def fork(self) -> OrderedRows:
        twin = copy.copy(self)
        twin._ingest = self._ingest.fork()
        return twin

    def add(self, table: Table) -> None:
        if self._held is not None:
            self._held = (*self._held, table)
            places = _places(table)
            moves, self._last = _moves(places, self._last)
            balance = self._balance + moves.cumsum()
            self._balance = balance[-1]
            unplaced = np.isnan(places).all(axis=0) & table.has(_loss_name(table))
            if not (balance > 0).any() and not unplaced.any():
                return
            table, self._held = stacked(self._held), None
        self._ingest.add(table)

    def ingest(self) -> Ingest:
        """Returns an ingest that has all the rows so far, those held back too."""
        if not self._held:
            return self._ingest
        table = stacked(self._held)
        # An evaluation that counts epochs falls back too, so training rows decide.
        loss = _loss_name(table)
        places = _places(table)[:, table.has(loss) if loss else slice(None)]
        fell = _moves(places, np.full(len(_ORDER_KEYS), np.nan))[0].sum() < 0
        trial = Ingest(self._dialects)
        trial.add(table.take(np.arange(table.height)[::-1]) if fell else table)
        return trial


def _loss_name(table: Table) -> str:
    return roles.main_loss(tuple(table.columns)) or ""


def _places(table: Table) -> Floats:
    return np.array([table.dense(keys) for keys in _ORDER_KEYS])


def _moves(places: Floats, before: Floats) -> tuple[Floats, Floats]:
    """For each row 1, 0 or -1, as it lies after, with or before the last; and where they end."""
    moves, after = np.zeros(places.shape[1]), []
    for values, first in zip(places, before, strict=True):
        known = np.append(first, filled(values, first))
        sign = (known[1:] > known[:-1]).astype(float) - (known[1:] < known[:-1])
        moves = np.where(moves == 0, sign, moves)
        after.append(known[-1])
    return moves, np.array(after)
