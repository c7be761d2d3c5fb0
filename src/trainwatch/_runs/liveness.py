"""Gathers a run's signs of life: when it last had news, how fast it goes, and whether it ended.

A run's rhythm is its speed and the gaps between its records, measured on real clocks only. The
rhythm gives its patience, which is the longest silence that is still normal for it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainwatch._formats.source import ReadContext
from trainwatch._model import metrics
from trainwatch._model.checkpoint import Checkpoint
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import LastWord, Log
from trainwatch._model.pace import start_of_present_pace
from trainwatch._model.run import ObservedRun
from trainwatch._model.series import NO_STEP, Series
from trainwatch._model.status import Timing
from trainwatch._model.trial import TrialState
from trainwatch._runs import completion
from trainwatch._runs.launches import LogSlice, is_last_word, leading_parts, newest_first
from trainwatch._runs.status import DAY, LEAST_PATIENCE, START_UP_SECONDS, StatusEvidence

_RATE_SECONDS = 600.0
_RATE_POINTS = 20
_RHYTHM_POINTS = 5000
_LONGEST_PAUSE, _DOWNTIME = 3 * DAY, 10
_FINEST_TICK = 1e-9
# Checkpoints written closer together than this were copied, not trained.
_COPIED_WITHIN = 1.0
# A file server's clock may be skewed, so a run that was just found gets up to this long to move.
_LONGEST_DOUBT = 60.0
# No clock is further off than this, so an older file is trusted at once.
_LARGEST_SKEW = 3 * 3600.0
_MOST_ARRIVALS = 500
# Fewer records than this say nothing of the gaps between them.
_LEAST_RECORDS = 3
# A busy job may pause for an hour to save, and Python may hold back this many printed lines.
_LONGEST_SAVE, _RECORDS_IN_A_BUFFER = 3600.0, 300


class Rhythm(NamedTuple):
    """A run's speed, and the seconds between its records. Each is None if it is unknown."""

    steps_per_second: float | None = None
    typical_gap: float | None = None
    longest_gap: float | None = None

    def patience(self, checkpoints_only: bool) -> float | None:
        """Returns the longest silence, in seconds, that is still normal."""
        if self.typical_gap is None or self.longest_gap is None:
            return None
        usual = (3 if checkpoints_only else 10) * self.typical_gap
        return max(usual, 3 * self.longest_gap, LEAST_PATIENCE)


