"""From where on a run's weights, or its loss, can no longer be trusted."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.run import Run

_NAMES = {"non_finite": "NaN", "zero_loss": "zero loss", "divergence": "divergence"}
# Back within this fraction of the losses just before a spike.
_RECOVERED = 0.5


class Ruin(NamedTuple):
    what: str
    step: int


def ruin_of(run: Run) -> Ruin | None:
    ruins = [a for a in run.alerts if a.rule in _NAMES and a.active and a.loud]
    ruins = [alert for alert in ruins if not metrics.is_evaluation(alert.metric or "")]
    if not ruins:
        return None
    first = min(ruins, key=lambda alert: alert.step)
    onset = _onset(run, first.step)
    return Ruin("blow-up", onset) if onset < first.step else Ruin(_NAMES[first.rule], onset)


def _onset(run: Run, step: int) -> int:
    """A loss often explodes before it overflows: this is the first spike it never got over."""
    spikes = [a.step for a in run.alerts if a.rule == "loss_spike" and a.step < step]
    loss = run.get(run.roles.loss)
    if loss is None:
        return step
    end, lowest = loss.count_before(step), math.inf
    for spike in sorted(spikes, reverse=True):
        at = loss.count_before(spike)
        lowest, end = np.fmin.reduce(loss.values[at:end], initial=lowest), at
        usual = max(filter(math.isfinite, loss.values[max(at - 8, 0) : at].tolist()), default=None)
        if usual is not None and lowest > usual + _RECOVERED * abs(usual):
            step = spike
    return step


def has_false_zeros(run: Run, name: str) -> bool:
    """Whether this metric's zeros are a fault, and so no record low."""
    faults = (a for a in run.alerts if a.rule in ("non_finite", "zero_loss") and a.metric == name)
    return any(a.loud and run.series[name].at(a.step) == 0 for a in faults)
