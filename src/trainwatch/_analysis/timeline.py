"""What happened to a run, launch by launch."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from trainwatch._model.launch_span import LaunchSpan
from trainwatch._model.run import Run
from trainwatch._text.formatting import plural


class Moment(NamedTuple):
    event: Literal["start", "resume", "crash", "stop", "end"]
    step: int
    time: float | None
    message: str


class Durations(NamedTuple):
    """In all launches; from the first to the last news; and between launches."""

    training: float | None = None
    total: float | None = None
    downtime: float | None = None


def checkpoint_before(run: Run, first_step: int, kept_step: int | None = None) -> int:
    """The step that a launch went on from, given the first that it logged."""
    loss = run.training_curve
    point = loss.latest(first_step - 1) if loss else None
    logged = kept_step or (point.step if point else 0)
    saved = [c.step for c in run.checkpoints if not c.stale]
    if interval := run.plan.save_interval:
        saved.append((first_step - 1) // interval * interval)
    return max([logged, *(step for step in saved if step < first_step)])


def timeline_of(run: Run) -> list[Moment]:
    moments: list[Moment] = []
    trained: LaunchSpan | None = None
    for index, launch in enumerate(run.launches):
        if launch.last_step is None:  # It died before its first step.
            launch = launch._replace(last_step=trained.last_step if trained else 0)
        else:
            moments += _opening(run, trained, launch)
            trained = launch
        if index < len(run.launches) - 1:
            moments.append(_closing(run, launch))
    if run.ended:
        moments.append(_last_word(run))
    return moments


def durations_of(run: Run) -> Durations:
    launches = run.launches
    seconds = [launch.seconds for launch in launches if launch.seconds is not None]
    if not launches or len(seconds) < len(launches) or _resumed_from(run, launches[0]):
        return Durations()
    gaps = [new.began - old.ended for old, new in pairwise(launches) if new.began and old.ended]
    if len(gaps) < len(launches) - 1:
        return Durations(sum(seconds))
    downtime = sum(max(gap, 0) for gap in gaps)
    return Durations(sum(seconds), sum(seconds) + downtime, downtime)


def _resumed_from(run: Run, launch: LaunchSpan) -> int:
    if launch.checkpoint_step is not None:
        return launch.checkpoint_step
    loss, first = run.training_curve, launch.first_step or 0
    is_resume = launch.kept_step or (launch.kept_step is None and loss and loss.first.step < first)
    return checkpoint_before(run, first, launch.kept_step) if is_resume else 0


def _opening(run: Run, before: LaunchSpan | None, launch: LaunchSpan) -> Iterator[Moment]:
    step = _resumed_from(run, launch)
    redone = plural(max((before.last_step or 0) - step, 0), "step") + " redone" if before else ""
    if not step:
        is_again = before and _closing(run, before).event != "end"
        yield Moment("start", 0, launch.began, f"from the beginning; {redone}" if is_again else "")
        return
    if before is None:
        yield Moment("start", 0, None, "")
    # A first log that begins late may only have lost its head, as a pane does.
    if before or launch.checkpoint_step:
        yield Moment("resume", step, launch.began, redone)


def _closing(run: Run, launch: LaunchSpan) -> Moment:
    step, ending = launch.last_step or 0, launch.ending
    if crash := ending.crash:
        detail = crash.reason or crash.message
        return Moment("stop" if crash.was_imposed else "crash", step, launch.ended, detail)
    if step >= (run.max_steps or (step if ending.finished else step + 1)):
        return Moment("end", step, launch.ended, "")
    told = "it was told to stop" if ending.finished else "no cause is on record"
    return Moment("stop", step, launch.ended, "interrupted" if ending.interrupted else told)


def _last_word(run: Run) -> Moment:
    """The status has weighed all of the run's logs, and its process."""
    launch = run.launches[-1] if run.launches else LaunchSpan()
    launch = launch._replace(last_step=run.step, ended=launch.ended or run.timing.updated or None)
    if run.status == "finished":
        return Moment("end", run.step or 0, launch.ended, "")
    closing = _closing(run, launch._replace(ending=launch.ending._replace(crash=run.crash)))
    return closing._replace(event="stop") if closing.event == "end" else closing
