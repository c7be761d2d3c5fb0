"""A supervised loss of exactly zero that was not reached by learning."""

from __future__ import annotations

from collections.abc import Iterator

from trainwatch._alerts.detector import Streak
from trainwatch._alerts.rule import Finding, Rule, RuleContext, finding, value_near
from trainwatch._alerts.rules.non_finite import hides_nan
from trainwatch._text.formatting import number

_LENGTH = 4
# A loss that was ever this small, of late, has faded into rounding.
_FADED = 0.01


def check(context: RuleContext) -> Iterator[Finding]:
    loss = context.supervised_loss
    if loss is None:
        return
    for episode in context.episodes(
        "zeros", loss, lambda: Streak(lambda x: x == 0, _LENGTH, calm=3)
    ):
        step = loss.point(episode.began).step
        saturated = (value_near(context.run.get("rewards/margins"), step) or 0) > 3  # DPO
        if saturated or hides_nan(context, loss, episode):
            continue
        earlier = loss.values[max(episode.began - 8, 0) : episode.began].tolist()
        if not earlier and not value_near(context.norm, loss.point(episode.raised).step):
            message = f"{loss.name} is exactly 0 from its first record."
            advice = (
                "Every label may be masked: count unmasked labels in a batch, raise max_length."
            )
            yield finding(loss, episode, "warning", message, advice)
        elif earlier and all(value > _FADED * min(loss.first.value, 1) > 0 for value in earlier):
            message = f"{loss.name} fell from {number(earlier[-1])} to exactly 0 at step {step:,}."
            advice = (
                "Trainer logs NaN as 0. Set logging_nan_inf_filter=False, and check the labels."
            )
            yield finding(loss, episode, "warning", message, advice)


RULE = Rule("zero_loss", check, failure="zero loss", finds_false_zeros=True)
