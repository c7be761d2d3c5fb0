"""Several runs on one chart. The seeds of a group are one line within their range."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from trainwatch._analysis.compare import series_of
from trainwatch._analysis.contenders import Score, counted, level, mean_and_range
from trainwatch._model import metrics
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

    def reading(self, cursor: int | None) -> str:
        if len(self.curves) < 2:
            return panels.reading(self.curves[0], cursor) if self.curves else "-"
        reach = min(series.last.step for series in self.curves)
        step = min(self.curves[0].nearest(reach if cursor is None else cursor).step, reach)
        where = f" @{step:,}" * (cursor not in (None, step))
        values = [level(one, step, metrics.is_evaluation(one.name)) for one in self.curves]
        return score_text(Score.of(values)) + where

    def curve(self, mapping: Mapping) -> Curve | None:
        found = mean_and_range(self.curves) if len(self.curves) > 1 else None
        if not self.curves:
            return None
        series, (letter, colour) = found[0] if found else self.curves[0], self.badge
        return Curve(
            series, colour, mapping, letter, metrics.is_evaluation(series.name), found and found[1:]
        )


def overlaid(
    name: str, badge: Badge, runs: Sequence[Run], find: Callable[[Run], Series | None]
) -> Overlaid:
    return Overlaid(
        name, badge, tuple(series for _, series in counted([(run, find(run)) for run in runs]))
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

    badges = ((session.badge(runs[0]) or UNMARKED, runs) for runs in lines.values())
    return [(runs[0], overlaid(name_of(runs), badge, runs, find)) for badge, runs in badges]
