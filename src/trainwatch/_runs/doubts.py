"""Doubts a reading by the shape of its curves, where no reader could have noticed anything."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.log import Log
from trainwatch._model.problem import ProblemKind
from trainwatch._model.run import ObservedRun
from trainwatch._model.series import Series
from trainwatch._model.usual_settings import count_usual_settings
from trainwatch._runs import uncounted
from trainwatch._runs.launches import LogSlice

_TREND_POINTS = 5
_OF_TRAINING = (metrics.Kind.LEARNING_RATE, metrics.Kind.GRAD_NORM)
_MAY_EVALUATE = Inference(
    Topic.SPLIT,
    "Its lines are taken for training, though they may be the batches of a test",
    "the file is called like a test's, and its loss does not fall",
    Certainty.GUESSED,
    "if it trains, print the epoch or the learning rate too",
)
_MAY_SCORE = Inference(
    Topic.SPLIT,
    "It is taken for training, though it may only score a saved model",
    "it has no training loss, and all its results are of one step",
    Certainty.GUESSED,
    "if it trains, print the training loss too",
)
_MAY_PLAY = Inference(
    Topic.SPLIT,
    "Its lines are taken for training, though they may be the steps of an agent's episodes",
    "they give an action, and no loss",
    Certainty.GUESSED,
    "give the line of each episode's return as --pattern",
)
_MAY_BE_TRIALS = Inference(
    Topic.STEP,
    "Its rows are taken for the steps of one training, though each may be a training of its own",
    "they have no counter, and each has settings",
    Certainty.GUESSED,
    "if it is one training, log the step or the epoch",
)
_MAY_BE_SEEDS = _MAY_BE_TRIALS._replace(
    evidence="they are a few evaluations, with no counter and no result of training"
)
_FEW_SEEDS = 10
_SCHEDULED = re.compile(r"(?i)lr|rate|momentum|decay|gamma|dropout")
_LEAST_SCORES = 3
# A loss that diverges rises by leaps, and a sum of losses by about as much each time.
_POINTS_OF_A_SUM, _MOST_UNEVEN = 12, 3
# An evaluation is out of turn if it comes before this share of the usual interval has passed.
_OUT_OF_TURN = 0.9


def of_log(log: Log) -> Iterator[Inference]:
    return (doubt._replace(path=log.provenance.path) for doubt in _doubts_of(log))


def _doubts_of(log: Log) -> Iterator[Inference]:
    if _may_only_evaluate(log):
        yield _MAY_EVALUATE
    if log.loss and not log.counts_epochs and _may_be_a_sum(log.loss):
        conclusion = f"{log.loss.name} is taken for a loss, though it may be a sum over the batches"
        evidence = "it rises from its start, and by about as much at every point"
        hint = "divide it by the number of batches before it is logged"
        yield Inference(Topic.ROLE, conclusion, evidence, Certainty.GUESSED, hint)
    if log.positional and not log.traits.is_console and _has_settings(log):
        yield _MAY_BE_TRIALS
    elif _may_be_final_scores(log):
        yield _MAY_BE_SEEDS
    if _may_only_score(log):
        yield _MAY_SCORE
    if log.traits.is_console and not log.loss and _has_actions(log):
        yield _MAY_PLAY
    if log.traits.is_console and (stray := _curve_beyond_the_loss(log)):
        evidence = f"{stray.name} begins at step {stray.first.step:,}, far beyond the loss"
        hint = "describe its lines with --pattern"
        yield Inference(Topic.STEP, "Its steps may be misread", evidence, Certainty.GUESSED, hint)
    if log.traits.is_console and (count := _result_that_counts(log)):
        conclusion = f"{count.name} is taken for a result, though it may be a counter"
        evidence = "its values are whole numbers, and rise by the same amount each time"
        hint = "describe its lines with --pattern"
        yield Inference(Topic.ROLE, conclusion, evidence, Certainty.GUESSED, hint)
    yield from uncounted.doubts_of(log)


def of_the_last_score(run: ObservedRun, parts: Sequence[LogSlice]) -> Iterator[Inference]:
    """Doubts a last evaluation that is out of turn, and suddenly the best.

    A script may load its best checkpoint after training, and evaluate that once more.
    """
    logs, scores = [part.log for part in parts if part.current], run.selection_evaluation
    if not scores or len(scores) < _LEAST_SCORES:
        return
    direction = metrics.direction(scores.name)
    if direction is None or any(log.traits.counts_training or log.trial for log in logs):
        return
    values = scores.values if direction == "min" else -scores.values
    has_leapt = values[-1] < values[:-2].min() < values[-2]
    before, last = np.diff(scores.steps[-3:]).tolist()
    replaces = any(p.kind is ProblemKind.REPLACED for log in logs for p in log.problems)
    # A booster prints its last round whenever that comes, with a result of training beside it.
    trained = (one for name, one in run.series.items() if name.startswith("train"))
    is_a_round = any(np.array_equal(one.steps, scores.steps) for one in trained)
    is_out_of_turn = last < _OUT_OF_TURN * before and not is_a_round
    if has_leapt and scores.last.step == run.step and (is_out_of_turn or replaces):
        conclusion = f"The last {scores.name} is taken to be that of the last step"
        evidence = (
            "it comes there; but it is out of turn, as that of a reloaded best model would be"
        )
        hint = "log a closing evaluation under a name of its own"
        yield Inference(Topic.STEP, conclusion, evidence, Certainty.GUESSED, hint)


def trend_of(series: Series) -> int:
    """Returns 1 if all its last values are above all its first, -1 if below, and otherwise 0."""
    if len(series) < 2 * _TREND_POINTS:
        return 0
    first, last = series.values[:_TREND_POINTS], series.values[-_TREND_POINTS:]
    return int(last.min() > first.max()) - int(last.max() < first.min())


def _curve_beyond_the_loss(log: Log) -> Series | None:
    """Returns a curve that no training could have, and that shows some count to be misread."""
    if not log.loss or len(log.loss) < _LEAST_SCORES:
        return None
    end = 2 * log.loss.last.step + 1
    return next((one for one in log.series.values() if one.first.step > end), None)


def _result_that_counts(log: Log) -> Series | None:
    """Returns a loss or a score that begins as only a count of steps or epochs would."""
    for name, curve in log.series.items():
        if len(curve) >= _TREND_POINTS and metrics.kind(name) <= metrics.Kind.TASK:
            values = curve.values[:_TREND_POINTS].tolist()
            rise, *other_rises = {b - a for a, b in pairwise(values)}
            are_whole = values[0] % 1 == 0 and rise % 1 == 0
            if are_whole and rise >= 1 and not other_rises:
                return curve
    return None


def _may_only_evaluate(log: Log) -> bool:
    """Whether a console is called like a test's, and has no sign that anything is learnt."""
    if not (log.traits.is_console and log.loss and metrics.is_evaluation(log.file_name)):
        return False
    signs = (
        name == "epoch" or metrics.names_a_split(name) or metrics.kind(name) in _OF_TRAINING
        for name in log.series
    )
    return len(log.loss) >= 2 * _TREND_POINTS and trend_of(log.loss) >= 0 and not any(signs)


