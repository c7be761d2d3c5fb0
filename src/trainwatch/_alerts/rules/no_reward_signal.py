"""Every completion of a prompt gets the same reward, so there is nothing to learn from."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from trainwatch._alerts.detector import Streak
from trainwatch._alerts.rule import (
    Finding,
    Rule,
    RuleContext,
    Sign,
)

_LENGTH, _CALM = 10, 2


def _sign(alike: float) -> Sign:
    return Sign(
        partial(Streak, lambda x: x == alike, _LENGTH, _CALM),
        "warning",
        "{name} is {first} from step {began}: all completions score alike.",
        "Print completions with their rewards, and check whether they are being cut off.",
    )


_ALL_ALIKE, _NO_SPREAD = _sign(1), _sign(0)


def check(context: RuleContext) -> Iterator[Finding]:
    run = context.run
    # Newer TRL takes the spread over the whole batch, so the fraction is the better sign.
    if fraction := run.get(run.roles.rewards_alike):
        return context.watch(fraction, _ALL_ALIKE)
    return context.watch(run.get(run.roles.reward_spread), _NO_SPREAD)


RULE = Rule("no_reward_signal", check)
