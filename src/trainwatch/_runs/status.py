"""Decides whether a run is running, stalled, silent, stopped, failed or finished.

`status_of` makes the decision from three things: the `StatusEvidence` in the run's files, the
`Presence` of its job, and the time. `liveness.py` gathers the first, and `presence.py` the second.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from trainwatch._model.status import Status, StatusReason, Timing

DAY = 86400.0
# No silence that is shorter than this is a stall.
LEAST_PATIENCE = 300.0
# A job may load its data and model for this long before it logs anything.
START_UP_SECONDS = 1800.0
# After its last step a trainer still evaluates and saves, and then says that it has finished.
_CLOSING_SECONDS = 120.0
# Fresher data shows that a job is alive, even if its process cannot be seen.
_FRESH_SECONDS = 60.0
# A terminal's time of last output is this coarse.
_GRAIN_SECONDS = 10.0

Judgement = tuple[Status, StatusReason]


class StatusEvidence(NamedTuple):
    """What a run's files say about its status. It stays true as time passes."""

    timing: Timing
    crashed: bool = False
    interrupted: bool = False
    finished: bool = False
    pruned: bool = False
    at_last_step: bool = False
    waits_at_last_step: bool = False
    # It ended well short of its total, and not at an evaluation, as early stopping would.
    cut_short: bool = False
    # Its log shows that its process has exited, but not whether training was done.
    has_exited: bool = False
    has_final_model: bool = False
    # Its settings or its last checkpoint show that a silence is its end.
    seems_complete: bool = False
    # Its console ends with a line that would be a closing one, if nothing more came.
    has_last_word: bool = False
    may_have_stopped_early: bool = False
    # If it had ended, that would show. So a silence is a stall, and an exit is a death.
    would_show_end: bool = True
    # The user has set its patience, and so wants to hear of any longer silence.
    is_patience_given: bool = False
    # Until then a silence may be no more than a file server's skewed clock.
    doubt_until: float = 0.0


class Presence(NamedTuple):
    """What is known of a run's job. The two functions cost time, and are called only if needed."""

    # None if no process of it is known.
    alive: bool | None = None
    started: float | None = None
    # Where the patience is only an estimate: how long a job that is busy may have paused.
    longest_pause: float | None = None
    # Whether its processes use no CPU.
    is_idle: Callable[[], bool] = lambda: False
    # Whether its files are on this machine's own disk, and no process here could be its job.
    is_absent: Callable[[], bool] = lambda: False


def status_of(evidence: StatusEvidence, job: Presence, now: float) -> Judgement:
    """Returns a run's status and its reason.

    Take a run that is half done, has a patience of 5 minutes, and has recorded no end:

        silent for   process   status
        1 minute     unknown   running
        1 minute     gone      stopped
        10 minutes   alive     stalled
        10 minutes   unknown   stalled, or only "silent" if its log would not show an end
        2 days       alive     stalled
        2 days       unknown   stopped
    """
    if evidence.has_exited and not job.alive:
        job = job._replace(alive=False)
    if recorded := _by_recorded_end(evidence, job, now):
        return recorded
    if job.alive:
        return _of_living_job(evidence, job, now)
    if job.alive is False:
        return _of_ended_job(evidence, StatusReason.DIED, StatusReason.PROCESS_GONE)
    return _of_unknown_job(evidence, job, now)


def is_of_earlier_launch(updated: float, started: float) -> bool:
    """Whether a run's last data came before its present job began."""
    return updated + _GRAIN_SECONDS < started


def _by_recorded_end(evidence: StatusEvidence, job: Presence, now: float) -> Judgement | None:
    if evidence.crashed:
        return "failed", StatusReason.CRASH
    if evidence.pruned:
        return "stopped", StatusReason.PRUNED
    if evidence.finished:
        if evidence.cut_short:
            return "stopped", StatusReason.END_MARK_TOO_EARLY
        return "finished", StatusReason.END_MARK
    if evidence.at_last_step:
        waited = job.alive is None and now - evidence.timing.updated > _CLOSING_SECONDS
        if not evidence.waits_at_last_step or job.alive is False or waited:
            return "finished", StatusReason.LAST_STEP
    if evidence.interrupted:
        return "stopped", StatusReason.INTERRUPT
    if evidence.has_final_model and not job.alive:
        return "finished", StatusReason.FINAL_MODEL
    return None


def _of_living_job(evidence: StatusEvidence, job: Presence, now: float) -> Judgement:
    updated, patience = evidence.timing.updated, evidence.timing.patience
    if job.started and is_of_earlier_launch(updated, job.started):
        least = 0.0 if evidence.is_patience_given else START_UP_SECONDS
        if now - job.started <= max(patience or 0.0, least):
            return "running", StatusReason.STARTING
        return "stalled", StatusReason.SILENT_PROCESS
    silence = now - updated
    if silence <= (patience or DAY) or now < evidence.doubt_until:
        return _running(evidence, silence)
    if evidence.has_final_model:  # Its script has gone on to other work.
        return "finished", StatusReason.FINAL_MODEL
    if job.longest_pause is None or silence > job.longest_pause:
        return "stalled", StatusReason.SILENT_PROCESS
    if job.is_idle():
        return "stalled", StatusReason.IDLE_PROCESS
    return "running", StatusReason.MAY_BE_PAUSED


def _of_ended_job(evidence: StatusEvidence, died: StatusReason, unsure: StatusReason) -> Judgement:
    if evidence.seems_complete:
        return "finished", StatusReason.PLAN_COMPLETE
    if evidence.has_last_word:
        return "finished", StatusReason.LAST_WORD
    if evidence.would_show_end:
        return "stopped", died
    return "stopped", StatusReason.EARLY_STOP if evidence.may_have_stopped_early else unsure


def _of_unknown_job(evidence: StatusEvidence, job: Presence, now: float) -> Judgement:
    """Judges a run whose job may be on another machine. Only a day's silence ends it."""
    silence, patience = now - evidence.timing.updated, evidence.timing.patience
    if silence > max(DAY, patience or 0):
        return _of_ended_job(evidence, StatusReason.ABANDONED, StatusReason.LONG_SILENCE)
    if now < evidence.doubt_until:
        return _running(evidence, silence)
    is_absent = silence > _FRESH_SECONDS and job.is_absent()
    is_late = silence > (patience or (LEAST_PATIENCE if is_absent else DAY))
    is_quiet = is_late or is_absent or (patience is None and silence > LEAST_PATIENCE)
    if is_quiet and evidence.seems_complete:
        return "finished", StatusReason.PLAN_COMPLETE
    if is_late and evidence.has_last_word:
        return "finished", StatusReason.LAST_WORD
    if is_late and (evidence.would_show_end or evidence.is_patience_given):
        reason = StatusReason.MISSING_PROCESS if is_absent else StatusReason.MISSING_END_MARK
        return "stalled", reason
    if is_absent and patience and not is_late:  # Its files may be copied here as it runs.
        return "running", StatusReason.NO_PROCESS
    if not (is_late or is_absent):
        return _running(evidence, silence)
    if evidence.may_have_stopped_early:
        return "silent", StatusReason.EARLY_STOP
    return "silent", StatusReason.NO_PROCESS if is_absent else StatusReason.SILENCE


def _running(evidence: StatusEvidence, silence: float) -> Judgement:
    is_unjudged = evidence.timing.patience is None and silence > LEAST_PATIENCE
    return "running", StatusReason.UNKNOWN_PACE if is_unjudged else StatusReason.RECENT_DATA
