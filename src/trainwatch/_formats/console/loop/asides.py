"""Places the entries that do not lead, such as evaluations and the summaries of epochs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from trainwatch._formats.console.grammar import words
from trainwatch._formats.console.grammar.layout import MetricConfidence
from trainwatch._formats.console.loop.batches import Batches, CountedBatches
from trainwatch._formats.console.loop.counters import LineKind
from trainwatch._formats.console.loop.entries import Entry, place_of, result_names
from trainwatch._model import metrics

if TYPE_CHECKING:
    from trainwatch._formats.console.loop.recorder import Recorder

_NEAR_STRIDES = 2
_SUMMING_WORDS = words.MEAN_WORDS | {"epoch", "phase", "set", "total", "overall", "final"}
_USUAL_DECIMALS = range(3, 9)


class Asides:
    """Puts each entry that does not lead beside those that do.

    Two kinds of evaluation have to wait. One from before training is placed once the stride is
    known. One whose own counter is far from the step waits for the next leading entry, which shows
    whether that counter is the run's or only counts the evaluation's batches.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._batches = Batches(recorder.hints, recorder.points)
        self.counted_batches = CountedBatches(recorder.hints)
        # The metrics of which other lines than the leading ones give a value for each epoch.
        self.summed_up: set[str] = set()
        # The names given to values that are only presumed to be validation.
        self.presumed: set[str] = set()
        # The results that stand for a whole evaluation, though they are of its first few batches.
        self.partial: set[str] = set()
        # How many lines of other workers or jobs were left out.
        self.left_out = 0
        # Whether a second bar that says that it trains was left out.
        self.has_left_out_bar = False
        self.taken = 0
        # An evaluation that may be a new launch's first, if the step has not moved since.
        self._latest: Entry | None = None
        # An evaluation that is still under way, or whose own step is not plausible yet.
        self._waiting: Entry | None = None
        # The steps before the epoch in which the last entry was printed.
        self._offset = 0.0
        # An evaluation from before training, whose step is known once the stride is.
        self._early: dict[str, float] = {}
        # The same, with no split named. Each is a point only if lines of its name come again.
        self._early_scores: dict[str, float] = {}
        # The last entry was of an epoch that training had left behind.
        self._is_late = False
        # The steps and names of what was placed before training.
        self._baseline: set[tuple[int, str]] = set()
        # The step and the values of an evaluation's last batch, if that was placed last.
        self._last_batch: tuple[int, Mapping[str, float]] | None = None

    @property
    def are_waiting(self) -> bool:
        return bool(self._waiting or self._early)

    def take(self, entry: Entry) -> None:
        """Places an entry, or keeps it until its step is known."""
        recorder = self._recorder
        points = recorder.points
        self.taken += 1
        if entry.evaluated and (entry.step or entry.epoch):
            is_back = place_of(entry.epoch, entry.step) < recorder.last_place
            is_anew = is_back or recorder.has_reopened or recorder.crash.found
            self._latest = entry if is_anew else None
        self._offset = recorder.position.offset
        count, waiting, self._waiting = entry.step, self._waiting, None
        own = self._own_step(entry, recorder.step)
        if (past := self._step_of_past_epoch(entry)) is not None:
            own = past
        is_unplaced = count is not None and own is None and not self._is_placed_in_turn(entry)
        if count and count.total and is_unplaced and entry.evaluated:
            self.counted_batches.see(entry, count.value)
        if waiting and is_unplaced and not _goes_on(waiting, entry):
            self._place(waiting, self.current_step())
            waiting = None
        if waiting and not is_unplaced:
            waiting.evaluated = _not_averaged_in(entry, waiting.evaluated)
        lost = waiting.trained | waiting.evaluated if waiting else {}
        if waiting and not is_unplaced and not (_is_partial(waiting) and _results(entry.evaluated)):
            self._note_partial(waiting)
            entry.evaluated = _averaged(waiting, waiting.evaluated) | entry.evaluated
        # With a total, the lines are batches of one evaluation, which the last of them sums up.
        if waiting and waiting.step and not waiting.step.total:
            points.count_lost(_measured(_results(lost)), entry.trained | entry.evaluated)
        if count and is_unplaced and not count.is_complete:
            self._waiting = entry
        elif (
            own is None
            and recorder.step is None
            and not (recorder.counts_epochs and recorder.epoch)
        ):
            early = _averaged(entry, entry.evaluated)
            self._early = early | self._early
            scores = _measured(_results(entry.trained))
            self._early_scores = scores | self._early_scores
            points.count_lost(_measured(early) | scores, self._early | self._early_scores)
        elif self._is_placed_in_turn(entry):
            free = points.step_after(entry.evaluated or entry.trained)
            recorder.step = max(self.current_step(), free)
            self._place(entry, recorder.step)
        else:
            self._place(entry, self.current_step() if own is None else own)

    def set_apart(self, entry: Entry) -> None:
        """Takes a line of the leading kind from another loop than the foremost.

        If that loop is a shorter pass within the epoch, it is presumed to be validation.
        """
        recorder, count, lead = self._recorder, entry.step, self._recorder.position.count
        is_shorter = count and lead and 0 < (count.total or 0) < (lead.total or 0)
        if is_shorter and recorder.position.restarts and self._may_presume(entry):
            self.take_presumed(entry)
            return
        self.left_out += 1
        self._keep_non_finite(entry)

    def leave_out_bar(self, entry: Entry) -> None:
        """Takes a frame of a second training bar, whose count is not the run's step."""
        self.has_left_out_bar = True
        self._keep_non_finite(entry)

    def as_validation(self, entry: Entry) -> Entry:
        """Files a frame under validation. That is a guess if nothing in the log says so."""
        return self._presumed(entry) if self._may_presume(entry) else entry.as_evaluation()

    def _keep_non_finite(self, entry: Entry) -> None:
        if broken := {name: v for name, v in entry.trained.items() if not math.isfinite(v)}:
            self._recorder.points.put_beside(self._recorder.step or 0, broken)

    def take_presumed(self, entry: Entry) -> None:
        """Places an entry that names no split as validation, which is then reported as a guess."""
        self.take(self._presumed(entry))

    def evaluated_before(self, lead: Entry) -> dict[str, float]:
        """Returns an evaluation that came just before a leading entry, with the same counters."""
        latest = self._latest
        if latest is None or place_of(latest.epoch, latest.step) != place_of(lead.epoch, lead.step):
            return {}
        counts_its_batches = (
            latest.step and lead.step and latest.step.total not in (None, lead.step.total)
        )
        return {} if counts_its_batches else dict(latest.evaluated)

    def before_moving(self, beside: int, step: int) -> None:
        """Places a waiting entry at the step `beside`, unless its count fits the coming `step`."""
        if (waiting := self._waiting) and self._own_step(waiting, step) is None:
            self._waiting = None
            self._place(waiting, beside)
        if step != self._recorder.step:
            self._batches.go_on()
            self.counted_batches.go_on()

    def after_moving(self, before: int | None, step: int) -> None:
        """Places whatever has waited for the step to move."""
        self._is_late, self._latest = False, None
        if waiting := self._waiting:
            self._waiting = None
            self._place(waiting, self._own_step(waiting, step) or 0)
        if before is not None and step > before:
            self._place_early(max(2 * before - step, 0))

    def finish(self) -> None:
        """Places whatever has waited for a later line, since the text ends here."""
        if (waiting := self._waiting) and waiting.step and not waiting.step.total:
            self._place(waiting, self.current_step())
        self._place_early(0)
        self._batches.place()

    def count_unplaced(self) -> None:
        """Counts the scores from before training whose names never came again."""
        self._recorder.points.count_lost(self._early_scores, {})

    def current_step(self) -> int:
        """Returns the step for an entry that has none of its own."""
        recorder = self._recorder
        if recorder.counts_epochs and recorder.epoch:
            return int(recorder.epoch.value)
        return recorder.position.end_of_epoch or recorder.step or 0

    def _note_partial(self, batch: Entry) -> None:
        if _is_partial(batch):
            self.partial.update(result_names(batch.evaluated))

    def _is_placed_in_turn(self, entry: Entry) -> bool:
        """Whether it is one of several counted evaluations, in a log that has only positions."""
        recorder, count = self._recorder, entry.step
        is_counted = count is not None and not count.total and entry.loss is None
        return is_counted and not (recorder.counts_steps or recorder.counts_epochs)

    def _step_of_past_epoch(self, entry: Entry) -> int | None:
        """Returns the end of the epoch that an entry names, if training is well past that.

        Saved epochs may be scored afterwards, and printed results may wait in a buffer.
        """
        recorder, now = self._recorder, self._recorder.position.epoch
        if not (entry.epoch and now and recorder.counts_steps) or (entry.step and entry.step.total):
            return None
        self._is_late = entry.epoch.value < now.value - (not self._is_late)
        return recorder.points.last_step_in(entry.epoch.value) if self._is_late else None

    def _own_step(self, entry: Entry, now: int | None) -> int | None:
        """Returns the step that an entry's counter gives, if that is the run's and near `now`."""
        position = self._recorder.position
        count, lead = entry.step, position.count
        if count is None or not self._recorder.counts_steps or count.is_bar:
            return None
        if count.total and (lead is None or count.total != lead.total):
            return None
        is_other_word = "batch" in count.word and lead and "batch" not in lead.word
        if is_other_word and not self._restates_step(entry):
            return None
        if now is None:
            return int(count.value)
        is_same_epoch = entry.epoch and position.epoch and entry.epoch.value == position.epoch.value
        if entry.evaluated and lead and (is_same_epoch or (position.restarts and not entry.epoch)):
            is_behind = position.restarts and count.value < lead.value - position.stride
            if is_behind or (is_same_epoch and count.value == 0 < lead.value):
                return None  # It counts its own batches.
        reach = _NEAR_STRIDES * (position.stride or max(now, 1)) + 1
        # One that has waited into the next epoch is of that epoch only if it says so.
        steps = (count.value, count.value + (position.offset if is_same_epoch else self._offset))
        near = [int(step) for step in steps if abs(step - now) <= reach]
        return min(near, key=lambda step: abs(step - now), default=None)

    def _restates_step(self, entry: Entry) -> bool:
        """Whether it is a second line of training for the step that has just been taken."""
        count, lead = entry.step, self._recorder.position.count
        return bool(count and lead and count.value == lead.value and not entry.evaluated)

    def _place(self, entry: Entry, step: int) -> None:
        """Stores an entry. Its `loss` is `epoch_loss` if the leading lines have one too."""
        recorder = self._recorder
        self._place_early(0)
        if entry.evaluated and self._own_step(entry, step) is None:
            self._note_partial(entry)
        if self._repeats_the_epoch(entry) and self._may_presume(entry):
            entry = self._presumed(entry)
        values, lead = self._evaluated(entry, step), recorder.hints.lead
        if not recorder.has_trained and lead and lead.kind < LineKind.UNCOUNTED:
            recorder.points.count_lost(_measured(_results(values | entry.trained)), {})
            return
        trained = _averaged(entry, entry.trained)
        if not (recorder.has_trained or entry.step or entry.epoch):
            trained = {n: v for n, v in trained.items() if not _is_whole_loss(n, v)}
        for name, value in trained.items():
            is_result = words.confidence_of(name) >= MetricConfidence.SCORE
            if name not in (recorder.lead_names if is_result else recorder.last_trained):
                values[name] = value
            elif is_result and not self._is_copy(entry, value, recorder.last_trained.get(name)):
                values[f"epoch_{name}"] = value
                self.summed_up.add(name)
        for name in sorted(self._early_scores.keys() & values.keys()) if step else ():
            recorder.points.put_beside(0, {name: self._early_scores.pop(name)})
        if not recorder.has_trained:
            self._baseline = {(step, name) for name in values}
        elif again := {n: v for n, v in values.items() if (step, n) in self._baseline}:
            # A check before training may bear the first epoch's number. It gives way.
            self._baseline = self._baseline - {(step, name) for name in again}
            recorder.points.put(step, again)
            values = {name: value for name, value in values.items() if name not in again}
        if recorder.has_trained and entry.step is None:
            evaluated = {n: v for n, v in values.items() if n in entry.evaluated}
            if kept := self._batches.take(step, evaluated):
                # Anything else on a batch's line, such as `Sample: 7`, is of that batch.
                values = {n: v for n, v in (_results(values) | evaluated).items() if n not in kept}
        if values and recorder.counts_steps:
            recorder.short_epochs.see(step, values)
        if values:
            values = values | recorder.epoch_ahead(entry, step)
        recorder.points.put_beside(step, values)

    def _evaluated(self, entry: Entry, step: int) -> dict[str, float]:
        """Returns an entry's evaluations, without a last batch's that a later line will sum up."""
        hints, values = self._recorder.hints, _averaged(entry, entry.evaluated)
        if not values:
            return values
        last, self._last_batch = self._last_batch, None
        if entry.step and entry.step.is_complete and not entry.trained:
            self._last_batch = step, values
            return {n: v for n, v in values.items() if n not in hints.summed_up_later}
        if last and last[0] == step and not entry.step:
            names = last[1].keys() - _not_averaged_in(entry, last[1])
            names |= {n for n, v in last[1].items() if not _is_rounded(v, values.get(n, v))}
            hints.learn(summed_up_later=hints.summed_up_later | names)
        return values

    def _is_copy(self, entry: Entry, value: float, last: float | None) -> bool:
        """Whether a value is the leading line's. A second line may print it with more digits."""
        if last is None or value == last or not self._restates_step(entry):
            return value == last
        return _is_rounded(value, last)

    def _repeats_the_epoch(self, entry: Entry) -> bool:
        """Whether it has other values for just what the epoch's one training line has given."""
        recorder = self._recorder
        results, trained = _results(entry.trained), _results(recorder.last_trained)
        is_alike = (
            entry.loss is not None and results.keys() == trained.keys() and results != trained
        )
        return is_alike and recorder.counts_epochs and self.current_step() == recorder.step

    def _may_presume(self, entry: Entry) -> bool:
        """Whether neither the line, the rest of the log nor the user says what is validation."""
        is_said = entry.evaluated or any(map(metrics.names_a_split, entry.trained))
        return not (is_said or self._recorder.hints.names_validation)

    def _presumed(self, entry: Entry) -> Entry:
        evaluation = entry.as_evaluation()
        self.presumed.update(result_names(evaluation.evaluated))
        return evaluation

    def _place_early(self, step: int) -> None:
        if self._early:
            self._recorder.points.put_beside(step, self._early)
            self._early = {}


