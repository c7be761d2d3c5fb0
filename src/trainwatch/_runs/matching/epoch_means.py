"""Finds the losses of one log's batches summed up in another log, which has a row for each epoch.

The two have no value in common, and yet one follows from the other:

    batches.csv   step   1    2    3    4     loss        0.9  0.7  0.6  0.4
    epochs.csv    epoch       1         2     train_loss       0.8       0.5

If a job logs only some of its batches, their means are only near. A job with another seed would
be as near, so the names and the times of the two files must then agree as well.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.log import Log
from trainwatch._model.series import Floats, Ints, Series
from trainwatch._runs.matching.validation_logs import is_left_over, job_words

_INTERVAL_WORDS = metrics.word_set(
    "step steps batch batches minibatch iter iters iteration iterations epoch epochs "
    "per by level wise summary live detail details detailed"
)
# An epoch's last batch is often smaller, and then counts for less in its mean.
_EXACT, _NEAR, _STANDARD_ERRORS = 0.002, 0.03, 3
_SHARE_THAT_FITS = 0.8
_EPOCHS_COMPARED, _LEAST_BATCHES, _EPOCHS_AHEAD = 16, 2, 2
# One mean among many lengths that were tried may be equal by chance.
_LEAST_EXACT = 3
_LONG_BEFORE_SECONDS = 1200.0


class EpochMeans(NamedTuple):
    """The steps of a log of epochs, and the steps of a log of batches at which those epochs end."""

    steps: Ints
    ends: Ints
    is_exact: bool

    @property
    def evidence(self) -> str:
        about = "" if self.is_exact else "about "
        return f"in each epoch, the loss in one is {about}the mean of the losses in the other"


def epoch_means(epochs: Log, batches: Log) -> EpochMeans | None:
    """Returns where one log's epochs end in another, if its loss is the mean of that one's."""
    means, losses = epochs.loss, batches.loss
    if not (means and losses) or len(losses) < _LEAST_BATCHES * len(means):
        return None
    for ends, must_be_exact in _possible_ends(means, losses, batches.series.get("epoch")):
        is_near, is_exact = _compared(means.values[: len(ends)], losses, ends)
        if is_exact or (is_near and not must_be_exact):
            return EpochMeans(means.steps[: len(ends)], ends, is_exact)
    return None


def why_summed_up(epochs: Log, batches: Log) -> str | None:
    """Returns the evidence that one job wrote these logs of its epochs and of its batches."""
    if not (found := epoch_means(epochs, batches)) or not (epochs.loss and batches.loss):
        return None
    # Either may be waiting for a flush, and the log of batches is within its next epoch.
    length = int(np.diff(found.ends[-2:], prepend=batches.loss.first.step - 1)[-1])
    is_as_far = len(epochs.loss) - len(found.ends) <= _EPOCHS_AHEAD
    is_as_far = is_as_far and batches.loss.last.step <= found.ends[-1] + 2 * length
    if not is_as_far or is_left_over(epochs, int(found.ends[-1]), batches):
        return None
    is_timely = batches.provenance.modified > epochs.provenance.modified - _LONG_BEFORE_SECONDS
    is_one_job = found.is_exact or (is_timely and job_of(epochs) == job_of(batches))
    return found.evidence if is_one_job else None


def job_of(log: Log) -> frozenset[str]:
    """Returns the words that name a log's job: `cnn` for `cnn_batch_log.csv`."""
    return frozenset() if log.traits.family else job_words(log.file_name) - _INTERVAL_WORDS


