"""The user's own limits, such as `eval_loss > 2`."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trainwatch._alerts.detector import Detector, Episode, Findings, Window
from trainwatch._alerts.rule import Finding, Rule, RuleContext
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


# An episode ends once the metric has stayed clear for an eighth of its records, or so many.
_LULL_SHARE, _LONGEST_LULL = 8, 32


class _Crossing(Detector):
    """A metric that hovers about its limit is one episode, and NaN is no recovery."""

    lookback = _LONGEST_LULL + 1

    def __init__(self, threshold: Threshold) -> None:
        super().__init__()
        self._is_met = threshold.is_met

    def examine(self, window: Window) -> Findings:
        met, places = self._is_met(window.values), np.arange(len(window.values))
        unsettled = np.maximum.accumulate(np.where(met | np.isnan(window.values), places, -1))
        over = places - unsettled >= np.clip(window.positions // _LULL_SHARE, 1, _LONGEST_LULL)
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
        metric, comparison, limit, *_ = found.groups()
        return cls(metric, comparison, float(limit))

    def __str__(self) -> str:
        return f"{self.metric} {self.comparison} {exact(self.limit)}"

    def is_met(self, values: Floats) -> Flags:
        met: Flags = _COMPARISONS[self.comparison](values, self.limit)
        return met

    def rule(self) -> Rule:
        return Rule(NAME, self._check, title="Your rule")

    def _check(self, context: RuleContext) -> Iterator[Finding]:
        series = context.run.find(self.metric)
        if series is None:
            return
        for seen in context.sightings(series, _Crossing, self):
            message = "{limit}: it was {value} at step {raised}"
            active = seen.episode.active and self._holds(series)
            if active and seen.raised.step != series.last.step:
                message = "{limit}: it is {now} at step {last:,}, and first met it at step {raised}"
            elif active:
                message = "{limit}: it is {now} at step {raised}"
            words = {"limit": self, "now": number(series.last.value), "last": series.last.step}
            advice = "You set this limit with --alert."
            found = seen.told(
                "warning", f"{message}.", advice, value=number(seen.raised.value), **words
            )
            yield found._replace(variant=str(self), active=active)

    def _holds(self, series: Series) -> bool:
        """By its latest value that is a number."""
        recent = series.values[-_LONGEST_LULL:]
        telling = recent[self.is_met(recent) | ~np.isnan(recent)]
        return bool(self.is_met(telling[-1:]).all())
