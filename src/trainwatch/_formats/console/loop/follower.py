"""Follows a loop's output, line by line."""

from __future__ import annotations

import copy

from trainwatch._formats.console.grammar.layout import Form, Layout, MetricConfidence
from trainwatch._formats.console.loop.blocks import Blocks
from trainwatch._formats.console.loop.drawings import ProgressBarTracker
from trainwatch._formats.console.loop.entry import entry_of
from trainwatch._formats.console.loop.lead import LineKind, LoopHints
from trainwatch._formats.console.loop.progress import progress_of
from trainwatch._formats.console.loop.recorder import Recorder
from trainwatch._model.curves import Numbering
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Launch, Log
from trainwatch._model.traits import Traits

_SHORTEST_OPENING = 12
# Short of this share of a known total, "Training finished" is said of something else.
_NEARLY_DONE = 0.9
_LEAST_UNCOUNTED = 3
_ENDINGS = (Form.FINISH, Form.EARLY_STOP, Form.RECAP)


class LoopFollower:
    def __init__(self, hints: LoopHints) -> None:
        self._recorder = Recorder(hints)
        self._blocks, self._drawings = Blocks(self._recorder), ProgressBarTracker(self._recorder)
        self._announced: dict[str, int] = {}
        # The lowest rank that has printed each set of names. It speaks for the others.
        self._speakers: dict[tuple[str, ...], float] = {}
        self.has_new_speakers = False
        self._opening: str | None = None
        self._stopped_early = self._awaits_recap = False

    def shows_training(self, least_entries: int) -> bool:
        hints = self._recorder.hints
        if hints.lead and hints.lead.kind is LineKind.UNCOUNTED and not hints.has_epochs:
            least_entries = (
                _LEAST_UNCOUNTED if hints.lead_confidence is MetricConfidence.LOSS else 2**62
            )
        elif hints.lead and hints.lead.kind < LineKind.UNCOUNTED:
            least_entries = max(least_entries, 2)
        return self._recorder.lead.sightings >= least_entries

    @property
    def has_bar(self) -> bool:
        """One that counts to no end, as when files are listed, tells of no training."""
        held = self._drawings.held
        return bool(held and (held.epoch or (held.step and held.step.total)))

    @property
    def heeds_every_line(self) -> bool:
        return self._recorder.crash.in_traceback or self._awaits_recap

    def has_no_use_for(self, text: str) -> bool:
        """Whether it can never be the line that tells of a new launch."""
        return self._recorder.has_trained if self._opening is None else self._opening not in text

    def see(self, line: str, layout: Layout) -> bool:
        """Returns whether it is another rank's copy, as all of its shape and rank will be."""
        recorder, form = self._recorder, layout.form
        if layout.bar:
            self._see_bar(line, layout)
            return False
        is_recap, self._awaits_recap = self._awaits_recap, form is Form.RECAP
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

    def flush(self) -> None:
        self._recorder.points.flush()

    def fork(self, hints: LoopHints) -> LoopFollower:
        draft = self._recorder.points.draft
        return copy.deepcopy(self, {id(draft): draft.fork(), id(self._recorder.hints): hints})

    def close(self) -> None:
        """The text ends here."""
        self._blocks.close()
        self._drawings.keep_mean(is_final=False)
        self._recorder.finish()

    def log(self) -> Log:
        recorder = self._recorder
        draft, watch = recorder.points.draft, recorder.stopwatch
        draft.progress = progress = progress_of(recorder, self._drawings, self._announced)
        is_far = (progress.step or 0) >= _NEARLY_DONE * (progress.max_steps or 0)
        finished = recorder.has_ended and (is_far or self._stopped_early)
        draft.ending = Ending.by(recorder.crash.found, finished)
        has_trained = bool(draft.points.names or recorder.step)
        draft.launch = Launch(
            has_trained, watch.seconds - watch.launched or None, clock_runs_on=watch.runs_on
        )
        if not (recorder.counts_steps or recorder.counts_epochs):
            draft.points.numbering = Numbering.POSITIONAL
        elif recorder.position.is_estimated:
            draft.points.numbering = Numbering.ESTIMATED
        return draft.log(Traits())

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
            self._drawings.see(entry, layout.bar.shows_means, is_left=line.endswith("\n"))
        elif layout.split.evaluates:
            self._blocks.expect(layout.split)
            self._drawings.see_evaluation(entry)

    def _speaks(self, line: str, layout: Layout) -> bool:
        """Any rank may tell of a value that is not finite."""
        assert layout.rank is not None
        names, rank = layout.names, layout.rank.read(line)
        for at in layout.losses:
            if line[at.start] == "-" and at.read(line) == -1:
                # A placeholder does not silence the rank that has the loss.
                names = layout.names[1:]
        if rank > self._speakers.get(names, rank):
            return layout.has_non_finite
        self._speakers[names] = rank
        return True

    def _see_opening(self, line: str, layout: Layout) -> None:
        """A job that is launched again prints the same first line."""
        time = layout.times.time_of_day
        if self._opening is None:
            is_fit = layout.form is Form.TEXT and not self._recorder.has_trained
            text = line[time.end + 4 :] if time else line
            if is_fit and len(text) >= _SHORTEST_OPENING:
                self._opening = text.strip()
        elif self._recorder.has_trained and self._opening in line:
            self._recorder.has_reopened, self._speakers, self.has_new_speakers = True, {}, True
