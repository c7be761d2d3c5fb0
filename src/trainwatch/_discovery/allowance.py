"""Shares out the search for logs, so that no one subtree can use it up.

The search has an allowance of folder entries to list, and of guesses: files that are not named like
logs, but are opened to see. Subtrees take turns, and the one that has cost least goes first. Say
that a project holds these:

    data/   1,000 folders of 1,000 images each
    runs/   a few runs

The two alternate, so `runs/` is done after a few turns. Once 150,000 entries are spent, `data/` is
taken for a dataset, because it is wide, costly and has no likely log. The rest of it is left out,
and the user is warned. Other folders are still listed, until twice the allowance is spent.
"""

from __future__ import annotations

import heapq
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

# Past these, the search goes on only outside datasets; past twice as much, nowhere.
MAX_ENTRIES = 150_000
MAX_GUESSES = 5_000
# A dataset has this many folders side by side, and this share of a limit, and no sign of a log.
_DATASET_FOLDERS = 20
_DATASET_SHARE = 0.1
# Enough to list a run whole, so that it is not read before all its checkpoints are known.
_ENTRIES_IN_A_TURN = 50
_RUN_LIKE = re.compile(r"(?i)^(out|run|log|exp|result|check|ckpt|save|work|model|sweep)|_logs$")


@dataclass(slots=True)
class Cost:
    """What listing some folders has used of the allowance, and how many likely logs it found."""

    entries: int = 0
    # Files with no telling name that are looked into.
    guesses: int = 0
    likely_logs: int = 0

    def add(self, other: Cost, sign: int) -> None:
        self.entries += sign * other.entries
        self.guesses += sign * other.guesses
        self.likely_logs += sign * other.likely_logs


@dataclass(eq=False, slots=True)
class Subtree:
    """A folder's place in the search. The topmost stands for all of the user's paths."""

    path: str = ""
    parent: Subtree | None = None
    width: int = 0
    own: Cost = field(default_factory=Cost)
    total: Cost = field(default_factory=Cost)
    _waiting: bool = False
    # Children with folders to list, by the turns that they had taken when they were put here.
    _turns: list[tuple[int, str, int, Subtree]] = field(default_factory=list)

    @property
    def has_work(self) -> bool:
        return self._waiting or bool(self._turns)

    @property
    def turns_taken(self) -> int:
        return self.total.entries // _ENTRIES_IN_A_TURN

    def branch(self, paths: Sequence[str]) -> dict[str, Subtree]:
        """Returns a subtree for each new child folder.

        Many siblings that are not named like runs are put under one node, and so share its turns.
        """
        crowd = {path for path in paths if not _RUN_LIKE.search(os.path.basename(path))}
        together = self
        if len(crowd) >= _DATASET_FOLDERS:
            together = Subtree(self.path, parent=self, width=len(crowd))
        return {path: Subtree(path, together if path in crowd else self) for path in paths}

    def ask_for_turn(self) -> None:
        """Queues this folder to be listed, and each ancestor that was not queued yet."""
        had_work = self.has_work
        self._waiting = True
        child = self
        while not had_work and (parent := child.parent):
            had_work = parent.has_work
            heapq.heappush(parent._turns, (child.turns_taken, child.path, id(child), child))
            child = parent

    def next_turn(self) -> Subtree:
        """Returns the next folder to list, by going into the cheapest subtree at each level."""
        if self._waiting:
            self._waiting = False
            return self
        while (first := self._turns[0])[0] < first[-1].turns_taken:
            heapq.heapreplace(self._turns, (first[-1].turns_taken, *first[1:]))
        chosen = first[-1].next_turn()
        if not first[-1].has_work:
            heapq.heappop(self._turns)
        return chosen

    def charge(self, cost: Cost) -> None:
        """Sets this folder's own cost, and updates the totals of all its ancestors."""
        for subtree in self._upwards():
            subtree.total.add(self.own, -1)
            subtree.total.add(cost, 1)
        self.own = cost

    def spent_entries(self) -> Subtree | None:
        """Returns the subtree to blame if this folder may not be listed, and otherwise None."""
        return self._spent("entries", MAX_ENTRIES)

    def spent_guesses(self) -> Subtree | None:
        """Returns the subtree to blame if no more guesses may be made here, and otherwise None."""
        return self._spent("guesses", MAX_GUESSES)

    def _spent(self, measure: str, limit: int) -> Subtree | None:
        *chain, top = self._upwards()
        spent = getattr(top.total, measure) - getattr(self.own, measure)
        if spent < limit or len(chain) < 2:
            return None
        for above in reversed(chain[1:-1]):
            large = getattr(above.total, measure) >= _DATASET_SHARE * limit
            if large and above.width >= _DATASET_FOLDERS and not above.total.likely_logs:
                return above
        return chain[-1] if spent >= 2 * limit else None

    def _upwards(self) -> Iterator[Subtree]:
        subtree: Subtree | None = self
        while subtree:
            yield subtree
            subtree = subtree.parent
