"""A crash is on record."""

from __future__ import annotations

from collections.abc import Iterator

from trainwatch._alerts.rule import Finding, Rule, RuleContext
from trainwatch._model.launch_span import Cause, Crash

_ADVICE = {
    Cause.DEVICE_MEMORY: "Lower the batch size or length, or checkpoint gradients.",
    Cause.HOST_MEMORY: "The host may be out of memory: ask for more, or use fewer workers.",
    Cause.TIME_LIMIT: "Resume from the last complete checkpoint, with a longer time limit.",
    Cause.COLLECTIVE: "One rank died or fell behind: find the first error in any rank's log.",
    Cause.DISK_FULL: "Free disk space, and resume from the last complete checkpoint.",
    Cause.LOSS_SCALE: "Every step overflowed in fp16: resume in bf16, or at a lower learning rate.",
}
_OTHER_ADVICE = "Read the log's tail in Details, then resume from the last complete checkpoint."


def _advice(crash: Crash) -> str:
    return _ADVICE.get(crash.cause, _OTHER_ADVICE)


def check(context: RuleContext) -> Iterator[Finding]:
    run = context.run
    for index, launch in enumerate(run.launches[:-1]):
        if (crash := launch.ending.crash) and not crash.was_imposed:
            step, advice = launch.last_step or 0, _advice(crash)
            yield Finding("info", False, step, step, crash.message, advice, variant=str(index))
    if crash := run.crash:
        yield Finding("critical", True, run.step or 0, run.step or 0, crash.message, _advice(crash))


RULE = Rule("crashed", check, momentary=True, needs_no_history=True)
