"""Works out how many steps an epoch has, from a count that runs on through all epochs.

Each line narrows the lengths that are possible:

    Epoch 1/10, step 164       An epoch has at least 164 steps.
    Epoch 1/10, step 165       It has at least 165.
    Epoch 2/10, step 166       It has fewer than 166, so the run has 1,650.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

# Fewer lines may each fall in the next epoch by chance.
_LINES_TO_TRUST = 3


@dataclass
class EpochLength:
    """The least and the most steps that an epoch can have, if all epochs are equally long."""

    _least: float = 1.0
    _most: float = math.inf
    # The length by which every line so far is the last of its epoch, and the lines so far.
    _at_each_end: float | None = None
    _lines: int = 0

    def see(self, epochs_before: int, steps: float, is_exact: bool) -> None:
        """Takes the steps that are done. Unless that `is_exact`, it may be one too few."""
        self._least = max(self._least, math.ceil(steps / (epochs_before + 1)))
        if epochs_before > 0:
            self._most = min(self._most, (steps - is_exact) // epochs_before)
        length = steps / (epochs_before + 1)
        is_alike = self._lines == 0 or self._at_each_end == length
        # A round number may only be how often the job prints.
        is_telling = length % 1 == 0 and length % 10 != 0
        self._at_each_end = length if is_alike and is_telling else None
        self._lines += 1

    @property
    def steps(self) -> float | None:
        """The length, if only one fits every line, or if each line ends an epoch."""
        if self._least == self._most:
            return self._least
        return self._at_each_end if self._lines >= _LINES_TO_TRUST else None
