"""All the sources, the files that they are made of, and which of them are due to be read."""

from __future__ import annotations

import os
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from functools import partial
from itertools import chain, islice

from trainwatch._discovery.path_rules import is_within
from trainwatch._formats import registry
from trainwatch._formats.source import Claim, ReadContext, Source, SourceKind
from trainwatch._runs.tracked_source import FollowedSource
from trainwatch._runs.turns import PausableRead, give_way

# With fewer logs than this, each is looked at thoroughly at every poll.
_FEW_LOGS = 100
# Each holds a file open.
_MOST_PAUSED = 32


class SourceTable:
    def __init__(self, roots: Sequence[str], context: ReadContext) -> None:
        def progress(path: str, fraction: float) -> None:
            context.progress(path, fraction)
            give_way(path, fraction)

        self._roots, self._context = roots, context._replace(progress=progress)
        self.by_key: dict[str, FollowedSource] = {}
        self.due: OrderedDict[str, None] = OrderedDict()
        self.paused: dict[str, PausableRead] = {}
        # The keys of those that the user is looking at.
        self.preferred: Collection[str] = ()
        self._owed_to_paused = 0.0
        self._is_unsorted = self._is_nearests_turn = False

    @property
    def unread(self) -> Set[str]:
        return self.due.keys() | self.paused.keys() if self.paused else self.due.keys()

    @property
    def can_begin_a_read(self) -> bool:
        return any(map(self._is_ready, self.due))

    @property
    def with_logs(self) -> list[FollowedSource]:
        return [source for source in self.by_key.values() if source.logs]

    def of_file(self, path: str) -> FollowedSource | None:
        return self.by_key.get(_kind_and_key(path)[1])

    def add(self, key: str, create: Callable[[], Source], folder: str) -> None:
        """`folder` is where it is told of, should it fail before it says."""
        self.by_key[key], self.due[key] = FollowedSource(key, create, folder, self._context), None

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
            self.due[key], self._is_unsorted = None, True

    def notice(self, paths: Collection[str]) -> None:
        """A file that is no source's own may be a part of one that watches its folder."""
        owners = {path: self.of_file(path) for path in paths}
        folders = {os.path.dirname(path) for path, owner in owners.items() if owner is None}
        watching = (s for s in self.with_logs if not folders.isdisjoint(s.watch_paths))
        for source in {*filter(None, owners.values()), *(watching if folders else ())}:
            if source.logs and source.changed(thorough=True):
                self._hurry(source.key)

    def poll(self, keys: Iterable[str], turn: Collection[str]) -> None:
        """At these sources, and thoroughly at those whose `turn` it is."""
        with_logs = (source for source in self.by_key.values() if source.logs)
        few = next(islice(with_logs, _FEW_LOGS, None), None) is None
        for key in dict.fromkeys(chain(keys, filter(self.by_key.__contains__, turn))):
            source = self.by_key[key]
            if key not in self.due and source.changed(
                thorough=key in turn or (few and bool(source.logs))
            ):
                self._hurry(key)

    def read_next(self, seconds: float) -> FollowedSource | None:
        """For about this long. The due and the paused get half of the time each.

        Returns the source, unless it has only come a little further.
        """
        key = self._next_due()
        if key is None or (self.paused and self._owed_to_paused > seconds):
            key, self._owed_to_paused = self._next_paused(), 0.0
        else:
            del self.due[key]
        source, began = self.by_key[key], time.monotonic()
        was_paused = self.paused.pop(key, None) is not None
        source.take_turn(seconds)
        if source.paused is not None:
            self.paused[key] = source.paused
        if self.paused and not was_paused:
            self._owed_to_paused += time.monotonic() - began
        if source.has_ended and key not in self.due:
            del self.by_key[key]
        return None if was_paused and key in self.paused else source

    def _hurry(self, key: str) -> None:
        """News of a run on the screen does not wait for those that are yet to be read."""
        self._is_unsorted |= bool(self.due) and key not in self.due
        self.due[key] = None

    def _next_due(self) -> str | None:
        if self._is_unsorted and self._context.live:
            for key in sorted(self.due, key=self._urgency):
                self.due.move_to_end(key, last=False)
        self._is_unsorted = False
        keys = chain(filter(self.due.__contains__, self.preferred), self.due)
        return next(filter(self._is_ready, keys), None)

    def _is_ready(self, key: str) -> bool:
        has_room = len(self.paused) < _MOST_PAUSED
        return key not in self.paused and (has_room or bool(self.by_key[key].logs))

    def _next_paused(self) -> str:
        """By turns the most wanted, and the one that is nearest to its end."""
        self._is_nearests_turn = not self._is_nearests_turn
        if self._is_nearests_turn:
            return min(self.paused, key=lambda key: self.paused[key].seconds_left)
        return max(self.paused, key=self._urgency)

    def _urgency(self, key: str) -> tuple[bool, bool, float]:
        source = self.by_key[key]
        return key in self.preferred, bool(source.logs), source.found_modified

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
