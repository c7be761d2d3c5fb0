"""Reads the numbers out of lines whose layouts are known.

An `Entry` has what one line, or one block of lines, reports. A `Streak` has the numbers of many
like lines in columns, for the fast path.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from trainwatch._formats.console.grammar import words
from trainwatch._formats.console.grammar.layout import (
    CounterAt,
    CountFromZero,
    Field,
    LastOfCount,
    Layout,
    MetricConfidence,
    RoundedCount,
    Scope,
    Split,
)
from trainwatch._model import metrics
from trainwatch._model.series import Floats
from trainwatch._text.durations import parse_duration

# The stages of a pipeline that never see the loss print this in its place.
PLACEHOLDER = -1.0
LARGEST_COUNT = 2**40
# A running mean is seldom less than this share of the latest value.
_LEAST_MEAN = 0.25


class Count(NamedTuple):
    """The value of a step or an epoch, with its total and the word that names it."""

    word: str
    value: float
    total: float | None = None
    scope: Scope = Scope.UNSURE
    has_inner: bool = False
    # What it was rounded to, as in `step:2K`.
    grain: float = 1.0
    # Its line says that it counts from 0.
    is_from_zero: bool = False

    @property
    def is_bar(self) -> bool:
        return self.word == "bar"

    @property
    def is_an_epoch(self) -> bool:
        """Whether it is charted as the epoch. An episode or a round only counts like one."""
        return self.word.startswith("ep") and not self.word.startswith("epi")

    @property
    def is_complete(self) -> bool:
        return self.total is not None and self.value >= self.total


class Place(NamedTuple):
    """An entry's counters, in a form that sorts. One that it lacks is 0."""

    epoch: float
    step: float


def place_of(epoch: Count | None, step: Count | None) -> Place:
    return Place(epoch.value if epoch else 0.0, step.value if step else 0.0)


class Times(NamedTuple):
    """The times that an entry gives, in seconds."""

    time_of_day: float | None = None
    each_step: float | None = None
    elapsed: float | None = None
    remaining: float | None = None
    # As it is printed before the time of day.
    date: str | None = None


@dataclass(slots=True)
class Entry:
    """The counters and times of one report, and its training and evaluation values."""

    epoch: Count | None = None
    step: Count | None = None
    times: Times = Times()  # noqa: RUF009
    trained: dict[str, float] = field(default_factory=dict)
    evaluated: dict[str, float] = field(default_factory=dict)
    # Running means, of values that were printed with one.
    means: dict[str, float] = field(default_factory=dict)
    # These are the confidences of the surest training value and the surest evaluation.
    confidence: MetricConfidence = MetricConfidence.NONE
    evaluated_confidence: MetricConfidence = MetricConfidence.NONE
    loss: float | None = None
    is_frame: bool = False
    # The number of its first line, if it was left open for more.
    line: int | None = None
    # The losses that may be placeholders.
    withheld: tuple[str, ...] = ()

    @property
    def measure(self) -> float | None:
        """Its loss, or else its first result that falls as training goes on."""
        if self.loss is not None or self.is_frame:
            return self.loss
        results = (self.trained | self.evaluated).items()
        return next((value for name, value in results if metrics.direction(name) == "min"), None)

    def add(self, name: str, value: float, split: Split, confidence: MetricConfidence) -> None:
        """Files one value under training or evaluation. A loss of -1 is withheld."""
        if split.evaluates:
            self.evaluated[name] = value
            self.evaluated_confidence = max(self.evaluated_confidence, confidence)
        elif confidence is MetricConfidence.LOSS and value == PLACEHOLDER:
            self.withheld += (name,)
        else:
            self.add_trained(name, value, confidence)

    def add_trained(self, name: str, value: float, confidence: MetricConfidence) -> None:
        self.trained[name] = value
        if confidence > self.confidence:
            self.confidence = confidence
            self.loss = value if confidence is MetricConfidence.LOSS else None

    def as_evaluation(self, split: Split = Split.VALIDATION) -> Entry:
        """Returns a copy with its training values renamed and filed under that split."""

        def renamed(values: dict[str, float]) -> dict[str, float]:
            return {words.name_in_split(n, split): value for n, value in values.items()}

        return replace(
            self,
            trained={},
            evaluated=renamed(self.trained) | self.evaluated,
            means=renamed(self.means),
            confidence=MetricConfidence.NONE,
            evaluated_confidence=max(self.confidence, self.evaluated_confidence),
            loss=None,
        )

    def absorb(
        self, line: str, layout: Layout, split: Split = Split.UNSAID, section: str = ""
    ) -> None:
        """Adds a line's values. `split` is for those with none, and `section` prefixes names."""
        for name, at, own_split, confidence, mean, _ in layout.values:
            if section:
                name, own_split = section + name, words.own_split(section + name)
            if own_split is Split.UNSAID and split.evaluates:
                name = words.name_in_split(name, split)
                own_split = split
            self.add(name, at.read(line), own_split, confidence)
            if mean and (layout.step or _may_be_its_mean(mean.read(line), at.read(line))):
                self.means[name] = mean.read(line)

    def repeats_in(self, layout: Layout, split: Split, section: str = "") -> bool:
        """Whether a line has a name that is already here, and so begins another entry."""
        return any(
            name in self.trained or name in self.evaluated
            for value in layout.values
            for name in [words.name_in_split(section + value.name, split)]
        )


