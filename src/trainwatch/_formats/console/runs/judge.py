"""Decides whether training that starts again is another run, or another launch of the same one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from trainwatch._formats.console.grammar.shapes import Grammar
from trainwatch._formats.console.runs.interlude import (
    Interlude,
    labels_in,
    names_a_phase,
    shape_of,
    tag_of,
)
from trainwatch._formats.console.runs.starts import Restart, Sign, Start, StartWatch
from trainwatch._formats.console.runs.text import NumberedText
from trainwatch._model.launch_span import Ending

_LEAST_ENTRIES, _LEAST_TO_COMPARE = 2, 3
_EPOCHS_TO_KNOW = 12
_AS_FAR = "it went just as far as an earlier run"
_FROM_SCRATCH = "it was more than a try, and training then starts from the beginning"
_BODY_LINES = 300
# A larger seed was probably drawn at random, as it is anew for each launch.
_LARGEST_CHOSEN_SEED = 10_000
_PARTS_OF_A_PLAN = ("fold", "trial", "phase", "stage", "task")
_WHOLE_TRAININGS = ("fold", "trial", "experiment", "run", "repeat", "repetition")
_ALWAYS_LOOPS = frozenset(("fold", "trial"))


class Boundary(NamedTuple):
    """Where a run ends, and why it does."""

    offset: int
    evidence: str
    # Unless the run's own text says otherwise, it has finished.
    is_complete: bool = True
    is_phase: bool = False
    # How far each run so far has come. This one's is the last.
    reaches: tuple[float, ...] = ()
    # The wording of its first entry.
    shape: bytes = b""
    is_within_first_epoch: bool = False


class RunEnds(Exception):
    """Unwinds the reading of a run that has gone past its end."""

    def __init__(self, boundary: Boundary) -> None:
        super().__init__(boundary.evidence)
        self.boundary = boundary


class Judge:
    """Judges the restarts in the text of one run. `previous` is how the run before it ended.

    A start is a run of its own if the next has another label, such as `Fold 2`, or another model,
    or if it ran to its end, or came far. One that crashed, or was only a try, is an earlier launch
    of the next. Starts of the same length are taken to have run to their end.
    """

    def __init__(
        self, text: NumberedText, grammar: Grammar, previous: Boundary | None, is_one_process: bool
    ) -> None:
        self._text = text
        self._grammar = grammar
        self._previous = previous
        self._is_one_process = is_one_process
        self._labelled: tuple[object, Mapping[str, int]] = None, {}

    def __call__(self, restart: Restart, starts: StartWatch) -> None:
        """Raises RunEnds if this restart, or one that was let pass, begins another run."""
        try:
            self._judge(restart, starts)
        except RunEnds:
            self.end_given_up(starts)  # That comes first in the text.
            raise

    def conclude(self, starts: StartWatch) -> None:
        """Takes the end of the text. Raises RunEnds if a restart that passed begins another run."""
        self.end_given_up(starts)
        self._compare_lengths(starts.start, starts)

    def end_given_up(self, starts: StartWatch) -> None:
        """Raises RunEnds if an earlier start came far, and was then given up.

        That is not done at the restart itself, since the two may be jobs that print to one file.
        """
        if starts.given_up:
            restart, opening = starts.given_up
            self._end(restart, self._interlude(restart, opening), _FROM_SCRATCH, is_complete=False)

    def _judge(self, restart: Restart, starts: StartWatch) -> None:
        before, passed = restart.before, starts.passed
        if before.last_line >= restart.line:
            return  # Text can be parted only between lines.
        if restart.sign is Sign.AFRESH:
            self._compare_lengths(before, starts)
        opening = passed.before.last_line + 1 if passed else 0
        old = self._labels_of(opening, before.first_line)
        new = self._labels_in(before.last_line + 1, restart.line)
        word = _changed_label(old, new)
        if restart.sign is Sign.GAP:
            # On the entries' own lines, such a word may be their counter.
            above = labels_in(self._text.lines(before.last_line + 1, restart.line))
            if word in _WHOLE_TRAININGS and word in old and above.get(word) == old[word] + 1:
                evidence = f"the next begins with {word} {new[word]}"
                self._end(restart, self._interlude(restart, opening), evidence)
        elif restart.sign is Sign.BACK:
            # A resume may print a later stage's label too, but nothing closes the one before it.
            if word in _PARTS_OF_A_PLAN and restart.ending.crash is None:
                interlude = self._interlude(restart, opening)
                if interlude.says_is_done(word):
                    self._end(restart, interlude, f"the next begins with {word} {new[word]}")
        elif word:
            interlude = self._interlude(restart, opening)
            goes_on = new[word] > old.get(word, -1) or word == "seed" or restart.ending.finished
            is_complete = goes_on or _is_closed(restart, interlude)
            self._end(restart, interlude, f"the next begins with {word} {new[word]}", is_complete)
        elif restart.sign is Sign.WRAP:
            if restart.epochs is None and (why := self._why_no_epoch(restart)):
                self._end(restart, self._interlude(restart, opening), why)
        elif _may_be_a_run(restart):
            interlude = self._interlude(restart, opening)
            if why := self._why_over(restart, interlude):
                self._end(restart, interlude, why)
            if why := self._why_apart(restart, interlude):
                self._end(restart, interlude, why, is_complete=False)
            if _was_given_up(restart):
                # No line of an earlier start has come during this one, so that start is over.
                if not restart.may_be_mixed:
                    self.end_given_up(starts)
                starts.given_up = starts.given_up or (restart, opening)

    def _compare_lengths(self, start: Start, starts: StartWatch) -> None:
        """Raises RunEnds if a start has come just as far as the furthest, or the last."""
        for passed in filter(None, (starts.furthest, starts.passed)):
            if passed.ending == Ending() and _is_as_long(passed, (start.reach,)):
                evidence = "training starts again after it, and goes just as far"
                # With a plan, it stopped short. Tries may all be given up at the same point.
                is_complete = not (passed.planned_epochs or passed.is_within_first_epoch)
                self._end(passed, self._interlude(passed, 0), evidence, is_complete)

    def _why_over(self, restart: Restart, interlude: Interlude) -> str | None:
        """Returns the evidence that a start with no label is over, and will not be taken up."""
        previous, ending = self._previous, restart.ending
        if restart.sign is Sign.PHASE and (ending.finished or ending == Ending()):
            return "lines of another kind take over, with a count of their own"
        if restart.sign is Sign.OTHER_LINES:
            recurs = previous and previous.shape == shape_of(self._line(restart.line))
            lines = [self._line(restart.before.last_line), self._line(restart.line)]
            is_phase = recurs or names_a_phase([*lines, *interlude.novel_lines()])
            return "lines of another kind take over, in a new phase" if is_phase else None
        if ending.finished:
            return "it ran to its end before training started again"
        if ending != Ending() and self._is_one_process:
            return "it ended before the present process began"
        if restart.before.entries < _LEAST_TO_COMPARE:
            return None
        if ending != Ending():
            is_closed = interlude.closes_before_crash() and not restart.had_barely_begun
            return "it printed its closing results before anything failed" if is_closed else None
        is_short = restart.planned_epochs or restart.is_within_first_epoch
        if self._is_as_long_as_a_run(restart) and not is_short:
            return _AS_FAR
        if names_a_phase(interlude.novel_lines()):
            return "a new phase is announced after it"
        return "it printed its closing results" if _is_closed(restart, interlude) else None

    def _why_apart(self, restart: Restart, interlude: Interlude) -> str | None:
        """Returns the evidence that a start is a run of its own, though its ending is unknown.

        A job that failed is often launched again with a smaller model, and is then the same run.
        """
        before = restart.before
        is_trial = before.entries < _LEAST_TO_COMPARE or restart.had_barely_begun
        if restart.sign is not Sign.AFRESH or restart.ending != Ending() or is_trial:
            return None
        if name := self._changed_tag(restart) or interlude.changed_subject():
            return f"the next is of {name}"
        return _AS_FAR if self._is_as_long_as_a_run(restart) else None

    def _why_no_epoch(self, restart: Restart) -> str | None:
        """Returns the evidence that a count which starts again is that of another run."""
        is_long = restart.before.entries >= _LEAST_TO_COMPARE
        if is_long and (name := self._changed_tag(restart)):
            return f"the next is of {name}"
        return _AS_FAR if self._is_as_long_as_a_run(restart) else None

    def _changed_tag(self, restart: Restart) -> str | None:
        """Returns the word before the next start's counter, if the earlier one had another."""
        lines = (restart.before.first_line, restart.before.last_line, restart.line)
        first, last, new = (tag_of(self._line(line), self._grammar) for line in lines)
        return new if first and first == last != new else None

    def _is_as_long_as_a_run(self, restart: Restart) -> bool:
        return self._previous is not None and _is_as_long(restart, self._previous.reaches)

    def _end(
        self, restart: Restart, interlude: Interlude, evidence: str, is_complete: bool = True
    ) -> None:
        before = restart.before
        if before.last_line < restart.line and interlude.can_open(self._line(restart.line)):
            offset = self._text.offset_of(before.last_line + 1 + interlude.cut())
            is_phase = restart.sign in (Sign.PHASE, Sign.OTHER_LINES)
            shape = shape_of(self._line(before.first_line))
            reaches = (*(self._previous.reaches if self._previous else ()), before.reach)
            raise RunEnds(
                Boundary(
                    offset,
                    evidence,
                    is_complete,
                    is_phase,
                    reaches,
                    shape,
                    restart.is_within_first_epoch,
                )
            )

    def _interlude(self, restart: Restart, opening: int) -> Interlude:
        first, last, _, _ = restart.before
        lines = self._text.lines
        head = lines(opening, first)
        body = lines(max(first, last - _BODY_LINES), last + 1)
        return Interlude(lines(last + 1, restart.line), head, body, self._grammar)

    def _labels_of(self, opening: int, first_line: int) -> Mapping[str, int]:
        """Returns the labels above a start. They are kept, since a count may wrap many times."""
        if self._labelled[0] != (opening, first_line):
            self._labelled = (opening, first_line), self._labels_in(opening, first_line)
        return self._labelled[1]

    def _labels_in(self, first: int, entry: int) -> Mapping[str, int]:
        return labels_in([*self._text.lines(first, entry), self._line(entry)])

    def _line(self, number: int) -> bytes:
        return self._text.beginning_of(number)


