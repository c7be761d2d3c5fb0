"""The loss has stopped falling."""

from __future__ import annotations

from functools import partial

from trainwatch._alerts.review import History, Review, Suspicion
from trainwatch._alerts.rule import Rule, Sign

_FIRST_LOOK, _GROWTH = 128, 1.25
# The last two quarters of the run have means within this share of each other.
_FLAT = 0.005
_THIRD_QUARTER, _LAST_QUARTER, _SAMPLES = (0.5, 0.75), (0.75, 1), 512


def _is_flat(history: History) -> Suspicion | None:
    earlier, later = history.mean(*_THIRD_QUARTER, _SAMPLES), history.mean(*_LAST_QUARTER, _SAMPLES)
    if not abs(later - earlier) < _FLAT * abs(earlier):
        return None
    return Suspicion(history.place(_THIRD_QUARTER[0]), {"level": (earlier + later) / 2})


_PLATEAU = Sign(
    partial(Review, _is_flat, _FIRST_LOOK, _GROWTH),
    "info",
    "{name} has stayed near {level} since step {began}.",
    "If evaluation is level too, more steps will add little at this learning rate.",
)

RULE = Rule("plateau", lambda context: context.watch(context.supervised_loss, _PLATEAU))