def _may_be_its_mean(second: float, value: float) -> bool:
    """Whether a number in brackets is like a mean, and unlike a change or a deviation."""
    return not (second * value < 0 or abs(second) < _LEAST_MEAN * abs(value))


def result_names(names: Iterable[str]) -> list[str]:
    return [name for name in names if words.confidence_of(name) >= MetricConfidence.SCORE]


def entry_of(line: str, layout: Layout, split: Split = Split.UNSAID) -> Entry:
    entry = Entry(count_of(line, layout.epoch), count_of(line, layout.step), times_of(line, layout))
    entry.absorb(line, layout, split)
    return entry


def count_of(line: str, counter: CounterAt | None) -> Count | None:
    """Reads a counter from a line. Returns None if it is absent or out of range."""
    if counter is None:
        return None
    word, at, total, scope, has_inner = counter
    value = at.read(line)
    most = total.read(line) if total else None
    if not 0 <= value < LARGEST_COUNT:
        return None
    most = most if most and most < LARGEST_COUNT else None
    is_from_zero = isinstance(total, LastOfCount) or isinstance(at, CountFromZero)
    grain = 1.0 if word == "bar" else at.scale
    if isinstance(at, RoundedCount):
        grain = at.grain(line)
    return Count(word, value, most, scope, has_inner, grain, is_from_zero)


def times_of(line: str, layout: Layout) -> Times:
    """Reads a line's times, preferring those of its progress bar."""
    time_of_day, each_step, rate, elapsed, remaining, date = layout.times
    if bar := layout.bar:
        each_step, elapsed, remaining = bar.step_seconds, bar.elapsed, bar.remaining
    seconds = each_step.read(line) if each_step else None
    if seconds is None and rate and (steps := rate.read(line)) > 0:
        seconds = 1 / steps
    return Times(
        time_of_day and seconds_in(line, time_of_day),
        seconds,
        elapsed and seconds_in(line, elapsed),
        remaining and seconds_in(line, remaining),
        date and date.text(line),
    )


def seconds_in(line: str, at: Field) -> float | None:
    return parse_duration(at.text(line))


# A shorter stretch is read more quickly line by line.
SHORTEST_STREAK = 16


class Streak:
    """Lines whose layouts have one `streak_key`, with their numbers in columns.

    The commonest hand-written log is `step 1 loss 2.30`, `step 2 loss 2.29`, and so on. While
    nothing but the numbers changes, and the counter rises, the recorder would do the same for every
    line. So the middle of such a streak is read a column at a time. Its first and last lines go the
    ordinary way, and leave the recorder just as all of them would have.
    """

    def __init__(self, lines: Sequence[str], layouts: Sequence[Layout]) -> None:
        self.lines = lines
        self.layouts = layouts
        first = layouts[0]
        texts = (layout.number_texts(line) for line, layout in zip(lines, layouts, strict=True))
        numbers = " ".join(chain.from_iterable(texts)).replace(",", "").split()
        table = np.fromiter(map(float, numbers), np.float64, len(numbers)).reshape(len(lines), -1)
        columns = (table * [at.scale for at in first.numbers]).T
        count = len(first.values)
        self.values: dict[str, Floats] = dict(zip(first.names, columns[:count], strict=True))
        # The counter that gives the step comes first, and then the others and their totals.
        self.counts: Floats = columns[count]
        follows = np.diff(self.counts) > 0
        follows &= (columns[count + 1 :, 1:] == columns[count + 1 :, :-1]).all(axis=0)
        is_plain = (self.counts % 1 == 0) & (self.counts < LARGEST_COUNT)
        for value, column in zip(first.values, columns, strict=False):
            if value.confidence is MetricConfidence.LOSS:
                is_plain &= column != PLACEHOLDER
        # The lines that do not simply go on from the one before.
        self._breaks = np.flatnonzero(~(follows & is_plain[1:] & is_plain[:-1])) + 1

    def stretches(self) -> list[range]:
        """Splits the lines into ranges, within each of which only values and the count move."""
        bounds = [0, *self._breaks.tolist(), len(self.lines)]
        return [range(start, end) for start, end in pairwise(bounds)]
