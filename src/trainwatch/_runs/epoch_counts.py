"""Puts the metrics that count epochs on the steps of a run whose loss counts steps.

A reader does that where the order of a file's records shows their places. These are the cases that
are left: the metric is in another file, or in a list of its own, or comes after all the training.
The first of these that the run has gives each epoch its step:

    times of day    the step that the loss had reached when the value was written
    epochs          the last step of that epoch
    neither         an even share of the loss's points, which is most often a guess
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.log import Log
from trainwatch._model.series import NO_STEP, Ints, Series
from trainwatch._text.formatting import listing

# How many times short of the loss's step a count of epochs is, if it skips no number or if it does.
_BEHIND, _FAR_BEHIND = 2, 10
_ROUND_INTERVAL = 5
_HAS_A_BASELINE = "it has one value more, of which the first is taken to be from before training"


class _Placing(NamedTuple):
    steps: Ints
    evidence: str
    certainty: Certainty = Certainty.INFERRED


def on_the_losses_steps(logs: Sequence[Log]) -> list[Log]:
    """Returns the logs, with each metric that counts epochs moved to the steps of the loss."""
    paced = [log for log in logs if log.loss and not log.traits.is_console]
    pacer = max(paced, key=lambda log: log.loss.last.step if log.loss else 0, default=None)
    if pacer is None or pacer.traits.counts_training:
        return list(logs)
    return [log if log.traits.is_console else _moved(log, pacer, paced, logs) for log in logs]


def _moved(log: Log, pacer: Log, paced: Sequence[Log], logs: Sequence[Log]) -> Log:
    loss = pacer.loss
    assert loss is not None
    # A log with the same loss is of another launch, or of another rank.
    if log is not pacer and (loss.name in log.series or log.positional != pacer.positional):
        return log
    moved: dict[str, Series] = {}
    reasons: dict[tuple[str, Certainty], list[str]] = {}
    for name, series in log.series.items():
        if log.positional and metrics.is_evaluation(name) and len(series) == len(loss) + 1 > 2:
            moved[name] = Series(name, series.steps - 1, series.values)
            reasons.setdefault((_HAS_A_BASELINE, Certainty.GUESSED), []).append(name)
        if _BEHIND * series.last.step > loss.last.step or len(series) + 1 >= len(loss):
            continue
        if log is pacer and log.counts_epochs:
            continue  # Each row says which epoch it is of.
        launches = [other for other in paced if loss.name in other.series]
        reached = None if log is pacer else _reached_by_then(series, log, launches)
        if reached is not None and _BEHIND * series.last.step > reached[-1]:
            continue  # It kept up with the loss of an earlier launch.
        placing = None if reached is None else _by_time(series, reached, logs)
        if _counts_by_one(series):
            placing = placing or _by_epoch(series, pacer) or _evenly(series, log, loss)
        if placing and (np.diff(placing.steps) > 0).all():
            placing.steps.flags.writeable = False
            lineage = (series.lineage, int(placing.steps[0]), placing.evidence)
            is_firm = placing.certainty is Certainty.INFERRED and not log.positional
            moved[name] = Series(
                name, placing.steps, series.values, lineage if is_firm else object()
            )
            reasons.setdefault(placing[1:], []).append(name)
    if not moved:
        return log
    series_of = {**log.series, **moved}
    on_axis = [one for one in series_of.values() if not metrics.is_off_axis(one.name)]
    curves = log.curves._replace(
        series=series_of, last_step=max((one.last.step for one in on_axis), default=NO_STEP)
    )
    if log is not pacer:
        # Its own clock and launches are in epochs, and those of the loss's log serve the run.
        curves = curves._replace(clock=None, launch_step=None, resumes=(), earlier_launches=())
        log = dataclasses.replace(log, launch=log.launch._replace(has_trained=False))
    found = (_inference(names, *why, log) for why, names in reasons.items())
    return dataclasses.replace(log, curves=curves, inferences=(*log.inferences, *found))


def _inference(names: list[str], evidence: str, certainty: Certainty, log: Log) -> Inference:
    conclusion = f"Each value of {listing(names)} is moved from its epoch to a step of the loss"
    if certainty is Certainty.GUESSED and any(map(metrics.is_score, names)):
        hint = "log each evaluation with the step that training has reached"
        return Inference(Topic.STEP, conclusion, evidence, certainty, hint, log.provenance.path)
    return Inference(Topic.STEP, conclusion, evidence, path=log.provenance.path)


def _counts_by_one(series: Series) -> bool:
    first, last = series.first.step, series.last.step
    return first in (0, 1) and len(series) > 1 and last - first == len(series) - 1


def _reached_by_then(series: Series, log: Log, paced: Sequence[Log]) -> Ints | None:
    """Returns the step of the loss as each value was written, if times of day tell that."""
    own = log.curves.clock
    timed = (n for n in paced if n is not log and n.launch.last_wall_time is not None)
    clocks = [
        n.curves.clock for n in timed if n.curves.clock and n.series.keys() != log.series.keys()
    ]
    if own is None or log.launch.last_wall_time is None or not clocks:
        return None
    times = np.concatenate([clock.values for clock in clocks])
    order = times.argsort(kind="stable")
    written = own.values[np.maximum(own.steps.searchsorted(series.steps, "right") - 1, 0)]
    places = times[order].searchsorted(written, "right") - 1
    steps = np.concatenate([clock.steps for clock in clocks])[order][places]
    return np.where(places < 0, series.steps, steps) if places[-1] >= 0 else None


def _by_time(series: Series, steps: Ints, logs: Sequence[Log]) -> _Placing | None:
    is_counting = series.steps <= np.arange(1, len(series) + 1)
    is_behind = series.steps * np.where(is_counting, _BEHIND, _FAR_BEHIND) <= steps
    # One point alone may be an evaluation of an earlier checkpoint, at its true step.
    is_telling = len(series) > 1 or series.first.step <= 1 or _counts_on(series, logs)
    fits = is_behind[1:].all() and (is_behind[0] or series.first.step <= 1)
    if is_telling and fits and (np.diff(steps) > 0).all():
        return _Placing(steps, "the loss had reached that step when the value was written")
    return None


def _counts_on(series: Series, logs: Sequence[Log]) -> bool:
    """Whether another log has the count just before this one's first, as an earlier launch does."""
    before = series.first.step - 1
    others = (log.series[series.name] for log in logs if series.name in log.series)
    return any(len(other.between(before, before)) for other in others)


