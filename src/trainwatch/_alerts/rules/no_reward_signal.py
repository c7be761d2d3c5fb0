"""Every completion of a prompt gets the same reward, so there is nothing to learn from."""

from __future__ import annotations

from collections.abc import Iterator

from trainwatch._alerts.detector import Streak
from trainwatch._alerts.rule import Finding, Rule, RuleContext, finding

_LENGTH = 10


def check(context: RuleContext) -> Iterator[Finding]:
    # Newer TRL takes `reward_std` over the whole batch, so the fraction is the better sign.
    fraction = context.run.find("frac_reward_zero_std")
    series, alike = (fraction, 1) if fraction else (context.run.find("reward_std"), 0)
    if series is None:
        return
    for episode in context.episodes(
        "rewards alike", series, lambda: Streak(lambda x: x == alike, _LENGTH, 2)
    ):
        step = series.point(episode.began).step
        message = f"{series.name} is {alike} from step {step:,}: all completions score alike."
        advice = "Print completions with their rewards, and check whether they are being cut off."
        yield finding(series, episode, "warning", message, advice)


RULE = Rule("no_reward_signal", check)
