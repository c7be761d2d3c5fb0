"""Draws the charts of a view, with the cursor's readout above them."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from trainwatch._model import roles
from trainwatch._model.run import Run
from trainwatch._plotting import chart, panels
from trainwatch._plotting.chart import Chart, Curve, Look
from trainwatch._plotting.xaxis import Mapping, mapping_for
from trainwatch._text.formatting import duration, number
from trainwatch._text.spans import Line, flow, shorten, side_by_side
from trainwatch._tui.overlay import Overlaid, of_marked
from trainwatch._tui.session import Session
from trainwatch._tui.views.base import View

# The metrics that share one chart.
Panel = tuple[str, ...]


class _Placed(NamedTuple):
    panel: Panel
    x: int
    y: int
    chart: Chart


class ChartGrid(View):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.index = 0
        self.enlarged = False
        self._placed: list[_Placed] = []
        self._drawn: dict[object, Chart] = {}
        self._drawn_before: dict[object, Chart] = {}
        self._whole = (0, 0)

    @abstractmethod
    def panels(self) -> list[Panel]:
        """Those that can be selected."""

    @abstractmethod
    def arrange(self, top: int, width: int, height: int) -> list[Line]:
        """Everything below the readout, which takes `top` lines."""

    @property
    def selected(self) -> Panel:
        panels = self.panels()
        self.index = max(min(self.index, len(panels) - 1), 0)
        return panels[self.index] if panels else ()

    def draw(self, width: int, height: int) -> list[Line]:
        self._placed, self._drawn_before, self._drawn = [], self._drawn, {}
        self._whole = self.session.whole_range
        above = self._readout(width)[: max(height // 3, 1)]
        if self.enlarged and self.selected:
            return above + self.row([self.selected], len(above), width, height - len(above))
        return above + self.arrange(len(above), width, height - len(above))

    def row(
        self, row: Sequence[Panel], y: int, width: int, height: int, slots: int = 0
    ) -> list[Line]:
        slots, blocks, selected = slots or len(row), [], self.selected
        for index, panel in enumerate(row):
            x, end = width * index // slots, width * (index + 1) // slots
            drawn = self._chart(panel, (end - x, height), panel == selected)
            self._placed.append(_Placed(panel, x, y, drawn))
            blocks.append(drawn.lines)
        return side_by_side(blocks)

    def _mapping(self, run: Run) -> Mapping | None:
        known = mapping_for(self.run, self.session.viewport.unit) is not None
        return mapping_for(run, self.session.viewport.unit) if known else Mapping()

    def _overlaid(self, name: str) -> list[tuple[Run, Overlaid]]:
        return of_marked(self.session, self.run.get(name), roles.quantity(name, self.run.roles))

    def _chart(self, panel: Panel, size: tuple[int, int], selected: bool) -> Chart:
        run, viewport = self.run, self.session.viewport
        overlaid = self._overlaid(panel[0])
        shown, best = viewport.shown(self._whole), self.session.best(run)
        settings = (viewport.unit, viewport.smoothing, viewport.log.get(panel[0]), viewport.clip)
        data = (*map(run.get, panel), *(one for _, one in overlaid))
        pinned = panel[0] in self.session.pins
        is_growing = run.status == "running" and not shown
        key = (
            is_growing,
            data,
            run.alerts,
            run.resumes,
            best,
            settings,
            viewport.cursor,
            shown or self._whole,
            size,
            selected,
            pinned,
        )
        if key not in self._drawn_before:
            mapping = self._mapping(run) or Mapping()
            unit = viewport.unit if len(mapping.steps) else "step"
            scored = run if best is run.best else dataclasses.replace(run, best=best)
            placed = ((one, self._mapping(other)) for other, one in overlaid)
            curves = [c for one, m in placed if m is not None and (c := one.curve(m))]
            curves = curves or panels.own_curves(run, panel, mapping)
            is_alone = len(panel) == 1 and not (overlaid or shown or viewport.log.get(panel[0]))
            focus = panels.hidden_rise(run, panel[0]) if is_alone else None
            title = panels.title_of(
                scored, curves[:1] if overlaid else curves, viewport.cursor, size[0] - 2 * selected
            )
            title = [("▸ " * selected, "accent"), *title, (" pinned" * pinned, "dim")]
            look = Look(
                unit,
                *settings[1:],
                self._span(curves, mapping, shown),
                viewport.cursor,
                is_growing,
                focus,
            )
            marks = panels.marks_of(scored, panel)
            self._drawn_before[key] = chart.draw(
                curves, marks, look, size, title, "accent" if selected else "faint"
            )
        self._drawn[key] = self._drawn_before[key]
        return self._drawn[key]

    def _span(
        self, curves: list[Curve], mapping: Mapping, shown: tuple[int, int] | None
    ) -> tuple[float, float] | None:
        """Charts share their range, so that they line up, unless one counts in other units."""
        low, high = (mapping.position(step) for step in shown or self._whole)
        if shown:
            return low, high
        own = chart.extent(curves)
        apart = own[1] > high or (len(curves[0].series) > 2 and own[1] - low < (high - low) / 20)
        return own if apart or len(mapping.steps) else (low, high)

    def _readout(self, width: int) -> list[Line]:
        """Where the cursor is, and a legend in which it reads each run."""
        run, cursor, parts = self.run, self.session.viewport.cursor, list[Line]()
        if cursor is not None:
            parts.append([(f"┊ step {cursor:,}", "accent bold")])
            if (epoch := run.epoch_at(cursor)) is not None:
                parts.append([(f"epoch {number(epoch)}", "dim")])
            if run.clock and (moment := run.clock.latest(cursor)):
                parts.append([(f"after {duration(moment.value - run.clock.first.value)}", "dim")])
            parts += [
                [("checkpoint", "good")]
                for c in run.checkpoints
                if c.step == cursor and not c.stale
            ][:1]
            here = (alert for alert in run.alerts if cursor in (alert.step, alert.raised_step))
            if alert := next(here, None):
                parts.append([(f"{alert.rule}: {alert.message}", alert.severity)])
        overlaid = self._overlaid(self.selected[0]) if self.selected else []
        if cursor is not None and self.selected and not overlaid:
            # A title has only the first few digits.
            name = self.selected[0]
            parts.insert(
                1, [(f"{name} {panels.reading(run.series[name], cursor, digits=None)}", "")]
            )
        for other, one in sorted(overlaid, key=lambda pair: pair[1].badge):
            value, (letter, colour) = one.reading(cursor), one.badge
            if one.curves and self._mapping(other) is None:
                value += f" (no {self.session.viewport.unit})"
            parts.append(
                [(f"{letter} {shorten(one.name, 28)}", f"{colour} bold"), (f" {value}", "")]
            )
        return [[(" ", ""), *line] for line in flow(parts, width - 1)]
