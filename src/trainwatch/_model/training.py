"""Recognises the kind of training that a run does, and says which metrics matter for it."""

from __future__ import annotations

import re
from enum import Enum
from functools import lru_cache

from trainwatch._model.roles import Roles


class Training(Enum):
    SUPERVISED = "supervised"
    PREFERENCE = "preference"
    REINFORCEMENT = "reinforcement"
    DIFFUSION = "diffusion"
    DETECTION = "detection"


# Metrics of kohya's scripts and of diffusers' examples, and settings that only diffusion has.
_OF_DIFFUSION = re.compile(
    r"avr_loss|loss/current|lr/unet|.*(snr_gamma|noise_offset|prediction_type|instance_prompt"
    r"|timestep_sampling|num_train_timesteps|ddpm_\w+|unet_lr)"
)


@lru_cache(maxsize=256)
def training_of(roles: Roles, metrics: tuple[str, ...], settings: tuple[str, ...]) -> Training:
    """Infers the kind of training from the roles, and from the names of metrics and settings."""
    # A reward model logs rewards too, and distillation logs completions but no reward.
    compares = roles.chosen or roles.chosen_log_probability or roles.margin
    explores = roles.policy_loss or roles.rewards_alike or roles.reward_spread
    if explores or (roles.reward and (roles.kl or not compares)):
        return Training.REINFORCEMENT
    if compares and (roles.chosen or roles.preference_accuracy or roles.chosen_log_probability):
        return Training.PREFERENCE
    if roles.box_loss:
        return Training.DETECTION
    diffuses = any(map(_OF_DIFFUSION.fullmatch, metrics + settings))
    return Training.DIFFUSION if diffuses else Training.SUPERVISED


def objective_of(training: Training, roles: Roles) -> str | None:
    """Returns the metric by which this kind of training is judged."""
    if training is Training.REINFORCEMENT:
        return roles.eval_reward or roles.reward
    return roles.fitness or roles.eval_loss


def featured_in(training: Training, roles: Roles) -> list[str]:
    """Returns the metrics that people check first in this kind of run, apart from its losses."""
    names: list[str | None] = [roles.fitness]
    if training is Training.REINFORCEMENT:
        names = [
            roles.reward,
            roles.eval_reward,
            roles.kl,
            roles.entropy,
            roles.length,
            roles.truncation,
        ]
    elif training is Training.PREFERENCE:
        names = [roles.chosen, roles.rejected, roles.margin, roles.preference_accuracy]
    return [name for name in names if name]
