"""A log is what one source says about one job, at one moment.

Readers of every format produce this one type, and `_runs` joins logs into runs. A log never
changes: when its file grows, the source makes a new one.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from trainwatch._model.checkpoint import Checkpoint
from trainwatch._model.curves import Curves, Numbering, only_evaluations
from trainwatch._model.inference import Inference
from trainwatch._model.launch_span import Ending
from trainwatch._model.output import Page, PageRequest
from trainwatch._model.problem import Problem
from trainwatch._model.roles import densest_loss
from trainwatch._model.run import RecordedBest, Tracking, WithCache
from trainwatch._model.samples import SampleTrack
from trainwatch._model.scores import ScoreSheet
from trainwatch._model.series import NO_STEP, Series
from trainwatch._model.traits import Traits
from trainwatch._model.trial import Trial


class Provenance(NamedTuple):
    """Where a log comes from. Its source fills this in."""

    # It is unique among all logs, and stays the same for as long as its source lives.
    key: str = ""
    path: str = ""
    # The folder of its run, as far as its place tells.
    folder: str = ""
    format: str = ""
    label: str = ""
    modified: float = 0.0
    # When news was seen to arrive, on our own clock, which no file server can skew.
    arrived: float | None = None
    # The user named this very file; or it is known to be a job's output.
    named: bool = False
    attached: bool = False
    # The process of a job that has no output folder, and only works in `folder`.
    owner_pid: int | None = None
    # It lies outside the user's paths, and is shown only as part of a run or a job there.
    is_outside: bool = False


class Progress(NamedTuple):
    """How far the job is, as its writer declares. That may be ahead of any point."""

    step: int | None = None
    epoch: float | None = None
    max_steps: int | None = None
    remaining_seconds: float | None = None
    # Counts signs of life that add no point, such as an evaluation's progress bar.
    pulse: int = 0
    max_epochs: int | None = None


class Process(NamedTuple):
    """Identifies a process. Its start time tells it from a later one with the same pid."""

    host: str
    namespace: str
    pid: int
    started: float


class JobNote(NamedTuple):
    """What is known of the process that writes a log."""

    name: str
    # Which process it is, and where it prints.
    whereabouts: str
    settings: Mapping[str, object]
    # Its command gives an output folder. Otherwise it may only have been handed the run's folder.
    names_output: bool = True
    says_training: bool = True


class Launch(NamedTuple):
    """What a log says about the latest start of its job."""

    has_trained: bool = False
    seconds: float | None = None
    # When its last record was written, where records carry the time of day.
    last_wall_time: float | None = None
    process: Process | None = None
    checkpoint_step: int | None = None
    # Its clock has a zero of its own, and yet runs on between launches.
    clock_runs_on: bool = False
    # What its file's name calls the process that wrote it. That may have written other files too.
    writer: str = ""


class BarSteps(NamedTuple):
    """The step that a progress bar showed as each record was printed."""

    # Later logs of the same reading add to this list, so only `length` of them count.
    steps: Sequence[int]
    length: int
    # From a last line that is not ended yet.
    unsure: tuple[int, ...] = ()


class Pace(NamedTuple):
    """How to give steps to records that were printed away from their bar."""

    steps_per_epoch: float | None = None
    logging_steps: int | None = None
    redraws: BarSteps | None = None
    # That of the first record, where the rest follow at `logging_steps`.
    first_step: int | None = None


class LastBarFrame(NamedTuple):
    """What a terminal's scrollback keeps of a progress bar."""

    done: int
    total: int


class UnplacedRecords(NamedTuple):
    """Records that were printed with no step. Another log of the run may tell their `Pace`."""

    # None marks the start of a launch. Later logs of the same reading add to this list, so only
    # `length` of them count.
    records: Sequence[Mapping[str, float] | None]
    length: int
    # From a last line that is not ended yet.
    unsure: Sequence[Mapping[str, float] | None]
    bar: LastBarFrame | None = None


