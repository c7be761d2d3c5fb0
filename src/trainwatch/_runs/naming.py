"""Gives each run a name that no other has, from its tracker's title or from its path."""

from __future__ import annotations

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter

from trainwatch._discovery.path_rules import is_within
from trainwatch._model.run import ObservedRun
from trainwatch._text.formatting import natural_order

_SAYS_LITTLE = re.compile(r"version_\d+|v\d+-\d{8}-\d{6}|\d{8}_\d{6}")
_GROUNDS_FOR_A_NAME = attrgetter("key", "path", "name", "title", "tracking", "pids")


class Namer:
    """Names and sorts all the runs, and repeats that work only when a name may have changed."""

    def __init__(self, roots: Sequence[str]) -> None:
        # Only those that the user gave: a job's own folder is named by itself.
        self._roots = tuple(roots)
        self._named: dict[ObservedRun, ObservedRun] = {}
        self._grounds: object = []
        self._order: list[tuple[int, str]] = []

    def named(self, runs: Sequence[ObservedRun]) -> list[ObservedRun]:
        """Returns the runs with their final names, sorted by those.

        A run that shares its file with others arrives with its writer's name for it.
        """
        if (grounds := list(map(_GROUNDS_FOR_A_NAME, runs))) != self._grounds:
            self._grounds, self._order = grounds, self._in_order(runs)
        named = {}
        for index, name in self._order:
            held = self._named.get(run := runs[index])
            named[run] = held if held and held.name == name else dataclasses.replace(run, name=name)
        self._named = named
        return list(named.values())

    def _in_order(self, runs: Sequence[ObservedRun]) -> list[tuple[int, str]]:
        """Returns each run's index and name, sorted by name."""
        titles = _titles(runs)
        by_path = iter(_names([run for run in runs if run not in titles], self._roots))
        names = [titles.get(run) or next(by_path) for run in runs]
        ranks = [(natural_order(name), run.key) for name, run in zip(names, runs, strict=True)]
        # Starting from the last order leaves little to sort.
        before = [index for index, _ in self._order if index < len(runs)]
        order = sorted([*before, *range(len(before), len(runs))], key=ranks.__getitem__)
        return [(index, names[index]) for index in order]


def _titles(runs: Sequence[ObservedRun]) -> dict[ObservedRun, str]:
    """Returns the titles that can serve as names.

    A shared title gets its project or id added. Copies of one run are left out, and go by their
    paths.
    """
    tracked = {run: run.tracking for run in runs if run.title and run.tracking}
    counts = Counter(run.title for run in tracked)
    in_project = Counter((run.title, tracking.project) for run, tracking in tracked.items())
    titles = {run: run.title for run in runs if run.title}
    for run, tracking in tracked.items():
        if counts[run.title] > 1:
            is_apart = tracking.project and in_project[run.title, tracking.project] == 1
            titles[run] += f" ({tracking.project if is_apart else tracking.id[:8]})"
    counts = Counter(titles.values())
    return {run: title for run, title in titles.items() if counts[title] == 1}


def _names(runs: Sequence[ObservedRun], roots: tuple[str, ...]) -> list[str]:
    """Returns each run's path beneath its root, lengthened until no two are alike."""
    paths = [f"{run.path}{os.sep}{run.name}" if run.name else str(run.path) for run in runs]
    found = [_natural_name(path, roots) for path in paths]
    if len(set(found)) == len(found):
        return found
    parts = [_parts(path) for path in paths]
    lengths = [_natural_length(path, roots) for path in paths]
    while True:
        found = ["/".join(p[-length:]) or os.sep for p, length in zip(parts, lengths, strict=True)]
        counts = Counter(found)
        counts_apart = Counter(name for name, _ in set(zip(found, paths, strict=True)))
        alike = [
            i
            for i, name in enumerate(found)
            if counts_apart[name] > 1 and lengths[i] < len(parts[i])
        ]
        if not alike:
            # Two jobs of one script, in one folder.
            return [
                f"{name} ({min(run.pids)})" if counts[name] > 1 and run.pids else name
                for run, name in zip(runs, found, strict=True)
            ]
        for index in alike:
            lengths[index] += 1


def _parts(path: str) -> list[str]:
    return path.strip(os.sep).split(os.sep)


@lru_cache(maxsize=8192)
def _natural_name(path: str, roots: tuple[str, ...]) -> str:
    return "/".join(_parts(path)[-_natural_length(path, roots) :]) or os.sep


@lru_cache(maxsize=8192)
def _natural_length(path: str, roots: tuple[str, ...]) -> int:
    """Returns how many of a path's last parts make its name, if no other run's is the same."""
    if above := [root for root in roots if root != path and is_within(path, root)]:
        return len(_parts(path.removeprefix(max(above, key=len))))
    return 2 if _SAYS_LITTLE.fullmatch(os.path.basename(path)) else 1
