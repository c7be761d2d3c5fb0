"""One table to a log for each run or fold in it."""

from __future__ import annotations

import copy
import dataclasses
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trainwatch._formats.dialects import Dialects
from trainwatch._formats.draft import Skips
from trainwatch._formats.io.reader import RereadError
from trainwatch._formats.tables import columns
from trainwatch._formats.tables.columns import FOLD_KEYS, RUN_KEYS, TEXT
from trainwatch._formats.tables.row_order import OrderedRows
from trainwatch._formats.tables.table import Table, filled
from trainwatch._formats.tables.writer import ParseHints, TableWriter
from trainwatch._model.curves import UnreadableError
from trainwatch._model.log import Ending, Log
from trainwatch._model.series import Flags, Floats
from trainwatch._model.traits import Traits
from trainwatch._text.formatting import exact

MAX_RUNS = 5000
# Of the rows that come before a column's first label.
_UNLABELLED = -np.inf


@dataclass
class SplitHints:
    """What one reading of a file found out too late, for the next to start with."""

    label_keys: tuple[str, ...] = ()
    of_runs: dict[tuple[float, ...], ParseHints] = field(default_factory=dict)


class _RunRows(NamedTuple):
    rows: OrderedRows
    labels: dict[str, object]
    first_row: int
    last_row: int


class TableSplitter:
    def __init__(self, dialects: Dialects, hints: SplitHints) -> None:
        self.skips = Skips()
        self._dialects, self._hints = dialects, hints
        self._runs: dict[tuple[float, ...], _RunRows] = {}
        self._last_codes: dict[str, float] = {}
        self._first_place: tuple[float, float] | None = None
        self._height = 0

    @property
    def label(self) -> str:
        """Of the trainer whose columns these are, if one is known."""
        first = next(iter(self._runs.values()), None)
        return first.rows.writer().dialect.label if first else ""

    def fork(self) -> TableSplitter:
        twin = copy.copy(self)
        twin.skips, twin._hints = copy.copy(self.skips), copy.deepcopy(self._hints)
        twin._runs = {key: run._replace(rows=run.rows.fork()) for key, run in self._runs.items()}
        twin._last_codes = dict(self._last_codes)
        return twin

    def add(self, table: Table) -> None:
        for dropped in table.dropped:
            self.skips.add(*dropped)
        if not table.columns:
            return
        keys = self._label_keys(table)
        codes = np.array([self._codes(table, key) for key in keys]).reshape(len(keys), table.height)
        for key in self._label_columns(table):
            self._last_codes[key] = float(self._codes(table, key)[-1])
        kept = {name: cells for name, cells in table.columns.items() if name not in keys}
        plain = Table(table.height, kept)
        if (codes == codes[:, :1]).all():
            self._add_to(tuple(codes[:, 0].tolist()), table, plain, 0, table.height - 1)
        else:
            found, firsts, groups = np.unique(codes, True, True, axis=1)
            for group in firsts.argsort().tolist():
                rows = np.flatnonzero(groups == group)
                run = tuple(found[:, group].tolist())
                self._add_to(run, table, plain.take(rows), int(rows[0]), int(rows[-1]))
        self._height += table.height

    def logs(self, traits: Traits | None = None) -> list[Log]:
        """With these traits, or else with those of their dialect."""
        problems = self.skips.problems()
        latest_start = max((run.first_row for run in self._runs.values()), default=0)
        logs = []
        for run in self._runs.values():
            writer = run.rows.writer()
            log = writer.draft.log(traits or writer.dialect.traits)
            # Rows that stop before another run's begin will not go on. A fold gives way when done.
            if run.first_row < run.last_row < latest_start and log.ending == Ending():
                is_fold = not run.labels.keys().isdisjoint(FOLD_KEYS)
                log = dataclasses.replace(log, ending=Ending(is_fold, interrupted=not is_fold))
            logs.append(
                dataclasses.replace(
                    log,
                    config={key: value for key, value in run.labels.items() if key not in RUN_KEYS},
                    problems=(*problems, *log.problems),
                    run_id=_run_id(run.labels) if len(self._runs) > 1 else None,
                )
            )
        return logs or [Log(problems=problems)]

    def _add_to(
        self, codes: tuple[float, ...], whole: Table, rows: Table, first: int, last: int
    ) -> None:
        run = self._runs.get(codes)
        if run is None:
            if len(self._runs) >= MAX_RUNS:
                raise UnreadableError(f"holds more than {MAX_RUNS:,} runs, the limit")
            labels: dict[str, object] = {
                key: whole.texts.get(code, int(code) if code.is_integer() else code)
                for key, code in zip(self._hints.label_keys, codes, strict=True)
                if code != _UNLABELLED
            }
            hints = self._hints.of_runs.setdefault(codes, ParseHints())
            writer = TableWriter(hints, self._dialects.closing, self._dialects.tables)
            run = _RunRows(OrderedRows(writer), labels, self._height + first, 0)
        self._runs[codes] = run._replace(last_row=self._height + last)
        run.rows.add(rows)

    def _label_keys(self, table: Table) -> tuple[str, ...]:
        hints = self._hints
        present = self._label_columns(table)
        unused = [key for key in present if key not in hints.label_keys]
        if self._first_place is None or unused:
            at_start = self._rows_at_start(table)
            found = [k for k in unused if k in RUN_KEYS + FOLD_KEYS and self._first_place]
            # What only changes together with a label in use says nothing more.
            for key in (*hints.label_keys, *found):
                at_start &= ~self._changes(table, key)
            for key in unused:
                if key not in found and (at_start & self._changes(table, key)).any():
                    found.append(key)
                    at_start &= ~self._changes(table, key)
            if found:
                hints.label_keys, hints.of_runs = (*hints.label_keys, *found), {}
                if self._height:
                    raise RereadError
        return hints.label_keys

    @staticmethod
    def _label_columns(table: Table) -> list[str]:
        keys = (*RUN_KEYS, *FOLD_KEYS, *columns.VARIANT_KEYS)
        return [key for key in keys if key in table.columns or TEXT + key in table.columns]

    def _rows_at_start(self, table: Table) -> Flags:
        """Those that are no further on than the file's first."""
        epochs, steps = table.dense(columns.EPOCH_KEYS), table.dense(columns.STEP_KEYS)
        placed = np.isfinite(epochs) | np.isfinite(steps)
        if self._first_place is None:
            if not placed.any():
                return placed
            self._first_place = epochs[placed.argmax()], steps[placed.argmax()]
        at_start: Flags = (
            placed & ~(epochs > self._first_place[0]) & ~(steps > self._first_place[1])
        )
        return at_start

    def _codes(self, table: Table, key: str) -> Floats:
        return filled(table.dense((TEXT + key, key)), self._last_codes.get(key, _UNLABELLED))

    def _changes(self, table: Table, key: str) -> Flags:
        codes = self._codes(table, key)
        before = np.append(self._last_codes.get(key, _UNLABELLED), codes[:-1])
        changes: Flags = (codes != before) & (before != _UNLABELLED)
        return changes


def _run_id(labels: dict[str, object]) -> str:
    def said(key: str, value: object) -> str:
        text = exact(value) if isinstance(value, float) else str(value)
        return text if key in RUN_KEYS else f"{key}={text}"

    return ",".join(said(key, value) for key, value in labels.items()) or "unlabelled"
