"""This module exports every point of every run, exact to the last digit."""

from __future__ import annotations

import csv
import json
import math
from collections.abc import Iterator, Sequence
from typing import TextIO

from trainwatch._model.run import Run
from trainwatch._model.series import all_steps
from trainwatch._text.formatting import printable

_CELLS_AT_ONCE = 200_000


def write_csv(runs: Sequence[Run], file: TextIO) -> None:
    """Writes one row for each step of each run, with a column for every metric of any run."""
    names = list(dict.fromkeys(name for run in runs for name in run.metric_names))
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["run", "step", *(_escape_formula(_column_name(name)) for name in names)])
    for run in runs:
        label = _escape_formula(run.name)
        writer.writerows((label, *row) for row in _rows(run, names))


def write_jsonl(runs: Sequence[Run], file: TextIO) -> None:
    """Writes one object for each step. JSON has no NaN or infinity, so those become strings."""
    for run in runs:
        columns = ["step", *map(_column_name, run.metric_names)]
        for row in _rows(run, run.metric_names):
            cells = {
                column: value if math.isfinite(value) else json.dumps(value)
                for column, value in zip(columns, row, strict=True)
                if value is not None
            }
            file.write(json.dumps({"run": run.name, **cells}) + "\n")


def _rows(run: Run, names: list[str]) -> Iterator[tuple[float | None, ...]]:
    """Yields each step with its values, or None for each gap.

    It works in batches to save memory.
    """
    steps = all_steps(run.series.values())
    count = max(_CELLS_AT_ONCE // max(len(names), 1), 1)
    for start in range(0, len(steps), count):
        part = steps[start : start + count].tolist()
        columns = []
        for series in map(run.get, names):
            values: dict[int, float] = {}
            if series:
                within = slice(series.count_before(part[0]), series.count_before(part[-1] + 1))
                pairs = zip(
                    series.steps[within].tolist(), series.values[within].tolist(), strict=True
                )
                values = dict(pairs)
            columns.append(list(map(values.get, part)))
        yield from zip(part, *columns, strict=True)


def _column_name(name: str) -> str:
    """Renames a metric that would clash with the `run` or the `step` column."""
    return f"metric/{name}" if name in ("run", "step") else name


def _escape_formula(text: str) -> str:
    """Quotes a cell that starts like a formula, which a spreadsheet would run."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
