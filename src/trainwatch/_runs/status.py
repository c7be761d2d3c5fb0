"""Whether a run is running, stalled, silent, stopped, failed or finished."""

from __future__ import annotations

from typing import NamedTuple

from trainwatch._model.run import Status, StatusReason, Timing

DAY = 86400.0
# After its last step a trainer still evaluates and saves, and then says that it has finished.
_CLOSING_SECONDS = 120.0


class StatusEvidence(NamedTuple):
    """What a run's files say, which stays true as time passes."""

    timing: Timing
    crashed: bool = False
    interrupted: bool = False
    finished: bool = False
    at_last_step: bool = False
    waits_at_last_step: bool = False
    # It ended well short of its total, and not at an evaluation, as early stopping would.
    cut_short: bool = False
    # Its settings or its last checkpoint show that a silence is its end.
    seems_complete: bool = False
    # If it had ended, that would show. So a silence is a stall.
    would_show_end: bool = True
    # Until then a silence may be no more than a file server's skewed clock.
    doubt_until: float = 0.0


def status_of(
    evidence: StatusEvidence, now: float, process_alive: bool | None
) -> tuple[Status, StatusReason]:
    """Returns a run's status and its reason. `process_alive` is None if no process is known."""
    silence, patience = now - evidence.timing.updated, evidence.timing.patience
    if evidence.crashed:
        return "failed", StatusReason.CRASH
    if evidence.finished:
        if evidence.cut_short:
            return "stopped", StatusReason.END_MARK_TOO_EARLY
        return "finished", StatusReason.END_MARK
    if evidence.at_last_step:
        waited = process_alive is None and silence > _CLOSING_SECONDS
        if not evidence.waits_at_last_step or process_alive is False or waited:
            return "finished", StatusReason.LAST_STEP
    if evidence.interrupted:
        return "stopped", StatusReason.INTERRUPT
    is_abandoned = silence > max(DAY, patience or 0) and not process_alive
    is_late = silence > (patience or DAY) and now >= evidence.doubt_until
    is_over = process_alive is False or is_abandoned or (is_late and not process_alive)
    if is_over and evidence.seems_complete:
        return "finished", StatusReason.PLAN_COMPLETE
    if process_alive is False:
        return "stopped", StatusReason.PROCESS_GONE
    if is_abandoned:
        return "stopped", StatusReason.LONG_SILENCE
    if not is_late:
        return "running", StatusReason.RECENT_DATA
    if process_alive:
        return "stalled", StatusReason.SILENT_PROCESS
    if evidence.would_show_end:
        return "stalled", StatusReason.MISSING_END_MARK
    return "silent", StatusReason.SILENCE
