"""The loss did not pick up where it left off."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from trainwatch._alerts.detector import Episode
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sighting, mean_until
from trainwatch._analysis.timeline import checkpoint_before

_BEFORE, _AFTER = 16, 4
# A jump exceeds these shares of the level and of the first loss, and twice any recent step up.
_OF_LEVEL, _OF_FIRST = 0.2, 0.02
# It is over when this share of it is left.
_OVER = 0.25


def check(context: RuleContext) -> Iterator[Finding]:
    loss = context.supervised_loss
    if loss is None:
        return
    message = "{name} jumped from {level} to {resumed} on resuming from step {saved:,}."
    advice = "Check that the weights, the optimizer and the data position were all restored."
    for step in context.run.resumes:
        index = loss.count_before(step)
        before = loss.values[max(index - _BEFORE, 0) : index].tolist()
        after = loss.values[index : index + _AFTER].tolist()
        if len(before) < _AFTER or len(after) < _AFTER:
            continue
        level, resumed = sum(before[-_AFTER:]) / _AFTER, sum(after) / _AFTER
        wobble = max(0.0, *(later - earlier for earlier, later in pairwise(before)))
        least = max(_OF_LEVEL * abs(level), _OF_FIRST * abs(loss.first.value), 2 * wobble)
        if min(after) - level > least:
            back = mean_until(loss, loss.last.step, _AFTER) < level + _OVER * (resumed - level)
            facts = {"level": level, "resumed": resumed}
            episode = Episode(index, index + _AFTER - 1, True, facts, len(loss) if back else None)
            saved = checkpoint_before(context.run, step)
            yield Sighting(loss, episode).told("warning", message, advice, saved=saved)


RULE = Rule("resume_jump", check, within_one_fold=True)