def rhythm_of(clock: Series | None, launch_step: int) -> Rhythm:
    """Measures the latest launch only, so that the time between launches does not count."""
    if clock is None:
        return Rhythm()
    start = max(clock.count_before(launch_step), len(clock) - _RHYTHM_POINTS)
    steps, times = clock.steps[start:], clock.values[start:]
    if len(steps) < 2 or not times[-1] > times[0] + _FINEST_TICK:
        return Rhythm()
    recent = min(int(times.searchsorted(times[-1] - _RATE_SECONDS)), len(times) - _RATE_POINTS)
    recent = recent if recent > 0 and times[-1] > times[recent] + _FINEST_TICK else 0
    recent += start_of_present_pace(steps[recent:], times[recent:])
    rate = (steps[-1] - steps[recent]) / (times[-1] - times[recent])
    gaps = np.diff(times)
    typical = np.partition(gaps, len(gaps) // 2)[len(gaps) // 2]
    # A far longer gap, of several days, was downtime. It excuses no later silence.
    pauses = gaps[gaps <= max(_LONGEST_PAUSE, _DOWNTIME * typical)]
    return Rhythm(float(rate), float(typical), float(pauses.max(initial=typical)))


def limits_by_age(run: ObservedRun, started: float) -> tuple[float, float]:
    """Estimates a run's patience and its longest pause, for a log that has no times.

    All the records of its launch were written between its job's start and its last data. That gives
    the mean gap, but only a bound on the longest one. With 600 records and 4 evaluations in 10
    minutes, the mean gap is 1 s, and no evaluation can have taken over 150 s on average.
    """
    span, first = (
        max(run.timing.updated - started, 0.0),
        run.resumes[-1] if run.resumes else NO_STEP,
    )
    if run.timing.checkpoints_only:  # It has saved only once, or it would have a clock.
        return max(3 * span, LEAST_PATIENCE), max(3 * span, _LONGEST_SAVE)

    def count(series: Series | None) -> int:
        return len(series) - series.count_before(first) if series else 0

    records = count(run.training_curve) or max(map(count, run.series.values()), default=0)
    if records < _LEAST_RECORDS:
        return max(10 * span, START_UP_SECONDS), DAY
    evaluations = max((count(run.series[n]) for n in run.series if run.is_score(n)), default=0)
    pause = max(_LONGEST_SAVE, _RECORDS_IN_A_BUFFER * span / records)
    if evaluations:
        pause = max(pause, 3 * span / evaluations)
    return max(10 * span / records, LEAST_PATIENCE), min(pause, 3 * span)


def clock_of_checkpoints(checkpoints: Sequence[Checkpoint]) -> Series | None:
    """Makes a clock from the times at which a run's own checkpoints were written."""
    own = (one for one in checkpoints if not (one.is_torn or one.stale or one.is_untimely))
    written = {one.step: one.modified for one in own if one.modified and one.label != "final"}
    return clock_of(sorted(written.items()), _COPIED_WITHIN)


def clock_of(points: Sequence[tuple[int, float]], least_gap: float = 0.0) -> Series | None:
    """Makes a clock from (step, time) pairs, unless two are `least_gap` apart or closer."""
    steps, times = np.array([p[0] for p in points], np.int64), np.array([p[1] for p in points])
    sound = len(points) > 1 and (np.diff(times) > least_gap).all()
    return Series("clock", steps, times) if sound else None


class Liveness:
    """Collects the evidence for one run's status, and remembers when its steps arrived."""

    def __init__(self, context: ReadContext, stall_after: float | None) -> None:
        self._context, self._stall_after = context, stall_after
        self._arrivals: list[tuple[int, float]] = []
        self._first_seen = context.clock()

    def evidence(
        self, run: ObservedRun, parts: list[LogSlice], model_saved: float | None
    ) -> StatusEvidence:
        """`model_saved` is when a model was last saved in the run's folder, beside checkpoints."""
        now = self._context.clock()
        current = [part for part in parts if part.current]
        logs = [part.log for part in current]
        freshest = max(logs, key=lambda log: (_updated(log, now), log.step or 0))
        updated = _updated(freshest, now)
        checkpoints_only = all(log.traits.only_at_checkpoints for log in logs)
        rhythm = self._rhythm(run, logs)
        rate, patience = rhythm.steps_per_second, rhythm.patience(checkpoints_only)
        if patience is None and run.trial and (longest := run.trial.longest_seconds):
            patience = Rhythm(None, longest, longest).patience(checkpoints_only=False)
        if patience:
            patience = max(patience, 3 * _evaluation_seconds(run))
        saved = (c.step for c in run.checkpoints if not (c.is_torn or c.stale))
        # The user has named an earlier checkpoint, of a run that went on.
        is_a_part = checkpoints_only and max(saved, default=0) > (run.step or 0)
        if is_a_part:
            patience = None
        estimates = (p.log.progress.remaining_seconds for p in newest_first(leading_parts(current)))
        remaining = next((seconds for seconds in estimates if seconds is not None), None)
        if rate and (run.max_steps or remaining is None):
            left = completion.steps_left(run)
            remaining = remaining if left is None else left / rate
        witnessed = any(log.provenance.arrived or log.launch.last_wall_time for log in logs)
        may_be_skewed = self._context.live and self._first_seen - updated < _LARGEST_SKEW
        doubt = min(2 * (rhythm.typical_gap or 0) + 5, _LONGEST_DOUBT)
        timing = Timing(
            updated=updated,
            steps_per_second=rate,
            ends=None if remaining is None else updated + remaining,
            patience=self._stall_after or patience,
            checkpoints_only=checkpoints_only,
            freshest=freshest.provenance.label,
        )
        ended = (p for p in current if p.log.ending != Ending() or p.log.traits.has_exited)
        last_words = [part.log for part in ended if is_last_word(part, current)]
        marked = [log for log in last_words if log.ending.finished]
        is_short = completion.is_short_of_plan(run)
        has_stopped_early = is_short and completion.may_have_stopped_early(run)
        is_mark_weak = bool(marked) and all(n.traits.calls_any_exit_finished for n in marked)
        has_only_exited = is_mark_weak and is_short and not has_stopped_early
        closing = (part for part in current if part.log.printout.last_word)
        said = {part.log.printout.last_word for part in closing if is_last_word(part, current)}
        return StatusEvidence(
            timing,
            crashed=run.crash is not None,
            interrupted=any(log.ending.interrupted for log in last_words),
            finished=bool(marked) and not has_only_exited,
            pruned=run.trial is not None and run.trial.state is TrialState.PRUNED,
            at_last_step=bool(run.max_steps and (run.step or 0) >= run.max_steps),
            waits_at_last_step=any(log.traits.announces_end for log in logs),
            cut_short=completion.is_cut_short(run, logs),
            has_exited=has_only_exited or any(log.traits.has_exited for log in last_words),
            has_final_model=completion.has_final_model(run, logs, model_saved),
            seems_complete=completion.seems_complete(run),
            has_last_word=LastWord.EARLY_STOP in said or (LastWord.DONE in said and not is_short),
            may_have_stopped_early=has_stopped_early,
            would_show_end=not is_a_part and completion.would_show_end(run, logs),
            is_patience_given=bool(self._stall_after),
            doubt_until=self._first_seen + doubt if may_be_skewed and not witnessed else 0.0,
        )

    def _rhythm(self, run: ObservedRun, logs: list[Log]) -> Rhythm:
        """Measures by the logs' clock, or else by times of arrival, or else by the checkpoints."""
        arrived = max((log.provenance.arrived or 0.0 for log in logs), default=0.0)
        if self._arrivals and (run.step or 0) < self._arrivals[-1][0]:
            self._arrivals.clear()
        if arrived and run.step and (not self._arrivals or run.step > self._arrivals[-1][0]):
            self._arrivals.append((run.step, arrived))
            del self._arrivals[:-_MOST_ARRIVALS]
        launch = run.resumes[-1] if run.resumes else NO_STEP
        found = rhythm_of(run.clock, launch)
        if found.steps_per_second is None:
            found = rhythm_of(clock_of(self._arrivals), NO_STEP)
        if found.steps_per_second is None:
            found = rhythm_of(clock_of_checkpoints(run.checkpoints), launch)
        return found


def _updated(log: Log, now: float) -> float:
    """Returns when a log last had news. Our own clock is preferred to the file's time."""
    written = max(log.provenance.modified, log.launch.last_wall_time or 0.0)
    return log.provenance.arrived or min(written, now)


def _evaluation_seconds(run: ObservedRun) -> float:
    """Returns how long the latest evaluation took, if the run has logged that."""
    names = (
        name for name in run.series if metrics.is_evaluation(name) and metrics.is_runtime(name)
    )
    return max((last for name in names if (last := run.series[name].last.value) < 1e6), default=0.0)
