"""The loss went up and stayed up."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from trainwatch._alerts import rolling, warm_up
from trainwatch._alerts.detector import Detector, Episode, Findings, Running, Start, Window
from trainwatch._alerts.eval_rises import LARGE, rises, training_rose
from trainwatch._alerts.rule import Finding, Rule, RuleContext, finding, mean_until
from trainwatch._model.series import Series
from trainwatch._text.formatting import number

_SUSTAINED = 12


class _Divergence(Detector):
    def __init__(self, skipped: int = 0) -> None:
        super().__init__()
        self._skipped = skipped
        self._start, self._best = Start(), Running(np.fmin)

    def examine(self, window: Window) -> Findings:
        positions = window.positions
        x = np.where(positions < self._skipped, np.nan, rolling.finite(window.values))
        start = self._start.of(window._replace(values=x))
        known = rolling.count(x == x, 16)
        best = self._best.before_each(window, np.where(known >= 3, rolling.mean(x, 16), np.nan))
        # Rises show the noise of a falling curve, and falls that of a rising one.
        noise = np.fmin(rolling.rises(x, 64), rolling.rises(-x, 64))
        recent = rolling.mean(x, 4)
        level = np.minimum(np.minimum(recent, rolling.before(recent, 4)), rolling.before(recent, 8))
        size = np.abs(best)
        needed = np.minimum(
            np.maximum(np.maximum(0.25 * start, 0.3 * size), 3 * noise),
            np.maximum(np.maximum(0.15 * start, 0.5 * size), 6 * noise),
        )
        needed = np.minimum(needed, np.maximum(np.maximum(0.55 * start, 0.55 * size), 1.5 * noise))
        begins = (level - best > needed) & (known >= _SUSTAINED)
        # A high first loss makes those bars high. A rise that lasts longer may be smaller.
        smaller = np.maximum(np.maximum(0.05 * start, 0.5 * size), 8 * noise)
        lasting = (rolling.lowest(recent, 32) - best > smaller) & (known == 16)
        begins, needed = begins | lasting, np.where(lasting, np.minimum(needed, smaller), needed)
        # A log with few records cannot wait for twelve.
        early = positions < 2 * _SUSTAINED
        soared = rolling.lowest(x, 4) - best > np.maximum(start, size) + 6 * noise
        begins |= early & soared & (known >= 6)

        def episode_at(at: int) -> Episode:
            first = max(at - 64, self._skipped - window.offset, 0)
            calm = np.flatnonzero(x[first : at - 3] <= best[at] + needed[at] / 4)
            began = first + (int(calm[-1]) + 1 if len(calm) else 0)
            facts = {"best": best[at], "level": recent[at], "back": best[at] + needed[at] / 2}
            return Episode(window.offset + began, window.offset + at, True, facts)

        settled = rolling.mean(np.where(x == 0, np.nan, x), 8)  # a hidden NaN is no recovery
        return Findings(
            begins, episode_at, lambda e, part: (settled[part] < e.facts["back"]) & ~begins[part]
        )


def _episodes(context: RuleContext, loss: Series) -> list[Episode]:
    episodes = context.episodes("divergence", loss, _Divergence)
    if not episodes:
        return []
    first = warm_up.judged(context, loss, episodes[0])
    if first.grave or first.ended is None:
        return [first, *episodes[1:]]
    # What the loss was before such a warm-up is no measure of what it should be now.
    afresh = partial(_Divergence, first.ended)
    return [first, *context.episodes(f"divergence from {first.ended}", loss, afresh)]


def _of_training(loss: Series, episode: Episode) -> Finding:
    step = loss.point(episode.began).step
    best = number(min(episode.facts["best"], mean_until(loss, step - 1, 4)), 3)
    rose = f"{loss.name} rose from {best} to {number(episode.facts['level'], 3)}"
    if not episode.grave:
        advice = "Some losses do. It turns critical if it soars, or outlasts the warm-up."
        return finding(loss, episode, "info", f"{rose} as the learning rate warmed up.", advice)
    advice = "Resume from a checkpoint before the rise, at a lower learning rate."
    message = f"{rose} after step {step:,}, and stayed up."
    return finding(loss, episode, "critical", message, advice)


def _of_evaluation(context: RuleContext, told: list[Finding]) -> Iterator[Finding]:
    """A large rise that training loss shares is no overfitting, but is as worth a warning."""
    evaluated = context.eval_loss
    if evaluated is None:
        return
    for episode in rises(context, evaluated, LARGE):
        best, last = evaluated.point(episode.began), evaluated.point(episode.raised)
        known = any(f.raised_step <= last.step and f.through > best.step for f in told)
        if not known and training_rose(context.loss, best.step, last.step):
            change = f"from {number(best.value, 3)} to {number(last.value, 3)}"
            message = f"{evaluated.name} rose {change}, and training loss rose with it."
            advice = f"Resume from near step {best.step:,}, at a lower learning rate."
            yield finding(evaluated, episode, "warning", message, advice)


def check(context: RuleContext) -> Iterator[Finding]:
    if loss := context.supervised_loss:
        found = [_of_training(loss, episode) for episode in _episodes(context, loss)]
        yield from found
        yield from _of_evaluation(context, [sign for sign in found if sign.severity != "info"])


RULE = Rule("divergence", check, failure="divergence")
