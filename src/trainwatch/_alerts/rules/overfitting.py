"""Evaluation loss has turned up while training loss still falls."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.rule import Case, Finding, Rule, finding, mean_until, value_near
from trainwatch._alerts.watch import Episode, Findings, Running, Watch, Window
from trainwatch._model import metrics
from trainwatch._model.metrics import Kind
from trainwatch._model.run import Run
from trainwatch._model.series import Point, Series
from trainwatch._model.text import listing, number, percent

# How far above its best, for how many evaluations in a row.
_NOTICEABLE, _SUSTAINED, _LARGE = (0.05, 1), (0.10, 3), (0.25, 2)
Size = tuple[float, int]
_REAL_GAIN = 0.01
# If training loss has risen by this much too, the trouble is not overfitting.
_NOT_FITTING = 0.1


class _Rise(Watch):
    lookback = 48

    def __init__(self, fraction: float, length: int) -> None:
        super().__init__()
        self._fraction, self._length = fraction, length
        self._first: float | None = None
        self._best, self._best_at = Running(np.fmin), Running(np.fmax)
        self._best_level = Running(np.fmin)

    def examine(self, window: Window) -> Findings:
        x = rolling.finite(window.values)
        if self._first is None and (x == x).any():
            self._first = abs(float(x[x == x][0]))
        best = self._best.before_each(window, x)
        improves = (x == x) & ~(x >= best)
        positions = window.offset + np.arange(len(x), dtype=float)
        best_at = self._best_at.before_each(window, np.where(improves, positions, np.nan))
        floor = x
        for back in range(1, self._length):
            floor = np.minimum(floor, rolling.before(x, back))
        # A curve that jumps about has a lucky best. Its falls since then show by how much.
        falls = np.maximum(rolling.before(x) - x, 0.0)
        jumpy = rolling.before(x, 2) < rolling.before(x)
        noise = rolling.mean(np.where(jumpy, falls, np.where(falls == falls, 0.0, np.nan)), 32)
        # Near zero, any wobble is a large fraction.
        size = np.maximum(np.abs(best), 0.05 * (self._first or 0.0))
        needed = np.fmax(self._fraction * size, 6 * noise)
        over = x < best + self._fraction * size / 2
        begins = (floor - best > needed) & ~over
        if self._length > 1:
            # To alarm, a jumpy curve must have risen as a whole, not only above its luckiest point.
            level = rolling.mean(x, 4)
            risen = level - self._best_level.before_each(window, level) > 8 * noise
            begins &= risen | ~(noise > 0.01 * size)
        return Findings(
            begins,
            lambda at: Episode(int(best_at[at]), window.offset + at),
            lambda _, part: over[part],
        )


def _improving(run: Run, since: int, until: int) -> tuple[list[str], list[str]]:
    """The task metrics that are better than at the best loss, and those that are not."""
    better, others = list[str](), list[str]()
    for name in run.metric_names:
        # Perplexity is the loss again, so it is no second opinion.
        independent = "perplexity" not in name and "ppl" not in name
        if metrics.kind(name) == Kind.TASK and metrics.is_evaluation(name) and independent:
            then, now = (value_near(run.series[name], step) for step in (since, until))
            if then is not None and now is not None:
                gain = then - now if metrics.direction(name) == "min" else now - then
                room = min(abs(then), abs(1 - then), abs(100 - then))
                (better if gain > _REAL_GAIN * room else others).append(name)
    return better, others


def _training_change(loss: Series | None, since: int, until: int) -> float:
    """As a fraction. Without a training loss to go by, it is taken to fall."""
    if loss is None or not loss.count_before(since + 1):
        return -1.0
    count = min(max((loss.count_before(until + 1) - loss.count_before(since + 1)) // 2, 1), 256)
    then, now = (mean_until(loss, step, count) for step in (since, until))
    # A loss that has all but vanished only jitters.
    return -1.0 if now < 0.02 * loss.first.value or not then else (now - then) / abs(then)


def _ends(evaluated: Series, episode: Episode) -> tuple[Point, Point]:
    """The best point, and the latest one while it lasts, else the one that raised it."""
    lasts = episode.active and abs(evaluated.last.value) < np.inf
    return evaluated.point(episode.began), evaluated.point(-1 if lasts else episode.raised)


def _describe(case: Case, evaluated: Series, episodes: dict[Size, Episode]) -> Finding | None:
    episode = episodes[_NOTICEABLE]
    best, last = _ends(evaluated, episode)
    if _LARGE in episodes and not episode.active:
        last = evaluated.point(episodes[_LARGE].raised)
    if not _training_change(case.loss, best.step, last.step) < _NOT_FITTING:
        return None
    better, others = _improving(case.run, best.step, last.step)
    grave = _LARGE in episodes or (_SUSTAINED in episodes and not better)
    rise = percent((last.value - best.value) / abs(best.value)) if best.value else "well"
    verb = "has risen" if episode.active else "rose"
    message = f"{evaluated.name} was best at step {best.step:,} and {verb} {rise} since"
    if better:
        message += f", though {listing(better)} still improve{'s' * (len(better) == 1)}."
        advice = (
            f"They disagree: choose the checkpoint by the metric you care for, such as {better[0]}."
        )
    else:
        message += f", and {listing(others)} stopped improving." if others else "."
        advice = (
            f"Keep the checkpoint nearest step {best.step:,}. Train for less, or regularise more."
        )
    return finding(evaluated, episode, "warning" if grave else "info", message, advice)


def _rises(case: Case, evaluated: Series) -> list[dict[Size, Episode]]:
    """Rises from one best point are one episode, raised when the first of them was."""
    by_best: dict[int, dict[Size, Episode]] = {}
    for size in (_NOTICEABLE, _SUSTAINED, _LARGE):
        for episode in case.watch(
            f"rise {evaluated.name} {size}", evaluated, partial(_Rise, *size)
        ):
            found = by_best.setdefault(episode.began, {})
            raised = found[size].raised if size in found else episode.raised
            found[size] = Episode(episode.began, raised, ended=episode.ended)
    return [episodes for episodes in by_best.values() if _NOTICEABLE in episodes]


def rises_without_fit(case: Case) -> Iterator[Finding]:
    """A large rise that training loss shares is no overfitting, but is as worth a warning."""
    evaluated = case.eval_loss
    for episodes in _rises(case, evaluated) if evaluated else ():
        if evaluated and (episode := episodes.get(_LARGE)):
            best, last = _ends(evaluated, episode)
            if _training_change(case.loss, best.step, last.step) >= _NOT_FITTING:
                change = f"from {number(best.value, 3)} to {number(last.value, 3)}"
                message = f"{evaluated.name} rose {change}, and training loss rose with it."
                advice = f"Resume from near step {best.step:,}, at a lower learning rate."
                yield finding(evaluated, episode, "warning", message, advice)


def check(case: Case) -> Iterator[Finding]:
    main = case.eval_loss
    if main is None or case.run.roles.reinforcement:
        return
    # Trainer's several evaluation sets. The first that has something to report speaks for all.
    names = (name for name in case.run.metric_names if re.fullmatch("eval_.+_loss", name))
    for name in (
        [main.name] if main.name == "eval_loss" else list(dict.fromkeys([main.name, *names]))[:8]
    ):
        evaluated = case.run.series[name]
        described = (_describe(case, evaluated, episodes) for episodes in _rises(case, evaluated))
        if found := list(filter(None, described)):
            yield from found
            return


RULE = Rule("overfitting", check)
