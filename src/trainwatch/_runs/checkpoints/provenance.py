"""This module judges whether the job whose log we read also wrote the checkpoints beside it.

A checkpoint that records its losses is compared with the log. So is a score in a name. Any other
has only its file time. The times of a series must rise with its steps, at an even pace, and keep up
with the log.

In this module, `written` is the time that the run's logs were last written to.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from trainwatch._discovery.stamps import SAME_MOMENT_SECONDS
from trainwatch._model import metrics
from trainwatch._model.checkpoint import Checkpoint, Ground, Reason
from trainwatch._model.log import Log
from trainwatch._model.run import ObservedRun
from trainwatch._model.series import Floats, Series
from trainwatch._runs.checkpoints.grouping import CheckpointSeries, Member
from trainwatch._runs.checkpoints.steps import times_of_day
from trainwatch._runs.matching.values import is_value_of

# A checkpoint may be finished this long after, or before, the log's record of its step.
_SAVING_SECONDS = 120.0
# A pause between checkpoints may separate two jobs if it is this many times the usual one, plus
# longer than a queue or an evaluation is likely to explain.
_USUAL_PAUSES, _LONG_PAUSE_SECONDS = 5, 3600.0
# A job may go on testing for this long after its last checkpoint.
_CLOSING_SECONDS = 1200.0
# A log's durations may leave out evaluating and saving, and be this many times too short.
_UNTIMED_WORK = 3
# A log's file may be written long after its last step, but seldom this long.
_LEFT_OVER_SECONDS = 3 * 3600.0
_WENT_ON_SECONDS, _ONE_SAVE_SECONDS = 30.0, 0.5
_RECORDS_OFF = 3
_FAR_SOONER = 0.1
# A log may have fewer digits than a name.
_AS_PRINTED = 0.005
_EARLIER_JOB, _AHEAD = Ground(Reason.EARLIER_JOB), Ground(Reason.NEWER_THAN_LOG)
_MISFIT = Ground(Reason.TIMES_DO_NOT_FIT)


def by_job(series: CheckpointSeries, written: float) -> list[CheckpointSeries]:
    """Splits off what an earlier job left, so that it does not affect the steps of the rest.

    A job that starts again overwrites the low numbers first. If epochs 1 to 3 are from today and
    epochs 4 to 9 from last week, the second group is an earlier job's.
    """
    if series.records_losses:
        return [series]
    own, earlier, newest = list[Member](), list[Member](), 0.0
    for member in series.members:
        time = member.checkpoint.modified or 0.0
        # A copy writes files in any order, but does so after the log was written.
        is_older = time < newest - _LONG_PAUSE_SECONDS and newest <= written + _SAVING_SECONDS
        (earlier if is_older else own).append(member)
        newest = max(newest, time)
    if not earlier:
        return [series]
    return [series._replace(members=own), series._replace(members=earlier, doubt=_EARLIER_JOB)]


def doubts_of(
    run: ObservedRun, series: CheckpointSeries, steps: Sequence[int | None], written: float
) -> list[Ground | None]:
    """Returns, for each member, the reason to doubt that this job wrote it, or None."""
    members = series.members
    if series.records_losses:
        pairs = zip(members, steps, strict=True)
        return [_by_losses(run, member, step, written) for member, step in pairs]
    if not members[0].name.numbers:
        return [None] * len(members)
    times = [member.checkpoint.modified or 0.0 for member in members]
    doubts = list(_by_times(run, times, steps, written))
    for index, (member, step) in enumerate(zip(members, steps, strict=True)):
        if not doubts[index] and _has_other_score(run, member.checkpoint, step):
            doubts[index] = Ground(Reason.STEP_UNCERTAIN)
    return doubts


def without_others_scores(
    run: ObservedRun, checkpoints: Sequence[Checkpoint], shared: Collection[str]
) -> list[Checkpoint]:
    """Leaves out each that has another score in its name, if one of its step has the run's.

    Only the `shared` paths are judged, which lie where other runs may save too.
    """
    scored = [one for one in checkpoints if one.named_scores and one.path in shared]
    others = {one.path for one in scored if _has_other_score(run, one, one.step)}
    taken = {one.step for one in scored if one.path not in others}
    return [one for one in checkpoints if not (one.path in others and one.step in taken)]


def _has_other_score(run: ObservedRun, checkpoint: Checkpoint, step: int | None) -> bool:
    """Whether its name gives a metric a value that the log does not have at about its step.

    A trainer may put the evaluation before into a name, and a script a percentage.
    """
    for metric, value in checkpoint.named_scores:
        # `loss` in a name may stand for any of the run's losses.
        curves = [one for one in run.series.values() if _is_called(one.name, metric)]
        if step is None or not curves:
            continue
        margin = 10.0 ** -len(f"{value:f}".rstrip("0").partition(".")[2])
        near = np.concatenate([_around(curve, step) for curve in curves])
        scaled = np.outer(near, (1.0, 100.0, 0.01))
        if not np.isclose(scaled, value, rtol=_AS_PRINTED, atol=margin).any():
            return True
    return False


def _is_called(name: str, in_file_name: str) -> bool:
    own = set(metrics.words_of(in_file_name))
    return bool(own) and own <= set(metrics.words_of(name))


def _around(curve: Series, step: int) -> Floats:
    at = curve.count_before(step)
    return curve.values[max(at - 1, 0) : at + 2]


def with_bests_checked(
    checkpoints: Sequence[Checkpoint], disputed: Collection[str]
) -> list[Checkpoint]:
    """Doubts the step of a `best.pt` if its file time is out of turn among the numbered files.

    The job may choose its best by another metric, or forget its best score at a resume. The
    `disputed` paths are those that another metric would put elsewhere. Such a file is doubted
    unless it was written along with the numbered files of its own step, and with no others.
    """
    timed = [
        (one.step, one.modified)
        for one in checkpoints
        if one.modified and not (one.label or one.doubt)
    ]
    newest = max((time for _, time in timed), default=0.0)

    def is_out_of_turn(best: Checkpoint) -> bool:
        saved = best.modified or newest
        # Some trainers write it once more as they end.
        return saved < newest - SAME_MOMENT_SECONDS and any(
            abs(time - saved) > SAME_MOMENT_SECONDS and (step - best.step) * (time - saved) < 0
            for step, time in timed
        )

    def checked(best: Checkpoint) -> Checkpoint:
        if is_out_of_turn(best):
            return best._replace(doubt=_MISFIT)
        saved = best.modified or 0.0
        beside = {step for step, time in timed if abs(time - saved) <= SAME_MOMENT_SECONDS}
        if best.path in disputed and beside != {best.step}:
            return best._replace(doubt=Ground(Reason.STEP_UNCERTAIN))
        return best

    return [
        checked(one) if one.label == "best" and not (one.stale or one.guess) else one
        for one in checkpoints
    ]


def with_lasts_placed(
    run: ObservedRun, checkpoints: Sequence[Checkpoint], written: float
) -> list[Checkpoint]:
    """Gives a `last.pt` the step of the numbered file saved with it, if the log then went on."""
    numbered = [one for one in checkpoints if one.modified and not (one.label or one.guess)]
    newest = max(numbered, key=lambda one: one.modified or 0.0, default=None)
    saved, clock = (newest.modified if newest else None) or written, times_of_day(run)
    if newest is None or saved > (clock.last.value if clock else written - _WENT_ON_SECONDS):
        return list(checkpoints)

    def is_its_twin(one: Checkpoint) -> bool:
        is_with_it = abs((one.modified or 0.0) - saved) <= _ONE_SAVE_SECONDS
        return one.label == "last" and one.is_estimated and one.step > newest.step and is_with_it

    return [
        one._replace(step=newest.step, epoch=newest.epoch) if is_its_twin(one) else one
        for one in checkpoints
    ]


def with_ages_checked(
    run: ObservedRun, logs: Sequence[Log], checkpoints: Sequence[Checkpoint], lone: Collection[str]
) -> list[Checkpoint]:
    """Doubts each of the `lone` paths that was written long before its step was.

    An earlier job may have left such a file, as when `final.pt` is days older than the log.
    """
    # A file of several runs has been written since all but its last ended.
    leading = (log for log in logs if log.step == run.step and not log.run_id)
    reached = min((min(log.written, log.provenance.modified) for log in leading), default=0.0)
    return [
        one._replace(doubt=_MISFIT)
        if one.path in lone and not one.stale and _is_too_old(run, one, reached)
        else one
        for one in checkpoints
    ]


def _is_too_old(run: ObservedRun, checkpoint: Checkpoint, reached: float) -> bool:
    """Judges by the log's durations. `reached` is when the run's last step was logged."""
    clock, seconds_since = run.clock, 0.0
    if checkpoint.step < (run.step or 0):
        then = clock.latest(checkpoint.step) if clock and not run.resumes else None
        if not (clock and then) or clock.last.step < (run.step or 0):
            return False
        seconds_since = _UNTIMED_WORK * (clock.last.value - then.value)
    return (checkpoint.modified or reached) < reached - seconds_since - _LEFT_OVER_SECONDS


def _by_losses(run: ObservedRun, member: Member, step: int | None, written: float) -> Ground | None:
    """Compares the losses that a checkpoint records with the log's at the same steps."""
    if step is None or step > (run.step or 0):
        return _EARLIER_JOB if (member.checkpoint.modified or 0.0) < written else _AHEAD
    loss = run.get("loss") or run.training_curve
    if loss is None or not member.losses:
        if member.max_steps and run.max_steps and member.max_steps != run.max_steps:
            return Ground(Reason.OWNER_UNCERTAIN)
        return None if member.checkpoint.is_torn else Ground(Reason.UNSCORED)
    latest = member.losses[0]
    if latest.step < loss.first.step:
        return Ground(Reason.UNSCORED)  # The log began after it.
    recorded = [point for point in member.losses if point.step >= loss.first.step]
    if all(is_value_of(loss, loss.at(point.step) or 0.0, point.value) for point in recorded):
        return None
    # A console's steps are inferred, and may be a record or two off.
    at = loss.count_before(latest.step)
    nearby = loss.values[max(at - len(recorded) - _RECORDS_OFF, 0) : at + _RECORDS_OFF].tolist()
    is_moved = all(any(is_value_of(loss, ours, p.value) for ours in nearby) for p in recorded)
    return Ground(Reason.STEP_UNCERTAIN) if is_moved else _EARLIER_JOB


