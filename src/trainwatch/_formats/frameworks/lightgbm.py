"""LightGBM prints notes on its data, whose `score` is no result. It saves a model as text."""

from __future__ import annotations

from trainwatch._formats.checkpoints.layouts import CheckpointLayout, CutBack, ending
from trainwatch._formats.frameworks.framework import Framework, printed

_NOTE = printed(
    r"\[LightGBM\] \[Info\] (?:Start training from score|\[\w+:BoostFromScore\]).*",
    "[LightGBM] [Info] Start training from score -1.006805",
)

_MODEL = CheckpointLayout(
    ending(r"(?i:model|lgb|booster)[^/]*\.txt"),
    begins=b"tree\nversion=",
    cut_back=CutBack.IF_BEST_IS_NAMED,
)

FRAMEWORK = Framework(lines=(_NOTE,), checkpoints=(_MODEL,))
