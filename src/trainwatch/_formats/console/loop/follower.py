"""Follows a training loop's output line by line, and builds its log.

After `LoopFollower` come the functions that work out the log's progress, and those that explain how
it was read.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from trainwatch._formats.console.grammar.layout import Form, Layout, MetricConfidence
from trainwatch._formats.console.loop.bars import ProgressBarTracker
from trainwatch._formats.console.loop.blocks import Blocks
from trainwatch._formats.console.loop.counters import LineKind, LoopHints
from trainwatch._formats.console.loop.entries import SHORTEST_STREAK, Streak, entry_of
from trainwatch._formats.console.loop.points import RECENT_STEPS
from trainwatch._formats.console.loop.recorder import Recorder
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.ingest import Ingest
from trainwatch._formats.steps import given_step
from trainwatch._model import metrics, roles
from trainwatch._model.corrections import Corrections
from trainwatch._model.curves import Numbering
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Launch, Log, Progress
from trainwatch._model.series import Series
from trainwatch._model.traits import Traits

_SHORTEST_OPENING = 12
# Short of this share of a known total, "Training finished" is said of something else.
_NEARLY_DONE = 0.9
_LEAST_UNCOUNTED = 3
_ENDINGS = (Form.FINISH, Form.EARLY_STOP, Form.RECAP)


class LoopFollower:
    """Routes each line to the blocks or the bar tracker, and handles the rest itself.

    The rest is crashes, announced totals, endings, the opening line of a new launch, and the copies
    of a line that several ranks print.
    """

    def __init__(self, hints: LoopHints, dialects: Dialects) -> None:
        self._recorder = Recorder(hints, Ingest(dialects))
        self._corrections = dialects.corrections
        self._blocks, self._bars = Blocks(self._recorder), ProgressBarTracker(self._recorder)
        self._announced: dict[str, int] = {}
        # The lowest rank that has printed each set of names. It speaks for the others.
        self._speakers: dict[tuple[str, ...], float] = {}
        self.has_new_speakers = False
        self._opening: str | None = None
        self._stopped_early = self._awaits_recap = False

    def shows_training(self, least_entries: int) -> bool:
        """Whether enough entries have led. Vaguer kinds of entry need more."""
        hints = self._recorder.hints
        if hints.lead and hints.lead.kind is LineKind.UNCOUNTED and not hints.has_epochs:
            if hints.lead_confidence is not MetricConfidence.LOSS:
                return False
            least_entries = _LEAST_UNCOUNTED
        elif hints.lead and hints.lead.kind < LineKind.UNCOUNTED:
            least_entries = max(least_entries, 2)
        return self._recorder.lead.sightings >= least_entries

    @property
    def has_bar(self) -> bool:
        """Whether there is a bar with a total or an epoch. Others may only list files."""
        frame = self._bars.last_frame
        return bool(frame and (frame.epoch or (frame.step and frame.step.total)))

    @property
    def heeds_every_line(self) -> bool:
        """Whether even plain text matters now, so that none may be skipped."""
        return self._recorder.crash.in_traceback or self._awaits_recap

    def has_no_use_for(self, text: str) -> bool:
        """Whether this plain text cannot be the opening line of a launch."""
        return self._recorder.has_trained if self._opening is None else self._opening not in text

    def see(self, line: str, layout: Layout) -> bool:
        """Takes a line. Returns whether all lines of its shape and rank are mere copies."""
        recorder, form = self._recorder, layout.form
        if layout.bar:
            self._see_bar(line, layout)
            return False
        is_recap = self._awaits_recap
        self._awaits_recap = form is Form.RECAP
        if is_recap and layout.values:
            recorder.points.sum_up({f"best_{v.name}": v.at.read(line) for v in layout.values})
            return False
        if layout.may_be_notice or recorder.crash.in_traceback:
            self._blocks.close()
            recorder.crash.see(line)
            if recorder.overflows.see(line):
                return False
        if layout.rank and layout.values and not self._speaks(line, layout):
            return all(line[at.start] != "-" for at in layout.losses)
        self._blocks.see(line, layout)
        if layout.totals:
            counts = {unit: int(at.read(line)) for unit, at in layout.totals}
            self._announced |= {unit: count for unit, count in counts.items() if count}
        if form in _ENDINGS:
            recorder.has_ended = recorder.has_trained
            self._stopped_early = form is not Form.FINISH or (
                self._stopped_early and recorder.has_ended
            )
        elif not layout.values or not (layout.epoch or layout.step):
            self._see_opening(line, layout)
        return False

    def see_streak(self, lines: Sequence[str], layouts: Sequence[Layout]) -> None:
        """Does what `see` would do for each of some lines that have one `streak_key`."""
        streak = Streak(lines, layouts)
        for stretch in streak.stretches():
            index = stretch.start
            last = stretch.stop - 1
            while index <= last:
                self.see(lines[index], layouts[index])
                # Within a stretch, the second line is the first to show its stride.
                is_worth_it = index > stretch.start and last - index > SHORTEST_STREAK
                if is_worth_it and self._recorder.takes_streak(streak, index):
                    self._recorder.take_streak(streak, range(index + 1, last - RECENT_STEPS + 1))
                    index = last - RECENT_STEPS
                index += 1

    def flush(self) -> None:
        self._recorder.points.flush()

    def fork(self, hints: LoopHints) -> LoopFollower:
        """Returns a copy on which an unfinished line can be tried."""
        ingest = self._recorder.points.ingest
        return copy.deepcopy(self, {id(ingest): ingest.fork(), id(self._recorder.hints): hints})

    def close(self) -> None:
        """Places whatever was waiting for a later line, since the text ends here."""
        self._blocks.close()
        self._bars.keep_mean(is_final=False)
        self._recorder.finish()

    def log(self) -> Log:
        recorder = self._recorder
        ingest, watch = recorder.points.ingest, recorder.stopwatch
        ingest.progress = progress = progress_of(recorder, self._bars, self._announced)
        is_far = (progress.step or 0) >= _NEARLY_DONE * (progress.max_steps or 0)
        finished = recorder.has_ended and (is_far or self._stopped_early)
        ingest.ending = Ending.by(recorder.crash.found, finished)
        has_trained = bool(ingest.points.names or recorder.step)
        ingest.launch = Launch(
            has_trained, watch.seconds - watch.launched or None, clock_runs_on=watch.runs_on
        )
        if not (recorder.counts_steps or recorder.counts_epochs):
            ingest.points.numbering = Numbering.POSITIONAL
        elif recorder.position.is_estimated:
            ingest.points.numbering = Numbering.ESTIMATED
        given = self._corrections.step
        log = ingest.log(Traits(), _step_inference(recorder, given))
        is_met = given is not None and given == _step_word(recorder)
        return dataclasses.replace(
            log,
            inferences=(
                *log.inferences,
                *_epoch_loss_inferences(recorder, log, self._corrections),
            ),
            met_corrections=log.met_corrections | ({given} if given and is_met else set()),
        )

    def _see_bar(self, line: str, layout: Layout) -> None:
        assert layout.bar is not None
        self._blocks.close()
        if layout.form is Form.COLUMN_NAMES:
            self._blocks.see_header(layout)
            return
        entry = entry_of(line, layout, layout.split)
        if layout.form is Form.CELLS and (row := self._blocks.row(line, layout)):
            row.step, entry = entry.step, row
        if layout.bar.may_be_training and (entry.trained or not layout.bar.is_nested):
            self._blocks.expect(layout.split)
            self._bars.see(entry, layout.bar.shows_means, is_left=line.endswith("\n"))
        elif layout.split.evaluates:
            self._blocks.expect(layout.split)
            self._bars.see_evaluation(entry)

    def _speaks(self, line: str, layout: Layout) -> bool:
        """Whether to keep a rank's line: it is the lowest rank, or has a NaN or an infinity."""
        assert layout.rank is not None
        names = layout.names
        rank = layout.rank.read(line)
        for at in layout.losses:
            if line[at.start] == "-" and at.read(line) == -1:
                # A placeholder does not silence the rank that has the loss.
                names = layout.names[1:]
        if rank > self._speakers.get(names, rank):
            return layout.has_non_finite
        self._speakers[names] = rank
        return True

    def _see_opening(self, line: str, layout: Layout) -> None:
        """Remembers the job's first line of text, whose return marks a new launch."""
        time = layout.times.time_of_day
        if self._opening is None:
            is_fit = layout.form is Form.TEXT and not self._recorder.has_trained
            text = line[time.end + 4 :] if time else line
            if is_fit and len(text) >= _SHORTEST_OPENING:
                self._opening = text.strip()
        elif self._recorder.has_trained and self._opening in line:
            self._recorder.has_reopened = True
            self._speakers = {}
            self.has_new_speakers = True


