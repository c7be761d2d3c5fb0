"""Ray Tune writes each trial's results three times: as JSON Lines, as CSV and as events."""

from __future__ import annotations

import re

from trainwatch._formats.checkpoints.contents import Role
from trainwatch._formats.checkpoints.layouts import CheckpointLayout, ending
from trainwatch._formats.dialects import EventDialect, TableDialect
from trainwatch._formats.frameworks.framework import Framework
from trainwatch._formats.tensorboard.layout import EVENTS
from trainwatch._model.traits import Traits

_TAG_PREFIX = "ray/tune/"
_END = "done"
# What Tune adds to each result, beside its step and its times.
_BOOKKEEPING = (
    *("should_checkpoint", "trial_id", "experiment_id", "experiment_tag", "date", "pid"),
    *("hostname", "node_ip", "time_this_iter_s", "time_since_restore", "warmup_time"),
    *("iterations_since_restore", "timesteps_since_restore", "config/", "hist_stats/"),
    # RLlib gives this for each example of a batch.
    "td_error",
)

_TABLE = TableDialect(
    "Ray Tune",
    ("training_iteration", "time_total_s"),
    rename={"time_total_s": "elapsed"},
    drop=_BOOKKEEPING,
    # Its events are logged under the first of these that a result has.
    steps=("timesteps_total", "training_iteration"),
    end_flag=_END,
    # A trial reports what it is to be judged by, whatever it calls that.
    traits=Traits(scores_checkpoints=True),
    checkpoint_column="checkpoint_dir_name",
)
_EVENTS = EventDialect(
    lambda tags, settings: any(tag.startswith(_TAG_PREFIX) for tag in tags),
    EVENTS,
    lambda tag: tag.removeprefix(_TAG_PREFIX),
    not_metrics=[_TAG_PREFIX + name for name in (_END, "timesteps_total", *_BOOKKEEPING)],
    end_flag=_TAG_PREFIX + _END,
)

# This has each trial's last result, and so no history.
_STATE = re.compile(r"^experiment_state-.*\.json$")

# RLlib pickles its whole state: up to version 2.0 in one file, and since then in one for each part.
_CHECKPOINT = CheckpointLayout(
    ending(r"/checkpoint_\d+"),
    is_folder=True,
    marks=(".is_checkpoint", "rllib_checkpoint.json"),
    roles=(
        (re.compile(r"checkpoint-\d+|(.*/)?(\w+_)?state\.pkl"), Role.PACKED),
        (
            re.compile(
                r"\.is_checkpoint|[^/]*\.tune_metadata"
                r"|(.*/)?(rllib_checkpoint\.json|class_and_ctor_args\.pkl)"
            ),
            Role.COMPANION,
        ),
    ),
    counts_saves=True,
)
# Until version 2.0, RLlib numbered its checkpoints by their iteration, and named a file after that.
_BY_ITERATION = _CHECKPOINT._replace(marks=("checkpoint-*.tune_metadata",), counts_saves=False)

FRAMEWORK = Framework(
    tables=(_TABLE,),
    events=(_EVENTS,),
    checkpoints=(_BY_ITERATION, _CHECKPOINT),
    not_logs=(_STATE,),
)
