"""keras-rl opens each episode's line with the steps that it has done and planned."""

from __future__ import annotations

from trainwatch._formats.frameworks.framework import Framework, printed

_LINES = (
    printed(
        r"^ *(?P<global_step>\d+)/(?P<steps>\d+): episode: \d+, duration: [\d.]+s, "
        r"episode steps: +(?P<episode_length>\d+), steps per second: +\d+",
        "   412/50000: episode: 3, duration: 0.210s, episode steps: 29, steps per second: 138, "
        "episode reward: 29.000, mean reward: 1.000 [1.000, 1.000], loss: 0.055870",
    ),
)

FRAMEWORK = Framework(lines=_LINES)
