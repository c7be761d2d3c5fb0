"""A loss or a gradient norm far outside its own recent range."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.detector import Detector, Episode, Findings, Running, Start, Window
from trainwatch._alerts.rule import Finding, Rule, RuleContext, finding
from trainwatch._model.run import Severity
from trainwatch._model.series import Flags, Floats, Series
from trainwatch._text.formatting import number

# After this many records it is a new level, which is for `divergence` to judge.
_LONGEST = 32


def _findings(window: Window, begins: Flags, grave: Flags, level: Floats, top: Floats) -> Findings:
    x, positions = window.values, window.positions

    def episode_at(at: int) -> Episode:
        facts = {"level": level[at], "back": max(top[at], level[at] + (x[at] - level[at]) / 4)}
        return Episode(window.offset + at, window.offset + at, bool(grave[at]), facts)

    def is_over(episode: Episode, part: slice) -> Flags:
        over = (x[part] <= episode.facts["back"]) | (positions[part] > episode.raised + _LONGEST)
        return over if episode.grave else over | (grave[part] & begins[part])

    return Findings(begins, episode_at, is_over)


class _LossSpike(Detector):
    def __init__(self) -> None:
        super().__init__()
        self._start, self._ceiling = Start(), Running(np.fmax)

    def examine(self, window: Window) -> Findings:
        x, start = rolling.finite(window.values), self._start.of(window)
        past = rolling.before(x)
        known = rolling.count(past == past, 64)
        level, top = rolling.mean(past, 16), rolling.highest(past, 64)
        # A few noisy records say little about the range.
        steady = (known >= 16) | ((known >= 3) & (rolling.rises(past, 16) < 0.2 * np.abs(level)))
        outside = x - level > np.maximum(
            2 * (top - level), np.maximum(0.5 * np.abs(level), 0.1 * start)
        )
        huge = (x > 2 * start) & (x > 1.2 * top) & (x - level > 1.2 * (top - level))
        begins = steady & (outside | huge)
        # The highest that the loss has been in quiet times, which a spike must clear to alarm.
        quiet = rolling.count(begins, _LONGEST) == 0
        ceiling = self._ceiling.before_each(window, np.where(quiet, x, np.nan))
        grave = (x > 1.5 * start) & (x > 1.2 * ceiling) & (x - level > start)
        # In a smooth curve, a leap half the way back to the start is grave too.
        grave |= (
            (x - level > np.maximum(0.5 * start, 10 * (top - level)))
            & (x > 3 * level)
            & (known >= 16)
        )
        return _findings(window, begins, grave, level, top)


class _GradientSpike(Detector):
    lookback = 80

    def examine(self, window: Window) -> Findings:
        x = rolling.finite(window.values)
        past = rolling.before(x)
        level, top = rolling.mean(past, 16), rolling.highest(past, 64)
        begins = (x > 10 * level) & (x > 4 * top) & (rolling.count(past > 0, 16) >= 8)
        return _findings(window, begins, np.zeros(len(x), bool), level, top)


def _spikes(
    context: RuleContext, series: Series | None, detector: type[Detector], advice: str
) -> Iterator[Finding]:
    if series is None:
        return
    for episode in context.episodes(detector.__name__, series, detector):
        step, value = series.point(episode.raised)
        level = number(episode.facts["level"], 3)
        jump = f"{number(value, 3)} at step {step:,}, from about {level}"
        severity: Severity = "warning" if episode.grave else "info"
        yield finding(series, episode, severity, f"{series.name} jumped to {jump}.", advice)


_LOSS_ADVICE = (
    "Wait for it to recover. If it does not, resume from before it and skip those batches."
)
_NORM_ADVICE = "Clipping absorbs a lone spike. If the loss follows, lower the learning rate."
LOSS_RULE = Rule(
    "loss_spike",
    lambda c: _spikes(c, c.supervised_loss, _LossSpike, _LOSS_ADVICE),
    may_begin_failure=True,
)
GRADIENT_RULE = Rule("grad_spike", lambda c: _spikes(c, c.norm, _GradientSpike, _NORM_ADVICE))
