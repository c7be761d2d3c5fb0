"""Turns lines into entries, joining those that belong together."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from trainwatch._formats.console.grammar import counters, tables, words
from trainwatch._formats.console.grammar.layout import (
    Form,
    Layout,
    MetricConfidence,
    Split,
    ValueAt,
)
from trainwatch._formats.console.loop.entries import (
    Entry,
    count_of,
    entry_of,
    result_names,
    times_of,
)
from trainwatch._formats.console.loop.going_back import is_evaluation_pass
from trainwatch._formats.console.loop.recorder import Recorder
from trainwatch._model import metrics

_FRACTION = re.compile(r"\d\.\d")
_KEPT_ALONE = (metrics.Kind.LEARNING_RATE, metrics.Kind.GRAD_NORM)


class Blocks:
    """Joins a heading with its values, and a table's header with its rows.

    An entry stays open until a line repeats one of its names, or is of another kind. It then goes
    to the recorder. For example:

        Epoch 1/5           This opens an entry.
        train loss: 0.9     This is added to it.
        val loss: 1.1       So is this.
        Epoch 2/5           The entry is recorded with both values, and another opens.

    A heading such as `Validation` gives its split to the values after it. A header such as `epoch
    loss acc` is remembered, and names the cells of later rows of the same width.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._open: Entry | None = None
        self._in_rows = False
        self._section = ""
        # This is the split of the lines to come, if they name none.
        self._split = Split.UNSAID
        self._split_is_used = False
        # Headers are kept by their width, and by whether they have a counter.
        self._headers: dict[tuple[int, bool], tuple[str, ...]] = {}
        # The last header by whose positions a row with blank cells can be read.
        self._aligned: Layout | None = None
        # The last line with numbers was an unlabelled bar, and not that of training.
        self.follows_other_bar = False

    @property
    def awaits_evaluation(self) -> bool:
        """Whether a heading has announced an evaluation that has given no result yet."""
        return self._recorder.has_trained and self._split.evaluates and not self._split_is_used

    def see(self, line: str, layout: Layout) -> None:
        """Takes the next line that is not a progress bar."""
        form = layout.form
        if form is Form.VALUES and not (layout.epoch or layout.step):
            self._see_values(line, layout)
            self.follows_other_bar &= not layout.losses
        elif form is Form.PAIR_ROW:
            self._see_pair(line, layout)
        elif form is Form.RULE:
            if self._in_rows and "+" not in line and "┼" not in line:
                self.close()
        else:
            self.close()
            if form is Form.VALUES or form is Form.HEADING:
                self._see_counted(line, layout)
            elif form is Form.COLUMN_NAMES:
                self.see_header(layout)
            elif form is Form.CELLS and (entry := self.row(line, layout)):
                self._recorder.take(entry)
            elif not self._recorder.has_trained:
                self._split = Split.UNSAID  # It was only said of the data.

    def close(self) -> None:
        """Passes the open entry, if there is one, to the recorder."""
        entry = self._open
        self._open = None
        self._in_rows = False
        self._section = ""
        if entry:
            self._recorder.take(entry)
        if self._split_is_used and not self._recorder.counts_steps:
            self.expect(Split.UNSAID)

    def expect(self, split: Split) -> None:
        """Sets the split of the coming values that name none."""
        self._split = split
        self._split_is_used = False

    def see_header(self, layout: Layout) -> None:
        if layout.column_spans and tables.has_counter(layout.columns[-1]):
            self._aligned = layout
        for names in layout.columns:
            self._headers[len(names), tables.has_counter(names)] = names

    def row(self, line: str, layout: Layout) -> Entry | None:
        """Reads a row of cells by the header of its width, or returns None if there is none.

        A header with no counter is that of scores, and serves for one row: the first beneath it, or
        that for `all` classes.
        """
        if self._aligned and (len(layout.cells), True) not in self._headers:
            layout = replace(layout, cells=tables.with_gaps(layout, self._aligned) or layout.cells)
        width = len(layout.cells)
        names = self._headers.pop((width, False), None) if not layout.bar else None
        is_scores = names is not None
        if not (names := names or self._headers.get((width, True))):
            return None
        if not is_scores and layout.cells[0] is None and tables.has_counter(names[:1]):
            return None  # It has no count, and so is of another table, whose header was lost.
        entry = Entry(times=times_of(line, layout))
        for name, cell in zip(self._told_apart(names), layout.cells, strict=True):
            if cell is None or (is_scores and words.confidence_of(name) < MetricConfidence.SCORE):
                continue
            if (counter := counters.counter_named(name, *cell)) is None:
                name = f"metrics/{name}" if is_scores else name
                entry.add(
                    name, cell[0].read(line), words.own_split(name), words.confidence_of(name)
                )
            elif counters.counts_epochs(counter):
                entry.epoch = count_of(line, counter)
            else:
                entry.step = entry.step or count_of(line, counter)
        return entry

    def _told_apart(self, names: tuple[str, ...]) -> Sequence[str]:
        """Presumes that the second of two columns with one result's name is its validation."""
        if len(set(names)) == len(names):
            return names
        apart: list[str] = []
        for name in names:
            if name in apart and result_names([name]):
                name = words.name_in_split(name, Split.VALIDATION)
                self._recorder.asides.presumed.add(name)
            apart.append(name)
        return apart

    def _see_counted(self, line: str, layout: Layout) -> None:
        """Takes a heading or a line with a counter. It stays open if it has no result yet."""
        entry, trained = entry_of(line, layout), self._recorder.epoch
        self.follows_other_bar = False
        if layout.split.evaluates and entry.epoch and trained and entry.epoch.word == "episode":
            is_own = entry.epoch.total not in (None, trained.total)  # as in `Test episode 3/10`
            entry.epoch = None if is_own else entry.epoch
        is_whole = max(entry.confidence, entry.evaluated_confidence) >= MetricConfidence.SCORE
        # The last of an evaluation's batches is followed by its result.
        goes_on = not is_whole or (entry.step and entry.step.total)
        is_unsaid = is_whole and layout.split is Split.UNSAID and not self._split_is_used
        if is_unsaid and self._split.evaluates and is_evaluation_pass(self._recorder, entry):
            entry = entry.as_evaluation(self._split)
            self._split_is_used = entry.step is None or entry.step.is_complete
        elif is_whole or layout.split is not Split.UNSAID or not self._names_its_epoch(entry):
            self.expect(layout.split if goes_on else Split.UNSAID)
        if is_whole:
            self._recorder.take(entry)
        elif entry.epoch or entry.step:
            self._open = self._opened(entry)

    def _names_its_epoch(self, heading: Entry) -> bool:
        """Whether a heading only says which epoch the evaluation above it is of."""
        trained = self._recorder.epoch
        is_same = heading.epoch and trained and heading.epoch.value == trained.value
        return bool(is_same and not heading.step and self.awaits_evaluation)

    def _see_values(self, line: str, layout: Layout) -> None:
        """Takes a line that has values and no counter."""
        has_splits = any(value.split.evaluates for value in layout.values)
        if self._is_unnamed_validation(layout):
            self.close()
            self._recorder.asides.take_presumed(entry_of(line, layout))
            return
        current = self._open
        if current and (self._in_rows or current.repeats_in(layout, self._split_for(has_splits))):
            self.close()
        is_result = any(value.confidence >= self._least_for(value) for value in layout.values)
        if not (is_result or (self._open and (self._open.step or _has_rate_or_norm(layout)))):
            self._see_side_values(line, layout)
            return
        self._open = self._open or self._opened(Entry(times=times_of(line, layout)))
        self._open.absorb(line, layout, self._split_for(has_splits))
        self._split_is_used |= is_result
        if is_result and any(value.split is Split.TRAINING for value in layout.values):
            self.expect(Split.UNSAID)  # The evaluation's own lines are over.

    def _see_side_values(self, line: str, layout: Layout) -> None:
        """Takes a line with no known result. Its step is that of the open entry, or of the last."""
        recorder = self._recorder
        # A name before several numbers labels a table's row.
        is_row = len(_FRACTION.findall(line, layout.text_start)) > len(layout.values)
        if (recorder.has_trained or self._open) and not is_row:
            unknown = (v for v in layout.values if v.confidence is MetricConfidence.MAYBE)
            recorder.side_values.see({value.name: value.at.read(line) for value in unknown})
        if self._open is None:
            recorder.place_side_values()

    def _least_for(self, value: ValueAt) -> MetricConfidence:
        """Returns the confidence that makes a result. An open entry's evaluation needs less."""
        is_scored = self._open is not None and (self._split.evaluates or value.split.evaluates)
        return MetricConfidence.MAYBE if is_scored else MetricConfidence.SCORE

    def _is_unnamed_validation(self, layout: Layout) -> bool:
        """Whether a line that names no split has what training has already given in another way.

        That is a plain `loss` where training has only had `train_loss`, or beside the best score
        so far. It is also a line of scores alone, such as ` * Acc@1 93.2`, if it follows a
        second bar or if the training lines give the running means of those scores.
        """
        recorder = self._recorder
        if recorder.hints.names_validation or self._split is not Split.UNSAID:
            return False
        if any(value.split is not Split.UNSAID for value in layout.values):
            return False
        if not layout.losses:
            scores = result_names(layout.names)
            is_apart = self.follows_other_bar or recorder.averaged.issuperset(scores)
            return bool(scores) and self._open is None and is_apart
        if "loss" not in layout.names and "Loss" not in layout.names:
            return False
        best = (name for name in layout.names if "best" in metrics.words_of(name))
        if self._open is None and recorder.counts_steps and not all(map(metrics.is_loss, best)):
            return recorder.has_had_loss
        known = recorder.lead_names.union(self._open.trained if self._open else ())
        losses = [set(metrics.words_of(name)) for name in known if metrics.is_loss(name)]
        return losses in ([{"train", "loss"}], [{"training", "loss"}])

    def _opened(self, entry: Entry) -> Entry:
        entry.line = self._recorder.restarts.starts.line
        return entry

    def _split_for(self, has_splits: bool) -> Split:
        return Split.UNSAID if has_splits else self._split

    def _see_pair(self, line: str, layout: Layout) -> None:
        """Takes a `| name | value |` row."""
        current, section = self._open, self._section
        repeats = current and current.repeats_in(layout, self._split, section)
        if current and (repeats or (not self._in_rows and (current.trained or current.evaluated))):
            self.close()
        entry = self._open = self._open or self._opened(Entry())
        self._in_rows = True
        if layout.columns:
            self._section = layout.columns[0][0]
        entry.absorb(line, layout, self._split, self._section)
        entry.epoch = count_of(line, layout.epoch) or entry.epoch
        steps = filter(None, (entry.step, count_of(line, layout.step)))
        entry.step = min(steps, key=lambda step: counters.doubt_of(step.word), default=None)


def _has_rate_or_norm(layout: Layout) -> bool:
    return any(metrics.kind(value.name) in _KEPT_ALONE for value in layout.values)
