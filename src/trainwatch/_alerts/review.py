"""Finds slow trouble, by looking back over a whole series each time it has grown by a share."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from trainwatch._alerts.detector import Episode, EpisodeFinder
from trainwatch._model.series import END_OF_STEPS, Flags, Floats, Ints, Series

_SAMPLES = 64
_PARTS = 20
_GROWTH = 1.1
# Trouble that hovers about its limit is one episode, until the series has grown so much without it.
_CALM_GROWTH = 1.2
_SCHEDULES_KEPT = 64


class History(NamedTuple):
    """A series as it was at one look. Places in it are shares of its length."""

    steps: Ints
    values: Floats

    def place(self, share: float) -> int:
        return min(int(len(self.values) * share), len(self.values) - 1)

    def sample(self, start: float, end: float = 1, most: int = _SAMPLES) -> list[float]:
        """Finite values, evenly spread, so that a look costs the same at any length."""
        return list(filter(math.isfinite, self._spread(start, end, most).tolist()))

    def mean(self, start: float, end: float, most: int) -> float:
        """Of such a sample. NaN if nothing is finite there."""
        values = self._spread(start, end, most)
        if not math.isfinite(total := float(np.add.reduce(values))):
            values = values[np.isfinite(values)]
            total = float(values.sum())
        return total / len(values) if len(values) else math.nan

    def _spread(self, start: float, end: float, most: int) -> Floats:
        first = self.place(start)
        last = max(int(len(self.values) * end), first + 1)
        return self.values[first : last : max((last - first) // most, 1)]

    def level(self, start: float, end: float = 1) -> float:
        """A median, which spikes do not move. NaN if nothing is finite there."""
        return statistics.median(self.sample(start, end) or [math.nan])

    def latest(self, count: int) -> float:
        return self.level(max(1 - count / len(self.values), 0))

    def since_passing(self, limit: float, rising: bool = True) -> int:
        """From where on it has stayed beyond this, to within a twentieth of its length."""
        shares = [part / _PARTS for part in range(_PARTS)]
        while shares and (self.level(shares[-1], shares[-1] + 1 / _PARTS) > limit) == rising:
            shares.pop()
        return self.place(len(shares) / _PARTS)


class Suspicion(NamedTuple):
    began: int
    # Only `now` is brought up to date while the episode lasts.
    facts: dict[str, float]


class Review(EpisodeFinder):
    """Its looks fall at fixed lengths, so a run gives the same episodes however it was batched."""

    def __init__(
        self,
        judge: Callable[[History], Suspicion | None],
        first_look: int,
        growth: float = _GROWTH,
        is_ruled_out: Callable[[History], bool] = lambda history: False,
        may_end_with: Callable[[Floats], Flags] | None = None,
    ) -> None:
        """`may_end_with` tells the values that a suspect history can end on, to spare looks."""
        super().__init__()
        self._judge, self._due, self._growth = judge, first_look, growth
        self._is_ruled_out, self._may_end_with = is_ruled_out, may_end_with
        self._episodes: list[Episode] = []
        self._last_suspected = 0

    def episodes(self, series: Series) -> list[Episode]:
        self.lineage, self._seen = series.lineage, len(series)
        for count in self._looks_due(series):
            history, is_open = History(series.steps[:count], series.values[:count]), self._is_open
            if not is_open and self._is_ruled_out(history):
                self._due = END_OF_STEPS
                break
            suspicion = self._judge(history)
            if suspicion:
                self._last_suspected = count
                if not is_open:
                    self._episodes.append(
                        Episode(suspicion.began, count - 1, facts=suspicion.facts)
                    )
                elif "now" in suspicion.facts:
                    self._episodes[-1].facts["now"] = suspicion.facts["now"]
            elif is_open and count >= _CALM_GROWTH * self._last_suspected:
                self._episodes[-1].ended = count - 1
        return self._episodes

    @property
    def _is_open(self) -> bool:
        return bool(self._episodes) and self._episodes[-1].active

    def _looks_due(self, series: Series) -> Sequence[int]:
        first = self._due
        if first > self._seen:
            return ()
        looks, self._due = _schedule(first, self._growth, self._seen)
        may_end_with = None if self._is_open else self._may_end_with
        return () if may_end_with and not may_end_with(series.values[first - 1 :]).any() else looks


@lru_cache(maxsize=_SCHEDULES_KEPT)
def _schedule(due: int, growth: float, length: int) -> tuple[Sequence[int], int]:
    """The looks up to this length, and the one after. The runs of a sweep share theirs."""
    looks = []
    while due <= length:
        looks.append(due)
        due = max(int(due * growth), due + 1)
    return looks, due
