"""Gathers the signs that a loop has started again, and whether it had run to its end before."""

from __future__ import annotations

from collections.abc import Mapping

from trainwatch._formats.console.grammar.layout import Scope
from trainwatch._formats.console.loop.entries import Count
from trainwatch._formats.console.runs.starts import (
    Restart,
    Sign,
    StartWatch,
    has_learned,
)
from trainwatch._model.launch_span import Crash, Ending

# A loss that has fallen by this share, and is back near its first value, has started afresh.
_LEARNED = 0.3
# A first line within this share of the last start's length is at the beginning, for it may be
# printed less often.
_BEGINNING = 0.02
# A start with fewer epochs than this, or with none and fewer entries, is only a try of the script.
_LEAST_EPOCHS, _LEAST_ENTRIES = 3, 50
# Lines are sparse if they come at most this many epochs apart, and have done so this often.
_FEW_EPOCHS = 5
# Each new length of a gap costs a search of its lines.
_MOST_GAPS = 100


class Restarts:
    """Remembers how the present start began and where it stands, for when the next one comes."""

    def __init__(self, starts: StartWatch) -> None:
        self.starts = starts
        # The totals that the job has printed, under `steps` or `epochs`.
        self.announced: Mapping[str, int] = {}
        # The same as of the last entry, since the next start may print its own before it trains.
        self._plan: Mapping[str, int] = {}
        self._losses: tuple[float, float] | None = None
        self.first_step: int | None = None
        self._first_epoch: float | None = None
        self._epoch: Count | None = None
        self._count: Count | None = None
        self._stride = self._epoch_stride = 0.0
        self._gaps = set[int]()
        # The last count of the epoch before.
        self._epoch_ended_at: float | None = None

    @property
    def last_epoch(self) -> Count | None:
        """The epoch of the last leading entry."""
        return self._epoch

    def announce(self, totals: Mapping[str, int]) -> None:
        self.announced = {**self.announced, **totals}

    @property
    def totals(self) -> Mapping[str, int]:
        """The run's totals. One that is printed after the last entry can only extend them."""
        return {unit: max(n, self._plan.get(unit, 0)) for unit, n in self.announced.items()}

    def trained(self, line: int, step: int, epoch: Count | None, count: Count | None) -> None:
        """Takes the step and the counters of a leading entry."""
        if epoch and self._epoch and count and self._count and epoch.value != self._epoch.value:
            has_wrapped = epoch.value > self._epoch.value and count.value <= self._count.value
            self._epoch_ended_at = self._count.value if has_wrapped else None
        if epoch and self._epoch and epoch.value > self._epoch.value:
            self._epoch_stride = epoch.value - self._epoch.value
        self.starts.trained(line, step)
        if self.first_step is None:
            self.first_step = step
        if epoch and self._first_epoch is None:
            self._first_epoch = epoch.value
        if count and self._count and count.value > self._count.value:
            self._stride = count.value - self._count.value
        self._epoch, self._count, self._plan = epoch, count, self.announced

    def start_over(self) -> None:
        """Forgets the entries so far, which proved not to be training."""
        self.starts.forget_entries()
        self.first_step = self._first_epoch = self._count = None

    def see_loss(self, loss: float) -> None:
        self._losses = self._losses[0] if self._losses else loss, loss

    def forget_losses(self) -> None:
        self._losses = None

    def has_unlearned(self, loss: float | None) -> bool:
        """Whether a loss is back up at the first, from which the last had fallen well away."""
        if loss is None or self._losses is None:
            return False
        first, last = self._losses
        return has_learned(first, last, _LEARNED) and first - loss < _LEARNED * (first - last)

    def note_gap(self, line: int) -> bool:
        """Notes how many lines lie between the last entry and this. Returns whether that is new."""
        gap = line - self.starts.start.last_line - 1
        is_new = gap > 0 and gap not in self._gaps and len(self._gaps) < _MOST_GAPS
        if is_new:
            self._gaps.add(gap)
        return is_new

    def is_first_epoch_again(self, epoch: Count | None) -> bool:
        if not (epoch and self._epoch) or self._first_epoch is None:
            return False
        # If lines come only every few epochs, the first may fall in any of those.
        earliest, stride = self._first_epoch, self._epoch_stride
        if earliest > 0 and 1 < stride <= min(_FEW_EPOCHS, self._epoch.value / _FEW_EPOCHS):
            earliest = max(earliest, stride)
        return epoch.value <= earliest < self._epoch.value

    def is_beginning(self, step: int, epoch: Count | None) -> bool:
        """Whether training is back at its first line. The next fold's epochs may be longer."""
        earliest = max(self.first_step or 0, 1, _BEGINNING * self.starts.start.reach)
        # No resume plans fewer epochs than have been trained.
        is_other_plan = (
            epoch and epoch.total and self._epoch and epoch.total < self._epoch.value - 1
        )
        return step <= earliest or self.is_first_epoch_again(epoch) or bool(is_other_plan)

    def offer(
        self, sign: Sign, line: int, crash: Crash | None, has_ended: bool, may_be_mixed: bool
    ) -> None:
        """Has a restart at this line judged. If that returns, it is of the same run."""
        ending = Ending.by(crash, has_ended or self.is_at_total())
        restart = Restart(
            sign,
            self.starts.start,
            line,
            ending,
            self._epochs,
            self._planned,
            self.has_come_far,
            self._is_within_first_epoch(),
            may_be_mixed,
        )
        self.starts.offer(restart)

    def has_other_length(self, count: Count | None) -> bool:
        """Whether a count has another total than the last leading entry's."""
        return bool(count and self._count and count.total != self._count.total)

    @property
    def has_come_far(self) -> bool:
        """Whether the present start is more than a try, so that people may miss its curves."""
        is_long = self.starts.start.entries >= _LEAST_ENTRIES
        if self._epochs is None:
            return is_long
        # A large model may be trained for only an epoch or two.
        is_short_plan = (self._planned or _LEAST_EPOCHS + 1) <= _LEAST_EPOCHS
        return self._epochs >= _LEAST_EPOCHS or (is_long and is_short_plan)

    def counts_epochs_from_zero(self) -> bool:
        """Whether the first epoch is 0. If only 9, 19 and so on are printed, it must have been."""
        first, last = self._first_epoch, self._epoch
        if not (first and last) or last.value == first:
            return first == 0
        is_every_nth = self.starts.start.entries * (first + 1) == last.value + 1
        return first > 1 and is_every_nth

    @property
    def _epochs(self) -> int | None:
        return int(self._epoch.value) + self.counts_epochs_from_zero() if self._epoch else None

    def _is_within_first_epoch(self) -> bool:
        count = self._count
        if count is None or self._epochs != 1 or self.has_come_far:
            return False
        return not (count.total and self._is_last(count.value, count.total))

    @property
    def _planned(self) -> float | None:
        return (self._epoch and self._epoch.total) or self._plan.get("epochs")

    def is_at_total(self) -> bool:
        """Whether no further leading entry was due, by the totals that are known."""
        epoch, count, epochs = self._epoch, self._count, self._planned
        if count and (epoch is None or count.scope is Scope.WHOLE_RUN):
            total = count.total or self._plan.get("steps")
            return bool(total and self._is_last(count.value, total))
        if epoch is None:
            return self.starts.start.entries == epochs
        from_zero = self.counts_epochs_from_zero()
        is_last_epoch = bool(epochs and epochs - from_zero <= epoch.value <= epochs)
        if count is None:
            return is_last_epoch
        if epochs == 1:
            length = count.total or self._plan.get("steps")
            return bool(is_last_epoch and length and self._is_last(count.value, length))
        length = count.total or self._epoch_ended_at
        return is_last_epoch and (not length or self._is_last(count.value, length))

    def _is_last(self, value: float, total: float) -> bool:
        return total - value < max(self._stride, 1) + (self.first_step == 0)
