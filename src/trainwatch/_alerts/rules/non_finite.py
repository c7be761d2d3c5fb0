"""NaN and infinity, also where the trainer disguises them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from trainwatch._alerts.detector import Episode, Streak
from trainwatch._alerts.rule import Finding, Rule, RuleContext, finding, value_near, without_echoes
from trainwatch._model import metrics
from trainwatch._model.metrics import Kind
from trainwatch._model.series import Flags, Floats, Series
from trainwatch._text.formatting import number

_ADVICE = "Resume from a checkpoint before this step, in bf16 or fp32 and at a lower learning rate."
_BLOWN_UP = 1e4


def _not_finite(values: Floats) -> Flags:
    return ~np.isfinite(values)


def _is_root_two(values: Floats) -> Flags:
    """DeepSpeed puts -1 for an invalid norm, and two of those combine to this."""
    return np.abs(values - math.sqrt(2)) < 2.2e-4


def hides_nan(context: RuleContext, loss: Series, zeros: Episode) -> str | None:
    """Why a stretch of zero losses is taken for NaN, if it is."""
    norm = value_near(context.norm, loss.point(zeros.raised).step)
    if norm is not None and not math.isfinite(norm):
        return f"{context.run.roles.grad_norm} is {number(norm)}"
    if norm is not None and _is_root_two(np.array(norm)):
        return f"{context.run.roles.grad_norm} is stuck at 1.41421"
    earlier = loss.values[max(zeros.began - 2, 0) : zeros.began].tolist()
    if earlier and max(earlier) > _BLOWN_UP * max(abs(loss.first.value), 1):
        return f"it had just reached {number(max(earlier))}"
    return None


def _training(context: RuleContext) -> Iterator[Finding]:
    loss, norm = context.loss, context.norm
    if loss:
        for episode in context.episodes("nan loss", loss, lambda: Streak(_not_finite, calm=5)):
            step, value = loss.point(episode.began)
            message = f"{loss.name} is {number(value)} at step {step:,}."
            last_norm = norm.at(loss.last.step) if norm else None
            if episode.active and last_norm and math.isfinite(last_norm):
                message += " The gradient norm is finite, so only a running mean may be spoilt."
            yield finding(loss, episode, "critical", message, _ADVICE)
        for episode in context.episodes(
            "hidden nan", loss, lambda: Streak(lambda x: x == 0, 2, calm=3)
        ):
            if evidence := hides_nan(context, loss, episode):
                step = loss.point(episode.began).step
                message = f"{loss.name} reads 0 from step {step:,} and {evidence}: a hidden NaN."
                yield finding(loss, episode, "critical", message, _ADVICE)
    if norm:
        for episode in context.episodes("root two", norm, lambda: Streak(_is_root_two, 3, calm=3)):
            step = norm.point(episode.began).step
            message = f"{norm.name} repeats 1.41421 from step {step:,}: DeepSpeed's sign of NaN."
            yield finding(norm, episode, "critical", message, _ADVICE)
        lasting = context.episodes(
            "lasting nan norm", norm, lambda: Streak(_not_finite, 8, 5, steps=50)
        )
        for episode in lasting:
            step = norm.point(episode.began).step
            message = f"{norm.name} stays not finite from step {step:,}, so no step is applied."
            yield finding(norm, episode, "warning", message, _ADVICE)


def _lesser(context: RuleContext) -> Iterator[Finding]:
    losses = (s for s in context.run.series.values() if metrics.kind(s.name) == Kind.TRAIN_LOSS)
    for part in islice((series for series in losses if series is not context.loss), 8):
        for episode in context.episodes(
            f"nan {part.name}", part, lambda: Streak(_not_finite, 3, calm=2)
        ):
            message = f"{part.name} is not finite from step {part.point(episode.began).step:,}."
            yield finding(part, episode, "warning", message, _ADVICE)
    if evaluated := context.eval_loss:
        for episode in context.episodes("nan eval", evaluated, lambda: Streak(_not_finite)):
            step, value = evaluated.point(episode.began)
            message = f"{evaluated.name} is {number(value)} at step {step:,}."
            advice = "Look for evaluation examples whose labels were all truncated away."
            yield finding(evaluated, episode, "warning", message, advice)
    if norm := context.norm:
        for episode in context.episodes("nan norm", norm, lambda: Streak(_not_finite, calm=10)):
            step, value = norm.point(episode.began)
            message = f"{norm.name} is {number(value)} at step {step:,}: a skipped step."
            advice = "A few are normal in fp16. If they keep coming, switch to bf16."
            yield finding(norm, episode, "info", message, advice)


def check(context: RuleContext) -> list[Finding]:
    return without_echoes([*_training(context), *_lesser(context)])


RULE = Rule("non_finite", check, title="Not finite", failure="NaN", finds_false_zeros=True)