def _by_epoch(series: Series, pacer: Log) -> _Placing | None:
    epochs = pacer.series.get("epoch")
    if epochs is None or (_counts_by_one(epochs) and len(epochs) <= len(series)):
        return None
    first, last = epochs.first.value, epochs.last.value
    if not (np.diff(epochs.values) >= 0).all() or not first <= 1 <= last:
        return None
    # Epochs with fractions count those that are done, so the first ends at 1.
    first = 1 if (epochs.values[:8] % 1).any() else first
    # If there is one value more than there are epochs, the first was taken before training.
    has_baseline = len(series) > np.ceil(last) - first + 1
    counts = np.arange(len(series)) + first - has_baseline
    if not last - 1 <= counts[-1] <= np.ceil(last):
        return None
    places = epochs.values.searchsorted(counts, "right") - 1
    return _Placing(np.where(places < 0, 0, epochs.steps[places]), "that epoch ends there")


def _evenly(series: Series, log: Log, loss: Series) -> _Placing:
    places = np.arange(1, len(series) + 1) * len(loss) // len(series) - 1
    each, rest = divmod(len(loss), len(series))
    if log.positional and not rest:
        evidence = f"{loss.name} has {each:,} points for each"
        # People evaluate at such intervals, and `epoch % 5 == 0` does so at the start of each.
        if each < _ROUND_INTERVAL or each % _ROUND_INTERVAL == 0:
            evidence += ", and it is taken to follow the last of them, and not the first"
            return _Placing(loss.steps[places], evidence, Certainty.GUESSED)
        return _Placing(loss.steps[places], evidence)
    evidence = "it counts 1, 2, 3, and its epochs are taken to be equally long and all done"
    return _Placing(loss.steps[places], evidence, Certainty.GUESSED)