def _is_rounded(one: float, other: float) -> bool:
    """Whether two values are the same, but for the number of digits that were printed."""
    is_same = one == other or (math.isnan(one) and math.isnan(other))
    return is_same or any(round(one, n) == other or round(other, n) == one for n in _USUAL_DECIMALS)


def _is_partial(batch: Entry) -> bool:
    """Whether the last line that an evaluation printed is of less than half its batches."""
    count = batch.step
    return bool(count and count.total and not count.is_bar and 2 * (count.value + 1) < count.total)


def _goes_on(last: Entry, entry: Entry) -> bool:
    """Whether an entry may be a later batch of the same evaluation as the last."""
    assert last.step and entry.step
    is_alike = (
        not (last.trained | last.evaluated).keys().isdisjoint(entry.trained | entry.evaluated)
    )
    return bool(last.step.total) or (is_alike and entry.step.value > last.step.value)


def _not_averaged_in(summary: Entry, batch: Mapping[str, float]) -> dict[str, float]:
    """Leaves out a batch's `val_loss` if the line that sums up has it as, say, `val_loss_avg`."""
    named = (name for name in summary.evaluated if name not in batch)
    summed = {_quantity(name) - _SUMMING_WORDS for name in named}
    return {name: value for name, value in batch.items() if _quantity(name) not in summed}


def _quantity(name: str) -> frozenset[str]:
    """Returns a name's words, without any that says validation. A test stays apart."""
    said = frozenset(metrics.words_of(name))
    return said if "test" in said else said - metrics.EVALUATION_WORDS


def _results(values: Mapping[str, float]) -> dict[str, float]:
    """Returns the numbers of a line that are surely results, and so no printed settings."""
    likely = (name for name in values if words.confidence_of(name) >= MetricConfidence.SCORE)
    return {name: values[name] for name in likely if metrics.is_training_metric(name)}


def _measured(values: Mapping[str, float]) -> dict[str, float]:
    """Leaves out what is surely a setting, as `use_js_loss: 0` or `grad_acc=32` is."""
    return {n: v for n, v in values.items() if (v % 1 or v <= 1) and not _is_whole_loss(n, v)}


def _is_whole_loss(name: str, value: float) -> bool:
    """Whether a loss is a whole number, as a setting is and a measurement hardly ever."""
    return metrics.is_loss(name) and value % 1 == 0


def _averaged(entry: Entry, values: Mapping[str, float]) -> dict[str, float]:
    """Replaces each value with its running mean, which is the result on a line that sums up."""
    return {name: entry.means.get(name, value) for name, value in values.items()}
