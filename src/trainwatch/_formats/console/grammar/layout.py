"""Defines `Layout`, the result of parsing a line.

A layout holds no numbers, only where they stand. So it serves every line of the same shape. That of
`step 10 loss 0.53` has a step in columns 5 to 7, and a value called `loss` in columns 13 to 17.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from trainwatch._formats.dialects import GROUPED
from trainwatch._model.log import LastWord

WHOLE = rf"(?:{GROUPED}|\d{{1,15}})"
# Stands where something has been read, so that the words around it do not run together.
TAKEN = "|"


class Field(NamedTuple):
    """Where a number stands in a line, and what to multiply it by."""

    start: int
    end: int
    scale: float = 1.0

    def text(self, line: str) -> str:
        return line[self.start : self.end]

    def read(self, line: str) -> float:
        start, end, scale = self
        return float(line[start:end].replace(",", "")) * scale


class CountFromZero(Field):
    """Where a count stands that is known to begin at 0."""


class RoundedCount(Field):
    """Where a count stands that is written like `2.06e+04`."""

    def grain(self, line: str) -> float:
        """Returns what it is rounded to. `2e+04` has three digits too, for `%g` drops zeros."""
        digits, _, exponent = self.text(line).lower().partition("e")
        return max(10.0 ** (int(exponent) - max(len(digits.partition(".")[2]), 2)), 1.0)


class LastOfCount(Field):
    """Where the last number of a count from 0 stands. It is read as the total, one more."""

    def read(self, line: str) -> float:
        return super().read(line) + 1


class Split(Enum):
    """The data that a metric was measured on. The value is the prefix for a bare name."""

    UNSAID = None
    TRAINING = ""
    VALIDATION = "val_"
    TEST = "test_"

    def __init__(self, prefix: str | None) -> None:
        self.evaluates = bool(prefix)


class Scope(Enum):
    """What a count of steps seems to run over. Later lines may prove otherwise."""

    WHOLE_RUN = auto()
    UNSURE = auto()
    EPOCH = auto()


class MetricConfidence(IntEnum):
    """How surely a value is a result of training."""

    NONE = 0
    # A fraction under a name that means nothing to us, such as `G_GAN`.
    MAYBE = 1
    SCORE = 2
    LOSS = 3


class CounterAt(NamedTuple):
    """Where a step or an epoch stands, with its total and the word that names it."""

    word: str
    at: Field
    total: Field | None = None
    scope: Scope = Scope.UNSURE
    # Its line counts the epoch's batches as well.
    has_inner: bool = False


class ValueAt(NamedTuple):
    """Where a named value stands."""

    name: str
    at: Field
    split: Split = Split.UNSAID
    confidence: MetricConfidence = MetricConfidence.NONE
    # The running mean in `0.51 (0.62)`.
    mean: Field | None = None
    unit: str = ""


class BarAt(NamedTuple):
    """Where the numbers of a progress bar stand."""

    done: Field
    total: Field | None
    elapsed: Field | None = None
    remaining: Field | None = None
    step_seconds: Field | None = None
    may_be_training: bool = True
    # Its label says that it trains.
    says_training: bool = False
    # Its values are means over the epoch so far.
    shows_means: bool = False
    # It is drawn beneath another.
    is_nested: bool = False
    # Its values may go on in the next line.
    may_wrap: bool = False


class TimesAt(NamedTuple):
    """Where a line's times and rates stand."""

    time_of_day: Field | None = None
    step_seconds: Field | None = None
    steps_per_second: Field | None = None
    elapsed: Field | None = None
    remaining: Field | None = None
    date: Field | None = None


class Form(Enum):
    """What kind of line it is."""

    BLANK = auto()
    # Spaces written over a bar.
    ERASURE = auto()
    RULE = auto()
    TEXT = auto()
    # Has counters or a split, for the lines that follow.
    HEADING = auto()
    VALUES = auto()
    # `| name | 0.5 |`
    PAIR_ROW = auto()
    COLUMN_NAMES = auto()
    CELLS = auto()
    FINISH = auto()
    EARLY_STOP = auto()
    # Training has ended, and the next line repeats its best step.
    RECAP = auto()


class Listing(Enum):
    """What kind of listing a line may be part of."""

    # `Arguments:`
    TITLE = auto()
    # `lr: 0.1`
    PAIR = auto()
    # `{'lr': 0.1,` or `lr=0.1, seed=1`
    DUMP = auto()
    # `Namespace(lr=0.1,` or `config: {`
    NAMED_DUMP = auto()
    # `import torch`
    STATEMENT = auto()


class ListingAt(NamedTuple):
    """Where a line has what may be settings or source code."""

    kind: Listing
    value: Field
    key: Field | None = None
    # As in `loader: fetched a shard from the cache`, which may be in a listing, but opens none.
    is_sentence: bool = False


