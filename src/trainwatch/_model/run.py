"""A run is one training, merged from all of its logs and launches.

`ObservedRun` holds what was read from files and processes. `Run` adds what the rules made of
it: its alerts and its best point. Both are immutable.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from trainwatch._model import metrics
from trainwatch._model.alert import SEVERITIES, Alert
from trainwatch._model.checkpoint import Checkpoint, UnplacedModel
from trainwatch._model.corrections import NO_CORRECTIONS, Corrections
from trainwatch._model.inference import Inference
from trainwatch._model.launch_span import Crash, LaunchSpan
from trainwatch._model.metrics import (
    SYSTEM,
    Direction,
    Kind,
    direction,
    is_loss_of_a_set,
    is_precision_or_recall,
    is_test,
    words_of,
)
from trainwatch._model.notes import NO_NOTES, Notes
from trainwatch._model.output import Output
from trainwatch._model.problem import Problem, ProblemKind
from trainwatch._model.processes import Processes
from trainwatch._model.roles import (
    DIRECTION_OF_ROLE,
    EVALUATION_ROLES,
    KIND_OF_ROLE,
    Roles,
    by_interest,
    quantity,
    roles_of,
)
from trainwatch._model.samples import SampleTrack
from trainwatch._model.schedule import Change
from trainwatch._model.series import Series
from trainwatch._model.status import Status, StatusReason, Timing
from trainwatch._model.training import Training, featured_in, objective_of, training_of
from trainwatch._model.traits import Traits
from trainwatch._model.trial import Trial

_T = TypeVar("_T")
_R = TypeVar("_R", bound="ObservedRun")
_MOST_SETS = 8


class SourceNote(NamedTuple):
    """One of the logs that a run was made from."""

    path: str
    format: str
    label: str
    traits: Traits = Traits()


class Tracking(NamedTuple):
    """What an experiment tracker knows a run as."""

    id: str
    name: str = ""
    project: str = ""
    group: str = ""
    # The id of the run that it is nested in.
    parent: str = ""
    began: float | None = None
    # As its settings spell it, and the folder that the job is likely to have worked in.
    output_folder: str = ""
    working_folder: str = ""
    script: str = ""
    command: tuple[str, ...] = ()
    # The words after the script, where the tracker has only those.
    arguments: tuple[str, ...] = ()
    # The code that it ran, and the name and version of each package that was installed.
    commit: str = ""
    packages: tuple[tuple[str, str], ...] = ()
    # What the user has told the tracker about it.
    tags: tuple[str, ...] = ()
    note: str = ""


class Allocation(NamedTuple):
    """A run's job, as its scheduler tells of it."""

    scheduler: str
    id: str
    # The scheduler's own word, in lower case.
    state: str
    # It is running, or is yet to.
    is_active: bool
    node: str = ""
    # Why it waits.
    reason: str = ""
    # When its time limit comes, on our own clock.
    ends: float | None = None
    # It is set to be requeued, or another job waits to carry on from it.
    goes_on: bool = False
    # This very process runs in it.
    holds_us: bool = False

    def seconds_left(self, now: float) -> float | None:
        return None if self.ends is None else max(self.ends - now, 0.0)


class RecordedBest(NamedTuple):
    """What the trainer itself called best, as of step `as_of`."""

    value: float | None
    step: int | None
    path: str | None
    as_of: int
    metric: str | None = None


class Best(NamedTuple):
    """A run's best point, with its checkpoint and with how it was chosen."""

    metric: str
    direction: Direction
    value: float
    step: int
    epoch: float | None
    checkpoint: Checkpoint | None
    # Neither the metric's name nor any setting tells its direction.
    is_guess: bool = False
    # How many records its value is the mean of.
    smoothing: int = 1
    # Only the steps that have a checkpoint were compared.
    among_checkpoints: bool = False
    # The user named its metric.
    is_asked_for: bool = False
    # The user or the trainer gave its direction, so that does not rest on the metric's name.
    is_direction_given: bool = False
    # Its metric names no split, and is only presumed to be measured on held-out data.
    is_presumed: bool = False


