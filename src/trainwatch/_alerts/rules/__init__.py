"""One module a rule, imported for the first run that it applies to.

docs/alerts.md gives the exact condition of each.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import NamedTuple

from trainwatch._alerts.rule import Rule, RuleContext


class Listed(NamedTuple):
    name: str
    # Where this is false, the rule would find nothing.
    applies: Callable[[RuleContext], object] = lambda context: True
    # As `module:name`, if it is not the `RULE` of the module with its name.
    place: str = ""


@cache
def loaded(listed: Listed) -> Rule:
    rule: Rule = resolve_name(f"{__name__}.{listed.place or listed.name + ':RULE'}")
    return rule


def _is_policy(context: RuleContext) -> bool:
    return context.is_reinforcement


def _has_rewards(context: RuleContext) -> object:
    roles = context.run.roles
    return context.is_reinforcement or roles.rewards_alike or roles.reward_spread


OF_CURVES = (
    Listed("non_finite"),
    Listed("zero_loss"),
    Listed("no_gradient"),
    Listed("divergence"),
    Listed("loss_spike", place="spikes:LOSS_RULE"),
    Listed("grad_spike", place="spikes:GRADIENT_RULE"),
    Listed("overfitting", lambda c: c.run.evaluation_losses),
    Listed("not_learning"),
    Listed(
        "frozen_evaluation",
        lambda c: c.run.evaluation_losses or c.run.main_score or c.run.roles.word_errors,
    ),
    Listed("metric_collapse", lambda c: any(map(c.run.is_score, c.run.series))),
    Listed("negative_loss", place="runaway:LOSS_RULE"),
    Listed("grad_runaway", place="runaway:NORM_RULE"),
    Listed("loss_scale", lambda c: c.run.roles.loss_scale),
    Listed("accumulation", lambda c: c.eval_loss),
    Listed("plateau"),
    Listed("reward_collapse", _is_policy),
    Listed("no_reward_signal", _has_rewards),
    Listed("kl_blowup", lambda c: c.run.roles.kl),
    Listed("entropy_collapse", _is_policy, "entropy:COLLAPSE_RULE"),
    Listed("entropy_blowup", _is_policy, "entropy:EXPLOSION_RULE"),
    Listed("truncation", _is_policy),
    Listed("chosen_falls", lambda c: c.run.roles.chosen or c.run.roles.chosen_log_probability),
    Listed("resume_jump", lambda c: c.run.resumes),
    Listed("schedule_restart", lambda c: c.run.resumes),
    Listed("memory_creep", lambda c: c.run.roles.memory or c.run.roles.host_memory),
    Listed("stalled", lambda c: c.run.status in ("stalled", "stopped")),
    Listed("slowdown", lambda c: c.run.clock or c.run.roles.throughput),
    Listed("crashed", lambda c: c.run.crash or len(c.run.launches) > 1),
)
# These are applied after the best point has been chosen, and again when the surroundings change.
OF_CHECKPOINTS = (
    Listed("disk_space", lambda c: c.external.free_bytes is not None),
    Listed("best_checkpoint_missing", lambda c: c.run.best and c.run.checkpoints),
    Listed("behind", lambda c: c.external.trailing),
    Listed("time_limit", lambda c: c.run.job),
)
