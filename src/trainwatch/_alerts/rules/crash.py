"""The rule for a job that has died. Its advice comes from the table of causes."""

from __future__ import annotations

from collections.abc import Iterator

from trainwatch._alerts.rule import Finding, Rule, RuleContext
from trainwatch._model.causes import advice_after

_AFTER_TRAINING = "Only what came next has failed. Check that the model was saved and tested."


def _check_crashed(context: RuleContext) -> Iterator[Finding]:
    """Reports a crash that ended the run as critical, and those of earlier launches as resolved."""
    run = context.run
    for index, launch in enumerate(run.launches[:-1]):
        crash = launch.ending.crash
        if crash and not crash.was_imposed:
            step, advice = launch.last_step or 0, advice_after(crash)
            finding = Finding.at_step(step, "info", crash.with_rank, advice, variant=str(index))
            yield finding._replace(active=False)
    if crash := run.crash:
        message, advice = crash.with_rank, advice_after(crash)
        # A `finally` block may say that training has finished, however far it had come.
        is_whole = run.max_steps and not run.is_short_of_total
        if is_whole and run.launches and run.launches[-1].ending.finished:
            message, advice = f"After training had finished: {message}", _AFTER_TRAINING
        yield Finding.at_step(run.step or 0, "critical", message, advice)


CRASHED = Rule("crashed", _check_crashed, is_momentary=True, needs_no_history=True)