_LARGEST_TOTAL = 2**53
# An ETA this much longer than the rest of the epoch is that of the whole run.
_BEYOND_THE_EPOCH = 1.5


def progress_of(
    recorder: Recorder, bars: ProgressBarTracker, announced: Mapping[str, int]
) -> Progress:
    """Returns the step, the total and the time left, from the counters and the bar."""
    epoch, step, position = recorder.epoch, recorder.step, recorder.position
    epochs = (epoch and epoch.total) or announced.get("epochs")
    total, remaining = None, None
    if recorder.counts_epochs:
        # Counted from 0, the last is one short of the total, unless it turns out not to be.
        total = epochs and epochs - (recorder.first_epoch == 0 and (step or 0) < epochs)
        remaining = recorder.remaining
    elif recorder.counts_steps:
        total, remaining = position.total(announced, epochs), _remaining(recorder)
        if step is None and epoch and epoch.total and not total:
            step = int(epoch.value)
            total = epoch.total
    bar = None if bars.leads or bars.has_restarted else bars.last_frame
    if bar and bar.step and step is not None and not position.restarts:
        # A bar may count something else than the lines do, such as one epoch's batches.
        near = step + 2 * position.stride + 1 if position.stride else bar.step.value
        if step - 1 <= bar.step.value <= near and recorder.counts_steps:
            step = int(bar.step.value)
            total = total or bar.step.total
            remaining = bar.times.remaining
        elif recorder.counts_epochs and abs(step - bar.step.value) <= 1 < step and bar.step.total:
            total = total or bar.step.total - (recorder.first_epoch == 0)
    if total and step is not None and step + 1 == total and position.counts_from_zero:
        step += 1
    fits = total and 0 < total < _LARGEST_TOTAL
    return Progress(step, None, int(total) if total and fits else None, remaining)


