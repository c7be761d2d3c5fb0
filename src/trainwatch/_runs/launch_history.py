"""A run's launches, each once, however many of its logs tell of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from trainwatch._model.curves import times_from
from trainwatch._model.launch_span import Ending, LaunchSpan
from trainwatch._model.log import Log
from trainwatch._runs.launches import TOGETHER_SECONDS, stem_of


def launches_of(logs: Sequence[Log], stride: int) -> tuple[LaunchSpan, ...]:
    """`stride` is the steps between two losses, by which two logs may differ on one launch."""
    trained = [log for log in logs if log.step is not None and not log.evaluation_only]
    by_format = defaultdict[str, list[Log]](list)
    placed = [log for log in trained if not log.positional] or trained[:1]
    # What is rewritten at each save runs through all launches, with no mark between them.
    for log in [log for log in placed if not log.traits.only_at_checkpoints] or placed:
        by_format[log.provenance.format].append(log)
    accounts = [_account(alike, stride) for alike in by_format.values()]
    fullest, *others = sorted(accounts, key=_fullness, reverse=True) or [[]]
    for other in others:
        # From the last backwards, since a short account is most often of the latest launches.
        place = len(fullest)
        for told in reversed(other):
            same = (i for i in reversed(range(place)) if _begin_alike(fullest[i], told, stride))
            if (found := next(same, None)) is not None:
                place, fullest[found] = found, _joined(fullest[found], told)
    return tuple(_with_false_starts(fullest, logs))


def _with_false_starts(launches: list[LaunchSpan], logs: Sequence[Log]) -> list[LaunchSpan]:
    """A crash with no step is a launch that never trained, or the stderr of one that did."""
    failed = (log for log in logs if log.step is None and log.ending.crash)
    for log in sorted(failed, key=lambda log: log.written):
        ends = [abs((launch.ended or 0) - log.written) for launch in launches]
        if ends and any(other is not log and stem_of(other) == stem_of(log) for other in logs):
            nearest = ends.index(min(ends))
            launches[nearest] = _joined(launches[nearest], LaunchSpan(ending=log.ending))
        else:
            place = sum((launch.ended or 0) <= log.written for launch in launches)
            launches.insert(
                place, LaunchSpan(None, None, log.written, log.written, log.ending, 0.0)
            )
    return launches


def _fullness(account: list[LaunchSpan]) -> tuple[int, int, int]:
    exact = sum(span.checkpoint_step is not None for span in account)
    return len(account), exact, sum(span.began is not None for span in account)


def _account(logs: list[Log], stride: int) -> list[LaunchSpan]:
    """Of logs in one format, which follow each other, or else are written side by side."""
    account: list[LaunchSpan] = []
    written = 0.0
    for log in sorted(logs, key=lambda log: (log.written, log.key)):
        spans = _spans(log)
        is_beside = account and log.written - written < TOGETHER_SECONDS
        if is_beside and _begin_alike(account[-1], spans[-1], stride):
            earlier = max(account[:-1], spans[:-1], key=len)
            account = [*earlier, _joined(account[-1], spans[-1])]
        else:
            account += spans
        written = log.written
    return account


def _spans(log: Log) -> list[LaunchSpan]:
    curves, launch = log.curves, log.launch
    began, ended = times_from(curves.clock, curves.launch_step)
    is_wall = launch.last_wall_time is not None
    if is_wall:
        began = launch.process.started if launch.process and not log.job else began
        ended = launch.last_wall_time
    last = LaunchSpan(
        curves.launch_step,
        log.step,
        began,
        ended,
        log.ending,
        launch.seconds,
        launch.checkpoint_step,
    )
    if launch.clock_runs_on and ended is not None and not is_wall:
        shift = log.provenance.modified - ended
        return [_timed(_shifted(span, shift), True) for span in (*curves.earlier_launches, last)]
    spans = [_timed(span, is_wall) for span in (*curves.earlier_launches, last)]
    if not is_wall:
        ended, seconds = log.provenance.modified, spans[-1].seconds
        spans[-1] = spans[-1]._replace(began=ended - seconds if seconds else None, ended=ended)
    return spans


def _shifted(span: LaunchSpan, seconds: float) -> LaunchSpan:
    if span.began is None or span.ended is None:
        return span
    return span._replace(began=span.began + seconds, ended=span.ended + seconds)


def _timed(span: LaunchSpan, is_wall: bool) -> LaunchSpan:
    """A clock with a zero of its own tells how long, and not when."""
    if span.began is not None and span.ended is not None and (is_wall or span.seconds is None):
        span = span._replace(seconds=span.ended - span.began)
    return span if is_wall else span._replace(began=None, ended=None)


def _begin_alike(first: LaunchSpan, second: LaunchSpan, stride: int) -> bool:
    return abs((first.first_step or 0) - (second.first_step or 0)) <= stride


def _joined(ours: LaunchSpan, theirs: LaunchSpan) -> LaunchSpan:
    timed = ours if ours.began is not None else theirs if theirs.began is not None else ours
    return ours._replace(
        last_step=max(ours.last_step or 0, theirs.last_step or 0),
        began=timed.began,
        ended=timed.ended,
        seconds=timed.seconds,
        ending=theirs.ending if ours.ending == Ending() else ours.ending,
    )
