"""How the trainers other than Hugging Face's name and write their checkpoints."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence

from trainwatch._formats.checkpoints.contents import SavedFile
from trainwatch._formats.checkpoints.save import CheckpointLayout, Rotation, Testimony
from trainwatch._formats.io.content import open_content
from trainwatch._formats.io.failures import READ_ERRORS

_POINTER = os.path.join(os.pardir, "latest_checkpointed_iteration.txt")


def _by_pointer(path: str, files: Sequence[SavedFile], frameworks: Collection[str]) -> Testimony:
    """Once a save is whole, Megatron and verl write its step to a file beside it."""
    try:
        with open_content(os.path.normpath(os.path.join(path, _POINTER))) as content:
            latest = content.text.read(0, 32).strip()
    except READ_ERRORS:
        return Testimony()
    if not latest.isdigit():
        return Testimony()
    return Testimony(is_finished=int(path.rpartition("_")[2]) <= int(latest))


def _by_metadata(path: str, files: Sequence[SavedFile], frameworks: Collection[str]) -> Testimony:
    is_marked = any(file.name == ".metadata" and file.size for file in files)
    return Testimony(is_finished=True if is_marked else None)


def _ending(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?:{pattern})$")


LIGHTNING = CheckpointLayout(
    _ending(r"/(last|[^/]*(epoch|step)=\d[^/]*)\.ckpt"),
    "--ckpt_path {}",
    steps_ahead=1,
    first_epoch=0,
    is_unmistakable=True,
    rotation=Rotation.BY_SCORE,
)
ULTRALYTICS = CheckpointLayout(
    _ending(r"/weights/(last|best|epoch\d+)\.pt"), "yolo train resume model={}", first_epoch=0
)
MMENGINE = CheckpointLayout(_ending(r"/(epoch|iter|best_\w+)_\d+\.pth"), "--resume {}")
KERAS = CheckpointLayout(_ending(r"\.(keras|h5|hdf5)"), first_epoch=1)
KOHYA_WEIGHTS = CheckpointLayout(_ending(r"-(step)?\d{6,8}\.safetensors"), "--network_weights {}")
KOHYA_STATE = CheckpointLayout(_ending(r"-(step)?\d{6,8}-state"), "--resume {}", is_folder=True)
VERL = CheckpointLayout(
    _ending(r"/global_step_\d+"),
    "trainer.resume_mode=resume_path trainer.resume_from_path={}",
    is_folder=True,
    rotation=Rotation.BY_AGE,
    witness=_by_pointer,
    last_file=_POINTER,
)
MEGATRON = VERL._replace(path=_ending(r"/iter_\d+"), resume_form="")
TORCHTITAN = CheckpointLayout(
    _ending(r"/step[-_]\d+"),
    is_folder=True,
    rotation=Rotation.BY_AGE,
    witness=_by_metadata,
    last_file=".metadata",
)

LAYOUTS = (
    *(LIGHTNING, ULTRALYTICS, MMENGINE, KERAS, KOHYA_WEIGHTS),
    *(KOHYA_STATE, VERL, MEGATRON, TORCHTITAN),
)