def _by_times(
    run: ObservedRun, times: Sequence[float], steps: Sequence[int | None], written: float
) -> list[Ground | None]:
    """Judges a series by its file times alone."""
    reach = (run.step or 0) + run.stride
    doubts: list[Ground | None] = [_AHEAD if s is None or s > reach else None for s in steps]
    newest = max((t for t, doubt in zip(times, doubts, strict=True) if not doubt), default=0.0)
    for index, time in enumerate(times):
        # It is beyond the log, and yet older than what the log has passed.
        if doubts[index] and time < min(newest, written) - SAME_MOMENT_SECONDS:
            doubts[index] = _EARLIER_JOB
    own = [index for index, doubt in enumerate(doubts) if doubt is None]
    own_times, own_steps = [times[i] for i in own], [steps[i] or 0 for i in own]
    if doubts.count(_AHEAD) > 1:
        # Either the log lacks much of the run, or the names count something else.
        return [doubt or Ground(Reason.STEP_UNCERTAIN) for doubt in doubts]
    if len(own) < 2:
        return doubts
    lags = _lags(run, own_times, own_steps)
    if not _fit_the_log(run, own_times, own_steps, lags, written):
        return [doubt or _MISFIT for doubt in doubts]
    # Where the log has times of day, they have already accounted for each pause.
    if lags is None:
        for index in own[: _count_before_a_pause(own_times)]:
            doubts[index] = _MISFIT
    return doubts


