"""Doubts a log whose steps are only positions, by what its curves show of their order.

With no counter, nothing but the values can tell that one name stands for several things, or that
training has started again.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.log import Log
from trainwatch._model.series import Floats, Series

_MAY_START_AGAIN = Inference(
    Topic.LAUNCH,
    "Its rows are taken for one training, though a new one may begin among them",
    "they have no steps, and the loss jumps back to where it began",
    Certainty.GUESSED,
    "log the epoch with each value",
)
# A loss that has fallen by this share has learnt, and steadily if this share of its moves are down.
_LEARNED, _STEADY = 0.3, 0.75
_MOST_POINTS, _CURVES_TRIED = 2000, 8
# A pattern counts if it repeats this often, and accounts for this share of a curve's moves.
_LEAST_ROUNDS, _MOST_ROUNDS, _EXPLAINED = 8, 40, 0.7
_PERIODS = range(2, 9)
_LEAST_COUNTED = 4
# Training and validation, and perhaps a test.
_NUMBERS_OF_SPLITS = (2, 3)


def doubts_of(log: Log) -> Iterator[Inference]:
    if not log.positional:
        return
    if log.loss and not log.traits.is_console and _jumps_back(log.loss.values[:_MOST_POINTS]):
        yield _MAY_START_AGAIN
    curves = sorted(log.series.values(), key=lambda one: metrics.kind(one.name))[:_CURVES_TRIED]
    results = [one for one in curves if metrics.kind(one.name) <= metrics.Kind.TASK]
    for one in results:
        if period := _period_of(one.values):
            conclusion = f"{one.name} is taken for one curve, though it may be {period} in turn"
            evidence = f"it has no steps, and rises and falls in the same way every {period} values"
            hint = "give each data set's result a name of its own"
            yield Inference(Topic.SPLIT, conclusion, evidence, Certainty.GUESSED, hint)
            break
    else:
        if log.loss and (count := _values_in_each_epoch(log.loss, log.series.get("epoch"))):
            conclusion = f"{log.loss.name} is taken for one curve, though it may be {count} in turn"
            evidence = f"it has no steps, and just {count} values in every epoch"
            hint = "say on each line which split or rank it is of, or print the step"
            yield Inference(Topic.SPLIT, conclusion, evidence, Certainty.GUESSED, hint)
    others = (one for one in curves if one not in results and one.name != "epoch")
    if "epoch" not in log.series and (counter := next(filter(_counts_again, others), None)):
        evidence = f"they have no steps, and {counter.name} looks like a count that starts again"
        yield _MAY_START_AGAIN._replace(evidence=evidence)


def _jumps_back(values: Floats) -> bool:
    """Whether a loss fell steadily, and then did so once more from where it had begun."""
    before, after, later = values[1:-2], values[2:-1], values[3:]
    with np.errstate(all="ignore"):
        fallen = values[0] - before
        falls = np.cumsum(np.diff(values) < 0)[: len(before)]
        is_steady = falls >= _STEADY * np.arange(1, len(before) + 1)
        is_back = (fallen > _LEARNED * abs(values[0])) & (
            abs(after - values[0]) < _LEARNED * fallen
        )
        return bool((is_steady & is_back & (before < later) & (later < after))[1:].any())


def _period_of(values: Floats) -> int | None:
    """Returns the length of a pattern in which the first values rise and fall, if there is one."""
    with np.errstate(all="ignore"):
        moves = np.nan_to_num(np.sign(np.diff(values[: _MOST_ROUNDS * _PERIODS.stop])))
    for period in _PERIODS:
        rounds = min(len(moves) // period, _MOST_ROUNDS)
        if rounds < _LEAST_ROUNDS:
            return None
        table = moves[: rounds * period].reshape(rounds, period)
        if table.mean(axis=0).var() > _EXPLAINED * table.var() > 0:
            return period
    return None


def _values_in_each_epoch(loss: Series, epochs: Series | None) -> int | None:
    """Returns 2 or 3 if every whole epoch has that many losses, which may be one for each split."""
    if epochs is None:
        return None
    with_loss = np.isin(epochs.steps[:_MOST_POINTS], loss.steps[:_MOST_POINTS])
    _, counts = np.unique(epochs.values[:_MOST_POINTS][with_loss], return_counts=True)
    whole = counts[:-1].tolist()
    is_even = len(whole) >= _LEAST_COUNTED and len(set(whole)) == 1
    return int(whole[0]) if is_even and whole[0] in _NUMBERS_OF_SPLITS else None


def _counts_again(series: Series) -> bool:
    """Whether whole numbers rise by equal strides, and at some point fall back to their first."""
    values = series.values[:_MOST_POINTS]
    if len(values) <= _LEAST_COUNTED or not (values == np.floor(values)).all():
        return False
    with np.errstate(all="ignore"):
        moves = np.diff(values)
    is_stride = moves == moves[0]
    is_counting = moves[0] > 0 and is_stride[:_LEAST_COUNTED].all() and not is_stride.all()
    return bool(is_counting and (values[1:][~is_stride] <= values[0]).all())
