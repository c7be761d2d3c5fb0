"""One table to a log for each run or fold in it."""

from __future__ import annotations

import copy
import dataclasses
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trainwatch._formats.dialects import Dialects
from trainwatch._formats.ingest import IngestHints, Skips
from trainwatch._formats.tables.columns import FOLD_KEYS, RUN_KEYS
from trainwatch._formats.tables.labels import Label, LabelHints, Labeller
from trainwatch._formats.tables.row_order import OrderedRows
from trainwatch._formats.tables.table import Table
from trainwatch._model.curves import UnreadableError
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log
from trainwatch._model.traits import Traits
from trainwatch._text.formatting import exact

MAX_RUNS = 5000


@dataclass
class SplitHints:
    """What one reading of a file found out too late, for the next to start with."""

    labels: LabelHints = field(default_factory=LabelHints)
    of_runs: dict[Label, IngestHints] = field(default_factory=dict)


class _RunRows(NamedTuple):
    rows: OrderedRows
    labels: dict[str, object]
    first_row: int
    last_row: int


class TableSplitter:
    def __init__(self, dialects: Dialects, hints: SplitHints) -> None:
        self.skips = Skips()
        self._dialects, self._hints = dialects, hints
        self._runs: dict[Label, _RunRows] = {}
        self._labeller = Labeller(hints.labels)
        self._height = 0

    @property
    def label(self) -> str:
        """Of the trainer whose columns these are, if one is known."""
        first = next(iter(self._runs.values()), None)
        return first.rows.ingest().table_dialect.label if first else ""

    def fork(self) -> TableSplitter:
        twin = copy.copy(self)
        twin.skips, twin._hints = copy.copy(self.skips), SplitHints()
        twin._runs = {key: run._replace(rows=run.rows.fork()) for key, run in self._runs.items()}
        twin._labeller = self._labeller.fork()
        return twin

    def add(self, table: Table) -> None:
        for dropped in table.dropped:
            self.skips.add(*dropped)
        if not table.columns:
            return
        codes = self._labeller.labels(table)
        kept = {n: cells for n, cells in table.columns.items() if n not in self._labeller.in_use}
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
            ingest = run.rows.ingest()
            log = ingest.log(traits or ingest.table_dialect.traits)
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

    def _add_to(self, codes: Label, whole: Table, rows: Table, first: int, last: int) -> None:
        run = self._runs.get(codes)
        if run is None:
            if len(self._runs) >= MAX_RUNS:
                raise UnreadableError(f"holds more than {MAX_RUNS:,} runs, the limit")
            labels: dict[str, object] = {
                key: whole.texts.get(code, int(code) if code.is_integer() else code)
                for key, code in zip(self._labeller.in_use, codes, strict=True)
            }
            hints = self._hints.of_runs.setdefault(codes, IngestHints(subject=codes))
            run = _RunRows(OrderedRows(self._dialects, hints), labels, self._height + first, 0)
        self._runs[codes] = run._replace(last_row=self._height + last)
        run.rows.add(rows)


def _run_id(labels: dict[str, object]) -> str:
    def said(key: str, value: object) -> str:
        text = exact(value) if isinstance(value, float) else str(value)
        return text if key in RUN_KEYS else f"{key}={text}"

    return ",".join(said(key, value) for key, value in labels.items())
