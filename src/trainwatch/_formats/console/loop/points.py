"""Stores what the recorder has placed: the values at each step, and the time of each step."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass

import numpy as np

from trainwatch._formats.clocks import without_clock_change
from trainwatch._formats.console.loop.dates import days_between
from trainwatch._formats.console.loop.entries import Times
from trainwatch._formats.fields import tabulate
from trainwatch._formats.ingest import Ingest
from trainwatch._model import metrics
from trainwatch._model.curves import PASSIVE, Cells
from trainwatch._model.launch_span import Ending
from trainwatch._model.series import NO_STEP, Ints

# Another process's copy of a line may come this many steps late.
RECENT_STEPS = 3
_MOST_TOTALS_OF_A_NAME = 10
_LEAST_SECOND_VALUES = 3


def second_of(name: str) -> str:
    """Returns the name of a metric's second curve."""
    return f"{name}_2"


class Points:
    """Buffers rows of values, and passes them to an ingest in batches.

    It also handles a value whose step already has a point of that name. If training ends there, the
    value is one of the run's totals. If training goes on, it is counted as lost.
    """

    def __init__(self, ingest: Ingest) -> None:
        self.ingest = ingest
        self._steps: list[int] = []
        self._rows: list[Mapping[str, float]] = []
        self._recent = deque[tuple[int, Mapping[str, float]]](maxlen=RECENT_STEPS)
        self._last_steps: dict[str, int] = {}
        self._last_values: dict[str, float] = {}
        # Values that found their step taken. They are totals unless training goes on.
        self._unplaced: dict[str, float] = {}
        # These are the ones among them that differ from the point which has the step.
        self._contested: set[str] = set()
        # And these came before them, under the same names. As totals they are numbered.
        self._displaced: dict[str, list[float]] = {}
        # Each evaluation's second values, by their steps, until those prove to be a curve.
        self._second_values: dict[str, dict[int, float]] = {}
        # The evaluations whose second values have a curve of their own.
        self.paired: set[str] = set()

    def holds(self, step: int, name: str) -> bool:
        """Whether a metric has a point at this step or a later one."""
        return self._last_steps.get(name, NO_STEP) >= step

    def reaches(self, step: int) -> bool:
        """Whether any metric has a point at this step or a later one."""
        return any(last >= step for last in self._last_steps.values())

    def step_after(self, names: Iterable[str]) -> int:
        """Returns the first step beyond every point of these metrics."""
        return max((self._last_steps.get(name, NO_STEP) for name in names), default=NO_STEP) + 1

    def last_value(self, name: str) -> float | None:
        return self._last_values.get(name)

    def value_at(self, step: int, name: str) -> float | None:
        self.flush()
        series = self.ingest.points.curves().series.get(name)
        return series.at(step) if series else None

    def last_step_in(self, epoch: float) -> int | None:
        """Returns the step of the last point of an epoch, if it has any."""
        self.flush()
        epochs = self.ingest.points.curves().series.get("epoch")
        at = int(epochs.values.searchsorted(epoch, "right")) - 1 if epochs else -1
        return int(epochs.steps[at]) if epochs and at >= 0 and epochs.values[at] == epoch else None

    def evaluations_at(self, step: int) -> dict[str, float]:
        """Returns the evaluations that have a point at this step, with their epoch."""
        self.flush()
        every = self.ingest.points.curves().series.values()
        found = {one.name: one.between(step, step) for one in every}
        values = {name: float(at[0]) for name, at in found.items() if len(at)}
        return {n: v for n, v in values.items() if n == "epoch" or metrics.is_evaluation(n)}

    def put(self, step: int, values: Mapping[str, float]) -> None:
        """Adds values at a step, replacing any that are there."""
        self._steps.append(step)
        self._rows.append(values)
        self._last_steps.update(dict.fromkeys(values, step))
        self._last_values.update(values)
        if self._recent and self._recent[-1][0] == step:
            values = {**self._recent.pop()[1], **values}
        self._recent.append((step, values))

    def put_curve(self, name: str, values: Mapping[int, float]) -> None:
        """Adds points of one metric, at steps that may have passed."""
        for step, value in sorted(values.items()):
            self._steps.append(step)
            self._rows.append({name: value})
            self._last_steps[name], self._last_values[name] = step, value

    def expect_redraw(self, step: int, values: Mapping[str, float]) -> None:
        """Keeps what these values of a bar are about to replace from being counted as lost.

        A bar only samples its batches, and sets its values more often than its count. The last at
        each count stands for the others, but not for a NaN.
        """
        for name, shown in self.recent(step).items():
            new = values.get(name, shown)
            if new != shown and math.isfinite(shown) and math.isfinite(new):
                self.ingest.points.count_replaced(name, -1)

    def recent(self, step: int) -> Mapping[str, float]:
        """Returns the values that were put at one of the last few steps."""
        return next((values for at, values in reversed(self._recent) if at == step), {})

    def put_columns(self, steps: Ints, columns: Mapping[str, Cells]) -> None:
        """Adds many rows at once, each of which is beyond the last."""
        self.flush()
        self.ingest.add_counted(steps, columns)
        for name, (rows, values) in columns.items():
            self._last_steps[name] = int(steps[rows[-1]])
            self._last_values[name] = values[-1]

    def put_beside(self, step: int, values: Mapping[str, float]) -> None:
        """Adds values at a step, but replaces a point only with one that is not finite."""
        taken = {name: value for name, value in values.items() if self.holds(step, name)}
        broken = {
            n for n, v in taken.items() if not math.isfinite(v) and self._last_steps[n] == step
        }
        for name, value in taken.items():
            if name in PASSIVE:
                continue
            if value != self._unplaced.get(name) and name in self._contested:
                self._displace(name)
            if name not in broken and value != self._last_values[name]:
                self._contested.add(name)
            self._unplaced[name] = value
        kept = values.keys() - taken.keys() | broken
        if "epoch" in taken and taken["epoch"] == self.recent(step).get("epoch"):
            kept.add("epoch")  # It keeps an evaluation in its epoch, if the next begins here.
        self.put(step, {name: value for name, value in values.items() if name in kept})

    def contests(self, step: int) -> int:
        """Returns how often values have found this step taken, if nothing is beyond it."""
        if not self._contested or self.step_after(self._unplaced) != step + 1:
            return 0
        return 1 + max(map(len, self._displaced.values()), default=0)

    @property
    def crowded(self) -> list[str]:
        """The metrics that have had three or more values at the last step."""
        return list(self._displaced)

    def put_contested(self, step: int) -> None:
        """Adds the values that found their step taken, in turn from this step on."""
        last, earlier = self._unplaced, self._displaced
        self._contested, self._displaced = set(), {}
        self.go_on()
        turns = max(map(len, earlier.values()), default=0)
        for turn in range(turns):
            self.put(step + turn, {n: row[turn] for n, row in earlier.items() if turn < len(row)})
        self.put(step + turns, last)

    def forget_contested(self, names: Set[str]) -> None:
        """Forgets these metrics' values that found their step taken, since they have another."""
        self._contested = self._contested - names
        self._unplaced = {n: value for n, value in self._unplaced.items() if n not in names}
        self._displaced = {n: row for n, row in self._displaced.items() if n not in names}

    def count_lost(self, values: Mapping[str, float], kept: Mapping[str, float]) -> None:
        """Counts the values that give way to others before they have been put anywhere."""
        for name, value in values.items():
            self.ingest.points.count_replaced(name, int(kept.get(name) != value))

    def sum_up(self, values: Mapping[str, float]) -> None:
        """Keeps values that a job prints after its training."""
        self._unplaced |= values

    def go_on(self) -> None:
        """Notes that training goes on, so the values that found their step taken were no totals."""
        if self._unplaced:
            for name in sorted(self._contested):
                self._keep_second(name)
            for name, values in self._displaced.items():
                self.ingest.points.count_replaced(name, len(values))
            self._unplaced, self._contested, self._displaced = {}, set(), {}

    def begin_launch(self, step: int, ending: Ending, is_announced: bool) -> None:
        """Training starts again at `step`, after a launch that had this ending."""
        self.flush()
        self._recent.clear()
        self._second_values = {}
        self.ingest.note_ending(ending)
        self.ingest.begin_launch(step, is_announced)
        self._unplaced, self._contested, self._displaced = {}, set(), {}
        self._last_steps = {n: self.ingest.points.last_step_of(n) for n in self._last_steps}

    def flush(self) -> None:
        if self._rows:
            steps = np.array(self._steps, np.int64)
            self.ingest.add_counted(steps, tabulate(self._rows).columns)
        self._steps = []
        self._rows = []
        numbered = {
            f"{name} ({number})": value
            for name, values in self._displaced.items()
            for number, value in enumerate(values, 1)
        }
        self.ingest.points.totals = self._unplaced | numbered

    def _keep_second(self, name: str) -> None:
        """Gives a value that found its step taken a curve of its own, if that keeps happening.

        A script may evaluate on two sets, and print both results under one name.
        """
        points, second = self.ingest.points, second_of(name)
        is_new = second not in self._last_steps
        if name in self._displaced or not metrics.is_evaluation(name):
            points.count_replaced(name)
        elif name in self.paired:
            self.put_curve(second, {self._last_steps[name]: self._unplaced[name]})
        else:
            held = self._second_values.setdefault(name, {})
            held[self._last_steps[name]] = self._unplaced[name]
            points.count_replaced(name)
            if len(held) == _LEAST_SECOND_VALUES and is_new:
                self.paired.add(name)
                self.put_curve(second, held)
                points.count_replaced(name, -len(held))

    def keep_last_second_values(self) -> None:
        """Adds the last step's second values to their curves, since the text ends here."""
        for name in sorted(self.paired & (self._contested - self._displaced.keys())):
            self._keep_second(name)
            self._contested.remove(name)
            del self._unplaced[name]

    def _displace(self, name: str) -> None:
        """Makes room for a further value of a name, as in a final report on each class."""
        self._contested.remove(name)
        earlier = self._displaced.setdefault(name, [])
        if len(earlier) < _MOST_TOTALS_OF_A_NAME:
            earlier.append(self._unplaced[name])
        else:
            self.ingest.points.count_replaced(name)


