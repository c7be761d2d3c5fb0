"""This module layers bands, lines and marks into the cells of a plot.

A *column* here is a column of braille dots, of which a cell has two. A *height* is a share of the
plot's height, from 0 at the bottom to 1 at the top.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trainwatch._model.series import Flags, Floats, Ints
from trainwatch._plotting import raster
from trainwatch._plotting.downsampling import Buckets, smooth
from trainwatch._plotting.yaxis import Scale
from trainwatch._text.spans import Line

# A line is broken where the distance between two points is this many times the usual one.
_GAP = 8
# A bucket that reaches this far from its line is a spike. Spikes are drawn brightly, and even when
# several runs share the chart.
_STICKS_OUT = 0.15
# More lines than this are drawn together by `raster.crowd`, since plotext would be too slow.
_FEW_LINES = 4


class Trace(NamedTuple):
    """A bucketed curve that is ready to be painted."""

    buckets: Buckets
    colour: str
    letter: str
    evaluation: bool
    # Columns at the chart's edge that the line passes through, with its value there.
    exits: list[tuple[int, float]]
    is_group: bool = False


class _Outline(NamedTuple):
    """The finite buckets of a trace, as heights."""

    trace: Trace
    columns: Ints
    heights: Floats
    lows: Floats
    highs: Floats


class Painter:
    """A grid of characters and styles. Whatever is painted later covers what was there."""

    def __init__(
        self, width: int, height: int, scale: Scale | None, smoothing: str, is_growing: bool
    ) -> None:
        self._raster = raster.growing_line if is_growing else raster.line
        self._width, self._height, self._smoothing = width, height, smoothing
        self._scale = scale or Scale(0.0, 1.0, False)
        self._codes = np.full((height, width), ord(" "), np.uint32)
        self._styles = np.zeros((height, width), np.int64)
        self._style_ids = {"": 0}

    def curves(self, traces: Sequence[Trace]) -> None:
        """Paints the traces' bands, lines, markers and letters. The first trace goes on top."""
        traces = traces[::-1]
        overlaid = any(trace.letter for trace in traces)
        outlines = [self._outline_of(trace) for trace in traces]
        for outline in outlines:
            self._paint_band(outline, overlaid)
        self._paint_lines(
            [self._line_of(outline) for outline in outlines], [t.colour for t in traces]
        )
        for trace, columns, heights, *_ in outlines:
            is_crowded = overlaid and len(traces) > 2 and len(columns) > 1
            self._paint_markers(trace, columns, heights, is_crowded)
        for place, (trace, columns, heights, *_) in enumerate(outlines):
            if trace.letter and len(columns):
                self._paint_letter(trace, int(columns[-1]), float(heights[-1]))
            # Many lines end in one place, so each is also named at a place of its own.
            if trace.letter and len(columns) > 1 and _FEW_LINES < len(traces) < self._width / 4:
                at = columns[0] + (columns[-1] - columns[0]) * (place + 1) // (len(traces) + 1)
                self._paint_letter(trace, int(at), float(np.interp(at, columns, heights)))

    def mark(self, column: int, value: float | None, symbol: str, style: str) -> None:
        self._put(column, 1.0 if value is None else self._scale.height(value), symbol, style)

    def lines(self, cursor: int | None) -> list[Line]:
        """Returns the plot as styled lines, with the cursor in the given column."""
        if cursor is not None:
            names, column = list(self._style_ids), cursor // 2
            for row in range(self._height):
                if self._codes[row, column] == ord(" "):
                    self._codes[row, column] = ord("┊")
                self._styles[row, column] = self._style(
                    f"{names[self._styles[row, column]]} selected"
                )
        names, text = list(self._style_ids), self._codes.tobytes().decode("utf-32-le")
        begins = np.ones(self._styles.shape, bool)
        begins[:, 1:] = self._styles[:, 1:] != self._styles[:, :-1]
        spans = pairwise([*np.flatnonzero(begins).tolist(), len(text)])
        lines: list[Line] = [[] for _ in range(self._height)]
        for (start, end), style in zip(spans, self._styles[begins].tolist(), strict=True):
            lines[start // self._width].append((text[start:end], names[style]))
        return lines

    def _is_sparse(self, trace: Trace) -> bool:
        """Whether a trace has so few points that each is drawn as a bullet."""
        count = int(trace.buckets.counts.sum())
        return count <= self._width // 2 and (
            trace.evaluation or count <= max(self._width // 4, 32)
        )

    def _outline_of(self, trace: Trace) -> _Outline:
        buckets = trace.buckets
        known = ~np.isnan(buckets.means)
        values = np.array((buckets.means, buckets.lows, buckets.highs)).compress(known, 1)
        columns, (heights, lows, highs) = buckets.columns[known], self._scale.heights(values)
        if not trace.evaluation and not self._is_sparse(trace):
            heights = smooth(columns, heights, buckets.counts[known], self._smoothing)
        return _Outline(
            trace, columns, heights, np.minimum(lows, heights), np.maximum(highs, heights)
        )

    def _paint_band(self, outline: _Outline, overlaid: bool) -> None:
        """Paints the range of the raw values around a line, or the range of a group's members."""
        trace, columns, heights, lows, highs = outline
        reach = np.maximum(highs - heights, heights - lows)
        is_spike = reach > max(
            _STICKS_OUT, 3 * np.sort(reach)[len(reach) // 2] if len(reach) else 0
        )
        if trace.is_group and len(columns):
            across = np.arange(columns[0], columns[-1] + 1)
            bottom = self._dots(np.interp(across, columns, lows))
            top = self._dots(np.interp(across, columns, highs))
            band = raster.band(across, bottom, top, self._width, self._height)
            self._paint(band, f"{trace.colour}-band")
            return
        for chosen, style in (
            (~is_spike & (not overlaid), f"{trace.colour}-band"),
            (is_spike, trace.colour),
        ):
            if chosen.any():
                dots = self._dots(lows[chosen]), self._dots(highs[chosen])
                self._paint(raster.band(columns[chosen], *dots, self._width, self._height), style)

    def _paint_lines(self, lines: Sequence[raster.Dots], styles: Sequence[str]) -> None:
        if len(lines) > _FEW_LINES:
            grid, owners = raster.crowd(lines, self._width, self._height)
            self._paint(grid, "")
            self._styles[grid > 0] = np.array([*map(self._style, styles)])[owners[grid > 0]]
            return
        for dots, style in zip(lines, styles, strict=True):
            self._paint(self._raster(*dots, self._width, self._height), style)

    def _line_of(self, outline: _Outline) -> raster.Dots:
        trace, columns, heights, *_ = outline
        for column, value in trace.exits:
            if math.isfinite(value):
                at = len(columns) if column else 0
                columns = np.insert(columns, at, column)
                heights = np.insert(heights, at, self._scale.height(value))
        return columns, self._dots(heights), self._breaks(trace, columns)

    def _breaks(self, trace: Trace, columns: Ints) -> Flags:
        """Flags the points that follow a NaN or a long gap, and so are not joined to the last."""
        breaks = np.zeros(len(columns), bool)
        nan_columns = trace.buckets.columns[np.isnan(trace.buckets.means)]
        if len(nan_columns):
            breaks[1:] = np.diff(nan_columns.searchsorted(columns)) > 0
        if len(columns) > 8:
            strides = columns[1:] - columns[:-1]
            breaks[1:] |= strides > _GAP * np.sort(strides)[len(strides) * 3 // 4]
        return breaks

    def _paint_markers(
        self, trace: Trace, columns: Ints, heights: Floats, is_crowded: bool
    ) -> None:
        """Marks single points, values beyond the scale, and values that are not finite."""
        buckets, scale = trace.buckets, self._scale
        if self._is_sparse(trace) and not is_crowded:
            for column, height in zip(columns.tolist(), heights.tolist(), strict=True):
                self._put(column, height, "•", trace.colour)
        for flags, height, symbol, style in (
            (buckets.highs > scale.high, 1.0, "▲", trace.colour),
            (buckets.lows < scale.low, 0.0, "▼", trace.colour),
            (buckets.not_finite > 0, 1.0, "×", "critical bold"),
        ):
            for column in buckets.columns[flags].tolist():
                self._put(column, height, symbol, style)

    def _paint_letter(self, trace: Trace, column: int, height: float) -> None:
        """Puts a trace's letter at a point, or to the left of any letters already there."""
        row = self._codes[self._row(height)]
        while column > 1 and ord(" ") < row[column // 2] < 128:
            column -= 2
        self._put(column, height, trace.letter, f"{trace.colour} bold")

    def _row(self, height: float) -> int:
        return self._height - 1 - round(height * (4 * self._height - 1)) // 4

    def _dots(self, heights: Floats) -> Ints:
        return np.rint(heights * (4 * self._height - 1)).astype(np.int64)

    def _style(self, name: str) -> int:
        return self._style_ids.setdefault(name, len(self._style_ids))

    def _paint(self, grid: raster.Grid, style: str) -> None:
        inked = grid > 0
        self._codes[inked] = grid[inked].astype(np.uint32) + raster.BRAILLE
        self._styles[inked] = self._style(style)

    def _put(self, column: int, height: float, symbol: str, style: str) -> None:
        row = self._row(height)
        self._codes[row, column // 2] = ord(symbol)
        self._styles[row, column // 2] = self._style(style)
