"""TensorFlow's Estimator logs an evaluation as it saves, and its `ckpt-N` counts the saves."""

from __future__ import annotations

from trainwatch._formats.checkpoints.layouts import CheckpointLayout, ending
from trainwatch._formats.frameworks.framework import Framework, printed

_LINES = (
    printed(
        r"(?P<validation>Saving dict) for global step (?P<global_step>\d+):",
        "INFO:tensorflow:Saving dict for global step 1000: accuracy = 0.9, loss = 0.31",
    ),
)
_COUNTED = CheckpointLayout(
    ending(r"/ckpt-\d+\.(index|data-\d+-of-\d+)"), first_epoch=1, counts_saves=True
)

FRAMEWORK = Framework(lines=_LINES, checkpoints=(_COUNTED,))
