"""A crash is on record."""

from __future__ import annotations

import re
from collections.abc import Iterator

from trainwatch._alerts.rule import Finding, Rule, RuleContext

_ADVICE = (
    (r"cuda out of memory|outofmemory", "Lower the batch size or length, or checkpoint gradients."),
    (
        r"(?<![a-z])oom(?![a-z])|out.of.memory|(?<![a-z])killed",
        "The host may be out of memory: ask for more, or use fewer workers.",
    ),
    (r"time limit", "Resume from the last complete checkpoint, with a longer time limit."),
    (r"nccl|watchdog", "One rank died or fell behind: find the first error in any rank's log."),
    (r"no space left", "Free disk space, and resume from the last complete checkpoint."),
    (r"loss scale", "Every step overflowed in fp16: resume in bf16, or at a lower learning rate."),
    (r"", "Read the log's tail in Details, then resume from the last complete checkpoint."),
)


def _advice(cause: str) -> str:
    return next(text for signs, text in _ADVICE if re.search(signs, cause, re.IGNORECASE))


def check(context: RuleContext) -> Iterator[Finding]:
    run = context.run
    for index, launch in enumerate(run.launches[:-1]):
        if (cause := launch.ending.crash) and not launch.ending.was_imposed:
            step = launch.last_step or 0
            yield Finding("info", False, step, step, cause, _advice(cause), variant=str(index))
    if cause := run.crash:
        yield Finding("critical", True, run.step or 0, run.step or 0, cause, _advice(cause))


RULE = Rule("crashed", check, momentary=True, needs_no_history=True)
