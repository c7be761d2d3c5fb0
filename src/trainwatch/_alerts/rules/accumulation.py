"""The training loss is summed over accumulated batches, where it should be their mean."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator

from trainwatch._alerts.rule import Finding, Rule, RuleContext, mean_until

# The first so many evaluations are compared with the mean of the last few losses before each.
_EVALUATIONS, _LOSSES = 4, 4
# Dropout and augmentation give ratios too, but small ones that drift.
_LEAST_RATIO, _STEADY, _NEAR = 3.2, 0.25, 0.2
_USUAL = (4, 8, 16, 32, 64, 128)


def check(context: RuleContext) -> Iterator[Finding]:
    loss, evaluated, setting = (
        context.supervised_loss,
        context.eval_loss,
        context.run.plan.accumulation,
    )
    if not (loss and evaluated) or len(evaluated) < _EVALUATIONS or setting == 1:
        return
    points = [evaluated.point(index) for index in range(_EVALUATIONS)]
    ratios = [mean_until(loss, p.step, _LOSSES) / p.value for p in points if p.value > 0]
    ratios = list(filter(math.isfinite, ratios))  # One may come before any loss.
    if len(ratios) < _EVALUATIONS - 1:
        return
    ratio = statistics.median(ratios)
    counts = (setting,) if setting else _USUAL if ratio > _LEAST_RATIO else ()
    count = next((count for count in counts if abs(ratio / count - 1) < _NEAR), None)
    if count and max(ratios) - min(ratios) < _STEADY * ratio:
        told = "the steps of accumulation" if setting else "as if summed over accumulated batches"
        message = f"{loss.name} is steadily about {count} times {evaluated.name}, {told}."
        advice = "Compare with no accumulation. If the loss is summed, the gradients are as well."
        is_sure = setting and ratio > _LEAST_RATIO
        began, raised = points[0].step, points[-1].step
        yield Finding(
            "warning" if is_sure else "info", True, began, raised, message, advice, loss.name
        )


RULE = Rule("accumulation", check, title="Loss times accumulation")
