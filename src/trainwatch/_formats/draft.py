"""A log while it is being read."""

from __future__ import annotations

import copy
from collections.abc import Mapping

from trainwatch._model.curves import Cells, CurveBuilder
from trainwatch._model.launch_span import Ending, LaunchSpan
from trainwatch._model.log import Launch, Log, Progress
from trainwatch._model.problem import Problem, ProblemKind
from trainwatch._model.samples import SampleIndex
from trainwatch._model.series import NO_STEP, Ints
from trainwatch._model.traits import Traits

# Past this many topics the rest are counted under one.
_MOST_TOPICS = 20


class Skips:
    """What was left out of a log: the first case under each topic, and a count of the others."""

    def __init__(self) -> None:
        self._by_topic: dict[str, tuple[str, int]] = {}

    def add(self, reason: str, count: int = 1, topic: str = "") -> None:
        if topic not in self._by_topic and len(self._by_topic) >= _MOST_TOPICS:
            topic = ""
        first, before = self._by_topic.get(topic, (reason, 0))
        self._by_topic = {**self._by_topic, topic: (first, before + count)}

    def problems(self) -> tuple[Problem, ...]:
        """Their path is for the source to fill in."""
        return tuple(
            Problem("", f"{first}; skipped", ProblemKind.SKIPPED, count - 1)
            for _, (first, count) in sorted(self._by_topic.items())
        )


class LogDraft:
    def __init__(self) -> None:
        self.points = CurveBuilder()
        self.progress = Progress()
        self.launch = Launch()
        self.ending = Ending()
        self.skips = Skips()
        # Forks share it, and add nothing.
        self.samples = SampleIndex()

    @property
    def step(self) -> int:
        """NO_STEP if it has none yet."""
        declared = self.progress.step
        return max(self.points.frontier, NO_STEP if declared is None else declared)

    def add(self, steps: Ints, table: Mapping[str, Cells]) -> None:
        rewinds = self.points.rewinds
        self.points.add(steps, table)
        self._follow_rewinds(rewinds)

    def rewind(self, step: int) -> None:
        rewinds = self.points.rewinds
        self.points.rewind(step)
        self._follow_rewinds(rewinds)

    def note_ending(self, ending: Ending, reached: int | None = None) -> None:
        """Of the launch so far. It counts if steps go back before they pass it."""
        launch, last = self.launch, max(self.step, reached or 0)
        began = launch.process.started if launch.process else None
        self.points.closing = LaunchSpan(
            None, last, began, launch.last_wall_time, ending, launch.seconds, launch.checkpoint_step
        )

    def carry_on(self) -> None:
        """Training goes on after what looked like its end."""
        if self.ending != Ending():
            self.note_ending(self.ending)
        self.ending, self.points.totals = Ending(), {}

    def declare_step(self, step: int | None) -> None:
        self.progress = self.progress._replace(step=step)

    def declare_total(self, max_steps: int | None) -> None:
        self.progress = self.progress._replace(max_steps=max_steps)

    def fork(self) -> LogDraft:
        twin = copy.copy(self)
        twin.points, twin.skips = self.points.fork(), copy.copy(self.skips)
        return twin

    def log(self, traits: Traits) -> Log:
        problems = self.skips.problems()
        if contested := self.points.contested:
            cause = f"has several values of {contested[0]} at a step, and only one of them is kept"
            problems = (*problems, Problem("", cause, ProblemKind.SKIPPED))
        return Log(
            self.points.curves(),
            traits,
            self.progress,
            self.launch,
            self.ending,
            dict(self.points.totals),
            problems=problems,
            samples=self.samples.tracks(),
        )

    def _follow_rewinds(self, before: int) -> None:
        if self.points.rewinds != before:
            self.declare_step(None)
            self.ending = Ending()
