"""Several runs on one chart. The seeds of a group are one line within their range."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from trainwatch._analysis.compare import series_of
from trainwatch._analysis.contenders import Score, counted, level, mean_and_range
from trainwatch._model.run import Run
from trainwatch._model.series import Series
from trainwatch._plotting import panels
from trainwatch._plotting.chart import Curve
from trainwatch._plotting.xaxis import Mapping
from trainwatch._reports.leaderboard import score_text
from trainwatch._tui.session import UNMARKED, Badge, Session


class Overlaid(NamedTuple):
    """It is equal for as long as it would be drawn alike."""

    name: str
    badge: Badge
    curves: tuple[Series, ...]
    is_evaluation: bool

    @classmethod
    def of(cls, name: str, badge: Badge, members: Sequence[tuple[Run, Series]]) -> Overlaid:
        curves = tuple(series for _, series in members)
        is_evaluation = any(run.is_evaluation(series.name) for run, series in members[:1])
        return cls(name, badge, curves, is_evaluation)

    def reading(self, cursor: int | None) -> str:
        if len(self.curves) < 2:
            return panels.reading(self.curves[0], cursor) if self.curves else "-"
        reach = min(series.last.step for series in self.curves)
        step = min(self.curves[0].nearest(reach if cursor is None else cursor).step, reach)
        where = f" @{step:,}" * (cursor not in (None, step))
        return score_text(Score.of([level(series, step) for series in self.curves])) + where

    def curve(self, mapping: Mapping) -> Curve | None:
        if not self.curves:
            return None
        series, spread = self.curves[0], None
        if len(self.curves) > 1 and (found := mean_and_range(self.curves)):
            series, spread = found[0], found[1:]
        return Curve(
            series,
            self.badge.colour,
            mapping,
            letter=self.badge.letter,
            evaluation=self.is_evaluation,
            spread=spread,
        )


def of_marked(session: Session, own: Series | None, quantity: str) -> list[tuple[Run, Overlaid]]:
    """The run on view first. Each comes with the run whose x axis it is drawn on."""
    run, marked = session.run, session.marked
    if run is None or marked in ([], [run]):
        return []
    lines: dict[object, list[Run]] = {}
    for one in dict.fromkeys([run, *marked]):
        group = session.group_of(one)
        lines.setdefault((group.name, session.badge(one)) if group else one, []).append(one)

    def find(one: Run) -> Series | None:
        return own if one is run else series_of(one, quantity)

    def name_of(runs: list[Run]) -> str:
        group = session.group_of(runs[0]) if len(runs) > 1 else None
        return f"{group.name} n={len(runs)}" if group else session.short_name(runs[0])

    result = []
    for runs in lines.values():
        badge = session.badge(runs[0]) or UNMARKED
        members = counted([(one, find(one)) for one in runs])
        result.append((runs[0], Overlaid.of(name_of(runs), badge, members)))
    return result
