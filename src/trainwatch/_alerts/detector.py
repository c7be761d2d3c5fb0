"""Follows one series and finds its episodes, looking only at new points and a few before them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._model.series import Flags, Floats, Ints, Series

_BATCH = 32_768
# The end of an episode is sought this far ahead, and then ever further.
_FIRST_REACH, _REACH_GROWTH = 64, 4
_OPENING = 3
# Of the grave and of the slight, each. The oldest give way.
MAX_EPISODES = 200
_RAISED = attrgetter("raised")


@dataclass
class Episode:
    """Positions are indexes into the series."""

    began: int
    raised: int
    grave: bool = True
    facts: dict[str, float] = field(default_factory=dict)
    ended: int | None = None

    @property
    def active(self) -> bool:
        return self.ended is None


class Window(NamedTuple):
    """Points from `offset` on. Those before position `new` of it have been seen already."""

    steps: Ints
    values: Floats
    offset: int
    new: int

    @property
    def positions(self) -> Ints:
        """Each point's index in the series."""
        return np.arange(self.offset, self.offset + len(self.values))


class Findings(NamedTuple):
    """Positions are indexes into the window."""

    begins: Flags
    episode_at: Callable[[int], Episode]
    is_over: Callable[[Episode, slice], Flags]


class EpisodeFinder(ABC):
    """Carries on from where it was, for as long as a series keeps its lineage."""

    def __init__(self) -> None:
        self.lineage: object = None
        self._seen = 0

    def continues(self, series: Series) -> bool:
        return series.lineage == self.lineage and len(series) >= self._seen

    @abstractmethod
    def episodes(self, series: Series) -> list[Episode]: ...


class Detector(EpisodeFinder):
    lookback = 160

    def __init__(self) -> None:
        super().__init__()
        self._open: Episode | None = None
        # The latest of the mild, and of the grave.
        self._kept: tuple[list[Episode], list[Episode]] = [], []

    @abstractmethod
    def examine(self, window: Window) -> Findings | None:
        """None if nothing begins or ends here."""

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def episodes(self, series: Series) -> list[Episode]:
        self.lineage = series.lineage
        length = len(series)
        while self._seen < length:
            start, end = max(self._seen - self.lookback, 0), min(self._seen + _BATCH, length)
            window = Window(
                series.steps[start:end], series.values[start:end], start, self._seen - start
            )
            if findings := self.examine(window):
                self._follow(window, findings)
            self._seen = end
        return sorted(self._kept[False] + self._kept[True], key=_RAISED)

    def _follow(self, window: Window, findings: Findings) -> None:
        begins, position, reach = np.flatnonzero(findings.begins), window.new, _FIRST_REACH
        while position < len(window.values):
            if self._open is None:
                following = begins.searchsorted(position)
                if following == len(begins):
                    return
                position, reach = int(begins[following]) + 1, _FIRST_REACH
                self._open = findings.episode_at(position - 1)
                kept = self._kept[bool(self._open.grave)]
                kept.append(self._open)
                del kept[:-MAX_EPISODES]
                continue
            over = findings.is_over(self._open, slice(position, position + reach))
            if over.any():
                position += int(over.argmax())
                self._open.ended, self._open = window.offset + position, None
            else:
                position, reach = position + reach, reach * _REACH_GROWTH


class Streak(Detector):
    """Begins at `length` flagged points in a row that span `steps`, and ends at `calm` without."""

    def __init__(
        self, test: Callable[[Floats], Flags], length: int = 1, calm: int = 1, steps: int = 0
    ) -> None:
        super().__init__()
        self._test, self._length, self._calm, self._steps = test, length, calm, steps
        self.lookback = max(length, calm, steps) + 1

    def examine(self, window: Window) -> Findings | None:
        flags = self._test(window.values)
        if not self.is_open and not np.count_nonzero(flags):
            return None
        positions = np.arange(len(flags))
        first = np.minimum(np.maximum.accumulate(np.where(flags, 0, positions + 1)), positions)
        begins = flags & (positions - first + 1 >= self._length)
        begins &= window.steps - window.steps[first] >= self._steps
        calm = rolling.in_a_row(~flags, self._calm)
        return Findings(
            begins,
            lambda at: Episode(window.offset + int(first[at]), window.offset + at),
            lambda _, part: calm[part],
        )


class Start:
    """The size of a curve at its start: the mean of its first few finite values."""

    def __init__(self) -> None:
        self._first: list[float] = []

    def of(self, window: Window) -> float:
        if missing := _OPENING - len(self._first):
            new = window.values[window.new :]
            self._first += map(float, islice(filter(math.isfinite, new), missing))
        return sum(map(abs, self._first)) / _OPENING if len(self._first) == _OPENING else np.nan


class Running:
    """The least value, the greatest or the sum so far, at each point of a window."""

    def __init__(self, combine: np.ufunc, initial: float = np.nan) -> None:
        self._combine, self._held = combine, initial

    def take(self, values: Floats) -> None:
        """New points, where no result is wanted."""
        self._held = self._combine.reduce(values, initial=self._held)

    def before_each(self, window: Window, values: Floats) -> Floats:
        """Not counting the point itself. Only the window's new points have a result."""
        so_far, new = np.empty(len(values) + 1), window.new
        so_far[:new], so_far[new], so_far[new + 1 :] = np.nan, self._held, values[new:]
        self._held = self._combine.accumulate(so_far[new:], out=so_far[new:])[-1]
        return so_far[:-1]
