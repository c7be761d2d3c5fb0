"""The policy has left its reference far behind, or the estimate of how far has broken."""

from __future__ import annotations

from functools import partial

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.detector import Detector, Episode, Findings, Streak, Window
from trainwatch._alerts.echoes import without_echoes
from trainwatch._alerts.review import History, Review, Suspicion
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sign

# A sudden blow-up: so many records above this, and so many times the usual of those before.
_LENGTH, _HIGH, _SUDDEN, _USUAL_WIDTH = 3, 10.0, 100, 32
_TINY = 1e-6
# A runaway has grown so many times since half-way, and is no longer small. Warm-up gives up to 16.
_RUNAWAY, _NOT_SMALL = 20, 1.0
_HALF_WAY = 0.45, 0.55
_FIRST_LOOK, _RECENT = 16, 5
# A true KL is never negative. TRL itself warns below this.
_FAR_BELOW_ZERO, _NEGATIVE_LENGTH = -1.0, 6


class _Blowup(Detector):
    lookback = _USUAL_WIDTH + 2 * _LENGTH

    def examine(self, window: Window) -> Findings:
        x = window.values
        # A geometric mean, which lone spikes hardly move.
        usual = np.exp(rolling.mean(rolling.finite(np.log(np.maximum(x, _TINY))), _USUAL_WIDTH))
        usual = rolling.before(usual, _LENGTH)
        floor = rolling.latest(x, _LENGTH).min(axis=0)
        calm = rolling.in_a_row(x < _HIGH, _LENGTH)

        def episode_at(at: int) -> Episode:
            raised = window.offset + at
            return Episode(raised - _LENGTH + 1, raised, facts={"usual": usual[at]})

        begins = (floor > _HIGH) & (floor > _SUDDEN * usual)
        return Findings(begins, episode_at, lambda _, part: calm[part])


def _runs_away(history: History) -> Suspicion | None:
    now, then = history.latest(_RECENT), history.level(*_HALF_WAY)
    if not (now > _NOT_SMALL and now > _RUNAWAY * abs(then)):
        return None
    return Suspicion(history.since_passing(2 * abs(then)), {"now": now, "then": then})


_ADVICE = "Lower the learning rate or raise beta, and look for outlier tokens."
_SIGNS = (
    Sign(_Blowup, "warning", "{name} is {value} at step {raised}, up from about {usual}.", _ADVICE),
    Sign(
        partial(Review, _runs_away, _FIRST_LOOK),
        "warning",
        "{name} has run away from {then} to {now} since step {began}.",
        _ADVICE,
    ),
    Sign(
        partial(Streak, lambda x: x < _FAR_BELOW_ZERO, _NEGATIVE_LENGTH, calm=_NEGATIVE_LENGTH),
        "warning",
        "{name} is {value} at step {raised}, far below zero, so its penalty has become a reward.",
        "Sample from the plain policy: no top_k, top_p, min_length or suppressed tokens.",
    ),
)


def check(context: RuleContext) -> list[Finding]:
    return without_echoes(
        context.run, context.watch(context.run.get(context.run.roles.kl), *_SIGNS)
    )


RULE = Rule("kl_blowup", check, title="KL blow-up")
