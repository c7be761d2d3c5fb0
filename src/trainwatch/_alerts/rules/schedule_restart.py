"""The learning rate's schedule began again at a resume."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from trainwatch._alerts.detector import Episode
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sighting
from trainwatch._analysis.timeline import checkpoint_before

_AFTER = 3
# The rate has leapt if it moved by this share, and by so many times its last move.
_LEAP, _MOVES = 0.1, 2 * _AFTER
# It replays the run's beginning if it is within this share of the rate there.
_SAME = 0.15
# Or it is back at its peak, from below this share of that.
_DECAYED = 0.7


def check(context: RuleContext) -> Iterator[Finding]:
    rate = context.rate
    if rate is None:
        return
    message = "{name} went from {was} to {first} on resuming from {saved:,}, as at the start."
    advice = "Restore the scheduler's state with the weights, or step it to the checkpoint's step."
    for step in context.run.resumes:
        index, saved = rate.count_before(step), checkpoint_before(context.run, step)
        if index <= _AFTER or index + _AFTER > len(rate):
            continue
        earlier, was, *after = rate.values[index - 2 : index + _AFTER].tolist()
        since = rate.steps[index : index + _AFTER] - saved
        at_first = np.interp(since, rate.steps[:index], rate.values[:index]).tolist()
        leapt = max(abs(one - was) for one in after) > max(_LEAP * was, _MOVES * abs(was - earlier))
        # The first is passed over, since it may fall between two of the first launch's records.
        pairs = zip(after[1:], at_first[1:], strict=True)
        replays = all(math.isclose(*pair, rel_tol=_SAME) for pair in pairs)
        # It may begin again over the steps that are left, or without its warm-up.
        is_at_peak = was < _DECAYED * max(after) and math.isclose(
            max(after), rate.values[:index].max(), rel_tol=_SAME
        )
        if leapt and (replays or is_at_peak):
            seen = Sighting(rate, Episode(index, index + _AFTER - 1))
            yield seen.told("warning", message, advice, was=was, saved=saved)


RULE = Rule("schedule_restart", check)
