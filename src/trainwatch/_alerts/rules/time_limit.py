"""The job's time will run out before the training is done."""

from __future__ import annotations

import math
from collections.abc import Iterator

from trainwatch._alerts.rule import Finding, Rule, RuleContext
from trainwatch._model.run import Run, Severity
from trainwatch._text.formatting import duration, plural

# The rate is an estimate, so a run that misses by less than this share of what is left may make it.
_MARGIN = 0.02


def _save_interval(run: Run) -> float | None:
    saved = [checkpoint.step for checkpoint in run.usable_checkpoints]
    if run.plan.saves_each_epoch and run.epoch and run.step:
        return max(run.step / run.epoch, 1)
    spacing = saved[-1] - (saved[-2] if len(saved) > 1 else 0) if saved else None
    return run.plan.save_interval or spacing


def check(context: RuleContext) -> Iterator[Finding]:
    run, step, rate = context.run, context.run.step or 0, context.run.timing.steps_per_second
    if not (run.job and run.job.ends and run.max_steps and rate and run.status == "running"):
        return
    last = step + rate * max(run.job.ends - run.timing.updated, 0)
    if run.max_steps - last <= _MARGIN * (run.max_steps - step):
        return
    on_disk = max((checkpoint.step for checkpoint in run.usable_checkpoints), default=0)
    limit, interval = int(last), _save_interval(run)
    saved = max(round(math.floor(limit / interval) * interval), on_disk) if interval else on_disk
    severity: Severity = "critical" if saved <= on_disk else "warning"
    if saved > on_disk:
        saves = f"the last save will be {saved:,}"
    else:
        saves = f"no save will come after {saved:,}" if saved else "no save will come in time"
    lost = plural(limit - saved, "step")
    message = f"The limit comes near step {limit:,}; {saves}; {lost} will be lost."
    if run.job.goes_on:
        # With no save to go on from, the next launch would only repeat this one.
        severity = "info" if saved else severity
        message += " The job is set to go on."
    more = duration((run.max_steps - last) / rate)
    advice = f"It needs about {more} more. Have the limit raised, or queue a job that resumes it."
    yield Finding(severity, True, step, step, message, advice)


RULE = Rule("time_limit", check, momentary=True)
