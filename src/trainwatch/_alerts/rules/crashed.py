"""A crash is on record."""

from __future__ import annotations

from collections.abc import Iterator

from trainwatch._alerts.rule import Finding, Rule, RuleContext

_ADVICE = (
    (
        ("cuda out of memory", "outofmemory"),
        "Lower the batch size or length, or checkpoint gradients.",
    ),
    (
        ("oom", "out of memory", "killed"),
        "The host may be out of memory: ask for more, or use fewer workers.",
    ),
    (("time limit",), "Resume from the last complete checkpoint, with a longer time limit."),
    (("nccl", "watchdog"), "One rank died or fell behind: find the first error in any rank's log."),
    (("no space left",), "Free disk space, and resume from the last complete checkpoint."),
)
_OTHERWISE = "Read the log's tail in Details, then resume from the last complete checkpoint."


def check(context: RuleContext) -> Iterator[Finding]:
    if cause := context.run.crash:
        step, lower = context.run.step or 0, cause.lower()
        advice = next(
            (text for signs, text in _ADVICE if any(s in lower for s in signs)), _OTHERWISE
        )
        yield Finding("critical", True, step, step, cause, advice)


RULE = Rule("crashed", check, momentary=True)
