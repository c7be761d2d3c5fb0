"""The reward has lost most of what it had reached."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.detector import Detector, Episode, Findings, Running, Window
from trainwatch._alerts.noise import deviation
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sign


class _Widths(NamedTuple):
    # A mean of so many records must fall by so many deviations of one.
    means: tuple[tuple[int, float], ...]
    opening: int
    lasting: int


# A noisy reward needs the wider mean. An evaluation is a mean already.
_OF_TRAINING, _OF_EVALUATION = _Widths(((8, 3.0), (32, 1.75)), 4, 4), _Widths(((1, 3.0),), 1, 2)
_NOISE, _LEAST_EVALUATIONS = 64, 4
# It has lost this share of its size, or this share of its gain and a little of its size.
_OF_SIZE, _OF_GAIN, _LEAST_OF_SIZE = 0.5, 0.8, 0.2
# Of the fall: where it is said to have begun, and where it is over.
_BEGUN, _OVER = 0.33, 0.5


class _Collapse(Detector):
    def __init__(self, widths: _Widths) -> None:
        super().__init__()
        self._widths, self._peaks = widths, [Running(np.fmax) for _ in widths.means]
        self._opening: list[float] = []

    def examine(self, window: Window) -> Findings:
        x, (means, opening, lasting) = rolling.finite(window.values), self._widths
        new = x[window.new :]
        self._opening += new[new == new][: opening - len(self._opening)].tolist()
        start, noise = sum(self._opening) / opening, deviation(x, _NOISE)
        # The fall itself is no noise, and would be most of it among few records.
        noise = rolling.before(noise, lasting)
        begins, levels, peaks = np.zeros(len(x), bool), [], []
        for (width, deviations), highest in zip(means, self._peaks, strict=True):
            level = np.where(window.positions + 1 >= width, rolling.mean(x, width), np.nan)
            peak = highest.before_each(window, level)
            size, gain = np.abs(peak), peak - start
            by_gain = np.maximum(_OF_GAIN * gain, _LEAST_OF_SIZE * size)
            by_gain = np.where(gain > _LEAST_OF_SIZE * size, by_gain, np.inf)
            needed = np.minimum(_OF_SIZE * np.maximum(size, gain), by_gain)
            fall = peak - rolling.highest(level, lasting)
            begins |= fall > np.maximum(needed, deviations * noise)
            levels.append(level)
            peaks.append(peak)
        begins &= window.positions >= _LEAST_EVALUATIONS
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
    partial(_Collapse, _OF_TRAINING),
    "warning",
    "{name} fell from about {peak} to {now} after step {began}.",
    "Resume from before it at a lower rate, and read completions from either side of the fall.",
)
_OF_EVALUATED = _COLLAPSE._replace(finder=partial(_Collapse, _OF_EVALUATION))


def check(context: RuleContext) -> list[Finding]:
    roles = context.run.roles
    trained = list(context.watch(context.of_policy(roles.reward), _COLLAPSE))
    evaluated = context.watch(
        context.of_policy(roles.eval_reward),
        _OF_EVALUATED,
        unless=lambda seen: any(f.raised_step <= seen.raised.step <= f.through for f in trained),
    )
    return [*trained, *evaluated]


RULE = Rule("reward_collapse", check, failure="reward collapse")
