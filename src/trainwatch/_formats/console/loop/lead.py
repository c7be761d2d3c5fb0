"""Which kind of entry sets a log's steps. All others are placed beside those."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from trainwatch._formats.console.grammar.layout import MetricConfidence
from trainwatch._formats.console.loop.entry import Entry
from trainwatch._formats.rereading import Hints
from trainwatch._model import metrics

# One line of a better kind may be a closing remark.
_SIGHTINGS_TO_LEAD = 2
_FAR_DENSER = 2


class LineKind(IntEnum):
    """Each leads in preference to those before it."""

    EVALUATED_EPOCHS = auto()
    EVALUATED_STEPS = auto()
    EPOCH_WITH_UNKNOWN_METRIC = auto()
    STEP_WITH_UNKNOWN_METRIC = auto()
    UNCOUNTED = auto()
    EPOCHS = auto()
    BAR = auto()
    STEPS = auto()


_WITH_STEPS = (
    LineKind.EVALUATED_STEPS,
    LineKind.STEP_WITH_UNKNOWN_METRIC,
    LineKind.BAR,
    LineKind.STEPS,
)


class Stream(NamedTuple):
    kind: LineKind
    # What its entries call their step.
    word: str = ""
    has_inner: bool = False

    @property
    def counts_steps(self) -> bool:
        return self.kind in _WITH_STEPS


@dataclass
class LoopHints(Hints):
    """What a reading found out late. It outlives that reading, for the next to start with."""

    lead: Stream | None = None
    lead_confidence: MetricConfidence = MetricConfidence.NONE
    lead_sightings: int = 0
    deposed: frozenset[Stream] = frozenset()
    has_epochs: bool = False
    # The first epoch's number, if each is named only after its results.
    first_named_after: float | None = None
    several_each_epoch: bool = False
    steps_restart: bool | None = None
    bar_shows_means: bool = False
    # One of the user's patterns reads the training lines; and those that took too long.
    pattern_reads_training: bool = False
    runaway_patterns: frozenset[str] = frozenset()


class StepSource:
    def __init__(self, hints: LoopHints) -> None:
        self._hints = hints
        self._sightings: Counter[Stream] = Counter()

    @property
    def sightings(self) -> int:
        return self._sightings[self._hints.lead] if self._hints.lead else 0

    def count_more(self, sightings: int) -> None:
        """Counts lines of the leading kind that were read in bulk."""
        assert self._hints.lead is not None
        self._sightings[self._hints.lead] += sightings

    def observe(self, entry: Entry) -> bool:
        hints, stream = self._hints, _stream_of(entry)
        if stream is None or stream in hints.deposed:
            return False
        self._sightings[stream] += 1
        if stream == hints.lead:
            return True
        lead, seen = hints.lead, self._sightings[stream]
        enough = _FAR_DENSER * (max(hints.lead_sightings, self.sightings) + 1)
        is_shown = seen >= min(_SIGHTINGS_TO_LEAD, self.sightings)
        if lead is None or (stream.kind > lead.kind and is_shown):
            hints.several_each_epoch = False
        elif seen > enough and self._may_outnumber(entry, stream):
            hints.deposed |= {lead}
        else:
            return False
        hints.learn(
            lead=stream, lead_confidence=entry.confidence, lead_sightings=seen, steps_restart=None
        )
        return False

    def _may_outnumber(self, entry: Entry, stream: Stream) -> bool:
        """A bar is drawn by the clock, so its count says nothing."""
        is_as_sure = (
            entry.confidence is MetricConfidence.LOSS
            or self._hints.lead_confidence is not MetricConfidence.LOSS
        )
        return (
            is_as_sure and stream.kind >= LineKind.EPOCH_WITH_UNKNOWN_METRIC and not entry.is_drawn
        )


def _stream_of(entry: Entry) -> Stream | None:
    step, epoch = entry.step, entry.epoch
    if entry.confidence >= MetricConfidence.SCORE:
        if step:
            return Stream(
                LineKind.BAR if step.is_bar else LineKind.STEPS, step.word, step.has_inner
            )
        return Stream(LineKind.EPOCHS if epoch else LineKind.UNCOUNTED)
    if entry.evaluated_confidence >= MetricConfidence.SCORE:
        # A total on an evaluation's line is that of its batches.
        if step and not step.total:
            return Stream(LineKind.EVALUATED_STEPS, step.word)
        return Stream(LineKind.EVALUATED_EPOCHS) if epoch and not step else None
    if entry.confidence is MetricConfidence.MAYBE and step:
        has_rate = any(metrics.kind(name) == metrics.Kind.LEARNING_RATE for name in entry.trained)
        return Stream(LineKind.STEP_WITH_UNKNOWN_METRIC, step.word) if epoch or has_rate else None
    return (
        Stream(LineKind.EPOCH_WITH_UNKNOWN_METRIC)
        if entry.confidence is MetricConfidence.MAYBE and epoch
        else None
    )
