"""What the user is looking at: the state that the views share."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from trainwatch._analysis import compare
from trainwatch._analysis.best import Criterion, best_of
from trainwatch._model.metrics import is_off_axis
from trainwatch._model.run import Best, Run, Snapshot
from trainwatch._tui.graphics import Graphics
from trainwatch._tui.palette import CURVE_COLOURS
from trainwatch._tui.viewport import Range, Viewport

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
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


class Session:
    def __init__(self, paths: tuple[str, ...], clock: Callable[[], float], simulated: bool) -> None:
        self.paths, self.clock, self.simulated = paths, clock, simulated
        self.snapshot = Snapshot()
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
        self._slots: dict[str, int] = {}
        self._ranks: dict[str, bool] = {}
        self._names: tuple[list[str], dict[str, str]] = ([], {})

    @property
    def run(self) -> Run | None:
        return next((run for run in self.runs if run.key == self._key), None)

    @property
    def marked(self) -> list[Run]:
        runs = [run for run in self.snapshot.runs if run.key in self._slots]
        return sorted(runs, key=lambda run: self._slots[run.key])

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
        self.snapshot = snapshot
        self._follow_new_keys()
        # Live runs come first, but one that ends keeps its place: nothing moves under the cursor.
        self._ranks = {
            run.key: self._ranks.get(run.key, run.ended) and run.ended for run in snapshot.runs
        }
        runs = [run for run in snapshot.runs if compare.matches(run, self.run_filter)]
        self.runs = sorted(runs, key=lambda run: self._ranks[run.key])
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
        self._slots = {keys.get(key, key): slot for key, slot in self._slots.items()}
        self._ranks = {keys.get(key, key): rank for key, rank in self._ranks.items()}

    def filter_runs(self, text: str) -> None:
        self.run_filter = text
        self._ranks.clear()
        self.update(self.snapshot)

    def choose(self, run: Run) -> None:
        self._key, self._chosen = run.key, True

    def move(self, count: int, around: bool) -> None:
        if run := self.run:
            index = self.runs.index(run) + count
            self.choose(
                self.runs[
                    index % len(self.runs) if around else min(max(index, 0), len(self.runs) - 1)
                ]
            )

    def toggle_mark(self, run: Run) -> None:
        """A run keeps its letter and colour for as long as it is marked."""
        if self._slots.pop(run.key, None) is None:
            free = [slot for slot in range(len(_LETTERS)) if slot not in self._slots.values()]
            if free:
                self._slots[run.key] = free[0]
            else:
                self.message = f"At most {len(_LETTERS)} runs can be marked."

    def badge(self, run: Run) -> Badge | None:
        slot = self._slots.get(run.key)
        return None if slot is None else Badge(_LETTERS[slot], f"c{slot % CURVE_COLOURS}")

    def short_name(self, run: Run) -> str:
        return self._names[1].get(run.name, run.name)

    def best(self, run: Run) -> Best | None:
        return (
            best_of(run, self.criterion)
            if self.criterion and run.find(self.criterion.metric)
            else run.best
        )
