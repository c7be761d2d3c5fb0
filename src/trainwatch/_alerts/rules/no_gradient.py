"""The weights are not changing."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from trainwatch._alerts.detector import Streak
from trainwatch._alerts.rule import Finding, Rule, RuleContext, finding, mean_until, value_near
from trainwatch._model.series import Flags, Floats

_PREFERENCE_SIGNS = ("rewards/margins", "rewards/accuracies", "accuracy")


def _is_zero(values: Floats) -> Flags:
    return np.equal(values, 0)


def _is_ln2(values: Floats) -> Flags:
    return np.abs(values - math.log(2)) < 0.001


def _zero_norm(context: RuleContext) -> Iterator[Finding]:
    norm, loss = context.norm, context.supervised_loss
    if norm is None:
        return
    # In GRPO a batch whose rewards are all alike has no gradient, and that is common.
    length = 10 if context.run.roles.reinforcement else 5
    for episode in context.episodes(
        f"zero norm {length}", norm, lambda: Streak(_is_zero, length, calm=2)
    ):
        began = norm.point(episode.began).step
        last = norm.point(min(episode.began + 50, (episode.ended or len(norm)) - 1)).step
        skipped = (
            not episode.began and value_near(context.rate, norm.point(episode.raised).step) == 0
        )
        learnt = loss and 0 <= mean_until(loss, began - 1, 4) < 1e-3 * loss.first.value
        harmless = learnt or (skipped and last - began < 50)
        message = f"{norm.name} is exactly 0 from step {began:,}."
        advice = (
            "Print the number of trainable parameters; with checkpointing, enable input gradients."
        )
        yield finding(norm, episode, "info" if harmless else "warning", message, advice)


def _has_glided_down(rates: Floats) -> bool:
    """A schedule glides down to zero, and a log may round the last of it away."""
    if len(rates) < 3:
        return False
    peak = rates[:: len(rates) // 64 + 1].max()
    rounded = rates[-1] in (1e-4, 1e-5, 1e-6) and rates[-1] < peak
    return bool(rates[-1] < 0.02 * peak or rates[-1] < 0.75 * rates[-3] or rounded)


def _zero_rate(context: RuleContext) -> Iterator[Finding]:
    rate = context.rate
    if rate is None:
        return
    for episode in context.episodes("zero rate", rate, lambda: Streak(_is_zero, 5, steps=50)):
        glided = _has_glided_down(rate.values[: episode.began])
        message = f"{rate.name} stays at 0 from step {rate.point(episode.began).step:,}."
        advice = (
            "In fp16 every step may be overflowing: try bf16. Else check the schedule's length."
        )
        yield finding(rate, episode, "info" if glided else "warning", message, advice)


def _pinned_preference(context: RuleContext) -> Iterator[Finding]:
    loss = context.loss
    sign = next(filter(None, map(context.run.get, _PREFERENCE_SIGNS)), None)
    if loss is None or sign is None:
        return
    for episode in context.episodes("ln 2", loss, lambda: Streak(_is_ln2, 8, calm=2, steps=20)):
        began, raised = loss.point(episode.began).step, loss.point(episode.raised).step
        shown = sign.between(began, raised)
        if len(shown) and (np.abs(shown) < 1e-9).all():
            message = f"{loss.name} is pinned at ln 2 from step {began:,}, and {sign.name} is 0."
            advice = "The policy still equals the reference: check that the adapter is trainable."
            yield finding(loss, episode, "warning", message, advice)


def check(context: RuleContext) -> Iterator[Finding]:
    yield from _zero_norm(context)
    yield from _zero_rate(context)
    yield from _pinned_preference(context)


RULE = Rule("no_gradient", check)
