"""Tells tries of a script, each stopped after its first epoch, from an epoch with several lines.

The first three lines here could be reports on one epoch, until later epochs prove to have one each:

    Epoch 1 loss 0.91
    Epoch 1 loss 0.95
    Epoch 1 loss 0.93
    Epoch 2 loss 0.71
    Epoch 3 loss 0.62
"""

from __future__ import annotations

from trainwatch._formats.console.loop.counters import LoopHints
from trainwatch._formats.console.loop.entries import Entry
from trainwatch._formats.console.runs.starts import has_learned

# Nobody tries a script more often than this.
_MOST_TRIES = 50
# The first losses of two tries differ by less than this share.
_LEARNED = 0.1


class FirstTries:
    """Counts the leading entries of a start's first epochs."""

    def __init__(self, hints: LoopHints) -> None:
        self._hints = hints
        self._epoch = 0.0
        self._counts: tuple[int, ...] = ()
        # The first loss, and whether the first epoch's last is well below it, as no new start's is.
        self._opening: float | None = None
        self._has_learned = False

    def see(self, entry: Entry) -> None:
        """Takes a leading entry. It may start the reading over."""
        if entry.epoch is None or entry.step or entry.is_frame:
            return
        before, self._epoch = self._epoch, entry.epoch.value
        if self._epoch < before or not self._counts:
            self._counts, self._has_learned = (1,), False
            # A job that plans one epoch is over, whatever the next one's loss is.
            self._opening = None if entry.epoch.total == 1 else entry.measure
        elif len(self._counts) > 2:
            return
        elif self._epoch == before:
            self._counts = (*self._counts[:-1], self._counts[-1] + 1)
            self._has_learned = _has_fallen(self._opening, entry.measure)
        else:
            self._counts += (1,)
        first, *later = self._counts
        are_tries = later == [1, 1] and 1 < first <= _MOST_TRIES and not self._has_learned
        # The third epoch is called 2 if they count from 0, as a check before training may too.
        may_be_a_check = first == 2 and self._epoch == 2
        if are_tries and not (may_be_a_check or self._hints.redoes_first_epoch):
            self._hints.learn(redoes_first_epoch=True, several_each_epoch=False)


def _has_fallen(first: float | None, last: float | None) -> bool:
    return first is not None and last is not None and has_learned(first, last, _LEARNED)
