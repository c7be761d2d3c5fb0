"""Lays the user's corrections over what the grammar has found in a console line."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from trainwatch._formats.console.grammar import words
from trainwatch._formats.console.grammar.layout import (
    CounterAt,
    Form,
    Layout,
    MetricConfidence,
    Split,
    ValueAt,
)
from trainwatch._formats.console.loop.counters import LoopHints
from trainwatch._model.corrections import Corrections
from trainwatch._model.problem import Problem, ProblemKind
from trainwatch._model.roles import EVALUATION_ROLES

if TYPE_CHECKING:
    from trainwatch._formats.console.patterns import Match


class Corrector:
    """Follows one console.

    A metric that has been given a role is a result, whatever it is called. A line that a pattern
    matches is read by that pattern alone. Once a pattern has read a counter together with a
    training metric, it is taken to describe the training lines, and other lines add only their
    evaluations. Where no pattern does that, the grammar reads the rest as usual.
    """

    def __init__(self, corrections: Corrections, hints: LoopHints) -> None:
        self.hints = hints
        self.matched: frozenset[str] = frozenset()
        self._roles = {metric: role for role, metric in corrections.roles}
        self._results = corrections.results
        self._patterns = None
        if texts := [text for text in corrections.patterns if text not in hints.runaway_patterns]:
            # Importing `regex` takes 20 ms, and few runs have a pattern.
            from trainwatch._formats.console.patterns import Patterns

            self._patterns = Patterns(texts)

    def correct(self, line: str, layout: Layout) -> Layout:
        if layout.is_empty:
            return layout
        if found := self._match(line):
            self.matched |= {found.pattern}
            return self._by_pattern(found, layout)
        values = tuple(map(self._with_role, layout.values))
        if self.hints.pattern_reads_training:
            return _evaluations_alone(dataclasses.replace(layout, values=values))
        return layout if values == layout.values else dataclasses.replace(layout, values=values)

    def problems(self) -> list[Problem]:
        return [
            Problem(
                "",
                f"--pattern {text!r} takes too long on this log, so it was read without it",
                ProblemKind.UNMET_CORRECTION,
                hint="avoid a repeat inside a repeat, such as (a+)+, and a leading .*",
            )
            for text in sorted(self.hints.runaway_patterns)
        ]

    def _match(self, line: str) -> Match | None:
        if self._patterns is None:
            return None
        from trainwatch._formats.console.patterns import RunawayError

        try:
            return self._patterns.match(line)
        except RunawayError as error:
            self.hints.runaway_patterns |= {error.pattern}
            self.hints.pattern_reads_training = False
            self.hints.read_again()

    def _by_pattern(self, found: Match, layout: Layout) -> Layout:
        numbers = dict(found.numbers)
        counters = {
            word: CounterAt(word, numbers.pop(word), numbers.get(f"{word}s"))
            for word in ("step", "epoch")
            if word in numbers
        }
        values = tuple(
            self._with_role(ValueAt(name, at, words.own_split(name), _given_confidence(name)))
            for name, at in numbers.items()
            if name not in ("steps", "epochs")
        )
        if counters and not all(value.split.evaluates for value in values):
            self.hints.learn(pattern_reads_training=True)
        return Layout(
            Form.VALUES,
            epoch=counters.get("epoch"),
            step=counters.get("step"),
            values=values,
            rank=layout.rank if layout.rank not in found.numbers.values() else None,
            times=layout.times,
            has_non_finite=layout.has_non_finite,
        )

    def _with_role(self, value: ValueAt) -> ValueAt:
        if value.name not in self._results:
            return value
        role = self._roles[value.name]
        is_loss = role in ("loss", "eval_loss")
        return value._replace(
            split=Split.VALIDATION if role in EVALUATION_ROLES else value.split,
            confidence=MetricConfidence.LOSS if is_loss else MetricConfidence.SCORE,
        )


def _given_confidence(name: str) -> MetricConfidence:
    return max(words.confidence_of(name), MetricConfidence.SCORE)


def _evaluations_alone(layout: Layout) -> Layout:
    """Returns the layout of a line without its training values."""
    kept = tuple(v for v in layout.values if v.split.evaluates or layout.split.evaluates)
    if layout.form is Form.CELLS or (layout.values and not kept):
        return Layout(bar=layout.bar, may_be_notice=layout.may_be_notice)
    return dataclasses.replace(layout, values=kept, has_dict=False)
