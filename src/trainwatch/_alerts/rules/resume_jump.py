"""The loss did not pick up where it left off."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from trainwatch._alerts.detector import Episode
from trainwatch._alerts.rule import Finding, Rule, RuleContext, finding, mean_until
from trainwatch._text.formatting import number

_BEFORE, _AFTER = 16, 4


def check(context: RuleContext) -> Iterator[Finding]:
    loss = context.supervised_loss
    if loss is None:
        return
    for step in context.run.resumes:
        index = loss.count_before(step)
        before = loss.values[max(index - _BEFORE, 0) : index].tolist()
        after = loss.values[index : index + _AFTER].tolist()
        if len(before) < _AFTER or len(after) < _AFTER:
            continue
        level = sum(before[-_AFTER:]) / _AFTER
        wobble = max(0.0, *(later - earlier for earlier, later in pairwise(before)))
        if min(after) - level > max(0.2 * abs(level), 0.02 * abs(loss.first.value), 2 * wobble):
            resumed = sum(after) / _AFTER
            back = mean_until(loss, loss.last.step, _AFTER) < level + (resumed - level) / 4
            episode = Episode(index, index + _AFTER - 1, ended=len(loss) if back else None)
            change = f"from {number(level, 3)} to {number(resumed, 3)}"
            message = f"{loss.name} jumped {change} on resuming at step {step:,}."
            advice = (
                "Check that the weights, the optimizer and the data position were all restored."
            )
            yield finding(loss, episode, "warning", message, advice)


RULE = Rule("resume_jump", check)
