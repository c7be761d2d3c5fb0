"""The policy's entropy has all but vanished, or has exploded."""

from __future__ import annotations

from functools import partial

from trainwatch._alerts.review import History, Review, Suspicion
from trainwatch._alerts.rule import Rule, Sign

_FIRST_LOOK, _OPENING, _RECENT = 12, 5, 5
# Of its opening level. A healthy policy loses most of its entropy, or may double it.
_COLLAPSED, _EXPLODED = 0.1, 4


def _levels(history: History) -> dict[str, float]:
    opening = history.level(0, _OPENING / len(history.values))
    return {"opening": opening, "now": history.latest(_RECENT)}


def _collapses(history: History) -> Suspicion | None:
    facts = _levels(history)
    if not 0 <= facts["now"] < _COLLAPSED * facts["opening"]:
        return None
    return Suspicion(history.since_passing(facts["opening"] / 2, rising=False), facts)


def _explodes(history: History) -> Suspicion | None:
    facts = _levels(history)
    if not facts["now"] > _EXPLODED * facts["opening"] > 0:
        return None
    return Suspicion(history.since_passing(2 * facts["opening"]), facts)


# A policy that has solved its task has no entropy left either, so this is only a note.
_COLLAPSE = Sign(
    partial(Review, _collapses, _FIRST_LOOK),
    "info",
    "{name} fell from {opening} to {now} after step {began}: the policy hardly explores any more.",
    "If the reward has stalled too, raise the upper clip or the temperature, or reward entropy.",
)
_EXPLOSION = Sign(
    partial(Review, _explodes, _FIRST_LOOK),
    "warning",
    "{name} rose from {opening} to {now} after step {began}.",
    "Read completions for gibberish. Lower the entropy bonus or the learning rate, and resume.",
)


def _rule(name: str, sign: Sign) -> Rule:
    return Rule(name, lambda c: c.watch(c.of_policy(c.run.roles.entropy), sign))


COLLAPSE_RULE = _rule("entropy_collapse", _COLLAPSE)
EXPLOSION_RULE = _rule("entropy_blowup", _EXPLOSION)