def _may_be_a_run(restart: Restart) -> bool:
    """Whether a start with no label is worth judging. One entry is enough if it then finished."""
    if restart.sign is Sign.AFRESH and restart.ending.finished:
        return True
    return restart.before.entries >= _LEAST_ENTRIES


def _was_given_up(restart: Restart) -> bool:
    """Whether a start came far and left no ending, and the next one starts from scratch."""
    return restart.sign is Sign.AFRESH and restart.has_come_far and restart.ending == Ending()


def _is_closed(restart: Restart, interlude: Interlude) -> bool:
    """Whether a start printed closing results. Early on, a new kind may be its first evaluation."""
    is_scored = (restart.epochs or 0) >= _EPOCHS_TO_KNOW and interlude.has_novel_results()
    return is_scored or (interlude.closes() and not restart.had_barely_begun)


def _is_as_long(restart: Restart, reaches: tuple[float, ...]) -> bool:
    """Whether a start ended where another did.

    Several may fail as their first epoch ends. And one that fell short of its plan is compared only
    with its neighbour, since among many some would match by chance.
    """
    start = restart.before
    is_comparable = start.entries >= _LEAST_TO_COMPARE and not restart.had_barely_begun
    return is_comparable and start.reach in (reaches[-1:] if restart.planned_epochs else reaches)


def _changed_label(old: Mapping[str, int], new: Mapping[str, int]) -> str | None:
    """Returns a word such as `fold` that the next start has with another number."""
    for word, count in new.items():
        is_drawn = word == "seed" and max(count, old.get(word, 0)) > _LARGEST_CHOSEN_SEED
        if (word in old or word in _ALWAYS_LOOPS) and count != old.get(word) and not is_drawn:
            return word
    return None
