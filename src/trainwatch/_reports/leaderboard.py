"""Runs in a table, ranked by one metric."""

from __future__ import annotations

from collections.abc import Sequence

from trainwatch._analysis.compare import Standing
from trainwatch._model.run import Run
from trainwatch._reports.phrases import SEVERITY_MARKS, STATUS_MARKS, progress_text
from trainwatch._text.formatting import duration, number
from trainwatch._text.spans import Heading, Span

HEADINGS = (
    Heading("run", elastic=True),
    Heading("status"),
    Heading("step", right=True, optional=2),
    Heading("done", right=True),
    Heading("last", right=True),
    Heading("best", right=True),
    Heading("at", right=True, optional=3),
    Heading("ETA", right=True, optional=1),
    Heading("alerts", elastic=True),
)


def alerts_cell(run: Run) -> Span:
    worst = run.worst_alert
    if worst is None:
        return "", ""
    more = len(run.active_alerts) - 1
    return f"{SEVERITY_MARKS[worst.severity]} {worst.rule}" + (
        f" +{more}" if more else ""
    ), worst.severity


def cells(standing: Standing, name: str, now: float) -> Sequence[Span]:
    run, last, best = standing
    eta = run.eta(now)
    return (
        (name, ""),
        (f"{STATUS_MARKS[run.status]} {run.status}", run.status),
        ("" if run.step is None else f"{run.step:,}", ""),
        (progress_text(run), ""),
        (number(last.value if last else None), ""),
        (number(best.value if best else None), "bold"),
        (f"{best.step:,}" if best else "", "dim"),
        (duration(eta) if eta is not None and eta < 1e9 else "", ""),
        alerts_cell(run),
    )
