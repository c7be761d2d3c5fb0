"""Joins a loop's second log, such as `val.csv` beside `train.csv`, to its run.

The two share no values to compare, so their names and their steps have to agree.
"""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.curves import Curves, Numbering
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Launch, Log, Progress
from trainwatch._model.metrics import Kind
from trainwatch._model.series import END_OF_STEPS, Ints, Series

_LOG_WORDS = metrics.word_set(
    "log logs metric metrics history result results scores stats progress loss losses"
)
# What is written this long after the training log may be a later script's, and is no sign of life.
_LONG_AFTER_SECONDS = 300.0
_LONG_BEFORE_SECONDS = 1200.0
# Two logs may round one value by this share, and by this amount.
_AS_PRINTED = 0.01, 0.005
_OF_TRAINING_ONLY = (Kind.LEARNING_RATE, Kind.GRAD_NORM)


def job_words(file_name: str) -> frozenset[str]:
    """Returns the words of a log's name that identify its job: `cnn` for `cnn_val_log.csv`."""
    found = re.findall(r"[a-z]+|\d+", os.path.splitext(file_name)[0].lower())
    return frozenset(found) - _LOG_WORDS - metrics.SPLIT_WORDS


def is_in_evaluations_folder(log: Log) -> bool:
    return _is_for_evaluations(os.path.basename(os.path.dirname(log.provenance.path)))


@lru_cache(maxsize=4096)
def _is_for_evaluations(folder_name: str) -> bool:
    words = set(metrics.words_of(folder_name)) - _LOG_WORDS
    return len(words) == 1 and words <= metrics.EVALUATION_WORDS | {"evals", "evaluations"}


def is_validation_log(log: Log) -> bool:
    """Whether it holds only evaluations, by its metrics' names, its own or its folder's."""
    traits = log.traits
    if traits.family or traits.framework or traits.holds_results or log.tracking:
        return False
    if log.run_id and traits.is_console:
        return False
    if not log.series or log.curves.numbering is not Numbering.EXACT:
        return False
    names = [name for name in log.series if name != "epoch"]
    # A whole job's log may be called `test.log`.
    trains = any(
        metrics.kind(name) in _OF_TRAINING_ONLY
        or (metrics.names_a_split(name) and not metrics.is_evaluation(name))
        for name in names
    )
    has_both = log.loss is not None and any(map(metrics.is_evaluation, names))
    is_called_so = metrics.is_evaluation(log.file_name) or is_in_evaluations_folder(log)
    if _is_called_after_its_scores(log):
        return True
    return log.evaluation_only or (is_called_so and not (trains or has_both))


def _is_called_after_its_scores(log: Log) -> bool:
    """Whether it has only scores that training does not give, as `fid_log.txt` has."""
    names = [name for name in log.series if name != "epoch"]
    are_costly = all(metrics.needs_a_pass(n) and not metrics.names_a_split(n) for n in names)
    return bool(names) and are_costly and metrics.needs_a_pass(log.file_name)


def joined(log: Log, runs: Sequence[Sequence[Log]]) -> tuple[Log, Log] | None:
    """Finds the one training log that a validation log belongs with.

    Returns that, and the validation log with the run's names and steps.
    """
    words = job_words(log.file_name)
    if _is_called_after_its_scores(log):
        words = frozenset(word for word in words if not metrics.needs_a_pass(word))
    firsts = (_training_log_in(run, words) for run in runs)
    partners = [own for own in firsts if own and own.run_id == log.run_id]
    alike = [own for own in partners if job_words(own.file_name) == words]
    # In such a folder, each file is called after the data that it scores.
    is_of_a_set = is_in_evaluations_folder(log) and not alike and words
    partners = alike if alike or (words and not is_of_a_set) else partners
    if len(partners) != 1:
        return None
    [training] = partners
    series, cut = {}, _superseded_from(log, training)
    for name, whole in log.series.items():
        count = whole.count_before(cut)
        curve = (
            whole
            if count == len(whole)
            else Series(name, whole.steps[:count], whole.values[:count])
        )
        if name != "epoch" and curve:
            if (steps := _on_its_steps(curve, log, training)) is None:
                return None
            renamed = name if metrics.is_evaluation(name) else f"{_split_of(log)}_{name}"
            if is_of_a_set:
                in_order = (
                    w for w in re.findall(r"[a-z]+|\d+", log.file_name.lower()) if w in words
                )
                renamed += "/" + "_".join(in_order)
            lineage = curve.lineage if steps is curve.steps else object()
            series[renamed] = Series(renamed, steps, curve.values, lineage)
    if any(_contradicts(curve, training) for curve in series.values()):
        return None
    longest = max(series.values(), key=len, default=None)
    if not (longest and _keeps_up(longest, training)) or is_left_over(
        log, longest.last.step, training
    ):
        return None
    origin, own = log.provenance, training.provenance
    if origin.modified > own.modified + _LONG_AFTER_SECONDS:
        origin = origin._replace(modified=own.modified, arrived=own.arrived)
    return training, dataclasses.replace(
        log,
        curves=Curves(series),
        progress=Progress(),
        launch=Launch(),
        ending=Ending(),
        provenance=origin,
    )


