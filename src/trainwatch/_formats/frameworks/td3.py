"""The authors' code for TD3, which many agents copy, prints its test return with no name."""

from __future__ import annotations

from trainwatch._formats.dialects import NUMBER
from trainwatch._formats.frameworks.framework import Framework, printed

_LINES = (
    printed(
        rf"Evaluation over \d+ episodes: (?P<eval_reward>{NUMBER})",
        "Evaluation over 10 episodes: 450.213",
    ),
)

FRAMEWORK = Framework(lines=_LINES)
