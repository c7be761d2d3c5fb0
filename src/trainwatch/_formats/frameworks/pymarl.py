"""PyMARL saves each checkpoint in a folder that is named by its time step."""

from __future__ import annotations

from trainwatch._formats.checkpoints.layouts import CheckpointLayout, ending
from trainwatch._formats.frameworks.framework import Framework

_CHECKPOINT = CheckpointLayout(ending(r"/models/[^/]+/\d+"), is_folder=True, marks=("agent.th",))

FRAMEWORK = Framework(checkpoints=(_CHECKPOINT,))
