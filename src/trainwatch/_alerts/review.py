"""Finds slow trouble, by looking back over a whole series each time it has grown by a share."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable
from typing import NamedTuple

from trainwatch._alerts.detector import Episode, EpisodeFinder
from trainwatch._model.series import END_OF_STEPS, Floats, Ints, Series

_SAMPLES = 64
_PARTS = 20
_GROWTH = 1.1
# Trouble that hovers about its limit is one episode, until the series has grown so much without it.
_CALM_GROWTH = 1.2


class History(NamedTuple):
    """A series as it was at one look. Places in it are shares of its length."""

    steps: Ints
    values: Floats

    def place(self, share: float) -> int:
        return min(int(len(self.values) * share), len(self.values) - 1)

    def sample(self, start: float, end: float = 1, most: int = _SAMPLES) -> list[float]:
        """Finite values, evenly spread, so that a look costs the same at any length."""
        first = self.place(start)
        last = max(int(len(self.values) * end), first + 1)
        values = self.values[first : last : max((last - first) // most, 1)].tolist()
        return list(filter(math.isfinite, values))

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
    ) -> None:
        super().__init__()
        self._judge, self._due, self._growth = judge, first_look, growth
        self._is_ruled_out = is_ruled_out
        self._episodes: list[Episode] = []
        self._last_suspected = 0

    def episodes(self, series: Series) -> list[Episode]:
        self.lineage, self._seen = series.lineage, len(series)
        while (count := self._due) <= len(series):
            self._due = max(int(count * self._growth), count + 1)
            history = History(series.steps[:count], series.values[:count])
            is_open = bool(self._episodes) and self._episodes[-1].active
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
