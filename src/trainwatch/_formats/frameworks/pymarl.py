"""PyMARL counts in steps of its environment, and names each checkpoint's folder by that count."""

from __future__ import annotations

from trainwatch._formats.checkpoints.layouts import CheckpointLayout, ending
from trainwatch._formats.frameworks.framework import Framework, printed

_CHECKPOINT = CheckpointLayout(ending(r"/models/[^/]+/\d+"), is_folder=True, marks=("agent.th",))
_HEADING = printed(
    r"Recent Stats \| t_env: +(?P<global_step>\d+) \| Episode: +\d+",
    "[INFO 11:45:35] my_main Recent Stats | t_env:      10012 | Episode:      288",
)

FRAMEWORK = Framework(lines=(_HEADING,), checkpoints=(_CHECKPOINT,))
