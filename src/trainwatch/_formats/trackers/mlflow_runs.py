"""Interprets an MLflow run's status, parameters and points, whether from files or from tables."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from trainwatch._formats.settings import FlatSettings, flatten
from trainwatch._formats.steps import LARGEST_STEP, Course, Stamps
from trainwatch._formats.trackers.history import RunFacts, TrackedHistory
from trainwatch._model.curves import Cells
from trainwatch._model.launch_span import Cause, Crash, Ending
from trainwatch._model.log import Log
from trainwatch._model.metrics import SYSTEM, is_evaluation
from trainwatch._model.roles import main_loss
from trainwatch._model.series import Floats, Ints

NAME_TAG, PARENT_TAG, SCRIPT_TAG = "mlflow.runName", "mlflow.parentRunId", "mlflow.source.name"
COMMIT_TAG = "mlflow.source.git.commit"
NOTE_TAG = "mlflow.note.content"
# MLflow's own tags begin so. All others are the user's.
OWN_TAGS = "mlflow."
_ENDINGS = {
    "FINISHED": Ending(finished=True),
    "FAILED": Ending(crash=Crash(Cause.ERROR, "MLflow has marked the run as failed")),
    "KILLED": Ending(interrupted=True),
}
_WORDS = {"True": True, "False": False, "None": None}
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?(e[-+]\d\d)?")
# A step this many times short of the loss's counts something else.
_OWN_AXIS = 2

# A metric's name, and its milliseconds, steps and values.
Points = tuple[str, Ints, Ints, Floats]


def ending_of(status: str) -> Ending:
    return _ENDINGS.get(status, Ending())


def tags_of(tags: Mapping[str, str]) -> tuple[str, ...]:
    """Returns the user's tags, each as `name=value`, or as its name if it has no value."""
    pairs = sorted(pair for pair in tags.items() if not pair[0].startswith(OWN_TAGS))
    return tuple(f"{name}={value}" if value else name for name, value in pairs)


def settings_of(parameters: Mapping[str, str]) -> FlatSettings:
    """Restores the types of parameters, which MLflow keeps as text."""
    return flatten({name: _typed(text) for name, text in sorted(parameters.items())})


def _typed(text: str) -> object:
    if found := _NUMBER.fullmatch(text):
        return float(text) if found[2] or found[3] else int(text)
    return _WORDS.get(text, text)


def _logged_order(times: Ints, steps: Ints, step_before: int) -> Ints:
    """Returns the order in which a metric's points were logged, given the step before them.

    Points of one millisecond go by their steps if those then go on rising, since asynchronous
    logging writes in any order. Otherwise the steps began again, and the order of writing holds.
    """
    order = np.lexsort((steps, times))
    falls = np.diff(steps[order], prepend=step_before) <= 0
    if not falls.any():
        return order
    began_again = np.isin(times, times[order][falls])
    return np.lexsort((np.where(began_again, 0, steps), times))


class _Metric:
    """What is known of one metric's points so far."""

    def __init__(self) -> None:
        self.count = 0
        self.course = Course()
        # Its latest point's milliseconds and step.
        self.latest = (-LARGEST_STEP, -LARGEST_STEP)
        self.latest_value = np.nan
        # Its steps have been 0, 1, 2 or 1, 2, 3, as epochs are.
        self.is_counting = True
        # A last point with no step, after some that had one. It is a result, unless more follow.
        self.pending: tuple[Ints, Ints, Floats] | None = None


