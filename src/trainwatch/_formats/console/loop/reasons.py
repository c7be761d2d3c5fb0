"""Explains how a loop was read, and says what of that is a guess."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from trainwatch._formats.console.loop.bars import ProgressBarTracker
from trainwatch._formats.console.loop.entries import Count
from trainwatch._formats.console.loop.points import second_of
from trainwatch._formats.console.loop.recorder import Recorder
from trainwatch._formats.steps import given_step
from trainwatch._model import metrics, roles
from trainwatch._model.corrections import Corrections
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.log import Log
from trainwatch._model.series import Series
from trainwatch._text.formatting import plural

# A mean of all batches may differ from those that were printed by this share of their level.
_NEAR = 0.05
_EPOCHS_CHECKED = 20
# A job may run a little past its total, to end an epoch or a rollout.
_BEYOND = 1.2
# A validation loss is seldom this many times the training loss from its first epoch on.
_FEWEST_BATCHES = 4


def step_word(recorder: Recorder) -> str:
    """Returns what the leading lines call their counter, or nothing if they have none."""
    if recorder.counts_epochs:
        return "epoch"
    return recorder.hints.lead.word if recorder.hints.lead else ""


def step_inference(recorder: Recorder, given: str | None) -> Inference:
    """Says what the step is, and why. `given` is the counter that the user named."""
    word = step_word(recorder)
    position = recorder.position
    if word == given:
        return given_step(word)
    if recorder.hints.pattern_reads_training and word:
        conclusion = f"The step is the group {word}"
        return Inference(Topic.STEP, conclusion, "your pattern says so", Certainty.STATED)
    if recorder.counts_epochs:
        return Inference(
            Topic.STEP, "The step is the epoch", "its results are printed once in each"
        )
    if not recorder.counts_steps:
        evidence = "no counter on its lines gives each a step of its own"
        return Inference(Topic.STEP, "The step is the position of each line", evidence)
    counter = {"bar": "the progress bar's count", "": "the unnamed count"}.get(word)
    conclusion = f"The step is {counter or f'the count after {word!r}'}"
    if position.offset:
        conclusion += ", added up over the epochs"
        evidence = "it starts again with each epoch"
        if position.is_estimated:
            evidence += ", whose length is estimated from its last line"
        return Inference(Topic.STEP, conclusion, evidence)
    return Inference(Topic.STEP, conclusion, "it stands beside the results that are printed most")


def doubts(
    recorder: Recorder, bars: ProgressBarTracker, log: Log, corrections: Corrections
) -> Iterator[Inference]:
    """Yields what had to be presumed of lines that do not say what they are."""
    asides = recorder.asides
    if asides.left_out:
        conclusion = "Only the foremost of several workers or jobs is shown"
        evidence = f"its count goes back and forth; {plural(asides.left_out, 'line')} left out"
        hint = "give each job a file of its own, or print each worker's rank as [rank1]"
        yield Inference(Topic.LAUNCH, conclusion, evidence, Certainty.GUESSED, hint)
    if names := _by_kind(recorder.placeholders):
        lines = plural(recorder.placeholders[names[0]], "line")
        conclusion = f"{names[0]} is left out where it is -1, on {lines}"
        evidence = "scripts print that for a loss that they do not have"
        hint = "print no loss for such an epoch"
        yield Inference(Topic.ROLE, conclusion, evidence, Certainty.GUESSED, hint)
    if asides.has_left_out_bar:
        conclusion = "Only the first of several training bars is shown"
        evidence = "they differ in length, and none of the others begins an epoch or a run"
        hint = "print one step for the whole run beside the loss, as in `step 120 loss 0.5`"
        yield Inference(Topic.STEP, conclusion, evidence, Certainty.GUESSED, hint)
    may_be_over = recorder.restarts.is_at_total() or not log.progress.max_steps
    if (
        recorder.has_reopened
        and log.ending.crash
        and may_be_over
        and recorder.restarts.has_come_far
    ):
        conclusion = "The crash is taken for this run's, though it may be that of another job"
        evidence = "it came after the script had been started again, and before that trained"
        hint = "give each job a file of its own"
        yield Inference(Topic.LAUNCH, conclusion, evidence, Certainty.GUESSED, hint)
    elif log.ending.crash and log.ending.crash == recorder.crash_before_opening:
        conclusion = "The crash is taken for its ending, though the job has been started again"
        evidence = "the script has printed its opening line since, but has not trained"
        hint = "wait for its first step, or give each job a file of its own"
        yield Inference(Topic.LAUNCH, conclusion, evidence, Certainty.GUESSED, hint)
    if count := _count_past_its_total(recorder):
        evidence = f"a line would be number {count.value:,.0f} of {count.total:,.0f}"
        hint = "describe its lines with --pattern"
        yield Inference(Topic.STEP, "Its steps may be misread", evidence, Certainty.GUESSED, hint)
    if recorder.position.has_doubled_epoch:
        conclusion = "Each pass of an epoch is taken for training"
        evidence = "its count starts again within an epoch, and no line says that it then evaluates"
        hint = "if the second pass is validation, say so in its lines or in its bar's label"
        yield Inference(Topic.SPLIT, conclusion, evidence, Certainty.GUESSED, hint)
    if bars.is_lone_keras_bar and log.series:
        conclusion = "Its one bar is taken for an epoch of training"
        evidence = "it names no epoch, and Keras draws the same bar to evaluate"
        hint = "if it trains, print a line such as `Epoch 1/1` before it"
        yield Inference(Topic.SPLIT, conclusion, evidence, Certainty.GUESSED, hint)
    count = recorder.position.count
    has_epochs = recorder.epoch or "epochs" in recorder.restarts.announced
    is_bare = count and not (has_epochs or count.is_bar or "batch" in count.word)
    if is_bare and recorder.position.offset:
        conclusion = "Its count is added up over epochs"
        evidence = "it starts again, and no line names an epoch or says that a new run begins"
        hint = "if these are several runs, give each a file, or print a line such as `Run 2`"
        yield Inference(Topic.LAUNCH, conclusion, evidence, Certainty.GUESSED, hint)
    if names := _by_kind(asides.presumed & log.series.keys()):
        conclusion = f"{names[0]} is taken for validation"
        evidence = "it follows each epoch's training, on lines that name no split"
        hint = f"--role eval_loss={names[0]} if it is, else --role loss={names[0][4:]}"
        if not any(role == "eval_loss" for role, _ in corrections.roles):
            yield Inference(Topic.SPLIT, conclusion, evidence, Certainty.GUESSED, hint)
    if names := _by_kind(n for n in recorder.points.crowded if _is_lone_validation(n, log)):
        conclusion = f"{names[0]} is only the first of several values, and the others are totals"
        evidence = "they all come after the last step, as they do if a buffer has held them back"
        hint = "run the job with PYTHONUNBUFFERED=1, or print the epoch with each evaluation"
        yield Inference(Topic.STEP, conclusion, evidence, Certainty.GUESSED, hint)
    if names := _by_kind(recorder.points.paired & log.series.keys()):
        conclusion = f"{names[0]} is the first of two results, and {second_of(names[0])} the other"
        evidence = "its evaluations give it twice, and nothing says of what"
        hint = "give each data set's result a name of its own"
        yield Inference(Topic.SPLIT, conclusion, evidence, Certainty.GUESSED, hint)
    if names := _by_kind(recorder.hints.batched):
        conclusion = f"{names[0]} is the mean over each evaluation, or its last running mean"
        evidence = "many lines give it at one step, and are taken for batches"
        hint = "print the result of each evaluation once"
        yield Inference(Topic.SPLIT, conclusion, evidence, Certainty.GUESSED, hint)
    means = asides.counted_batches.latest_means
    shown = (n for n in means.keys() & log.series.keys() if log.series[n].last.value == means[n])
    if names := _by_kind(shown):
        conclusion = f"{names[0]} is the mean of the batches that each evaluation prints"
        evidence = "their values drop further than a running mean can, and no line sums them up"
        hint = "print the result of each evaluation once"
        yield Inference(Topic.SPLIT, conclusion, evidence, Certainty.GUESSED, hint)
    if names := _by_kind(asides.partial & log.series.keys()):
        conclusion = f"{names[0]} is taken for the result of each evaluation"
        evidence = "no line sums it up; but it is printed for less than half of the batches"
        hint = "print the result of each evaluation once"
        yield Inference(Topic.SPLIT, conclusion, evidence, Certainty.GUESSED, hint)
    if name := _score_that_joins_the_bar(recorder, log):
        conclusion = f"{name} is taken for a score on the training data"
        evidence = "it names no split; but it joins the bar only after the first epoch"
        hint = f"log it as val_{name} if it is validation"
        yield Inference(Topic.SPLIT, conclusion, evidence, Certainty.GUESSED, hint)
    yield from _epoch_loss_inferences(recorder, log, corrections)


def _count_past_its_total(recorder: Recorder) -> Count | None:
    """Returns the last step or epoch, if it is well past the total that was printed beside it."""
    counts = filter(None, (recorder.position.count, recorder.epoch_under_way))
    return next((n for n in counts if n.total and n.value > _BEYOND * n.total + 1), None)


def _is_lone_validation(name: str, log: Log) -> bool:
    is_validation = metrics.is_evaluation(name) and not metrics.is_test(name)
    return is_validation and len(log.series.get(name) or ()) == 1


def _by_kind(names: Iterable[str]) -> list[str]:
    """Sorts metrics so that the one that people care most about comes first."""
    return sorted(names, key=lambda name: (metrics.kind(name), name))


def _score_that_joins_the_bar(recorder: Recorder, log: Log) -> str | None:
    """Returns a score that may be validation, since Lightning shows that in the training bar."""
    count, series = recorder.position.count, log.series
    if not (count and count.is_bar and count.total and recorder.position.restarts):
        return None
    if any(map(metrics.is_evaluation, series)):
        return None
    shown = sorted(recorder.lead_names & series.keys())
    late = [name for name in shown if series[name].first.step >= count.total]
    if not any(metrics.is_loss(name) and name not in late for name in shown):
        return None
    scores = (name for name in late if metrics.kind(name) is metrics.Kind.TASK)
    return next((name for name in scores if not metrics.names_a_split(name)), None)


def _epoch_loss_inferences(
    recorder: Recorder, log: Log, corrections: Corrections
) -> Iterator[Inference]:
    """Judges a loss that is printed for each epoch, on a line that names no split.

    It is filed as training. That is only a guess if it does not look like the mean of the batches
    before it, and the log has no other validation loss.
    """
    name = roles.main_loss(tuple(sorted(recorder.asides.summed_up))) or ""
    batches, summed = log.series.get(name), log.series.get(f"epoch_{name}")
    if not (batches and summed) or metrics.names_a_split(name):
        return
    conclusion = f"{summed.name} is taken for the training loss of each epoch"
    if any(role in ("loss", "eval_loss") for role, _ in corrections.roles):
        return
    if any(metrics.kind(other) is metrics.Kind.EVAL_LOSS for other in log.series):
        yield Inference(Topic.SPLIT, conclusion, "other lines give the validation loss")
    elif _looks_like_means(summed, batches) or _looks_like_sums(summed, batches):
        yield Inference(Topic.SPLIT, conclusion, "it is like the mean or the sum of its batches")
    else:
        evidence = "its lines name no split; but it is unlike the losses of its batches"
        hint = f"--role eval_loss={summed.name} if it is validation, else --role loss={name}"
        yield Inference(Topic.SPLIT, conclusion, evidence, Certainty.GUESSED, hint)


def _looks_like_sums(summed: Series, batches: Series) -> bool:
    """Whether the latest values are several times the mean of the batches before each."""
    steps = [batches.first.step - 1, *summed.steps.tolist()][-_EPOCHS_CHECKED - 1 :]
    epochs = [batches.between(before + 1, step) for before, step in pairwise(steps)]
    if not all(map(len, epochs)):
        return False
    with np.errstate(all="ignore"):
        ratios = summed.values[-len(epochs) :] / [losses.mean() for losses in epochs]
    return bool(ratios.min() > _FEWEST_BATCHES and ratios.max() < 2 * ratios.min())


def _looks_like_means(summed: Series, batches: Series) -> bool:
    """Whether most of the latest values lie within the range of the batches before each."""
    steps = [batches.first.step - 1, *summed.steps.tolist()][-_EPOCHS_CHECKED - 1 :]
    outliers = 0
    for before, step, value in zip(steps, steps[1:], summed.values[1 - len(steps) :], strict=False):
        # The last batch of the epoch before is included, since the first may not be printed.
        around = batches.between(before, step)
        around = around[np.isfinite(around)]
        if len(around) > 1:
            low, high = float(around.min()), float(around.max())
            outliers += not low - _NEAR * abs(low) <= value <= high + _NEAR * abs(high)
    return outliers * 2 < len(steps)
