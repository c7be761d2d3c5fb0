"""Files to judged runs."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable

from trainwatch._alerts.engine import Engine
from trainwatch._analysis.best import best_of, contradiction
from trainwatch._model.run import Gpu, Problem, Run, Snapshot
from trainwatch._monitor.options import Options
from trainwatch._tracking.gpus import GpuSampler
from trainwatch._tracking.sources import Context
from trainwatch._tracking.tracker import Tracker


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
        judged = {}
        for run in self.tracker.runs():
            held = self._judged.get(run.key)
            # A stall alert tells what the GPUs are doing now.
            same = held and held[0] is run and not (gpus and run.status == "stalled")
            judged[run.key] = held if held and same else (run, self._judge(run, gpus))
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

    def _judge(self, run: Run, gpus: tuple[Gpu, ...]) -> Run:
        options = self._options
        if run.key not in self._engines:
            self._engines[run.key] = Engine(options.thresholds, options.muted)
        notes = [Problem(run.sources[0].path, note) for note in [contradiction(run)] if note]
        asked = [("--alert", limit.metric) for limit in options.thresholds]
        asked += [("--best", options.best.metric)] if options.best else []
        notes += [
            Problem(str(run.path), f"{flag} names {metric}, which this run has not logged")
            for flag, metric in asked
            if run.series and not run.find(metric)
        ]
        best = best_of(run, options.best)
        run = dataclasses.replace(run, best=best, problems=(*run.problems, *notes))
        return dataclasses.replace(run, alerts=self._engines[run.key].alerts(run, gpus))


def read_once(options: Options) -> Snapshot:
    pipeline = Pipeline(options, live=False)
    snapshot = pipeline.refresh()
    if any(run.status == "stalled" for run in snapshot.runs) and (sampler := GpuSampler()).start():
        return pipeline.snapshot(sampler.sample())
    return snapshot
