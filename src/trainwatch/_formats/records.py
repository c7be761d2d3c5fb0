"""The names of the columns that are no metrics."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from trainwatch._model.curves import Cells
from trainwatch._model.series import Flags, Floats, Ints

# These go back only when training does.
WHOLE_RUN_STEP_KEYS = ("train/global_step", "trainer/global_step", "global_step")
# The likeliest first. The later ones may as well count the batches of one epoch.
STEP_KEYS = (
    *WHOLE_RUN_STEP_KEYS,
    *("train/step", "step", "current_steps", "iteration", "iter", "global_steps", "steps"),
    *("num_updates", "_step"),
)
EPOCH_KEYS = ("epoch", "epochs", "train/epoch")
AXIS_KEYS = frozenset(STEP_KEYS + EPOCH_KEYS)
ELAPSED_KEYS = ("elapsed_time", "elapsed", "elapsed_seconds", "_runtime")
REMAINING_KEYS = ("remaining_time", "eta_seconds")
WALL_KEYS = ("timestamp", "_timestamp", "wall_time", "wall time", "time")
PHASE_KEYS = ("mode", "phase", "split", "stage")

# Each value under these is a run of its own.
RUN_KEYS = ("run", "run_name")
FOLD_KEYS = ("fold", "Fold", "kfold", "k_fold", "cv_fold", "fold_id", "fold_idx")
# Under these, only if training starts afresh with a new value.
VARIANT_KEYS = (
    *("run_id", "trial", "trial_id", "seed", "experiment", "exp", "name", "model", "model_name"),
    *("optimizer", "method", "variant", "config"),
)
LABEL_KEYS = frozenset(RUN_KEYS + FOLD_KEYS + VARIANT_KEYS)

# What a dataset's records hold. Whatever is under these is text, even if it reads as a number.
TEXT_KEYS = frozenset(
    (
        *("text", "prompt", "prompts", "messages", "conversations", "completion", "completions"),
        *("instruction", "question", "answer", "input_ids", "sentence", "response", "content"),
        *("caption", "image_id", "file_name"),
    )
)

# Our own columns start with this, and are never shown.
MARK = "\0"
# Set in rows that call themselves an evaluation, and name their metrics as training rows do.
EVALUATING = f"{MARK}evaluating"
EPOCH_TOTAL = f"{MARK}epochs"
# Before a column's name: a code for its text; and that its value was of no use.
TEXT, UNUSABLE = f"{MARK}text ", f"{MARK}unusable "
# Between a column's name and the unit that its values were written with.
UNIT = "\x01"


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
