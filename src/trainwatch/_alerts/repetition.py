"""Finds a curve that repeats itself, as a loss does while the weights stand still."""

from __future__ import annotations

import math

import numpy as np

from trainwatch._alerts import digits
from trainwatch._alerts.review import History, Review, Suspicion
from trainwatch._model.series import Flags, Floats

# A search for repeats costs more than most looks, and so comes less often.
_FIRST_LOOK, _GROWTH = 16, 1.4
# A repeat proves something only in values with so many digits.
_LEAST_DIGITS = 3
# So many records must match, and so many of them differ from each other.
_MATCHED, _DISTINCT = 8, 3
_LONGEST_EPOCH, _MOST_MATCHES = 4096, 8
# Kernels that are not deterministic leave a jitter of under this share of the batches' range.
_JITTER = 0.005


def is_constant(history: History) -> Suspicion | None:
    first = float(history.values[0])
    is_so = first == history.values[-1] and math.isfinite(first)
    return Suspicion(0, {}) if is_so and set(history.sample(0)) == {first} else None


def _has_moved(history: History) -> bool:
    return bool(history.values[0] != history.values[-1])


def constancy() -> Review:
    return Review(is_constant, _FIRST_LOOK, is_ruled_out=_has_moved)


def periodicity() -> Review:
    return Review(_repeats, _FIRST_LOOK, _GROWTH)


def is_precise(value: float) -> bool:
    return math.isfinite(value) and digits.significant(value) >= _LEAST_DIGITS


def _repeats(history: History) -> Suspicion | None:
    """The latest records are there again, a fixed number of records earlier."""
    values = history.values[-_LONGEST_EPOCH:]
    latest = values[-_MATCHED:].tolist()
    if not all(map(math.isfinite, latest)):
        return None
    # A converged run may come near by itself, so only one that has not moved is allowed a jitter.
    spread = max(latest) - min(latest)
    has_not_moved = abs(float(history.values[0]) - latest[-1]) <= 2 * spread
    jitter = _JITTER * spread if has_not_moved else 0.0
    earlier = values[_MATCHED - 1 : -2]
    is_near = _near(earlier, latest[-1], jitter)
    if not np.count_nonzero(is_near):
        return None
    is_near &= _near(values[:-1][_MATCHED - 2 : -2], latest[-2], jitter)
    for place in is_near.nonzero()[0][-_MOST_MATCHES:].tolist()[::-1]:
        end = place + _MATCHED
        pairs = zip(values[end - _MATCHED : end].tolist(), latest, strict=True)
        if all(abs(then - now) <= jitter for then, now in pairs):
            if len(set(filter(is_precise, latest))) < _DISTINCT or _creeps(latest):
                return None
            period = len(values) - end
            return Suspicion(len(history.values) - period - _MATCHED, {"period": period})
    return None


def _near(values: Floats, value: float, jitter: float) -> Flags:
    return np.abs(values - value) <= jitter if jitter else np.equal(values, value)


def _creeps(values: list[float]) -> bool:
    """A slow curve with few digits passes the same values again by chance."""
    finest = min(map(digits.grain, values))
    return max(values) - min(values) < len(values) * 2 * finest
