"""Says why a loop's console was read as it was."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trainwatch._formats.console.loop.recorder import Recorder
from trainwatch._formats.steps import given_step
from trainwatch._model import metrics, roles
from trainwatch._model.corrections import Corrections
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.log import Log
from trainwatch._model.series import Series

# A mean of all batches may differ from those that were printed by this share of their level.
_NEAR = 0.05
_EPOCHS_CHECKED = 20


def step_word(recorder: Recorder) -> str:
    """Returns what the leading lines call their counter, or nothing if they have none."""
    if recorder.counts_epochs:
        return "epoch"
    return recorder.hints.lead.word if recorder.hints.lead else ""


def of_step(recorder: Recorder, given: str | None) -> Inference:
    word, position = step_word(recorder), recorder.position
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
        return Inference(Topic.STEP, conclusion, "it starts again with each epoch")
    return Inference(Topic.STEP, conclusion, "it stands beside the results that are printed most")


def of_epoch_values(recorder: Recorder, log: Log, corrections: Corrections) -> Iterator[Inference]:
    """Judges a loss that is printed for each epoch, on a line that names no split.

    It is filed as training. That is only a guess if it does not look like the mean of the batches
    before it, and the log has no other validation loss.
    """
    name = roles.main_loss(tuple(recorder.summed_up)) or ""
    batches, summed = log.series.get(name), log.series.get(f"epoch_{name}")
    if not (batches and summed) or metrics.names_a_split(name):
        return
    conclusion = f"{summed.name} is taken for the training loss of each epoch"
    if any(role in ("loss", "eval_loss") for role, _ in corrections.roles):
        return
    if any(metrics.kind(other) is metrics.Kind.EVAL_LOSS for other in log.series):
        yield Inference(Topic.SPLIT, conclusion, "other lines give the validation loss")
    elif _looks_like_means(summed, batches):
        yield Inference(Topic.SPLIT, conclusion, "it stays among the losses of its batches")
    else:
        evidence = "its lines name no split; but it is unlike the losses of its batches"
        hint = f"--role eval_loss={summed.name} if it is validation, else --role loss={name}"
        yield Inference(Topic.SPLIT, conclusion, evidence, Certainty.GUESSED, hint)


def _looks_like_means(summed: Series, batches: Series) -> bool:
    """Whether most of the latest values lie within the range of the batches before each."""
    steps = [batches.first.step - 1, *summed.steps.tolist()][-_EPOCHS_CHECKED - 1 :]
    strays = 0
    for before, step, value in zip(steps, steps[1:], summed.values[1 - len(steps) :], strict=False):
        # The last batch of the epoch before is included, since the first may not be printed.
        around = batches.between(before, step)
        around = around[np.isfinite(around)]
        if len(around) > 1:
            low, high = float(around.min()), float(around.max())
            strays += not low - _NEAR * abs(low) <= value <= high + _NEAR * abs(high)
    return strays * 2 < len(steps)
