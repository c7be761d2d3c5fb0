"""Brings the consoles of one run into line by their epochs, where each alone cannot know better.

job.out    Epoch 1 val_loss 0.7          These count epochs,
job.err    Epoch 1: 20/20 loss=0.9       and these count batches.

first.log  Epoch: [0][20/20]             This shows that the epochs count from 0,
next.log   Epoch: [3][ 1/20]             so three of them come before this line, and not two.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from trainwatch._model.inference import Inference, Topic
from trainwatch._model.log import Log
from trainwatch._runs.common_axis import at_ends_of_epochs, moved
from trainwatch._runs.matching.epoch_means import ends_of_epochs
from trainwatch._runs.matching.overlaps import Overlap

_LEAST_BATCHES = 2


def with_consoles_aligned(logs: Sequence[Log]) -> list[Log]:
    counted = [log for log in logs if _prints_epochs(log)]
    of_batches = [log for log in counted if not log.counts_epochs]
    if len(counted) < 2 or not of_batches:
        return list(logs)
    first = min(of_batches, key=lambda log: log.series["epoch"].first.value)
    changed = {log: _counted_from_zero(log, first) for log in of_batches}
    if len(of_batches) == 1 and not any(log.series and not log.traits.is_console for log in logs):
        changed |= {log: _on_its_batches(log, first) for log in counted if log is not first}
    return [changed.get(log, log) for log in logs]


def _prints_epochs(log: Log) -> bool:
    is_a_loops = log.traits.is_console and not (log.traits.counts_training or log.positional)
    return is_a_loops and "epoch" in log.series


def _counted_from_zero(log: Log, first: Log) -> Log:
    """Moves a resumed launch on by an epoch, if it was read as if the first epoch were 1."""
    known, (step, epoch) = first.series["epoch"], log.series["epoch"].first
    starts = known.steps[1:][np.diff(known.values) == 1]
    if known.first.value != 0 or epoch < 1 or not len(starts):
        return log
    length = int(starts[0] - known.first.step)
    if step != (epoch - 1) * length + known.first.step or length < _LEAST_BATCHES:
        return log
    shifted = moved(log, Overlap("epoch", np.array([0, 1]), np.array([length, length + 1])))
    evidence = f"{first.file_name} shows that the epochs count from 0"
    reason = Inference(
        Topic.STEP, "Its steps are an epoch later", evidence, path=log.provenance.path
    )
    progress = shifted.progress._replace(max_steps=first.progress.max_steps)
    return dataclasses.replace(shifted, progress=progress, inferences=(*log.inferences, reason))


def _on_its_batches(log: Log, batches: Log) -> Log:
    own = log.series["epoch"]
    ends = ends_of_epochs(batches.series["epoch"], own)
    if not batches.loss or not len(ends) or np.diff(ends, prepend=0).min() < _LEAST_BATCHES:
        return log
    return at_ends_of_epochs(log, batches, own.steps[: len(ends)], ends, "its epochs end there")