def _remaining(recorder: Recorder) -> float | None:
    """Returns the printed time left, unless it may be only that of the current epoch."""
    position, printed = recorder.position, recorder.remaining
    if not (printed and position.restarts):
        return printed
    count, seconds = position.count, recorder.stopwatch.seconds_each_step
    if not (count and count.total and seconds) or count.is_bar:
        return None
    return (
        printed if printed > _BEYOND_THE_EPOCH * seconds * (count.total - count.value + 1) else None
    )


# A mean of all batches may differ from those that were printed by this share of their level.
_NEAR = 0.05
_EPOCHS_CHECKED = 20
# A validation loss is seldom this many times the training loss from its first epoch on.
_FEWEST_BATCHES = 4


def _step_word(recorder: Recorder) -> str:
    """Returns what the leading lines call their counter, or nothing if they have none."""
    if recorder.counts_epochs:
        return "epoch"
    return recorder.hints.lead.word if recorder.hints.lead else ""


def _step_inference(recorder: Recorder, given: str | None) -> Inference:
    """Says what the step is, and why. `given` is the counter that the user named."""
    word = _step_word(recorder)
    position = recorder.position
    if word == given:
        return given_step(word)
    if recorder.hints.pattern_reads_training and word:
        conclusion = f"The step is the group {word}"
        return Inference(Topic.STEP, conclusion, "your pattern says so", Certainty.STATED)
    if recorder.counts_epochs:
        return Inference(
            Topic.STEP, "The step is the epoch", "its results are printed once in each"
        )
    if not recorder.counts_steps:
        evidence = "no counter on its lines gives each a step of its own"
        return Inference(Topic.STEP, "The step is the position of each line", evidence)
    counter = {"bar": "the progress bar's count", "": "the unnamed count"}.get(word)
    conclusion = f"The step is {counter or f'the count after {word!r}'}"
    if position.offset:
        conclusion += ", added up over the epochs"
        return Inference(Topic.STEP, conclusion, "it starts again with each epoch")
    return Inference(Topic.STEP, conclusion, "it stands beside the results that are printed most")


def _epoch_loss_inferences(
    recorder: Recorder, log: Log, corrections: Corrections
) -> Iterator[Inference]:
    """Judges a loss that is printed for each epoch, on a line that names no split.

    It is filed as training. That is only a guess if it does not look like the mean of the batches
    before it, and the log has no other validation loss.
    """
    name = roles.main_loss(tuple(recorder.summed_up)) or ""
    batches, summed = log.series.get(name), log.series.get(f"epoch_{name}")
    if not (batches and summed) or metrics.names_a_split(name):
        return
    conclusion = f"{summed.name} is taken for the training loss of each epoch"
    if any(role in ("loss", "eval_loss") for role, _ in corrections.roles):
        return
    if any(metrics.kind(other) is metrics.Kind.EVAL_LOSS for other in log.series):
        yield Inference(Topic.SPLIT, conclusion, "other lines give the validation loss")
    elif _looks_like_means(summed, batches) or _looks_like_sums(summed, batches):
        yield Inference(Topic.SPLIT, conclusion, "it is like the mean or the sum of its batches")
    else:
        evidence = "its lines name no split; but it is unlike the losses of its batches"
        hint = f"--role eval_loss={summed.name} if it is validation, else --role loss={name}"
        yield Inference(Topic.SPLIT, conclusion, evidence, Certainty.GUESSED, hint)


def _looks_like_sums(summed: Series, batches: Series) -> bool:
    """Whether the latest values are several times the mean of the batches before each."""
    steps = [batches.first.step - 1, *summed.steps.tolist()][-_EPOCHS_CHECKED - 1 :]
    epochs = [batches.between(before + 1, step) for before, step in pairwise(steps)]
    if not all(map(len, epochs)):
        return False
    with np.errstate(all="ignore"):
        ratios = summed.values[-len(epochs) :] / [losses.mean() for losses in epochs]
    return bool(ratios.min() > _FEWEST_BATCHES and ratios.max() < 2 * ratios.min())


def _looks_like_means(summed: Series, batches: Series) -> bool:
    """Whether most of the latest values lie within the range of the batches before each."""
    steps = [batches.first.step - 1, *summed.steps.tolist()][-_EPOCHS_CHECKED - 1 :]
    outliers = 0
    for before, step, value in zip(steps, steps[1:], summed.values[1 - len(steps) :], strict=False):
        # The last batch of the epoch before is included, since the first may not be printed.
        around = batches.between(before, step)
        around = around[np.isfinite(around)]
        if len(around) > 1:
            low, high = float(around.min()), float(around.max())
            outliers += not low - _NEAR * abs(low) <= value <= high + _NEAR * abs(high)
    return outliers * 2 < len(steps)
