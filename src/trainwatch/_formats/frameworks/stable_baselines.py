"""Stable-Baselines3 counts the steps of its environments.

Its logger writes `progress.csv` or `progress.json`. Its `Monitor` writes a row for each episode of
one environment to `monitor.csv`, with the reward, the length and the seconds as `r`, `l` and `t`.
"""

from __future__ import annotations

import re

from trainwatch._formats.checkpoints.layouts import CheckpointLayout, ending
from trainwatch._formats.dialects import TableDialect
from trainwatch._formats.frameworks.framework import Framework, printed
from trainwatch._model.traits import Traits

_STEP = "time/total_timesteps"

_PROGRESS = TableDialect(
    "Stable-Baselines3",
    (_STEP,),
    rename={"time/time_elapsed": "elapsed"},
    steps=(_STEP,),
    appends_launches=False,
)
_MONITOR = TableDialect(
    "Stable-Baselines3 monitor",
    ("r", "l", "t"),
    rename={"r": "episode_reward", "l": "episode_length", "t": "elapsed"},
    traits=Traits(is_side_log=True),
    step_is_sum_of="l",
)
_ALGORITHM = "(?i:ppo|a2c|dqn|sac|td3|ddpg|tqc|trpo)"
# `CheckpointCallback` writes the first of these names, and `EvalCallback` the second. The third is
# that of a widely followed tutorial. People call their final model after its algorithm.
_ARCHIVE = CheckpointLayout(
    ending(
        r"(_\d+_steps|/(best|final)_model|/models/[^/]+/\d+"
        rf"|/{_ALGORITHM}(_[^/]*)?_final"
        rf"|/{_ALGORITHM}(?![^/]*(video|code|log))([-_][A-Za-z]+|_seed\d+)*(-v\d)?)\.zip"
    )
)

_STOP = printed(
    r"(?P<early_stop>Stopping training because the(?:re was no new best| mean reward).*)",
    "Stopping training because the mean reward 256.33 is above the threshold 250",
)

FRAMEWORK = Framework(
    lines=(_STOP,),
    tables=(_PROGRESS, _MONITOR),
    checkpoints=(_ARCHIVE,),
    environment_file=re.compile(r"\d+\.monitor\.csv"),
    readers=("frameworks.stable_baselines_npz:EvaluationsReader",),
    logs=(re.compile(r"^evaluations\.npz$"),),
)
