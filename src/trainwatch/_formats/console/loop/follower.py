"""Follows a training loop's output line by line, and builds its log."""

from __future__ import annotations

import copy
import dataclasses
import re
from collections.abc import Sequence
from itertools import accumulate

from trainwatch._formats.console.grammar.layout import (
    Field,
    Form,
    Layout,
    MetricConfidence,
    Split,
    ValueAt,
)
from trainwatch._formats.console.grammar.words import SPLIT_WORD, wording_of
from trainwatch._formats.console.loop import reasons
from trainwatch._formats.console.loop.bars import ProgressBarTracker
from trainwatch._formats.console.loop.blocks import Blocks
from trainwatch._formats.console.loop.counters import LineKind, LoopHints
from trainwatch._formats.console.loop.entries import SHORTEST_STREAK, Streak, count_of, entry_of
from trainwatch._formats.console.loop.last_words import LastWords
from trainwatch._formats.console.loop.points import RECENT_STEPS
from trainwatch._formats.console.loop.progress import progress_of
from trainwatch._formats.console.loop.recorder import Recorder
from trainwatch._formats.console.loop.stated_best import StatedBest
from trainwatch._formats.console.runs.starts import StartWatch
from trainwatch._formats.dialects import NUMBER, Dialects
from trainwatch._formats.ingest import Ingest
from trainwatch._formats.saves import Saves
from trainwatch._model import metrics, roles
from trainwatch._model.curves import Numbering
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import LastWord, Launch, Log, Progress
from trainwatch._model.traits import Traits

_ONLY_A_NUMBER = re.compile(rf"\s*({NUMBER}) ?%?\s*")
_SHORTEST_OPENING = 12
_UP_TO_A_TIME = re.compile(r"^.{0,160}?\d:\d\d:\d\d[\d.,]*")
# Short of this share of a known total, "Training finished" is said of something else.
_NEARLY_DONE = 0.9
_ALL_BUT_DONE = 0.99
# It is believed all the same if it is worded so, and no earlier epoch has said it.
_PLAIN_FINISH = re.compile(
    r"(?i)\W*(?:(?:model )?training (?:completed?|finished)|finished training)"
    r"(?: successfully| in \d.*)?\W*$"
)
_LEAST_UNCOUNTED, _MANY_ENTRIES = 3, 10
_ENDINGS = (Form.FINISH, Form.EARLY_STOP, Form.RECAP)


