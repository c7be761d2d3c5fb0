"""The reward has lost most of what it had reached."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.detector import Detector, Episode, Findings, Running, Window
from trainwatch._alerts.noise import deviation
from trainwatch._alerts.rule import (
    Finding,
    Rule,
    RuleContext,
    Sign,
)

# A mean of so many records must fall by so many deviations of one. A noisy reward needs the wider.
_MEANS = ((8, 3.0), (32, 1.75))
_OPENING, _LASTING, _NOISE = 4, 4, 64
# It has lost this share of its size, or this share of its gain and a little of its size.
_OF_SIZE, _OF_GAIN, _LEAST_OF_SIZE = 0.5, 0.8, 0.2
# Of the fall: where it is said to have begun, and where it is over.
_BEGUN, _OVER = 0.33, 0.5


class _Collapse(Detector):
    def __init__(self) -> None:
        super().__init__()
        self._peaks = [Running(np.fmax) for _ in _MEANS]
        self._opening: list[float] = []

    def examine(self, window: Window) -> Findings:
        x = rolling.finite(window.values)
        new = x[window.new :]
        self._opening += new[new == new][: _OPENING - len(self._opening)].tolist()
        start, noise = sum(self._opening) / _OPENING, deviation(x, _NOISE)
        begins, levels, peaks = np.zeros(len(x), bool), [], []
        for (width, deviations), highest in zip(_MEANS, self._peaks, strict=True):
            level = np.where(window.positions + 1 >= width, rolling.mean(x, width), np.nan)
            peak = highest.before_each(window, level)
            size, gain = np.abs(peak), peak - start
            by_gain = np.maximum(_OF_GAIN * gain, _LEAST_OF_SIZE * size)
            by_gain = np.where(gain > _LEAST_OF_SIZE * size, by_gain, np.inf)
            needed = np.minimum(_OF_SIZE * np.maximum(size, gain), by_gain)
            fall = peak - rolling.highest(level, _LASTING)
            begins |= fall > np.maximum(needed, deviations * noise)
            levels.append(level)
            peaks.append(peak)
        (level, *_), (peak, *_) = levels, peaks

        def episode_at(at: int) -> Episode:
            fall, first = peak[at] - level[at], max(at - self.lookback, 0)
            high = np.flatnonzero(x[first:at] >= peak[at] - _BEGUN * fall)
            began = first + (int(high[-1]) + 1 if len(high) else 0)
            facts = {"peak": peak[at], "now": level[at], "back": peak[at] - _OVER * fall}
            return Episode(window.offset + began, window.offset + at, True, facts)

        return Findings(
            begins, episode_at, lambda e, part: (level[part] > e.facts["back"]) & ~begins[part]
        )


_COLLAPSE = Sign(
    _Collapse,
    "warning",
    "{name} fell from about {peak} to {now} after step {began}.",
    "Resume from before it at a lower rate, and read completions from either side of the fall.",
)


def check(context: RuleContext) -> Iterator[Finding]:
    return context.watch(context.of_policy(context.run.roles.reward), _COLLAPSE)


RULE = Rule("reward_collapse", check, failure="reward collapse")
