"""A read that gives way to others between its pieces, and goes on at its next turn."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from greenlet import getcurrent, greenlet


class PausableRead(greenlet):
    """A reader needs to know nothing of this, beyond telling its progress."""

    def __init__(self, read: Callable[[], None]) -> None:
        super().__init__(read)
        self.path, self.fraction, self.seconds = "", 0.0, 0.0
        self.until = math.inf

    @property
    def seconds_left(self) -> float:
        return self.seconds * (1 - self.fraction) / self.fraction if self.fraction else math.inf

    def go_on(self, seconds: float) -> bool:
        """Returns whether it has ended."""
        began = time.monotonic()
        self.until = began + seconds
        self.switch()
        self.seconds += time.monotonic() - began
        return self.dead


def give_way(path: str, fraction: float) -> None:
    if isinstance(read := getcurrent(), PausableRead) and time.monotonic() >= read.until:
        read.path, read.fraction = path, fraction
        assert read.parent is not None
        read.parent.switch()
