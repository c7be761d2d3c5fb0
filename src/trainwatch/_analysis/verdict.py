"""A run's health in one line."""

from __future__ import annotations

from typing import NamedTuple

from trainwatch._model.run import Run, Severity
from trainwatch._model.series import Series
from trainwatch._text.formatting import number, percent, plural


class Verdict(NamedTuple):
    severity: Severity | None
    text: str
    # There are curves to judge, and nothing is wrong with them or the job.
    is_well: bool = False


def verdict_of(run: Run) -> Verdict:
    if alert := run.worst_alert:
        others = len(run.active_alerts) - 1
        more = f" (+{others} more)" if others else ""
        return Verdict(alert.severity, f"{alert.title}: {alert.message}{more}")
    if not run.series:
        return Verdict(
            None, "No metrics have been read yet." if not run.ended else "No metrics were logged."
        )
    past = sum(alert.loud for alert in run.alerts)
    opening = f"No active alert ({plural(past, 'earlier warning')})" if past else "No trouble found"
    if is_dead := run.status in ("failed", "stalled"):  # its rule is muted
        opening = f"The run has {run.status}"
    loss = run.get(run.roles.loss)
    watched = run.find("reward") if run.roles.reinforcement else loss
    trend = _trend(watched) if watched else ""
    return Verdict(None, f"{opening}: {trend}." if trend else f"{opening}.", not is_dead)


def _trend(series: Series) -> str:
    count = min(max(len(series) // 20, min(len(series) // 6, 3), 1), 100)
    if len(series) < 2:
        return ""
    first, last = (
        sum(part.tolist()) / count for part in (series.values[:count], series.values[-count:])
    )
    if not abs(first) + abs(last) < float("inf"):
        return ""
    change = f" {percent(abs(last - first) / first)}" if first > 0 and 0 <= last < 2 * first else ""
    if first == last:
        return f"{series.name} is level at {number(last, 3)}"
    verb = "fell" if last < first else "rose"
    return f"{series.name} {verb}{change}, from about {number(first, 3)} to {number(last, 3)}"
