"""Preference training is making the chosen answers far less likely, along with the rejected."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from trainwatch._alerts.echoes import without_echoes
from trainwatch._alerts.review import History, Review, Suspicion
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sign
from trainwatch._model.run import Severity

_FIRST_LOOK, _OPENING, _RECENT = 16, 0.15, 0.15
# Times its opening size. Some fall is usual, and sequence lengths make the curve noisy.
_FALLING, _PLUNGED = 1.75, 3.5
# With only the reward logged, which is beta times the fall.
_REWARD_FALLING, _REWARD_PLUNGED = 5.0, 20.0
_ADVICE = (
    "Read samples. Lower the learning rate, raise beta, or add a supervised loss on the chosen."
)


def _falls_by(factor: float, history: History) -> Suspicion | None:
    opening, now = history.level(0, _OPENING), history.level(1 - _RECENT)
    if not now < factor * opening < 0:
        return None
    began = history.since_passing(_FALLING * opening, rising=False)
    return Suspicion(began, {"opening": opening, "now": now})


def _reward_falls_by(amount: float, history: History) -> Suspicion | None:
    opening, now = history.level(0, _OPENING), history.level(1 - _RECENT)
    if not opening - now > amount:
        return None
    began = history.since_passing((opening + now) / 2, rising=False)
    return Suspicion(began, {"opening": opening, "now": now})


def _sign(judge: Callable[[History], Suspicion | None], severity: Severity) -> Sign:
    message = "{name} fell from {opening} to {now}: the chosen grew less likely."
    return Sign(partial(Review, judge, _FIRST_LOOK), severity, message, _ADVICE)


_OF_LOG_PROBABILITY = (
    _sign(partial(_falls_by, _FALLING), "info"),
    _sign(partial(_falls_by, _PLUNGED), "warning"),
)
_OF_REWARD = (
    _sign(partial(_reward_falls_by, _REWARD_FALLING), "info"),
    _sign(partial(_reward_falls_by, _REWARD_PLUNGED), "warning"),
)


def check(context: RuleContext) -> list[Finding]:
    run = context.run
    if chosen := run.get(run.roles.chosen_log_probability):
        return without_echoes(context.run, context.watch(chosen, *_OF_LOG_PROBABILITY))
    return without_echoes(context.run, context.watch(run.get(run.roles.chosen), *_OF_REWARD))


RULE = Rule("chosen_falls", check, title="Chosen answers fall")
