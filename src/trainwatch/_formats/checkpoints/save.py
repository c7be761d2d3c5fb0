"""One file or folder that a job has saved, and the form in which a trainer declares its way."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Sequence
from enum import Enum, auto
from typing import NamedTuple

from trainwatch._discovery.stamps import Stamp
from trainwatch._formats.checkpoints import contents
from trainwatch._formats.checkpoints.contents import Role, SavedFile, role_of, role_of_tensors
from trainwatch._formats.checkpoints.names import WEIGHTS_SUFFIX, CheckpointName, parse_name
from trainwatch._model.series import Point

# Folders in a run's folder that are looked into for saves.
SHELF = re.compile(r"checkpoints?|ckpts?|weights|saved_models|snapshots")
_FILE = re.compile(rf".+\.({WEIGHTS_SUFFIX}|pkl)")


class Rotation(Enum):
    """Which of its saves a trainer deletes, if it deletes any."""

    UNKNOWN = auto()
    # It deletes the oldest, and records any that it spares for its score.
    BY_AGE = auto()
    BY_SCORE = auto()


class Testimony(NamedTuple):
    """What the files that a trainer writes for the purpose say of a save."""

    # Whether the mark that the trainer writes last is there. None if it writes none.
    is_finished: bool | None = None
    step: int | None = None
    modified: float | None = None
    # The last training losses that it records, which tell whose it is.
    losses: tuple[Point, ...] = ()


# Given a save's path, its files, and the frameworks that wrote the run's logs.
Witness = Callable[[str, Sequence[SavedFile], Collection[str]], Testimony]


class CheckpointLayout(NamedTuple):
    """How one trainer names and writes its saves."""

    # The end of a save's path.
    path: re.Pattern[str]
    # How the trainer is told to go on from one, with `{}` for its path.
    resume_form: str = ""
    # Whether that path is a folder. Files are known by their suffix alone.
    is_folder: bool = False
    # By how much the step in a name is ahead of the same step in the logs.
    steps_ahead: int = 0
    # The number that a name gives the first epoch, and whether only this trainer has such names.
    first_epoch: int | None = None
    is_unmistakable: bool = False
    rotation: Rotation = Rotation.UNKNOWN
    witness: Witness | None = None
    # The file that it writes last, from the save's own path.
    last_file: str = ""


class CheckpointEntry(NamedTuple):
    """A file or folder that is a checkpoint, or one part of one."""

    path: str
    name: CheckpointName
    layout: CheckpointLayout
    is_folder: bool
    files: tuple[SavedFile, ...]
    # When it was saved. A file that was added to its folder later does not count.
    modified: float
    testimony: Testimony
    # Its own files show that some of it is missing.
    is_damaged: bool

    def role_of(self, file: SavedFile) -> Role:
        return role_of(file.name) if self.is_folder else role_of_tensors(file.name)

    @property
    def bytes(self) -> int:
        return sum(file.size for file in self.files)


_ANY_FILE = CheckpointLayout(re.compile(""))


def layout_of(path: str, layouts: Sequence[CheckpointLayout]) -> CheckpointLayout | None:
    """None if a save is never called so."""
    is_file = _FILE.fullmatch(os.path.basename(path)) is not None
    fitting = (one for one in layouts if one.is_folder != is_file and one.path.search(path))
    return next(fitting, _ANY_FILE if is_file else None)


def measure(
    path: str, stamp: Stamp | None, layout: CheckpointLayout, frameworks: Collection[str]
) -> CheckpointEntry | None:
    """None if it is gone, or proves to be no save, as a folder of pictures does."""
    name = parse_name(os.path.basename(path))
    if name is None or stamp is None:
        return None
    files = contents.files_of(path)
    if files is None:
        file = SavedFile(os.path.basename(path), stamp.size, stamp.modified)
        save = CheckpointEntry(
            path, name, layout, False, (file,), stamp.modified, Testimony(), False
        )
        return None if layout.is_folder else save
    testimony = layout.witness(path, files, frameworks) if layout.witness else Testimony()
    only_results = all(role_of(file.name) is Role.RESULTS for file in files)
    if only_results and (files or testimony.is_finished is None):
        return None
    if testimony.step is not None:
        name = name._replace(step=testimony.step, number=None)
    is_damaged = contents.contradicts_its_index(path, files) or _lacks_metadata(files)
    times = [file.modified for file in files if role_of(file.name) is Role.WEIGHTS]
    if testimony.is_finished is False or not files:
        times.append(stamp.modified)
    modified = testimony.modified or max(times or [file.modified for file in files])
    return CheckpointEntry(path, name, layout, True, files, modified, testimony, is_damaged)


def _lacks_metadata(files: Sequence[SavedFile]) -> bool:
    """Whoever calls torch.distributed.checkpoint, it writes `.metadata` after its shards."""
    sharded = {os.path.dirname(file.name) for file in files if file.name.endswith(".distcp")}
    marked = {os.path.dirname(f.name) for f in files if f.size and f.name.endswith(".metadata")}
    return not sharded <= marked
