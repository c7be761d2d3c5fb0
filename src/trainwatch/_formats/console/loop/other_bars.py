"""Judges a progress bar whose length is not that of the training bar.

Most are evaluations. But training's own bar changes its length with the data or the batch size, as
it does for the next model, fold or phase.
"""

from __future__ import annotations

from trainwatch._formats.console.grammar.layout import MetricConfidence
from trainwatch._formats.console.loop.entries import Count, Entry
from trainwatch._formats.console.loop.recorder import Recorder


class OtherBars:
    """Watches the bars that are drawn between two frames of training."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        # The epoch that had been named by the last frame of training.
        self._epoch: Count | None = None
        # Since that frame: the last frame of each other total, and the epoch named by then.
        self._seen: dict[float, tuple[Entry, Count | None]] = {}
        # The totals of the bars after which training has gone on.
        self._evaluations: set[float] = set()

    def see_training(self) -> None:
        if self._seen:
            self._evaluations.update(self._seen)
            self._seen = {}
        self._epoch = self._recorder.epoch

    def trains(self, entry: Entry, count: Count, follows_only_bar: bool) -> bool:
        """Whether a frame is training all the same. That may start the reading over.

        `follows_only_bar` is true if one bar has counted all the training so far, and is complete.
        """
        recorder, hints = self._recorder, self._recorder.hints
        if entry.confidence is not MetricConfidence.LOSS:
            return self._starts_afresh(entry)
        if count.total in hints.training_totals or self._opens_an_epoch(entry):
            return True
        is_next = follows_only_bar and recorder.epoch is None and not self._seen
        if is_next and recorder.restarts.has_unlearned(entry.loss):
            return True
        if count.total and count.total not in self._evaluations:
            self._notice_epochs_without_training(entry, count.total)
        return False

    def _notice_epochs_without_training(self, entry: Entry, total: float) -> None:
        """Takes the longest bar for training, once it is drawn anew in an epoch that had no other.

        This serves the logs whose epochs are named only after their bars.
        """
        hints, epoch = self._recorder.hints, self._recorder.epoch
        last, before = self._seen.get(total, (entry, epoch))
        self._seen[total] = entry, epoch
        is_redrawn = (entry.step, entry.loss) == (last.step, last.loss)
        is_next_epoch = before and epoch and before.value != epoch.value
        # Until training has gone on after an epoch's name, its evaluations are not known.
        if self._epoch and is_next_epoch and not is_redrawn:
            hints.learn(training_totals=hints.training_totals | {max(self._seen)})

    def _starts_afresh(self, entry: Entry) -> bool:
        """Whether a frame names the first epoch, though training had come well beyond that."""
        return bool(entry.epoch and self._epoch and entry.epoch.value <= 1 < self._epoch.value - 1)

    def _opens_an_epoch(self, entry: Entry) -> bool:
        """Whether a frame names a new epoch, or stands beneath the heading of one."""
        epoch = entry.epoch or self._recorder.epoch_of_heading
        return bool(epoch and self._epoch and epoch.value != self._epoch.value)
