"""What an MLflow run means, whether it is kept in files or in tables."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from trainwatch._formats.io.reader import RereadError
from trainwatch._formats.settings import FlatSettings, flatten
from trainwatch._formats.trackers.history import RunFacts, TrackedHistory
from trainwatch._model.curves import Cells
from trainwatch._model.launch_span import Cause, Crash, Ending
from trainwatch._model.log import Log
from trainwatch._model.metrics import SYSTEM, is_evaluation
from trainwatch._model.roles import main_loss
from trainwatch._model.series import Floats, Ints

NAME_TAG, PARENT_TAG, SCRIPT_TAG = "mlflow.runName", "mlflow.parentRunId", "mlflow.source.name"
_ENDINGS = {
    "FINISHED": Ending(finished=True),
    "FAILED": Ending(crash=Crash(Cause.ERROR, "MLflow has marked the run as failed")),
    "KILLED": Ending(interrupted=True),
}
_WORDS = {"True": True, "False": False, "None": None}
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?(e[-+]\d\d)?")
_LARGEST_STEP = 2**53
# A step this many times short of the loss's counts something else.
_OWN_AXIS = 2

# A metric's name, and its milliseconds, steps and values.
Points = tuple[str, Ints, Ints, Floats]


def ending_of(status: str) -> Ending:
    return _ENDINGS.get(status, Ending())


def settings_of(parameters: Mapping[str, str]) -> FlatSettings:
    """MLflow keeps each as text."""
    return flatten({name: _typed(text) for name, text in sorted(parameters.items())})


def _typed(text: str) -> object:
    if found := _NUMBER.fullmatch(text):
        return float(text) if found[2] or found[3] else int(text)
    return _WORDS.get(text, text)


class _Course:
    """How one metric's steps have gone so far."""

    def __init__(self) -> None:
        self.count = self.repeats = self.first_step = 0
        # Its latest point's milliseconds and step.
        self.latest = (-_LARGEST_STEP, -_LARGEST_STEP)
        # Its steps have been 0, 1, 2 or 1, 2, 3, as epochs are.
        self.is_counting = True
        # A last point with no step, after some that had one. It is a result, unless more follow.
        self.held: tuple[Ints, Ints, Floats] | None = None


class MetricPoints:
    """Each metric has steps of its own. Their times put them in one order."""

    def __init__(self, history: TrackedHistory) -> None:
        self._history = history
        self._courses = defaultdict[str, _Course](_Course)

    def add(self, metrics: Iterable[Points]) -> None:
        found: dict[str, Points] = {}
        for name, times, steps, values in metrics:
            order = np.lexsort((steps, times))
            order = order[np.abs(steps[order]) < _LARGEST_STEP]
            if name.startswith(SYSTEM):
                self._history.system.add(name, times[order] / 1000, values[order])
            elif len(order) and (
                taken := self._taken(name, times[order], steps[order], values[order])
            ):
                found[name] = taken
        loss = main_loss(tuple(self._courses))
        if found:
            self._add_rows([self._on_the_losses_steps(one, loss, found) for one in found.values()])

    def log(self, facts: RunFacts) -> Log:
        results = {name: float(c.held[2][0]) for name, c in self._courses.items() if c.held}
        return self._history.log(facts, results)

    def _taken(self, name: str, times: Ints, steps: Ints, values: Floats) -> Points | None:
        course, hints = self._courses[name], self._history.hints
        if course.held:
            times, steps = np.append(course.held[0], times), np.append(course.held[1], steps)
            values = np.append(course.held[2], values)
        if course.count and (times[0], steps[0]) < course.latest:
            hints.is_out_of_order = True  # Asynchronous logging delivers so.
            raise RereadError
        before_last = steps[-2] if len(steps) > 1 else course.latest[1]
        course.held = (
            (times[-1:], steps[-1:], values[-1:]) if steps[-1] == 0 < before_last else None
        )
        if course.held:
            times, steps, values = times[:-1], steps[:-1], values[:-1]
        if not len(steps):
            return None
        course.first_step = course.first_step if course.count else int(steps[0])
        positions = course.count + np.arange(len(steps))
        if name not in hints.no_steps and self._would_lose_points(course, steps):
            hints.no_steps.add(name)
            raise RereadError
        course.is_counting &= course.first_step in (0, 1) and bool(
            (steps == positions + course.first_step).all()
        )
        course.count, course.latest = course.count + len(steps), (int(times[-1]), int(steps[-1]))
        return name, times, positions if name in hints.no_steps else steps, values

    def _would_lose_points(self, course: _Course, steps: Ints) -> bool:
        """As when no step is given, or it is the epoch, or starts again with each epoch."""
        if self._history.hints.dialect.traits.counts_training:
            return False
        moves = np.diff(steps, prepend=course.latest[1])
        course.repeats += int((moves == 0).sum())
        # A resume may log one step again, but not the first.
        return course.repeats > 1 or bool(((moves <= 0) & (steps <= course.first_step)).any())

    def _on_the_losses_steps(
        self, points: Points, loss: str | None, found: Mapping[str, Points]
    ) -> Points:
        """An evaluation that counts epochs, or nothing, goes where the loss was at that time."""
        name, times, steps, values = points
        no_steps = self._history.hints.no_steps
        is_adrift = name in no_steps or loss in no_steps
        if not (loss and is_evaluation(name) and (is_adrift or self._courses[name].is_counting)):
            return points
        clock, reached = self._history.draft.points.curves().clock, np.full(len(times), -1)
        earlier = [(clock.values, clock.steps)] if clock else []
        for loss_times, loss_steps in earlier + [
            (p[1] / 1000, p[2]) for p in [found.get(loss)] if p
        ]:
            at = loss_times.searchsorted(times / 1000, "right") - 1
            reached = np.where(at >= 0, loss_steps[at], reached)
        is_moved = (reached >= 0) & (is_adrift | (_OWN_AXIS * steps < reached))
        return name, times, np.where(is_moved, reached, steps), values

    def _add_rows(self, found: list[Points]) -> None:
        times, steps = (np.concatenate([one[field] for one in found]) for field in (1, 2))
        order = np.lexsort((steps, times))
        times, steps = times[order], steps[order]
        begins_row = np.append(True, (times[1:] != times[:-1]) | (steps[1:] != steps[:-1]))
        rows = np.empty(len(order), np.int64)
        rows[order] = begins_row.cumsum() - 1
        parts = np.split(rows, np.cumsum([len(values) for *_, values in found]))
        table = {one[0]: Cells(part, one[3]) for one, part in zip(found, parts, strict=False)}
        self._history.add(steps[begins_row], times[begins_row] / 1000, table)
