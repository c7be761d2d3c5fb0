"""MMEngine, which logs an evaluation with its epoch for a step, in JSON and in events alike."""

from __future__ import annotations

from trainwatch._formats.dialects import EventDialect, TableDialect
from trainwatch._formats.tensorboard.layout import EVENTS

_TRAINING = ("lr", "base_lr", "loss")

TABLE = TableDialect("MMEngine", ("step", "data_time", "lr"), training_columns=_TRAINING)
EVENT_TAGS = EventDialect(
    lambda tags, settings: tags >= {"data_time", "lr"}, EVENTS, training_tags=_TRAINING
)
