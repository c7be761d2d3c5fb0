"""Merges a run's logs into one set of series. The most exact log wins, and others fill in."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

from trainwatch._model.column import Column
from trainwatch._model.curves import CLOCK
from trainwatch._model.metrics import Kind, is_evaluation, kind
from trainwatch._model.series import END_OF_STEPS, NO_STEP, Series
from trainwatch._runs.launches import LogSlice
from trainwatch._runs.matching.values import is_value_of

# A job writes only a few logs at once. Any further ones are of other launches.
_MOST_COMPARED = 8
# Two steps may mean one evaluation if they are less than this share of an interval apart.
_NEAR = 0.1


class _Stretch(NamedTuple):
    """The points of a series from the index `start` up to `end`."""

    series: Series
    start: int
    end: int

    @property
    def origin(self) -> tuple[object, int]:
        return self.series.lineage, self.start


class Merger:
    """Merges the series of one run, and only appends when the logs have merely grown.

    Each log in turn supplies the ranges of steps that those before it left open. Say a trainer's
    state is exact but is written only at checkpoints, while its console is rounded but up to date:

        state     10  20  30
        console   10  20  30  40  50
        merged    10  20  30 from the state, and 40  50 from the console

    When the console gains step 60, that point is appended and the series keeps its lineage. When
    the state catches up, points that were already shown change, so the series gets a new lineage.
    """

    def __init__(self) -> None:
        # For each merged series: the (lineage, start, end) of its stretches, and their points.
        self._held: dict[str, tuple[list[tuple[object, int, int]], Column]] = {}

    def series(self, parts: Sequence[LogSlice]) -> dict[str, Series]:
        """Returns the merged series by name. `parts` are in order of precedence."""
        placed = [part for part in parts if part.log.series and not part.log.positional]
        parts = placed or _counted_alike([part for part in parts if part.log.series])
        names = dict.fromkeys(name for part in parts for name in part.log.series)
        self._held = {n: held for n, held in self._held.items() if n in names or n == CLOCK}
        has_ranks = any(part.place and part.place.rank for part in parts)
        in_order = _worst_rank_first if has_ranks else _fullest_first
        merged = ((name, self._merge(name, in_order(name, parts))) for name in names)
        return {name: series for name, series in merged if series}

    def clock(self, parts: Sequence[LogSlice]) -> Series | None:
        """Returns the run's clock. Only times of day can be joined across logs."""
        timed = [part for part in parts if part.log.curves.clock and part.cut != NO_STEP]
        walls = [part for part in timed if part.log.launch.last_wall_time is not None]
        if any(part.current for part in walls):
            return self._merge(CLOCK, walls)
        timed.sort(key=lambda part: (not part.current, -_last_timed_step(part)))
        return self._merge(CLOCK, timed[:1])

    def _merge(self, name: str, parts: Sequence[LogSlice]) -> Series | None:
        if len(parts) == 1 and parts[0].cut == END_OF_STEPS:
            self._held.pop(name, None)
            return _curve(parts[0], name) or None
        stretches = _stretches((_curve(part, name), part.cut) for part in parts)
        if not stretches:
            return None
        if is_evaluation(name):
            stretches = _without_repeats(stretches)
        first = stretches[0]
        if len(stretches) == 1 and first.end - first.start == len(first.series):
            self._held.pop(name, None)
            return first.series
        layout = [(*stretch.origin, stretch.end) for stretch in stretches]
        before, column = self._held.get(name) or ([], Column(name))
        grown = before[:-1] == layout[:-1] and before and before[-1][:2] == layout[-1][:2]
        if grown and before[-1][2] <= layout[-1][2]:
            stretches = [stretches[-1]._replace(start=before[-1][2])]
        else:
            column = Column(name)
        for series, start, end in stretches:
            column.extend(series.steps[start:end], series.values[start:end])
        self._held[name] = (layout, column)
        return column.series()