def _has_settings(log: Log) -> bool:
    """Whether it has several settings, and one of them is no schedule."""
    fixed = (name for name in log.series if not _SCHEDULED.search(name))
    return count_usual_settings(log.series) > 1 and count_usual_settings(fixed) > 0


def _may_be_final_scores(log: Log) -> bool:
    """Whether a file may have one score for each seed or fold."""
    if not (log.positional and log.evaluation_only) or log.traits.is_console or log.traits.is_part:
        return False
    return all(1 < len(one) <= _FEW_SEEDS for one in log.series.values())


def _has_actions(log: Log) -> bool:
    has_one = any(metrics.words_of(name) == ("action",) for name in log.series)
    return has_one and not log.traits.counts_episodes


def _may_be_a_sum(loss: Series) -> bool:
    """Whether a loss begins by growing in step with its count, as `running_loss` does."""
    if len(loss) < _POINTS_OF_A_SUM or loss.first.value <= 0:
        return False
    values = loss.values[:_POINTS_OF_A_SUM]
    with np.errstate(all="ignore"):
        rises = np.diff(values)
        is_even = rises.min() > 0 and rises.max() < _MOST_UNEVEN * np.median(rises)
        return bool(is_even and values[-1] > _POINTS_OF_A_SUM / _MOST_UNEVEN * values[0])


def _may_only_score(log: Log) -> bool:
    """Whether a console has scores of one late step, and nothing from before or of training."""
    if not log.traits.is_console or log.loss or log.progress.max_steps or log.trial:
        return False
    steps = {step for one in log.series.values() for step in (one.first.step, one.last.step)}
    has_training = any(metrics.kind(name) in _OF_TRAINING for name in log.series)
    return len(steps) == 1 and max(steps) > 1 and not has_training
