"""The user's own limits, such as `eval_loss > 2`."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from trainwatch._alerts.detector import Detector, Episode, Findings, Window
from trainwatch._alerts.rule import Finding, Rule, RuleContext, finding
from trainwatch._model.series import Flags, Floats, Series
from trainwatch._text.formatting import exact, number

NAME = "threshold"
_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}
_FORM = re.compile(
    r"\s*([^<>=!]*[^<>=!\s])\s*(>=|<=|==|!=|>|<)\s*([-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)\s*"
)


_LONGEST_LULL = 32


class _Crossing(Detector):
    """A metric that hovers about its limit is one episode, and NaN is no recovery."""

    lookback = _LONGEST_LULL + 1

    def __init__(self, is_met: Callable[[Floats], Flags]) -> None:
        super().__init__()
        self._is_met = is_met

    def examine(self, window: Window) -> Findings:
        met, places = self._is_met(window.values), np.arange(len(window.values))
        unsettled = np.maximum.accumulate(np.where(met | np.isnan(window.values), places, -1))
        over = places - unsettled >= np.clip(window.positions // 8, 1, _LONGEST_LULL)
        return Findings(
            met,
            lambda at: Episode(window.offset + at, window.offset + at),
            lambda _, part: over[part],
        )


class Threshold(NamedTuple):
    metric: str
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> Threshold:
        if not (found := _FORM.fullmatch(text)):
            raise ValueError(f"{text!r} is not a metric, one of > >= < <= == != and a number")
        return cls(found[1], found[2], float(found[3]))

    def __str__(self) -> str:
        return f"{self.metric} {self.comparison} {exact(self.limit)}"

    def _is_met(self, values: Floats) -> Flags:
        met: Flags = _COMPARISONS[self.comparison](values, self.limit)
        return met

    def rule(self) -> Rule:
        return Rule(NAME, self._check, title="Your rule")

    def _check(self, context: RuleContext) -> Iterator[Finding]:
        series = context.run.find(self.metric)
        if series is None:
            return
        for episode in context.episodes(f"limit {self}", series, lambda: _Crossing(self._is_met)):
            step, value = series.point(episode.raised)
            message = f"{self}: it is {number(value)} at step {step:,}."
            found = finding(series, episode, "warning", message, "You set this limit with --alert.")
            yield found._replace(variant=str(self), active=found.active and self._holds(series))

    def _holds(self, series: Series) -> bool:
        """By its latest value that is a number."""
        recent = series.values[-_LONGEST_LULL:]
        telling = recent[self._is_met(recent) | ~np.isnan(recent)]
        return bool(self._is_met(telling[-1:]).all())
