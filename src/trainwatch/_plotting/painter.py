"""Layers bands, lines and marks into the cells of a plot."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trainwatch._model.series import Flags, Floats, Ints
from trainwatch._plotting import raster
from trainwatch._plotting.buckets import Buckets
from trainwatch._plotting.scale import Scale
from trainwatch._plotting.smoothing import smooth
from trainwatch._text.spans import Line

# A stretch without points is a gap if it is this many times as long as is usual.
_GAP = 8
# Where a band sticks out this far it is a spike: drawn bright, and among several runs too.
_STICKS_OUT = 0.15
_FEW_LINES = 4


class Trace(NamedTuple):
    buckets: Buckets
    colour: str
    letter: str
    evaluation: bool
    # Columns at the chart's edge that the line passes through, with its value there.
    exits: list[tuple[int, float]]
    is_group: bool = False


class _Outline(NamedTuple):
    """A trace's finite buckets, in shares of the chart's height."""

    trace: Trace
    columns: Ints
    heights: Floats
    lows: Floats
    highs: Floats


class Painter:
    def __init__(
        self, width: int, height: int, scale: Scale | None, smoothing: str, is_growing: bool
    ) -> None:
        self._raster = raster.growing_line if is_growing else raster.line
        self._width, self._height, self._smoothing = width, height, smoothing
        self._scale = scale or Scale(0.0, 1.0, False)
        self._codes = np.full((height, width), ord(" "), np.uint32)
        self._styles = np.zeros((height, width), np.int64)
        self._names = {"": 0}

    def curves(self, traces: Sequence[Trace]) -> None:
        """The first is drawn on top."""
        traces = traces[::-1]
        overlaid = any(trace.letter for trace in traces)
        courses = [self._course_of(trace) for trace in traces]
        for course in courses:
            self._band(course, overlaid)
        self._lines([self._line_of(course) for course in courses], [t.colour for t in traces])
        for trace, columns, heights, *_ in courses:
            self._markers(
                trace, columns, heights, overlaid and len(traces) > 2 and len(columns) > 1
            )
        for place, (trace, columns, heights, *_) in enumerate(courses):
            if trace.letter and len(columns):
                self._letter(trace, int(columns[-1]), float(heights[-1]))
            # Many lines end in one place, so each is also named at a place of its own.
            if trace.letter and len(columns) > 1 and _FEW_LINES < len(traces) < self._width / 4:
                at = columns[0] + (columns[-1] - columns[0]) * (place + 1) // (len(traces) + 1)
                self._letter(trace, int(at), float(np.interp(at, columns, heights)))

    def mark(self, column: int, value: float | None, symbol: str, style: str) -> None:
        self._put(column, 1.0 if value is None else self._scale.height(value), symbol, style)

    def lines(self, cursor: int | None) -> list[Line]:
        if cursor is not None:
            names, column = list(self._names), cursor // 2
            for row in range(self._height):
                blank = self._codes[row, column] == ord(" ")
                self._codes[row, column] = ord("┊") if blank else self._codes[row, column]
                self._styles[row, column] = self._style(
                    f"{names[self._styles[row, column]]} selected"
                )
        names, text = list(self._names), self._codes.tobytes().decode("utf-32-le")
        begins = np.ones(self._styles.shape, bool)
        begins[:, 1:] = self._styles[:, 1:] != self._styles[:, :-1]
        spans = pairwise([*np.flatnonzero(begins).tolist(), len(text)])
        lines: list[Line] = [[] for _ in range(self._height)]
        for (start, end), style in zip(spans, self._styles[begins].tolist(), strict=True):
            lines[start // self._width].append((text[start:end], names[style]))
        return lines

    def _is_sparse(self, trace: Trace) -> bool:
        count = int(trace.buckets.counts.sum())
        return count <= self._width // 2 and (
            trace.evaluation or count <= max(self._width // 4, 32)
        )

    def _course_of(self, trace: Trace) -> _Outline:
        buckets = trace.buckets
        known = buckets.means == buckets.means
        values = np.array((buckets.means, buckets.lows, buckets.highs)).compress(known, 1)
        columns, (heights, lows, highs) = buckets.columns[known], self._scale.heights(values)
        if not trace.evaluation and not self._is_sparse(trace):
            heights = smooth(columns, heights, buckets.counts[known], self._smoothing)
        return _Outline(
            trace, columns, heights, np.minimum(lows, heights), np.maximum(highs, heights)
        )

    def _band(self, course: _Outline, overlaid: bool) -> None:
        trace, columns, heights, lows, highs = course
        reach = np.maximum(highs - heights, heights - lows)
        far = reach > max(_STICKS_OUT, 3 * np.sort(reach)[len(reach) // 2] if len(reach) else 0)
        if trace.is_group and len(columns):
            across = np.arange(columns[0], columns[-1] + 1)
            ends = (self._dots(np.interp(across, columns, side)) for side in (lows, highs))
            self._paint(
                raster.band(across, next(ends), next(ends), self._width, self._height),
                f"{trace.colour}-band",
            )
            return
        for chosen, style in ((~far & (not overlaid), f"{trace.colour}-band"), (far, trace.colour)):
            if chosen.any():
                dots = self._dots(lows[chosen]), self._dots(highs[chosen])
                self._paint(raster.band(columns[chosen], *dots, self._width, self._height), style)

    def _lines(self, lines: Sequence[raster.Dots], styles: Sequence[str]) -> None:
        if len(lines) > _FEW_LINES:
            grid, owners = raster.crowd(lines, self._width, self._height)
            self._paint(grid, "")
            self._styles[grid > 0] = np.array([*map(self._style, styles)])[owners[grid > 0]]
            return
        for dots, style in zip(lines, styles, strict=True):
            self._paint(self._raster(*dots, self._width, self._height), style)

    def _line_of(self, course: _Outline) -> raster.Dots:
        trace, columns, heights, *_ = course
        for column, value in trace.exits:
            if math.isfinite(value):
                at = len(columns) if column else 0
                columns, heights = (
                    np.insert(columns, at, column),
                    np.insert(heights, at, self._scale.height(value)),
                )
        return columns, self._dots(heights), self._breaks(trace, columns)

    def _breaks(self, trace: Trace, columns: Ints) -> Flags:
        breaks = np.zeros(len(columns), bool)
        voids = trace.buckets.columns[trace.buckets.means != trace.buckets.means]
        if len(voids):
            breaks[1:] = np.diff(voids.searchsorted(columns)) > 0
        if len(columns) > 8:
            strides = columns[1:] - columns[:-1]
            breaks[1:] |= strides > _GAP * np.sort(strides)[len(strides) * 3 // 4]
        return breaks

    def _markers(self, trace: Trace, columns: Ints, heights: Floats, is_crowded: bool) -> None:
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

    def _letter(self, trace: Trace, column: int, height: float) -> None:
        """At the end of the line, or beside the letters of those that end there too."""
        row = self._codes[self._row(height)]
        while column > 1 and ord(" ") < row[column // 2] < 128:
            column -= 2
        self._put(column, height, trace.letter, f"{trace.colour} bold")

    def _row(self, height: float) -> int:
        return self._height - 1 - round(height * (4 * self._height - 1)) // 4

    def _dots(self, heights: Floats) -> Ints:
        return np.rint(heights * (4 * self._height - 1)).astype(np.int64)

    def _style(self, name: str) -> int:
        return self._names.setdefault(name, len(self._names))

    def _paint(self, grid: raster.Grid, style: str) -> None:
        inked = grid > 0
        self._codes[inked] = grid[inked].astype(np.uint32) + raster.BRAILLE
        self._styles[inked] = self._style(style)

    def _put(self, column: int, height: float, symbol: str, style: str) -> None:
        row = self._row(height)
        self._codes[row, column // 2], self._styles[row, column // 2] = (
            ord(symbol),
            self._style(style),
        )
