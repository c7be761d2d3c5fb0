"""Tells what happened to a run, launch by launch.

A job that saved at step 200, crashed at step 230, was resumed and finished has this timeline:

    start     0
    crash   230   CUDA out of memory
    resume  200   30 steps redone
    end     500
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from trainwatch._model.launch_span import LaunchSpan
from trainwatch._model.run import Run
from trainwatch._model.series import Series
from trainwatch._model.status import StatusReason
from trainwatch._text.formatting import plural


class Moment(NamedTuple):
    """One line of a timeline. A `stop` came from outside the job, or has no known cause."""

    event: Literal["start", "resume", "crash", "stop", "end"]
    step: int
    time: float | None
    message: str


class Durations(NamedTuple):
    """The seconds that a run has taken. Those that its logs do not tell are None."""

    # The time within its launches.
    training: float | None = None
    total: float | None = None
    # The time between its launches.
    downtime: float | None = None


def timeline_of(run: Run) -> list[Moment]:
    moments: list[Moment] = []
    last_to_train: LaunchSpan | None = None
    for index, launch in enumerate(run.launches):
        if launch.last_step is None:  # It died before its first step.
            launch = launch._replace(last_step=last_to_train.last_step if last_to_train else 0)
        else:
            moments += _beginning(run, last_to_train, launch)
            last_to_train = launch
        if index < len(run.launches) - 1:
            moments.append(_ending(run, launch, run.launches[index + 1]))
    if has_known_ending(run):
        moments.append(_final_ending(run))
    return moments


def has_known_ending(run: Run) -> bool:
    """Whether something shows how the run ended. A long silence alone does not."""
    return run.ended and run.status_reason is not StatusReason.LONG_SILENCE


def durations_of(run: Run) -> Durations:
    launches = run.launches
    seconds = [launch.seconds for launch in launches if launch.seconds is not None]
    # If the first launch on record is a resume, the time before it is unknown.
    if not launches or len(seconds) < len(launches) or _resumed_from(run, launches[0]):
        return Durations()
    training = sum(seconds)
    gaps = [new.began - old.ended for old, new in pairwise(launches) if new.began and old.ended]
    if len(gaps) < len(launches) - 1:
        return Durations(training)
    downtime = sum(max(gap, 0) for gap in gaps)
    return Durations(training, training + downtime, downtime)


def checkpoint_before(run: Run, first_step: int, kept_step: int | None = None) -> int:
    """Returns the step that a launch resumed from, given the first step that it logged.

    That is the latest of the last record that was kept, the last checkpoint on disk, and the last
    one that the settings call for, which may have been deleted since.
    """
    curve = _main_curve(run)
    last_record = curve.latest(first_step - 1) if curve else None
    last_kept = kept_step or (last_record.step if last_record else 0)
    steps = [checkpoint.step for checkpoint in run.checkpoints if not checkpoint.stale]
    if interval := run.plan.save_interval:
        steps.append((first_step - 1) // interval * interval)
    return max([last_kept, *(step for step in steps if step < first_step)])


def _main_curve(run: Run) -> Series | None:
    """Returns the training curve, or the longest curve of a run that has none, such as a GAN."""
    curves = (series for name, series in run.series.items() if name != "epoch")
    return run.training_curve or max(curves, key=len, default=None)


def _resumed_from(run: Run, launch: LaunchSpan) -> int:
    """Returns the step that a launch resumed from, or 0 if it started from the beginning."""
    if launch.checkpoint_step is not None:
        return launch.checkpoint_step
    first_step = launch.first_step or 0
    if launch.kept_step is None:
        curve = _main_curve(run)
        is_resume = curve is not None and curve.first.step < first_step
    else:
        is_resume = launch.kept_step != 0
    return checkpoint_before(run, first_step, launch.kept_step) if is_resume else 0


def _beginning(run: Run, previous: LaunchSpan | None, launch: LaunchSpan) -> Iterator[Moment]:
    step = _resumed_from(run, launch)
    if previous is None:
        yield Moment("start", 0, None if step else launch.began, "")
        # A first log that begins late may only have lost its head, as a tmux pane does. It is a
        # resume only if it says so.
        if launch.checkpoint_step:
            yield Moment("resume", step, launch.began, "")
        return
    redone = plural(max((previous.last_step or 0) - step, 0), "step") + " redone"
    if step:
        yield Moment("resume", step, launch.began, redone)
    elif _ending(run, previous, launch).event == "end":
        yield Moment("start", 0, launch.began, "")
    else:
        yield Moment("start", 0, launch.began, f"from the beginning; {redone}")


def _ending(run: Run, launch: LaunchSpan, following: LaunchSpan | None = None) -> Moment:
    step, ending = launch.last_step or 0, launch.ending
    if crash := ending.crash:
        cause = crash.reason or crash.message
        return Moment("stop" if crash.was_imposed else "crash", step, launch.ended, cause)
    # A job that starts from the beginning may have another total than the one before it had.
    is_new_job = following and following.last_step and not _resumed_from(run, following)
    has_ended = ending.finished and (is_new_job or not run.max_steps)
    if has_ended or step >= (run.max_steps or math.inf):
        return Moment("end", step, launch.ended, "")
    if ending.interrupted:
        cause = "interrupted"
    elif ending.finished:
        cause = "it was told to stop"
    else:
        cause = "no cause is on record"
    return Moment("stop", step, launch.ended, cause)


def _final_ending(run: Run) -> Moment:
    """Goes by the run's status, which has weighed all its logs and its process."""
    launch = run.launches[-1] if run.launches else LaunchSpan()
    launch = launch._replace(last_step=run.step, ended=launch.ended or run.timing.updated or None)
    if run.status == "finished":
        return Moment("end", run.step or 0, launch.ended, "")
    if run.status_reason is StatusReason.PRUNED:
        return Moment("stop", run.step or 0, launch.ended, "pruned")
    if run.status_reason is StatusReason.EARLY_STOP:
        return Moment("stop", run.step or 0, launch.ended, "it seems to have stopped early")
    moment = _ending(run, launch._replace(ending=launch.ending._replace(crash=run.crash)))
    return moment._replace(event="stop") if moment.event == "end" else moment
