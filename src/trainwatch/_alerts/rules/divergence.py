"""The loss went up and stayed up."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.rule import Case, Finding, Rule, finding, mean_until, value_near
from trainwatch._alerts.rules.overfitting import rises_without_fit
from trainwatch._alerts.watch import Episode, Findings, Running, Start, Watch, Window
from trainwatch._model.series import Series
from trainwatch._model.text import number

_SUSTAINED = 12


class _Divergence(Watch):
    def __init__(self) -> None:
        super().__init__()
        self._start, self._best = Start(), Running(np.fmin)

    def examine(self, window: Window) -> Findings:
        x, start = rolling.finite(window.values), self._start.of(window)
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
        early = window.offset + np.arange(len(x)) < 2 * _SUSTAINED
        soared = rolling.lowest(x, 4) - best > np.maximum(start, size) + 6 * noise
        begins |= early & soared & (known >= 6)

        def episode_at(at: int) -> Episode:
            first = max(at - 64, 0)
            calm = np.flatnonzero(x[first : at - 3] <= best[at] + needed[at] / 4)
            began = first + (int(calm[-1]) + 1 if len(calm) else 0)
            facts = {"best": best[at], "level": recent[at], "back": best[at] + needed[at] / 2}
            return Episode(window.offset + began, window.offset + at, True, facts)

        settled = rolling.mean(np.where(x == 0, np.nan, x), 8)  # a hidden NaN is no recovery
        return Findings(
            begins, episode_at, lambda e, part: (settled[part] < e.facts["back"]) & ~begins[part]
        )


def _was_warm_up(case: Case, loss: Series, episode: Episode) -> bool:
    """Some losses, as in detection, start low, climb with the learning rate, and then fall."""
    rates = [value_near(case.rate, loss.point(i).step) or 0 for i in (0, episode.raised)]
    if episode.began >= _SUSTAINED or not rates[1] > rates[0]:
        return False
    peak = max(loss.values[episode.raised : episode.raised + 512].tolist())
    return bool(mean_until(loss, loss.last.step, 16) < 0.5 * peak < 20 * abs(loss.first.value))


def check(case: Case) -> Iterator[Finding]:
    loss = case.supervised_loss
    if loss is None:
        return
    episodes = case.watch("divergence", loss, _Divergence)
    if not episodes:
        yield from rises_without_fit(case)
    for episode in episodes:
        step = loss.point(episode.began).step
        best = number(min(episode.facts["best"], mean_until(loss, step - 1, 4)), 3)
        level = number(episode.facts["level"], 3)
        message = f"{loss.name} rose from {best} to {level} after step {step:,}, and stayed up."
        advice = "Resume from a checkpoint before the rise, at a lower learning rate."
        found = finding(loss, episode, "critical", message, advice)
        settled = _was_warm_up(case, loss, episode)
        yield found._replace(severity="info", active=False) if settled else found


RULE = Rule("divergence", check)
