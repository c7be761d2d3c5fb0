"""Implements `trainwatch.load`, which gives a program the runs beneath a path.

The reading is done in a child process. On POSIX, closing any descriptor of a file drops all of the
process's locks on that file, so reading here would undo the caller's own SQLite locks.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from trainwatch._model.series import Floats, Ints

# It is given the path, the descriptor to answer on, and the caller's search path for modules.
_CHILD = (
    "import sys; sys.path[:] = sys.argv[3:]; from trainwatch._api import _answer; "
    "_answer(sys.argv[1], int(sys.argv[2]))"
)


@dataclass(frozen=True, eq=False)
class LoadedSeries:
    """Read-only arrays of equal length. Steps rise strictly; values may be NaN or infinite."""

    steps: Ints
    values: Floats

    def __len__(self) -> int:
        return len(self.steps)


@dataclass(frozen=True, eq=False)
class LoadedRun:
    """One run, with all of its points. The fields mean what they do in the JSON report."""

    name: str
    path: Path
    status: str
    step: int | None
    max_steps: int | None
    series: Mapping[str, LoadedSeries] = field(repr=False)
    summary: Mapping[str, float] = field(repr=False)
    config: Mapping[str, object] = field(repr=False)


def load(path: str | os.PathLike[str]) -> list[LoadedRun]:
    """Returns the runs at or beneath `path`, sorted by name.

    Raises FileNotFoundError if there is no such path, and ValueError if it holds logs of which
    none can be read.
    """
    os.stat(path)
    search_path = [*map(str, sys.path), str(Path(__file__).parents[1])]
    with tempfile.TemporaryFile() as answer:
        done = subprocess.run(
            [sys.executable, "-c", _CHILD, os.fspath(path), str(answer.fileno()), *search_path],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            pass_fds=[answer.fileno()],
            # OpenBLAS would start a spinning thread on every core, beside the trainer's.
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        )
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(f"the reader ended with code {done.returncode}: {cause}")
        answer.seek(0)
        runs: list[LoadedRun] | ValueError = pickle.load(answer)
    if isinstance(runs, ValueError):
        raise runs
    for series in (series for run in runs for series in run.series.values()):
        series.steps.flags.writeable = series.values.flags.writeable = False
    return runs


def _answer(path: str, descriptor: int) -> None:
    """Runs in the child process. It reads the runs, and pickles them to the descriptor."""
    with open(descriptor, "wb") as answer:
        pickle.dump(_read(path), answer, pickle.HIGHEST_PROTOCOL)
    os._exit(0)  # A thread may be stuck in a read that never returns.


def _read(path: str) -> list[LoadedRun] | ValueError:
    from trainwatch._monitor.options import Options
    from trainwatch._monitor.pipeline import read_once

    snapshot = read_once(Options(paths=(path,)))
    if snapshot.problems and not snapshot.runs:
        return ValueError("; ".join(map(str, snapshot.problems)))
    return [
        LoadedRun(
            name=run.name,
            path=run.path,
            status=run.public_status,
            step=run.step,
            max_steps=run.max_steps,
            series={
                name: LoadedSeries(series.steps, series.values)
                for name, series in run.series.items()
            },
            summary=dict(run.summary),
            config=dict(run.config),
        )
        for run in snapshot.runs
    ]
