"""`--follow`: status changes and alerts as lines, until every run has ended."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from trainwatch._model.problem import Problem, ProblemKind
from trainwatch._model.run import Run, Snapshot
from trainwatch._monitor.events import EventFinder
from trainwatch._monitor.live import Monitor
from trainwatch._reports.notify import Notifier
from trainwatch._reports.phrases import event_text

Say = Callable[[str], None]
# After training a job may still fail, as in its last save. One that lives longer does other work.
_LINGER_SECONDS = 900.0
_SECONDS_BETWEEN_LOOKS = 5.0


def follow(
    monitor: Monitor,
    notifier: Notifier,
    say: Say,
    warn: Say,
    unheard: Callable[[], bool],
    stays: bool = False,
) -> Snapshot:
    changed, finder, told = threading.Event(), EventFinder(), set[Problem]()
    monitor.on_change, waiting = changed.set, False
    monitor.start()
    while True:
        changed.wait(_SECONDS_BETWEEN_LOOKS)
        changed.clear()
        if monitor.failure:
            raise monitor.failure
        snapshot = monitor.snapshot
        for event in finder.events(snapshot):
            notifier.send(event)
            say(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {event.run.name}: {event_text(event)}")
        if not snapshot.complete or snapshot.loading:
            continue
        problems = (*snapshot.problems, *(p for run in snapshot.runs for p in run.problems))
        present = dict.fromkeys(problem._replace(repeats=0) for problem in problems)
        for problem in (problem for problem in present if problem not in told):
            warn(str(problem))
        # A link that drops again is news again.
        told = {p for p in told if p.kind is not ProblemKind.UNREACHABLE} | present.keys()
        is_over = snapshot.runs and snapshot.is_whole and all(map(_is_over, snapshot.runs))
        if unheard() or (is_over and not stays):
            return snapshot
        if snapshot.is_whole and not snapshot.runs and not waiting:
            warn("waiting for a run to appear")
        waiting = snapshot.is_whole and not snapshot.runs


def _is_over(run: Run) -> bool:
    """A follower inside the job cannot outlast it, so there only the trainer is waited for."""
    job, is_recent = run.job, time.time() - run.timing.updated < _LINGER_SECONDS
    if not run.ended or run.is_glimpsed:
        return False
    if job and job.is_active and not job.holds_us:
        return not is_recent and (run.status == "finished" or job.state == "running")
    return not (run.pids and run.status == "finished" and is_recent)
