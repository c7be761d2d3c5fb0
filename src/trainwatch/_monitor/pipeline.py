"""Files to judged runs."""

from __future__ import annotations

import dataclasses
import math
import time
from collections import Counter
from collections.abc import Callable

from trainwatch._alerts.engine import Engine
from trainwatch._alerts.rules.disk_space import lasting_need
from trainwatch._analysis.best import best_of, contradiction, series_for
from trainwatch._analysis.ruin import has_false_zeros
from trainwatch._model.run import Gpu, Problem, Run, Snapshot
from trainwatch._monitor.options import Options
from trainwatch._runs.sources import Context
from trainwatch._runs.tracker import Tracker
from trainwatch._system.gpus import GpuSampler


class Pipeline:
    def __init__(
        self,
        options: Options,
        *,
        live: bool,
        clock: Callable[[], float] = time.time,
        progress: Callable[[str, float], None] = lambda path, fraction: None,
    ) -> None:
        context = Context(clock, progress, live)
        self.tracker = Tracker(options.paths, context, options.logs, options.stall_after)
        self._options = options
        self._engines: dict[str, Engine] = {}
        self._judged: dict[str, tuple[Run, Run]] = {}
        self._complete = False

    def snapshot(self, gpus: tuple[Gpu, ...] = ()) -> Snapshot:
        judged, tracked = {}, list(self.tracker.runs())
        needs, claims = {run.key: lasting_need(run) for run in tracked}, Counter[int | None]()
        for run in tracked:
            claims[run.device] += needs[run.key]
        for run in tracked:
            held = self._judged.get(run.key)
            # A stall alert tells what the GPUs are doing now.
            same = held and held[0] is run and not (gpus and run.status == "stalled")
            others = claims[run.device] - needs[run.key]
            judged[run.key] = held if held and same else (run, self._judge(run, gpus, others))
        self._judged = judged
        self._engines = {key: engine for key, engine in self._engines.items() if key in judged}
        self._complete |= not self.tracker.busy
        runs = tuple(run for _, run in judged.values())
        return Snapshot(runs, tuple(self.tracker.problems()), complete=self._complete, gpus=gpus)

    def refresh(self) -> Snapshot:
        """Takes in every change, however long that takes."""
        self.tracker.poll()
        self.tracker.work(math.inf)
        return self.snapshot()

    def _judge(self, run: Run, gpus: tuple[Gpu, ...], claimed_bytes: int) -> Run:
        options = self._options
        if run.key not in self._engines:
            self._engines[run.key] = Engine(options.thresholds, options.muted)
        best = best_of(run, options.best)
        run = dataclasses.replace(run, best=best, problems=(*run.problems, *self._notes(run)))
        alerts = self._engines[run.key].alerts(run, gpus, claimed_bytes)
        run = dataclasses.replace(run, alerts=alerts)
        if best and has_false_zeros(run, best.metric):
            return dataclasses.replace(run, best=best_of(run, options.best))
        return run

    def _notes(self, run: Run) -> list[Problem]:
        options = self._options
        notes = [Problem(run.sources[0].path, note) for note in [contradiction(run)] if note]
        absent = [("--alert", t.metric) for t in options.thresholds if not run.find(t.metric)]
        if options.best and not series_for(run, options.best):
            absent.append(("--best", options.best.metric))
        yet = "" if run.ended else " yet"
        return notes + [
            Problem(str(run.path), f"{flag} names {metric}, which this run has not logged{yet}")
            for flag, metric in absent
            if run.series
        ]


def read_once(options: Options) -> Snapshot:
    pipeline = Pipeline(options, live=False)
    snapshot = pipeline.refresh()
    if any(run.status == "stalled" for run in snapshot.runs) and (sampler := GpuSampler()).start():
        return pipeline.snapshot(sampler.sample())
    return snapshot
