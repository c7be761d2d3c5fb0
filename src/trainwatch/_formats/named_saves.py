"""Checkpoints that are known only by their names, such as `epoch_3.pth` or `weights/best.pt`."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from typing import NamedTuple

from trainwatch._discovery.stamps import stamp_of
from trainwatch._formats.saves import SaveLayout, entries_of, sizes_of
from trainwatch._model.run import Checkpoint
from trainwatch._model.series import NO_STEP

_FILE = r".+\.(pt|pth|ckpt|safetensors|h5|keras|pdparams|pth\.tar)"
_SHELF = r"checkpoints?|ckpts?|weights|saved_models|snapshots"
# verl, Megatron, torchtitan, and what kohya resumes from.
_FOLDER = r"(global_step_|iter_|step[-_])\d+|.+-(step)?\d{6,8}-state"
# The parts of one save, which are no checkpoints by themselves.
_PART = re.compile(r"(?i)\d-of-\d|optim|sched|rng|scaler|rank|shard|embed|latent|cache")
_STEP = re.compile(r"(?i)(?:step|iter(?:ation)?|update)s?[-_=]?(\d{1,15})")
_EPOCH = re.compile(r"(?i)(?:epoch|(?<![a-z])ep?)[-_=]?(\d{1,9})|-(\d{6})(?:\.safetensors|-state)$")
_NUMBER = re.compile(r"(?i)^(?:.*(?:ckpt|checkpoint|model|weights|snapshot)[-_.]?)?(\d{1,15})[-_.]")
_LABEL = re.compile(r"(?i)(?<![a-z])(best|last|latest|final)(?![a-z])")


class Naming(NamedTuple):
    """One framework's way, as the end of a path."""

    path: re.Pattern[str]
    resume_form: str
    # By how much the step in a name is ahead of the same step in the logs.
    ahead: int = 0
    resumable: bool | None = None


def _naming(path: str, resume_form: str, ahead: int = 0, resumable: bool | None = None) -> Naming:
    return Naming(re.compile(f"(?:{path})$"), resume_form, ahead, resumable)


_NAMINGS = (
    _naming(r"/(last|.*(epoch|step)=\d.*)\.ckpt", "--ckpt_path {}", ahead=1),  # Lightning
    _naming(r"/weights/(last|best|epoch\d+)\.pt", "yolo train resume model={}"),
    _naming(r"/(epoch|iter|best_\w+)_\d+\.pth", "--resume {}"),  # MMEngine
    _naming(r"-(step)?\d{6,8}-state", "--resume {}", resumable=True),  # kohya
    _naming(r"-(step)?\d{6,8}\.safetensors", "--network_weights {}", resumable=False),
    _naming(r"/global_step_\d+", "trainer.resume_mode=resume_path trainer.resume_from_path={}"),
    _naming("", ""),
)


def _checkpoint(path: str) -> Checkpoint | None:
    """Where the name gives no step, the run works one out."""
    name, stamp = os.path.basename(path), stamp_of(path)
    step, epoch, label = _STEP.search(name), _EPOCH.search(name), _LABEL.search(name)
    number = None if step or epoch else _NUMBER.search(name)
    if stamp is None or _PART.search(name) or not (step or epoch or label or number):
        return None
    naming = next(naming for naming in _NAMINGS if naming.path.search(path))
    size = sum(sizes_of(entries_of(path))) if os.path.isdir(path) else stamp.size
    return Checkpoint(
        path,
        int(step[1]) - naming.ahead if step else int(number[1]) if number else NO_STEP,
        float(epoch[1] or epoch[2]) if epoch else None,
        exists=True,
        bytes=size,
        modified=stamp.modified,
        complete=size > 0,
        resumable=naming.resumable,
        resume_form=naming.resume_form,
        label=label[1].lower().replace("latest", "last") if label else "",
        is_estimated=step is None,
        counts_from_one=name.endswith((".keras", ".h5")),
    )


def _measure(path: str, frameworks: Collection[str]) -> list[Checkpoint]:
    paths = [path]
    if re.fullmatch(_SHELF, os.path.basename(path)):
        paths = [e.path for e in entries_of(path) if re.fullmatch(f"{_FILE}|{_FOLDER}", e.name)]
    return list(filter(None, map(_checkpoint, paths)))


SAVES = SaveLayout(re.compile(f"{_FILE}|{_FOLDER}|{_SHELF}"), _measure)
