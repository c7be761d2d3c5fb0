"""Which sources a later launch has superseded, and from which step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from trainwatch._formats.io.reader import Reader
from trainwatch._model.log import CLOCK, Log
from trainwatch._model.series import END_OF_STEPS, NO_STEP
from trainwatch._runs.ownership.in_folder import agreement
from trainwatch._runs.sources import FileSource


class Part(NamedTuple):
    """A source, whose points count up to `cut`."""

    source: FileSource
    reader: Reader
    cut: int
    # False if a later launch has begun, so that this one's ending and progress are history.
    current: bool

    @property
    def log(self) -> Log:
        return self.reader.log


def weigh(sources: Sequence[FileSource]) -> list[Part]:
    """The most exact first, and of equals the newest."""
    launches = [s for s in sources if s.log.launched and not s.log.evaluation_only]
    by_trainer = any(source.log.by_trainer for source in sources)
    launches = [s for s in launches if s.log.by_trainer or (s.log.names and not by_trainer)]
    parts = []
    for source in sources:
        later = [other for other in launches if other is not source and _follows(other, source)]
        cut = min((_first_step_of(other.log) for other in later), default=END_OF_STEPS)
        loss = source.log.loss()
        if loss and cut <= loss.first.step:
            cut = NO_STEP
        if source.reader:
            parts.append(Part(source, source.reader, cut, not later))
    parts.sort(key=lambda part: (-part.reader.exactness, -part.source.written))
    return _without_late_evaluations(parts)


def newest_first(parts: list[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: (part.reader.format == "console", -part.source.written))


def leading_parts(current: list[Part]) -> list[Part]:
    """The sources whose progress is the run's. Another program's bar may count anything."""
    placed = [part for part in current if not part.log.positional]
    if all(part.log.step is None for part in placed):
        placed = current
    sure = [part for part in placed if part.log.names or part.log.by_trainer]
    return placed if not sure or any(part.log.by_trainer for part in sure) else sure


def is_last_word(part: Part, current: list[Part]) -> bool:
    """False if another source shows that training went on after this one ended."""
    step = part.log.step
    later = [o for o in current if o.source.written > part.source.written and o.log.launched]
    if step is None or part.log.positional:
        return not any(o.source.written > part.source.written + 60 for o in later)
    return not any((o.log.step or 0) > step + 1 and not o.log.positional for o in later)


def _without_late_evaluations(parts: list[Part]) -> list[Part]:
    """An evaluation after training gets an event file of its own. It is no curve point."""
    ends = [part.source.written for part in parts if part.log.finished and part.log.last_wall_time]
    return [
        part._replace(cut=NO_STEP)
        if part.log.by_trainer
        and part.log.evaluation_only
        and not part.log.finished
        and any(end <= (part.log.last_wall_time or 0) for end in ends)
        else part
        for part in parts
    ]


def _follows(later: FileSource, earlier: FileSource) -> bool:
    new, old = later.log, earlier.log
    if earlier.written >= later.written or new.positional:
        return False
    if not (old.positional or new.estimated or old.estimated):
        verdicts = agreement(new, old, _first_step_of(new))
        if verdicts and not any(verdicts[-2:]):
            return True
    began = _began(later)
    if began is None or earlier.written >= began:
        return False
    # File times may come from a copy or a skewed server, so they need the steps on their side.
    both_timed = new.last_wall_time is not None and old.last_wall_time is not None
    ended = old.finished or old.crash is not None or old.interrupted
    if both_timed:
        return _same_kind(new, old)
    return (old.step or 0) > (new.step or 0) or (ended and not new.finished)


def _same_kind(new: Log, old: Log) -> bool:
    """Keras starts its validation file after its training file, within one launch."""
    return new.by_trainer or not old.names or not set(new.names).isdisjoint(old.names)


def _began(source: FileSource) -> float | None:
    log = source.log
    if log.process:
        return log.process.started
    if log.last_wall_time is not None:
        clock = log.series(CLOCK)
        index = clock.count_before(log.origin or 0) if clock else 0
        return clock.point(index).value if clock and index < len(clock) else None
    return None if log.launch_seconds is None else source.modified - log.launch_seconds - 1


def _first_step_of(log: Log) -> int:
    """Where its latest launch began, or NO_STEP if that started from scratch."""
    if log.origin is None:
        return END_OF_STEPS
    loss = log.loss()
    if loss and len(loss) > 1 and not log.resumes:
        first, second = loss.steps[:2].tolist()
        if first <= second - first:
            return NO_STEP
    return log.origin