def summaries_among(runs: Sequence[Sequence[Log]]) -> Iterator[tuple[int, int, Log, str]]:
    """Yields each run of batches with its one run of epochs, by their indices.

    With them come the log of epochs and the evidence. Runs that both evaluate are left apart,
    since their evaluations would have joined them.
    """
    latest = [max((n for n in logs if n.loss), key=lambda n: n.written) for logs in runs]
    evaluates = [any(any(map(metrics.is_score, log.series)) for log in logs) for logs in runs]
    found = [
        (fine, coarse, latest[coarse], why)
        for fine in range(len(runs))
        for coarse in range(len(runs))
        if not (evaluates[fine] and evaluates[coarse])
        if (why := why_summed_up(latest[coarse], latest[fine]))
    ]
    members = [index for pair in found for index in pair[:2]]
    return (pair for pair in found if members.count(pair[0]) == members.count(pair[1]) == 1)


def _possible_ends(
    means: Series, losses: Series, epochs: Series | None
) -> Iterator[tuple[Ints, bool]]:
    """Yields the steps at which the epochs may end, and whether only exact means would show it."""
    if means.last.step - means.first.step >= len(means):  # It has steps of its own.
        yield means.steps[: means.count_before(losses.last.step + 1)], False
    elif epochs is not None:
        yield ends_of_epochs(epochs, means), False
    elif len(means) >= _LEAST_EXACT:
        most, least = len(losses) // len(means), len(losses) // (len(means) + 1)
        lengths = np.arange(max(least, _LEAST_BATCHES), most + 1)
        with np.errstate(all="ignore"):
            sums = np.append(0, losses.values[: _LEAST_EXACT * most].cumsum())
            tried = np.diff(sums[np.outer(lengths, range(_LEAST_EXACT + 1))]) / lengths[:, None]
            length = int(lengths[np.abs(tried - means.values[:_LEAST_EXACT]).sum(axis=1).argmin()])
        yield losses.steps[length - 1 :: length][: len(means)], length * len(means) != len(losses)


def ends_of_epochs(epochs: Series, means: Series) -> Ints:
    """Returns the last step of each epoch. Either log may count its epochs from 0 or from 1."""
    first = epochs.first.value
    if (epochs.values[:8] % 1).any():  # Fractions count the epochs that are done.
        first = np.ceil(first) or 1
    shift = first - means.first.step if max(first, means.first.step) <= 1 else 0
    counts = means.steps + shift
    counts = counts[counts <= epochs.last.value]
    places = np.maximum(epochs.values.searchsorted(counts, "right") - 1, 0)
    # The last epoch's batches may still be waiting for a flush.
    sizes = np.diff(places[-3:], prepend=-1 if len(places) < 3 else places[-3])
    is_short = len(places) > 1 and places[-1] == len(epochs) - 1 and sizes[-1] < sizes[-2] - 1
    return epochs.steps[places[: len(places) - is_short]]


def _compared(means: Floats, losses: Series, ends: Ints) -> tuple[bool, bool]:
    """Returns whether most of the means are near those of the losses, and whether they equal them.

    A loop that logs its mean so far has each epoch's mean as that epoch's last loss.
    """
    bounds = np.append(0, losses.steps.searchsorted(ends, "right"))
    if not len(ends) or np.diff(bounds).min() < _LEAST_BATCHES:
        return False, False
    chosen = np.unique(np.linspace(0, len(ends) - 1, _EPOCHS_COMPARED).astype(np.int64))
    parts = [losses.values[bounds[at] : bounds[at + 1]] for at in chosen]
    with np.errstate(all="ignore"):
        size = np.abs(means[chosen])
        apart = np.abs([part.mean() for part in parts] - means[chosen])
        chance = _STANDARD_ERRORS * np.array([p.std(ddof=1) / np.sqrt(len(p)) for p in parts])
        from_last = np.abs([part[-1] for part in parts] - means[chosen])
        fits = (apart <= chance + _NEAR * size).mean(), (from_last <= _NEAR * size).mean()
        # A loss that hardly moves has the same means in any job.
        is_telling = len(chosen) >= _LEAST_EXACT and np.ptp(means[chosen]) > _NEAR * size.max()
        is_exact = is_telling and (apart <= _EXACT * size).mean() >= _SHARE_THAT_FITS
    return bool(max(fits) >= _SHARE_THAT_FITS), bool(is_exact)
