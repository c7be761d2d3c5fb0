"""rl_games, which trains Isaac's agents, logs each result by frames, by epochs and by seconds."""

from __future__ import annotations

from trainwatch._formats.dialects import EventDialect
from trainwatch._formats.frameworks.framework import Framework
from trainwatch._formats.tensorboard.layout import EVENTS

_NAMES = {
    "rewards/step": "episode_reward",
    "shaped_rewards/step": "shaped_score",
    "episode_lengths/step": "episode_length",
    "losses/a_loss": "losses/actor_loss",
    "losses/c_loss": "losses/critic_loss",
    "info/epochs": "epoch",
}
_REPEATED = ("rewards", "shaped_rewards", "episode_lengths", "scores")

_EVENTS = EventDialect(
    lambda tags, settings: "losses/a_loss" in tags and "info/epochs" in tags,
    EVENTS,
    lambda tag: _NAMES.get(tag, tag),
    not_metrics=[f"{name}/{axis}" for name in _REPEATED for axis in ("iter", "time")],
)

FRAMEWORK = Framework(events=(_EVENTS,))
