"""Places the evaluations of epochs that are too short to have a line of training each.

epoch 1 step 100 loss 0.9
val_acc 0.61                  This is of epoch 1, and is put at its line's step.
val_acc 0.64                  This finds that step taken.
val_acc 0.70                  So does this.
epoch 4 step 200 loss 0.8     Three epochs have ended, so each of the three was of one.
"""

from __future__ import annotations

from collections.abc import Mapping

from trainwatch._formats.console.loop.entries import Count, result_names
from trainwatch._formats.console.loop.points import Points

# More results than this between two lines of training are those of batches or classes.
_MOST_EPOCHS = 50


class ShortEpochs:
    """Gives a step to each evaluation between two leading entries, if each epoch has had one."""

    def __init__(self, points: Points) -> None:
        self._points = points
        # The results that have come at one step, and that step. A name that recurs begins a turn.
        self._turns: list[dict[str, float]] = []
        self._step = 0
        # What earlier epochs have shown: their steps, their results, and the most turns.
        self._length, self._names, self._most = 0, frozenset[str](), 0

    def see(self, step: int, values: Mapping[str, float]) -> None:
        """Takes the results of an entry that does not lead."""
        if step != self._step or not self._turns:
            self._step, self._turns = step, [{}]
        if not self._turns[-1].keys().isdisjoint(result_names(values)):
            self._turns = [*self._turns[:_MOST_EPOCHS], {}]
        self._turns[-1].update(values)

    def see_move(self, left: Count, entered: Count, move: range, length: float | None) -> None:
        """Takes a move to a later epoch. `length` is that of an epoch, if it is known."""
        ended = int(entered.value - left.value)
        if len(self._turns) == ended <= _MOST_EPOCHS and self._step in move:
            each = int(length or (move.stop - self._step) // ended)
            if each > 0 and self._step + each * (ended - 1) <= move.stop:
                self._length, self._most = each, max(self._most, ended)
                self._names = self._names.union(*self._turns)
                self._place(left)
        self._turns = []

    def finish(self, epoch: Count, step: int) -> int:
        """Places those that follow the last entry, which is at `step`. Returns the last step."""
        are_usual = self._names.issuperset(name for turn in self._turns for name in turn)
        if are_usual and self._step >= step and 1 < len(self._turns) <= self._most:
            return self._place(epoch)
        return step

    def _place(self, first: Count) -> int:
        self._points.forget_contested({name for turn in self._turns[1:] for name in turn})
        for later, values in enumerate(self._turns[1:], 1):
            epoch = {"epoch": first.value + later} if first.is_an_epoch else {}
            self._points.put(self._step + later * self._length, values | epoch)
        return self._step + (len(self._turns) - 1) * self._length
