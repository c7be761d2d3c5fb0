"""Files to judged runs."""

from __future__ import annotations

import dataclasses
import math
import time
from collections import Counter
from collections.abc import Callable

from trainwatch._alerts.engine import Engine
from trainwatch._alerts.rule import Surroundings
from trainwatch._alerts.rules.disk_space import Need, lasting_need, need_of
from trainwatch._alerts.sweeps import SweepWatch
from trainwatch._formats.source import ReadContext
from trainwatch._model.run import Gpu, Run, Snapshot
from trainwatch._monitor import notes
from trainwatch._monitor.free_space import FreeSpace
from trainwatch._monitor.options import Options
from trainwatch._monitor.secrets import RunMasker, masked_problems
from trainwatch._runs.tracker import Tracker
from trainwatch._system.gpus import GpuSampler


class _Judge:
    """Of one run. It works only when the run, or what bears on it, has changed."""

    masked: Run

    def __init__(self, options: Options) -> None:
        self._options, self._masker = options, RunMasker()
        self._engine = Engine(
            (*options.thresholds, *options.standing_thresholds), options.muted, options.best
        )
        self._tracked: Run | None = None
        self._judged: tuple[Surroundings, Run] | None = None
        self.need: Need | None = None

    def see(self, run: Run) -> None:
        if run is not self._tracked:
            self._tracked, self._judged, self.need = run, None, need_of(run)
            problems = (*run.problems, *notes.of_run(run, self._options))
            self.masked = self._masker.masked(dataclasses.replace(run, problems=problems))

    def judged(self, surroundings: Surroundings) -> Run:
        if self._judged is None or self._judged[0] != surroundings:
            self._judged = surroundings, self._engine.judge(self.masked, surroundings)
        return self._judged[1]


class Pipeline:
    def __init__(
        self,
        options: Options,
        *,
        live: bool,
        clock: Callable[[], float] = time.time,
        progress: Callable[[str, float], None] = lambda path, fraction: None,
    ) -> None:
        context = ReadContext(clock, progress, live)
        self.tracker = Tracker(
            options.paths, context, options.logs, options.stall_after, options.panes
        )
        if options.jobs:
            self.tracker.show_all_jobs()
        self._options = options
        self._judges: dict[str, _Judge] = {}
        self._sweeps, self._free_space = SweepWatch(options.best), FreeSpace(clock)
        self._complete = False

    def snapshot(self, gpus: tuple[Gpu, ...] = ()) -> Snapshot:
        tracked, claims = self.tracker.runs(), Counter[int | None]()
        may_fall_back = self._options.jobs_if_no_run and not self.tracker.shows_all_jobs
        if may_fall_back and not (tracked or self.tracker.busy):
            self.tracker.show_all_jobs()
        self._judges = {
            run.key: run.entry_in(self._judges) or _Judge(self._options) for run in tracked
        }
        for run in tracked:
            self._judges[run.key].see(run)
            claims[run.device] += lasting_need(run, self._judges[run.key].need)
        trailing = self._sweeps.trailing([self._judges[run.key].masked for run in tracked])
        runs = tuple(
            self._judges[run.key].judged(
                self._surroundings(run, gpus, claims[run.device])._replace(
                    trailing=trailing.get(run.key)
                )
            )
            for run in tracked
        )
        self._complete |= not self.tracker.busy
        problems = self.tracker.problems()
        problems += notes.of_all_runs(runs, self._options) if self._complete else []
        return Snapshot(
            runs,
            masked_problems(problems),
            complete=self._complete,
            gpus=gpus,
            shows_jobs=self.tracker.shows_all_jobs,
            free_bytes=self._free_space.where_saved(runs),
        )

    def see_gpus(self, gpus: tuple[Gpu, ...]) -> None:
        self.tracker.see_gpu_users({pid for gpu in gpus for pid in gpu.pids})

    def refresh(self) -> Snapshot:
        """Takes in every change, however long that takes."""
        self.tracker.poll()
        self.tracker.work(math.inf)
        return self.snapshot()

    def _surroundings(self, run: Run, gpus: tuple[Gpu, ...], claimed: int) -> Surroundings:
        """Only what an alert would tell of, since any change has the run judged again."""
        told, need = (
            Surroundings(gpus if run.status == "stalled" else ()),
            self._judges[run.key].need,
        )
        if need is None:
            return told
        disk = Surroundings(
            told.gpus, self.tracker.free_bytes(run), claimed - lasting_need(run, need)
        )
        return disk if need.exceeds(disk) else told


def read_once(options: Options) -> Snapshot:
    pipeline = Pipeline(options, live=False)
    if options.jobs and (sampler := GpuSampler()).start():
        pipeline.see_gpus(sampler.sample())
    snapshot = pipeline.refresh()
    if any(run.status == "stalled" for run in snapshot.runs) and (sampler := GpuSampler()).start():
        return pipeline.snapshot(sampler.sample())
    return snapshot
