"""NVIDIA's Tacotron 2 puts the step between the word `loss` and its value."""

from __future__ import annotations

from trainwatch._formats.dialects import NUMBER
from trainwatch._formats.frameworks.framework import Framework, printed

_LINES = (
    printed(
        rf"^Train loss (?P<global_step>\d+) (?P<train_loss>{NUMBER})(?= Grad Norm)",
        "Train loss 120 0.620181 Grad Norm 0.603333 2.31s/it",
    ),
)

FRAMEWORK = Framework(lines=_LINES)
