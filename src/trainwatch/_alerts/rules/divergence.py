"""The loss went up and stayed up."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trainwatch._alerts import rolling, warm_up
from trainwatch._alerts.detector import Detector, Episode, Findings, Running, Start, Window
from trainwatch._alerts.eval_rises import LARGE, rises, training_rose
from trainwatch._alerts.noise import UNSETTLED, UNSETTLED_LEVELS, Wandering, is_averaged
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sighting, mean_until
from trainwatch._model.series import Flags, Floats, Ints, Series


class _Bar(NamedTuple):
    """A rise clears it by exceeding all three of these multiples."""

    of_start: float
    of_best: float
    of_noise: float


# The less a rise stands out from the noise, the larger it must be. Clearing any one will do.
_BARS = (_Bar(0.25, 0.3, 3), _Bar(0.15, 0.5, 6), _Bar(0.55, 0.55, 1.5))
_LEAST_OF_BEST = min(bar.of_best for bar in _BARS)
# A high first loss makes those bars high. A rise that lasts longer may be smaller.
_LASTING, _LASTING_BAR = 32, _Bar(0.05, 0.5, 8)
# A log with few records cannot wait as long, and must soar.
_EARLY, _LEAST_EARLY, _SOARING_NOISES = 24, 6, 6
# Widths, in records. A rise has lasted when three recent means in a row show it.
_RECENT, _SETTLED, _BEST, _NOISE = 4, 8, 16, 64
_SUSTAINED, _LEAST_FOR_BEST = 3 * _RECENT, 3
# So many of those records must be up themselves, or it is a few spikes.
_MOST_OF_THEM = 8
# A running mean moves little from one record to the next, and wanders this many times as far.
_WANDERING = 24
# It has lucky lows, and so has a loss whose noise is this share of its level. Each must then stay
# above a multiple of its best wide mean.
_VERY_NOISY, _NOISY_BESTS, _WANDERING_BESTS = 0.25, 1.6, 2.5
# Of the bar: where a rise is said to have begun, and where it is over.
_BEGUN, _OVER = 0.25, 0.5


class _Divergence(Detector):
    def __init__(self, averaged: bool | None, skipped: int) -> None:
        super().__init__()
        self._wandering, self._skipped = Wandering(averaged), skipped
        self._start, self._best, self._wide_best = Start(), Running(np.fmin), Running(np.fmin)

    def examine(self, window: Window) -> Findings | None:
        positions = window.positions
        x = np.where(positions < self._skipped, np.nan, rolling.finite(window.values))
        start = self._start.of(window._replace(values=x))
        known = rolling.count(x == x, _BEST)
        recent, means, wide = rolling.means(x, _RECENT, _BEST, _NOISE)
        is_young, wanders = positions < UNSETTLED, self._wandering.at_each(window)
        means[known < _LEAST_FOR_BEST] = wide[is_young] = np.nan
        best = self._best.before_each(window, means)
        if not self.is_open and not (recent - best > _LEAST_OF_BEST * np.abs(best)).any():
            self._wide_best.take(wide[window.new :])
            return None
        wide_best = self._wide_best.before_each(window, wide)
        # Rises show the noise of a falling curve, and falls that of a rising one.
        noise = np.fmin(rolling.rises(x, _NOISE), rolling.rises(-x, _NOISE))
        is_rough = wanders | (noise > _VERY_NOISY * np.abs(means))
        noise = np.where(wanders & ~is_young, _WANDERING * noise, noise)
        begins, needed = _has_risen(x, recent, best, start, noise, known)
        soared = rolling.lowest(x, _RECENT) - best > (
            np.maximum(start, np.abs(best)) + _SOARING_NOISES * noise
        )
        begins |= (positions < _EARLY) & soared & (known >= _LEAST_EARLY)
        bests = np.where(wanders, _WANDERING_BESTS, _NOISY_BESTS)
        least = np.where(is_young, np.maximum(start, UNSETTLED_LEVELS * best), bests * wide_best)
        begins &= ~is_rough | (np.where(is_young, recent, rolling.lowest(recent, _BEST)) > least)

        begins &= ~(is_young & self._wandering.is_sure)

        def episode_at(at: int) -> Episode:
            first = max(at - _NOISE, self._skipped - window.offset, 0)
            calm = np.flatnonzero(x[first : at - _RECENT + 1] <= best[at] + _BEGUN * needed[at])
            began = first + (int(calm[-1]) + 1 if len(calm) else 0)
            facts = {"best": best[at], "level": recent[at], "back": best[at] + _OVER * needed[at]}
            return Episode(window.offset + began, window.offset + at, True, facts)

        settled = rolling.mean(np.where(x == 0, np.nan, x), _SETTLED)  # a hidden NaN is no recovery
        return Findings(
            begins, episode_at, lambda e, part: (settled[part] < e.facts["back"]) & ~begins[part]
        )


def _has_risen(
    x: Floats, recent: Floats, best: Floats, start: float, noise: Floats, known: Ints
) -> tuple[Flags, Floats]:
    """And the bar that it had to clear."""

    def height(bar: _Bar) -> Floats:
        sizes = np.maximum(bar.of_start * start, bar.of_best * np.abs(best))
        return np.maximum(sizes, bar.of_noise * noise)

    earlier = (rolling.before(recent, back) for back in (_RECENT, 2 * _RECENT))
    level = np.minimum.reduce([recent, *earlier])
    needed, smaller = np.minimum.reduce([height(bar) for bar in _BARS]), height(_LASTING_BAR)
    lasting = (rolling.lowest(recent, _LASTING) - best > smaller) & (known == _BEST)
    risen = lasting | ((level - best > needed) & (known >= _SUSTAINED))
    needed = np.where(lasting, np.minimum(needed, smaller), needed)
    if risen.any():
        is_up = rolling.latest(x, _SUSTAINED) > best + _OVER * needed
        risen &= is_up.sum(axis=0) >= _MOST_OF_THEM
    return risen, needed


def _sightings(context: RuleContext, loss: Series) -> list[Sighting]:
    averaged = is_averaged(context.run, loss)
    seen = context.sightings(loss, _Divergence, averaged, 0)
    if not seen:
        return []
    first = warm_up.judged(context, loss, seen[0].episode)
    if not first.grave and first.ended is not None:
        # What the loss was before such a warm-up is no measure of what it should be now.
        return [
            Sighting(loss, first),
            *context.sightings(loss, _Divergence, averaged, first.ended),
        ]
    return [Sighting(loss, first), *seen[1:]]


def _of_training(seen: Sighting) -> Finding:
    best = min(seen.episode.facts["best"], mean_until(seen.series, seen.began.step - 1, _RECENT))
    if not seen.episode.grave:
        message = "{name} rose from {best} to {level} as the learning rate warmed up."
        advice = "Some losses do. It turns critical if it soars, or outlasts the warm-up."
        return seen.told("info", message, advice, best=best)
    message = "{name} rose from {best} to {level} after step {began}, and stayed up."
    advice = "Resume from a checkpoint before the rise, at a lower learning rate."
    return seen.told("critical", message, advice, best=best)


def _of_evaluation(context: RuleContext, told: list[Finding]) -> Iterator[Finding]:
    """A large rise that training loss shares is no overfitting, but is as worth a warning."""
    evaluated = context.eval_loss
    if evaluated is None:
        return
    for episode in rises(context, evaluated, LARGE):
        seen = Sighting(evaluated, episode)
        best, last = seen.began.step, seen.raised.step
        known = any(f.raised_step <= last and f.through > best for f in told)
        if not known and training_rose(context.loss, best, last):
            message = "{name} rose from {first} to {value}, and training loss rose with it."
            yield seen.told(
                "warning", message, "Resume from near step {began}, at a lower learning rate."
            )


def check(context: RuleContext) -> Iterator[Finding]:
    if loss := context.supervised_loss:
        found = list(map(_of_training, _sightings(context, loss)))
        yield from found
        yield from _of_evaluation(context, [sign for sign in found if sign.severity != "info"])


RULE = Rule("divergence", check, failure="divergence", heeds_training=True, within_one_fold=True)
