"""A loss or a gradient norm far outside its own recent range."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.detector import Detector, Episode, Findings, Running, Start, Window
from trainwatch._alerts.noise import (
    UNSETTLED,
    UNSETTLED_LEVELS,
    Wandering,
    deviation,
    is_averaged,
    logs_window_means,
)
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sign
from trainwatch._model.series import Flags, Floats

# The level is the mean of so many records before, and the top the highest of so many.
_LEVEL, _TOP = 16, 64
# After this many records it is a new level, which is for `divergence` to judge.
_LONGEST = 32
# It is over when this share of its height is left.
_OVER = 0.25
# A few records tell the range only if their noise is under this share of the level.
_FEW, _STEADY = 3, 0.2
# A spike rises above the level by all of these: of the range up to the top, the level, the start.
_RANGES, _OF_LEVEL, _OF_START = 2, 0.5, 0.1
# Or it is this many times the start, and clear of the top.
_HUGE, _CLEAR = 2, 1.2
# A grave one is well above the start. In a smooth curve, half the way back to it is grave too.
_WELL_ABOVE_START = 1.5
_LEAP_OF_START, _LEAP_RANGES, _LEAP_LEVELS = 0.5, 10, 3
# One batch's loss may scatter by a factor, as diffusion's does, with far outliers. A grave spike
# is so many deviations on a log scale above the level, or above any quiet loss. Few records
# understate the deviation, by about so many over their number.
_ABOVE_LEVEL, _ABOVE_CEILING, _DOUBT = 5.5, 3, 12
# One odd batch lifts a running mean for a while, so there it takes so many times the start.
_WANDERING_STARTS = 2.75
# A norm's spike, in levels and in tops, once so many norms are known.
_NORM_LEVELS, _NORM_TOPS, _LEAST_NORMS = 10, 4, 8


def _findings(window: Window, begins: Flags, grave: Flags, level: Floats, top: Floats) -> Findings:
    x, positions = window.values, window.positions

    def episode_at(at: int) -> Episode:
        facts = {"level": level[at], "back": max(top[at], level[at] + _OVER * (x[at] - level[at]))}
        return Episode(window.offset + at, window.offset + at, bool(grave[at]), facts)

    def is_over(episode: Episode, part: slice) -> Flags:
        over = (x[part] <= episode.facts["back"]) | (positions[part] > episode.raised + _LONGEST)
        return over if episode.grave else over | (grave[part] & begins[part])

    return Findings(begins, episode_at, is_over)


class _LossSpike(Detector):
    def __init__(self, averaged: bool | None, of_batches: bool) -> None:
        super().__init__()
        self._wandering, self._of_batches = Wandering(averaged), of_batches
        self._start, self._ceiling = Start(), Running(np.fmax)

    def examine(self, window: Window) -> Findings | None:
        x, start = rolling.finite(window.values), self._start.of(window)
        past, wanders = rolling.before(x), self._wandering.at_each(window)
        level = rolling.mean(past, _LEVEL)
        height = x - level
        stands_out = (height > _OF_LEVEL * np.abs(level)) | (x > _HUGE * start)
        if not self.is_open and not stands_out.any():
            self._ceiling.take(x[window.new :])
            return None
        known, top = rolling.count(past == past, _TOP), rolling.highest(past, _TOP)
        usual, is_quiet = top - level, rolling.rises(past, _LEVEL) < _STEADY * np.abs(level)
        least = np.maximum(
            _RANGES * usual, np.maximum(_OF_LEVEL * np.abs(level), _OF_START * start)
        )
        huge = (x > _HUGE * start) & (x > _CLEAR * top) & (height > _CLEAR * usual)
        begins = ((known >= _LEVEL) | ((known >= _FEW) & is_quiet)) & ((height > least) | huge)
        # The highest that the loss has been in quiet times, which a spike must clear to alarm.
        quiet = rolling.count(begins, _LONGEST) == 0
        ceiling = self._ceiling.before_each(window, np.where(quiet, x, np.nan))
        grave = (x > _WELL_ABOVE_START * start) & (x > _CLEAR * ceiling) & (height > start)
        if self._of_batches and grave.any():
            scatter = deviation(rolling.finite(np.log(past)), _TOP) * (1 + _DOUBT / known)
            is_usual = np.log(x / level) < _ABOVE_LEVEL * scatter
            grave &= ~(is_usual & (np.log(x / ceiling) < _ABOVE_CEILING * scatter))
            grave &= (known >= _LEVEL) | (x > _WANDERING_STARTS * start)
        leap = np.maximum(_LEAP_OF_START * start, _LEAP_RANGES * usual)
        grave |= (height > leap) & (x > _LEAP_LEVELS * level) & (known >= _LEVEL) & is_quiet
        levels = np.where(window.positions < UNSETTLED, UNSETTLED_LEVELS, _WANDERING_STARTS)
        is_beyond_doubt = (x > _WANDERING_STARTS * start) & (x > levels * level)
        is_beyond_doubt &= (window.positions >= UNSETTLED) | (not self._wandering.is_sure)
        grave &= ~wanders | is_beyond_doubt
        return _findings(window, begins, grave, level, top)


class _GradientSpike(Detector):
    lookback = _TOP + _LEVEL

    def examine(self, window: Window) -> Findings | None:
        x = rolling.finite(window.values)
        # The top is at least the norm just before.
        if not self.is_open and (x[1:] <= _NORM_TOPS * x[:-1]).all():
            return None
        past = rolling.before(x)
        level, top = rolling.mean(past, _LEVEL), rolling.highest(past, _TOP)
        begins = (x > _NORM_LEVELS * level) & (x > _NORM_TOPS * top)
        begins &= rolling.count(past > 0, _LEVEL) >= _LEAST_NORMS
        return _findings(window, begins, np.zeros(len(x), bool), level, top)


_MESSAGE = "{name} jumped to {value} at step {raised}, from about {level}."
_NORM_SPIKE = Sign(
    _GradientSpike,
    "info",
    _MESSAGE,
    "Clipping absorbs a lone spike. If the loss follows, lower the learning rate.",
)


def _of_loss(context: RuleContext) -> Iterator[Finding]:
    advice = "Wait for it to recover. If it does not, resume from before it and skip those batches."
    run, loss = context.run, context.supervised_loss
    nature = (is_averaged(run, loss), not logs_window_means(run)) if loss else ()
    for seen in context.sightings(loss, _LossSpike, *nature):
        yield seen.told("warning" if seen.episode.grave else "info", _MESSAGE, advice)


LOSS_RULE = Rule("loss_spike", _of_loss, may_begin_failure=True, within_one_fold=True)
GRADIENT_RULE = Rule(
    "grad_spike", lambda context: context.watch(context.norm, _NORM_SPIKE), within_one_fold=True
)
