"""From where on a run's weights, or its loss, can no longer be trusted."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.run import Alert, Run

_NAMES = {"non_finite": "NaN", "zero_loss": "zero loss", "divergence": "divergence"}
_RECOVERED = 1.5


class Ruin(NamedTuple):
    what: str
    step: int


def ruin_of(run: Run) -> Ruin | None:
    ruins = [a for a in run.alerts if a.rule in _NAMES and a.active and a.loud]
    ruins = [alert for alert in ruins if not metrics.is_evaluation(alert.metric or "")]
    if not ruins:
        return None
    first = min(ruins, key=lambda alert: alert.step)
    # A loss often explodes for a while before it overflows.
    spikes = (a for a in run.alerts if a.rule == "loss_spike" and a.step < first.step)
    lasting = [spike.step for spike in spikes if not _recovers(run, spike, first.step)]
    return Ruin("blow-up", min(lasting)) if lasting else Ruin(_NAMES[first.rule], first.step)


def _recovers(run: Run, spike: Alert, before: int) -> bool:
    loss = run.series[spike.metric or ""]
    at, end = loss.count_before(spike.step), loss.count_before(before)
    usual = max(filter(math.isfinite, loss.values[max(at - 8, 0) : at].tolist()), default=math.inf)
    back = usual + (_RECOVERED - 1) * abs(usual)
    # The last value settles nearly every case, without a pass over the rest.
    return bool(loss.values[end - 1] <= back or np.fmin.reduce(loss.values[at:end]) <= back)


def false_zeros_from(run: Run, name: str) -> int | None:
    """The step from which this metric's zeros are a fault, and so no record low."""
    faults = (a for a in run.alerts if a.rule in ("non_finite", "zero_loss") and a.metric == name)
    return min(
        (a.step for a in faults if a.loud and run.series[name].at(a.step) == 0), default=None
    )
