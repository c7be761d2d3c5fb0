"""MMEngine logs an evaluation with its epoch for a step, in JSON and in events alike."""

from __future__ import annotations

import re

from trainwatch._formats.checkpoints.layouts import (
    CheckpointLayout,
    ending,
)
from trainwatch._formats.dialects import EventDialect, TableDialect
from trainwatch._formats.frameworks.framework import Framework
from trainwatch._formats.io.content import decode
from trainwatch._formats.settings import SettingsFiles
from trainwatch._formats.tensorboard.layout import EVENTS

_ASSIGNMENT = re.compile(r"(?m)^(\w+) = ")
_TRAINING = ("lr", "base_lr", "loss")
# These scores of its toolboxes are of their validation, and have no prefix to say so.
_UNPREFIXED = (
    *("aAcc", "mIoU", "mAcc", "mDice", "mFscore", "mPrecision", "mRecall", "PSNR", "SSIM", "PCK"),
    *("accuracy", "acc/top1", "acc/top5", "acc/mean1", "pascal_voc/mAP", "pascal_voc/AP50"),
)
_SCORES = {name: f"val_{name}" for name in _UNPREFIXED}

_TABLE = TableDialect("MMEngine", ("step", "data_time", "lr"), _SCORES, training_columns=_TRAINING)
_EVENTS = EventDialect(
    lambda tags, settings: tags >= {"data_time", "lr"},
    EVENTS,
    lambda tag: _SCORES.get(tag, tag),
    training_tags=_TRAINING,
)
_CHECKPOINT = CheckpointLayout(ending(r"/(epoch|iter|best_\w+)_\d+\.pth"), "--resume {}")


def _parse_config(data: bytes) -> object:
    """Reads the assignments in the copy of its config, which is Python. Nothing in it is run."""
    from trainwatch._formats.console.listings.parsing import value_of

    _, *pieces = _ASSIGNMENT.split(decode(data))
    return dict(zip(pieces[::2], map(value_of, pieces[1::2]), strict=True))


_CONFIG = SettingsFiles(re.compile(r"config\.py"), _parse_config, subfolder=re.compile("vis_data"))

FRAMEWORK = Framework(
    tables=(_TABLE,),
    events=(_EVENTS,),
    checkpoints=(_CHECKPOINT,),
    settings=(_CONFIG,),
    launch_folder=re.compile(r"\d{8}_\d{6}"),
)
