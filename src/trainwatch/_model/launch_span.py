"""One launch of a job, from its first step to how it ended."""

from __future__ import annotations

import re
from typing import NamedTuple

_BY_SCHEDULER = re.compile(r"CANCELLED|death signal")


class Ending(NamedTuple):
    finished: bool = False
    interrupted: bool = False
    crash: str | None = None
    # It finished because a callback asked it to, as one that handles a signal does.
    on_request: bool = False

    @property
    def was_imposed(self) -> bool:
        """As by a time limit, which is no fault of the job's."""
        return bool(self.crash and _BY_SCHEDULER.search(self.crash))


class LaunchSpan(NamedTuple):
    # The first that it is known to have trained, which may be well after its checkpoint's.
    first_step: int | None = None
    last_step: int | None = None
    # In a log, on that log's clock. In a run, the time of day.
    began: float | None = None
    ended: float | None = None
    ending: Ending = Ending()
    seconds: float | None = None
    # Where the writer names it.
    checkpoint_step: int | None = None
    # The last loss that it kept of the launches before it, or 0. Later launches may replace that.
    kept_step: int | None = None
