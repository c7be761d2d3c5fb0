"""MMEngine logs an evaluation with its epoch for a step, in JSON and in events alike."""

from __future__ import annotations

import re

from trainwatch._formats.checkpoints.layouts import (
    CheckpointLayout,
    ending,
)
from trainwatch._formats.dialects import EventDialect, TableDialect
from trainwatch._formats.frameworks.framework import Framework
from trainwatch._formats.tensorboard.layout import EVENTS

_TRAINING = ("lr", "base_lr", "loss")
# The scores of MMSegmentation and MMAction2 are of their validation, and have no prefix to say so.
_SCORES = {
    name: f"val_{name}"
    for name in (
        "aAcc",
        "mIoU",
        "mAcc",
        "mDice",
        "mFscore",
        "mPrecision",
        "mRecall",
        "acc/top1",
        "acc/top5",
        "acc/mean1",
    )
}

_TABLE = TableDialect("MMEngine", ("step", "data_time", "lr"), _SCORES, training_columns=_TRAINING)
_EVENTS = EventDialect(
    lambda tags, settings: tags >= {"data_time", "lr"},
    EVENTS,
    lambda tag: _SCORES.get(tag, tag),
    training_tags=_TRAINING,
)
_CHECKPOINT = CheckpointLayout(ending(r"/(epoch|iter|best_\w+)_\d+\.pth"), "--resume {}")

FRAMEWORK = Framework(
    tables=(_TABLE,),
    events=(_EVENTS,),
    checkpoints=(_CHECKPOINT,),
    launch_folder=re.compile(r"\d{8}_\d{6}"),
)
