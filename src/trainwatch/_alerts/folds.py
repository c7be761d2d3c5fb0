"""Where training began again with a new model while the steps went on, as in k-fold validation."""

from __future__ import annotations

from functools import partial

from trainwatch._alerts import rolling
from trainwatch._alerts.detector import Streak
from trainwatch._alerts.rule import Finding, RuleContext
from trainwatch._model.series import Flags, Floats

_SLACK = 2


def _goes_back(epochs: Floats) -> Flags:
    # Far back: a resume with another batch size moves the epoch a little.
    return epochs < rolling.before(epochs) / 2


def _changes(folds: Floats) -> Flags:
    return folds > rolling.before(folds)


_NEW_EPOCHS, _NEW_FOLDS = (partial(Streak, test) for test in (_goes_back, _changes))


def spans_two_folds(context: RuleContext, found: Finding) -> bool:
    run = context.run
    starts = [
        *context.sightings(run.get("epoch"), _NEW_EPOCHS),
        *context.sightings(run.get(run.roles.fold), _NEW_FOLDS),
    ]
    series = run.get(found.metric)
    # Where it began is known only to within a few records.
    before = (
        series.steps[max(series.count_before(found.step) - _SLACK, 0)] if series else found.step
    )
    return any(before <= start.began.step <= found.raised_step for start in starts)