class MetricPoints:
    """Merges MLflow's metrics, each of which has steps of its own, into rows by time.

    Scripts often log with no step, which MLflow stores as 0, or log an evaluation by its epoch.
    These cases are repaired:

        metric      logged steps         result
        loss        100, 200, 300        They are kept.
        val_loss    1, 2, 3              Each goes to the step that the loss had at that time.
        lr          0, 0, 0              They become the positions 0, 1, 2.
        accuracy    100, 200, 0          The last value goes to the summary, unless more follow.
    """

    def __init__(self, history: TrackedHistory) -> None:
        self._history = history
        self._metrics = defaultdict[str, _Metric](_Metric)

    def add(self, metrics: Iterable[Points]) -> None:
        """Adds the new points of several metrics. One out of order starts the reading over."""
        found: dict[str, Points] = {}
        for name, times, steps, values in metrics:
            before = self._metrics[name].latest[1] if name in self._metrics else -LARGEST_STEP
            order = _logged_order(times, steps, before)
            order = order[np.abs(steps[order]) < LARGEST_STEP]
            if name.startswith(SYSTEM):
                self._history.system.add(name, times[order] / 1000, values[order])
            elif len(order) and (
                taken := self._taken(name, times[order], steps[order], values[order])
            ):
                found[name] = taken
        loss = main_loss(tuple(self._metrics))
        if found:
            self._add_rows([self._on_the_losses_steps(one, loss, found) for one in found.values()])

    def log(self, facts: RunFacts) -> Log:
        results = {name: float(c.pending[2][0]) for name, c in self._metrics.items() if c.pending}
        log = self._history.log(facts, results)
        traits = log.traits._replace(calls_any_exit_finished=not log.traits.counts_training)
        return dataclasses.replace(log, traits=traits)

    def _taken(self, name: str, times: Ints, steps: Ints, values: Floats) -> Points | None:
        """Returns the points to add, with positions for steps if their own are useless."""
        metric = self._metrics[name]
        hints = self._history.hints
        if metric.pending:
            times, steps = np.append(metric.pending[0], times), np.append(metric.pending[1], steps)
            values = np.append(metric.pending[2], values)
        if metric.count and (times[0], steps[0]) < metric.latest:
            hints.is_out_of_order = True  # Asynchronous logging delivers so.
            hints.read_again()
        before_last = steps[-2] if len(steps) > 1 else metric.latest[1]
        metric.pending = None
        if steps[-1] == 0 < before_last:
            metric.pending = times[-1:], steps[-1:], values[-1:]
            times, steps, values = times[:-1], steps[:-1], values[:-1]
        if not len(steps):
            return None
        course = metric.course
        positions = metric.count + np.arange(len(steps))
        # Lightning logs its epoch again with each call. A point that comes twice is not lost.
        is_copy = (steps == np.append(metric.latest[1], steps[:-1])) & (steps > 0)
        is_copy &= values == np.append(metric.latest_value, values[:-1])
        course.follow(steps[~is_copy])
        metric.latest_value = float(values[-1])
        is_trusted = hints.tag_dialect and hints.tag_dialect.traits.counts_training
        if course.loses_points and not is_trusted:
            hints.learn(
                stepless=hints.stepless | {name}, is_late=bool(self._history.ingest.points.names)
            )
        is_counting = course.first in (0, 1) and (steps == positions + course.first).all()
        metric.is_counting &= bool(is_counting)
        metric.count, metric.latest = metric.count + len(steps), (int(times[-1]), int(steps[-1]))
        return name, times, positions if name in hints.stepless else steps, values

    def _on_the_losses_steps(
        self, points: Points, loss: str | None, found: Mapping[str, Points]
    ) -> Points:
        """Moves an evaluation that counts epochs, or nothing, to the loss's steps."""
        name, times, steps, values = points
        stepless = self._history.hints.stepless
        is_adrift = name in stepless or loss in stepless
        if not (loss and is_evaluation(name) and (is_adrift or self._metrics[name].is_counting)):
            return points
        clock = self._history.ingest.points.curves().clock
        reached = np.full(len(times), -1)
        timelines = [(clock.values, clock.steps)] if clock else []
        if loss in found:
            _, new_times, new_steps, _ = found[loss]
            timelines.append((new_times / 1000, new_steps))
        for loss_times, loss_steps in timelines:
            at = loss_times.searchsorted(times / 1000, "right") - 1
            reached = np.where(at >= 0, loss_steps[at], reached)
        is_moved = (reached >= 0) & (is_adrift | (_OWN_AXIS * steps < reached))
        return name, times, np.where(is_moved, reached, steps), values

    def _add_rows(self, found: list[Points]) -> None:
        """Makes a row of the points that share a time and a step, and adds the rows."""
        times, steps = (np.concatenate([one[field] for one in found]) for field in (1, 2))
        order = np.lexsort((steps, times))
        times, steps = times[order], steps[order]
        begins_row = np.append(True, (times[1:] != times[:-1]) | (steps[1:] != steps[:-1]))
        rows = np.empty(len(order), np.int64)
        rows[order] = begins_row.cumsum() - 1
        parts = np.split(rows, np.cumsum([len(values) for *_, values in found]))
        table = {one[0]: Cells(part, one[3]) for one, part in zip(found, parts, strict=False)}
        self._history.add(table, Stamps(steps[begins_row], times[begins_row] / 1000))
