"""Turns records into a log. Every reader hands its records to an `Ingest`.

A reader knows a syntax, and this module knows what the records mean. It gives them their steps
(with `step_axis.py`), tells training from validation, notices where a new launch begins, and
decides how the last one ended. It keeps the reason for each choice as an `Inference`.

Records come in by one of three methods, according to what the format says of their steps:

    add           The step, if there is one, is a field of the record: CSV and JSON.
    add_stamped   The writer put a step and a time on each: TensorBoard, W&B, MLflow, trackio.
    add_counted   The reader has followed printed counters: consoles.

For example, these records of a Trainer job:

    {"step": 10, "loss": 0.9}
    {"step": 20, "loss": 0.8}
    {"step": 20, "loss": 0.7}
    {"step": 30, "loss": 0.6}
    {"step": 20, "loss": 0.5}
    {"step": 20, "train_loss": 0.7, "train_runtime": 9, "total_flos": 1}

give a curve of two points, (10, 0.9) and (20, 0.5). The third record replaced the second, which is
counted in a problem. The fifth went back, so it began a new launch, and superseded the points from
step 20 on. The sixth is a closing record: its numbers are totals, and the log has finished.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trainwatch._formats.clocks import UNIX_TIMES, TableClock, is_time_of_day
from trainwatch._formats.dialects import Dialects, EventDialect, TableDialect
from trainwatch._formats.evaluated_epochs import with_epochs_of_evaluations
from trainwatch._formats.fields import in_first_units
from trainwatch._formats.records import (
    AXIS_KEYS,
    EPOCH_KEYS,
    EPOCH_TOTAL,
    EVALUATING,
    FLAG,
    MARK,
    NOT_METRICS,
    REMAINING_KEYS,
    TEXT,
    WALL_KEYS,
    Table,
    join,
)
from trainwatch._formats.saves import Saves
from trainwatch._formats.separate_runs import LAUNCHED_AFRESH, runs_in
from trainwatch._formats.skips import Skips
from trainwatch._formats.splits import evaluations_named
from trainwatch._formats.step_axis import StepAxis, StepHints, along_metric
from trainwatch._formats.steps import LARGEST_STEP, Course, Stamps, given_step
from trainwatch._model import metrics, roles
from trainwatch._model.checkpoint import Checkpoint
from trainwatch._model.curves import CLOCK, PASSIVE, Cells, CurveBuilder, Numbering
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.launch_span import Ending, LaunchSpan
from trainwatch._model.log import Launch, Log, Progress
from trainwatch._model.metrics import TOTAL_STEP_NAMES, Kind
from trainwatch._model.problem import Problem, ProblemKind
from trainwatch._model.samples import SampleIndex
from trainwatch._model.series import NO_STEP, Flags, Ints
from trainwatch._model.traits import Traits
from trainwatch._text.formatting import listing

_NO_NAMES = frozenset[str]()
_BY_PHASE = Inference(
    Topic.SPLIT,
    "Some rows are evaluations, and their metrics have val_ or test_ before their names",
    "their phase column says so",
    Certainty.STATED,
)
_SCORED = Inference(
    Topic.LAUNCH,
    "Its last record is a scoring after training, and no resume",
    "it goes back, and is unlike the training records",
)
_MAY_BE_OF_THE_NEXT = Inference(
    Topic.STEP,
    "Each evaluation is taken to be of the epoch in the row above it",
    "it names none; but one comes before the first epoch's row, and none after the last",
    Certainty.GUESSED,
    "log the epoch with each evaluation",
)


@dataclass
class IngestHints(StepHints):
    # The known trainer that wrote the table, or the tags, once the names have given it away.
    table_dialect: TableDialect | None = None
    tag_dialect: EventDialect | None = None
    # A point has come after a later one, so all must be sorted together.
    is_out_of_order: bool = False


class Ingest:
    """One log while it is being read."""

    def __init__(self, dialects: Dialects, hints: IngestHints | None = None) -> None:
        self.hints = hints or IngestHints()
        self.points = CurveBuilder()
        self.progress = Progress()
        self.launch = Launch()
        self.ending = Ending()
        self.skips = Skips()
        # Forks share it, and add nothing.
        self.samples = SampleIndex()
        self.axis = StepAxis(self.hints, dialects.corrections.step)
        self._dialects = dialects
        self._inferences: tuple[Inference, ...] = ()
        self._units: dict[str, str] = {}
        self._tags = _NO_NAMES
        # What a trainer logs as it ends. They are shown only if it does end.
        self._closing_totals: Mapping[str, float] = {}
        self._clock = TableClock()
        self._checkpoints: Mapping[str, int] = {}
        self._saves = Saves()
        # The sum of the column that a dialect's steps are made from.
        self._summed = 0.0
        # The step of the last row with an epoch, if an evaluation has named its epoch there.
        self._evaluated_at = NO_STEP
        # How the declared total has moved. One that keeps rising counts the steps so far.
        self._totals = Course()
        # The first row was an evaluation with no counter, and so was the last.
        self._opens_uncounted = self._ends_uncounted = False

    @property
    def step(self) -> int:
        """The furthest step so far, or NO_STEP if there is none yet."""
        declared = self.progress.step
        return max(self.points.frontier, NO_STEP if declared is None else declared)

    @property
    def table_dialect(self) -> TableDialect:
        return self.hints.table_dialect or TableDialect()

    @property
    def _may_evaluate_above(self) -> bool:
        """Whether each evaluation may belong to the epoch in the row beneath it."""
        return self._opens_uncounted and self.axis.counts_epochs and not self._ends_uncounted

    @property
    def _appends_launches(self) -> bool:
        return bool(self.hints.table_dialect and self.table_dialect.appends_launches)

    def fork(self) -> Ingest:
        """Returns a throwaway copy, for trying out a last line that may yet grow."""
        twin = copy.copy(self)
        twin.hints, twin._units = copy.copy(self.hints), dict(self._units)
        twin.points, twin.skips = self.points.fork(), copy.copy(self.skips)
        twin._clock, twin._totals = copy.copy(self._clock), copy.copy(self._totals)
        twin.axis, twin._saves = self.axis.fork(twin.hints), copy.copy(self._saves)
        return twin

    # Records.

    def add(self, table: Table) -> None:
        """Adds records whose step, if they have one, is among their fields."""
        table = in_first_units(table, self._units)
        for dropped in table.dropped:
            self.skips.add(*dropped)
        if not table.columns:
            return
        dialect = self._learn_table_dialect(table)
        table = self._in_usual_terms(table, dialect)
        evaluating = table.has(EVALUATING)
        steps = self.axis.place(table, None, evaluating, _lacking(table, dialect.training_columns))
        if evaluating.any():
            table = evaluations_named(table, evaluating, self.axis.columns)
            self.explain(_BY_PHASE)
        steps, table = self._mended(steps, table)
        self.points.numbering = self.axis.numbering
        self._note_uncounted(table)
        if self.axis.columns and (strays := self._stray_rows(steps, table)).any():
            reason = "a row with no step or epoch of its own would replace the value before it"
            self.skips.add(reason, int(strays.sum()), topic="strays")
            steps, table = steps[~strays], table.take(np.flatnonzero(~strays))
        for start, end, is_totals in self._stretches(
            steps, table, self._dialects.closing.rows(table)
        ):
            part = table.part(start, end)
            if is_totals:
                self._add_totals(int(steps[start]), self._metrics_of(part))
            else:
                self._add_rows(steps[start:end], part)
        self._take_checkpoints(steps, table, dialect.checkpoint_column)
        self._saves.see_rows(steps, table)
        if dialect.end_flag:
            self._end_if(table.columns.get(FLAG + dialect.end_flag))

    def add_scoring(self, table: Table) -> None:
        """Adds records that score the model after its training. Their numbers are totals."""
        found = self._metrics_of(in_first_units(table, self._units))
        for name in found.keys() - {"epoch"}:
            for value in found[name].values.tolist():
                self.points.sum_up({name: value})
        self.explain(_SCORED)

    def learn_tags(self, tags: Collection[str], settings: Mapping[str, object]) -> None:
        """Looks for a known trainer in the names and settings of stamped records."""
        if self.hints.tag_dialect is None:
            self._tags = self._tags.union(tags)
            fitting = (d for d in self._dialects.events if d.recognises(self._tags, settings))
            self.hints.learn(tag_dialect=next(fitting, None), is_late=bool(self.points.names))

    def add_stamped(self, table: Table, stamps: Stamps, rows_are_whole: bool) -> Ints:
        """Adds records in the order in which they were logged, and returns their steps.

        `rows_are_whole` is true if each row holds all that one call logged.
        """
        dialect, nowhere = self.hints.tag_dialect, np.zeros(table.height, bool)
        self.axis.choice.is_trusted = bool(dialect and dialect.traits.counts_training)
        if not rows_are_whole and not self.axis.choice.is_trusted:
            stamps = self.axis.repaired(stamps, table)
        end_flags = table.columns.get(dialect.end_flag) if dialect else None
        lagging = _lacking(table, dialect.training_tags) if dialect else nowhere
        steps = self.axis.place(table, stamps, nowhere, lagging)
        steps, table = self._mended(steps, self._tags_named(table))
        closing = self._take_closing_tags(table, rows_are_whole)
        is_timed = (stamps.times > 0) & (stamps.times < UNIX_TIMES[1])
        if is_timed.any():
            latest = max(float(stamps.times[is_timed].max()), self.launch.last_wall_time or 0.0)
            self.launch = self.launch._replace(last_wall_time=latest)
        for start, end, is_totals in self._stretches(steps, table, closing):
            found = dict(table.part(start, end).columns)
            if is_totals:
                # The closing record is the only one that tells the very last epoch.
                self._add_totals(int(steps[start]), {n: found[n] for n in found.keys() - {"epoch"}})
                found = {name: cells for name, cells in found.items() if name == "epoch"}
            # One metric keeps the time, since another may count in epochs.
            every = dict.fromkeys([*self.points.names, *found])
            names = tuple(name for name in every if not metrics.is_off_axis(name))
            if names and (keeper := found.get(roles.main_loss(names) or names[0])):
                rows = keeper.rows[is_timed[start:end][keeper.rows]]
                found[CLOCK] = Cells(rows, stamps.times[start:end][rows])
            self.add_counted(steps[start:end], found)
        self._end_if(end_flags)
        return steps

    def add_counted(self, steps: Ints, found: Mapping[str, Cells]) -> None:
        """Adds rows whose steps are settled. If training goes back in them, a launch begins."""
        rewinds = self.points.rewinds
        found, self._evaluated_at = with_epochs_of_evaluations(steps, found, self._evaluated_at)
        self.points.add(steps, found)
        if self.points.rewinds != rewinds:
            self._forget_last_launch()

    # What a reader knows of launches, endings and progress.

    def begin_launch(self, step: int, is_announced: bool = True) -> None:
        """Training starts again at `step`. It `is_announced` if more than the steps show that."""
        self.points.rewind(step, is_announced)
        self._forget_last_launch()

    def note_ending(self, ending: Ending, reached: int | None = None) -> None:
        """Records how the launch so far ended. That counts if the steps now go back."""
        launch = self.launch
        self.points.closing = LaunchSpan(
            last_step=max(self.step, reached or 0),
            began=launch.process.started if launch.process else None,
            ended=launch.last_wall_time,
            ending=ending,
            seconds=launch.seconds,
            checkpoint_step=launch.checkpoint_step,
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

    def explain(self, inference: Inference) -> None:
        """Keeps the reason for something that the reader has decided."""
        if inference not in self._inferences:
            self._inferences = (*self._inferences, inference)

    # The result.

    def log(self, traits: Traits, step_reason: Inference | None = None) -> Log:
        """Returns the log so far. A reader that counted the steps itself gives `step_reason`."""
        curves, progress, replaced = self.points.curves(), self.progress, self.points.replaced
        if any("episode" in column.lower() for column in self.axis.columns):
            traits = traits._replace(counts_episodes=True)
        given = self.axis.given
        step_reason = step_reason or self.axis.inference()
        is_met = self.axis.choice.uses_given
        # A known trainer names its checkpoints by its own steps, so those have to stay.
        may_move = given and not is_met and not traits.counts_training
        if given and may_move and (moved := along_metric(curves, given, replaced)):
            curves, progress = moved, Progress(pulse=progress.pulse)
            step_reason, is_met = given_step(given), True
        totals = {**self._closing_totals} if self.ending.finished else {}
        lost = {name: count for name, count in replaced.items() if count and name not in PASSIVE}
        timings = {n: lost.pop(n) for n in list(lost) if metrics.kind(n) is Kind.BOOKKEEPING}
        inferences = (
            step_reason,
            *self.axis.repairs(),
            *_lost_timings(timings),
            *self._inferences,
            *self._launch_reasons(traits),
            *([_MAY_BE_OF_THE_NEXT] if self._may_evaluate_above else []),
        )
        return Log(
            curves=curves,
            traits=traits,
            progress=progress,
            launch=self.launch,
            ending=self.ending,
            summary=totals | self.points.totals,
            problems=(*self.skips.problems(), *self._lost_values(lost)),
            samples=self.samples.tracks(),
            checkpoints=tuple(Checkpoint(*saved, None) for saved in self._checkpoints.items()),
            saved_bests=self._saves.bests_saved(curves.series),
            inferences=inferences if curves.series else (),
            met_corrections=frozenset([given]) if given and is_met else _NO_NAMES,
        )

    def keep_starts(self) -> None:
        """Has it keep what a fresh start supersedes, as `logs` needs. Call it before any record."""
        self.points.earlier_starts = ()

    def logs(self, traits: Traits) -> list[Log]:
        """Returns a log for each of the runs that it was given one after another."""
        log = self.log(traits)
        # A known trainer that starts again in its folder overwrites the checkpoints there.
        is_known = self._appends_launches or self.hints.tag_dialect
        is_moved = log.met_corrections and not self.axis.choice.uses_given
        if is_known or is_moved or not self.points.earlier_starts:
            return [log]
        return runs_in(log, self.points.starts())

    def _launch_reasons(self, traits: Traits) -> list[Inference]:
        points = self.points
        if not points.earlier_launches:
            return []
        is_known = traits.counts_training or self._appends_launches
        if points.unexplained_restarts and not is_known:
            return [LAUNCHED_AFRESH]
        conclusion = f"Its latest launch began at step {points.launch_step or 0:,}"
        if not (is_known or points.was_announced) and points.resumes_far_lower:
            evidence = "its steps go back, though its loss is then far lower than it had ever been"
            hint = "if these are several runs, give each a file"
            return [Inference(Topic.LAUNCH, conclusion, evidence, Certainty.GUESSED, hint)]
        if points.was_announced:
            return [Inference(Topic.LAUNCH, conclusion, "it marks a new start", Certainty.STATED)]
        reached = points.earlier_launches[-1].last_step or 0
        return [Inference(Topic.LAUNCH, conclusion, f"its steps go back from {reached:,}")]

    def _lost_values(self, lost: Mapping[str, int]) -> list[Problem]:
        """Reports the numbers that were read, but are no point and were not superseded."""
        if not lost:
            return []
        # One or two such steps are only a resume, or a last evaluation of the best model. More
        # are several data sets under one name, by which no checkpoint can be judged.
        contested = [
            name
            for name, count in lost.items()
            if metrics.is_score(name) and count > max(self.points.size_of(name) // 2, 2)
        ]
        name = min(contested or lost, key=lambda name: (metrics.kind(name), name))
        cause = f"a value of {name} is not shown, since it repeats a step or comes out of turn"
        kind = ProblemKind.SKIPPED if contested else ProblemKind.REPLACED
        hint = None
        if not metrics.is_evaluation(name):
            hint = "--role step=METRIC, if another counter tells them apart"
        return [Problem("", cause, kind, sum(lost.values()) - 1, hint)]

    def _forget_last_launch(self) -> None:
        self.declare_step(None)
        self.ending = Ending()

    # Endings.

    def _stretches(self, steps: Ints, table: Table, closing: Flags) -> Iterator[_Stretch]:
        """Parts a table into stretches of points, and single rows of totals.

        After a closing row, whatever is logged at the same step is a total too, such as a last
        evaluation of the best model. A loss, or a later step, shows that training has gone on.
        """
        training = table.has("loss")
        start = 0
        while start < table.height:
            if self.ending.finished and (training[start] or steps[start] > max(self.step, 0)):
                self.carry_on()
            if closing[start] or self.ending.finished:
                stretch = _Stretch(start, start + 1, is_totals=True)
            else:
                length = int(np.append(closing[start:], True).argmax())
                stretch = _Stretch(start, start + length, is_totals=False)
            yield stretch
            start = stretch.end

    def _add_totals(self, step: int, found: Mapping[str, Cells]) -> None:
        self.ending = self.ending._replace(finished=True)
        if self.points.numbering is not Numbering.POSITIONAL:
            self.declare_step(max(step, self.progress.step or step))
        self.points.sum_up({name: float(cells.values[0]) for name, cells in found.items()})

    def _end_if(self, flags: Cells | None) -> None:
        """Ends the run if the last of these flags is set, and lets it go on if that is not."""
        if flags and flags.values[-1] == 1:
            self.ending = self.ending._replace(finished=True)
        elif flags:
            self.carry_on()

    def _take_closing_tags(self, table: Table, rows_are_whole: bool) -> Flags:
        """Takes a trainer's closing totals out of the table, and returns its closing rows."""
        names = self.hints.tag_dialect.totals if self.hints.tag_dialect else ()
        closing = table.has(*names[:1])
        totals = {name: table.columns.pop(name) for name in names if name in table.columns}
        if names and rows_are_whole:
            # Some trackers are given the totals elsewhere, and only the epoch as a record.
            closing |= table.has("epoch") & ~table.has(*(table.columns.keys() - {"epoch"}))
        last = {name: float(cells.values[-1]) for name, cells in totals.items()}
        self._closing_totals = {**self._closing_totals, **last}
        return closing

    # Names.

    def _learn_table_dialect(self, table: Table) -> TableDialect:
        if self.hints.table_dialect is None:
            found = self._dialects.table_with(table.columns)
            self.hints.learn(table_dialect=found, is_late=self.axis.rows > 0)
        is_settled = self._dialects.is_step_settled
        self.axis.choice.is_trusted = is_settled or self.table_dialect.traits.counts_training
        for name in self.table_dialect.steps:
            self.axis.declare(name)
        return self.table_dialect

    def _in_usual_terms(self, table: Table, dialect: TableDialect) -> Table:
        """Applies what a framework declares of its columns."""
        columns = table.columns
        if counts := columns.get(dialect.step_is_sum_of):
            sums = self._summed + np.nan_to_num(counts.values, posinf=0, neginf=0).cumsum()
            columns, self._summed = {"step": Cells(counts.rows, sums), **columns}, sums[-1]
        if dialect.rename or dialect.drop:
            kept = (name for name in columns if not dialect.drops(name))
            columns = {dialect.rename.get(name, name): columns[name] for name in kept}
        return Table(table.height, columns, table.texts)

    def _mended(self, steps: Ints, table: Table) -> tuple[Ints, Table]:
        steps, epochs = self.axis.mend(steps, table)
        if epochs:
            table = table._replace(columns={**table.columns, "epoch": epochs})
        return steps, table

    def _tags_named(self, table: Table) -> Table:
        dialect, named = self.hints.tag_dialect, dict[str, Cells]()
        left_out = {*self.axis.not_metrics, *(dialect.not_metrics if dialect else ())}
        for tag, cells in table.columns.items():
            if tag in left_out or not len(cells.rows):
                continue
            name = dialect.name_of(tag) if dialect else tag
            if tag in EPOCH_KEYS:
                name = "epoch"
            named[name] = join([named[name], cells]) if name in named else cells
        return Table(table.height, named)

    def _metrics_of(self, table: Table) -> dict[str, Cells]:
        left_out = NOT_METRICS.union(self.axis.not_metrics)
        # Beside `epoch`, `epochs` is their total.
        left_out = left_out.union([name for name in EPOCH_KEYS if name in table.columns][1:])
        return {
            "epoch" if name in EPOCH_KEYS else name: found
            for name, found in table.columns.items()
            if name not in left_out
            and not name.startswith(MARK)
            and not (name in WALL_KEYS and is_time_of_day(found))
        }

    # Rows of a table, with the times and totals among their fields.

    def _note_uncounted(self, table: Table) -> None:
        is_uncounted = ~table.has(*AXIS_KEYS, *self.axis.columns)
        is_uncounted &= table.has(*filter(metrics.is_score, table.columns))
        if not self.points.names:
            self._opens_uncounted = bool(is_uncounted[0])
        self._ends_uncounted = bool(is_uncounted[-1])

    def _stray_rows(self, steps: Ints, table: Table) -> Flags:
        """Finds results with no step of their own, such as a mean beneath a table."""
        strays = np.zeros(table.height, bool)
        unplaced = ~table.has(*AXIS_KEYS, *self.axis.columns)
        if unplaced.any():
            names = tuple(dict.fromkeys([*self.points.names, *table.columns]))
            for name in (roles.main_loss(names) or "", *filter(metrics.is_evaluation, names)):
                rows = np.flatnonzero(table.has(name))
                before = np.append(self.points.last_step_of(name), steps[rows])[:-1]
                strays[rows] |= unplaced[rows] & (steps[rows] == before)
        return strays

    def _add_rows(self, steps: Ints, table: Table) -> None:
        found = self._metrics_of(table)
        if times := self._clock.read(table):
            found[CLOCK] = times
            self.launch = self.launch._replace(
                last_wall_time=self._clock.time_of_day, seconds=self._clock.elapsed
            )
        self.add_counted(steps, found)
        self.launch = self.launch._replace(has_trained=True)
        if not self.axis.is_unusual:
            self._take_total(steps, table, [n for n in found if metrics.kind(n) == Kind.TRAIN_LOSS])
        if (remaining := _last(table, REMAINING_KEYS)) is not None:
            self.progress = self.progress._replace(remaining_seconds=remaining)

    def _take_checkpoints(self, steps: Ints, table: Table, column: str) -> None:
        if codes := table.columns.get(TEXT + column):
            names = map(table.texts.__getitem__, codes.values.tolist())
            saved = zip(names, steps[codes.rows].tolist(), strict=True)
            self._checkpoints = {**self._checkpoints, **dict(saved)}

    def _take_total(self, steps: Ints, table: Table, losses: list[str]) -> None:
        points = self.points
        if not self.axis.choice.is_trusted and (counts := table.columns.get("total_steps")):
            self._totals.follow(counts.values)
        if self._totals.has_risen and not self._totals.repeats:
            self.progress = self.progress._replace(step=None, max_steps=None)
        elif (total := _last(table, TOTAL_STEP_NAMES)) and 0 < total < LARGEST_STEP:
            # An evaluation after training counts its own batches up to another total.
            if losses or not self.progress.max_steps:
                totals = table.dense(TOTAL_STEP_NAMES)[table.has(*losses)]
                if len(totals) and 0 < totals[-1] < LARGEST_STEP:
                    total = totals[-1]
                self.declare_total(int(total))
            if total == self.progress.max_steps and points.frontier < steps[-1] <= total:
                self.declare_step(int(steps[-1]))
        elif self.axis.counts_epochs and (total := _last(table, (EPOCH_TOTAL,))):
            # Counted from 0, the last is one short of the total, unless it turns out not to be.
            if points.first_step_of("epoch") == 0 and points.frontier < total:
                total -= 1
            self.declare_total(int(total) or None)


class _Stretch(NamedTuple):
    start: int
    end: int
    is_totals: bool


def _lost_timings(lost: Mapping[str, int]) -> list[Inference]:
    """A trainer logs its timings again beside each evaluation, which is worth no warning."""
    if not lost:
        return []
    conclusion = f"Repeats of {listing(sorted(lost))} are not shown, {sum(lost.values()):,} in all"
    return [Inference(Topic.STEP, conclusion, "a step holds one value of each metric")]


def _lacking(table: Table, names: tuple[str, ...]) -> Flags:
    """Marks the rows that have none of these columns, if any are given."""
    return ~table.has(*names) if names else np.zeros(table.height, bool)


def _last(table: Table, names: tuple[str, ...]) -> float | None:
    for name in names:
        if name in table.columns and math.isfinite(value := table.columns[name].values[-1]):
            return float(value)
    return None
