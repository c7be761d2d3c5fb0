"""This module draws the verdict on a run, which the Overview and the Alerts view both show."""

from __future__ import annotations

from trainwatch._analysis.verdict import verdict_of
from trainwatch._model.run import Run
from trainwatch._reports.phrases import SEVERITY_MARKS
from trainwatch._text.spans import Line, wrap


def verdict_lines(run: Run, width: int) -> list[Line]:
    """Wraps the verdict, led by a tick if all is well, or by the mark of its severity."""
    severity, text, is_well = verdict_of(run)
    if severity is None:
        return wrap(text, width, "", (" ✓ ", "good bold") if is_well else (" ● ", "dim"))
    lead = (f" {SEVERITY_MARKS[severity]} ", f"{severity} bold")
    return wrap(text, width, "" if severity == "info" else severity, lead)
