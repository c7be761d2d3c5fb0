"""Counts the steps that a loss scaler says it has skipped, between one record and the next."""

from __future__ import annotations

import re
from dataclasses import dataclass

HINTS = "OVERFLOW|verflow"
# DeepSpeed, Apex and fairseq. The last number is the scale from then on.
_NOTICE = re.compile(r"(?i)overflow.*(?:skipping step|detected).*scale.*?(\d[\d.]*(?:e[-+]?\d+)?)")
_LATER_SCALE = re.compile(r"reducing to (\d[\d.]*(?:e[-+]?\d+)?)\s*$")


@dataclass
class Overflows:
    """Follows notices such as `OVERFLOW! Skipping step. Attempted loss scale: 65536`."""

    _count: int = 0
    _scale: float | None = None

    @property
    def has_scale(self) -> bool:
        """Whether there has been a notice, after which each record counts its skipped steps."""
        return self._scale is not None

    def see(self, line: str) -> bool:
        """Counts a line if it is such a notice, and returns whether it was."""
        found = _NOTICE.search(line[-400:])
        if found is None:
            return False
        later = None if "hysteresis" in line else _LATER_SCALE.search(line)
        try:
            self._scale = float((later or found)[1].rstrip("."))
        except ValueError:
            return False
        self._count += 1
        return True

    def take(self) -> dict[str, float]:
        """Returns the values to add to the next record, and resets the count.

        The scale is known only where it has just fallen.
        """
        count = self._count
        self._count = 0
        if self._scale is None:
            return {}
        return {"skipped_steps": count, **({"loss_scale": self._scale} if count else {})}
