"""The rule for the limits that the user sets, such as `--alert 'eval_loss > 2'`."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trainwatch._alerts.detectors import Detector, Episode, Scan, Window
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
_LONGEST_RECOVERY = 32


class Threshold(NamedTuple):
    """A condition on one metric. Each threshold becomes a rule of its own, with the same name."""

    metric: str
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> Threshold:
        """Raises ValueError, with a message for the user, if the text is not a condition."""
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
        for found in context.episodes(series, _ThresholdDetector, self):
            active = found.episode.active and self._is_met_now(series)
            if not active:
                message = "{limit}: it was {value} at step {raised}."
            elif found.raised.step == series.last.step:
                message = "{limit}: it is {now} at step {raised}."
            else:
                message = (
                    "{limit}: it is {now} at step {last:,}, and first met it at step {raised}."
                )
            finding = found.to_finding(
                "warning",
                message,
                "You set this limit with --alert.",
                limit=self,
                value=number(found.raised.value),
                now=number(series.last.value),
                last=series.last.step,
            )
            yield finding._replace(variant=str(self), active=active)

    def _is_met_now(self, series: Series) -> bool:
        """Goes by the latest value that is a number, since a NaN is no recovery."""
        recent = series.values[-_LONGEST_RECOVERY:]
        deciding = recent[self.is_met(recent) | ~np.isnan(recent)]
        return len(deciding) == 0 or bool(self.is_met(deciding)[-1])


class _ThresholdDetector(Detector):
    """Makes one episode of a metric that hovers around its limit.

    The episode ends once the metric has stayed clear for an eighth of its records so far, and at
    most 32. So around record 80, crossings that are fewer than 10 records apart are one episode.
    """

    lookback = _LONGEST_RECOVERY + 1

    def __init__(self, threshold: Threshold) -> None:
        super().__init__()
        self._threshold = threshold

    def examine(self, window: Window) -> Scan:
        is_met = self._threshold.is_met(window.values)
        indexes = np.arange(len(is_met))
        is_clear = ~is_met & ~np.isnan(window.values)
        clear_for = indexes - np.maximum.accumulate(np.where(is_clear, -1, indexes))
        is_over = clear_for >= np.clip(window.positions // 8, 1, _LONGEST_RECOVERY)

        def episode_at(index: int) -> Episode:
            return Episode(window.offset + index, window.offset + index)

        return Scan(is_met, episode_at, lambda _, part: is_over[part])
