"""Immutable snapshots of a run: all that the screen and the reports get to see."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from trainwatch._model import metrics
from trainwatch._model.metrics import Direction, Roles
from trainwatch._model.problem import Problem
from trainwatch._model.series import Series
from trainwatch._model.traits import Traits

Status = Literal["running", "stalled", "stopped", "failed", "finished"]
Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")
_T = TypeVar("_T")


class SourceNote(NamedTuple):
    path: str
    format: str
    label: str
    traits: Traits = Traits()


class Alert(NamedTuple):
    rule: str
    severity: Severity
    active: bool
    step: int
    raised_step: int
    message: str
    advice: str
    metric: str | None = None
    # Tells apart episodes of one rule that begin at the same step.
    variant: str = ""
    # How often the same trouble has struck at this step before.
    repeat: int = 0
    title: str = ""

    @property
    def episode(self) -> tuple[str, int, str, int]:
        return self.rule, self.step, self.variant, self.repeat

    @property
    def loud(self) -> bool:
        return self.severity != "info"


class Checkpoint(NamedTuple):
    path: str
    step: int
    epoch: float | None = None
    exists: bool = False
    bytes: int | None = None
    modified: float | None = None
    complete: bool = True
    # None where that cannot be told without opening it.
    resumable: bool | None = False
    # Left by an earlier job in the same folder: the run's curves say nothing of it.
    stale: bool = False
    # What its trainer's command line takes it with.
    resume_flag: str = ""


class RecordedBest(NamedTuple):
    """What the trainer itself called best, as of step `as_of`."""

    value: float | None
    step: int | None
    path: str | None
    as_of: int
    metric: str | None = None


class Best(NamedTuple):
    metric: str
    direction: Direction
    value: float
    step: int
    epoch: float | None
    checkpoint: Checkpoint | None


class Plan(NamedTuple):
    """What a job's settings say that it will do, in no trainer's own words."""

    epochs: float | None = None
    log_interval: int | None = None
    save_interval: int | None = None
    saves_each_epoch: bool = False
    # Beyond this many the oldest is deleted.
    most_saves: int | None = None
    # The names that the metric which it chooses its best by may have, the likeliest first.
    best_metrics: tuple[str, ...] = ()
    best_direction: Direction | None = None


class Failure(NamedTuple):
    """From this step on, the weights are not to be trusted."""

    what: str
    step: int


class Timing(NamedTuple):
    updated: float = 0.0
    steps_per_second: float | None = None
    ends: float | None = None
    # The longest silence that is still normal, where the run's rhythm is known.
    patience: float | None = None
    saves_only: bool = False
    freshest: str = ""


class Gpu(NamedTuple):
    """Fields that the card does not report are None."""

    number: int
    name: str
    utilisation: int | None
    memory_used: int | None
    memory_total: int | None
    temperature: int | None
    watts: float | None
    pids: frozenset[int] = frozenset()
    history: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Run:
    # The least of its logs' keys, so that it is the same however the run was come upon.
    key: str
    name: str
    path: Path
    series: Mapping[str, Series]
    status: Status = "running"
    step: int | None = None
    max_steps: int | None = None
    epoch: float | None = None
    # Seconds on some real clock at each step. Only differences mean anything.
    clock: Series | None = None
    timing: Timing = field(default_factory=Timing)
    sources: tuple[SourceNote, ...] = ()
    summary: Mapping[str, float] = field(default_factory=dict)
    config: Mapping[str, object] = field(default_factory=dict)
    plan: Plan = field(default_factory=Plan)
    resumes: tuple[int, ...] = ()
    checkpoints: tuple[Checkpoint, ...] = ()
    recorded_best: RecordedBest | None = None
    device: int | None = None
    crash: str | None = None
    process_gone: bool = False
    pids: frozenset[int] = frozenset()
    tail: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    # Its other logs' keys. It may have gone by one of them, before it had all its logs.
    aliases: tuple[str, ...] = ()
    failure: Failure | None = None
    # Metrics whose zeros are a fault, and so no record low.
    false_zeros: frozenset[str] = frozenset()
    best: Best | None = None
    alerts: tuple[Alert, ...] = ()

    @cached_property
    def roles(self) -> Roles:
        return metrics.roles_of(self.series)

    @cached_property
    def metric_names(self) -> list[str]:
        return metrics.by_interest(self.series, self.roles)

    @cached_property
    def quantities(self) -> dict[str, str]:
        """This run's name for each quantity."""
        return {metrics.quantity(name, self.roles): name for name in reversed(self.metric_names)}

    def entry_in(self, by_key: Mapping[str, _T]) -> _T | None:
        """What was kept for this run, under its present key or an earlier one."""
        if self.key in by_key:
            return by_key[self.key]
        return next((by_key[key] for key in self.aliases if key in by_key), None)

    def get(self, name: str | None) -> Series | None:
        return None if name is None else self.series.get(name)

    def find(self, name: str) -> Series | None:
        """The series of this name, or the same quantity under this trainer's name for it."""
        return self.get(name) or self.get(self.quantities.get(metrics.quantity(name, Roles())))

    def epoch_at(self, step: int) -> float | None:
        epochs = self.get("epoch")
        point = epochs.latest(step) if epochs else None
        return point.value if point else None

    @property
    def ended(self) -> bool:
        return self.status not in ("running", "stalled")

    @property
    def progress(self) -> float | None:
        if self.step is None or not self.max_steps:
            return None
        return min(max(self.step / self.max_steps, 0.0), 1.0)

    def eta(self, now: float) -> float | None:
        ends = self.timing.ends
        return max(ends - now, 0.0) if ends is not None and self.status == "running" else None

    @cached_property
    def usable_checkpoints(self) -> list[Checkpoint]:
        """On disk, complete, and this job's own."""
        return [c for c in self.checkpoints if c.exists and c.complete and not c.stale]

    @cached_property
    def active_alerts(self) -> list[Alert]:
        return [alert for alert in self.alerts if alert.active]

    @cached_property
    def worst_alert(self) -> Alert | None:
        """The gravest active alert."""
        return max(self.active_alerts, key=lambda a: SEVERITIES.index(a.severity), default=None)

    @property
    def alarming(self) -> bool:
        return self.worst_alert is not None and self.worst_alert.loud


class Loading(NamedTuple):
    what: str
    fraction: float | None


class Snapshot(NamedTuple):
    """Everything known at one moment."""

    runs: tuple[Run, ...] = ()
    # Trouble that belongs to no run, such as an unreadable folder.
    problems: tuple[Problem, ...] = ()
    loading: Loading | None = None
    # Whether every run that was there at the start has been read.
    complete: bool = False
    watching: str = ""
    gpus: tuple[Gpu, ...] = ()
    # The runs are those of the user's running jobs, wherever they are.
    shows_jobs: bool = False