def _contradicts(curve: Series, training: Log) -> bool:
    """Whether the training log has this very metric, with other values at most common steps."""
    if (own := training.series.get(curve.name)) is None:
        return False
    _, ours, theirs = np.intersect1d(curve.steps, own.steps, return_indices=True)
    agree = np.isclose(curve.values[ours], own.values[theirs], *_AS_PRINTED, equal_nan=True)
    return 2 * int(agree.sum()) < len(agree)


def _superseded_from(log: Log, training: Log) -> int:
    """Returns the step from which a validation log is still that of the launch before a resume."""
    earlier, resumed = training.curves.earlier_launches, training.curves.launch_step
    counts_alike = log.counts_epochs == training.counts_epochs
    if not (earlier and resumed and counts_alike) or (log.curves.launch_step or 0) >= resumed:
        return END_OF_STEPS
    is_ahead = (training.step or 0) < log.curves.last_step <= (earlier[-1].last_step or 0)
    return resumed if is_ahead else END_OF_STEPS


def _training_log_in(run: Sequence[Log], words: frozenset[str]) -> Log | None:
    """Returns a run's first log with a loss, or rather the first with these words in its name."""
    trainings = [member for member in run if member.loss]
    alike = (member for member in trainings if job_words(member.file_name) == words)
    return next(alike, trainings[0] if trainings else None)


def is_left_over(log: Log, last_step: int, other: Log) -> bool:
    """Whether a log was last written long before another had come to its step."""
    clock = other.curves.clock if other.launch.last_wall_time else None
    if clock:
        reached = (clock.latest(last_step) or clock.first).value
    else:
        reached = other.provenance.modified if last_step >= (other.step or 0) else 0.0
    return log.provenance.modified < reached - _LONG_BEFORE_SECONDS


def _split_of(log: Log) -> str:
    folder = os.path.basename(os.path.dirname(log.provenance.path))
    is_test = metrics.is_test(log.file_name) or folder == "test"
    return "test" if is_test else "val"


def _on_its_steps(curve: Series, log: Log, training: Log) -> Ints | None:
    """Returns a curve's steps on the training log's axis, or None if they do not fit it.

    An epoch becomes the last step of that epoch.
    """
    if not log.counts_epochs:
        return curve.steps
    epochs = training.series.get("epoch")
    # One that both begins and ends sooner may count its epochs from another start.
    if epochs is None or (
        curve.first.step < epochs.first.value <= 1 and curve.last.step < int(epochs.last.value)
    ):
        return None
    if training.counts_epochs:
        return curve.steps
    places = epochs.values.searchsorted(curve.steps, "right") - 1
    steps: Ints = np.where(places < 0, 0, epochs.steps[places])
    steps.flags.writeable = False
    return steps if (np.diff(steps) > 0).all() else None


def _keeps_up(curve: Series | None, training: Log) -> bool:
    """Whether a validation curve ends near the training log's step.

    One that is ahead is an earlier job's. One that is far behind counts its steps otherwise.
    """
    if curve is None or training.step is None:
        return False
    interval = curve.last.step - curve.point(-2).step if len(curve) > 1 else curve.last.step
    return -max(interval, 1) <= training.step - curve.last.step <= 2 * max(interval, 1)
