"""A run's signs of life: when it last had news, how fast it goes, and whether it has ended."""

from __future__ import annotations

from collections import deque

from trainwatch._model.run import Run, Timing
from trainwatch._model.series import NO_STEP
from trainwatch._runs import rhythm as pace
from trainwatch._runs.launches import Part, is_last_word, newest_first
from trainwatch._runs.sources import Context, FileSource
from trainwatch._runs.status import StatusEvidence

_LONGEST_DOUBT = 60.0


class Liveness:
    def __init__(self, context: Context, stall_after: float | None) -> None:
        self._context, self._stall_after = context, stall_after
        self._arrivals: deque[tuple[int, float]] = deque(maxlen=500)
        self._first_seen = context.clock()

    def signs(self, run: Run, current: list[Part], leading: list[Part]) -> StatusEvidence:
        now = self._context.clock()
        freshest = max(current, key=lambda part: (_updated(part.source, now), part.log.step or 0))
        updated = _updated(freshest.source, now)
        saves_only = all(part.reader.saves_only for part in current)
        rhythm = self._rhythm(run, current, saves_only)
        rate, patience = rhythm.steps_per_second, rhythm.patience(saves_only)
        if patience and (evaluation := run.get("eval_runtime")) and evaluation.last.value < 1e6:
            patience = max(patience, 3 * evaluation.last.value)
        saved = (c.step for c in run.checkpoints if c.complete and not c.stale)
        if saves_only and max(saved, default=0) > (run.step or 0):
            patience = None  # the user named an earlier checkpoint, of a run that went on
        told = (p.log.remaining_seconds for p in newest_first(leading))
        remaining = next((seconds for seconds in told if seconds is not None), None)
        if rate and run.max_steps and run.step is not None:
            remaining = max(run.max_steps - run.step, 0) / rate
        witnessed = any(p.source.arrived or p.log.last_wall_time for p in current)
        doubt = min(2 * (rhythm.typical_gap or 0) + 5, _LONGEST_DOUBT)
        timing = Timing(
            updated,
            rate,
            None if remaining is None else updated + remaining,
            self._stall_after or patience,
            saves_only,
            freshest.reader.label,
        )
        return StatusEvidence(
            timing,
            crashed=run.crash is not None,
            interrupted=any(p.log.interrupted for p in current if is_last_word(p, current)),
            finished=any(p.log.finished for p in current if is_last_word(p, current)),
            at_last_step=bool(run.max_steps and (run.step or 0) >= run.max_steps),
            # Trainer says when it is done, and a console's total may be only one epoch's.
            waits_at_last_step=any(
                p.reader.format in ("trainwatch", "console")
                or (p.log.by_trainer and p.reader.format == "tensorboard")
                for p in current
            ),
            doubt_until=self._first_seen + doubt if self._context.live and not witnessed else 0.0,
        )

    def _rhythm(self, run: Run, current: list[Part], saves_only: bool) -> pace.Rhythm:
        arrived = max((part.source.arrived or 0.0 for part in current), default=0.0)
        if self._arrivals and (run.step or 0) < self._arrivals[-1][0]:
            self._arrivals.clear()
        if arrived and run.step and (not self._arrivals or run.step > self._arrivals[-1][0]):
            self._arrivals.append((run.step, arrived))
        launch = run.resumes[-1] if run.resumes else NO_STEP
        found = pace.rhythm_of(run.clock, launch)
        if found.steps_per_second is None:
            found = pace.rhythm_of(pace.clock_of(self._arrivals), NO_STEP)
        if found.steps_per_second is None:
            found = pace.rhythm_of(pace.clock_of_saves(run.checkpoints), launch)
        return found


def _updated(source: FileSource, now: float) -> float:
    return source.arrived or min(max(source.modified, source.log.last_wall_time or 0.0), now)