_DAY = 86400.0
# Clocks are put back by an hour, and lines may come a little out of order.
_FURTHEST_BACK = 3660.0
_LONGEST_STEP = 1e6


@dataclass
class Stopwatch:
    """Adds up the seconds of training, from whichever times the entries carry.

    It prefers the time of day, then the elapsed time, and then the time of one step.
    """

    seconds: float = 0.0
    # Where the present launch began.
    launched: float = 0.0
    seconds_each_step: float | None = None
    # It goes by the time of day, so it also counts the time between launches.
    runs_on: bool = False
    _last: Times | None = None
    _elapsed_falls: bool = False

    def read(self, times: Times, steps_on: int, is_new_count: bool) -> float | None:
        """Returns the seconds so far, `steps_on` steps after the last call, or None if unknown.

        `is_new_count` is true at a new epoch or launch, where elapsed times may start again.
        """
        last = self._last or Times(times.time_of_day, elapsed=0.0)
        self._last = times
        before = self.seconds
        if times.time_of_day is not None and last.time_of_day is not None:
            self.runs_on = True
            passed = (times.time_of_day - last.time_of_day) % _DAY
            passed -= _DAY * (passed > _DAY - _FURTHEST_BACK)
            if last.date and times.date and (passed < 0 or last.date != times.date):
                days = days_between(last.date, times.date)
                if days is not None:
                    passed = max(passed, days * _DAY + times.time_of_day - last.time_of_day)
            expected = self.seconds_each_step and self.seconds_each_step * steps_on
            self.seconds += max(without_clock_change(passed, expected), 0.0)
        elif times.elapsed is not None and not self._elapsed_falls:
            passed = times.elapsed - (last.elapsed or 0.0)
            self._elapsed_falls = passed < 0 and not is_new_count and steps_on > 0
            self.seconds += passed if passed >= 0 else times.elapsed
        elif times.each_step is not None and 0 <= times.each_step < _LONGEST_STEP:
            self.seconds += times.each_step * max(steps_on, 0)
        else:
            return None
        if steps_on > 0:
            self.seconds_each_step = (self.seconds - before) / steps_on
        return self.seconds

    def restart_bar(self) -> None:
        """Notes that a new bar has begun, whose elapsed time counts from zero."""
        if self._last:
            self._last = self._last._replace(elapsed=0.0)
