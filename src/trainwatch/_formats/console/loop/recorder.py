"""Gives each entry its step, and keeps its values."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from trainwatch._formats.console.grammar import words
from trainwatch._formats.console.grammar.layout import MetricConfidence
from trainwatch._formats.console.loop.counters import LineKind, LoopHints, Position, StepSource
from trainwatch._formats.console.loop.entries import Count, Entry, Streak, Times, times_of
from trainwatch._formats.console.loop.points import Points, Stopwatch
from trainwatch._formats.console.overflows import Overflows
from trainwatch._formats.crashes import CrashWatch
from trainwatch._formats.ingest import Ingest
from trainwatch._model import metrics
from trainwatch._model.curves import CLOCK, Cells
from trainwatch._model.launch_span import Ending

# More entries than this that find their epoch taken show that an epoch has several.
_REPEATS_ALLOWED = 2
# A loss that has fallen by this share, and is back near its first value, has started afresh.
_LEARNED = 0.3
_NEAR_STRIDES = 2
_LEAST_NAMES_WITHOUT_LOSS = 2


class Recorder:
    """Places each entry on the run's steps, and notices new launches.

    An entry that leads moves the step (`advance`). Any other result is placed beside the leading
    entries (`put_aside`):

        step 10 loss 0.9     This leads, so the step is 10.
        step 20 loss 0.8     The step is 20.
        val_loss 0.85        This has no counter, and is placed at step 20.
        step 30 loss 0.7
        step 40 loss 0.6
        step 30 loss 0.75    The step went back, so a launch begins. It replaces steps 30 and 40.

    Two kinds of evaluation have to wait. One from before training is placed once the stride is
    known. One whose own counter is far from the step waits for the next leading entry, which shows
    whether that counter is the run's or only counts the evaluation's batches.
    """

    def __init__(self, hints: LoopHints, ingest: Ingest) -> None:
        self.hints = hints
        self.lead = StepSource(hints)
        self.position = Position(hints)
        self.points = Points(ingest)
        self.stopwatch = Stopwatch()
        self.crash = CrashWatch()
        self.overflows = Overflows()
        # These are the latest epoch that any line has named, and the first.
        self.epoch: Count | None = None
        self.first_epoch: float | None = None
        self.step: int | None = None
        self.remaining: float | None = None
        self.has_ended = False
        # Since the last entry that led, the job has printed its opening again.
        self.has_reopened = False
        # The metrics of which other lines than the leading ones give a value for each epoch.
        self.summed_up: set[str] = set()
        self._lead_names: set[str] = set()
        self._last: Mapping[str, float] = {}
        self._losses: tuple[float, float] | None = None
        self._repeats = 0
        # The last entry led, and moved the step on by just what its counter did.
        self._is_steady = False
        # An evaluation that is still under way, or whose own step is not plausible yet.
        self._waiting: Entry | None = None
        # An evaluation from before training, whose step is known once the stride is.
        self._early: dict[str, float] = {}

    @property
    def has_trained(self) -> bool:
        return self.step is not None

    @property
    def counts_steps(self) -> bool:
        return self.hints.lead is None or self.hints.lead.counts_steps

    @property
    def counts_epochs(self) -> bool:
        return not self.counts_steps and self.hints.has_epochs and not self.hints.several_each_epoch

    @property
    def _is_uncounted(self) -> bool:
        return self.hints.lead is not None and self.hints.lead.kind is LineKind.UNCOUNTED

    @property
    def _epoch_under_way(self) -> Count | None:
        """The current epoch, even in a log that names each only after its results."""
        first, named = self.hints.first_named_after, self.epoch
        if first is None or not self._is_uncounted:
            return named
        return named._replace(value=named.value + 1) if named else Count("epoch", first)

    @property
    def _least_evaluation(self) -> MetricConfidence:
        """The confidence that an evaluation needs to be kept."""
        return MetricConfidence.MAYBE if self.has_trained else MetricConfidence.SCORE

    def take(self, entry: Entry) -> None:
        """Records an entry, whether it leads or not."""
        leads = self.lead.observe(entry)
        before, offset = self.step, self.position.offset
        self._is_steady = False
        if leads or self._belongs_with_lead(entry):
            self.note_epoch(entry)
            self.advance(entry)
            counter = entry.step if self.counts_steps else entry.epoch
            has_moved = before is not None and counter and self.step == offset + counter.value
            self._is_steady = leads and bool(has_moved) and self.step != before
        elif (
            entry.confidence >= MetricConfidence.SCORE
            or entry.evaluated_confidence >= self._least_evaluation
        ):
            self.note_epoch(entry)
            self.put_aside(entry)
        elif not (entry.step and entry.trained):  # A library's own lines may count otherwise.
            self.note_epoch(entry)

    def takes_streak(self, streak: Streak, last: int) -> bool:
        """Whether the lines after this one, which it has just taken, could only add points."""
        layout = streak.layouts[last]
        is_counted = self.counts_steps if layout.step else self.counts_epochs
        is_pending = self._waiting or self._early or self.overflows.has_scale
        is_last = self.step == self.position.offset + streak.counts[last]
        return bool(self._is_steady and is_counted and is_last and not is_pending)

    def take_streak(self, streak: Streak, lines: range) -> None:
        """Does at once what `take` would do for each of these lines."""
        part, rows = slice(lines.start, lines.stop), np.arange(len(lines))
        counts = streak.counts[part]
        steps = (counts + self.position.offset).astype(np.int64)
        columns = {name: Cells(rows, values[part]) for name, values in streak.values.items()}
        if (epoch := self._epoch_under_way) and _is_an_epoch(epoch):
            epochs = np.full(len(rows), epoch.value) if self.counts_steps else counts
            columns["epoch"] = Cells(rows, epochs)
        if any(streak.layouts[lines.start].times):
            moves = np.diff(steps, prepend=self.step or 0).tolist()
            seconds = {}
            for row, (index, steps_on) in enumerate(zip(lines, moves, strict=True)):
                times = times_of(streak.lines[index], streak.layouts[index])
                if (now := self._read_clock(times, steps_on, is_new_count=False)) is not None:
                    seconds[row] = now
            if seconds:
                columns[CLOCK] = Cells(np.array(list(seconds)), np.array(list(seconds.values())))
        self.points.put_columns(steps, columns)
        self.lead.count_more(len(rows))
        self.step = int(steps[-1])
        if self.position.count:
            self.position.count = self.position.count._replace(value=float(counts[-1]))

    def note_epoch(self, entry: Entry) -> None:
        """Remembers the epoch that an entry names, keeping any total that was seen before."""
        if epoch := entry.epoch:
            if self.epoch is None and self._is_uncounted and self.lead.sightings:
                self.hints.learn(first_named_after=epoch.value if entry.evaluated else None)
            total = epoch.total or (self.epoch and self.epoch.total)
            self.epoch = epoch if total == epoch.total else epoch._replace(total=total)
            self.position.name_epoch(self.epoch)

    def advance(self, entry: Entry) -> None:
        """Moves the step to that of a leading entry, and records its values."""
        before, offset = self.step, self.position.offset
        is_relaunch = self._is_relaunch(entry)
        waiting = self._waiting
        self._waiting = None
        beside = self._current_step() if waiting else 0
        step = self._step_of(entry, is_relaunch)
        if step is None:
            self._waiting = waiting
            return
        went_back = before is not None and step < before
        if waiting and self._own_step(waiting, step) is None:
            self._place(waiting, beside)
            waiting = None
        is_again = self.has_reopened or (step == before and not entry.is_frame)
        # A job that crashed early in an epoch starts again with no step to do twice.
        if went_back or (self.crash.found and before is not None and is_again):
            ending = Ending.by(self.crash.found, self.has_ended)
            self.points.begin_launch(step, ending, is_announced=self.has_reopened)
            self._losses, self.stopwatch.launched = None, self.stopwatch.seconds
        self.step = step
        if waiting:
            self._place(waiting, self._own_step(waiting, step) or 0)
        if self._early and before is not None and step > before:
            self._place_early(max(2 * before - step, 0))
        is_new_count = went_back or offset != self.position.offset
        steps_on = 0 if before is None else step - before
        self._keep(entry, step, steps_on, is_new_count)

    def put_aside(self, entry: Entry) -> None:
        """Places an entry that does not lead, or keeps it until its step is known."""
        count, waiting, self._waiting = entry.step, self._waiting, None
        is_unplaced = count is not None and self._own_step(entry, self.step) is None
        lost = waiting.trained | waiting.evaluated if waiting else {}
        if waiting and not is_unplaced:
            entry.evaluated = _averaged(waiting, waiting.evaluated) | entry.evaluated
        # With a total, the lines are batches of one evaluation, which the last of them sums up.
        if waiting and waiting.step and not waiting.step.total:
            self.points.count_lost(_results(lost), entry.trained | entry.evaluated)
        if count and is_unplaced and not count.is_complete:
            self._waiting = entry
            return
        own = self._own_step(entry, self.step)
        if own is None and self.step is None and not (self.counts_epochs and self.epoch):
            early = _averaged(entry, entry.evaluated)
            self._early = early | self._early
            self.points.count_lost(early | _results(entry.trained), self._early)
        else:
            self._place(entry, self._current_step() if own is None else own)

    def start_over(self) -> None:
        """Discards what a bar has counted so far, which proved not to be training."""
        if self.hints.lead is None or self.hints.lead.word == "bar":
            self.points.begin_launch(0, Ending(), is_announced=True)
            self.position = Position(self.hints)
            self.stopwatch = Stopwatch()
            self.step = None

    def finish(self) -> None:
        """Places whatever has waited for a later line, since the text ends here."""
        if self.step is not None:
            if (waiting := self._waiting) and waiting.step and not waiting.step.total:
                self._place(waiting, self._current_step())
            self._place_early(0)
        self.points.flush()

    def _belongs_with_lead(self, entry: Entry) -> bool:
        """Whether an entry is a leading one without its loss, or adds to the last step."""
        lead, count, last = self.hints.lead, entry.step, self.position.count
        if not (lead and count and last and count.word == lead.word and entry.trained):
            return False
        if (
            entry.confidence >= MetricConfidence.SCORE
            or entry.evaluated
            or count.value <= last.value
        ):
            return (
                count.value == last.value
                and entry.confidence < MetricConfidence.SCORE
                and not entry.evaluated
            )
        is_known = self._lead_names.issuperset(entry.trained)
        return is_known and len(entry.trained) >= _LEAST_NAMES_WITHOUT_LOSS

    def _is_relaunch(self, entry: Entry) -> bool:
        """Whether the job has started again, by its opening line, a crash or its loss."""
        if self.has_reopened or self.crash.found:
            return True
        if entry.loss is None or self._losses is None:
            return False
        first, last = self._losses
        has_learned = first - last > _LEARNED * abs(first)
        return has_learned and abs(entry.loss - first) < _LEARNED * (first - last)

    def _step_of(self, entry: Entry, is_relaunch: bool) -> int | None:
        """Returns the step of a leading entry, or None if it is to be skipped."""
        hints, epoch = self.hints, self._epoch_under_way
        if self.counts_steps:
            assert entry.step is not None
            if not is_relaunch and self.position.is_straggler(entry.step, epoch):
                kept = self.points.recent(int(self.position.offset + entry.step.value))
                self.points.count_lost(entry.trained | entry.evaluated, kept)
                return None
            self.position.move(entry.step, epoch, is_relaunch)
            return self.position.step
        if epoch:
            hints.learn(has_epochs=True)
        values = entry.trained or entry.evaluated
        if not self.counts_epochs:
            position = self.step or 1
            return position + 1 if self._is_taken(values) else position
        if epoch and epoch.value % 1:
            hints.learn(several_each_epoch=True)
        if epoch and (entry.is_frame or epoch.value != self.step or not self._is_taken(values)):
            return int(epoch.value)
        self._repeats += 1
        is_often = self._repeats > max(_REPEATS_ALLOWED, self.lead.sightings // 4)
        hints.learn(several_each_epoch=is_often)
        if epoch:
            self.points.put_beside(int(epoch.value), entry.trained | entry.evaluated)
        return None

    def _is_taken(self, values: Mapping[str, float]) -> bool:
        """Whether any of these metrics already has a point at the current step."""
        return any(self.points.holds(self.step or 0, name) for name in values)

    def _keep(self, entry: Entry, step: int, steps_on: int, is_new_count: bool) -> None:
        """Stores a leading entry's values, with its epoch and its time."""
        row = entry.trained | entry.evaluated
        epoch = self._epoch_under_way
        if row or steps_on:
            self.has_ended = self.has_reopened = False
            self.points.go_on()
        if not entry.is_frame or is_new_count:
            self.crash.clear()
        self._lead_names.update(row)
        if epoch:
            if self.first_epoch is None:
                self.first_epoch = epoch.value
            if row and _is_an_epoch(epoch):
                row["epoch"] = epoch.value
        if entry.loss is not None:
            first_loss = self._losses[0] if self._losses else entry.loss
            self._losses = first_loss, entry.loss
            row = self.overflows.take() | row
        if is_new_count and entry.is_frame:
            self.stopwatch.restart_bar()
        times = entry.times
        if (seconds := self._read_clock(times, steps_on, is_new_count)) is not None:
            row[CLOCK] = seconds
        if steps_on or times.remaining:
            self.remaining = times.remaining
        # Another kind of line for the same step, such as the epoch's average, replaces nothing.
        is_other = not (steps_on or entry.is_frame) and entry.trained.keys() != self._last.keys()
        if not (is_other and self._last):
            self._last = entry.trained
        if is_other:
            self.points.put_beside(step, row)
        else:
            self.points.put(step, row)

    def _read_clock(self, times: Times, steps_on: int, is_new_count: bool) -> float | None:
        if not self.counts_steps:
            times = times._replace(each_step=None)  # That is the time of a batch.
        return self.stopwatch.read(times, steps_on, is_new_count)

    def _current_step(self) -> int:
        """Returns the step for an entry that has none of its own."""
        if self.counts_epochs and self.epoch:
            return int(self.epoch.value)
        return self.position.end_of_epoch or self.step or 0

    def _own_step(self, entry: Entry, now: int | None) -> int | None:
        """Returns the step that an entry's counter gives, if that is the run's and near `now`."""
        count, lead = entry.step, self.position.count
        if count is None or not self.counts_steps or count.is_bar:
            return None
        if count.total and (lead is None or count.total != lead.total):
            return None
        if now is None:
            return int(count.value)
        reach = _NEAR_STRIDES * (self.position.stride or max(now, 1)) + 1
        steps = (count.value, self.position.offset + count.value)
        near = [int(step) for step in steps if abs(step - now) <= reach]
        return min(near, key=lambda step: abs(step - now), default=None)

    def _place(self, entry: Entry, step: int) -> None:
        """Stores an entry that does not lead. Its `loss` is `epoch_loss` if the lead has one."""
        self._place_early(0)
        values = _averaged(entry, entry.evaluated)
        if not self.has_trained and self.hints.lead and self.hints.lead.kind < LineKind.UNCOUNTED:
            self.points.count_lost(_results(values | entry.trained), {})
            return
        for name, value in _averaged(entry, entry.trained).items():
            if name not in self._lead_names:
                values[name] = value
            elif words.confidence_of(name) >= MetricConfidence.SCORE and value != self._last.get(
                name
            ):
                values[f"epoch_{name}"] = value
                self.summed_up.add(name)
        self.points.put_beside(step, values)

    def _place_early(self, step: int) -> None:
        if self._early:
            self.points.put_beside(step, self._early)
            self._early = {}


def _is_an_epoch(count: Count) -> bool:
    """Whether a count is charted as the epoch. An episode or a round only counts like one."""
    return count.word.startswith("ep") and not count.word.startswith("epi")


def _results(values: Mapping[str, float]) -> dict[str, float]:
    """Returns the numbers of a line that are surely results, and so no printed settings."""
    likely = (name for name in values if words.confidence_of(name) >= MetricConfidence.SCORE)
    return {name: values[name] for name in likely if metrics.is_training_metric(name)}


def _averaged(entry: Entry, values: Mapping[str, float]) -> dict[str, float]:
    """Replaces each value with its running mean, which is the result on a line that sums up."""
    return {name: entry.means.get(name, value) for name, value in values.items()}
