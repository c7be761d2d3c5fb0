"""Alerts that the user has put aside. They stay on record, and still deny a run its tick."""

from __future__ import annotations

import dataclasses

from trainwatch._model.run import Alert, Run, Snapshot


def alert_id(alert: Alert) -> str:
    """One that grows graver is news again."""
    return "|".join(map(str, (*alert.episode, alert.severity)))


class Dismissals:
    def __init__(self) -> None:
        self.by_run: dict[str, set[str]] = {}
        self._shown: dict[Run, Run] = {}

    def toggle(self, run: Run, alert: Alert) -> None:
        self.by_run[run.key] = (run.entry_in(self.by_run) or set()) ^ {alert_id(alert)}
        self._shown = {}

    def applied(self, snapshot: Snapshot) -> Snapshot:
        affected = (
            [run for run in snapshot.runs if run.entry_in(self.by_run)] if self.by_run else []
        )
        self._shown = {run: self._shown.get(run) or self._quieted(run) for run in affected}
        runs = tuple(self._shown.get(run, run) for run in snapshot.runs)
        return snapshot._replace(runs=runs) if affected else snapshot

    def _quieted(self, run: Run) -> Run:
        ids = run.entry_in(self.by_run) or set()
        alerts = tuple(alert._replace(dismissed=alert_id(alert) in ids) for alert in run.alerts)
        aside = (
            alert
            for alert in alerts
            if alert.dismissed and alert.active and alert.is_warning_or_worse
        )
        return dataclasses.replace(run, alerts=alerts, muted_alerts=(*run.muted_alerts, *aside))
