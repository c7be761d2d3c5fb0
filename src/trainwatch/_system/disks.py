"""This module finds the device that a folder is on, and the free space there."""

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
    """Returns the free space, rounded down so that a busy disk does not change it at every poll."""
    try:
        free = shutil.disk_usage(folder).free
    except OSError:
        return None
    grain: int = 10 ** max(len(str(free)) - _DIGITS_KEPT, 0)
    return free // grain * grain
