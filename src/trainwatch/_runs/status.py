"""Whether a run is running, stalled, silent, stopped, failed or finished."""

from __future__ import annotations

from typing import NamedTuple

from trainwatch._model.run import Status, Timing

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


def status_of(evidence: StatusEvidence, now: float, process_alive: bool | None) -> Status:
    silence, patience = now - evidence.timing.updated, evidence.timing.patience
    if evidence.crashed:
        return "failed"
    if evidence.finished:
        return "stopped" if evidence.cut_short else "finished"
    if evidence.at_last_step:
        waited = process_alive is None and silence > _CLOSING_SECONDS
        if not evidence.waits_at_last_step or process_alive is False or waited:
            return "finished"
    if evidence.interrupted:
        return "stopped"
    is_gone = process_alive is False or (silence > max(DAY, patience or 0) and not process_alive)
    is_late = silence > (patience or DAY) and now >= evidence.doubt_until
    if is_gone or (is_late and evidence.seems_complete and not process_alive):
        return "finished" if evidence.seems_complete else "stopped"
    if is_late:
        return "stalled" if process_alive or evidence.would_show_end else "silent"
    return "running"
