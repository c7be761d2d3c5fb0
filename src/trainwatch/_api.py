"""`trainwatch.load`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from trainwatch._model.series import Floats, Ints
from trainwatch._monitor.options import Options
from trainwatch._monitor.pipeline import read_once


@dataclass(frozen=True, eq=False)
class LoadedSeries:
    """Read-only arrays of equal length. Steps rise strictly; values may be NaN or infinite."""

    steps: Ints
    values: Floats

    def __len__(self) -> int:
        return len(self.steps)


@dataclass(frozen=True, eq=False)
class LoadedRun:
    """The fields mean what they do in the JSON report."""

    name: str
    path: Path
    status: str
    step: int | None
    max_steps: int | None
    series: Mapping[str, LoadedSeries] = field(repr=False)
    summary: Mapping[str, float] = field(repr=False)
    config: Mapping[str, object] = field(repr=False)


def load(path: str | os.PathLike[str]) -> list[LoadedRun]:
    """The runs at or beneath `path`, sorted by name.

    Raises FileNotFoundError if there is no such path, and ValueError if it holds logs of which
    none can be read.
    """
    os.stat(path)
    snapshot = read_once(Options((os.fspath(path),)))
    if snapshot.problems and not snapshot.runs:
        raise ValueError("; ".join(map(str, snapshot.problems)))
    return [
        LoadedRun(
            run.name,
            run.path,
            run.public_status,
            run.step,
            run.max_steps,
            {
                name: LoadedSeries(series.steps, series.values)
                for name, series in run.series.items()
            },
            run.summary,
            run.config,
        )
        for run in snapshot.runs
    ]
