"""The widely copied pytorch-template logs each batch to events, and each epoch's means to a text.

Its validation batches have a count of their own, so the events give no result of an evaluation.
"""

from __future__ import annotations

from trainwatch._formats.dialects import EventDialect
from trainwatch._formats.frameworks.framework import Framework
from trainwatch._model.traits import Precedence, Traits

_EVENTS = EventDialect(
    lambda tags, settings: "steps_per_sec/train" in tags,
    Traits(Precedence.FLOAT32, is_side_log=True),
)

FRAMEWORK = Framework(events=(_EVENTS,))
