"""Finds the columns, such as `fold` or `seed`, that tell the runs of one table apart."""

from __future__ import annotations

import copy
from collections import Counter
from dataclasses import dataclass

import numpy as np

from trainwatch._formats import column_names
from trainwatch._formats.records import (
    FOLD_KEYS,
    RUN_KEYS,
    TEXT,
    VARIANT_KEYS,
    Table,
    filled,
)
from trainwatch._formats.rereading import Hints
from trainwatch._formats.tables.row_order import main_name, places_of
from trainwatch._model import metrics
from trainwatch._model.metrics import Kind
from trainwatch._model.series import Flags, Floats

Label = tuple[float, ...]
# These always tell runs apart. Other labels are tried after them, the usual ones first.
_SURE_KEYS = (*RUN_KEYS, *FOLD_KEYS)
_KEY_ORDER = {key: place for place, key in enumerate((*_SURE_KEYS, *VARIANT_KEYS))}
# A run's first record may come this share of the way in, as it does at the end of an episode.
_NEAR_THE_START = 0.02


@dataclass
class LabelHints(Hints):
    """Remembers which columns tell runs apart, for the next reading."""

    # Each column that tells runs apart, with the first label in it.
    in_use: tuple[tuple[str, float], ...] = ()


class Labeller:
    """Finds the columns that tell runs apart, and each row's label under them.

    A column such as `run` or `fold` always does. One such as `seed` or `optimizer` may also change
    in the middle of a run, so it counts only once two of its values each have a curve from the
    first step:

        step,loss,seed
        1,0.9,7
        2,0.8,7
        1,0.9,8      This could still be one run that was launched again.
        2,0.7,8      Now `seed` is in use, and these rows are two runs.

    If earlier rows were already passed on under the old labels, the file is read again.
    """

    def __init__(self, hints: LabelHints) -> None:
        self._hints = hints
        self.in_use = dict(hints.in_use)
        self._first: dict[str, float] = {}
        self._last = dict(self.in_use)
        self._start: tuple[float, float] | None = None
        self._furthest = 0.0
        # For each column not in use: the labels seen at the start, and whether each went on.
        self._began: dict[str, dict[Label, bool]] = {}
        self._has_rows = self._has_counts = False

    def fork(self) -> Labeller:
        return copy.deepcopy(self)

    def labels(self, table: Table) -> Floats:
        """Returns each row's label in each column in use. A blank takes its neighbour's."""
        # A chart from W&B may have only its time for an axis.
        self._has_counts |= any(
            n == "_runtime" or column_names.is_counter(n) for n in table.columns
        )
        names = {*self._last, *(name.removeprefix(TEXT) for name in table.columns)}
        keys = filter(column_names.is_label, sorted(names))
        codes = {}
        for key in sorted(keys, key=lambda key: _KEY_ORDER.get(key, len(_KEY_ORDER))):
            given = table.dense((TEXT + key, key))
            first = self._first.setdefault(key, given[np.isfinite(given).argmax()])
            codes[key] = filled(given, self._last.get(key, first))
        codes = {key: found for key, found in codes.items() if np.isfinite(found).all()}
        while new := self._next_key(table, codes):
            self.in_use[new] = self._first[new]
            self._began = {}
            self._hints.learn(in_use=tuple(self.in_use.items()), is_late=self._has_rows)
        self._last |= {key: found[-1] for key, found in codes.items()}
        self._has_rows = True
        return np.array([codes[key] for key in self.in_use]).reshape(-1, table.height)

    def _next_key(self, table: Table, codes: dict[str, Floats]) -> str | None:
        """Returns a column that has just proved to tell runs apart, if there is one."""
        unused = [key for key in codes if key not in self.in_use and self._has_counts]
        if self._start is None or unused:
            at_start, later = self._training_rows(table)
            for key in unused:
                labels = np.array([codes[name] for name in (*self.in_use, key)])
                if key in _SURE_KEYS or self._starts_afresh(key, labels, at_start, later):
                    return key
        return None

    def _training_rows(self, table: Table) -> tuple[Flags, Flags]:
        """Flags the training rows at the file's first step, and those at other steps."""
        epochs, steps = places_of(table)[:2]
        losses = (name for name in table.columns if metrics.kind(name) == Kind.TRAIN_LOSS)
        trained = table.has(*losses, main_name(table))
        trained &= np.isfinite(epochs) | np.isfinite(steps)
        if self._start is None:
            if not trained.any():
                return trained, trained
            self._start = epochs[trained.argmax()], steps[trained.argmax()]
        with np.errstate(all="ignore"):
            ahead = np.where(trained, np.abs(steps - self._start[1]), np.nan)
            has_other_epoch = np.abs(epochs - self._start[0]) > 0
        furthest = np.fmax.accumulate(np.fmax(ahead, self._furthest))
        self._furthest = furthest[-1]
        moved = has_other_epoch | (ahead > _NEAR_THE_START * furthest)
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
