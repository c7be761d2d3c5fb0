"""Completions are cut off at the length limit."""

from __future__ import annotations

from functools import partial

from trainwatch._alerts.echoes import without_echoes
from trainwatch._alerts.review import History, Review, Suspicion
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sign

_FIRST_LOOK, _OPENING, _RECENT = 10, 0.2, 6
# Shares of completions that are cut off.
_NEARLY_ALL, _MOST, _FEW = 0.9, 0.6, 0.3
# With no share logged: the mean length has grown so many times, and stays this near its highest.
_GROWN, _PINNED = 2, 0.01


def _all_are_cut(history: History) -> Suspicion | None:
    now = history.latest(_RECENT)
    return Suspicion(history.since_passing(_MOST), {"now": now}) if now >= _NEARLY_ALL else None


def _most_have_become_cut(history: History) -> Suspicion | None:
    opening, now = history.level(0, _OPENING), history.latest(_RECENT)
    if not (opening < _FEW and now >= _MOST):
        return None
    return Suspicion(history.since_passing(_FEW), {"opening": opening, "now": now})


def _has_grown_to_a_cap(history: History) -> Suspicion | None:
    opening, recent = history.level(0, _OPENING), history.values[-_RECENT:].tolist()
    cap = max(history.sample(0) + recent)
    if not (cap > _GROWN * opening and min(recent) >= (1 - _PINNED) * cap):
        return None
    return Suspicion(history.since_passing(_GROWN * opening), {"opening": opening, "cap": cap})


_OF_GROWTH = "Read completions for loops. Penalise length, or mask truncated ones out of the loss."
_ALL_CUT = Sign(
    partial(Review, _all_are_cut, _FIRST_LOOK),
    "info",
    "{name} is {now} from step {began}: nearly every completion is truncated.",
    "Unless that is meant, raise the length limit, and check the end-of-sequence token.",
)
_BECAME_CUT = Sign(
    partial(Review, _most_have_become_cut, _FIRST_LOOK),
    "warning",
    "{name} rose from {opening} to {now} after step {began}: completions grew to the length limit.",
    _OF_GROWTH,
)
_AT_CAP = Sign(
    partial(Review, _has_grown_to_a_cap, _FIRST_LOOK),
    "warning",
    "{name} grew from {opening} after step {began}, and is pinned at {cap}, likely the limit.",
    _OF_GROWTH,
)


def check(context: RuleContext) -> list[Finding]:
    roles = context.run.roles
    if share := context.of_policy(roles.truncation):
        return without_echoes(context.run, context.watch(share, _ALL_CUT, _BECAME_CUT))
    return list(context.watch(context.of_policy(roles.length), _AT_CAP))


RULE = Rule("truncation", check)
