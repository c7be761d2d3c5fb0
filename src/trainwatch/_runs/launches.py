"""Which logs a later launch has superseded, and from which step."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainwatch._model.curves import Numbering
from trainwatch._model.inference import Inference, Topic
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log
from trainwatch._model.series import END_OF_STEPS, NO_STEP
from trainwatch._runs.matching.values import compare

# The logs of one launch stop being written within this long of each other.
TOGETHER_SECONDS = 60.0


class LogSlice(NamedTuple):
    """A log, whose points count up to `cut`."""

    log: Log
    cut: int
    # False if a later launch has begun, so that this one's ending and progress are history.
    current: bool
    # Which launch that is, and why it is a later one.
    reason: Inference | None = None


def stem_of(log: Log) -> tuple[str, str]:
    """Is the same for `job.out` and `job.err`, and for `stdout.log` and `stderr.log`."""
    folder, name = os.path.split(log.provenance.path)
    return folder, re.sub("out(put)?|err(or)?", "", os.path.splitext(name)[0])


def cut_superseded_logs(logs: Sequence[Log]) -> list[LogSlice]:
    """Returns how much of each log counts: the most exact log first, and of equals the newest."""
    if len(logs) == 1:
        return [LogSlice(logs[0], END_OF_STEPS, current=True)]
    launches = _Launches(logs)
    parts = []
    for log in logs:
        later, why = launches.earliest_after(log) or (None, "")
        cut, reason = END_OF_STEPS, None
        if later:
            cut = _first_step_of(later)
            reason = Inference(Topic.LAUNCH, _conclusion(later, cut), why, path=log.provenance.path)
        if (log.loss and cut <= log.loss.first.step) or _is_totals(log, logs):
            cut = NO_STEP
        parts.append(LogSlice(log, cut, later is None, reason))
    return sorted(parts, key=lambda part: (-part.log.traits.precedence, -part.log.written))


class _Launches:
    """The logs of a run that may supersede others, as arrays, since there may be a thousand."""

    def __init__(self, logs: Sequence[Log]) -> None:
        trained = [log for log in logs if log.launch.has_trained and not log.evaluation_only]
        # Beside the trainer's own, any other log is a copy or another program's.
        has_own = any(log.traits.counts_training for log in logs)
        own = (n for n in trained if n.traits.counts_training or (n.series and not has_own))
        self._logs = sorted((log for log in own if not log.positional), key=_first_step_of)
        self._written = np.array([log.written for log in self._logs])
        self._began = np.array([_began(log) or -np.inf for log in self._logs])
        self._first_steps = np.array([_first_step_of(log) for log in self._logs])

    def earliest_after(self, old: Log) -> tuple[Log, str] | None:
        """Returns the later launch that supersedes the most of a log, with the evidence."""
        may_follow = (self._first_steps <= old.curves.last_step) | (self._began > old.written)
        for index in np.flatnonzero(may_follow & (self._written > old.written)).tolist():
            if why := _why_follows(self._logs[index], old):
                return self._logs[index], why
        return None


def _conclusion(later: Log, cut: int) -> str:
    since = f" from step {cut:,}" if NO_STEP < cut < END_OF_STEPS else ""
    return f"The launch in {later.file_name} takes over from it{since}"


def newest_first(parts: list[LogSlice]) -> list[LogSlice]:
    return sorted(parts, key=lambda part: (part.log.traits.is_console, -part.log.written))


def leading_parts(current: list[LogSlice]) -> list[LogSlice]:
    """The logs whose progress is the run's. Another program's bar may count anything."""
    placed = [part for part in current if not part.log.positional]
    if all(part.log.step is None for part in placed):
        placed = current
    sure = [part for part in placed if part.log.series or part.log.traits.counts_training]
    return placed if not sure or any(part.log.traits.counts_training for part in sure) else sure


def is_last_word(part: LogSlice, current: list[LogSlice]) -> bool:
    """False if another log shows that training went on after this one ended."""
    log = part.log
    later = [o.log for o in current if o.log.written > log.written and o.log.launch.has_trained]
    if log.step is None or log.positional:
        return not any(other.written > log.written + TOGETHER_SECONDS for other in later)
    return not any((other.step or 0) > log.step + 1 and not other.positional for other in later)


def _is_totals(log: Log, logs: Sequence[Log]) -> bool:
    """Results, and an evaluation after training, may get a log of their own. They are no curve."""
    if log.traits.holds_results:
        return any(other.series and not other.traits.holds_results for other in logs)
    if not log.traits.announces_end or not log.evaluation_only or log.ending.finished:
        return False
    ends = (other.launch.last_wall_time for other in logs if other.ending.finished)
    return any(end is not None and end <= (log.launch.last_wall_time or 0) for end in ends)


def _why_follows(new: Log, old: Log) -> str | None:
    """Returns the evidence that a log which was written later is of a later launch, if any."""
    if old.curves.numbering is new.curves.numbering is Numbering.EXACT:
        found = compare(new, old, _first_step_of(new))
        if found.ends_differ:
            return f"that was written later, with another {found.metric} at the same steps"
    began = _began(new)
    if began is None or old.written >= began:
        return None
    if new.launch.last_wall_time is not None and old.launch.last_wall_time is not None:
        is_later = _same_kind(new, old)
    else:
        # File times may come from a copy or a skewed server, so they need the steps on their side.
        ended = old.ending != Ending()
        is_later = (old.step or 0) > (new.step or 0) or (ended and not new.ending.finished)
    return "that began after this log was last written" if is_later else None


def _same_kind(new: Log, old: Log) -> bool:
    """Keras starts its validation file after its training file, within one launch."""
    shared = not new.series.keys().isdisjoint(old.series)
    return new.traits.counts_training or not old.series or shared


def _began(log: Log) -> float | None:
    launch, clock = log.launch, log.curves.clock
    if launch.process:
        return launch.process.started
    if launch.last_wall_time is not None:
        index = clock.count_before(log.curves.launch_step or 0) if clock else 0
        return clock.point(index).value if clock and index < len(clock) else None
    return None if launch.seconds is None else log.provenance.modified - launch.seconds - 1


def _first_step_of(log: Log) -> int:
    """Where its latest launch began, or NO_STEP if that started from scratch."""
    if log.curves.launch_step is None:
        return END_OF_STEPS
    if log.loss and log.loss.is_from_scratch and not log.curves.resumes:
        return NO_STEP
    return log.curves.launch_step
