"""Works out a loop's step from the counters that it prints.

`StepSource` chooses the kind of entry that leads. `Position` turns the counters of those entries
into one step for the whole run.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from trainwatch._formats.console.grammar.layout import MetricConfidence, Scope
from trainwatch._formats.console.loop.entries import Count, Entry, Place
from trainwatch._formats.console.loop.epoch_length import EpochLength
from trainwatch._formats.rereading import Hints
from trainwatch._model import metrics

# One line of a better kind may be a closing remark.
_SIGHTINGS_TO_LEAD = 2
_FAR_DENSER, _FAR_SPARSER = 2, 4


class LineKind(IntEnum):
    """The kinds of entry. Each leads in preference to those before it."""

    EVALUATED_EPOCHS = auto()
    EVALUATED_STEPS = auto()
    EPOCH_WITH_UNKNOWN_METRIC = auto()
    STEP_WITH_UNKNOWN_METRIC = auto()
    UNCOUNTED = auto()
    EPOCHS = auto()
    BAR = auto()
    STEPS = auto()


_WITH_STEPS = (
    LineKind.EVALUATED_STEPS,
    LineKind.STEP_WITH_UNKNOWN_METRIC,
    LineKind.BAR,
    LineKind.STEPS,
)


class Stream(NamedTuple):
    """The entries of one kind that call their step by one word."""

    kind: LineKind
    # What its entries call their step.
    word: str = ""
    has_inner: bool = False

    @property
    def counts_steps(self) -> bool:
        return self.kind in _WITH_STEPS


@dataclass
class LoopHints(Hints):
    """What a reading found out late. It outlives that reading, for the next to start with."""

    lead: Stream | None = None
    lead_confidence: MetricConfidence = MetricConfidence.NONE
    lead_sightings: int = 0
    deposed: frozenset[Stream] = frozenset()
    has_epochs: bool = False
    # The first epoch's number, if each is named only after its results, which have no counter.
    first_named_after: float | None = None
    # The same if they have a count of steps; and the lines at which another epoch than the next
    # begins, each with that epoch.
    first_closed: float | None = None
    epoch_jumps: frozenset[tuple[int, float]] = frozenset()
    # Such a log names an epoch with each evaluation, and not only at its end.
    names_epochs_midway: bool = False
    # What looks like an epoch before its first step, such as `Train: 188`, is no heading.
    has_false_heading: bool = False
    several_each_epoch: bool = False
    # Only the first epoch has several leading entries, so each of those is another start.
    redoes_first_epoch: bool = False
    steps_restart: bool | None = None
    # In a log that begins at a later epoch and prints no total: how long that epoch was.
    first_epoch_length: float = 0.0
    # A count started again with no new epoch, and then went further. So that was a fresh start.
    has_uneven_rounds: bool = False
    # A launch has printed the same values as an earlier one, so such a line is no mere recap.
    launches_repeat_values: bool = False
    bar_shows_means: bool = False
    # Lines of the leading kind come from several workers or jobs.
    has_several_loops: bool = False
    # Some line, or the user, says which loss is that of validation.
    names_validation: bool = False
    # A heading such as `Testing` is followed by lines that look just like those of training.
    headings_name_splits: bool = False
    # Results come in consecutive epochs, so an epoch that is skipped has lost its heading.
    prints_every_epoch: bool = False
    # The metrics that an evaluation prints for each of its batches, with no counter.
    batched: frozenset[str] = frozenset()
    # The metrics on an evaluation's bar or counted lines that are no running means.
    of_single_batches: frozenset[str] = frozenset()
    # The metrics on an evaluation's bar or counted lines whose result a later line gives.
    summed_up_later: frozenset[str] = frozenset()
    # The lengths of bars that proved to be training, though the training bar had another.
    training_totals: frozenset[float] = frozenset()
    # The bar's text has a step that is well ahead of the bar's own count.
    bar_names_step: bool = False
    # The word, such as `steps`, after which lines give an episode's length and no count.
    word_for_length: str | None = None
    has_decimal_commas: bool = False
    # The names of the lists that are printed again as they grow.
    histories: frozenset[str] = frozenset()
    # An evaluation counts as many batches as the run has epochs.
    has_a_batch_for_each_epoch: bool = False
    # The total on lines that only count and time the steps, if evaluations have it too.
    total_of_steps: float | None = None
    # One of the user's patterns reads the training lines; and those that took too long.
    pattern_reads_training: bool = False
    runaway_patterns: frozenset[str] = frozenset()


class StepSource:
    """Chooses the stream that leads, and keeps the choice in the hints.

    The first stream leads until one of a better kind has been seen twice, or a far more frequent
    one turns up. Each change of lead starts the reading over. For example:

        Epoch 1 loss 0.9      Epochs lead.
        Epoch 2 loss 0.8
        step 30 loss 0.7      One such line may be a closing remark, so epochs still lead.
        step 40 loss 0.6      Steps lead, and the text is read again.
    """

    def __init__(self, hints: LoopHints) -> None:
        self._hints = hints
        self._sightings: Counter[Stream] = Counter()
        self._places: dict[Stream, Place] = {}
        self._has_bar_a_loss = False

    @property
    def sightings(self) -> int:
        """How many entries of the leading stream this reading has seen."""
        return self._sightings[self._hints.lead] if self._hints.lead else 0

    def count_more(self, sightings: int) -> None:
        """Counts lines of the leading kind that were read in bulk."""
        assert self._hints.lead is not None
        self._sightings[self._hints.lead] += sightings

    def observe(self, entry: Entry, place: Place) -> bool:
        """Counts an entry, and returns whether it leads. It may start the reading over."""
        hints = self._hints
        stream = stream_of(entry)
        # A stream that begins late is outnumbered at first by the uncounted lines above it.
        may_return = hints.lead is not None and hints.lead.kind is LineKind.UNCOUNTED
        if stream is None or (stream in hints.deposed and not may_return):
            return False
        # A count that never moves, such as the number of batches in a check, is no step.
        is_stuck = stream.kind is LineKind.STEPS and self._places.get(stream) == place
        self._places[stream] = place
        self._sightings[stream] += not is_stuck
        self._has_bar_a_loss |= stream.kind is LineKind.BAR and entry.loss is not None
        if stream == hints.lead:
            return True
        lead = hints.lead
        seen = self._sightings[stream]
        enough = _FAR_DENSER * (max(hints.lead_sightings, self.sightings) + 1)
        is_shown = seen >= min(_SIGHTINGS_TO_LEAD, self.sightings)
        has_loss = entry.confidence is MetricConfidence.LOSS
        if stream.kind is LineKind.UNCOUNTED:  # A few such lines may be a closing report.
            is_shown &= has_loss and seen * _FAR_SPARSER >= self.sightings
        elif lead and lead.kind is LineKind.BAR and self._has_bar_a_loss:
            is_shown &= has_loss  # A bar that does not lead gives no values.
        if lead is None or (stream.kind > lead.kind and is_shown and stream not in hints.deposed):
            hints.several_each_epoch = False
        elif seen > enough and self._may_outnumber(entry, stream):
            hints.deposed = hints.deposed - {stream} | {lead}
        else:
            return False
        hints.learn(
            lead=stream, lead_confidence=entry.confidence, lead_sightings=seen, steps_restart=None
        )
        return False

    def _may_outnumber(self, entry: Entry, stream: Stream) -> bool:
        """Whether a stream may lead by being frequent. A bar redraws by time, so may not."""
        is_as_sure = (
            entry.confidence is MetricConfidence.LOSS
            or self._hints.lead_confidence is not MetricConfidence.LOSS
        )
        # Evaluations may outnumber only other evaluations, or scores with no counter.
        lead = self._hints.lead
        is_weak = lead is not None and lead.kind in (LineKind.EVALUATED_STEPS, LineKind.UNCOUNTED)
        is_fit = stream.kind >= LineKind.EPOCH_WITH_UNKNOWN_METRIC or is_weak
        return is_as_sure and is_fit and not entry.is_frame


def stream_of(entry: Entry) -> Stream | None:
    """Classifies an entry, or returns None if it could never lead."""
    step, epoch = entry.step, entry.epoch
    # A score that stands beside an evaluation's loss, and beside no other, is that evaluation's.
    is_scored = entry.confidence < MetricConfidence.LOSS == entry.evaluated_confidence
    is_evaluation = step and is_scored and not any(map(metrics.names_a_split, entry.trained))
    if entry.confidence >= MetricConfidence.SCORE and not is_evaluation:
        if step:
            return Stream(
                LineKind.BAR if step.is_bar else LineKind.STEPS, step.word, step.has_inner
            )
        return Stream(LineKind.EPOCHS if epoch else LineKind.UNCOUNTED)
    if entry.evaluated_confidence >= MetricConfidence.SCORE:
        # A total on an evaluation's line is that of its batches.
        if step and not step.total:
            return Stream(LineKind.EVALUATED_STEPS, step.word)
        is_whole = step is None or (step.is_complete and not step.is_bar)
        return Stream(LineKind.EVALUATED_EPOCHS) if epoch and is_whole else None
    if entry.confidence is MetricConfidence.MAYBE and step:
        has_rate = any(metrics.kind(name) == metrics.Kind.LEARNING_RATE for name in entry.trained)
        return Stream(LineKind.STEP_WITH_UNKNOWN_METRIC, step.word) if epoch or has_rate else None
    if entry.confidence is MetricConfidence.MAYBE and epoch:
        return Stream(LineKind.EPOCH_WITH_UNKNOWN_METRIC)
    return None


# An epoch's last line may be missing, so it counts as ended within this many strides of its total.
_STRIDES_FROM_END = 2
_EPOCHS_TO_TRUST = 2
_OUTRUNS = 1.5
_LARGEST_STEP = 2.0**52


class Position:
    """Turns the counters of the leading entries into one step for the whole run.

    The step is `offset` plus the count. If the count starts again with each epoch, the offset grows
    by the length of the epoch:

        line                               offset    step
        Epoch 1 step 50/100 loss 0.9            0      50
        Epoch 1 step 100/100 loss 0.8           0     100
        Epoch 2 step 50/100 loss 0.7          100     150

    With no total, the length is guessed from the epoch's last count. A count that falls in the
    middle of an epoch moves the step back, which the recorder takes for a new launch.
    """

    def __init__(self, hints: LoopHints) -> None:
        self._hints = hints
        self.count: Count | None = None
        self.epoch: Count | None = None
        # The steps before this epoch, and the usual number between two entries.
        self.offset = self.stride = 0.0
        # Whether an epoch's length, or a rounded count, had to be guessed.
        self.is_estimated = False
        self._first_count = self._base = self._guessed_length = 0.0
        self._offsets: dict[float, float] = {}
        # The count started again before the epoch's number changed.
        self._is_ahead = False
        self._repeats = False
        # The count was the same at the start of this epoch as at the end of the last.
        self._stands_still = False
        # The count goes from 0 up to and including its total, so an epoch has one step more.
        self._includes_total = False
        # An epoch has had another total than the one before it.
        self._lengths_differ = False
        # How many epochs have begun with their count, less any in which the count began twice.
        self._plain_epochs = 0
        # An epoch has had more than one pass of the count.
        self.has_doubled_epoch = False
        # Its first line is of a later epoch than the first, as that of a resumed job is.
        self._began_late = False
        # It is None if the text has lost its start, and so does not show how epochs are numbered.
        self._epoch_length: EpochLength | None = None

    @property
    def step(self) -> int:
        return int(min(self.offset + self.count.value, _LARGEST_STEP)) if self.count else 0

    @property
    def restarts(self) -> bool:
        """Whether the count starts again with each epoch."""
        known, count = self._hints.steps_restart, self.count
        looks_so = count is not None and count.scope is Scope.EPOCH and self.epoch is not None
        return looks_so if known is None else known

    @property
    def counts_from_zero(self) -> bool:
        """Whether the last step will be one short of the total. A bar's never is."""
        count, stride = self.count, self.stride
        is_one_short = count is not None and stride > 2 and (count.value + 1) % stride == 0
        return count is not None and not count.is_bar and (self._first_count == 0 or is_one_short)

    @property
    def end_of_epoch(self) -> int | None:
        """The step at which this epoch ends, if no other entry is due before then."""
        count = self.count
        if not (count and count.total and self.restarts) or count.value > count.total:
            return None
        is_last = count.total - count.value < (self.stride or count.value) + self.counts_from_zero
        return int(min(self.offset + count.total, _LARGEST_STEP)) if is_last else None

    @property
    def is_ahead(self) -> bool:
        """Whether the count has started again, and no line has named a new epoch since."""
        return self._is_ahead

    def is_straggler(self, count: Count, epoch: Count | None) -> bool:
        """Whether a count is another process's late copy of a step that has passed."""
        last = self.count
        if not (last and self._repeats) or count.is_bar or _number(epoch) != _number(self.epoch):
            return False
        return self._first_count < count.value < last.value <= count.value + 2 * self.stride

    def name_epoch(self, epoch: Count | None) -> None:
        """Takes the first epoch that any line names for that of the latest entry."""
        if epoch and self.count and self.epoch is None:
            from_one = epoch.value > 0 and (epoch.value < 2 or not self.counts_from_zero)
            self.epoch = epoch
            self._base = int(from_one and not epoch.is_from_zero)
            if self._hints.steps_restart is None and _is_far_behind(self.count, epoch):
                self._hints.learn(steps_restart=True)
            self.offset = self.offset or self._offset_of(epoch, self.count)
            self._began_late = epoch.value > 1
            self._epoch_length = None if self._began_late else EpochLength()

    def move(self, count: Count, epoch: Count | None, is_relaunch: bool, names_epoch: bool) -> None:
        """Moves to the counters of the next leading entry. `names_epoch` if its own line does."""
        last, before, step = self.count, self.epoch, self.step
        if last is None:
            self.count = count
            self._first_count = count.value
            self.name_epoch(epoch)
            self._measure_epochs(count, count)
            return
        count = self._unrounded(count, last)
        self._repeats |= count.value == last.value and _number(epoch) == _number(before)
        if epoch and before and int(epoch.value) > int(before.value):
            if not self._enter(int(epoch.value) - int(before.value), count, last):
                epoch = before
        elif epoch and before and int(epoch.value) < int(before.value):
            self.offset = self._offset_of(epoch, count)
            self._is_ahead = False
        elif not is_relaunch and self._has_wrapped(count, last, names_epoch):
            self._hints.learn(steps_restart=True)
            self.offset += self._length(last)
            self._is_ahead = True
            self._plain_epochs = 0
        elif count.value < last.value and epoch is None:
            self.offset = 0.0
        self._check_rounds(count, epoch, names_epoch)
        self._lengths_differ |= bool(count.total and last.total and count.total != last.total)
        self._stands_still &= count.value == last.value
        self.count = count
        self.epoch = epoch
        self._first_count = min(self._first_count, count.value)
        is_each_step = last.value + 1 == count.value == count.total and not count.is_bar
        self._includes_total |= is_each_step and self._first_count == 0
        if epoch and self.restarts and not self._is_ahead:
            self._offsets[epoch.value] = self.offset
        if self.step > step and (count.value > last.value or not self.stride):
            self.stride = self.step - step
        self._measure_epochs(count, last)

    def total(self, announced: Mapping[str, int], epochs: float | None) -> float | None:
        """Returns the run's total of steps, from the counter or from what was announced."""
        count = self.count
        announced_steps = announced.get("steps")
        if count is None or (announced_steps and count.total == announced_steps):
            return announced_steps
        if self.restarts and epochs and (length := count.total or self._guessed_length):
            epochs, length = epochs + self._extra_epoch(epochs), length + self._includes_total
            if (self._lengths_differ or not count.total) and self.epoch:
                done = int(self.epoch.value) - self._base + self._is_ahead
                return self.offset + (epochs - done) * length
            return epochs * length
        if self.restarts or not count.total:
            return announced_steps or self._total_of_all(epochs)
        # Until an epoch has ended, the total may be that epoch's.
        counts_batches = count.is_bar or "batch" in count.word
        in_epochs = self.epoch is not None or (counts_batches and (epochs or 1) > 1)
        is_sure = self._hints.steps_restart is False or count.scope is Scope.WHOLE_RUN
        return count.total if is_sure or not in_epochs or epochs == 1 else announced_steps

    def _measure_epochs(self, count: Count, last: Count) -> None:
        if self._epoch_length is None or self.epoch is None or self.restarts:
            return
        if count.value < last.value:  # Another launch may have another batch size.
            self._epoch_length = EpochLength()
        # Only a count that shows every step tells whether it began at 0 or at 1.
        is_exact = self.stride == 1 and self.epoch.value % 1 == 0
        steps = count.value + (is_exact and self._first_count == 0)
        self._epoch_length.see(int(max(self.epoch.value - self._base, 0)), steps, is_exact)

    def _total_of_all(self, epochs: float | None) -> float | None:
        """Returns the steps in all epochs, if the count runs on and shows how long each is."""
        length = self._epoch_length and self._epoch_length.steps
        is_plain = self.epoch and self.epoch.is_an_epoch and not self.is_estimated
        if not (epochs and length and is_plain) or self.restarts:
            return None
        return (epochs + self._extra_epoch(epochs)) * length

    def _check_rounds(self, count: Count, epoch: Count | None, names_epoch: bool) -> None:
        """Epochs are equally long. A count that outruns its last round has been started afresh."""
        is_bare = epoch is None and "batch" not in count.word
        is_first_again = self._is_ahead and names_epoch and self._is_in_first_epoch
        if (
            (is_bare or is_first_again)
            and not (count.total or count.is_bar)
            and self._guessed_length
            and count.value > _OUTRUNS * self._guessed_length
        ):
            self._hints.learn(has_uneven_rounds=True, steps_restart=None)

    def _unrounded(self, count: Count, last: Count) -> Count:
        """Estimates the count behind a rounded one like `2K`, so each line has its own step."""
        if count.grain == 1:
            return count
        self.is_estimated = True
        for value in (last.value + self.stride, last.value + 1):
            is_new = value > last.value and (self.stride or count.value <= last.value)
            if is_new and abs(value - count.value) <= count.grain / 2:
                return count._replace(value=value)
        return count

    def _extra_epoch(self, epochs: float) -> int:
        """Returns 1 if epochs count from 0 up to and including their total, as in `9/9`."""
        return int(self._base == 0 and self.epoch is not None and self.epoch.value >= epochs)

    def _enter(self, epochs_on: int, count: Count, last: Count) -> bool:
        """Enters a later epoch. Returns False for a repeated frame of the last epoch's bar."""
        self._plain_epochs += not self._is_ahead
        self.has_doubled_epoch |= self._is_ahead and count.value < last.value and epochs_on == 1
        # A count that has never moved is printed once in each epoch, as it ends.
        stood_still, self._stands_still = self._stands_still, count.value == last.value
        is_at_end = count.total or not self.stride or stood_still
        are_whole = count.is_complete and last.is_complete
        is_just_behind = count.total and last.value / 2 < count.value <= last.value
        if self._is_ahead and count.value >= last.value:
            epochs_on -= 1
        elif count.value == last.value and count.is_bar and count.value < (count.total or 0):
            return False
        elif self._hints.steps_restart is False and is_just_behind and not are_whole:
            pass  # The count runs on from epoch to epoch, so this is a resume.
        elif count.value < last.value or (count.value == last.value and is_at_end) or are_whole:
            self._hints.learn(steps_restart=True)
        elif count.value > last.value and self._hints.steps_restart is None:
            self._hints.learn(steps_restart=False)
        self._is_ahead = False
        if self.restarts:
            self.offset += epochs_on * self._length(last)
            if self._began_late and not (last.total or self._hints.first_epoch_length):
                self._hints.learn(first_epoch_length=self._guessed_length)
        return True

    def _has_wrapped(self, count: Count, last: Count, names_epoch: bool) -> bool:
        """Whether a count has fallen because an epoch ended."""
        is_global = last.scope is Scope.WHOLE_RUN or self._hints.steps_restart is False
        if count.value >= last.value or is_global:
            return False
        if self._plain_epochs >= _EPOCHS_TO_TRUST and names_epoch:
            return False  # The line itself says that the epoch is still the same.
        if last.total:
            near = _STRIDES_FROM_END * self.stride
            # With no epoch to say otherwise, a count that goes only part of the way back resumes.
            is_at_start = count.is_bar or self.epoch or count.value <= self._first_count + near
            return bool(is_at_start) and last.total - last.value <= near
        if self._hints.has_uneven_rounds and (self.epoch is None or self._is_in_first_epoch):
            return False
        return count.value <= self._first_count and (self.epoch is None or self._is_inner(count))

    @property
    def _is_in_first_epoch(self) -> bool:
        return self.epoch is not None and self.epoch.value <= self._base

    def _is_inner(self, count: Count) -> bool:
        return count.scope is Scope.EPOCH or self.restarts

    def _length(self, last: Count) -> float:
        """Returns the number of steps in the epoch that ended with this count."""
        if last.total:
            return last.total + self._includes_total
        length = last.value + (max(self.stride, 1) if self._first_count == 0 else 0)
        if self.epoch is None or self.epoch.word == "epoch":  # Episodes differ in length.
            self.is_estimated |= self.stride > 1
            self._guessed_length = length
        return length

    def _offset_of(self, epoch: Count | None, count: Count) -> float:
        """Returns the number of steps before an epoch that was reached by a jump."""
        if epoch is None or not self.restarts:
            return 0.0
        if count.total and epoch.value not in self._offsets:
            return max(int(epoch.value) - self._base, 0) * (count.total + self._includes_total)
        self.is_estimated |= epoch.value > 1 and epoch.value not in self._offsets
        estimate = max(int(epoch.value) - self._base, 0) * self._hints.first_epoch_length
        return self._offsets.get(epoch.value, estimate)


def _is_far_behind(count: Count, epoch: Count) -> bool:
    """Whether a count is too low to be the whole run's, as in `Epoch 6/6, Step 10/1549`."""
    if not (count.total and epoch.total) or count.scope is not Scope.UNSURE:
        return False
    return count.value / count.total < (epoch.value - 2) / epoch.total


def _number(epoch: Count | None) -> int | None:
    return int(epoch.value) if epoch else None
