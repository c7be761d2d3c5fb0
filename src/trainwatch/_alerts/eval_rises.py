"""Finds where an evaluation loss has risen above its best, and what training loss did meanwhile."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.detector import Detector, Episode, Findings, Running, Window
from trainwatch._alerts.rule import RuleContext, mean_until
from trainwatch._model.series import Flags, Floats, Series


class Size(NamedTuple):
    """How far above its best, for how many evaluations in a row."""

    fraction: float
    length: int


NOTICEABLE, SUSTAINED, LARGE = Size(0.05, 1), Size(0.10, 3), Size(0.25, 2)
# With fewer evaluations than this, each one has to be taken at its word: unless the run is short
# of this share of its steps, so that many more will come.
_FEW, _FAR_ENOUGH = 8, 0.25
# Few evaluations understate their noise, by about this many over their number. A warning allows
# for that.
_DOUBT = 6
# A mean of so many must rise by so many times the noise, in a curve of up to so many points.
_MEANS = ((4, 9, 24), (8, 7, 48), (16, 5.5, 96), (32, 4, np.inf))
_WIDTH_FOR_WHOLE_MARGIN = 8
# The noise is a mean over so many evaluations. A rise must exceed so many times that, and at the
# last number it is plain to see.
_NOISE_WIDTH, _LEAST_NOISES, _PLAIN_NOISES = 64, 6, 24
# A curve is quiet while its noise is this small a share of the margin.
_QUIET = 1 / 16
# Near zero any wobble is a large fraction, so the best counts as at least this share of the first.
_LEAST_BEST = 0.05
# Training loss has risen if it is up by this share, and by so many times its jitter.
_NOT_FITTING, _JITTERS = 0.02, 4
_JITTER_RECORDS, _WIDEST_MEAN = 16, 256
# Below this share of its first value, a loss only jitters.
_VANISHED = 0.02


class _Rise(Detector):
    lookback = 72

    def __init__(self, size: Size, max_steps: int | None) -> None:
        super().__init__()
        self._trusted_from = _FAR_ENOUGH * (max_steps or 0)
        self._fraction, self._length = size
        self._first: float | None = None
        self._best, self._best_at = Running(np.fmin), Running(np.fmax)
        self._best_means = [Running(np.fmin) for _ in _MEANS]

    def examine(self, window: Window) -> Findings:
        x = rolling.finite(window.values)
        if self._first is None and (x == x).any():
            self._first = abs(float(x[x == x][0]))
        best = self._best.before_each(window, x)
        improves = (x == x) & ~(x >= best)
        positions = window.positions
        best_at = self._best_at.before_each(window, np.where(improves, positions, np.nan))
        floor = rolling.latest(x, self._length).min(axis=0)
        # A curve that jumps about has a lucky best. Its falls from peaks show by how much.
        falls = np.maximum(rolling.before(x) - x, 0.0)
        peaked = rolling.before(x, 2) < rolling.before(x)
        noise = rolling.mean(
            np.where(peaked, falls, np.where(falls == falls, 0.0, np.nan)), _NOISE_WIDTH
        )
        noise *= 1 + (self._length > 1) * _DOUBT / (positions + 1)
        margin = self._fraction * np.maximum(np.abs(best), _LEAST_BEST * (self._first or 0.0))
        over = x < best + margin / 2
        begins = (floor - best > np.fmax(margin, _LEAST_NOISES * noise)) & ~over
        few = (positions < _FEW) & ((self._length == 1) | ~(noise > _QUIET * margin))
        is_far_enough = (window.steps >= self._trusted_from) | (self._length == 1)
        begins &= is_far_enough | (positions >= _FEW)
        plain = floor - best > _PLAIN_NOISES * noise
        begins &= few | self._risen_as_a_whole(window, x, margin, noise, plain)
        return Findings(
            begins,
            lambda at: Episode(int(best_at[at]), window.offset + at),
            lambda _, part: over[part],
        )

    def _risen_as_a_whole(
        self, window: Window, x: Floats, margin: Floats, noise: Floats, plain: Flags
    ) -> Flags:
        """Not only above its luckiest point. The more evaluations, the more luck to average out."""
        counts = window.positions
        risen = np.zeros(len(x), bool)
        for (width, noises, up_to), best in zip(_MEANS, self._best_means, strict=True):
            level = np.where(counts + 1 >= width, rolling.mean(x, width), np.nan)
            needed = np.fmax(margin * min(width / _WIDTH_FOR_WHOLE_MARGIN, 1), noises * noise)
            above = level - best.before_each(window, level) > needed
            risen |= above & (plain | (counts < up_to))
        return risen


def rises(context: RuleContext, evaluated: Series, size: Size) -> list[Episode]:
    """Each begins at the best point before it."""
    return [
        seen.episode for seen in context.sightings(evaluated, _Rise, size, context.run.max_steps)
    ]


def training_rose(loss: Series | None, since: int, until: int) -> bool:
    """If it has, the trouble is not overfitting."""
    if loss is None or not (start := loss.count_before(since + 1)):
        return False
    count = min(max((loss.count_before(until + 1) - start) // 2, 1), _WIDEST_MEAN)
    then, now = (mean_until(loss, step, count) for step in (since, until))
    if now < _VANISHED * loss.first.value or not then:
        return False
    ups = [
        max(b - a, 0.0)
        for a, b in pairwise(loss.values[max(start - _JITTER_RECORDS - 1, 0) : start].tolist())
    ]
    jitter = _JITTERS * sum(ups) / max(len(ups), 1) / math.sqrt(count)
    return not now - then < max(_NOT_FITTING * abs(then), jitter)