def _counted_alike(parts: Sequence[LogSlice]) -> Sequence[LogSlice]:
    """Positions in two logs count the same thing only if each has other metrics of one writer."""
    kept = list(parts[:1])
    for part in parts[1:]:
        log, family = part.log, kept[0].log.traits.family
        is_other = all(one.log.series.keys().isdisjoint(log.series) for one in kept)
        if family and log.traits.family == family and is_other:
            kept.append(part)
    return kept


def _fullest_first(name: str, parts: Sequence[LogSlice]) -> Sequence[LogSlice]:
    """Of equally exact logs, one that has only some of another's points must not hide the rest.

    A job may print every tenth of the lines that it writes to its log file.
    """
    whole = [p for p in parts[:_MOST_COMPARED] if p.cut == END_OF_STEPS and name in p.log.series]
    if len(whole) < 2:
        return parts
    fullest = whole[0]
    for part in whole[1:]:
        is_as_exact = part.log.traits.precedence == fullest.log.traits.precedence
        if is_as_exact and _is_fuller(part.log.series[name], fullest.log.series[name]):
            fullest = part
    places = {id(whole[0]): fullest, id(fullest): whole[0]}
    return [places.get(id(part), part) for part in parts]


def _is_fuller(series: Series, other: Series) -> bool:
    """Whether a series has more points between the other's first step and its last."""
    return len(series.between(other.first.step, other.last.step)) > len(other)


def _worst_rank_first(name: str, parts: Sequence[LogSlice]) -> Sequence[LogSlice]:
    """A NaN in any one rank spoils the whole job, so a file that has one goes before the others."""

    def harm(part: LogSlice) -> tuple[bool, int]:
        series = part.log.series.get(name)
        if not (series and part.place and part.current):
            return False, 0
        return not math.isfinite(series.last.value), series.extremes.non_finite

    return sorted(parts, key=harm, reverse=True) if kind(name) <= Kind.GRAD_NORM else parts


def _curve(part: LogSlice, name: str) -> Series | None:
    return part.log.curves.clock if name == CLOCK else part.log.series.get(name)


def _last_timed_step(part: LogSlice) -> int:
    clock = part.log.curves.clock
    return clock.last.step if clock else NO_STEP


def _without_repeats(stretches: Sequence[_Stretch]) -> list[_Stretch]:
    """Drops an evaluation that two logs put a few steps apart, where one takes over from the other.

    One log may put it at an epoch's last record, and the other at that epoch's last step.
    """
    kept = list(stretches[:1])
    for stretch in stretches[1:]:
        earlier, start, end = kept[-1]
        last, new = earlier.point(end - 1), stretch.series.point(stretch.start)
        interval = last.step - earlier.point(max(end - 2, start)).step
        is_near = new.step - last.step < _NEAR * interval
        is_repeat = is_near and is_value_of(stretch.series, new.value, last.value)
        if not is_repeat:
            kept.append(stretch)
        elif stretch.start + 1 < stretch.end:
            kept.append(stretch._replace(start=stretch.start + 1))
    return kept


def _stretches(offers: Iterable[tuple[Series | None, int]]) -> list[_Stretch]:
    """Lets each series in turn fill, up to its cut, the ranges of steps that are still open."""
    taken, open_ranges = [], [(NO_STEP, END_OF_STEPS)]
    for series, cut in offers:
        if series is None:
            continue
        # Only the open ranges that the series reaches into are looked at.
        first = bisect_right(open_ranges, series.first.step, key=itemgetter(1))
        last = bisect_right(open_ranges, series.last.step, key=itemgetter(0))
        left = []
        for low, high in open_ranges[first:last]:
            start, end = series.count_before(low), series.count_before(min(high, cut))
            if end > start:
                taken.append(_Stretch(series, start, end))
                left += [(low, series.point(start).step), (series.point(end - 1).step + 1, high)]
            else:
                left.append((low, high))
        open_ranges[first:last] = [(low, high) for low, high in left if low < high]
    return sorted(taken, key=lambda stretch: stretch.series.steps[stretch.start])
