"""This module describes how trainers write checkpoints, and measures one on disk.

A `CheckpointLayout` declares one trainer's conventions. `layout_of` finds the layout for a path,
and `measure` turns that path into a `CheckpointEntry`. Hugging Face's layout is in
`huggingface/output_folder.py`, and the others are in `frameworks`.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Collection, Sequence
from enum import Enum, auto
from typing import NamedTuple

from trainwatch._discovery.stamps import Stamp
from trainwatch._formats.checkpoints import contents, unfamiliar
from trainwatch._formats.checkpoints.contents import Role, SavedFile, role_of, role_of_tensors
from trainwatch._formats.checkpoints.names import (
    INDEX_SUFFIX,
    WEIGHTS_SUFFIX,
    CheckpointName,
    parse_name,
)
from trainwatch._model.series import Point

_CHECKPOINTS_FOLDER = re.compile(
    r"(?i)(?!.*(pretrained|init|base|best|final|last))([a-z]+[-_])?"
    r"(checkpoints?|ckpts?|weights|snapshots|saved[-_ ]?models?|models|saves|saved)"
    r"([-_](dir|[a-z]+s))?|nn"
)
# PyTorch's tutorial gives its files no suffix. Without a count, a `.model` is a tokenizer's.
_FILE = re.compile(
    rf".+\.({WEIGHTS_SUFFIX}|{INDEX_SUFFIX}|pkl|joblib|npz)"
    r"|model_\d{8}_\d{6}_\d+|.*(epoch|iter|step).?\d+\.model"
)
# A smaller file that is called like a checkpoint only names one, as DeepSpeed's `latest` does.
_LEAST_BYTES = 1024


def is_checkpoints_folder(name: str) -> bool:
    """Whether a run's subfolder is named so that it is searched for checkpoints too."""
    return _CHECKPOINTS_FOLDER.fullmatch(name) is not None


class Rotation(Enum):
    """Which of its checkpoints a trainer deletes, if it deletes any."""

    UNKNOWN = auto()
    # It deletes the oldest, and records any that it keeps for its score.
    BY_AGE = auto()
    BY_SCORE = auto()


class CutBack(Enum):
    """When a booster drops the trees after its best round, so that its last model is its best."""

    NEVER = auto()
    # It has printed its best round, as it does if it may stop early.
    IF_BEST_IS_NAMED = auto()
    ALWAYS = auto()


class TrainerRecord(NamedTuple):
    """What a trainer's own bookkeeping, such as its state file, says about a checkpoint."""

    # Whether the marker that the trainer writes last is there, or None if it writes no marker.
    is_finished: bool | None = None
    step: int | None = None
    modified: float | None = None
    # The last training losses that it records, the latest first. They show which job wrote it.
    losses: tuple[Point, ...] = ()
    max_steps: int | None = None


# This is given a checkpoint's path, its files, and the frameworks that wrote the run's logs.
RecordReader = Callable[[str, Sequence[SavedFile], Collection[str]], TrainerRecord]


class CheckpointLayout(NamedTuple):
    """How one trainer names and writes its checkpoints."""

    # This matches the end of a checkpoint's path.
    path: re.Pattern[str]
    # The argument that resumes from a checkpoint, with `{}` for its path.
    resume_form: str = ""
    # Whether a checkpoint is a folder. A file is recognised by its suffix alone.
    is_folder: bool = False
    # By how much the step in a name is ahead of the same step in the logs.
    steps_ahead: int = 0
    # The number that a name gives the first epoch, and whether only this trainer has such names.
    first_epoch: int | None = None
    has_unique_names: bool = False
    rotation: Rotation = Rotation.UNKNOWN
    cut_back: CutBack = CutBack.NEVER
    read_record: RecordReader | None = None
    # The file that the trainer writes last, relative to the checkpoint's path.
    last_file: str = ""
    # Where other folders have such names too: a checkpoint's has one of these globs inside.
    marks: tuple[str, ...] = ()
    # Where other files have such names too: a checkpoint begins with these bytes.
    begins: bytes = b""
    # The roles of those of its files that the usual names do not tell, by their paths inside it.
    roles: tuple[tuple[re.Pattern[str], Role], ...] = ()
    # The numbers in consecutive names count the saves, and neither steps nor epochs.
    counts_saves: bool = False
    # It is no trainer's, and stands for the checkpoints of `unfamiliar.py`.
    is_unfamiliar: bool = False

    def is_marked_at(self, path: str) -> bool:
        """Whether a path has the marks or the beginning that this layout asks for, if any."""
        if self.begins:
            return contents.begins_with(path, self.begins)
        return not self.marks or any(glob.glob(mark, root_dir=path) for mark in self.marks)

    def role_of(self, name: str) -> Role | None:
        return next((role for names, role in self.roles if names.fullmatch(name)), None)


