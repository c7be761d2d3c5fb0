"""One module a rule. docs/alerts.md gives the exact condition of each."""

from trainwatch._alerts.rules import (
    best_checkpoint_missing,
    crashed,
    disk_space,
    divergence,
    kl_blowup,
    no_gradient,
    no_reward_signal,
    non_finite,
    overfitting,
    plateau,
    resume_jump,
    slowdown,
    spikes,
    stalled,
    zero_loss,
)

RULES = (
    non_finite.RULE,
    zero_loss.RULE,
    no_gradient.RULE,
    divergence.RULE,
    spikes.LOSS_RULE,
    spikes.GRADIENT_RULE,
    overfitting.RULE,
    plateau.RULE,
    no_reward_signal.RULE,
    kl_blowup.RULE,
    resume_jump.RULE,
    stalled.RULE,
    slowdown.RULE,
    crashed.RULE,
    disk_space.RULE,
    best_checkpoint_missing.RULE,
)
