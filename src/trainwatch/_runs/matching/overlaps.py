"""Finds the same results in two logs that name them differently, or count them differently.

One job may write these, of which the second has lost its start to a resume:

    log.csv      epoch  1  2    3    4       val_loss  0.9  0.8  0.71  0.74
    events       step      80   120  160     Loss/val       0.8  0.71  0.74

They overlap, since they have the same values in the same order for as long as both go on.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.log import Log
from trainwatch._model.metrics import Kind
from trainwatch._model.series import Ints, Series
from trainwatch._runs.matching import values

_RESULTS_TRIED, _STARTS_TRIED = 3, 4
# How many different values an overlap needs. Two jobs may score alike before they train, and on a
# small data set several accuracies may be equal by chance.
_LEAST_VALUES = {Kind.EVAL_LOSS: 2, Kind.TRAIN_LOSS: 3, Kind.TASK: 5}


class Overlap(NamedTuple):
    """A metric of the first log, and the steps at which each of the two has the common values."""

    name: str
    our_steps: Ints
    their_steps: Ints

    @property
    def evidence(self) -> str:
        return f"both have the same {len(self.our_steps)} values of {self.name}, in the same order"


def overlap_of(first: Log, second: Log) -> Overlap | None:
    """Returns where the evaluations of two logs overlap, or other results if either has none."""
    ours, theirs = _evaluations(first), _evaluations(second)
    if not (ours and theirs):
        ours, theirs = _of_training(first), _of_training(second)
    pairs = list(product(ours, theirs))
    # Scores that agree prove nothing against evaluation losses that differ.
    losses = [
        (a, b) for a, b in pairs if metrics.kind(a.name) is metrics.kind(b.name) is Kind.EVAL_LOSS
    ]
    found = filter(None, (_overlap(*pair) for pair in losses or pairs))
    is_counted = not (first.positional or second.positional)
    return next((one for one in found if not (is_counted and _is_shifted(one))), None)


def _is_shifted(found: Overlap) -> bool:
    """Whether two logs count alike, and yet have the values further apart than 0 is from 1."""
    shifts = found.our_steps - found.their_steps
    return bool(shifts[0] == shifts[-1] and abs(shifts[0]) > 1)


def why_same_results(log: Log, other: Log) -> str | None:
    """Returns the evidence that two loggers of one job wrote these logs, if there is any."""
    if log.provenance.format == other.provenance.format or not (found := overlap_of(log, other)):
        return None
    # A branch from a checkpoint has its parent's evaluations too, and then other losses. So has a
    # resume, but the later log then shows that it went back.
    earlier, later = sorted((log, other), key=lambda one: one.written)
    is_resumed = bool(later.curves.resumes) and not earlier.ending.finished
    by_step = values.compare(log, other)
    if by_step.shares_start and not all(by_step.agrees[-2:]) and not is_resumed:
        return None
    return found.evidence


def candidates(logs: Sequence[Log]) -> dict[Log, list[Log]]:
    """Returns, for each log, those of other formats whose first result it has, or that have its."""
    by_format = defaultdict[str, list[tuple[Log, Series]]](list)
    for log in logs:
        by_format[log.provenance.format] += ((log, one) for one in _evaluations(log)[:1])
    found = defaultdict[Log, list[Log]](list)
    for own, curves in by_format.items() if len(by_format) > 1 else ():
        others = [pair for name in by_format if name != own for pair in by_format[name]]
        for log, other in _starting_within(curves, others):
            found[log].append(other)
            found[other].append(log)
    return found


def _starting_within(
    curves: Sequence[tuple[Log, Series]], others: Sequence[tuple[Log, Series]]
) -> Iterator[tuple[Log, Log]]:
    """Yields each log with those that have its first two values, all of them tried at once."""
    if not others:
        return
    every = np.concatenate([series.values for _, series in others])
    owners = np.repeat(np.arange(len(others)), [len(series) for _, series in others])
    for log, series in curves:
        if len(series) > 1:
            places = np.flatnonzero(values.all_near(every[:-1], series.values[0]))
            places = places[values.all_near(every[places + 1], series.values[1])]
            yield from ((log, others[owner][0]) for owner in np.unique(owners[places]).tolist())


def _evaluations(log: Log) -> list[Series]:
    names = sorted(filter(metrics.is_score, log.series), key=metrics.kind)
    return [log.series[name] for name in names[:_RESULTS_TRIED]]


def _of_training(log: Log) -> list[Series]:
    """Returns a log's loss, and its first few rewards or accuracies."""
    names = (name for name in log.series if metrics.kind(name) is Kind.TASK)
    curves = [log.series[name] for name in names if not metrics.is_evaluation(name)]
    return [*filter(None, [log.loss]), *curves][:_RESULTS_TRIED]


def _overlap(ours: Series, theirs: Series) -> Overlap | None:
    """Finds all of one series within the other, apart from a last point that is still to come."""
    least = max(_LEAST_VALUES[metrics.kind(one.name)] for one in (ours, theirs))
    starts = [(0, there) for there in _places_of_start(ours, theirs)]
    starts += [(here, 0) for here in _places_of_start(theirs, ours)]
    for here, there in starts:
        length = min(len(ours) - here, len(theirs) - there)
        common = ours.values[here : here + length]
        is_telling = len(np.unique(common[np.isfinite(common)][:100])) >= least
        is_within = len(theirs if here else ours) - length <= 1 or here == there
        if is_telling and is_within and values.are_in_turn(ours, here, theirs, there, length):
            steps = ours.steps[here : here + length], theirs.steps[there : there + length]
            return Overlap(ours.name, *steps)
    return None


def _places_of_start(series: Series, other: Series) -> list[int]:
    """Returns the first few indices at which another series has this one's first two values."""
    if min(len(series), len(other)) < 2:
        return []
    places = np.flatnonzero(values.all_near(other.values[:-1], series.values[0]))
    found = (at for at in places[:100].tolist() if values.are_in_turn(series, 0, other, at, 2))
    return list(found)[:_STARTS_TRIED]
