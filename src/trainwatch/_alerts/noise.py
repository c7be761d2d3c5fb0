"""What kind of noise a curve has."""

from __future__ import annotations

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._model.series import Flags, Floats

_FAR, _WIDTH, _LEAST_RECORDS = 8, 128, 24
# Independent noise bends as much between neighbours as between far records, which gives a half.
# A random walk gives 0.78.
_MOSTLY_FAR = 0.68
# The mean step of independent noise, in standard deviations.
_STEP_IN_DEVIATIONS = 1.13


def _bend(x: Floats, reach: int) -> Floats:
    return np.abs(x - 2 * rolling.before(x, reach) + rolling.before(x, 2 * reach))


def is_running_mean(x: Floats) -> Flags:
    """At each point, whether the curve has lately wandered, where a raw one would jitter."""
    near, far = _bend(x, 1), _bend(x, _FAR)
    known = rolling.count(far == far, _WIDTH)
    return (known >= _LEAST_RECORDS) & (rolling.count(far > near, _WIDTH) > _MOSTLY_FAR * known)


def deviation(x: Floats, width: int) -> Floats:
    """Of the last few points about their own trend, as their steps tell it."""
    return rolling.mean(np.abs(x - rolling.before(x)), width) / _STEP_IN_DEVIATIONS
