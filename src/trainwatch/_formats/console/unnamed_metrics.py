"""Names the curves whose lines say only which split they are for, by the way that they go.

CatBoost prints `learn: 0.68 test: 0.69`, and never the metric's name. It is read as a loss. But
boosting lowers a loss on the training data with every tree, so one that has risen is a score, such
as accuracy, and its best is its highest.

Other scripts print `train 3.57 val 3.60`. Those are losses if the first has fallen. A lone `val` is
one if it has fallen to about where the training loss is. `Train: 93.1 Valid: 75.1` are scores if
they rise from the start, or if the first has risen while a loss has fallen. That is only a guess,
since timings and diverging losses rise too.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping

from trainwatch._model import metrics, roles
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.log import Log
from trainwatch._model.series import Series

_AS_SCORES = {"learn_loss": "learn_score", "test_loss": "test_score"}
_RISES = Inference(
    Topic.ROLE, "Its unnamed metric is a score, and no loss", "it rises as training goes on"
)
_SEEM_SCORES = _RISES._replace(
    certainty=Certainty.GUESSED, hint="print the metric's name, or give it with --pattern"
)
_FALLS = Inference(Topic.ROLE, "Its unnamed metric is a loss", "it falls as training goes on")
_LEAST_POINTS = 3
_FALLEN_TO = 0.9
_LARGEST_SCORE = 100.0
# A mean of the training loss is within this share of a batch's.
_ALIKE = 0.3


def with_metrics_named(log: Log) -> Log:
    learned = log.series.get("learn_loss")
    if learned and learned.first.value < learned.last.value <= 1:
        return _renamed(log, _AS_SCORES, _RISES)
    if losses := _unnamed_losses(log):
        return _renamed(log, {name: f"{name}_loss" for name in losses}, _FALLS)
    if scores := _unnamed_scores(log):
        return _renamed(log, {name: f"{name}_score" for name in scores}, _SEEM_SCORES)
    return log


def _unnamed_scores(log: Log) -> list[str]:
    """Returns the curves that are named only by a split, if they rise as scores do."""
    bare = [name for name in log.series if name.lower() in metrics.SPLIT_WORDS]
    curves, loss = [log.series[name] for name in bare], log.loss
    if len(bare) < 2 or (loss and loss.last.value >= loss.first.value):
        return []
    # The loss on held-out data may rise too, but it falls at first.
    largest = _LARGEST_SCORE if loss else 1.0
    trained = [curve for curve in curves if not metrics.is_evaluation(curve.name)]
    rise = all(
        len(curve) >= _LEAST_POINTS and curve.first.value < curve.last.value <= largest
        for curve in trained or curves
    )
    early = (curve.values[0] < curve.values[1:_LEAST_POINTS] for curve in curves)
    return bare if rise and ((trained and loss) or all(map(all, early))) else []


def _unnamed_losses(log: Log) -> list[str]:
    """Returns the curves that are named only by a split, if they are losses."""
    bare = [name for name in log.series if name.lower() in metrics.SPLIT_WORDS]
    first = log.series[min(bare, key=metrics.is_evaluation)] if bare else None
    if not first or len(first) < _LEAST_POINTS or not _has_fallen(first):
        return []
    losses = tuple(filter(metrics.is_loss, log.series))
    if any(map(metrics.names_a_split, losses)):
        return []
    # Beside a loss that is unlike it, it may be an accuracy that has collapsed.
    main = roles.main_loss(losses)
    batches = log.series[main].between(first.first.step, first.last.step) if main else ()
    is_alike = any(math.isclose(v, first.last.value, rel_tol=_ALIKE) for v in batches[-3:])
    return bare if is_alike or not (main or metrics.is_evaluation(first.name)) else []


def _has_fallen(curve: Series) -> bool:
    """Whether a curve ends below its start, or was mostly below it before it diverged."""
    early = curve.values[1 : len(curve) // 2 + 1]
    fell_first = (
        len(early) >= _LEAST_POINTS and (early < _FALLEN_TO * curve.first.value).mean() > 0.5
    )
    return bool(fell_first) or not curve.last.value >= curve.first.value


def _renamed(log: Log, names: Mapping[str, str], reason: Inference) -> Log:
    curves = log.curves.renamed(names)
    return dataclasses.replace(log, curves=curves, inferences=(*log.inferences, reason))
