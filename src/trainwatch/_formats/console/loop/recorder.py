"""Gives each entry its step, and keeps its values."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from trainwatch._formats.console.grammar import words
from trainwatch._formats.console.grammar.layout import MetricConfidence, Split
from trainwatch._formats.console.loop import going_back
from trainwatch._formats.console.loop.asides import Asides
from trainwatch._formats.console.loop.closing_lines import ClosingLines
from trainwatch._formats.console.loop.counters import LineKind, LoopHints, Position, StepSource
from trainwatch._formats.console.loop.entries import (
    PLACEHOLDER,
    Count,
    Entry,
    Place,
    Streak,
    Times,
    place_of,
    result_names,
    times_of,
)
from trainwatch._formats.console.loop.first_tries import FirstTries
from trainwatch._formats.console.loop.lengths import Lengths
from trainwatch._formats.console.loop.other_models import OtherModels
from trainwatch._formats.console.loop.phases import PhaseWatch
from trainwatch._formats.console.loop.points import Points, Stopwatch
from trainwatch._formats.console.loop.recaps import Recaps
from trainwatch._formats.console.loop.restarts import Restarts
from trainwatch._formats.console.loop.results_above import ResultsAbove
from trainwatch._formats.console.loop.short_epochs import ShortEpochs
from trainwatch._formats.console.loop.side_values import SideValues
from trainwatch._formats.console.loop.workers import Workers
from trainwatch._formats.console.overflows import Overflows
from trainwatch._formats.console.runs.starts import Sign, StartWatch
from trainwatch._formats.crashes import CrashWatch
from trainwatch._formats.ingest import Ingest
from trainwatch._model.curves import CLOCK, Cells
from trainwatch._model.launch_span import Crash, Ending

# More entries than this that find their epoch taken show that an epoch has several.
_REPEATS_ALLOWED = 2
_LEAST_NAMES_WITHOUT_LOSS = 2


class Recorder:
    """Places each entry on the run's steps, and notices new launches.

    An entry that leads moves the step (`advance`). Any other result is placed beside the leading
    entries (`asides.py`):

        step 10 loss 0.9     This leads, so the step is 10.
        step 20 loss 0.8     The step is 20.
        val_loss 0.85        This has no counter, and is placed at step 20.
        step 30 loss 0.7
        step 40 loss 0.6
        step 30 loss 0.75    The step went back, so a launch begins. It replaces steps 30 and 40.
    """

    def __init__(self, hints: LoopHints, ingest: Ingest, starts: StartWatch) -> None:
        self.hints = hints
        self.restarts = Restarts(starts)
        self._phases = PhaseWatch(starts)
        self._other_models = OtherModels(starts)
        self._lengths = Lengths(hints)
        self._first_tries = FirstTries(hints)
        self._closing_lines = ClosingLines(hints)
        self.results_above = ResultsAbove()
        self.workers = Workers(hints)
        self.lead = StepSource(hints)
        self.position = Position(hints)
        self.points = Points(ingest)
        self.asides = Asides(self)
        self.side_values = SideValues(self.points)
        self.short_epochs = ShortEpochs(self.points)
        self.recaps = Recaps(hints, self.points)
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
        # The crash that had been found when the job last printed its opening.
        self.crash_before_opening: Crash | None = None
        # The names on the leading lines, and the training values of the last.
        self.lead_names: set[str] = set()
        self.last_trained: Mapping[str, float] = {}
        # The names that leading lines give with a running mean.
        self.averaged: set[str] = set()
        # How many epochs have had a loss of -1 under each name.
        self.placeholders: Counter[str] = Counter()
        self.last_place = Place(0, 0)
        self.has_had_loss, self.always_has_loss = False, True
        self._has_skipped_epoch = self._has_epoch_zero = False
        # The last line with counters, if no result has come since.
        self._heading: Entry | None = None
        self._repeats = 0
        self._first_batch: dict[str, float] = {}
        # The step of the last test's loss.
        self._tested_at: int | None = None
        # The last entry led, and moved the step on by just what its counter did.
        self._is_steady = False
        self._steps_name_epochs = False
        # A result with no count of steps has come since the last entry that led.
        self.is_summed_up = False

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
    def epoch_under_way(self) -> Count | None:
        """The current epoch, even in a log that names each only after its results."""
        first, named = self.hints.first_named_after, self.epoch
        if self._closing_lines.applies and self.counts_steps:
            counted = self._closing_lines.epoch
            return (named or Count("epoch", counted))._replace(value=counted)
        if first is None or not self._is_uncounted:
            return named
        return named._replace(value=named.value + 1) if named else Count("epoch", first)

    @property
    def epoch_of_heading(self) -> Count | None:
        """The epoch that the last line with counters names, if no result has come since."""
        return self._heading.epoch if self._heading else None

    @property
    def has_closed_last_epoch(self) -> bool:
        """Whether no further step was due, and a result for the whole epoch has followed."""
        return self.is_summed_up and self.restarts.is_at_total()

    @property
    def _least_evaluation(self) -> MetricConfidence:
        """The confidence that an evaluation needs to be kept."""
        return MetricConfidence.MAYBE if self.has_trained else MetricConfidence.SCORE

    def observe(self, entry: Entry) -> bool:
        """Counts an entry, and returns whether it is of the leading kind."""
        for name in entry.withheld:
            if (self.points.last_value(name) or 0) < 0:  # As a cosine loss is, on its way to -1.
                entry.add_trained(name, PLACEHOLDER, MetricConfidence.LOSS)
            elif entry.epoch and not entry.step:  # The stages of a pipeline count steps.
                self.placeholders[name] += 1
        has_eval_loss = entry.evaluated_confidence is MetricConfidence.LOSS
        if has_eval_loss and not self.hints.names_validation and self._recurs(entry):
            self.hints.learn(names_validation=True, is_late=bool(self.asides.presumed))
        self._other_models.see(entry, self.line_of(entry))
        self._phases.see(entry, self.line_of(entry))
        return self.lead.observe(entry, self.place_of(entry))

    def take(self, entry: Entry) -> None:
        """Records an entry, whether it leads or not."""
        self._lengths.see(entry)
        self._share_total(entry)
        self._take_count_for_epoch(entry)
        self._share_heading(entry)
        leads = self.observe(entry) and not going_back.is_scoring(self, entry)
        before, offset = self.step, self.position.offset
        self._is_steady = False
        if leads and going_back.is_recap(self, entry):
            return
        if leads:
            self._first_tries.see(entry)
        if leads and going_back.is_of_another_loop(self, entry):
            self.asides.set_apart(entry)
        elif leads or self._belongs_with_lead(entry):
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
            self._see_closing(entry)
            if entry.evaluated and self.counts_epochs:
                self.results_above.see_evaluation(entry)
            self.asides.take(entry)
            self.is_summed_up |= entry.step is None
        elif not (entry.step and entry.trained):  # A library's own lines may count otherwise.
            self.note_epoch(entry)
            self._see_closing(entry)
            self.side_values.see(entry.trained)
            is_ahead = entry.epoch and entry.epoch.value > self.last_place.epoch
            if is_ahead and self.counts_steps and self._steps_name_epochs:
                return  # They are of the steps that follow.
        self.place_side_values()

    def place_side_values(self) -> None:
        if self.side_values.are_waiting and self.has_trained:
            self.side_values.place(self.asides.current_step())

    def takes_streak(self, streak: Streak, last: int) -> bool:
        """Whether the lines after this one, which it has just taken, could only add points."""
        layout = streak.layouts[last]
        is_counted = self.counts_steps if layout.step else self.counts_epochs
        is_pending = self.asides.are_waiting or self.overflows.has_scale or self.workers.is_in_doubt
        is_last = self.step == self.position.offset + streak.counts[last]
        return bool(self._is_steady and is_counted and is_last and not is_pending)

    def take_streak(self, streak: Streak, lines: range) -> None:
        """Does at once what `take` would do for each of these lines."""
        part, rows = slice(lines.start, lines.stop), np.arange(len(lines))
        counts = streak.counts[part]
        steps = (counts + self.position.offset).astype(np.int64)
        columns = {name: Cells(rows, values[part]) for name, values in streak.values.items()}
        if (epoch := self.epoch_under_way) and epoch.is_an_epoch:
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
        self.restarts.starts.trained(self.restarts.starts.line, self.step, len(rows))
        if self.position.count:
            self.position.count = self.position.count._replace(value=float(counts[-1]))

    def note_epoch(self, entry: Entry) -> None:
        """Remembers the epoch that an entry names, keeping any total that was seen before."""
        if epoch := entry.epoch:
            if self.epoch is None and self._is_uncounted and self.lead.sightings:
                self.hints.learn(first_named_after=epoch.value if entry.evaluated else None)
            is_heading = epoch.total and not (entry.step or entry.trained or entry.evaluated)
            if self.epoch is None and is_heading and epoch.value > 1:
                # The text has lost its start, so the lines so far are of the epoch before.
                self.position.name_epoch(epoch._replace(value=epoch.value - 1))
            self._has_epoch_zero |= epoch.value == 0
            epoch = _with_last_epoch(epoch) if self._has_epoch_zero else epoch
            total = epoch.total or (self.epoch and self.epoch.total)
            self.epoch = epoch if total == epoch.total else epoch._replace(total=total)
            self.position.name_epoch(self.epoch)

    def advance(self, entry: Entry) -> None:
        """Moves the step to that of a leading entry, and records its values."""
        self._closing_lines.see_step(entry, self.line_of(entry), self.crash.found is not None)
        before, offset, was_ahead = self.step, self.position.offset, self.position.is_ahead
        left, count = self.position.epoch, self.position.count
        beside = self.asides.current_step() if self.asides.are_waiting else 0
        step = self._step_of(entry, going_back.is_relaunch(self, entry))
        if step is None:
            return
        went_back = before is not None and (step < before or going_back.is_next_job(self, entry))
        has_wrapped = self.position.offset > offset and (self.epoch is None or not was_ahead)
        is_afresh = went_back and self.restarts.is_beginning(step, self.epoch_under_way)
        # A job that crashed early in an epoch starts again with no step to do twice.
        is_redone = self.has_reopened and step == before and self._is_taken(entry.trained)
        if is_afresh:
            going_back.report(
                self, Sign.AFRESH if going_back.has_known_names(self, entry) else Sign.PHASE, entry
            )
        elif went_back:
            going_back.report(self, Sign.BACK, entry)
        elif has_wrapped and self.position.is_ahead:
            going_back.report(self, Sign.WRAP, entry)
        elif is_redone:
            going_back.report(self, Sign.GAP, entry)
        self.asides.before_moving(beside, step)
        is_again = self.has_reopened or (step == before and not entry.is_frame)
        if went_back or is_redone or (self.crash.found and before is not None and is_again):
            going_back.begin_launch(self, entry, step, is_afresh)
        elif self.counts_epochs and before is None and self.points.reaches(step + 2):
            # A result from far ahead is an earlier launch's, and would keep later ones out.
            self.points.begin_launch(step, Ending(), is_announced=True)
        elif self.counts_epochs and before is not None and step > before:
            self._fill_skipped_epoch(before, step)
        elif left and count and entry.epoch and entry.epoch.value > left.value + 1:
            length = count.total if self.position.restarts else None
            self.short_epochs.see_move(left, entry.epoch, range(before or 0, step), length)
        if self.counts_epochs and step != before:
            self.results_above.see_epoch(entry, step)
        self.step, self.is_summed_up = step, False
        self.asides.after_moving(before, step)
        is_new_count = went_back or offset != self.position.offset
        steps_on = 0 if before is None else step - before
        self._keep(entry, step, steps_on, is_new_count)

    def epoch_ahead(self, entry: Entry, step: int) -> dict[str, float]:
        """Returns the point of the epoch for a result that lies beyond the last leading entry."""
        epoch = self.position.epoch
        if not (epoch and epoch.is_an_epoch and self.step is not None and step > self.step):
            return {}
        is_named = entry.epoch is not None and entry.epoch.value == epoch.value
        return {"epoch": epoch.value} if is_named or step == self.position.end_of_epoch else {}

    def start_over(self) -> None:
        """Discards what a bar has counted so far, which proved not to be training."""
        if self.hints.lead is None or self.hints.lead.word == "bar":
            self.points.begin_launch(0, Ending(), is_announced=True)
            self.position = Position(self.hints)
            self.stopwatch = Stopwatch()
            self.restarts.start_over()
            self.step = None

    def finish(self) -> None:
        """Places whatever has waited for a later line, since the text ends here."""
        if self.step is not None:
            self.asides.finish()
            # Where headings get lost, those of the last epochs may have been too.
            loses_headings = self._has_skipped_epoch and self.hints.prints_every_epoch
            if loses_headings and not self.has_ended and (more := self.points.contests(self.step)):
                self.points.put_contested(self.step + 1)
                self.step += more
            elif self.position.epoch and not self.has_ended:
                self.step = self.short_epochs.finish(self.position.epoch, self.step)
        self.points.keep_last_second_values()
        self.asides.count_unplaced()
        self.points.flush()

    def _see_closing(self, entry: Entry) -> None:
        """Takes an entry that does not lead, and may name the epoch of the steps before it."""
        if self.counts_steps:
            has_result = bool(result_names(entry.trained | entry.evaluated))
            if (epoch := self._closing_lines.see_other(entry, has_result)) is not None:
                self.points.put(self.step or 0, {"epoch": epoch})

    def _recurs(self, entry: Entry) -> bool:
        """Whether an evaluation is made as training goes on. A test may be made only at the end."""
        if any(words.own_split(name) is Split.VALIDATION for name in entry.evaluated):
            return True
        before, self._tested_at = self._tested_at, self.step or 0
        return bool(entry.trained) or before not in (None, self._tested_at)

    def _share_total(self, entry: Entry) -> None:
        """Takes an evaluation's total for the run's, if lines that only time the steps have it.

        Otherwise `step:100/4400 val_loss:5.5` would be one batch of an evaluation.
        """
        count, heading, lead = entry.step, self._heading, self.hints.lead
        if not (count and count.total and entry.evaluated) or entry.epoch or entry.is_frame:
            return
        if result_names(entry.trained) or (lead and lead.kind > LineKind.EVALUATED_STEPS):
            return
        timed = heading.step if heading and heading.trained and not heading.evaluated else None
        if timed and timed.total == count.total and count.word.startswith(("step", "it")):
            self.hints.learn(total_of_steps=self.hints.total_of_steps or count.total)
        if count.total == self.hints.total_of_steps:
            self.restarts.announce({"steps": int(count.total)})
            entry.step = count._replace(total=None)

    def _take_count_for_epoch(self, entry: Entry) -> None:
        """Reads `val [3/50]` as the result of an epoch, if such a count is always the epoch's."""
        count, epoch = entry.step, self.epoch
        if not (count and epoch and epoch.total and entry.evaluated) or entry.epoch or count.word:
            return
        if count.total == epoch.total and not self.hints.has_a_batch_for_each_epoch:
            self.hints.learn(has_a_batch_for_each_epoch=count.value != epoch.value)
            entry.epoch, entry.step = epoch, None

    def _share_heading(self, entry: Entry) -> None:
        """Gives an evaluation the counters of the heading above it, if only evaluations lead."""
        if max(entry.confidence, entry.evaluated_confidence) < MetricConfidence.SCORE:
            self._heading = entry if entry.epoch or entry.step else self._heading
            return
        heading, self._heading, lead = self._heading, None, self.hints.lead
        is_bare = not (entry.epoch or entry.step) and entry.confidence < MetricConfidence.SCORE
        if heading and is_bare and (lead is None or lead.kind <= LineKind.EVALUATED_STEPS):
            entry.epoch = heading.epoch
            entry.step = heading.step if heading.step and not heading.step.total else None

    def _belongs_with_lead(self, entry: Entry) -> bool:
        """Whether an entry of another kind is a leading one all the same."""
        if self.counts_steps:
            return self._adds_to_steps(entry)
        results = result_names(entry.trained)
        is_first = not self.has_trained and entry.loss is not None and _says_training(entry)
        if entry.step or not (results and (is_first or self.lead_names.issuperset(results))):
            return False
        if entry.epoch:  # The first line under a heading is read together with it.
            return self._is_uncounted and entry.line is not None
        # Other text has come between an epoch's heading and its results.
        return self.counts_epochs and self.epoch is not None and self.epoch.value != self.step

    def _adds_to_steps(self, entry: Entry) -> bool:
        """Whether an entry is a leading one without its loss, or adds to the last step."""
        lead, count, last = self.hints.lead, entry.step, self.position.count
        if not (lead and count and last and count.word == lead.word and entry.trained):
            return False
        if self.has_reopened or self.has_ended:  # Another script may count and time its batches.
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
        is_known = self.lead_names.issuperset(entry.trained)
        return is_known and len(entry.trained) >= _LEAST_NAMES_WITHOUT_LOSS

    def line_of(self, entry: Entry) -> int:
        return self.restarts.starts.line if entry.line is None else entry.line

    def place_of(self, entry: Entry) -> Place:
        epoch, count, last = self.epoch_under_way, entry.step, self.position.count
        is_counted = self._closing_lines.applies and not entry.epoch
        if is_counted and epoch and count and last and count.total == last.total:
            line, has_crashed = self.line_of(entry), self.crash.found is not None
            epoch = epoch._replace(value=self._closing_lines.epoch_at(count, line, has_crashed))
        return place_of(entry.epoch or epoch, count)

    def _fill_skipped_epoch(self, before: int, step: int) -> None:
        """Gives epochs whose headings were lost the results that found the one before taken."""
        if step == before + 1:
            self.hints.learn(prints_every_epoch=True, is_late=self._has_skipped_epoch)
        elif step == before + 1 + self.points.contests(before):
            self._has_skipped_epoch = True
            if self.hints.prints_every_epoch:
                self.points.put_contested(before + 1)

    def _step_of(self, entry: Entry, is_relaunch: bool) -> int | None:
        """Returns the step of a leading entry, or None if it is to be skipped."""
        hints, epoch = self.hints, self.epoch_under_way
        is_announced = self.has_reopened or self.crash.found is not None
        if self.counts_steps:
            assert entry.step is not None
            if not is_relaunch and self.position.is_straggler(entry.step, epoch):
                kept = self.points.recent(int(self.position.offset + entry.step.value))
                self.points.count_lost(entry.trained | entry.evaluated, kept)
                return None
            epoch = self.position.epoch if going_back.outlasts_its_launch(self, entry) else epoch
            names_epoch = entry.epoch is not None and not entry.is_frame
            self._steps_name_epochs = entry.epoch is not None
            self.position.move(entry.step, epoch, is_relaunch, names_epoch)
            return self.position.step
        if epoch:
            hints.learn(has_epochs=True)
        values = entry.trained or entry.evaluated
        if not self.counts_epochs:
            if self.has_trained and going_back.starts_afresh(self, entry):
                return 1
            if epoch and int(epoch.value) < int(self.last_place.epoch):  # A resume.
                return (self.points.last_step_in(epoch.value - 1) or self.step or 0) + 1
            position = self.step or 1
            return position + 1 if self._is_taken(values) else position
        if epoch and epoch.value % 1:
            hints.learn(several_each_epoch=True)
        is_new = entry.is_frame or is_announced or not self._is_taken(values)
        is_new |= going_back.is_next_job(self, entry)
        if epoch and (is_new or epoch.value != self.step):
            return int(epoch.value)
        kept = self.points.recent(self.step or 0)
        shared = kept.keys() & result_names(values)
        if epoch and shared and all(kept[n] == values[n] for n in shared) and not self._repeats:
            # The results are printed again, in a summary or with a mark for the best so far.
            self.points.put_beside(int(epoch.value), entry.trained | entry.evaluated)
            return None
        going_back.report(self, Sign.GAP, entry)  # A trial may be pruned in its first epoch.
        self._repeats += 1
        is_often = self._repeats > max(_REPEATS_ALLOWED, self.lead.sightings // 4)
        hints.learn(several_each_epoch=is_often)
        # A further training of one epoch is no closing total.
        is_alone = entry.epoch and (entry.epoch.total == 1 or entry.epoch.value == self.first_epoch)
        if epoch and not is_alone:
            self.points.put_beside(int(epoch.value), entry.trained | entry.evaluated)
        else:
            self.points.count_lost(entry.trained | entry.evaluated, {})
        return None

    def _is_taken(self, values: Mapping[str, float]) -> bool:
        """Whether any of these results already has a point at the current step."""
        names = result_names(values) or values
        return any(self.points.holds(self.step or 0, name) for name in names)

    def _keep(self, entry: Entry, step: int, steps_on: int, is_new_count: bool) -> None:
        """Stores a leading entry's values, with its epoch and its time."""
        row = entry.trained | entry.evaluated
        epoch = self.epoch_under_way
        # A closing report may have lines like those of training, with scores alone.
        if steps_on or (row and not (self.has_ended and entry.loss is None)):
            self.has_ended = self.has_reopened = False
            self.points.go_on()
        if not entry.is_frame or is_new_count:
            self.crash.clear()
            self.crash_before_opening = None
        self.lead_names.update(row)
        self.averaged.update(entry.means)
        self.last_place = place_of(epoch, entry.step)
        self.has_had_loss |= entry.confidence is MetricConfidence.LOSS
        self.always_has_loss &= entry.is_frame or entry.confidence is MetricConfidence.LOSS
        count = entry.step if self.counts_steps else None
        self.restarts.trained(self.line_of(entry), step, epoch, count)
        if count and count.is_bar:
            row = self._with_first_batch(row, step, steps_on, is_at_start=count.value == 0 < step)
        if epoch:
            if self.first_epoch is None:
                self.first_epoch = epoch.value
            if epoch.is_an_epoch and (row or (steps_on and count and count.is_complete)):
                row["epoch"] = epoch.value
        if (measure := entry.measure) is not None:
            self.restarts.see_loss(measure)
        if entry.loss is not None:
            row = self.overflows.take() | row
        if is_new_count and entry.is_frame:
            self.stopwatch.restart_bar()
        times = entry.times
        if (seconds := self._read_clock(times, steps_on, is_new_count)) is not None:
            row[CLOCK] = seconds
        if steps_on or times.remaining:
            self.remaining = times.remaining
        # Another kind of line for the same step, such as the epoch's average, replaces nothing.
        is_other = (
            not (steps_on or entry.is_frame) and entry.trained.keys() != self.last_trained.keys()
        )
        if not (is_other and self.last_trained):
            self.last_trained = entry.trained
        if is_other:
            self.points.put_beside(step, row)
            return
        if not steps_on and entry.step and entry.step.is_bar and self.counts_steps:
            self.points.expect_redraw(step, {n: row[n] for n in entry.trained if n in row})
        self.points.put(step, row)

    def _with_first_batch(
        self, row: dict[str, float], step: int, steps_on: int, is_at_start: bool
    ) -> dict[str, float]:
        """Keeps the values of a bar at `0/20` for its next count, and returns those to store now.

        That frame shows the first batch, but still has the step at which the last epoch ended.
        """
        held = self._first_batch
        self._first_batch = {} if steps_on else held
        if not is_at_start:
            return held | row if steps_on > 0 else row
        if held and steps_on > 0:  # The last epoch's bar never moved.
            self.points.put_beside(step, held)
        self._first_batch = self._first_batch | row
        return {name: value for name, value in row.items() if not math.isfinite(value)}

    def _read_clock(self, times: Times, steps_on: int, is_new_count: bool) -> float | None:
        if not self.counts_steps:
            times = times._replace(each_step=None)  # That is the time of a batch.
        return self.stopwatch.read(times, steps_on, is_new_count)


def _says_training(entry: Entry) -> bool:
    return any(words.own_split(name) is Split.TRAINING for name in entry.trained)


def _with_last_epoch(epoch: Count) -> Count:
    """Reads `Epoch 0/49` as the first of 50, unless its framework's way of counting is known."""
    if epoch.total and epoch.total % 10 == 9 and not epoch.is_from_zero:
        return epoch._replace(total=epoch.total + 1)
    return epoch
