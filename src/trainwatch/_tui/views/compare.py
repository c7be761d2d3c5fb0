"""The leaderboard: groups and runs, the settings that differ, and their curves."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from trainwatch._analysis import compare
from trainwatch._analysis.contenders import Contender
from trainwatch._analysis.groups import Group
from trainwatch._analysis.ranking import RankingMetric, duel, ranked, ranking_metric_for
from trainwatch._model.run import SEVERITIES
from trainwatch._plotting import chart
from trainwatch._plotting.xaxis import Mapping
from trainwatch._reports.leaderboard import Board, lead_text, score_text, where_text
from trainwatch._reports.phrases import ranking_text
from trainwatch._text.formatting import natural_order, plural
from trainwatch._text.spans import Heading, Line, Span, table, wrap
from trainwatch._tui.overlay import Overlaid
from trainwatch._tui.session import UNMARKED, Badge, Session, badge_for
from trainwatch._tui.theme import CURVE_COLOURS
from trainwatch._tui.views.base import ListView

_RANK = "vs first"
_LEAST_CHART, _WIDEST_IN_FULL, _ROOM_FOR_WORDS = 8, 40, 90


class _Row(NamedTuple):
    one: Contender
    # Of a seed in a group that is open: the best of that group.
    leader: Contender | None = None


class CompareView(ListView):
    hints = (
        ("open", "open"),
        ("go_to_step", "at step"),
        ("mark", "mark"),
        ("next_metric", "metric"),
        ("groups", "groups"),
        ("left right", "sort"),
        ("filter", "filter"),
        ("direction", "direction"),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._quantity: str | None = None
        self._flipped = self._reversed = self._settings_only = False
        self._sort, self._sorts, self._first_setting = _RANK, [_RANK], 0
        self._open: set[str] = set()
        # The cursor is on this open group's own row, and not on one of its seeds.
        self._on_group: str | None = None
        self._rows: list[_Row] = []
        self._ranking: tuple[object, list[Contender]] = (None, [])
        self._chart: tuple[object, list[Line]] = (None, [])

    def _yardstick(self) -> RankingMetric:
        runs, quantity = self.session.runs, self._quantity
        by = (
            RankingMetric(quantity, compare.direction_for(runs, quantity))
            if quantity
            else ranking_metric_for(runs)
        )
        lower = (by.direction == "min") != self._flipped
        return RankingMetric(by.quantity, "min" if lower else "max", self.session.viewport.cursor)

    def _order(self, by: RankingMetric) -> list[Contender]:
        session = self.session
        if self._ranking[0] != (state := (session.runs, by, session.shows_groups)):
            shown = set(session.runs)
            parts = (
                Group(g.name, tuple(filter(shown.__contains__, g.runs))) for g in session.groups
            )
            self._ranking = (
                state,
                ranked(session.runs, by, [group for group in parts if group.runs]),
            )
        return self._ranking[1]

    def _lay_out(self) -> None:
        """The rows as they stand now, and the cursor on the run on view."""
        by = self._yardstick()
        order = sorted(self._order(by), key=self._sort_key(by))[:: -1 if self._reversed else 1]
        self._rows = []
        for one in order:
            seeds = ranked(one.runs, by) if one.is_group and one.name in self._open else []
            self._rows += [_Row(one), *(_Row(seed, seeds[0]) for seed in seeds)]
        holding = [at for at, row in enumerate(self._rows) if self.run in row.one.runs]
        self.index = holding[0 if self._rows[holding[0]].one.name == self._on_group else -1]

    def _sort_key(self, by: RankingMetric) -> Callable[[Contender], Any]:
        def setting(one: Contender) -> tuple[float, object]:
            value = one.runs[0].config.get(self._sort)
            return (
                (value, [])
                if isinstance(value, int | float)
                else (math.inf, natural_order(str(value)))
            )

        def gravity(one: Contender) -> int:
            return min(
                (-SEVERITIES.index(a.severity) for r in one.runs for a in r.active_alerts),
                default=1,
            )

        keys: dict[str, Callable[[Contender], Any]] = {
            _RANK: lambda one: 0,
            "run": lambda one: natural_order(one.name),
            "status": lambda one: f"{one.has_ended:d}{one.runs[0].status}",
            "step": lambda one: -max(run.step or 0 for run in one.runs),
            "done": lambda one: -min(run.progress or 0 for run in one.runs),
            "last": lambda one: by.badness(one.last),
            "best": lambda one: by.badness(one.best),
            "at": lambda one: math.inf if one.best_step is None else one.best_step,
            "ETA": lambda one: max(run.eta(self.session.clock()) or math.inf for run in one.runs),
            "alerts": gravity,
        }
        return keys.get(self._sort, setting)

    def draw(self, width: int, height: int) -> list[Line]:
        self._lay_out()
        session, by = self.session, self._yardstick()
        order, groups = self._order(by), sum(one.is_group for one in self._order(by))
        notes = [
            line
            for text in self._notes(order, by)
            for line in wrap(text, width - 1, "", (" ▸ ", "accent"))
        ]
        notes = notes[: max(min(height - 6, 4), 0)]
        charted = [] if self._settings_only else self._charted(order)
        room = height - len(notes)
        # A long list leaves a third of a tall screen to the chart.
        tall = min(
            len(self._rows) + 3, room - (room // 3 if charted and room >= 3 * _LEAST_CHART else 0)
        )
        has_chart = bool(charted) and room - tall >= _LEAST_CHART
        title = [
            (
                plural(len(session.runs), "run") + f" in {plural(groups, 'group')}" * bool(groups),
                "bold",
            ),
            (ranking_text(by.quantity, by.direction), "dim"),
            ("" if by.step is None else f" · at step {by.step:,}", "accent bold"),
        ]
        badges = self._badges(charted) if has_chart else {}
        lines = self.listing(self._table(order, by, badges, width - 3), title, width, tall) + notes
        return lines + (self._curves(badges, by, width, room - tall) if has_chart else [])

    def _table(
        self, order: list[Contender], by: RankingMetric, badges: dict[Contender, Badge], width: int
    ) -> list[Line]:
        board = Board(order, by, self.session.clock(), *[_WIDEST_IN_FULL] * self._settings_only)
        board.choose_settings([row.one for row in self._rows] if self._settings_only else order)
        headings = [Heading(" "), Heading(" "), *board.headings]
        rows = [
            [
                self._mark(row),
                self._letter(badges.get(row.one)),
                *board.cells(row.one, self._name(row), row.leader),
            ]
            for row in self._rows
        ]
        if width < _ROOM_FOR_WORDS:
            at = [heading.title for heading in headings].index("status")
            headings[at] = Heading("")
            rows = [[*row[:at], (row[at][0][:1], row[at][1]), *row[at + 1 :]] for row in rows]
        first = len(headings) - len(board.settings) - 1
        if self._settings_only:
            self._first_setting = max(min(self._first_setting, len(board.settings) - 1), 0)
            kept = [0, 2, *range(first + self._first_setting, len(headings) - 1)]
            headings = [
                headings[at]._replace(optional=int(at > first + self._first_setting)) for at in kept
            ]
            return table(headings, [[row[at] for at in kept] for row in rows], width)
        names = [*(heading.title for heading in headings[:first]), *board.settings, "alerts"]
        self._sorts = [
            n
            for at, n in enumerate(names)
            if (at > 1 and n not in ("n", "") and any(r[at][0] for r in rows)) or n == _RANK
        ]
        if self._sort in names and (self._sort != _RANK or self._reversed):
            at = names.index(self._sort)
            headings[at] = headings[at]._replace(
                title=headings[at].title + "▲▼"[self._reversed], optional=0
            )
        return table(headings, rows, width)

    def _name(self, row: _Row) -> str:
        one = row.one
        if one.is_group:
            return f"{'-' if one.name in self._open else '+'} {one.name}"
        return "    " * bool(row.leader) + self.session.short_name(one.runs[0])

    def _mark(self, row: _Row) -> Span:
        marked = [run.key in self.session.slots for run in row.one.runs]
        return "■" if all(marked) else "·" * any(marked), "accent"

    def _letter(self, badge: Badge | None) -> Span:
        return (badge.letter, f"{badge.colour} bold") if badge else ("", "")

    def _notes(self, order: list[Contender], by: RankingMetric) -> list[str]:
        """Who leads, and how the row under the cursor stands against that."""
        chosen, notes = self._rows[self.index].one, [lead_text(order, by, self._title)]
        is_told = any(set(chosen.runs) <= set(one.runs) for one in order[:1]) or chosen in order[:2]
        if not is_told and (met := duel(chosen, order[0], by)):
            values = f"{score_text(met.ours)} against {score_text(met.theirs)}"
            notes.append(f"{self._title(chosen)} has {values} for the first, {where_text(met)}.")
        return list(filter(None, notes))

    def _title(self, one: Contender) -> str:
        return one.name if one.is_group else self.session.short_name(one.runs[0])

    def _charted(self, order: list[Contender]) -> list[Contender]:
        """The marked rows, or else the first; and the row under the cursor."""
        marked = [one for one in order if any(run.key in self.session.slots for run in one.runs)]
        shown = [
            *(marked or order)[:CURVE_COLOURS],
            *(one for one in order if self.run in one.runs),
        ]
        return [one for one in dict.fromkeys(shown) if one.members]

    def _badges(self, charted: list[Contender]) -> dict[Contender, Badge]:
        """A marked run's is the one that it has in the header and in every other view."""
        badge = self.session.badge
        taken = set(map(badge, self.session.marked))
        free = (one for one in map(badge_for, range(len(taken) + len(charted))) if one not in taken)
        return {
            one: next(filter(None, map(badge, one.runs)), None) or next(free, UNMARKED)
            for one in charted
        }

    def _curves(
        self, badges: dict[Contender, Badge], by: RankingMetric, width: int, height: int
    ) -> list[Line]:
        lines = [Overlaid.of(one.name, badge, one.members) for one, badge in badges.items()]
        viewport = self.session.viewport
        look = chart.Look(smoothing=viewport.smoothing, clip=viewport.clip, cursor=by.step)
        if self._chart[0] != (state := (lines, look, width, height)):
            curves = list(filter(None, (line.curve(Mapping()) for line in lines)))
            title = [
                (by.quantity, "bold"),
                (" · mean and range" * any(c.spread for c in curves), "dim"),
            ]
            self._chart = state, chart.draw(curves, [], look, (width, height), title).lines
        return self._chart[1]

    def move(self, count: int) -> None:
        self._lay_out()
        one = self._rows[min(max(self.index + count, 0), len(self._rows) - 1)].one
        self._on_group = one.name if one.is_group else None
        self.session.choose(ranked(one.runs, self._yardstick())[0].runs[0])

    def do_mark(self) -> None:
        self._lay_out()
        self.session.toggle_marks(self._rows[self.index].one.runs)

    def do_open(self) -> None:
        """A group's seeds, or else all the settings that differ."""
        self._lay_out()
        if (one := self._rows[self.index].one).is_group:
            self._open, self._on_group = self._open ^ {one.name}, one.name
        else:
            self._settings_only = not self._settings_only

    def do_back(self) -> bool:
        was, self._settings_only = self._settings_only, False
        return was

    def do_left(self) -> None:
        self._sideways(-1)

    def do_right(self) -> None:
        self._sideways(1)

    def do_point_left(self) -> None:
        self._move_cursor(-1)

    def do_point_right(self) -> None:
        self._move_cursor(1)

    def do_sort(self) -> None:
        self._reversed = not self._reversed

    def do_direction(self) -> None:
        self._flipped = not self._flipped

    def do_next_metric(self) -> None:
        self._turn(1)

    def do_previous_metric(self) -> None:
        self._turn(-1)

    def _move_cursor(self, way: int) -> None:
        by = self._yardstick()
        curves = [series for one in self._order(by) for _, series in one.members]
        if longest := max(curves, key=lambda series: series.last.step, default=None):
            at = (
                len(longest) - 1
                if by.step is None
                else longest.count_before(by.step + (way > 0)) - (way < 0)
            )
            self.session.go_to(longest.point(min(max(at, 0), len(longest) - 1)).step)

    def _sideways(self, way: int) -> None:
        if self._settings_only:
            self._first_setting += way
            return
        at = self._sorts.index(self._sort if self._sort in self._sorts else _RANK)
        self._sort, self._reversed = self._sorts[(at + way) % len(self._sorts)], False
        self.session.message = f"Sorted by {'rank' if self._sort == _RANK else self._sort}."

    def _turn(self, way: int) -> None:
        quantities, current = (
            compare.shared_quantities(self.session.runs),
            self._yardstick().quantity,
        )
        current = next((q for q, name in self.run.quantities.items() if name == current), current)
        if quantities:
            index = quantities.index(current) + way if current in quantities else 0
            self._quantity, self._flipped = quantities[index % len(quantities)], False
