"""Tells a policy that has mastered its task from one that has nothing to learn from."""

from __future__ import annotations

from trainwatch._alerts.rule import RuleContext, Sighting

# Its reward has kept this share of the way from its first value to its highest.
_AT_THE_TOP = 0.95
_MOST_RECORDS = 4096


def has_solved_its_task(context: RuleContext, seen: Sighting) -> bool:
    reward = context.of_policy(context.run.roles.reward)
    if reward is None or not (count := reward.count_before(seen.raised.step)):
        return False
    values, first = reward.values[:count][-_MOST_RECORDS:].tolist(), reward.first.value
    return bool(values[-1] - first >= _AT_THE_TOP * (max(values) - first) > 0)
