"""From where on a run's weights, or its loss, can no longer be trusted."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from trainwatch._alerts.rule import Rule
from trainwatch._model import metrics
from trainwatch._model.run import Alert, Failure, Run

# Back within this fraction of the losses just before a spike.
_RECOVERED, _JUST_BEFORE = 0.5, 8

Raised = Sequence[tuple[Rule, Alert]]


def last_healthy_step(raised: Raised) -> int | None:
    steps = (
        a.step for rule, a in raised if rule.heeds_training and a.active and a.is_warning_or_worse
    )
    return min(steps, default=None)


def failure_of(run: Run, raised: Raised) -> Failure | None:
    failures = [
        Failure(rule.failure, alert.step)
        for rule, alert in raised
        if rule.failure and alert.active and alert.is_warning_or_worse
        # A bad evaluation loss may come of the evaluation's own data.
        if run.kind_of(alert.metric or "") != metrics.Kind.EVAL_LOSS
    ]
    if not failures:
        return None
    first = min(failures, key=lambda failure: failure.step)
    spikes = [a.step for rule, a in raised if rule.may_begin_failure and a.step < first.step]
    onset = _onset(run, first.step, spikes)
    return Failure("blow-up", onset) if onset < first.step else first


def false_zeros_of(run: Run, raised: Raised) -> frozenset[str]:
    faults = (
        alert for rule, alert in raised if rule.finds_false_zeros and alert.is_warning_or_worse
    )
    return frozenset(a.metric for a in faults if a.metric and run.series[a.metric].at(a.step) == 0)


def _onset(run: Run, step: int, spikes: list[int]) -> int:
    """A loss often explodes before it overflows: this is the first spike it never got over."""
    loss = run.get(run.roles.loss)
    if loss is None:
        return step
    end, lowest = loss.count_before(step), math.inf
    for spike in sorted(spikes, reverse=True):
        at = loss.count_before(spike)
        lowest, end = np.fmin.reduce(loss.values[at:end], initial=lowest), at
        usual = max(
            filter(math.isfinite, loss.values[max(at - _JUST_BEFORE, 0) : at].tolist()),
            default=None,
        )
        if usual is not None and lowest > usual + _RECOVERED * abs(usual):
            step = spike
    return step
