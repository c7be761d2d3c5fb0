"""CatBoost writes its metrics three times over: as JSON, as a table for each set, and as events."""

from __future__ import annotations

import re

from trainwatch._formats.checkpoints.layouts import CheckpointLayout, CutBack, ending
from trainwatch._formats.dialects import NUMBER
from trainwatch._formats.frameworks.framework import Framework, PartFiles, printed

_SET = r"(?P<split>learn|test\d*)"

_LINES = (
    # Of several evaluation sets, the last is the one that it stops by.
    printed(
        rf"^(?P<step>\d+):\s+learn: (?P<learn_loss>{NUMBER})"
        rf"(?:(?:\s+test\d*: \S+)*\s+test\d*: (?P<test_loss>{NUMBER}))?.*",
        "7:\tlearn: 0.68\ttest: 0.69\tbest: 0.69 (7)\ttotal: 5ms",
        "7:\tlearn: 0.68\ttest: 0.68\ttest1: 0.69\tbest: 0.69 (7)\ttotal: 5ms",
    ),
    # It does not measure AUC, or the scores of a ranking, on the training data.
    printed(
        rf"^(?P<step>\d+):(?:\s+test\d*: \S+)*\s+test\d*: (?P<test_score>{NUMBER})\s+best: .*",
        "7:\ttest: 0.83\tbest: 0.84 (5)\ttotal: 5ms",
    ),
    printed(
        r"^(?P<early_stop>Stopped by overfitting detector|bestTest = |bestIteration = ).*",
        "Stopped by overfitting detector  (3 iterations wait)",
        "bestTest = 0.46",
    ),
)

# With an evaluation set, `use_best_model` is on by default.
_MODEL = CheckpointLayout(ending(r"\.cbm"), cut_back=CutBack.ALWAYS)

FRAMEWORK = Framework(
    lines=_LINES,
    checkpoints=(_MODEL,),
    readers=("frameworks.catboost_json:CatBoostReader",),
    part_files=(
        PartFiles(re.compile(r"(?P<folder>.+)/catboost_training\.json")),
        PartFiles(re.compile(rf"(?P<folder>.+)/{_SET}_error\.tsv"), rank=1),
        # Other writers put a time and a host after this name.
        PartFiles(re.compile(rf"(?P<folder>.+)/{_SET}/events\.out\.tfevents"), rank=2),
        PartFiles(re.compile(r"(?P<folder>.+)/time_left\.tsv"), rank=3),
    ),
)
