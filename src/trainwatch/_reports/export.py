"""Every point of every run, exact to the last digit."""

from __future__ import annotations

import csv
import json
import math
from collections.abc import Iterator, Sequence
from typing import TextIO

from trainwatch._model.run import Run
from trainwatch._model.series import all_steps
from trainwatch._text.formatting import printable

_ROWS_AT_ONCE = 200_000


def write_csv(runs: Sequence[Run], file: TextIO) -> None:
    names = list(dict.fromkeys(name for run in runs for name in run.metric_names))
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["run", "step", *(_inert(_column(name)) for name in names)])
    for run in runs:
        label = _inert(run.name)
        writer.writerows((label, *row) for row in _rows(run, names))


def write_jsonl(runs: Sequence[Run], file: TextIO) -> None:
    """JSON has no NaN or infinity, so they are written as strings."""
    for run in runs:
        columns = ["step", *map(_column, run.metric_names)]
        for row in _rows(run, run.metric_names):
            cells = {
                column: value if math.isfinite(value) else json.dumps(value)
                for column, value in zip(columns, row, strict=True)
                if value is not None
            }
            file.write(json.dumps({"run": run.name, **cells}) + "\n")


def _rows(run: Run, names: list[str]) -> Iterator[tuple[float | None, ...]]:
    steps = all_steps(run.series.values())
    count = max(_ROWS_AT_ONCE // max(len(names), 1), 1)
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


def _column(name: str) -> str:
    return f"metric/{name}" if name in ("run", "step") else name


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
