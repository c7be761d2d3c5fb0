"""A checkpoint on disk, and the reasons for which one stays."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Integrity(Enum):
    """What is known of whether a checkpoint would load. Its weights are never opened."""

    # Its writer's mark, or the size of its siblings, vouches for it.
    WHOLE = "whole"
    # It has weights and nothing speaks against it, but there is nothing to compare it with.
    UNCHECKED = "unchecked"
    # Its files are of no layout that we know.
    UNKNOWN = "unknown"
    # It was saved, but its weights are gone.
    HOLLOW = "hollow"
    # It is still being written, or was cut short.
    TORN = "torn"


class Reason(Enum):
    """Why a checkpoint stays, or can go. The JSON report gives these values as `reason_code`."""

    # It is wanted.
    BEST = "best"
    BEST_BY_OTHER_METRIC = "best_by_other_metric"
    BESIDE_BEST = "beside_best"
    TRAINERS_BEST = "trainers_best"
    LABELLED = "labelled"
    LAST_GOOD = "last_good"
    LATEST_RESUMABLE = "latest_resumable"
    LATEST = "latest"
    ONLY_HISTORY = "only_history"
    # It is not known to be whole, or no later one is.
    BEING_WRITTEN = "being_written"
    INCOMPLETE = "incomplete"
    NO_WEIGHTS = "no_weights"
    UNKNOWN_LAYOUT = "unknown_layout"
    NO_LATER_WHOLE = "no_later_whole"
    # It may not be this run's, or not of this step.
    EARLIER_JOB = "earlier_job"
    NO_SERIES = "no_series"
    MAY_BE_DATA = "may_be_data"
    SEVERAL_SERIES = "several_series"
    TIMES_DO_NOT_FIT = "times_do_not_fit"
    OUTSIDE_RUN = "outside_run"
    OWNER_UNCERTAIN = "owner_uncertain"
    STEP_UNCERTAIN = "step_uncertain"
    NEWER_THAN_LOG = "newer_than_log"
    OUTSIDE_PATH = "outside_path"
    # It may be better than the logs show.
    THINNED = "thinned"
    NO_EVALUATION = "no_evaluation"
    UNSCORED = "unscored"
    METRIC_ABSENT = "metric_absent"
    LOG_UNREAD = "log_unread"
    GUESS = "guess"
    UNMET_CORRECTION = "unmet_correction"
    # Something else needs it, or may.
    IS_LINK = "is_link"
    LINKED = "linked"
    IN_USE = "in_use"
    NAMED_IN_SETTINGS = "named_in_settings"
    BRANCH = "branch"
    OTHER_RUN = "other_run"
    USERS_FILE = "users_file"
    NOT_SEARCHED = "not_searched"
    SEARCH_INCOMPLETE = "search_incomplete"
    # These alone do not keep it.
    OUTSCORED = "outscored"
    AFTER_FAILURE = "after_failure"
    NOT_ON_DISK = "not_on_disk"


_GUESSES = (
    Reason.SEVERAL_SERIES,
    Reason.MAY_BE_DATA,
    Reason.OWNER_UNCERTAIN,
    Reason.STEP_UNCERTAIN,
    Reason.TIMES_DO_NOT_FIT,
)


class Ground(NamedTuple):
    """A reason, with the metric, file or process that it concerns."""

    reason: Reason
    subject: str = ""


class CheckpointPart(NamedTuple):
    """One file or folder of a checkpoint."""

    path: str
    bytes: int | None


class Checkpoint(NamedTuple):
    """All the files that a job saved at one step, such as a generator and a discriminator."""

    # The part that holds its main weights.
    path: str
    step: int
    epoch: float | None = None
    exists: bool = False
    # Of all its parts together.
    bytes: int | None = None
    modified: float | None = None
    integrity: Integrity = Integrity.UNCHECKED
    # None where that cannot be known without opening it.
    resumable: bool | None = False
    # The arguments that make its trainer resume from it, with `{}` for a path.
    resume_form: str = ""
    # The part to put there, if that is not `path`.
    resume_path: str = ""
    # `best`, `last` or `final`, if its name says so.
    label: str = ""
    # Its name gives no step, so that was worked out.
    is_estimated: bool = False
    # Its step if its name counts from the other start. To be spare, it must be so at both.
    other_step: int | None = None
    other_parts: tuple[CheckpointPart, ...] = ()
    # Checkpoints with like names share this.
    series: str = ""
    # The values in its name, each with its metric if the name gives that.
    named_scores: tuple[tuple[str, float], ...] = ()
    # What its own files leave unproved. While there is one, it is never spare.
    doubt: Ground | None = None

    @property
    def parts(self) -> tuple[CheckpointPart, ...]:
        rest = sum(part.bytes or 0 for part in self.other_parts)
        own = CheckpointPart(self.path, None if self.bytes is None else self.bytes - rest)
        return own, *self.other_parts

    @property
    def paths(self) -> tuple[str, ...]:
        return self.path, *(part.path for part in self.other_parts)

    @property
    def is_torn(self) -> bool:
        return self.integrity is Integrity.TORN

    @property
    def complete(self) -> bool:
        """Whether nothing is known to be missing from it."""
        return self.integrity not in (Integrity.TORN, Integrity.HOLLOW)

    @property
    def guess(self) -> Ground | None:
        """Why it may not be the model that had the scores at its step, if so."""
        if self.doubt and self.doubt.reason in _GUESSES:
            return self.doubt
        return None if self.other_step is None else Ground(Reason.STEP_UNCERTAIN)

    @property
    def is_untimely(self) -> bool:
        """Whether its file time does not fit its step, so that another job may have left it."""
        return self.doubt is not None and self.doubt.reason is Reason.TIMES_DO_NOT_FIT

    @property
    def stale(self) -> bool:
        """Whether an earlier job left it in this folder. The run's curves say nothing of it."""
        return self.doubt is not None and self.doubt.reason is Reason.EARLIER_JOB


class UnplacedModel(NamedTuple):
    """A model in a run's folders that nothing ties to a step. It is neither ranked nor spare."""

    path: str
    modified: float
    is_called_best: bool
    # Whether its format has room for an optimizer.
    may_resume: bool


def name_in(recorded_path: str) -> str:
    """The last name in a path that a log records. It may be another machine's, Windows too."""
    return recorded_path.replace("\\", "/").rstrip("/").rpartition("/")[2]