class LoopFollower:
    """Routes each line to the blocks or the bar tracker, and handles the rest itself.

    The rest is crashes, announced totals, endings, the opening line of a new launch, and the copies
    of a line that several ranks print.
    """

    def __init__(self, hints: LoopHints, dialects: Dialects, starts: StartWatch) -> None:
        self._recorder = Recorder(hints, Ingest(dialects), starts)
        given = {role for role, _ in dialects.corrections.roles}
        hints.names_validation |= "loss" in given and "eval_loss" not in given
        self._corrections = dialects.corrections
        self._blocks, self._bars = Blocks(self._recorder), ProgressBarTracker(self._recorder)
        # The lowest rank that has printed each set of names. It speaks for the others.
        self._speakers: dict[tuple[str, ...], float] = {}
        self.has_new_speakers = False
        self._opening: str | None = None
        self._stopped_early = self._awaits_recap = self._has_said_finished = False
        self._stated_best = StatedBest()
        self._awaited: ValueAt | None = None
        self._last_words = LastWords()
        self._saves = Saves()

    def shows_training(self, least_entries: int) -> bool:
        """Whether enough entries have led. Vaguer kinds of entry need more."""
        hints = self._recorder.hints
        if hints.lead and hints.lead.kind is LineKind.UNCOUNTED and not hints.has_epochs:
            has_reward = _has_reward(self._recorder.lead_names)
            has_loss = hints.lead_confidence is MetricConfidence.LOSS or self._recorder.has_had_loss
            if not (has_loss or has_reward):
                return False
            least_entries = _LEAST_UNCOUNTED
        elif hints.lead and hints.lead.kind < LineKind.UNCOUNTED:
            least_entries = max(least_entries, 2)
        elif self._recorder.has_had_loss and any(map(_is_a_rate, self._recorder.lead_names)):
            least_entries = 1  # No other program prints a count, a loss and a learning rate.
        return self._recorder.lead.sightings >= least_entries

    @property
    def has_loss_curve(self) -> bool:
        return self._recorder.has_had_loss and self._recorder.lead.sightings >= _LEAST_UNCOUNTED

    @property
    def has_bar(self) -> bool:
        """Whether there is a bar with a total or an epoch. Others may only list files."""
        frame = self._bars.last_frame
        return bool(frame and (frame.epoch or (frame.step and frame.step.total)))

    @property
    def heeds_every_line(self) -> bool:
        """Whether even plain text matters now, so that none may be skipped."""
        return self._recorder.crash.in_traceback or self._awaits_recap or bool(self._awaited)

    @property
    def ends_in_traceback(self) -> bool:
        return self._recorder.crash.is_cut_off

    def has_no_use_for(self, text: str) -> bool:
        """Whether this plain text cannot be the opening line of a launch."""
        return self._recorder.has_trained if self._opening is None else self._opening not in text

    def see(self, line: str, layout: Layout) -> bool:
        """Takes a line. Returns whether all lines of its shape and rank are mere copies."""
        awaited, self._awaited = self._awaited, layout.awaited
        if awaited:
            layout = self._named_by(awaited, line, layout)
        recorder, form = self._recorder, layout.form
        if layout.bar:
            self._see_bar(line, layout)
            return False
        is_recap = self._awaits_recap
        self._awaits_recap = form is Form.RECAP
        if is_recap and layout.values:
            values = {value.name: value.at.read(line) for value in layout.values}
            recorder.points.sum_up({f"best_{name}": value for name, value in values.items()})
            self._stated_best.see(line, values)
            return False
        if layout.may_be_notice or recorder.crash.in_traceback:
            self._blocks.close()
            if recorder.crash.see(line) or recorder.overflows.see(line):
                return False
        if layout.rank and layout.values and not self._speaks(line, layout):
            return all(line[at.start] != "-" for at in layout.losses)
        self._blocks.see(line, layout)
        if layout.totals:
            counts = {unit: int(at.read(line)) for unit, at in layout.totals}
            recorder.restarts.announce({unit: n for unit, n in counts.items() if n})
        if layout.announces_save:
            wording = wording_of(line[layout.text_start :][:200])
            self._saves.see(wording, recorder.asides.current_step())
        if layout.last_word:
            self._last_words.see(line[layout.text_start :], layout.last_word, recorder.step)
        if form in _ENDINGS:
            self._see_ending(line, layout)
        elif not layout.values or not (layout.epoch or layout.step):
            self._see_opening(line, layout)
        return False

    def see_streak(self, lines: Sequence[str], layouts: Sequence[Layout]) -> None:
        """Does what `see` would do for each of some lines that have one `streak_key`."""
        starts = self._recorder.restarts.starts
        numbers = list(accumulate((line[-1] == "\n" for line in lines), initial=starts.line))
        streak = Streak(lines, layouts)
        for stretch in streak.stretches():
            index = stretch.start
            last = stretch.stop - 1
            while index <= last:
                starts.line = numbers[index]
                self.see(lines[index], layouts[index])
                # Within a stretch, the second line is the first to show its stride.
                is_worth_it = index > stretch.start and last - index > SHORTEST_STREAK
                if is_worth_it and self._recorder.takes_streak(streak, index):
                    self._recorder.take_streak(streak, range(index + 1, last - RECENT_STEPS + 1))
                    index = last - RECENT_STEPS
                index += 1
        starts.line = numbers[-1]

    def flush(self) -> None:
        self._recorder.points.flush()

    def fork(self, hints: LoopHints, starts: StartWatch) -> LoopFollower:
        """Returns a copy on which an unfinished line can be tried."""
        recorder, ingest = self._recorder, self._recorder.points.ingest
        given = {id(recorder.hints): hints, id(recorder.restarts.starts): starts}
        return copy.deepcopy(self, {id(ingest): ingest.fork(), **given})

    def close(self) -> None:
        """Places whatever was waiting for a later line, since the text ends here."""
        self._blocks.close()
        self._bars.keep_mean(is_final=False)
        self._recorder.finish()

    def log(self) -> Log:
        recorder = self._recorder
        ingest, watch = recorder.points.ingest, recorder.stopwatch
        ingest.progress = progress = progress_of(recorder, self._bars, recorder.restarts.totals)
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
        counts_episodes = bool(recorder.epoch and recorder.epoch.word.startswith("epi"))
        log = ingest.log(
            Traits(counts_episodes=counts_episodes), reasons.step_inference(recorder, given)
        )
        log = recorder.results_above.applied_to(log, finished)
        log = self._stated_best.added_to(log) if recorder.has_ended else log
        has_come_far = recorder.restarts.has_come_far or recorder.lead.sightings >= _MANY_ENTRIES
        may_be_over = has_come_far and not recorder.has_reopened
        said = self._last_words.since(recorder.step) or self._end_by_count(progress)
        last_word = said if may_be_over else None
        is_met = given is not None and given == reasons.step_word(recorder)
        return dataclasses.replace(
            log,
            inferences=(
                *log.inferences,
                *reasons.doubts(recorder, self._bars, log, self._corrections),
            ),
            printout=log.printout._replace(last_word=last_word),
            saved_bests=self._saves.bests_saved(log.series),
            met_corrections=log.met_corrections | ({given} if given and is_met else set()),
        )

    def _end_by_count(self, progress: Progress) -> LastWord | None:
        """A loop that prints every 20th of 62 batches, and nothing else, is done at its 61st."""
        recorder, total = self._recorder, progress.max_steps
        if (
            not total
            or not _ALL_BUT_DONE * total <= (progress.step or 0) <= total + recorder.position.stride
            or recorder.position.stride <= 1
        ):
            return None
        prints_only_steps = not recorder.asides.taken and recorder.restarts.is_at_total()
        is_none_due = total - (progress.step or 0) < recorder.position.stride
        is_closed = recorder.has_closed_last_epoch or (is_none_due and recorder.is_summed_up)
        return LastWord.DONE if prints_only_steps or is_closed else None

    def _see_ending(self, line: str, layout: Layout) -> None:
        recorder = self._recorder
        if not recorder.has_ended:
            self._stated_best = StatedBest()
        self._stated_best.see(line, {})
        is_early = layout.form is not Form.FINISH
        if not (is_early or self._has_said_finished) and recorder.epoch:
            is_plain = _PLAIN_FINISH.match(line, layout.text_start) is not None
            is_early = is_plain and recorder.restarts.has_come_far
        self._stopped_early = is_early or (self._stopped_early and recorder.has_ended)
        self._has_said_finished = recorder.has_ended = recorder.has_trained

    def _named_by(self, awaited: ValueAt, line: str, layout: Layout) -> Layout:
        """Gives a line's bare numbers the name that stood alone above it, as `Loss:` does."""
        if number := _ONLY_A_NUMBER.fullmatch(line, layout.text_start):
            return Layout(Form.VALUES, values=(awaited._replace(at=Field(*number.span(1))),))
        if not (layout.values and all(map(SPLIT_WORD.fullmatch, layout.names))):
            return layout
        self._awaited = awaited  # `train 0.5` may be followed by `val 0.6`.
        values = (
            value._replace(name=f"{value.name}_{awaited.name}", confidence=awaited.confidence)
            for value in layout.values
        )
        return dataclasses.replace(layout, values=tuple(values))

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
            # A bare bar beneath `Testing` is that test's, if other lines count the training.
            is_bare = layout.split is Split.UNSAID and not (entry.trained or entry.epoch)
            if not (is_bare and self._blocks.awaits_evaluation and not self._bars.leads):
                self._blocks.expect(layout.split)
            named = count_of(line, layout.named_step)
            self._bars.see(entry, named, layout.bar, is_left=line.endswith("\n"))
            self._blocks.follows_other_bar = self._bars.was_of_another
        elif layout.split.evaluates:
            self._blocks.expect(layout.split)
            self._bars.see_evaluation(entry)
        elif layout.bar.says_training and self._recorder.has_trained:
            self._bars.see_beside(entry)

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
        if self._opening is None:
            is_fit = layout.form is Form.TEXT and not self._recorder.has_trained
            text = _UP_TO_A_TIME.sub("", line)
            if is_fit and len(text) >= _SHORTEST_OPENING:
                self._opening = text.strip()
        elif self._opening in line:
            recorder = self._recorder
            if recorder.crash.found:
                recorder.crash_before_opening = recorder.crash.found
            if recorder.has_trained:
                recorder.has_reopened = True
                self._speakers = {}
                self.has_new_speakers = True


def _is_a_rate(name: str) -> bool:
    return metrics.kind(name) is metrics.Kind.LEARNING_RATE


def _has_reward(names: set[str]) -> bool:
    """Whether a name is a reward's. A `score` beside an accuracy is that of a benchmark."""
    reward = roles.roles_of(dict.fromkeys(names, ())).reward
    is_benchmark = any("accuracy" in metrics.words_of(name) for name in names)
    return reward is not None and not (is_benchmark and "score" in metrics.words_of(reward))
