"""How fast a run goes, and how long a silence is normal for it. From real clocks only."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainwatch._model.checkpoint import Checkpoint
from trainwatch._model.series import Series

LEAST_PATIENCE = 300.0
_RATE_SECONDS = 600.0
_RATE_POINTS = 20
_RHYTHM_POINTS = 5000
_FINEST_TICK = 1e-9
# Checkpoints written closer together than this were copied, not trained.
_COPIED_WITHIN = 1.0


class Rhythm(NamedTuple):
    steps_per_second: float | None = None
    typical_gap: float | None = None
    longest_gap: float | None = None

    def patience(self, checkpoints_only: bool) -> float | None:
        if self.typical_gap is None or self.longest_gap is None:
            return None
        usual = (3 if checkpoints_only else 10) * self.typical_gap
        return max(usual, 3 * self.longest_gap, LEAST_PATIENCE)


def rhythm_of(clock: Series | None, launch_step: int) -> Rhythm:
    """Of the latest launch, since the time between launches is no part of it."""
    if clock is None:
        return Rhythm()
    start = max(clock.count_before(launch_step), len(clock) - _RHYTHM_POINTS)
    steps, times = clock.steps[start:], clock.values[start:]
    if len(steps) < 2 or not times[-1] > times[0] + _FINEST_TICK:
        return Rhythm()
    recent = min(int(times.searchsorted(times[-1] - _RATE_SECONDS)), len(times) - _RATE_POINTS)
    recent = recent if recent > 0 and times[-1] > times[recent] + _FINEST_TICK else 0
    rate = (steps[-1] - steps[recent]) / (times[-1] - times[recent])
    gaps = np.diff(times)
    typical = np.partition(gaps, len(gaps) // 2)[len(gaps) // 2]
    return Rhythm(float(rate), float(typical), float(gaps.max()))


def clock_of_checkpoints(checkpoints: Sequence[Checkpoint]) -> Series | None:
    saves = {c.step: c.modified for c in checkpoints if c.modified and not (c.is_torn or c.stale)}
    return clock_of(sorted(saves.items()), _COPIED_WITHIN)


def clock_of(points: Sequence[tuple[int, float]], least_gap: float = 0.0) -> Series | None:
    steps, times = np.array([p[0] for p in points], np.int64), np.array([p[1] for p in points])
    sound = len(points) > 1 and (np.diff(times) > least_gap).all()
    return Series("clock", steps, times) if sound else None
