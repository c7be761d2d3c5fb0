"""What matching is given besides the logs, and what it returns. All of it is plain data."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from trainwatch._formats.pane.request import PaneRequest
from trainwatch._model.inference import Inference
from trainwatch._model.log import Log
from trainwatch._model.past_output import PastOutput
from trainwatch._model.problem import Problem
from trainwatch._system.jobs import RunningJob

_T = TypeVar("_T")


class FolderRelation(Enum):
    """What a folder is to a job."""

    # The job names the folder, or writes its metrics there.
    OUTPUT_DIR = auto()
    # It has no output folder that is known, and only works there.
    WORKING_DIR = auto()
    # It works above the user's paths. Only its values can tie it to a run beneath them.
    ANCESTOR = auto()


class Home(NamedTuple):
    """The folder in which a job's run is shown."""

    folder: str
    relation: FolderRelation


@dataclass(frozen=True)
class Binding:
    """Says which job writes a log. The log is a console, or a tracker's run."""

    home: Home
    # None if the user, or the scheduler, named the console.
    job: RunningJob | None = field(default=None, hash=False)
    pane: PaneRequest | None = field(default=None, hash=False)
    # The tree walk finds the log too, so its own place counts.
    is_beneath_paths: bool = False
    is_scheduled: bool = False
    # What a job that has exited left in its pane.
    past: PastOutput | None = field(default=None, hash=False)

    @property
    def evidence(self) -> str:
        if self.job:
            return f"process {self.job.process.pid} ({self.job.command.name}) writes it"
        if self.past:
            return "the command in that pane names this folder"
        return "Slurm names it as the job's output" if self.is_scheduled else "you named it"


class OutputFolders(NamedTuple):
    """Where on disk the output folder in a tracker's settings leads."""

    # The folder that it names, if it is known what the name is relative to.
    sure: str | None = None
    # All the folders beneath the user's paths that it could name.
    possible: tuple[str, ...] = ()


class Move(NamedTuple):
    """Takes a log from the folder that it lies in to the folder of its run."""

    # None if the log is not shown at all.
    folder: str | None
    evidence: str
    # The log is of an earlier launch of the run in that folder.
    is_resume: bool = False
    # If the move is only a guess: how the user can settle it.
    hint: str | None = None


class MatchedRun(NamedTuple):
    """The logs of one run, starting with the one that names it, and why they belong together."""

    logs: tuple[Log, ...]
    reasons: tuple[Inference, ...]
    # Its name within its folder, if it is one of several that took turns with the files there.
    fold: str = ""


class MatchedFolder(NamedTuple):
    # All the logs that were placed in it, with those that are in no run.
    logs: tuple[Log, ...]
    runs: tuple[MatchedRun, ...]
    # An exception that nothing foresaw. The folder then keeps the runs that it had.
    fault: Problem | None = None
    # For each log that is only a report, by its key: the reason to leave it out.
    reports: Mapping[str, str] = MappingProxyType({})


class TrackedRun:
    """The logs of one run of an experiment tracker, with one for each launch."""

    def __init__(self, logs: Iterable[Log]) -> None:
        self.logs = sorted(logs, key=lambda log: (log.tracking and log.tracking.began) or 0.0)
        self.latest = self.logs[-1]
        assert self.latest.tracking
        self.key, self.tracking = self.latest.key, self.latest.tracking
        self.began = self.tracking.began or 0.0
        self.has_points = any(log.series for log in self.logs)


def tracked_runs(logs: Iterable[Log]) -> list[TrackedRun]:
    """Returns the trackers' runs among some logs, in the order in which they began."""
    by_id: dict[tuple[str, str], list[Log]] = {}
    for log in logs:
        if log.tracking:
            by_id.setdefault((log.provenance.format, log.tracking.id), []).append(log)
    return sorted(map(TrackedRun, by_id.values()), key=lambda run: (run.began, run.key))


class Memo:
    """Remembers the results of pure functions from one matching to the next.

    Logs never change, and compare by identity, so only what concerns a new log is worked out
    again. A result that one matching has not asked for is forgotten.
    """

    def __init__(self) -> None:
        self._last: dict[Hashable, Any] = {}
        self._now: dict[Hashable, Any] = {}

    def __call__(self, function: Callable[..., _T], *arguments: Hashable) -> _T:
        key = function, arguments
        if key not in self._now:
            self._now[key] = self._last[key] if key in self._last else function(*arguments)
        result: _T = self._now[key]
        return result

    def end_round(self) -> None:
        self._last, self._now = self._now, {}