class Plan(NamedTuple):
    """What a job's settings say that it will do, in no trainer's own words."""

    epochs: float | None = None
    log_interval: int | None = None
    accumulation: int | None = None
    save_interval: int | None = None
    saves_each_epoch: bool = False
    # Beyond this many the oldest is deleted.
    most_checkpoints: int | None = None
    # The names that the metric which it chooses its best by may have, the likeliest first.
    best_metrics: tuple[str, ...] = ()
    best_direction: Direction | None = None


class Failure(NamedTuple):
    """From this step on, the weights are not to be trusted."""

    what: str
    step: int


def _plainest_score(name: str) -> tuple[bool, bool, int]:
    """`eval_f1` comes before `eval_has_answer_f1`, and both before a recall.

    Where there is a mean IoU or Dice, an accuracy is that of pixels, and is mostly background.
    """
    words = words_of(name)
    is_overlap = words[-1] in ("miou", "mdice") or words[-2:] in (("mean", "iou"), ("mean", "dice"))
    return not is_overlap, is_precision_or_recall(name), len(words)


class WithCache:
    """Gives a class with slots somewhere to keep its cached properties."""


@dataclass(frozen=True, eq=False, slots=True)
class ObservedRun(WithCache):
    """What a run's files and processes say, before any rule is applied."""

    # The least of its logs' keys, so that it is the same however the run was come upon.
    key: str
    name: str
    path: Path
    series: Mapping[str, Series]
    status: Status = "running"
    status_reason: StatusReason = StatusReason.RECENT_DATA
    step: int | None = None
    max_steps: int | None = None
    epoch: float | None = None
    # The epochs that its log or its settings say it will train.
    max_epochs: int | None = None
    # Seconds on some real clock at each step. Only differences mean anything.
    clock: Series | None = None
    timing: Timing = field(default_factory=Timing)
    sources: tuple[SourceNote, ...] = ()
    summary: Mapping[str, float] = field(default_factory=dict)
    config: Mapping[str, object] = field(default_factory=dict)
    plan: Plan = field(default_factory=Plan)
    # The first loss after each resume.
    resumes: tuple[int, ...] = ()
    launches: tuple[LaunchSpan, ...] = ()
    checkpoints: tuple[Checkpoint, ...] = ()
    unplaced_models: tuple[UnplacedModel, ...] = ()
    # A log of its own whose scores could not be put on its steps.
    unmerged_log: str | None = None
    # Its steps may fall behind the job's own, since the length of its epochs was estimated.
    has_estimated_steps: bool = False
    # The metrics that a later script measured, each with its direction if the script states one.
    late_metrics: Mapping[str, Direction | None] = field(default_factory=dict)
    recorded_best: RecordedBest | None = None
    # The score by which its job says that it keeps its best model.
    own_criterion: str | None = None
    # It says so as it trains, and not only in a closing report.
    is_criterion_sure: bool = False
    # The last save that its console announces was at its best by that score.
    last_saved_its_best: bool = False
    device: int | None = None
    crash: Crash | None = None
    process_gone: bool = False
    pids: frozenset[int] = frozenset()
    # A monitor fills this in only while it is on view, or says something of a stall or a leak.
    processes: Processes | None = None
    tail: tuple[str, ...] = ()
    outputs: tuple[Output, ...] = ()
    problems: tuple[Problem, ...] = ()
    samples: tuple[SampleTrack, ...] = ()
    tracking: Tracking | None = None
    trial: Trial | None = None
    # What it is called, if its path says too little.
    title: str = ""
    job: Allocation | None = None
    # None on this machine.
    host: str | None = None
    # The link to its host, or the command that prints its log, is down.
    # So all this is as it was last heard.
    is_cut_off: bool = False
    # Its other logs' keys. It may have gone by one of them, before it had all its logs.
    aliases: tuple[str, ...] = ()
    # What the user has said about this run, with --role, --pattern or in config.toml.
    corrections: Corrections = NO_CORRECTIONS
    # How its logs were read and joined. Those that are guesses are among its problems too.
    inferences: tuple[Inference, ...] = ()
    # The series that were computed and not logged, each with whether it rests on an evaluation.
    # Unless the user gives one a role, its name means nothing, so it moves no rule and no best.
    derived: Mapping[str, bool] = field(default_factory=dict)

    @cached_property
    def roles(self) -> Roles:
        series = {
            n: s for n, s in self.series.items() if n not in self.derived or self.given_role(n)
        }
        counts_episodes = any(source.traits.counts_episodes for source in self.sources)
        return roles_of(series, self.corrections.roles, counts_episodes)

    def given_role(self, name: str) -> str | None:
        """Returns the role that the user has given this metric, if any."""
        for role, metric in self.corrections.roles:
            if metric == name:
                return role
        return None

    def kind_of(self, name: str) -> Kind:
        """Returns the kind of a metric. A role that the user gave it outranks its name."""
        role = self.given_role(name)
        if role in EVALUATION_ROLES and role != "eval_loss":
            return Kind.TASK
        if self.roles.is_value_loss_called_val(name):
            return Kind.TRAIN_LOSS
        by_name = Kind.OTHER if name in self.derived else metrics.kind(name)
        return KIND_OF_ROLE.get(role or "", by_name)

    def is_loss(self, name: str) -> bool:
        return self.kind_of(name) <= Kind.EVAL_LOSS

    def is_evaluation(self, name: str) -> bool:
        """Whether a metric was measured on held-out data, by its given role or by its name."""
        if role := self.given_role(name):
            return role in EVALUATION_ROLES
        if name in self.derived:
            return self.derived[name]
        return metrics.is_evaluation(name) and not self.roles.is_value_loss_called_val(name)

    @property
    def selection_evaluation(self) -> Series | None:
        """The curve that chooses its best, if that was measured on held-out data."""
        scores = self.get(self.selection_metric)
        return scores if scores is not None and self.is_evaluation(scores.name) else None

    def is_score(self, name: str) -> bool:
        """Whether a metric is an evaluation that a model could be chosen by."""
        if self.given_role(name):
            return self.is_evaluation(name)
        return metrics.is_score(name) and name not in self.derived and self.is_evaluation(name)

    def given_direction(self, name: str) -> Direction | None:
        """Returns whether lower or higher is better, where its given role or its study says so."""
        objective = self.trial.objective(name) if self.trial else None
        stated = objective.direction if objective else self.late_metrics.get(name)
        return DIRECTION_OF_ROLE.get(self.given_role(name) or "", stated)

    @property
    def guesses(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.kind is ProblemKind.GUESS]

    @cached_property
    def training(self) -> Training:
        return training_of(
            self.roles, tuple(n for n in self.series if n not in self.derived), tuple(self.config)
        )

    @property
    def is_short_of_total(self) -> bool:
        """Whether it was due to log again. A loop that counts from 0 ends one stride short."""
        curve = self.training_curve
        counts_from_one = curve is not None and self.stride == curve.first.step == 1
        return (self.step or 0) + (0 if counts_from_one else self.stride) < (self.max_steps or 0)

    @property
    def study_metric(self) -> str | None:
        """The metric that its study goes by, unless a log of its own says more of each step."""
        if not self.trial or any(source.traits.reported_metric for source in self.sources):
            return None
        metric = self.trial.objectives[0].metric
        return metric if metric in self.series else None

    @property
    def objective(self) -> str | None:
        return self.study_metric or objective_of(self.training, self.roles)

    @cached_property
    def selection_metric(self) -> str | None:
        """What its checkpoints are chosen by, unless the user or the trainer says otherwise.

        That is the job's own criterion, or its objective, or else a score. Validation data comes
        before test data. One that cannot tell checkpoints apart comes after any that can.
        """
        if self.own_criterion and not (self.study_metric or self.given_role(self.objective or "")):
            return self.own_criterion
        if self.objective and (
            self.training is Training.REINFORCEMENT
            or self.study_metric
            or self.given_role(self.objective)
            or not (is_test(self.objective) or self._ranks_nothing(self.objective))
        ):
            return self.objective
        scores = [
            name for name in self.metric_names if self.is_score(name) and not self.is_loss(name)
        ]
        names = [*filter(None, [self.objective]), *sorted(scores, key=_plainest_score)]
        return min(names, key=lambda name: (self._ranks_nothing(name), is_test(name)), default=None)

    def curve_named_in(self, file_name: str) -> Series | None:
        """Returns the metric that a name such as `best_acc.pt` says it was chosen by."""
        stem = file_name.rpartition(".")[0].replace("best", "").replace("model", "").strip("_-.#=")
        return self.find(f"val_{stem}") if direction(stem) else None

    def _ranks_nothing(self, name: str) -> bool:
        """Whether a score has never moved, or was measured only once, before or after training."""
        series, curve = self.series.get(name), self.get(self.roles.loss)
        if series is None or series.is_constant:
            return series is not None
        is_outside = curve is not None and not 0 < series.last.step < curve.last.step
        return (
            len(series) == 1
            and is_outside
            and any(len(self.series[n]) > 2 for n in self.series if self.is_score(n))
        )

    @cached_property
    def evaluation_losses(self) -> list[str]:
        """One for each evaluation set, the main one first."""
        # Beside a plain `eval_loss`, others are its parts.
        names = () if self.roles.eval_loss in ("eval_loss", "val_loss") else self.metric_names
        sets = (name for name in names if is_loss_of_a_set(name) and name not in self.derived)
        return list(dict.fromkeys(filter(None, (self.roles.eval_loss, *sets))))[:_MOST_SETS]

    @cached_property
    def main_score(self) -> str | None:
        """Its first evaluation that is no loss, and says something by itself."""
        names = [
            name for name in self.metric_names if self.is_score(name) and not self.is_loss(name)
        ]
        # A mere `score` may be what the model predicts.
        names.sort(key=lambda name: not (self.given_role(name) or metrics.certain_direction(name)))
        if self.training is Training.PREFERENCE:  # Its accuracy on tokens is beside the point.
            names = [n for n in names if n == f"eval_{self.roles.preference_accuracy}"]
        return next(
            (
                name
                for name in names
                if not is_precision_or_recall(name) and name != self.roles.eval_reward
            ),
            None,
        )

    @cached_property
    def by_prominence(self) -> list[str]:
        """The metrics in the order for charts: losses and featured ones first, constants late."""
        featured = featured_in(self.training, self.roles)
        losses = [name for name in featured if name in (self.roles.loss, self.roles.eval_loss)]
        names = dict.fromkeys([*featured, *self.derived, *self.metric_names])
        own = sorted(names, key=lambda name: name not in losses and self.series[name].is_constant)
        return sorted(own, key=lambda name: name.startswith(SYSTEM))

    @cached_property
    def metric_names(self) -> list[str]:
        return by_interest(self.series, self.roles)

    @cached_property
    def quantities(self) -> dict[str, str]:
        """This run's name for each quantity."""
        return {quantity(name, self.roles): name for name in reversed(self.metric_names)}

    def amended(self: _R, **fields: Any) -> _R:
        """Returns the run with these fields set. If none differs it is itself, caches and all."""
        is_same = all(getattr(self, name) == value for name, value in fields.items())
        return self if is_same else replace(self, **fields)

    def entry_in(self, by_key: Mapping[str, _T]) -> _T | None:
        """Returns what was kept for this run, under its present key or an earlier one."""
        if self.key in by_key:
            return by_key[self.key]
        return next((by_key[key] for key in self.aliases if key in by_key), None)

    def get(self, name: str | None) -> Series | None:
        return None if name is None else self.series.get(name)

    def find(self, name: str) -> Series | None:
        """Returns the series of this name, or the same quantity under this trainer's name."""
        return self.get(name) or self.get(self.quantities.get(quantity(name, Roles())))

    def metric_with(self, steps: Sequence[int], rounded: Sequence[float]) -> str | None:
        """Returns the metric that had these values at these steps, as a file name rounds them."""
        decimals = max(len(f"{value:f}".rstrip("0").partition(".")[2]) for value in rounded)
        margin = 0.51 * 10.0**-decimals
        for name in self.metric_names:
            logged = map(self.series[name].at, steps)
            pairs = zip(logged, rounded, strict=True)
            if all(ours is not None and abs(ours - theirs) <= margin for ours, theirs in pairs):
                return name
        return None

    @property
    def training_curve(self) -> Series | None:
        """The loss, or else the reward. It has a point at each of the run's records."""
        return self.get(self.roles.loss or self.roles.reward)

    @property
    def stride(self) -> int:
        """The steps between its last two records."""
        main = self.training_curve
        return main.last.step - main.point(-2).step if main and len(main) > 1 else self.step or 0

    @property
    def logs_by_epoch(self) -> bool:
        epochs = self.get("epoch")
        return bool(epochs and len(epochs) > 1 and epochs.values[1] >= epochs.values[0] + 1)

    def epoch_at(self, step: int) -> float | None:
        epochs = self.get("epoch")
        point = epochs.latest(step) if epochs else None
        return point.value if point else None

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running", "stalled", "silent")

    @property
    def died_short(self) -> bool:
        """Whether it is over with work left, though nothing shows a crash or a request to stop."""
        return self.status_reason in (StatusReason.DIED, StatusReason.ABANDONED)

    @property
    def is_glimpsed(self) -> bool:
        """Whether only a part of its curves has been read, so that nothing may be concluded."""
        return any(problem.kind is ProblemKind.GLIMPSED for problem in self.problems)

    def located(self, path: object) -> str:
        """Returns one of its paths with its host, as scp would spell it."""
        return f"{self.host}:{path}" if self.host else str(path)

    @property
    def far_end(self) -> str:
        """What there is no link to, while it is cut off."""
        return self.host or "its log"

    @property
    def public_status(self) -> str:
        """The status for other programs, to which a silent run is `stopped`."""
        return "stopped" if self.status == "silent" else self.status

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
        """The checkpoints that are on disk, complete, and this job's own."""
        return [c for c in self.checkpoints if c.exists and c.complete and not c.stale]

    @property
    def finished_checkpoints(self) -> list[Checkpoint]:
        """The checkpoints that this job finished writing, even if their weights are gone."""
        return [c for c in self.checkpoints if c.exists and not c.is_torn and not c.stale]


