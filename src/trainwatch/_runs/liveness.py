"""A run's signs of life: when it last had news, how fast it goes, and whether it has ended."""

from __future__ import annotations

from collections import deque

from trainwatch._formats.source import ReadContext
from trainwatch._model import metrics
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log
from trainwatch._model.run import ObservedRun, Timing
from trainwatch._model.series import NO_STEP
from trainwatch._runs import completion
from trainwatch._runs.launches import LogSlice, is_last_word, leading_parts, newest_first
from trainwatch._runs.rhythm import Rhythm, clock_of, clock_of_checkpoints, rhythm_of
from trainwatch._runs.status import StatusEvidence

_LONGEST_DOUBT = 60.0


class Liveness:
    def __init__(self, context: ReadContext, stall_after: float | None) -> None:
        self._context, self._stall_after = context, stall_after
        self._arrivals: deque[tuple[int, float]] = deque(maxlen=500)
        self._first_seen = context.clock()

    def evidence(self, run: ObservedRun, parts: list[LogSlice]) -> StatusEvidence:
        now, current = self._context.clock(), [part for part in parts if part.current]
        logs = [part.log for part in current]
        freshest = max(logs, key=lambda log: (_updated(log, now), log.step or 0))
        updated = _updated(freshest, now)
        checkpoints_only = all(log.traits.only_at_checkpoints for log in logs)
        rhythm = self._rhythm(run, logs)
        rate, patience = rhythm.steps_per_second, rhythm.patience(checkpoints_only)
        if patience:
            patience = max(patience, 3 * _evaluation_seconds(run))
        saved = (c.step for c in run.checkpoints if not (c.is_torn or c.stale))
        if checkpoints_only and max(saved, default=0) > (run.step or 0):
            patience = None  # the user named an earlier checkpoint, of a run that went on
        told = (p.log.progress.remaining_seconds for p in newest_first(leading_parts(current)))
        remaining = next((seconds for seconds in told if seconds is not None), None)
        if rate and run.max_steps and run.step is not None:
            remaining = max(run.max_steps - run.step, 0) / rate
        witnessed = any(log.provenance.arrived or log.launch.last_wall_time for log in logs)
        doubt = min(2 * (rhythm.typical_gap or 0) + 5, _LONGEST_DOUBT)
        timing = Timing(
            updated,
            rate,
            None if remaining is None else updated + remaining,
            self._stall_after or patience,
            checkpoints_only,
            freshest.provenance.label,
        )
        ended = (part for part in current if part.log.ending != Ending())
        endings = [part.log.ending for part in ended if is_last_word(part, current)]
        return StatusEvidence(
            timing,
            crashed=run.crash is not None,
            interrupted=any(ending.interrupted for ending in endings),
            finished=any(ending.finished for ending in endings),
            at_last_step=bool(run.max_steps and (run.step or 0) >= run.max_steps),
            waits_at_last_step=any(log.traits.announces_end for log in logs),
            cut_short=completion.is_cut_short(run, logs),
            seems_complete=completion.seems_complete(run),
            would_show_end=bool(self._stall_after) or completion.would_show_end(run, logs),
            doubt_until=self._first_seen + doubt if self._context.live and not witnessed else 0.0,
        )

    def _rhythm(self, run: ObservedRun, logs: list[Log]) -> Rhythm:
        arrived = max((log.provenance.arrived or 0.0 for log in logs), default=0.0)
        if self._arrivals and (run.step or 0) < self._arrivals[-1][0]:
            self._arrivals.clear()
        if arrived and run.step and (not self._arrivals or run.step > self._arrivals[-1][0]):
            self._arrivals.append((run.step, arrived))
        launch = run.resumes[-1] if run.resumes else NO_STEP
        found = rhythm_of(run.clock, launch)
        if found.steps_per_second is None:
            found = rhythm_of(clock_of(self._arrivals), NO_STEP)
        if found.steps_per_second is None:
            found = rhythm_of(clock_of_checkpoints(run.checkpoints), launch)
        return found


def _updated(log: Log, now: float) -> float:
    written = max(log.provenance.modified, log.launch.last_wall_time or 0.0)
    return log.provenance.arrived or min(written, now)


def _evaluation_seconds(run: ObservedRun) -> float:
    names = (
        name for name in run.series if metrics.is_evaluation(name) and metrics.is_runtime(name)
    )
    return max((last for name in names if (last := run.series[name].last.value) < 1e6), default=0.0)
