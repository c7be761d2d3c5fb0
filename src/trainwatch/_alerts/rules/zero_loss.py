"""A supervised loss of exactly zero that was not reached by learning."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from trainwatch._alerts import digits
from trainwatch._alerts.detector import Streak
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sighting, value_near
from trainwatch._alerts.rules.non_finite import hides_nan

_LENGTH, _CALM, _BEFORE = 4, 3, 8
# A loss has faded into rounding if it has lately been below this share of its first value, or
# within so many units of its last printed place.
_FADED, _LAST_PLACES = 0.01, 10
# Beyond this margin DPO's loss is all but zero.
_SATURATED_MARGIN = 3
_ZEROS = partial(Streak, lambda x: x == 0, _LENGTH, _CALM)


def _fell_abruptly(seen: Sighting) -> bool:
    earlier = seen.before(_BEFORE)
    finest = min(map(digits.grain, filter(math.isfinite, earlier)), default=0.0)
    least = _FADED * min(seen.series.first.value, 1)
    is_rounding = finest <= _FADED and min(earlier) < _LAST_PLACES * finest
    return all(value > least > 0 for value in earlier) and not is_rounding


def check(context: RuleContext) -> Iterator[Finding]:
    run = context.run
    # A script may print a small loss with too few places. Trainer prints enough.
    may_round = any(s.traits.is_console and not s.traits.counts_training for s in run.sources)
    for seen in context.sightings(context.supervised_loss, _ZEROS):
        margin = value_near(run.get(run.roles.margin), seen.began.step) or 0
        norm = value_near(context.norm, seen.raised.step)
        if margin > _SATURATED_MARGIN or hides_nan(context, seen):
            continue
        if not seen.episode.began and not norm and not (norm is None and may_round):
            advice = (
                "Every label may be masked: count unmasked labels in a batch, raise max_length."
            )
            yield seen.told("warning", "{name} is exactly 0 from its first record.", advice)
        elif seen.episode.began and _fell_abruptly(seen):
            message = "{name} fell from {last} to exactly 0 at step {began}."
            advice = (
                "Trainer logs NaN as 0. Set logging_nan_inf_filter=False, and check the labels."
            )
            yield seen.told("warning", message, advice, last=seen.before(1)[0])


RULE = Rule("zero_loss", check, failure="zero loss", finds_false_zeros=True)
