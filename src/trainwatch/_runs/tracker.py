"""Keeps the runs beneath some paths up to date, a slice of work at a time."""

from __future__ import annotations

import dataclasses
import os
import time
from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence

from trainwatch._discovery import path_rules as places
from trainwatch._discovery.stamps import stamp_of
from trainwatch._discovery.tree import Tree
from trainwatch._formats.huggingface.trainer_state import FILE_NAME as STATE
from trainwatch._model.run import Problem, Run
from trainwatch._runs import naming
from trainwatch._runs.ownership.by_process import Attacher
from trainwatch._runs.ownership.by_values import strays_with_homes
from trainwatch._runs.run_folder import Home
from trainwatch._runs.sources import Context, FileSource, TrainerStateSource

_EXPLORE_SECONDS = 0.5
# Paths that are unlikely to change take turns, this many to a poll.
_QUIET_PER_POLL = 150
_RECENT_SECONDS = 3600.0
_FEW_SOURCES = 100


class Tracker:
    def __init__(
        self,
        paths: Sequence[str],
        context: Context,
        logs: Sequence[str] = (),
        stall_after: float | None = None,
    ) -> None:
        self._context, self._stall_after = context, stall_after
        self._roots = list(dict.fromkeys(map(os.path.abspath, paths)))
        self._logs = [os.path.abspath(log) for log in logs]
        self._tree = Tree(self._roots)
        self._attacher = Attacher(self._roots, self._logs)
        self._sources: dict[str, FileSource] = {}
        self._homes: dict[str, Home] = {}
        self._home_of: dict[str, Home] = {}
        self._outdated: OrderedDict[str, FileSource] = OrderedDict()
        # Sources that are logs, or are called like one. The rest are seldom looked at.
        self._expected: dict[str, FileSource] = {}
        # Homes to rebuild, and whether their folders changed.
        self._stale: dict[Home, bool] = {}
        self._quiet: deque[str] = deque()
        self._named: dict[str, tuple[Run, Run]] = {}
        self._explored = 0.0
        self._poll_due = True
        # Rises whenever `runs` or `problems` may have changed.
        self.version = self._adopted_at = 0

    @property
    def busy(self) -> bool:
        return bool(self._tree.busy or self._outdated or self._stale or self._poll_due)

    @property
    def backlog(self) -> tuple[int, int]:
        """How many sources are still to be read, of how many."""
        return len(self._outdated), len(self._sources)

    def runs(self) -> list[Run]:
        runs = [run for home in self._homes.values() for run in home.runs.values()]
        named = {}
        for run, name in zip(
            runs, naming.names([str(r.path) for r in runs], self._roots), strict=True
        ):
            held = self._named.get(run.key)
            same = held and held[0] is run and held[1].name == name
            named[run.key] = held if held and same else (run, dataclasses.replace(run, name=name))
        self._named = named
        return sorted((run for _, run in named.values()), key=lambda run: naming.order(run.name))

    def problems(self) -> list[Problem]:
        missing = [Problem(log, "does not exist") for log in self._logs if not stamp_of(log)]
        unread = [problem for home in self._homes.values() for problem in home.problems]
        return unread + missing + self._tree.problems()

    def folders_to_watch(self, most: int) -> list[str]:
        """The roots, then the folders of whatever was written last."""
        sources = sorted(
            self._expected.values(), key=lambda s: -(s.stamp.modified if s.stamp else 0)
        )
        folders = [root if os.path.isdir(root) else os.path.dirname(root) for root in self._roots]
        for source in [source for source in sources if source.reader][:most]:
            folders += [source.home, os.path.dirname(source.path)]
        folders += self._unfinished_saves()
        return list(dict.fromkeys(folders))[:most]

    def notice(self, paths: Iterable[str]) -> None:
        """File events said that these changed."""
        for path in paths:
            if (source := self._source_at(path)) and source.reader and source.is_outdated():
                self._outdated[source.key] = source
            self._tree.check(os.path.dirname(path))
            self._tree.check(path)

    def poll(self) -> None:
        """Look for changes that no event told of, and let time pass."""
        self._poll_due = True

    def work(self, seconds: float) -> None:
        began = time.monotonic()
        while True:
            self._take_in_listings()
            # Listing goes in spells, so that a run is seldom read before all its files are known.
            if not (self._outdated or self._stale) and self._explored >= _EXPLORE_SECONDS:
                self._explored = 0.0
            if self._tree.busy and self._explored < _EXPLORE_SECONDS:
                started = time.monotonic()
                self._tree.explore_one()
                self._explored += time.monotonic() - started
            elif self._outdated:
                self._read_next()
            elif self._stale:
                self._rebuild(next(iter(self._stale)))
            elif self._poll_due:
                self._poll_due = False
                self._poll()
            else:
                return
            if time.monotonic() - began > seconds:
                self._take_in_listings()
                return

    def _source_at(self, path: str) -> FileSource | None:
        if os.path.basename(path) == STATE:
            path = os.path.join(places.state_home(path), STATE)
        return self._sources.get(path)

    def _take_in_listings(self) -> None:
        tree = self._tree
        while tree.went:
            self._remove(tree.went.pop())
        came, tree.came = tree.came, {}
        for path, root in came.items():
            self._add(path, root)
        while tree.listed:
            folder = tree.listed.pop()
            if folder in self._roots and os.path.exists(folder) and not os.path.isdir(folder):
                self._add(folder, os.path.dirname(folder), named=True)
            for path in (folder, os.path.dirname(folder)):
                if home := self._homes.get(path):
                    self._stale[home] = True
            self.version += 1

    def _add(self, path: str, root: str, named: bool = False) -> FileSource:
        source = self._source_at(path)
        if source is None:
            is_state = os.path.basename(path) == STATE
            source = (
                TrainerStateSource(places.state_home(path), root)
                if is_state
                else FileSource(path, root)
            )
            self._sources[source.key] = source
        if isinstance(source, TrainerStateSource):
            source.members.setdefault(path, None)
        source.named |= named
        self._outdated[source.key] = source
        return source

    def _remove(self, path: str) -> None:
        source = self._source_at(path)
        if isinstance(source, TrainerStateSource):
            source.members.pop(path, None)
            # Rotation may leave no state for a moment. Only an emptied folder ends the run.
            if source.members or any(map(places.is_checkpoint, self._children(source.home))):
                self._outdated[source.key] = source
                return
        if source and not source.attached_to:
            del self._sources[source.key]
            self._outdated.pop(source.key, None)
            self._expected.pop(source.key, None)
            self._move(source, None)

    def _children(self, path: str) -> set[str]:
        folder = self._tree.folders.get(path)
        return folder.children if folder else set()

    def _read_next(self) -> None:
        """Reads one source and its neighbours, so that a run first shows up whole."""
        source = self._outdated.popitem(last=False)[1]
        source.update(self._context)
        known = source.reader or source.problems(self._context)
        if known or source.named or places.is_likely_log(os.path.basename(source.path)):
            self._expected[source.key] = source
        self._move(source, source.home if known else None)
        if home := self._home_of.get(source.key):
            self._stale[home] = self._stale.get(home, False) or isinstance(
                source, TrainerStateSource
            )
            nearby = (
                map(self._source_at, self._tree.files_near(home.path)) if self._outdated else ()
            )
            if neighbours := [s.key for s in nearby if s and s.key in self._outdated]:
                for key in neighbours:
                    self._outdated.move_to_end(key, last=False)
            else:
                self._rebuild(home)

    def _move(self, source: FileSource, path: str | None) -> None:
        old = self._home_of.get(source.key)
        if old and old.path != path:
            del old.sources[source.key], self._home_of[source.key]
            self._stale[old] = True
        if path is not None:
            if path not in self._homes:
                self._homes[path] = Home(path, self._context, self._stall_after)
            self._homes[path].sources[source.key] = source
            self._home_of[source.key] = self._homes[path]

    def _rebuild(self, home: Home) -> None:
        home.rebuild(self._stale.pop(home))
        if not home.sources:
            self._homes.pop(home.path, None)
        self.version += 1

    def _unfinished_saves(self) -> list[str]:
        runs = (run for home in self._homes.values() for run in home.runs.values())
        return [saved.path for run in runs for saved in run.checkpoints if not saved.complete]

    def _poll(self) -> None:
        # Processes first: whatever one wrote before it left is then read before it is judged.
        for log, home_path in self._attacher.logs(self._homes).items():
            self._attach(log, home_path)
        if self.version != self._adopted_at:
            self._adopted_at = self.version
            for stray, home_path in list(strays_with_homes(self._homes.values())):
                stray.adopted_by = home_path
                self._outdated[stray.key] = stray
        self._check_files()
        for home in self._homes.values():
            if any(source.is_failing for source in home.sources.values()):
                self._stale.setdefault(home, False)
            elif self._outdated.keys().isdisjoint(home.sources) and home.judge():
                self.version += 1

    def _check_files(self) -> None:
        if not self._quiet:
            self._quiet.extend([*self._tree.folders, *self._sources])
        turn = [self._quiet.popleft() for _ in range(min(len(self._quiet), _QUIET_PER_POLL))]
        folders = {*self._roots, *self._homes, *self._unfinished_saves(), *turn}
        recent, due = self._context.clock() - _RECENT_SECONDS, set(turn)
        few = len(self._expected) < _FEW_SOURCES
        for key in due.union(self._expected):
            if (source := self._sources.get(key)) is None:
                continue
            if source.reader and not isinstance(source, TrainerStateSource):
                folder = os.path.dirname(source.path)
                # A new launch gets a new folder of events, beside that of the last.
                folders.update([folder, os.path.dirname(folder)] if folder != source.home else [])
            lively = source.reader or source.stamp is None or source.stamp.modified > recent
            if (lively or few or key in due) and source.is_outdated(thorough=few or key in due):
                self._outdated[key] = source
        for folder in folders:
            self._tree.check(folder)

    def _attach(self, log: str, home: str) -> None:
        source = self._sources.get(log)
        if source is None or source.attached_to != home:
            self._add(log, home).attached_to = home
