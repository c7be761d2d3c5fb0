"""How finely a value was logged, which tells a true repeat from a rounded one."""

from __future__ import annotations

from decimal import Decimal

import numpy as np


def significant(value: float) -> int:
    return len(Decimal(repr(value)).normalize().as_tuple().digits)


def grain(value: float) -> float:
    """One unit in its last place. It must be finite."""
    return float(Decimal(1).scaleb(int(Decimal(repr(value)).as_tuple().exponent)))


def is_half_precision(value: float) -> bool:
    """Such a value prints many digits, and has three."""
    with np.errstate(all="ignore"):
        return float(np.float16(value)) == value