class CheckpointEntry(NamedTuple):
    """A file or folder that is a checkpoint, or one part of one."""

    path: str
    name: CheckpointName
    layout: CheckpointLayout
    is_folder: bool
    files: tuple[SavedFile, ...]
    # The time that it was written. A file that was added to its folder later does not count.
    modified: float
    record: TrainerRecord
    # Whether its own index or metadata shows that some of it is missing.
    is_damaged: bool

    def role_of(self, file: SavedFile) -> Role:
        if not self.is_folder:
            return Role.WEIGHTS if self.layout.is_unfamiliar else role_of_tensors(file.name)
        return self.layout.role_of(file.name) or role_of(file.name)

    def is_trainers(self, file: SavedFile) -> bool:
        """Whether its trainer is known to write such a file inside a checkpoint's folder."""
        return bool(self.layout.role_of(file.name)) or contents.is_trainers_file(file.name)

    @property
    def is_clear(self) -> bool:
        """Whether its name and its form leave no doubt that it is a checkpoint."""
        is_unsure = self.layout.is_unfamiliar or contents.is_index(self.path)
        return not (self.name.is_plain or self.name.is_vague or is_unsure)

    @property
    def bytes(self) -> int:
        return sum(file.size for file in self.files)


_ANY_FILE = CheckpointLayout(re.compile(""))
_UNFAMILIAR_FILE = _ANY_FILE._replace(is_unfamiliar=True)
_UNFAMILIAR_FOLDER = _UNFAMILIAR_FILE._replace(is_folder=True)


def layout_of(path: str, layouts: Sequence[CheckpointLayout]) -> CheckpointLayout | None:
    """Returns the first layout that fits a path, or None if no checkpoint has such a name."""
    name = os.path.basename(path)
    is_weights = _FILE.fullmatch(name) is not None
    # Anything may be zipped or be text, so such a file counts only by a trainer's layout.
    is_file = is_weights or name.endswith((".zip", ".json", ".txt"))
    fitting = [one for one in layouts if one.is_folder != is_file and one.path.search(path)]
    if fitting:
        # One whose marks are missing is still watched, since they may be yet to come.
        return next((one for one in fitting if one.is_marked_at(path)), fitting[0])
    if unfamiliar.is_container(name):
        return _UNFAMILIAR_FILE
    if is_weights:
        return _ANY_FILE
    return _UNFAMILIAR_FOLDER if unfamiliar.is_bare_name(name) else None


def measure(
    path: str, stamp: Stamp | None, layout: CheckpointLayout, frameworks: Collection[str]
) -> CheckpointEntry | None:
    """Describes a path. Returns None if it is gone, or is no checkpoint but, say, images."""
    if not layout.is_unfamiliar and (entry := _measure(path, stamp, layout, frameworks)):
        return entry
    name = os.path.basename(path)
    # A known trainer's folder may also hold a copy of any one of its checkpoints.
    if any(frameworks) or not (unfamiliar.is_container(name) or unfamiliar.is_bare_name(name)):
        return None
    if os.path.isdir(path):
        is_model = unfamiliar.holds_one_model(path)
        return _measure(path, stamp, _UNFAMILIAR_FOLDER, frameworks) if is_model else None
    is_marker = stamp is None or stamp.size < _LEAST_BYTES
    return None if is_marker else _measure(path, stamp, _UNFAMILIAR_FILE, frameworks)


def _measure(
    path: str, stamp: Stamp | None, layout: CheckpointLayout, frameworks: Collection[str]
) -> CheckpointEntry | None:
    name = parse_name(os.path.basename(path))
    if name is None or stamp is None:
        return None
    if not layout.is_marked_at(path):
        return None
    files = contents.files_of(path)
    if files is None:
        file = SavedFile(os.path.basename(path), stamp.size, stamp.modified)
        entry = CheckpointEntry(
            path, name, layout, False, (file,), stamp.modified, TrainerRecord(), False
        )
        return None if layout.is_folder else entry
    record = layout.read_record(path, files, frameworks) if layout.read_record else TrainerRecord()
    only_results = all(role_of(file.name) is Role.RESULTS for file in files)
    if only_results and (files or record.is_finished is None):
        return None
    if record.step is not None:
        name = name._replace(step=record.step, number=None)
    is_damaged = contents.contradicts_its_index(path, files) or _lacks_metadata(files)
    times = [file.modified for file in files if role_of(file.name) is Role.WEIGHTS]
    if record.is_finished is False or not files:
        times.append(stamp.modified)
    modified = record.modified or max(times or [file.modified for file in files])
    return CheckpointEntry(path, name, layout, True, files, modified, record, is_damaged)


def _lacks_metadata(files: Sequence[SavedFile]) -> bool:
    """Whether shards of torch.distributed.checkpoint lack the `.metadata` that follows them."""
    sharded = {os.path.dirname(file.name) for file in files if file.name.endswith(".distcp")}
    marked = {os.path.dirname(f.name) for f in files if f.size and f.name.endswith(".metadata")}
    return not sharded <= marked


def ending(pattern: str) -> re.Pattern[str]:
    """Returns a pattern for the end of a checkpoint's path."""
    return re.compile(f"(?:{pattern})$")
