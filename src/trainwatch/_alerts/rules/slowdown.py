"""Steps take much longer than they did."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.detector import Detector, Episode, Findings, Window
from trainwatch._alerts.review import History, Review, Suspicion
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sign
from trainwatch._model.series import Flags, Floats

# Slow is so many times the usual, for at least this long. It is over below the last.
_SLOW, _LEAST_SECONDS, _RECOVERED = 2, 60.0, 1.5
# In records: a log that is written seldom shows it in few, and one written often needs many.
_FEW, _MANY = 8, 64
# A decay is judged on the first and the last quarter of the run, each in so many stretches.
_FIRST_LOOK, _QUARTER, _STRETCHES = 48, 0.25, 3


class _Slowdown(Detector):
    lookback = 400

    def examine(self, window: Window) -> Findings:
        times, steps = window.values, window.steps.astype(np.float64)

        def pace(count: int) -> Floats:
            taken = times - rolling.before(times, count)
            return taken / (steps - rolling.before(steps, count))

        # The least of several, since an evaluation or a save slows only one of them.
        now = pace(_FEW)
        short, long = rolling.lowest(pace(1), _FEW), rolling.lowest(now, _MANY)
        lasted = times - rolling.before(times, _FEW) >= _LEAST_SECONDS
        lasted_long = times - rolling.before(times, _MANY + _FEW) >= _LEAST_SECONDS
        earlier = rolling.before(pace(2 * _FEW), _FEW), rolling.before(pace(_MANY), _MANY + _FEW)
        recent, usual = np.where(lasted, short, long), np.where(lasted, *earlier)
        begins = (lasted | lasted_long) & (recent > _SLOW * usual) & (usual > 0)

        def episode_at(at: int) -> Episode:
            raised, facts = window.offset + at, {"usual": usual[at], "now": now[at]}
            return Episode(raised - (_FEW if lasted[at] else _MANY + _FEW), raised, facts=facts)

        def is_over(episode: Episode, part: slice) -> Flags:
            return (now[part] < _RECOVERED * episode.facts["usual"]) & ~begins[part]

        return Findings(begins, episode_at, is_over)


def _paces(clock: History, start: float) -> list[float]:
    """Seconds a step, in each stretch of the quarter from there."""
    ends = (clock.place(start + _QUARTER * part / _STRETCHES) for part in range(_STRETCHES + 1))
    points = [(int(clock.steps[end]), float(clock.values[end])) for end in ends]
    return [(t2 - t1) / (s2 - s1) for (s1, t1), (s2, t2) in pairwise(points)]


def _steps_lengthen(clock: History) -> Suspicion | None:
    late = clock.place(1 - _QUARTER)
    if not float(clock.values[-1]) - float(clock.values[late]) >= _LEAST_SECONDS:
        return None
    usual, now = sorted(_paces(clock, 0))[_STRETCHES // 2], min(_paces(clock, 1 - _QUARTER))
    return (
        Suspicion(clock.place(_QUARTER), {"usual": usual, "now": now})
        if now > _SLOW * usual > 0
        else None
    )


def _throughput_decays(history: History) -> Suspicion | None:
    usual, now = history.level(0, _QUARTER), history.level(1 - _QUARTER)
    if not 0 < _SLOW * now < usual:
        return None
    return Suspicion(history.since_passing(usual / _RECOVERED, False), {"usual": usual, "now": now})


_LONGER = "A step takes {now} s, up from {usual} s before step {began}."
_OF_DECAY = "Look for something that grows with each step: a list of tensors, a cache, a log."
_SUDDEN = Sign(
    _Slowdown,
    "warning",
    _LONGER,
    "Look for a throttled GPU, another job on this machine, or slow data loading.",
)
_GRADUAL = Sign(partial(Review, _steps_lengthen, _FIRST_LOOK), "warning", _LONGER, _OF_DECAY)
_DECAY = Sign(
    partial(Review, _throughput_decays, _FIRST_LOOK // 2),
    "warning",
    "{name} has fallen from {usual} to {now} since step {began}.",
    _OF_DECAY,
)


def check(context: RuleContext) -> Iterator[Finding]:
    run = context.run
    sudden = list(context.watch(run.clock, _SUDDEN))
    throughput = run.get(run.roles.throughput)
    # A policy's steps lengthen with its completions, in a healthy run too.
    clock = None if throughput or context.is_reinforcement else run.clock
    found = [*sudden, *context.watch(throughput, _DECAY), *context.watch(clock, _GRADUAL)]
    told: list[Finding] = []
    for one in sorted(found, key=lambda one: one.raised_step):
        if not any(one.raised_step <= first.through for first in told):
            told.append(one)
            metric = one.metric if one.metric in run.series else None
            yield one._replace(metric=metric, variant="", active=one.active and not run.ended)


RULE = Rule("slowdown", check)
