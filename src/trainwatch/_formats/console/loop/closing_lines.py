"""Works out the epoch of counted steps, in a log that names epochs only after their steps.

The epoch moves on when the count starts again, or else after each line that closes one:

    100%|##########| 37/37 [00:04<00:00, loss=0.9]      These steps are of epoch 1.
    Epoch 1: val_loss 0.85
    100%|##########| 37/37 [00:04<00:00, loss=0.7]      These are of epoch 2.
    Epoch 2: val_loss 0.71
    100%|##########| 37/37 [00:04<00:00, loss=0.9]      These seem to be of epoch 3,
    Epoch 1: val_loss 0.88                              until this shows that a run began there.
"""

from __future__ import annotations

from trainwatch._formats.console.loop.counters import LoopHints
from trainwatch._formats.console.loop.entries import Count, Entry

# A jump is an epoch that does not follow the one before. Each makes the run be read again.
_MOST_JUMPS = 30
# The last line of an epoch comes after this share of its steps.
_AT_END = 0.5


class ClosingLines:
    """Counts the epochs, and checks that count against each line that names one."""

    def __init__(self, hints: LoopHints) -> None:
        self._hints = hints
        # Whether the log is known to name its epochs in this way, so that `epoch` holds.
        self.applies = hints.first_closed is not None and not hints.has_several_loops
        # The epochs are named in advance, by a heading or by the leading lines themselves.
        self._are_announced = False
        # The epoch of the heading before the first step, for as long as no other has come.
        self._only_heading: float | None = None
        # The last count, the highest, and whether any has been higher than the one before it.
        self._last: Count | None = None
        self._furthest, self._has_risen = 0.0, False
        # The epoch of the last step, which is counted from 0 until the first is known.
        self.epoch = hints.first_closed or 0.0
        self._has_stepped = self._has_closed = False
        # What has come since the last step: an epoch's name, a result, and both.
        self._named: Count | None = None
        self._has_result = self._is_closed = False
        # Each epoch's results come before its name.
        self._results_come_first = False
        # The line on which the count last went back, if it has since an epoch was closed.
        self._fell_on: int | None = None

    def epoch_at(self, count: Count, line: int, has_crashed: bool) -> float:
        """Returns the epoch of the next step, if that has this count and stands on this line."""
        if self._goes_back(count) and line in (jumps := dict(self._hints.epoch_jumps)):
            return jumps[line]
        if self._starts_again(count):
            return self.epoch + (self._is_closed or not has_crashed)
        has_risen = self._last is not None and count.value > self._last.value
        return self.epoch + (has_risen and self._is_closed and not self._hints.names_epochs_midway)

    def see_step(self, entry: Entry, line: int, has_crashed: bool) -> None:
        """Takes a leading entry."""
        count, last = entry.step, self._last
        # The first epoch's heading may be lost. The next then has steps beneath it, and no result.
        is_headed = self._named and self._named.total and not self._has_result
        if entry.epoch or (is_headed and self._hints.first_closed is None):
            self._are_announced, self.applies, self._only_heading = True, False, None
        self._has_stepped = True
        if count is None or self._are_announced:
            return
        is_plain = last and last.value < count.value and last.total == count.total
        if self._is_closed or not is_plain:
            is_same = last is not None and (count.value, count.total) == (last.value, last.total)
            if is_same and (entry.is_frame or not self._starts_again(count)):
                return
            self.epoch = self.epoch_at(count, line, has_crashed)
            if self._goes_back(count):
                self._fell_on = line
        self._has_risen |= bool(is_plain)
        self._furthest = max(self._furthest, count.value)
        self._last, self._named = count, None
        self._has_result = self._is_closed = False

    def see_other(self, entry: Entry, has_result: bool) -> float | None:
        """Takes any other entry. Returns the epoch that it closes, if that is not the one counted.

        It may start the reading over.
        """
        self._has_result |= has_result
        if entry.epoch and not entry.step:
            self._named = entry.epoch
            self._check_headings(entry.epoch.value, has_result)
            # A later epoch's name may be a heading, in a text that has lost its start.
            is_first = not self._has_closed and entry.epoch.value <= 1
            self._results_come_first |= is_first and self._has_result and not has_result
        closes = has_result or (self._results_come_first and self._has_result)
        if closes and self._named and self._last and not (self._are_announced or self._is_closed):
            return self._close(self._named.value)
        return None

    def _check_headings(self, epoch: float, has_result: bool) -> None:
        """Takes an epoch that is named before the first step for a heading, until that is refuted.

        It is refuted by results of another epoch that has had no heading. Results may number their
        epochs one higher than the headings do.
        """
        heading = self._only_heading
        if not (self._has_stepped or has_result or self._hints.has_false_heading):
            self._are_announced, self.applies, self._only_heading = True, False, epoch
        elif not has_result:
            self._only_heading = None
        elif self._has_stepped and heading is not None and not 0 <= epoch - heading <= 1:
            self._hints.learn(has_false_heading=True, steps_restart=None)

    def _goes_back(self, count: Count) -> bool:
        return self._starts_again(count) or bool(self._last and count.value < self._last.value)

    def _starts_again(self, count: Count) -> bool:
        """Whether a count begins a new pass. Other ranks may repeat one, or be a little behind."""
        last = self._last
        if last is None or count.total != last.total:
            return last is not None
        if count.value == last.value:
            return self._is_closed and not self._has_risen
        was_at_end = self._is_closed or last.value >= _AT_END * (last.total or self._furthest)
        return count.value <= last.value / 2 and was_at_end

    def _close(self, epoch: float) -> float | None:
        hints, counted, fell_on = self._hints, self.epoch, self._fell_on
        if epoch % 1:
            return None
        # `steps_restart` was inferred from epochs that have proved wrong, so it is learnt anew.
        if hints.first_closed is None:
            first = epoch - counted if epoch >= counted else epoch
            hints.learn(first_closed=first, steps_restart=None)
        elif epoch != counted and fell_on is not None:
            jumps = hints.epoch_jumps | {(fell_on, epoch)}
            if len(hints.epoch_jumps) < len(jumps) <= _MOST_JUMPS:
                hints.learn(epoch_jumps=jumps, steps_restart=None)
        elif epoch == counted - 1 and not hints.names_epochs_midway:
            hints.learn(names_epochs_midway=True, steps_restart=None)
        self.epoch = epoch
        self._fell_on = None
        self._has_closed = self._is_closed = True
        return epoch if epoch != counted else None
