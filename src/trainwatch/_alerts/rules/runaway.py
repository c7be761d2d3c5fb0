"""A loss that falls without a floor, or a gradient norm that grows without end."""

from __future__ import annotations

from functools import partial

from trainwatch._alerts.review import History, Review, Suspicion
from trainwatch._alerts.rule import Rule, Sign

_FIRST_LOSS_LOOK, _FIRST_NORM_LOOK = 5, 16
# A likelihood may be far below zero, and levels off. A runaway is so many times its first size,
# and falls ever faster.
_FAR_BELOW = 100
_LAST_THREE_QUARTERS = ((0.25, 0.5), (0.5, 0.75), (0.75, 1))
# A norm's latest stretch is so many times its first, and no longer small.
_GROWN, _NOT_SMALL = 50, 10
_FIRST_STRETCH, _LATEST_SHARE, _LEAST_LATEST = (0, 0.3), 0.05, 6
# It is said to have begun at so many times its first stretch.
_BEGUN = 3


def _has_no_floor(history: History) -> Suspicion | None:
    first, now = float(history.values[0]), float(history.values[-1])
    if not now < -_FAR_BELOW * max(abs(first), 1):
        return None
    early, middle, late = (history.level(*part) for part in _LAST_THREE_QUARTERS)
    if not middle - late > early - middle > 0:
        return None
    return Suspicion(history.since_passing(0, rising=False), {"opening": first, "now": now})


def _has_no_ceiling(history: History) -> Suspicion | None:
    if not history.values[-1] > _NOT_SMALL:
        return None
    count = len(history.values)
    # The least, since a norm may flit between tiny and large once most batches are learnt.
    now = min(history.sample(1 - max(_LATEST_SHARE, _LEAST_LATEST / count)), default=0.0)
    if not (now > _NOT_SMALL and now > _GROWN * (opening := history.level(*_FIRST_STRETCH)) > 0):
        return None
    return Suspicion(history.since_passing(_BEGUN * opening), {"opening": opening, "now": now})


_NEGATIVE_LOSS = Sign(
    partial(Review, _has_no_floor, _FIRST_LOSS_LOOK, may_end_with=lambda x: x < -_FAR_BELOW),
    "warning",
    "{name} has gone from {opening} to {now}, and falls ever faster.",
    "Check its sign, and that the targets suit it: cross-entropy needs them between 0 and 1.",
)
_GROWING_NORM = Sign(
    partial(Review, _has_no_ceiling, _FIRST_NORM_LOOK, may_end_with=lambda x: x > _NOT_SMALL),
    "warning",
    "{name} has grown from about {opening} to over {now} since step {began}.",
    "Clipping hides this for a while. Lower the rate, or add weight decay or normalisation.",
)

LOSS_RULE = Rule(
    "negative_loss",
    lambda c: c.watch(c.supervised_loss, _NEGATIVE_LOSS),
    title="Loss runs negative",
)
NORM_RULE = Rule("grad_runaway", lambda c: c.watch(c.norm, _GROWING_NORM), title="Gradient runaway")
