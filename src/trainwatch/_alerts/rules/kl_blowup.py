"""The policy has suddenly left its reference far behind."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.detector import Detector, Episode, Findings, Window
from trainwatch._alerts.rule import Finding, Rule, RuleContext, finding
from trainwatch._text.formatting import number

_LENGTH = 3
_HIGH = 10.0


class _Blowup(Detector):
    lookback = 48

    def examine(self, window: Window) -> Findings:
        x = window.values
        # A geometric mean, which lone spikes hardly move.
        usual = np.exp(rolling.mean(rolling.finite(np.log(np.maximum(x, 1e-6))), 32))
        usual = rolling.before(usual, _LENGTH)
        floor = np.minimum(np.minimum(x, rolling.before(x)), rolling.before(x, 2))
        calm = rolling.in_a_row(x < _HIGH, _LENGTH)

        def episode_at(at: int) -> Episode:
            raised = window.offset + at
            return Episode(raised - _LENGTH + 1, raised, facts={"usual": usual[at]})

        return Findings(
            (floor > _HIGH) & (floor > 100 * usual), episode_at, lambda _, part: calm[part]
        )


def check(context: RuleContext) -> Iterator[Finding]:
    divergence = context.run.find("kl") or context.run.get("objective/kl")
    if divergence is None:
        return
    for episode in context.episodes("kl", divergence, _Blowup):
        step, value = divergence.point(episode.raised)
        usual = number(episode.facts["usual"], 3)
        message = (
            f"{divergence.name} is {number(value, 3)} at step {step:,}, up from about {usual}."
        )
        advice = "Lower the learning rate or raise beta, and look for outlier tokens."
        yield finding(divergence, episode, "warning", message, advice)


RULE = Rule("kl_blowup", check, title="KL blow-up")
