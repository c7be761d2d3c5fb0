"""Tells a loss that climbs with the learning rate at the very start from one that diverges."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.detector import Episode
from trainwatch._alerts.rule import RuleContext
from trainwatch._model.series import Series
from trainwatch._model.training import Training

# In records: by when the rise must have begun, and how long warm-up may explain it.
_FROM_THE_START, _PATIENCE = 8, 512
_OPENING, _RECENT, _LEVEL = 3, 4, 8
# A detector's loss starts near zero, while it matches no boxes, and never returns there.
_HIGHEST, _DETECTORS_HIGHEST = 2, 30
# At this share of its peak, it has turned.
_TURNED = 0.9


def judged(context: RuleContext, loss: Series, rise: Episode) -> Episode:
    """The rise, not grave for as long as warm-up can explain it, and ended once it has."""
    if rise.began >= _FROM_THE_START or rise.raised >= _PATIENCE or context.rate is None:
        return rise
    x, steps = loss.values[:_PATIENCE], loss.steps[:_PATIENCE]
    rates = context.rate.values[np.maximum(context.rate.steps.searchsorted(steps, "right") - 1, 0)]
    detector = context.run.training is Training.DETECTION
    highest = (_DETECTORS_HIGHEST if detector else _HIGHEST) * x[:_OPENING].mean()
    recent, level = rolling.mean(x, _RECENT), rolling.mean(x, _LEVEL)
    explained = (rates > rolling.before(rates, _RECENT)) & (recent <= highest)
    explained[_PATIENCE - 1 :] = False
    settled = detector & (level < _TURNED * np.fmax.accumulate(level))
    if rise.ended is not None:
        settled[rise.ended :] = True
    decided = rise.raised + np.flatnonzero((settled | ~explained)[rise.raised :])
    if not len(decided):
        return replace(rise, grave=False)
    at = int(decided[0])
    if settled[at] and at > rise.raised:
        return replace(rise, grave=False, ended=at)
    return replace(rise, raised=at, facts={**rise.facts, "level": recent[at]})
