"""How much is free on the disks that hold checkpoints."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trainwatch._model.run import ObservedRun
from trainwatch._system import disks

# Asking shared storage can be slow.
_SECONDS_BETWEEN_LOOKS = 30.0


class FreeSpace:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._state: object = None
        self._free: dict[tuple[str | None, int | None], int] = {}

    def where_saved(self, runs: Sequence[ObservedRun]) -> dict[tuple[str | None, int | None], int]:
        """It looks again whenever a checkpoint has come or gone."""
        state = sum(len(run.checkpoints) for run in runs), self._clock() // _SECONDS_BETWEEN_LOOKS
        if state != self._state:
            folders = {run.device: run.path for run in runs if run.checkpoints}
            measured = ((device, disks.free_bytes(str(path))) for device, path in folders.items())
            self._state, self._free = state, {(None, d): n for d, n in measured if n is not None}
        return self._free
