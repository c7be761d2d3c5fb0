"""What is on disk of a run's checkpoints."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from trainwatch._discovery.stamps import Stamp, stamp_of
from trainwatch._formats import registry
from trainwatch._formats.io.failures import READ_ERRORS
from trainwatch._formats.saves import SaveLayout
from trainwatch._model.log import Log
from trainwatch._model.run import Checkpoint, Run
from trainwatch._model.series import Series
from trainwatch._runs import checkpoint_steps
from trainwatch._runs.checkpoint_holds import with_holds
from trainwatch._runs.ownership.agreement import same_loss


class _Measured(NamedTuple):
    layout: SaveLayout
    stamps: list[Stamp | None]
    saves: list[Checkpoint]


class CheckpointIndex:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._frameworks: Collection[str] = ()
        self._entries: dict[str, _Measured] = {}
        self._open: list[str] = []
        self._links: list[str] = []
        self._dated: tuple[object, int, dict[Checkpoint, Checkpoint]] = None, 0, {}

    def look(self, entries: Sequence[os.DirEntry[str]], frameworks: Collection[str]) -> None:
        held = self._entries if frameworks == self._frameworks else {}
        self._entries, self._frameworks = {}, frameworks
        self._links = [entry.path for entry in entries if entry.is_symlink()]
        for entry in entries:
            for layout in registry.SAVE_LAYOUTS:
                if layout.name.fullmatch(entry.name):
                    found = held.get(entry.path)
                    if found is None or self._differs(entry.path, found):
                        found = self._measure(entry.path, layout)
                    self._entries[entry.path] = found
        saves = [(c, path) for path, found in self._entries.items() for c in found.saves]
        # Other ranks may go on writing to the newest after it looks complete.
        newest = max(saves, key=lambda save: save[0].modified or 0, default=None)
        self._open = [path for c, path in saves if not c.complete or (c, path) == newest]
        self._open += [p for p, e in self._entries.items() if not e.saves and os.path.isdir(p)]

    def newest(self) -> list[str]:
        saves = (c for found in self._entries.values() for c in found.saves if c.complete)
        return [c.path for c in sorted(saves, key=lambda c: (c.modified or 0, c.step))[-1:]]

    def changed(self) -> bool:
        """Of those that may still be being written."""
        return any(self._differs(path, self._entries[path]) for path in self._open)

    def of(self, run: Run, logs: Sequence[Log]) -> tuple[Checkpoint, ...]:
        found = checkpoint_steps.with_steps(
            run, self._saved(run, max(log.provenance.modified for log in logs))
        )
        listed = [self._located(one) for log in logs for one in log.checkpoints]
        paths = {checkpoint.path for checkpoint in listed}
        found = [checkpoint for checkpoint in found if checkpoint.path not in paths] + listed
        found.sort(key=lambda checkpoint: (checkpoint.step, checkpoint.path))
        return self._with_epochs(run, with_holds(found, self._links))

    def _with_epochs(self, run: Run, saves: Iterable[Checkpoint]) -> tuple[Checkpoint, ...]:
        """A save that the run has passed keeps its epoch, unless the run goes back."""
        if (epochs := run.get("epoch")) is None:
            return tuple(saves)
        lineage, reached, held = self._dated
        held, dated = held if lineage is epochs.lineage else {}, {}
        for saved in saves:
            known = saved if saved.epoch is not None or saved.stale else None
            known = known or (held.get(saved) if saved.step <= reached else None)
            dated[saved] = known or saved._replace(epoch=run.epoch_at(saved.step))
        self._dated = epochs.lineage, epochs.last.step, dated
        return tuple(dated.values())

    def _measure(self, path: str, layout: SaveLayout) -> _Measured:
        stamps = _stamps_of(path, layout)  # first, so that a write meanwhile shows as a change
        return _Measured(layout, stamps, layout.measure(path, self._frameworks))

    def _differs(self, path: str, held: _Measured) -> bool:
        if _stamps_of(path, held.layout) != held.stamps:
            return True
        # A file that grows leaves its folder's time as it was.
        return path in self._open and held.layout.measure(path, self._frameworks) != held.saves

    def _saved(self, run: Run, written: float) -> list[Checkpoint]:
        """A save from before the run last wrote, yet ahead of it, is an earlier job's."""

        def is_ahead(saved: Checkpoint) -> bool:
            return (
                run.step is not None and saved.step > run.step and (saved.modified or 0) < written
            )

        found = [(c, entry.layout) for entry in self._entries.values() for c in entry.saves]
        # Only a save that records its own step is sure to count as the logs do.
        if not any(layout.last_file and is_ahead(saved) for saved, layout in found):
            return [saved for saved, _ in found]
        loss = run.get(run.roles.loss)
        return [
            saved._replace(stale=is_ahead(saved) or _is_foreign(saved, layout, loss))
            for saved, layout in found
        ]

    def _located(self, listed: Checkpoint) -> Checkpoint:
        """A recorded path may be another machine's, Windows too, so it is looked for by name."""
        name = re.split(r"[/\\]", listed.path.rstrip("/\\"))[-1]
        places = [os.path.join(self._folder, name)] if name else []
        for path in places + [listed.path] * os.path.isabs(listed.path):
            if stamp := stamp_of(path):
                return listed._replace(path=path, exists=True, bytes=stamp.size)
        return listed


def _stamps_of(path: str, layout: SaveLayout) -> list[Stamp | None]:
    inside = [os.path.join(path, layout.last_file)] if layout.last_file else []
    return [stamp_of(one) for one in (path, *inside)]


def _is_foreign(saved: Checkpoint, layout: SaveLayout, loss: Series | None) -> bool:
    try:
        point = layout.last_loss(saved.path)
    except READ_ERRORS:
        return False
    if point is None or loss is None or not math.isfinite(point.value):
        return False
    ours = loss.at(point.step)
    return ours is None or not same_loss(ours, point.value)
