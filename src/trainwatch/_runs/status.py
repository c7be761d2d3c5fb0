"""Whether a run is running, stalled, stopped, failed or finished."""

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
    # Until then a silence may be no more than a file server's skewed clock.
    doubt_until: float = 0.0


def status_of(evidence: StatusEvidence, now: float, process_alive: bool | None) -> Status:
    silence, patience = now - evidence.timing.updated, evidence.timing.patience
    if evidence.crashed:
        return "failed"
    if evidence.finished:
        return "finished"
    if evidence.at_last_step:
        waited = process_alive is None and silence > _CLOSING_SECONDS
        if not evidence.waits_at_last_step or process_alive is False or waited:
            return "finished"
    if evidence.interrupted or process_alive is False:
        return "stopped"
    if silence > max(DAY, patience or 0):
        return "stalled" if process_alive else "stopped"
    late = patience is not None and silence > patience and now >= evidence.doubt_until
    return "stalled" if late else "running"
