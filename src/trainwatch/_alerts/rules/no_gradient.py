"""The weights are not changing."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from trainwatch._alerts.detector import Streak
from trainwatch._alerts.rule import Finding, Rule, RuleContext, mean_until, sampled_peak, value_near
from trainwatch._alerts.solved import has_solved_its_task
from trainwatch._model.series import Flags, Floats

# In GRPO a batch whose rewards are all alike has no gradient, and that is common.
_ZERO_NORMS, _ZERO_NORMS_OF_POLICY = 5, 10
_CALM, _RECENT = 2, 4
# fp16 skips about this many steps while its scale settles.
_SETTLING_STEPS = 50
# Below this share of its first value, a loss has nothing left to teach.
_LEARNT = 1e-3
_ZERO_RATES = 5
# A schedule has glided down if it got below this share of its peak, or fell so in two records.
_OF_PEAK, _FALLING = 0.02, 0.75
_LAST_DIGITS = (1e-4, 1e-5, 1e-6)
_NEAR_LN2, _PINNED_RECORDS, _PINNED_STEPS = 0.001, 8, 20
_NOTHING = 1e-9


def _is_zero(values: Floats) -> Flags:
    return np.equal(values, 0)


def _is_ln2(values: Floats) -> Flags:
    return np.abs(values - math.log(2)) < _NEAR_LN2


def _zero_norm(context: RuleContext) -> Iterator[Finding]:
    loss = context.supervised_loss
    length = _ZERO_NORMS_OF_POLICY if context.is_reinforcement else _ZERO_NORMS
    advice = "Print the number of trainable parameters; with checkpointing, enable input gradients."
    for seen in context.sightings(context.norm, Streak, _is_zero, length, _CALM):
        began = seen.began.step
        skipped = not seen.episode.began and value_near(context.rate, seen.raised.step) == 0
        learnt = loss and 0 <= mean_until(loss, began - 1, _RECENT) < _LEARNT * loss.first.value
        harmless = (
            learnt
            or has_solved_its_task(context, seen)
            or (skipped and seen.through.step - began < _SETTLING_STEPS)
        )
        yield seen.told(
            "info" if harmless else "warning", "{name} is exactly 0 from step {began}.", advice
        )


def _has_glided_down(rates: Floats) -> bool:
    """A schedule glides down to zero, and a log may round the last of it away."""
    if len(rates) <= 2:
        return False
    peak, last = sampled_peak(rates), rates[-1]
    rounded = last in _LAST_DIGITS and last < peak
    return bool(last < _OF_PEAK * peak or last < _FALLING * rates[:-2][-1] or rounded)


def _zero_rate(context: RuleContext) -> Iterator[Finding]:
    advice = "In fp16 every step may be overflowing: try bf16. Else check the schedule's length."
    for seen in context.sightings(context.rate, Streak, _is_zero, _ZERO_RATES, 1, _SETTLING_STEPS):
        glided = _has_glided_down(seen.series.values[: seen.episode.began])
        yield seen.told(
            "info" if glided else "warning", "{name} stays at 0 from step {began}.", advice
        )


def _pinned_preference(context: RuleContext) -> Iterator[Finding]:
    roles = context.run.roles
    sign = context.run.get(roles.margin or roles.preference_accuracy)
    if sign is None:
        return
    message = "{name} is pinned at ln 2 from step {began}, and {sign} is 0."
    advice = "The policy still equals the reference: check that the adapter is trainable."
    for seen in context.sightings(
        context.loss, Streak, _is_ln2, _PINNED_RECORDS, _CALM, _PINNED_STEPS
    ):
        shown = sign.between(seen.began.step, seen.raised.step)
        if len(shown) and (np.abs(shown) < _NOTHING).all():
            yield seen.told("warning", message, advice, sign=sign.name)


def check(context: RuleContext) -> list[Finding]:
    return [*_zero_norm(context), *_zero_rate(context), *_pinned_preference(context)]


RULE = Rule("no_gradient", check)