@dataclass(frozen=True)
class Layout:
    """What all the lines of one shape say, and where their numbers stand."""

    form: Form = Form.TEXT
    epoch: CounterAt | None = None
    step: CounterAt | None = None
    values: tuple[ValueAt, ...] = ()
    split: Split = Split.UNSAID
    bar: BarAt | None = None
    # A step in a bar's text, as in `step=5010`. The bar's own count is then `step`.
    named_step: CounterAt | None = None
    rank: Field | None = None
    times: TimesAt = TimesAt()  # noqa: RUF009
    # Each way in which a table's header can be split into names.
    columns: tuple[tuple[str, ...], ...] = ()
    column_spans: tuple[tuple[int, int], ...] = ()
    # A table's row: each cell's number and total, or None for a cell that holds neither.
    cells: tuple[tuple[Field, Field | None] | None, ...] = ()
    # Totals that it announces, under `steps` or `epochs`.
    totals: tuple[tuple[str, Field], ...] = ()
    # Where text begins that was printed straight after a bar.
    glued_at: int = 0
    # Where each record begins, if several were written with no newline between them.
    records_at: tuple[int, ...] = ()
    # Where its own text begins, after any logger's prefix.
    text_start: int = 0
    listing: ListingAt | None = None
    # The result that it mentions in passing.
    remark: Layout | None = None
    # The first result of a line with a counter, if a word such as `best` kept it from being read.
    mention: Field | None = None
    # The best value so far, on a line that says so and is no step of training.
    best: Field | None = None
    # It says that there is a new best, and gives no value.
    announces_best: bool = False
    announces_save: bool = False
    # What looks like a result, and is none of its values.
    unread: Field | None = None
    # The result that it only names, as `Validation loss:` does. The next line may have the number.
    awaited: ValueAt | None = None
    # The ending that it may announce, as `Done.` may.
    last_word: LastWord | None = None
    has_dict: bool = False
    has_list: bool = False
    has_non_finite: bool = False
    may_be_notice: bool = False

    @cached_property
    def is_empty(self) -> bool:
        return self.form in (Form.BLANK, Form.ERASURE)

    @cached_property
    def may_open_listing(self) -> bool:
        return self.listing is not None and not self.listing.is_sentence

    @cached_property
    def says_nothing(self) -> bool:
        """Whether it is plain text, with nothing that a follower could use."""
        has_content = self.bar or self.values or self.totals or self.has_dict or self.may_be_notice
        is_more = self.may_open_listing or self.remark or self.best or self.records_at
        is_hint = self.unread or self.mention or self.awaited or self.has_list or self.last_word
        return self.form is Form.TEXT and not (
            has_content or is_more or is_hint or self.announces_best or self.announces_save
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(value.name for value in self.values)

    @cached_property
    def losses(self) -> tuple[Field, ...]:
        return tuple(value.at for value in self.values if value.confidence is MetricConfidence.LOSS)

    @cached_property
    def numbers(self) -> tuple[Field, ...]:
        """Where its values stand, then its step, its epoch and their totals."""
        counters = [counter for counter in (self.step, self.epoch) if counter]
        totals = (counter.total for counter in counters if counter.total)
        return (*(value.at for value in self.values), *(c.at for c in counters), *totals)

    @cached_property
    def number_texts(self) -> Callable[[str], tuple[str, ...]]:
        """A function that cuts the text of each of `numbers` out of a line."""
        return itemgetter(*(slice(at.start, at.end) for at in self.numbers))

    @cached_property
    def streak_key(self) -> str | None:
        """A key that is equal for lines that differ only in where their numbers stand.

        It is None for a line that does more than give a counter and some values.
        """
        counters = [counter for counter in (self.step, self.epoch) if counter]
        is_more = self.bar or self.rank or self.totals or self.has_dict or self.may_be_notice
        if (
            self.form is not Form.VALUES
            or is_more
            or self.listing
            or self.unread
            or self.has_list
            or self.best
            or self.announces_save
            or not (counters and self.values)
        ):
            return None
        if any(c.at.scale != 1 for c in counters) or len(set(self.names)) < len(self.values):
            return None
        counted = [(c.word, c.scope, c.has_inner, bool(c.total)) for c in counters]
        named = [(value.name, value.split, value.confidence) for value in self.values]
        scales = [at.scale for at in self.numbers]
        timed = list(map(bool, self.times))
        return sys.intern(repr((bool(self.step), counted, named, scales, timed, self.split)))


def taken(text: str, start: int, end: int) -> str:
    """Blanks out a part of the text that has been read, leaving all else where it was."""
    return text[:start] + TAKEN * (end - start) + text[end:]