def _fit_the_log(
    run: ObservedRun,
    times: Sequence[float],
    steps: Sequence[int],
    lags: Floats | None,
    written: float,
) -> bool:
    """Whether a series' file times are plausible for the job that wrote the log."""
    if any(later < earlier - SAME_MOMENT_SECONDS for earlier, later in pairwise(times)):
        return False
    # The log went on after each checkpoint but the last, so a newer file is another job's.
    if times[-2] > written + _SAVING_SECONDS:
        return False
    if lags is not None and lags.min() < -_SAVING_SECONDS:
        return False
    # At its usual pace, the job could not have come from the last one to the log's end so soon.
    usual = np.median(np.diff(times) / np.maximum(np.diff(steps), 1))
    needed = usual * ((run.step or 0) - steps[-1])
    if (
        len(steps) > 2
        and needed > _SAVING_SECONDS
        and abs(written - times[-1]) < _FAR_SOONER * needed
    ):
        return False
    pace = (times[-1] - times[0]) / max(steps[-1] - steps[0], 1)
    expected = pace * ((run.step or 0) - steps[-2])
    # A log that was written long after the last checkpoint may be a later job's or fold's.
    return lags is not None or written - times[-1] <= max(2 * expected, _CLOSING_SECONDS)


def _count_before_a_pause(times: Sequence[float]) -> int:
    """Counts the checkpoints before the last long pause, which may be another job's."""
    pauses = [later - earlier for earlier, later in pairwise(times)]
    usual = sorted(pauses)[(len(pauses) - 1) // 2]
    longest = _USUAL_PAUSES * usual + _LONG_PAUSE_SECONDS
    return max((at + 1 for at, pause in enumerate(pauses) if pause > longest), default=0)


def _lags(run: ObservedRun, times: Sequence[float], steps: Sequence[int]) -> Floats | None:
    """Returns how long after its step's record each was written, if the log has times for all."""
    clock = times_of_day(run)
    if clock is None or steps[0] < clock.first.step:
        return None
    logged = clock.values[clock.steps.searchsorted(steps, "right") - 1]
    lags: Floats = np.array(times) - logged
    return lags
