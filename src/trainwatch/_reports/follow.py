"""`--follow`: status changes and alerts as lines, until every run has ended."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from trainwatch._model.problem import Problem
from trainwatch._model.run import Snapshot
from trainwatch._monitor.events import EventFinder
from trainwatch._monitor.live import Monitor
from trainwatch._reports.notify import Notifier
from trainwatch._reports.phrases import event_text

Say = Callable[[str], None]


def follow(
    monitor: Monitor, notifier: Notifier, say: Say, warn: Say, unheard: Callable[[], bool]
) -> Snapshot:
    changed, finder, told = threading.Event(), EventFinder(), set[Problem]()
    monitor.on_change, waiting = changed.set, False
    monitor.start()
    while True:
        changed.wait()
        changed.clear()
        if monitor.failure:
            raise monitor.failure
        snapshot = monitor.snapshot
        for event in finder.events(snapshot):
            notifier.send(event)
            say(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {event.run.name}: {event_text(event)}")
        if not snapshot.complete or snapshot.loading:
            continue
        for problem in (*snapshot.problems, *(p for run in snapshot.runs for p in run.problems)):
            if (first := problem._replace(repeats=0)) not in told:
                told.add(first)
                warn(str(first))
        if unheard() or (snapshot.runs and all(run.ended for run in snapshot.runs)):
            return snapshot
        if not snapshot.runs and not waiting:
            warn("waiting for a run to appear")
        waiting = not snapshot.runs
