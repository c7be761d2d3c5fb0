"""Keeps track of where in a console training starts again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from trainwatch._model.launch_span import Ending

# After this many entries in a row from behind, the loop in front is taken to have stopped.
PATIENCE = 200


def has_learned(first: float, last: float, share: float) -> bool:
    """Whether a loss has fallen by more than this share of its first value."""
    return first - last > share * abs(first)


class Sign(Enum):
    """What suggests that training has started again."""

    # The counters are back at their beginning.
    AFRESH = auto()
    # The count has gone some way back, as it does at a resume.
    BACK = auto()
    # The count has started again, as it may with each epoch.
    WRAP = auto()
    # An entry with no counter follows other lines than usual, which may open a run.
    GAP = auto()
    # Lines of a new kind have taken over, and count epochs of training from the first.
    PHASE = auto()
    # The same, but they may only be the batches of a test, or the scores of saved epochs.
    OTHER_LINES = auto()


class Start(NamedTuple):
    """The stretch of a console in which one start trained. Lines are counted by LF, from 0."""

    first_line: int
    last_line: int
    entries: int
    # How far it came, by its own counter.
    reach: float


class Restart(NamedTuple):
    """One start has given way to the next, whose first entry is on `line`."""

    sign: Sign
    before: Start
    line: int
    ending: Ending = Ending()
    # How many epochs the earlier start had reached, if it named them, and how many it was to have.
    epochs: int | None = None
    planned_epochs: float | None = None
    # It was more than a try, so that people would miss its curves.
    has_come_far: bool = False
    # It counted batches, and nothing shows that it ever came to the end of them.
    is_within_first_epoch: bool = False
    # The count has gone back and forth, so its entries may be those of two jobs.
    may_be_mixed: bool = False

    @property
    def had_barely_begun(self) -> bool:
        """Whether the earlier start got no further than the first or second of many epochs."""
        return self.epochs in (1, 2) and (self.planned_epochs or 0) > 2 * (self.epochs or 0)


@dataclass
class StartWatch:
    """Follows the present start, and tells `judge` when another begins.

    The judge raises if that is another run, so a follower goes on only within one run.
    """

    judge: Callable[[Restart, StartWatch], None] | None = None
    # This is called once the entries since `given_up` are too many to be those of a second job.
    settle: Callable[[StartWatch], None] | None = None
    # The line that is being read. The transcript sets it.
    line: int = 0
    # The last restart that the judge let pass, and the one after the start that came furthest.
    passed: Restart | None = None
    furthest: Restart | None = None
    # The first restart after a start that came far, and the line at which that start opens.
    given_up: tuple[Restart, int] | None = None
    _entries_since: int = 0
    _first_line: int = 0
    _last_line: int = 0
    _entries: int = 0
    _reach: float = 0.0

    @property
    def start(self) -> Start:
        return Start(self._first_line, self._last_line, self._entries, self._reach)

    def trained(self, line: int, reach: float, entries: int = 1) -> None:
        """Notes that the present start has come this far, on this line."""
        if not self._entries:
            self._first_line = line
        self._last_line = line
        self._entries += entries
        self._reach = reach
        if self.given_up and self._entries_since <= PATIENCE:
            self._entries_since += entries
            if self.settle and self._entries_since > PATIENCE:
                self.settle(self)

    def offer(self, restart: Restart) -> None:
        """Has a restart judged. If it passes, and is a sure one, a new launch has begun."""
        if self.judge and restart.before.entries:
            self.judge(restart, self)
        if restart.sign is Sign.AFRESH:
            self.passed = restart
            if self.furthest is None or restart.before.reach > self.furthest.before.reach:
                self.furthest = restart
            self.forget_entries()

    def forget_restarts(self) -> None:
        self.passed = self.furthest = None

    def forget_entries(self) -> None:
        self._entries = 0
