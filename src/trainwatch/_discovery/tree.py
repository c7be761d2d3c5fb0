"""The folders and candidate files beneath the user's paths, kept up to date."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from trainwatch._discovery import path_rules as places
from trainwatch._discovery.stamps import Stamp, cause_of, stamp_of
from trainwatch._formats.huggingface.trainer_state import FILE_NAME as STATE
from trainwatch._model.run import Problem

MAX_ENTRIES = 150_000
MAX_ENTRIES_IN_FOLDER = 20_000
MAX_DEPTH = 12
_MOST_IN_A_RUN = 50
# Files with no telling name that are looked into, per folder and in all.
MAX_GUESSES_IN_FOLDER = 100
MAX_GUESSES = 5_000
_TABLES = (".csv", ".tsv", ".jsonl")


@dataclass
class Folder:
    root: str
    depth: int
    stamp: Stamp | None = None
    # Folder times are coarse, so a listing just after a change may miss the next change.
    settled: bool = True
    entries: int = 0
    guesses: int = 0
    files: set[str] = field(default_factory=set)
    children: set[str] = field(default_factory=set)
    trouble: str | None = None


class Tree:
    """Breadth first, so that a limit cuts off what is deepest."""

    def __init__(self, roots: Iterable[str]) -> None:
        self.folders = {root: Folder(root, 0) for root in roots}
        # Files that came, with the root that each is beneath, and files that went.
        self.came: dict[str, str] = {}
        self.went: set[str] = set()
        self.listed: set[str] = set()
        self._queue = deque(self.folders)
        self._entries = self._guesses = 0
        self._gave_up: set[str] = set()
        self._troubled: set[str] = set()
        self._real: dict[tuple[int, int], str] = {}

    @property
    def busy(self) -> bool:
        return bool(self._queue)

    def problems(self) -> list[Problem]:
        troubled = ((path, self.folders.get(path)) for path in sorted(self._troubled))
        found = [Problem(path, f.trouble) for path, f in troubled if f and f.trouble]
        advice = "holds too many files: stopped looking for runs in it; name a smaller folder"
        return [Problem(root, advice) for root in sorted(self._gave_up)] + found

    def files_near(self, path: str, depth: int = 2) -> Iterator[str]:
        """In a folder and a little beneath it, unless there are too many for one run."""
        folder = self.folders.get(path)
        if folder and len(folder.files) + len(folder.children) <= _MOST_IN_A_RUN:
            yield from (os.path.join(path, name) for name in folder.files)
            for name in folder.children if depth else ():
                yield from self.files_near(os.path.join(path, name), depth - 1)

    def check(self, path: str, surely_changed: bool = False) -> None:
        folder = self.folders.get(path)
        if folder and (surely_changed or not folder.settled or stamp_of(path) != folder.stamp):
            self._list(path, folder)

    def explore_one(self) -> None:
        path = self._queue.popleft()
        if (folder := self.folders.get(path)) is None:
            return
        if self._entries < MAX_ENTRIES or not folder.depth:
            self._list(path, folder)
        else:
            self._gave_up.add(folder.root)
            del self.folders[path]

    def _list(self, path: str, folder: Folder) -> None:
        stamp, folder.trouble = stamp_of(path), None
        folder.settled = stamp == folder.stamp or (folder.stamp is None and folder.depth > 0)
        folder.stamp = stamp
        files: list[str] = []
        children: list[str] = []
        count = 0
        try:
            if self._is_first_way_to(path):
                files, children, count = self._scan(path, folder)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            folder.trouble = cause_of(error)
            self._troubled.add(path)
            return  # What was known stays: the trouble may pass.
        self._entries, folder.entries = self._entries + count - folder.entries, count
        self.listed.add(path)
        self._replace(path, folder, set(self._candidates(path, folder, files)), set(children))

    def _is_first_way_to(self, path: str) -> bool:
        """Links may lead to a folder twice, or in a circle."""
        status = os.stat(path)
        first = self._real.setdefault((status.st_dev, status.st_ino), path)
        if first != path and first in self.folders and _same(first, path):
            return False
        self._real[status.st_dev, status.st_ino] = path
        return True

    def _scan(self, path: str, folder: Folder) -> tuple[list[str], list[str], int]:
        if places.is_checkpoint(path):
            return [STATE] if os.path.isfile(os.path.join(path, STATE)) else [], [], 1
        files, children, links, names = list[str](), list[str](), list[str](), set[str]()
        with os.scandir(path) as entries:
            for entry in entries:
                names.add(entry.name)
                try:
                    if entry.is_file():
                        files.append(entry.name)
                    elif entry.is_dir() and not places.is_skipped_folder(entry.name):
                        (links if entry.is_symlink() else children).append(entry.name)
                except OSError:
                    continue  # a link in a circle
                if len(names) >= MAX_ENTRIES_IN_FOLDER:
                    folder.trouble = f"stopped looking after {len(names):,} entries"
                    self._troubled.add(path)
                    break
        if folder.depth and places.is_environment(names):
            return [], [], len(names)
        inside = os.path.realpath(folder.root) + os.sep if links else ""
        for link in links:
            target = os.path.realpath(os.path.join(path, link)) + os.sep
            if not target.startswith(inside) and not inside.startswith(target):
                children.append(link)
        if folder.depth >= MAX_DEPTH and children:
            folder.trouble, children = f"stopped looking at {MAX_DEPTH} folders deep", []
            self._troubled.add(path)
        return files, children, len(names)

    def _candidates(self, path: str, folder: Folder, files: list[str]) -> list[str]:
        possible = sorted(filter(places.may_be_log, files))
        likely = [name for name in possible if places.is_likely_log(name)]
        chosen = set(likely)
        others = [name for name in possible if name not in chosen]
        others.sort(key=lambda name: (name not in folder.files, not name.endswith(_TABLES)))
        # A folder that is full of such files is a dataset. Others may go on past the limit.
        room = max(MAX_GUESSES - self._guesses + folder.guesses, len(others) * (len(others) <= 3))
        tables = sum(name.endswith(_TABLES) for name in others)
        guessed = others[: min(MAX_GUESSES_IN_FOLDER + min(tables, 900), max(room, 0))]
        if len(guessed) < min(tables, len(others)) or room <= 0 < len(others):
            self._gave_up.add(folder.root)
        self._guesses, folder.guesses = self._guesses + len(guessed) - folder.guesses, len(guessed)
        return likely + guessed

    def _replace(self, path: str, folder: Folder, files: set[str], children: set[str]) -> None:
        for name in folder.files - files:
            self.went.add(os.path.join(path, name))
            self.came.pop(os.path.join(path, name), None)
        for name in sorted(files - folder.files):
            self.came[os.path.join(path, name)] = folder.root
        for name in folder.children - children:
            self._forget(os.path.join(path, name))
        for name in sorted(children - folder.children):
            if (child := os.path.join(path, name)) not in self.folders:
                self.folders[child] = Folder(folder.root, folder.depth + 1)
                self._queue.append(child)
        folder.files, folder.children = files, children

    def _forget(self, path: str) -> None:
        folder = self.folders.get(path)
        if folder is None:
            return
        self._replace(path, folder, set(), set())
        if folder.depth:
            del self.folders[path]
            self._entries -= folder.entries
            self._guesses -= folder.guesses
            self._troubled.discard(path)
            if len(self._real) > 2 * len(self.folders) + 100:
                self._real = {key: at for key, at in self._real.items() if at in self.folders}


def _same(first: str, second: str) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return False
