"""All the sources, the files that they are made of, and which of them are due to be read."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

from trainwatch._discovery.path_rules import is_within
from trainwatch._formats import registry
from trainwatch._formats.source import Claim, ReadContext, Source, SourceKind
from trainwatch._runs.tracked_source import TrackedSource

# With fewer logs than this, each is looked at thoroughly at every poll.
_FEW_LOGS = 100


class SourceTable:
    def __init__(self, roots: Sequence[str], context: ReadContext) -> None:
        self._roots, self._context = roots, context
        self.by_key: dict[str, TrackedSource] = {}
        self.due: OrderedDict[str, None] = OrderedDict()

    @property
    def with_logs(self) -> list[TrackedSource]:
        return [source for source in self.by_key.values() if source.logs]

    def of_file(self, path: str) -> TrackedSource | None:
        return self.by_key.get(_kind_and_key(path)[1])

    def add(self, key: str, create: Callable[[], Source], folder: str) -> None:
        """`folder` is where it is told of, should it fail before it says."""
        self.by_key[key], self.due[key] = TrackedSource(key, create, folder, self._context), None

    def set_claim(self, path: str, claim: Claim, holds: bool) -> None:
        """A file is read for as long as there is any claim on it."""
        kind, key = _kind_and_key(path)
        if key not in self.by_key:
            if not holds:
                return
            create = partial(kind.create, key, self._root_above(key), self._context)
            self.add(key, create, os.path.dirname(key))
        files = self.by_key[key].files
        before = files.pop(path, Claim(0))
        if after := before | claim if holds else before & ~claim:
            files[path] = after
        if after != before:
            self.due[key] = None

    def notice(self, paths: Collection[str]) -> None:
        """A file that is no source's own may be a part of one that watches its folder."""
        owners = {path: self.of_file(path) for path in paths}
        folders = {os.path.dirname(path) for path, owner in owners.items() if owner is None}
        watching = (s for s in self.with_logs if not folders.isdisjoint(s.watch_paths))
        for source in {*filter(None, owners.values()), *(watching if folders else ())}:
            if source.logs and source.changed(thorough=True):
                self.due[source.key] = None

    def look_for_changes(self, turn: Collection[str]) -> None:
        """Those whose `turn` it is are looked at thoroughly."""
        few = len(self.with_logs) < _FEW_LOGS
        for key, source in self.by_key.items():
            if source.changed(thorough=key in turn or (few and bool(source.logs))):
                self.due[key] = None

    def read_next(self) -> TrackedSource:
        source = self.by_key[self.due.popitem(last=False)[0]]
        source.read()
        if source.has_ended:
            del self.by_key[source.key]
        return source

    def bring_forward(self, paths: Iterable[str]) -> bool:
        """Whether any of these files is due, and so is now read next."""
        keys = [key for path in paths if (key := _kind_and_key(path)[1]) in self.due]
        for key in keys:
            self.due.move_to_end(key, last=False)
        return bool(keys)

    def _root_above(self, path: str) -> str:
        above = [root for root in self._roots if root != path and is_within(path, root)]
        return max(above, key=len, default=os.path.dirname(path))


def _kind_and_key(path: str) -> tuple[SourceKind, str]:
    return next((kind, key) for kind in registry.SOURCE_KINDS if (key := kind.key_for(path)))