class LastWord(Enum):
    """What a console's last lines may say of the end of training, without being sure."""

    EARLY_STOP = auto()
    DONE = auto()


class SavedBests(NamedTuple):
    """The last few new bests of a score, if a log says that it saves at each, and only then."""

    values: tuple[float, ...]
    # No other kind of line has announced a save since.
    is_last_save: bool


class Printout(NamedTuple):
    """The parts of a log that only a console has."""

    tail: tuple[str, ...] = ()
    redraws: BarSteps | None = None
    unplaced: UnplacedRecords | None = None
    # For each kind of line that gives a best value so far, the last few of those values.
    bests: tuple[tuple[float, ...], ...] = ()
    # It has said more than once that it has a new best, as it does when it saves one.
    announces_bests: bool = False
    # Its training is followed by a new kind of line that may close it, such as `Solving done`.
    last_word: LastWord | None = None
    # This loads any page of the whole text.
    pages: Callable[[PageRequest], Page] | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Log(WithCache):
    """One source's account of one job. Logs compare by identity."""

    curves: Curves = field(default_factory=Curves)
    traits: Traits = field(default_factory=Traits)
    progress: Progress = field(default_factory=Progress)
    launch: Launch = field(default_factory=Launch)
    ending: Ending = field(default_factory=Ending)
    summary: Mapping[str, float] = field(default_factory=dict)
    config: Mapping[str, object] = field(default_factory=dict)
    recorded_best: RecordedBest | None = None
    saved_bests: SavedBests | None = None
    checkpoints: tuple[Checkpoint, ...] = ()
    printout: Printout = field(default_factory=Printout)
    problems: tuple[Problem, ...] = ()
    # What its writer calls the job, where one source holds several.
    run_id: str | None = None
    tracking: Tracking | None = None
    trial: Trial | None = None
    # Its file as a list of scores for checkpoints, if it can be read as one.
    sheet: ScoreSheet | None = None
    samples: tuple[SampleTrack, ...] = ()
    # Where its writer puts sample files, apart from the run's folder.
    sample_folders: tuple[str, ...] = ()
    job: JobNote | None = None
    # How its step, its splits and its launches were decided.
    inferences: tuple[Inference, ...] = ()
    # The user's patterns that have matched a line of it, and their step if it goes by that.
    met_corrections: frozenset[str] = frozenset()
    provenance: Provenance = field(default_factory=Provenance)

    @property
    def key(self) -> str:
        return self.provenance.key

    @property
    def file_name(self) -> str:
        return os.path.basename(self.provenance.path)

    @property
    def series(self) -> Mapping[str, Series]:
        return self.curves.series

    @property
    def step(self) -> int | None:
        """The furthest step, whether it has a point or is only declared."""
        declared = self.progress.step
        step = max(self.curves.last_step, NO_STEP if declared is None else declared)
        return None if step == NO_STEP else step

    @property
    def written(self) -> float:
        """When it was last written, by its records' own times or else by its file's."""
        return self.launch.last_wall_time or self.provenance.modified

    @property
    def counts_epochs(self) -> bool:
        """Whether its steps are its epochs."""
        epochs = self.series.get("epoch")
        return epochs is not None and epochs.last.step == epochs.last.value

    @property
    def positional(self) -> bool:
        """Whether its steps are only the positions of its records."""
        return self.curves.numbering is Numbering.POSITIONAL

    @cached_property
    def loss(self) -> Series | None:
        return self.series.get(densest_loss(self.series) or "")

    @cached_property
    def evaluation_only(self) -> bool:
        return only_evaluations(self.series)

    @property
    def is_blank(self) -> bool:
        """Whether it holds nothing that could be shown."""
        progressed = self.step is not None or self.progress.max_steps or self.launch.has_trained
        has_settings = self.config and not self.traits.has_rough_settings
        has_details = self.ending.crash or has_settings or self.printout.tail or self.samples
        return not (progressed or has_details or self.tracking)