@dataclass(frozen=True, eq=False, slots=True)
class Run(ObservedRun):
    """An observed run, together with what the rules have concluded about it."""

    failure: Failure | None = None
    # Later weights may still be the best on disk, but are no place to resume from.
    last_healthy_step: int | None = None
    # Metrics whose zeros are a fault, and so are no record low.
    false_zeros: frozenset[str] = frozenset()
    best: Best | None = None
    changes: tuple[Change, ...] = ()
    alerts: tuple[Alert, ...] = ()
    # Active warnings of the rules that the user has muted. They only deny the run its tick.
    muted_alerts: tuple[Alert, ...] = ()
    # They are added after the rules have run, so hiding a run can change no conclusion.
    notes: Notes = NO_NOTES

    @classmethod
    def unjudged(cls, observed: ObservedRun, **changes: Any) -> Run:
        """Returns the run with these fields changed, and with no rule applied yet."""
        held = {one.name: getattr(observed, one.name) for one in dataclasses.fields(ObservedRun)}
        return cls(**(held | changes))

    @property
    def labels(self) -> tuple[str, ...]:
        """The user's labels, and then its tracker's tags."""
        tags = self.tracking.tags if self.tracking else ()
        return tuple(dict.fromkeys((*self.notes.labels, *tags)))

    @property
    def note(self) -> str:
        """The user's note, or else the one that its tracker has."""
        return self.notes.note or (self.tracking.note if self.tracking else "")

    @cached_property
    def active_alerts(self) -> list[Alert]:
        """The trouble that is going on, and that the user has not put aside."""
        return [a for a in self.alerts if a.active and not (a.dismissed or a.only_explains)]

    @cached_property
    def worst_alert(self) -> Alert | None:
        """The gravest active alert. Of equals, one that any reading of the curves would have."""
        return max(
            self.active_alerts,
            key=lambda alert: (SEVERITIES.index(alert.severity), alert.of_curves),
            default=None,
        )

    @property
    def alarming(self) -> bool:
        return self.worst_alert is not None and self.worst_alert.is_warning_or_worse
