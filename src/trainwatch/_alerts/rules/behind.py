"""The run trails its siblings by far more than their noise. `sweeps` has the thresholds."""

from __future__ import annotations

from collections.abc import Iterator

from trainwatch._alerts.rule import Finding, Rule, RuleContext
from trainwatch._text.formatting import duration, number, plural


def check(context: RuleContext) -> Iterator[Finding]:
    run, trailing = context.run, context.external.trailing
    if trailing is None:
        return
    metric, step, value, leader, leaders_value, noise = trailing
    steps_left = plural((run.max_steps or 0) - (run.step or 0), "step")
    ends = run.timing.ends
    saved = f"about {duration(ends - run.timing.updated)}" if ends else steps_left
    message = (
        f"{metric} is {number(value)} at step {step:,}, where {leader} had {number(leaders_value)} "
        f"(noise {number(noise, 1)}). Stopping it would save {saved}."
    )
    advice = "Stop it yourself if the sweep is only to find the best; trainwatch signals no job."
    yield Finding("info", True, step, step, message, advice, metric)


RULE = Rule("behind", check, momentary=True)
