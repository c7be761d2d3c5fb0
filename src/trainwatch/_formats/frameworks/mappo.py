"""MAPPO and its many forks print their counts late in a long line, above the reward."""

from __future__ import annotations

from trainwatch._formats.frameworks.framework import Framework, printed

_LINES = (
    printed(
        r"(?:Scenario|Map|Env) .{1,200}? updates (?P<epoch>\d+)/(?P<epochs>\d+) episodes, "
        r"total num timesteps (?P<global_step>\d+)/(?P<steps>\d+)",
        " Scenario spread Algo mappo Exp check updates 5/625 episodes, "
        "total num timesteps 19200/2000000, FPS 389.",
    ),
)

FRAMEWORK = Framework(lines=_LINES)
