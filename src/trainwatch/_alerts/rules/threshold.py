"""The user's own limits, such as `eval_loss > 2`."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator
from typing import NamedTuple

from trainwatch._alerts.rule import Case, Finding, finding
from trainwatch._alerts.watch import Streak
from trainwatch._model.series import Flags, Floats
from trainwatch._model.text import exact, number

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

    def check(self, case: Case) -> Iterator[Finding]:
        series = case.run.find(self.metric)
        if series is None:
            return
        for episode in case.watch(f"limit {self}", series, lambda: Streak(self._is_met)):
            step, value = series.point(episode.raised)
            message = f"{self}: it is {number(value)} at step {step:,}."
            found = finding(series, episode, "warning", message, "You set this limit with --alert.")
            yield found._replace(variant=str(self))
