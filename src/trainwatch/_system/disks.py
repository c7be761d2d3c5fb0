"""Free space, measured once for each device."""

from __future__ import annotations

import os
import shutil

_DIGITS_KEPT = 3


def device_of(folder: str) -> int | None:
    try:
        return os.stat(folder).st_dev
    except OSError:
        return None


def free_bytes(folder: str) -> int | None:
    """Rounded down to the digits that are shown, so that a busy disk is not always news."""
    try:
        free = shutil.disk_usage(folder).free
    except OSError:
        return None
    grain: int = 10 ** max(len(str(free)) - _DIGITS_KEPT, 0)
    return free // grain * grain
