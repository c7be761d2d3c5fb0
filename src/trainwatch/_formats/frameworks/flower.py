"""Flower's server prints each round's evaluation of the shared model as a tuple."""

from __future__ import annotations

from trainwatch._formats.dialects import NUMBER
from trainwatch._formats.frameworks.framework import Framework, printed

_LINES = (
    printed(
        rf"(?P<validation>fit progress): \((?P<epoch>\d+), (?P<val_loss>{NUMBER}),",
        "INFO :      fit progress: (2, 0.7323, {'accuracy': 0.7706}, 10.2355)",
    ),
)

FRAMEWORK = Framework(lines=_LINES)
