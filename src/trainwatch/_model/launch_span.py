"""A launch is one start of a job. These types record how far it came, and how it ended."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Cause(Enum):
    """Why a launch ended early. Code branches on this, and never on the message beside it."""

    # The job's own failures.
    ERROR = "error"
    DEVICE_MEMORY = "device_memory"
    HOST_MEMORY = "host_memory"
    COLLECTIVE = "collective"
    DISK_FULL = "disk_full"
    LOSS_SCALE = "loss_scale"
    # The scheduler, or a launcher that was signalled, ended the job.
    TIME_LIMIT = "time_limit"
    REQUEUED = "requeued"
    CANCELLED = "cancelled"
    # The job was asked to stop: by Ctrl-C, or by a SIGTERM that nothing explains.
    INTERRUPTED = "interrupted"
    TERMINATED = "terminated"


class Crash(NamedTuple):
    """What ended a launch, as a type and in the words of the log that reports it."""

    cause: Cause
    message: str
    # The scheduler's reason alone, such as "time limit", where the message is one of its lines.
    reason: str = ""

    @property
    def was_imposed(self) -> bool:
        """Whether it came from outside, and so is no fault of the job's."""
        return self.cause in (Cause.TIME_LIMIT, Cause.REQUEUED, Cause.CANCELLED)


class Ending(NamedTuple):
    """How a launch ended. With all its defaults, it means that no end is on record."""

    finished: bool = False
    interrupted: bool = False
    crash: Crash | None = None
    # It finished because a callback asked it to, as one that handles a signal does.
    on_request: bool = False

    @classmethod
    def by(cls, crash: Crash | None, finished: bool = False) -> Ending:
        """Returns the ending that an exception or a signal means. A request to stop is no crash."""
        if crash and crash.cause in (Cause.INTERRUPTED, Cause.TERMINATED):
            return cls(finished, interrupted=True)
        return cls(finished, crash=crash)


class LaunchSpan(NamedTuple):
    """One launch, as the timeline shows it."""

    # The first step that it is known to have trained, which may be well after its checkpoint's.
    first_step: int | None = None
    last_step: int | None = None
    # In a log these are on that log's clock. In a run they are the time of day.
    began: float | None = None
    ended: float | None = None
    ending: Ending = Ending()
    seconds: float | None = None
    # The checkpoint that it resumed from, where the writer names it.
    checkpoint_step: int | None = None
    # The step of the last loss that it kept from earlier launches, or 0 if it kept none.
    kept_step: int | None = None
