"""Steps take much longer than they did."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.detector import Detector, Episode, Findings, Window
from trainwatch._alerts.rule import Finding, Rule, RuleContext, finding
from trainwatch._model.series import Floats
from trainwatch._text.formatting import number

_LEAST_SECONDS = 60.0


class _Slowdown(Detector):
    lookback = 400

    def examine(self, window: Window) -> Findings:
        times, steps = window.values, window.steps.astype(np.float64)

        def pace(count: int) -> Floats:
            taken = times - rolling.before(times, count)
            return taken / (steps - rolling.before(steps, count))

        # The least of several, since an evaluation or a save slows only one of them.
        short, long = rolling.lowest(pace(1), 8), rolling.lowest(pace(8), 64)
        lasted = times - rolling.before(times, 8) >= _LEAST_SECONDS
        recent = np.where(lasted, short, long)
        lasted_long = times - rolling.before(times, 72) >= _LEAST_SECONDS
        usual = np.where(lasted, rolling.before(pace(16), 8), rolling.before(pace(64), 72))
        begins = (lasted | lasted_long) & (recent > 2 * usual) & (usual > 0)
        now = pace(8)

        def episode_at(at: int) -> Episode:
            raised, facts = window.offset + at, {"usual": usual[at], "now": now[at]}
            return Episode(raised - (8 if lasted[at] else 72), raised, facts=facts)

        return Findings(
            begins, episode_at, lambda e, part: (now[part] < 1.5 * e.facts["usual"]) & ~begins[part]
        )


def check(context: RuleContext) -> Iterator[Finding]:
    clock = context.run.clock
    if clock is None:
        return
    for episode in context.episodes("slowdown", clock, _Slowdown):
        usual, now = number(episode.facts["usual"], 3), number(episode.facts["now"], 3)
        step = clock.point(episode.began).step
        message = f"A step takes {now} s, up from {usual} s before step {step:,}."
        advice = "Look for a throttled GPU, another job on this machine, or slow data loading."
        found = finding(clock, episode, "warning", message, advice)
        yield found._replace(metric=None, variant="", active=found.active and not context.run.ended)


RULE = Rule("slowdown", check)
