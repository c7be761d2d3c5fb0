"""The leaderboard, and the settings that differ."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from trainwatch._analysis import compare
from trainwatch._analysis.compare import Standing
from trainwatch._model.metrics import Direction
from trainwatch._model.run import SEVERITIES, Run
from trainwatch._reports import leaderboard
from trainwatch._reports.phrases import ranking_text
from trainwatch._text.formatting import natural_order, plural
from trainwatch._text.spans import Heading, Line, Span, box, shorten, table, wrap
from trainwatch._tui.session import Session
from trainwatch._tui.views.base import ListView

_SORTS = tuple(heading.title for heading in leaderboard.HEADINGS)


class CompareView(ListView):
    hints = (
        ("mark", "mark"),
        ("next_metric", "metric"),
        ("left right", "sort"),
        ("sort", "reverse"),
        ("open", "settings"),
        ("filter", "filter"),
        ("direction", "direction"),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._quantity: str | None = None
        self._flipped = self._reversed = self._settings_only = False
        self._sort = _SORTS.index("best")
        self._settings_top = self._settings_left = 0

    def _metric(self) -> tuple[str, Direction]:
        runs = self.session.runs
        quantity = self._quantity or next(iter(compare.shared_quantities(runs)), "loss")
        lower = (compare.direction_for(runs, quantity) == "min") != self._flipped
        return quantity, "min" if lower else "max"

    def _standings(self, quantity: str, direction: Direction) -> list[Standing]:
        sign, now = 1 if direction == "min" else -1, self.session.clock()
        orders: dict[str, Callable[[Standing], Any]] = {
            "run": lambda s: natural_order(s.run.name),
            "status": lambda s: f"{s.run.ended:d}{s.run.status}",
            "step": lambda s: -(s.run.step or 0),
            "done": lambda s: -(s.run.progress or 0),
            "last": lambda s: (
                sign * s.last.value if s.last and math.isfinite(s.last.value) else math.inf
            ),
            "best": lambda s: 0,
            "at": lambda s: s.best.step if s.best else math.inf,
            "ETA": lambda s: math.inf if (eta := s.run.eta(now)) is None else eta,
            "alerts": lambda s: (
                -SEVERITIES.index(s.run.worst_alert.severity) if s.run.worst_alert else 1
            ),
        }
        found = sorted(
            compare.standings(self.session.runs, quantity, direction),
            key=orders[_SORTS[self._sort]],
        )
        return found[::-1] if self._reversed else found

    def draw(self, width: int, height: int) -> list[Line]:
        session, (quantity, direction) = self.session, self._metric()
        compared = (
            list(dict.fromkeys([*session.marked, *[self.run] * (len(session.marked) == 1)]))
            or session.runs
        )
        differing = compare.differing_settings(compared)
        if self._settings_only:
            return self._settings(compared, differing, width, height)
        standings, now = self._standings(quantity, direction), session.clock()
        self.index = next(i for i, standing in enumerate(standings) if standing.run is self.run)
        headings = [Heading(" "), *leaderboard.HEADINGS]
        sorted_by = headings[1 + self._sort]
        headings[1 + self._sort] = sorted_by._replace(
            title=sorted_by.title + "▲▼"[self._reversed], optional=0
        )
        rows = [
            [self._badge(s.run), *leaderboard.cells(s, session.short_name(s.run), now)]
            for s in standings
        ]
        notes: list[Line] = []
        if fair := compare.against_the_rest(self.run, compared, quantity, direction):
            standing = fair[1].format(session.short_name(fair[0]))
            said = f"{session.short_name(self.run)} is {standing} in {quantity}."
            notes = wrap(said, width - 1, "", (" ▸ ", "accent"))[:2]
        wanted = len(differing) + 3
        tall = min(
            len(rows) + 3, max(height - len(notes) - min(wanted, max(height // 3, 6)), 5), height
        )
        title = [
            (plural(len(rows), "run"), "bold"),
            (ranking_text(quantity, direction), "dim"),
        ]
        lines = self.listing(table(headings, rows, width - 3), title, width, tall) + notes
        return lines + (
            self._settings(compared, differing, width, min(height - len(lines), wanted))
            if height - len(lines) > 2
            else []
        )

    def _badge(self, run: Run) -> Span:
        badge = self.session.badge(run)
        return (badge.letter, f"{badge.colour} bold") if badge else ("", "")

    def _settings(
        self, runs: list[Run], differing: dict[str, list[str | None]], width: int, height: int
    ) -> list[Line]:
        whose = "marked runs" if self.session.marked else "all runs"
        title = [
            (f"{plural(len(differing), 'setting')} differ{'s' * (len(differing) == 1)}", "bold"),
            (f" · {whose}", "dim"),
        ]
        if not differing:
            why = (
                "No recorded setting differs."
                if len(runs) > 1
                else "There is no other run to compare with."
            )
            return box([[(f" {why}", "dim")]], width, height, title)
        self._settings_top = max(min(self._settings_top, len(differing) - height + 3), 0)
        self._settings_left = max(min(self._settings_left, len(runs) - 1), 0)
        top, left = (self._settings_top, self._settings_left) if self._settings_only else (0, 0)
        if not self._settings_only and not self.session.marked:
            left = max(runs.index(self.run) - 1, 0) if len(runs) > width // 20 else 0
        shown, room = (
            list(enumerate(runs))[left : left + width // 6],
            max((width - 30) // min(len(runs), 4) - 2, 10),
        )
        names = [
            f"{self._badge(run)[0]} {self.session.short_name(run)}".strip() for _, run in shown
        ]
        headings = [
            Heading("setting", elastic=True),
            *(Heading(shorten(n, room), optional=int(i > 1)) for i, n in enumerate(names)),
        ]
        rows = [
            [
                (name, "dim"),
                *(
                    (shorten("-" if values[i] is None else values[i] or '""', room), "")
                    for i, _ in shown
                ),
            ]
            for name, values in list(differing.items())[top : top + height]
        ]
        note = (
            "↑↓←→ scroll"
            if self._settings_only
            else "enter for all"
            if len(differing) > height - 3 or len(runs) > 4
            else ""
        )
        return box(
            [[(" ", ""), *line] for line in table(headings, rows, width - 3)],
            width,
            height,
            title,
            note,
        )

    def move(self, count: int) -> None:
        if self._settings_only:
            self._settings_top = max(self._settings_top + count, 0)
            return
        runs = [standing.run for standing in self._standings(*self._metric())]
        self.session.choose(runs[min(max(runs.index(self.run) + count, 0), len(runs) - 1)])

    def do_open(self) -> None:
        self._settings_only = not self._settings_only

    def do_back(self) -> bool:
        was, self._settings_only = self._settings_only, False
        return was

    def do_left(self) -> None:
        self._sideways(-1)

    def do_right(self) -> None:
        self._sideways(1)

    def do_sort(self) -> None:
        self._reversed = not self._reversed

    def do_direction(self) -> None:
        self._flipped = not self._flipped

    def do_next_metric(self) -> None:
        self._turn(1)

    def do_previous_metric(self) -> None:
        self._turn(-1)

    def _sideways(self, way: int) -> None:
        if self._settings_only:
            self._settings_left += way
        else:
            self._sort, self._reversed = (self._sort + way) % len(_SORTS), False
            self.session.message = f"Sorted by {_SORTS[self._sort]}."

    def _turn(self, way: int) -> None:
        quantities, current = compare.shared_quantities(self.session.runs), self._metric()[0]
        if quantities:
            index = quantities.index(current) + way if current in quantities else 0
            self._quantity, self._flipped = quantities[index % len(quantities)], False
