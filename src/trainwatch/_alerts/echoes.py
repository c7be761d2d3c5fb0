"""One trouble, told once, though it shows in several metrics."""

from __future__ import annotations

from collections.abc import Iterable

from trainwatch._alerts.rule import Finding
from trainwatch._model.run import SEVERITIES, Run


def without_echoes(run: Run, signs: Iterable[Finding]) -> list[Finding]:
    """The first sign speaks for the others.

    A warning has been sent by the time a later sign comes, so only `info` gives way to that.
    """
    kept: list[Finding] = []
    for sign in sorted(signs, key=lambda sign: (sign.severity == "info", sign.raised_step)):
        if not any(_speaks_for(run, first, sign) for first in kept):
            kept.append(sign)
    return kept


def _speaks_for(run: Run, first: Finding, sign: Finding) -> bool:
    if SEVERITIES.index(first.severity) < SEVERITIES.index(sign.severity):
        return False
    if first.metric == sign.metric and first.step == sign.step:
        return True
    if sign.severity == "info":
        together = first.step <= sign.through and sign.step <= first.through
        return together and (first.active or not sign.active)
    if first.metric == sign.metric:
        return sign.through <= first.through
    # A mere warning may be about something else, unless they began together or are both held out.
    held_out = all(run.is_evaluation(found.metric or "") for found in (first, sign))
    related = first.severity == "critical" or held_out or sign.step <= first.raised_step
    return related and (first.active or sign.through <= first.through)
