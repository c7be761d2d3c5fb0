"""Finds the folders above a run's own in which its job may have left checkpoints or settings.

A logger often gets a folder to itself, while the job saves beside that:

    out/tb-logger/events.out.tfevents     lightning_logs/version_0/metrics.csv
    out/checkpoint/model_3.pt             lightning_logs/version_1/metrics.csv
                                          checkpoints/epoch=3-step=200.ckpt

On the right, two runs share the folder above. Only a file's time can then tell whose it is.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from trainwatch._discovery.path_rules import is_within
from trainwatch._model.log import Log
from trainwatch._runs.matching.facts import MatchedFolder, MatchedRun

_MOST_LEVELS = 3
_COUNTED_FOLDER = re.compile(r"[A-Za-z][A-Za-z\d]*_\d{1,3}")
# A folder above more runs than this is a sweep's or a project's, and is not searched for each.
_MOST_RUNS = 24


class Lifetime(NamedTuple):
    """When a run's logs were written, and what its folder and its logs are called."""

    # None if the logs have no times of day.
    began: float | None
    ended: float
    # A copy has later file times than its records have.
    modified: float
    names: frozenset[str]
    # The name of the folder above its own, if its own is only a count.
    experiment: str


class OuterFolder(NamedTuple):
    """A folder above a run's own, and the other runs that lie beneath it."""

    path: str
    rivals: tuple[Lifetime, ...]


def start_of(logs: Sequence[Log]) -> float | None:
    """Returns the time of a run's first record, if its logs have times of day."""
    clocks = (log.curves.clock for log in logs if log.launch.last_wall_time is not None)
    return min((clock.first.value for clock in clocks if clock), default=None)


def experiment_of(folder: str) -> str:
    """Returns `a` for `a/PPO_1` or `a/version_0`, whose last part a logger has made up."""
    above, name = os.path.split(folder)
    return os.path.basename(above) if _COUNTED_FOLDER.fullmatch(name) else ""


def lifetime_of(folder: str, logs: Sequence[Log]) -> Lifetime:
    stems = (os.path.splitext(log.file_name)[0] for log in logs)
    ids = (name for log in logs if log.tracking for name in (log.tracking.id, log.tracking.name))
    return Lifetime(
        start_of(logs),
        max(log.written for log in logs),
        max(max(log.written, log.provenance.modified) for log in logs),
        frozenset(filter(None, (os.path.basename(folder), *stems, *ids))),
        experiment_of(folder),
    )


def _may_print_others(log: Log) -> bool:
    """Whether it is a console with several starts, which may be those of the runs beneath it."""
    return log.traits.is_console and bool(log.run_id or log.curves.earlier_launches)


class Surroundings:
    """Knows which run folders lie beneath each folder, within the user's paths."""

    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = roots
        self._matched: Mapping[str, MatchedFolder] = {}
        self._beneath: Mapping[str, Sequence[str]] = {}

    def take(self, matched: Mapping[str, MatchedFolder]) -> Collection[str]:
        """Takes in a matching. Returns the run folders that have gained or lost a neighbour."""
        before, self._matched = self._matched, matched
        # A writer that has logged nothing leaves a folder with no run.
        having = [path for path, folder in matched.items() if folder.runs]
        if having == [path for path, folder in before.items() if folder.runs]:
            return ()
        beneath = defaultdict[str, list[str]](list)
        for path in having:
            for folder in (path, *self._above(path)):
                beneath[folder].append(path)
        # A run's own folder is listed only if it also lies above another.
        shared = {above: found for above, found in beneath.items() if found != [above]}
        held, self._beneath = self._beneath, shared
        changed = (above for above, found in shared.items() if found != held.get(above))
        return {
            path
            for above in changed
            if min(len(shared[above]), len(held.get(above, ()))) <= _MOST_RUNS
            for path in shared[above]
        }

    def __contains__(self, folder: object) -> bool:
        """Whether a folder has logs of its own, or lies above one that has."""
        return folder in self._matched or folder in self._beneath

    def neighbours_of(self, path: str) -> Iterator[str]:
        for above in self._searched_above(path):
            yield from self._beneath[above]

    def outer_folders(self, path: str, run: MatchedRun) -> tuple[OuterFolder, ...]:
        """Returns the folders above a run's that few runs share, the nearest first."""
        if run.logs[0].tracking and run.logs[0].key == path:
            return ()  # It is one of a store's runs, and what lies beside the store is not its own.
        found = []
        for above in self._searched_above(path):
            runs = [(at, one) for at in self._beneath[above] for one in self._matched[at].runs]
            if len(runs) > _MOST_RUNS:
                break
            rivals = (lifetime_of(at, other.logs) for at, other in runs if other is not run)
            found.append(OuterFolder(above, tuple(rivals)))
        return tuple(found)

    def _searched_above(self, path: str) -> Iterator[str]:
        for above in self._above(path):
            # A run's own folder is that run's, and so is all that it holds.
            runs = self._matched[above].runs if above in self._matched else ()
            is_a_run = not all(_may_print_others(log) for run in runs for log in run.logs)
            if is_a_run or not 0 < len(self._beneath.get(above, ())) <= _MOST_RUNS:
                return
            yield above

    def _above(self, path: str) -> Iterator[str]:
        root = min((root for root in self._roots if is_within(path, root)), key=len, default=path)
        for _ in range(_MOST_LEVELS):
            if len(path) <= len(root):
                return
            path = os.path.dirname(path)
            yield path
