"""Defines a run's status, the evidence that decided it, and its timing."""

from __future__ import annotations

from enum import Enum
from typing import Literal, NamedTuple

Status = Literal["queued", "running", "stalled", "silent", "stopped", "failed", "finished"]


class StatusReason(Enum):
    """The evidence that decided a run's status."""

    # It is running, though after the first of these nothing shows that it is well.
    RECENT_DATA = "recent_data"
    STARTING = "starting"
    UNKNOWN_PACE = "unknown_pace"
    MAY_BE_PAUSED = "may_be_paused"
    # Its end is on record.
    CRASH = "crash"
    END_MARK = "end_mark"
    END_MARK_TOO_EARLY = "end_mark_too_early"
    LAST_STEP = "last_step"
    INTERRUPT = "interrupt"
    PRUNED = "pruned"
    FINAL_MODEL = "final_model"
    SCHEDULER = "scheduler"
    # It is over or silent, and may well have finished.
    PLAN_COMPLETE = "plan_complete"
    LAST_WORD = "last_word"
    EARLY_STOP = "early_stop"
    PROCESS_GONE = "process_gone"
    NO_PROCESS = "no_process"
    LONG_SILENCE = "long_silence"
    SILENCE = "silence"
    STREAM_ENDED = "stream_ended"
    # It has stalled.
    SILENT_PROCESS = "silent_process"
    IDLE_PROCESS = "idle_process"
    MISSING_END_MARK = "missing_end_mark"
    MISSING_PROCESS = "missing_process"
    # It is over, with work left and no end on record.
    DIED = "died"
    ABANDONED = "abandoned"


class Timing(NamedTuple):
    """When a run last had news, how fast it goes, and when it is expected to end."""

    updated: float = 0.0
    steps_per_second: float | None = None
    ends: float | None = None
    # The longest silence that is still normal, where the run's rhythm is known.
    patience: float | None = None
    checkpoints_only: bool = False
    # The label of the log that had the last news.
    freshest: str = ""
    # `updated` is only when the data reached us. It may have been written long before.
    is_undated: bool = False
