"""The steps of printed dicts, where only their bar's last drawing is left.

A terminal shows each dict at once, so the last is at the last multiple of the logging interval
that the bar has passed. Only that interval is wanted, and the epochs and the bar give it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from trainwatch._formats.console.dicts.step_finder import rounding
from trainwatch._model.log import LastBarFrame, Pace

_MOST_CANDIDATES = 2000
# What people choose, the likeliest first.
_ROUND_NUMBERS = (500, 100, 50, 10, 25, 5, 2, 1)


class _Fit(NamedTuple):
    pace: Pace
    has_whole_epochs: bool


def fitted_pace(epochs: Sequence[float], bar: LastBarFrame, told: Pace) -> Pace | None:
    """`epochs` are those of one launch's training dicts. `told` is what other sources know."""
    if not epochs or not all(0 <= epoch < 1e9 for epoch in (epochs[0], epochs[-1])):
        return None
    for intervals in ([told.logging_steps or 0], _intervals(epochs, bar)):
        fits = [fit for interval in intervals if interval and (fit := _fit(epochs, bar, interval))]
        if fits:
            return max(fits, key=lambda fit: _likelihood(fit, told)).pace
    return None


def _intervals(epochs: Sequence[float], bar: LastBarFrame) -> range:
    """No longer than lets all the dicts fit, and near what the epochs suggest."""
    longest = bar.done // max(len(epochs) - 1, 1)
    slack, span = 2 * rounding(epochs[-1]), epochs[-1] - epochs[0]
    if len(epochs) < 2 or span <= slack:
        return range(longest, max(longest - _MOST_CANDIDATES, 0), -1)
    share = (span - slack) / (len(epochs) - 1) / (epochs[-1] + span + slack)
    least = max(int(share * bar.done), 1)
    high = int((span + slack) / max(len(epochs) - 2, 1) / max(epochs[-1] - slack, slack) * bar.done)
    high = min(high + 1, longest)
    return range(high, max(least - 1, high - _MOST_CANDIDATES), -1)


def _fit(epochs: Sequence[float], bar: LastBarFrame, interval: int) -> _Fit | None:
    passed, count = bar.done // interval, len(epochs)
    # The bar reaches a step a moment before its dict is printed.
    for last in (passed, passed - 1) if bar.done % interval == 0 else (passed,):
        first = last - count + 1
        if first < 0 or last < 1:
            continue
        # A first dict at 0 is that of step 1, which some ask for.
        picked = {0, min(1, count - 1), count // 2, count - 1}
        pairs = [(max((first + index) * interval, 1), epochs[index]) for index in picked]
        low = max((epoch - rounding(epoch)) / step for step, epoch in pairs)
        high = min((epoch + rounding(epoch)) / step for step, epoch in pairs)
        if low <= high * (1 + 1e-9):
            per_epoch = 2 / (max(low, 0) + high)
            # The last epoch may be cut short, and its first batch counted.
            whole = int(high * bar.total + 0.01) >= max(low * bar.total - 0.01, 1)
            return _Fit(Pace(per_epoch, interval, None, max(first * interval, 1)), whole)
    return None


def _likelihood(fit: _Fit, told: Pace) -> tuple[object, ...]:
    interval, first = fit.pace.logging_steps or 1, fit.pace.first_step or 1
    roundness = -next(index for index, n in enumerate(_ROUND_NUMBERS) if interval % n == 0)
    known, own = told.steps_per_epoch, fit.pace.steps_per_epoch or 1.0
    agrees = known is None or abs(own / known - 1) < 0.05
    return (
        agrees,
        first <= interval,
        interval % 5 == 0 or interval < 5,
        fit.has_whole_epochs,
        roundness,
        first > 1,
    )
