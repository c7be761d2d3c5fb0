"""Whether two logs hold the same values, to the digits that each was written with."""

from __future__ import annotations

import math
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from trainwatch._model import metrics, roles
from trainwatch._model.log import Log
from trainwatch._model.metrics import Kind
from trainwatch._model.series import NO_STEP, Floats, Series

_COMPARED = 16
# As far as a progress bar rounds.
_THREE_DIGITS = 5e-3


def agreement(first: Log, second: Log, from_step: int = NO_STEP) -> list[bool]:
    """Whether two logs have the same values at a few of the steps that both have.

    Of their main metrics, the one that agrees least speaks for all.
    """
    shared = [name for name in first.series if name != "epoch" and name in second.series]
    verdicts = []
    for name in [name for name in shared if metrics.kind(name) <= Kind.TASK][:4] or shared[:1]:
        ours, theirs = first.series[name], second.series[name]
        if first.positional != second.positional:
            count = min(len(ours), len(theirs), _COMPARED)
            verdicts.append(_close(ours.values[:count], theirs.values[:count]))
        else:
            verdicts.append(_compare(ours, theirs, from_step))
    return min(filter(None, verdicts), key=lambda found: sum(found) / len(found), default=[])


def mostly(verdicts: Sequence[bool]) -> bool:
    return sum(verdicts) * 2 > len(verdicts)


def prints_same_values(console: Log, other: Log) -> bool:
    """Whether a console prints another log's values, though it counts its steps otherwise."""
    if not console.traits.is_console or other.traits.is_console or console.traits.framework:
        return False
    theirs = _results_of(other)
    for quantity, series in _results_of(console).items():
        if (twin := theirs.get(quantity)) and (count := min(len(series), len(twin), _COMPARED)) > 1:
            ours, told = series.values[:count], twin.values[:count]
            with np.errstate(all="ignore"):
                if ours[0] != ours[-1] and np.allclose(ours, told, _THREE_DIGITS, 6e-4):
                    return True
    return False


def _results_of(log: Log) -> dict[str, Series]:
    names = (name for name in log.series if metrics.kind(name) <= Kind.TASK)
    return {roles.quantity(name, roles.Roles()): log.series[name] for name in names}


def same_loss(first: float, second: float) -> bool:
    """To the four digits that a console keeps."""
    return math.isclose(first, second, rel_tol=2e-3, abs_tol=1e-4)


def _compare(ours: Series, theirs: Series, from_step: int) -> list[bool]:
    low = ours.count_before(max(from_step, theirs.first.step))
    high = ours.count_before(theirs.last.step + 1)
    if high <= low:
        return []
    count = min(high - low, _COMPARED)
    picked = low + np.arange(count) * (high - 1 - low) // max(count - 1, 1)
    matches = theirs.steps.searchsorted(ours.steps[picked])
    both = theirs.steps[matches] == ours.steps[picked]
    return _close(ours.values[picked[both]], theirs.values[matches[both]])


def _close(ours: Floats, theirs: Floats) -> list[bool]:
    """To the digits that each was written with. Two NaNs or two zeros prove nothing."""
    pairs = list(zip(ours.tolist(), theirs.tolist(), strict=True))
    pairs = [(a, b) for a, b in pairs if (a or b) and (math.isfinite(a) or math.isfinite(b))]
    if not pairs:
        return []
    places, digits = map(min, zip(*map(_precision, zip(*pairs, strict=True)), strict=True))
    absolute, relative = 0.51 * 10.0**-places, max(5.1 * 10.0**-digits, 2e-7)
    return [math.isclose(a, b, rel_tol=relative, abs_tol=absolute) for a, b in pairs]


def _precision(values: Sequence[float]) -> tuple[int, int]:
    """The most decimal places and significant digits among them, and at least what logs keep."""
    written = [Decimal(repr(value)).as_tuple() for value in values if math.isfinite(value)]
    places = max([3, *(-int(number.exponent) for number in written)])
    return min(places, 300), max([4, *(len(number.digits) for number in written)])
