"""Which columns tell a table's runs apart."""

from __future__ import annotations

import copy
from collections import Counter
from dataclasses import dataclass

import numpy as np

from trainwatch._formats.rereading import Hints
from trainwatch._formats.tables import columns
from trainwatch._formats.tables.columns import FOLD_KEYS, RUN_KEYS, TEXT, VARIANT_KEYS
from trainwatch._formats.tables.table import Table, filled
from trainwatch._model import metrics
from trainwatch._model.metrics import Kind
from trainwatch._model.series import Flags, Floats

Label = tuple[float, ...]


@dataclass
class LabelHints(Hints):
    # Each column that tells runs apart, with the first label in it.
    in_use: tuple[tuple[str, float], ...] = ()


class Labeller:
    """Finds the columns that tell runs apart, and each row's label under them."""

    def __init__(self, hints: LabelHints) -> None:
        self._hints, self.in_use = hints, dict(hints.in_use)
        self._first: dict[str, float] = {}
        self._last = dict(self.in_use)
        self._start: tuple[float, float] | None = None
        # For each column not in use: the labels seen at the start, and whether each went on.
        self._began: dict[str, dict[Label, bool]] = {}
        self._has_rows = self._has_counts = False

    def fork(self) -> Labeller:
        return copy.deepcopy(self)

    def labels(self, table: Table) -> Floats:
        """For each column in use, each row's label. A row without one has that of its neighbour."""
        self._has_counts |= not columns.AXIS_KEYS.isdisjoint(table.columns)
        codes = {}
        for key in (*RUN_KEYS, *FOLD_KEYS, *VARIANT_KEYS):
            if key in table.columns or TEXT + key in table.columns or key in self._last:
                given = table.dense((TEXT + key, key))
                first = self._first.setdefault(key, given[np.isfinite(given).argmax()])
                codes[key] = filled(given, self._last.get(key, first))
        codes = {key: found for key, found in codes.items() if np.isfinite(found).all()}
        while new := self._next_key(table, codes):
            self.in_use[new], self._began = self._first[new], {}
            self._hints.learn(in_use=tuple(self.in_use.items()), is_late=self._has_rows)
        self._last |= {key: found[-1] for key, found in codes.items()}
        self._has_rows = True
        return np.array([codes[key] for key in self.in_use]).reshape(-1, table.height)

    def _next_key(self, table: Table, codes: dict[str, Floats]) -> str | None:
        unused = [key for key in codes if key not in self.in_use and self._has_counts]
        if self._start is None or unused:
            at_start, later = self._training_rows(table)
            for key in unused:
                labels = np.array([codes[name] for name in (*self.in_use, key)])
                if key not in VARIANT_KEYS or self._starts_afresh(key, labels, at_start, later):
                    return key
        return None

    def _training_rows(self, table: Table) -> tuple[Flags, Flags]:
        """Those at the same step as the file's first, and the others."""
        epochs, steps = table.dense(columns.EPOCH_KEYS), table.dense(columns.STEP_KEYS)
        trained = table.has(*(n for n in table.columns if metrics.kind(n) == Kind.TRAIN_LOSS))
        trained &= np.isfinite(epochs) | np.isfinite(steps)
        if self._start is None:
            if not trained.any():
                return trained, trained
            self._start = epochs[trained.argmax()], steps[trained.argmax()]
        moved = (np.abs(epochs - self._start[0]) > 0) | (np.abs(steps - self._start[1]) > 0)
        return trained & ~moved, trained & moved

    def _starts_afresh(self, key: str, labels: Floats, at_start: Flags, later: Flags) -> bool:
        """Whether two of its values each have a curve from the start, within one run so far."""
        began = self._began.setdefault(key, {})
        for label in labels[:, at_start].T.tolist():
            began.setdefault(tuple(label), False)
        for label in [label for label, went_on in began.items() if not went_on]:
            began[label] = bool(np.equal(labels[:, later].T, label).all(axis=1).any())
        curves = Counter(label[:-1] for label, went_on in began.items() if went_on)
        return max(curves.values(), default=0) > 1
