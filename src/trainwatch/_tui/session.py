"""What the user is looking at: the state that the views share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count
from string import ascii_letters
from typing import NamedTuple

from trainwatch._analysis import compare
from trainwatch._analysis.best import Criterion, best_of
from trainwatch._analysis.groups import Group, groups_of
from trainwatch._analysis.settings import matches
from trainwatch._model.metrics import is_off_axis
from trainwatch._model.run import Best, Run, Snapshot
from trainwatch._tui.dismissals import Dismissals
from trainwatch._tui.graphics import Graphics
from trainwatch._tui.palette import CURVE_COLOURS
from trainwatch._tui.viewport import Range, Viewport

_LONG_NAME = 18


class Prompt(NamedTuple):
    """A line being typed in the footer."""

    label: str
    text: str
    # Called with the text after each key if `live`, else only on enter.
    accept: Callable[[str], None]
    live: bool = True


class Badge(NamedTuple):
    letter: str
    colour: str


UNMARKED = Badge("*", "c7")


def badge_for(slot: int) -> Badge:
    return Badge(ascii_letters.swapcase()[slot % len(ascii_letters)], f"c{slot % CURVE_COLOURS}")


class Session:
    def __init__(
        self,
        paths: tuple[str, ...],
        clock: Callable[[], float],
        simulated: bool,
        group_by: str | None = None,
    ) -> None:
        self.paths, self.clock, self.simulated = paths, clock, simulated
        # As the monitor gave it, and with the dismissed alerts put aside.
        self.given = self.snapshot = Snapshot()
        self.dismissals = Dismissals()
        self.shows_groups, self._group_by = True, group_by
        self._grouping: tuple[object, dict[str, str]] = (None, {})
        self._groups: dict[str, Group] | None = None
        self._badges: dict[str, Badge] | None = None
        # The run that was on view last time, until it has been read.
        self.awaited: str | None = None
        # The runs that pass the filter, in the run list's order.
        self.runs: list[Run] = []
        self.run_filter = ""
        self.view = "Overview"
        self.viewport = Viewport()
        self.pins: list[str] = []
        self.criterion: Criterion | None = None
        self.prompt: Prompt | None = None
        # Shown in the footer until the next key.
        self.message = ""
        self.graphics: Graphics | None = None
        # Any thread may call it.
        self.repaint: Callable[[], None] = lambda: None
        self._key: str | None = None
        self._chosen = False
        # The marked runs' keys.
        self.slots: dict[str, int] = {}
        self._ranks: dict[str, bool] = {}
        self._names: tuple[list[str], dict[str, str]] = ([], {})

    @property
    def run(self) -> Run | None:
        return next((run for run in self.runs if run.key == self._key), None)

    @property
    def tab(self) -> str:
        return "Checkpoints" if self.view == "Disk" else self.view

    @property
    def marked(self) -> list[Run]:
        runs = [run for run in self.snapshot.runs if run.key in self.slots]
        return sorted(runs, key=lambda run: self.slots[run.key])

    @property
    def keys_on_view(self) -> tuple[str, ...]:
        run = self.run
        return tuple(filter(None, (self.awaited, *((run.key, *run.aliases) if run else ()))))

    @property
    def whole_range(self) -> Range:
        """From the first step to the last, over every run that is drawn."""
        runs = [run for run in (self.run, *self.marked) if run]
        curves = [s for run in runs for s in run.series.values() if not is_off_axis(s.name)]
        low = min((int(series.steps[0]) for series in curves), default=0)
        high = max((int(series.steps[-1]) for series in curves), default=0)
        return 0 if 0 < low <= 0.1 * high else low, high

    def go_to(self, step: int) -> None:
        self.viewport.go_to(self.whole_range, step)

    def update(self, snapshot: Snapshot) -> None:
        self.given, self._groups, self._badges = snapshot, None, None
        self.snapshot = snapshot = self.dismissals.applied(snapshot)
        self._follow_new_keys()
        # Live runs come first, but one that ends keeps its place: nothing moves under the cursor.
        self._ranks = {
            run.key: self._ranks.get(run.key, run.ended) and run.ended for run in snapshot.runs
        }
        runs = (r for r in snapshot.runs if not self.run_filter or matches(r, self.run_filter))
        self.runs = sorted(runs, key=lambda run: self._ranks[run.key])
        if awaited := next((r for r in self.runs if self.awaited in (r.key, *r.aliases)), None):
            self.choose(awaited)
        self.awaited = None if snapshot.is_whole else self.awaited
        if self.runs and not (self._chosen and self.run):
            self._key = self.runs[0].key
        self._chosen |= snapshot.complete and bool(self.runs)
        names = [run.name for run in snapshot.runs]
        if names != self._names[0]:
            self._names = (
                names,
                dict(zip(names, compare.short_names(names, _LONG_NAME), strict=True)),
            )

    def _follow_new_keys(self) -> None:
        """A run may take another key as it gains a log. It stays chosen and marked."""
        keys = {alias: run.key for run in self.snapshot.runs for alias in run.aliases}
        self._key = keys.get(self._key or "", self._key)
        self.slots = {keys.get(key, key): slot for key, slot in self.slots.items()}
        self._ranks = {keys.get(key, key): rank for key, rank in self._ranks.items()}

    def filter_runs(self, text: str) -> None:
        self.run_filter = text
        self._ranks.clear()
        self.update(self.given)

    def choose(self, run: Run) -> None:
        self._key, self._chosen, self.awaited = run.key, True, None

    def move(self, places: int, around: bool) -> None:
        if run := self.run:
            index = self.runs.index(run) + places
            self.choose(
                self.runs[
                    index % len(self.runs) if around else min(max(index, 0), len(self.runs) - 1)
                ]
            )

    def toggle_marks(self, runs: Sequence[Run]) -> None:
        """Marks them all, unless they all are. A run keeps its slot for as long as it is marked."""
        unmarked, taken = [run for run in runs if run.key not in self.slots], {*self.slots.values()}
        free = (slot for slot in count() if slot not in taken)
        self.slots |= {run.key: next(free) for run in unmarked}
        for run in () if unmarked else runs:
            del self.slots[run.key]
        self._badges = None

    def toggle_groups(self) -> None:
        self.shows_groups, self._groups, self._badges = not self.shows_groups, None, None
        if self.shows_groups and not self.groups:
            self.message = "No runs differ only in their seed."

    @property
    def groups(self) -> list[Group]:
        return list({group.name: group for group in self._groups_by_run().values()}.values())

    def group_of(self, run: Run) -> Group | None:
        return self._groups_by_run().get(run.key)

    def _groups_by_run(self) -> dict[str, Group]:
        if self._groups is None:
            runs = self.snapshot.runs if self.shows_groups else ()
            # Settings seldom change, and comparing them all is slow.
            state = [(run.key, run.name, run.config) for run in runs]
            if state != self._grouping[0]:
                found = groups_of(runs, self._group_by)
                self._grouping = state, {run.key: g.name for g in found for run in g.runs}
            members, names = defaultdict[str, list[Run]](list), self._grouping[1]
            for run in (run for run in runs if run.key in names):
                members[names[run.key]].append(run)
            groups = [Group(name, tuple(own)) for name, own in members.items()]
            self._groups = {run.key: group for group in groups for run in group.runs}
        return self._groups

    def badge(self, run: Run) -> Badge | None:
        """The marked seeds of a group share one, unless they are all that is marked."""
        if run.key not in self.slots:
            return None
        if self._badges is None:
            marked, numbers = self.marked, dict[object, int]()
            owners = [group.name if (group := self.group_of(r)) else r for r in marked]
            is_grouped = len(set(owners)) < len(owners) and len(set(owners)) > 1
            slots = (
                numbers.setdefault(o, len(numbers)) if is_grouped else self.slots[r.key]
                for o, r in zip(owners, marked, strict=True)
            )
            self._badges = {r.key: badge_for(slot) for r, slot in zip(marked, slots, strict=True)}
        return self._badges.get(run.key)

    def short_name(self, run: Run) -> str:
        return self._names[1].get(run.name, run.name)

    def best(self, run: Run) -> Best | None:
        return (
            best_of(run, self.criterion)
            if self.criterion and run.find(self.criterion.metric)
            else run.best
        )
