"""Every completion of a prompt gets the same reward, so there is nothing to learn from."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from trainwatch._alerts import repetition
from trainwatch._alerts.detector import Streak
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sign
from trainwatch._alerts.solved import has_solved_its_task

_LENGTH, _CALM = 10, 2
_ALL_ALIKE, _NO_SPREAD = (partial(np.equal, value) for value in (1, 0))
_CONSTANT = Sign(
    repetition.constancy,
    "warning",
    "{name} has been exactly {first} in every record.",
    "Print completions with their rewards, and check the reward function.",
)


def check(context: RuleContext) -> Iterator[Finding]:
    run = context.run
    # Newer TRL takes the spread over the whole batch, so the fraction is the better sign.
    series = run.get(run.roles.rewards_alike or run.roles.reward_spread)
    if series is None:
        yield from context.watch(context.of_policy(run.roles.reward), _CONSTANT)
    test = _ALL_ALIKE if run.roles.rewards_alike else _NO_SPREAD
    for seen in context.sightings(series, Streak, test, _LENGTH, _CALM):
        if has_solved_its_task(context, seen):
            message = "{name} is {first} from step {began}: all completions get the top reward."
            yield seen.told("info", message, "It has nothing left to learn from these prompts.")
        else:
            message = "{name} is {first} from step {began}: all completions score alike."
            advice = "Print completions with their rewards, and check whether they are cut off."
            yield seen.told("warning", message, advice)


RULE = Rule("no_reward_signal", check)
