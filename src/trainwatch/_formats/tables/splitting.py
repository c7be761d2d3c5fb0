"""Splits the rows of one file into a log for each run or fold.

`TableSplitter` is what the readers of CSV and JSON use. It asks a `Labeller` which run each row
belongs to, and passes each run's rows through an `OrderedRows` to an `Ingest` of its own.
"""

from __future__ import annotations

import copy
import dataclasses
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trainwatch._formats import column_names
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.ingest import IngestHints
from trainwatch._formats.records import (
    FOLD_KEYS,
    RUN_KEYS,
    Table,
)
from trainwatch._formats.skips import Skips
from trainwatch._formats.tables.labels import Label, LabelHints, Labeller
from trainwatch._formats.tables.row_order import OrderedRows
from trainwatch._model.curves import MAX_RUNS, UnreadableError
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log
from trainwatch._model.traits import Traits
from trainwatch._text.formatting import exact


@dataclass
class SplitHints:
    """What one reading of a file found out too late, for the next to start with."""

    labels: LabelHints = field(default_factory=LabelHints)
    of_runs: dict[Label, IngestHints] = field(default_factory=dict)


class _RunRows(NamedTuple):
    """One run's rows and labels, and where in the file its rows begin and end."""

    rows: OrderedRows
    labels: dict[str, object]
    first_row: int
    last_row: int


class TableSplitter:
    """Takes the tables of one file, and gives a log for each run in them."""

    def __init__(self, dialects: Dialects, hints: SplitHints) -> None:
        self.skips = Skips()
        self._dialects = dialects
        self._hints = hints
        self._runs: dict[Label, _RunRows] = {}
        self._labeller = Labeller(hints.labels)
        self._height = 0

    @property
    def label(self) -> str:
        """The name of the trainer that wrote these columns, if it is known."""
        first = next(iter(self._runs.values()), None)
        return first.rows.ingest().table_dialect.label if first else ""

    def fork(self) -> TableSplitter:
        """Returns a copy on which an unfinished last line can be tried."""
        twin = copy.copy(self)
        twin.skips = copy.copy(self.skips)
        twin._hints = SplitHints()
        twin._runs = {key: run._replace(rows=run.rows.fork()) for key, run in self._runs.items()}
        twin._labeller = self._labeller.fork()
        return twin

    def add(self, table: Table) -> None:
        dialect = self._dialects.table_with(table.columns) if table.dropped else None
        for dropped in table.dropped:
            if not (dialect and dialect.drops(dropped.topic)):
                self.skips.add(*dropped)
        if not table.columns:
            return
        table = column_names.with_usual_names(table)
        codes = self._labeller.labels(table)
        kept = {n: cells for n, cells in table.columns.items() if n not in self._labeller.in_use}
        plain = Table(table.height, kept, table.texts)
        if (codes == codes[:, :1]).all():
            self._add_to(tuple(codes[:, 0].tolist()), table, plain, 0, table.height - 1)
        else:
            found, firsts, groups = np.unique(codes, return_index=True, return_inverse=True, axis=1)
            for group in firsts.argsort().tolist():
                rows = np.flatnonzero(groups == group)
                run = tuple(found[:, group].tolist())
                self._add_to(run, table, plain.take(rows), int(rows[0]), int(rows[-1]))
        self._height += table.height

    def logs(self, traits: Traits | None = None, names_one_run: bool = False) -> list[Log]:
        """Returns each run's log, with these traits or else with those of its dialect.

        A run that is alone in its file goes by the file's name, unless `names_one_run` is set.
        """
        problems = self.skips.problems()
        latest_start = max((run.first_row for run in self._runs.values()), default=0)
        ingests = [run.rows.ingest() for run in self._runs.values()]
        steps = sorted(ingest.step for ingest in ingests)
        longest = steps[-1] if steps[-2:-1] == steps[-1:] != [] else None
        logs = []
        for run, ingest in zip(self._runs.values(), ingests, strict=True):
            own = ingest.table_dialect.traits
            *earlier, log = ingest.logs(
                traits._replace(is_side_log=own.is_side_log) if traits else own
            )
            # Rows that stop before another run's begin will not go on.
            if run.first_row < run.last_row < latest_start and log.ending == Ending():
                # A fold gives way when it is done, and so did a run that is as long as any.
                is_whole = ingest.step == longest or not run.labels.keys().isdisjoint(FOLD_KEYS)
                log = dataclasses.replace(log, ending=Ending(is_whole, interrupted=not is_whole))
            labels = {key: value for key, value in run.labels.items() if key not in RUN_KEYS}
            name = _run_id(run.labels) if len(self._runs) > 1 or names_one_run else None
            logs += [
                dataclasses.replace(
                    one,
                    config={**one.config, **labels},
                    problems=(*problems, *one.problems),
                    run_id=",".join(filter(None, (name, one.run_id))) or None,
                )
                for one in (*earlier, log)
            ]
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
    """Names a run by its labels, as in `baseline,seed=7`."""

    def said(key: str, value: object) -> str:
        text = exact(value) if isinstance(value, float) else str(value)
        return text if key in RUN_KEYS else f"{key}={text}"

    return ",".join(said(key, value) for key, value in labels.items())
