"""Runs whose checkpoints lie on disk as different trainers and hand-written loops leave them."""

import os
import shutil

from trainwatch._analysis import advisor
from trainwatch._analysis.retention import decide

from support.runs import NOW, read, write

# The third epoch is the best.
VALIDATION = (0.9, 0.7, 0.5, 0.52, 0.53, 0.54)
EPOCH_SECONDS = 600


def ended(epoch, epochs=6):
    """When an epoch, counted from 1, was over."""
    return NOW - EPOCH_SECONDS * (epochs - epoch)


def write_log(path, first_epoch=1, steps_per_epoch=0, at=NOW, **columns):
    """A CSV file with a row an epoch. Without columns it has `VALIDATION` as `val_loss`."""
    columns = columns or {"val_loss": VALIDATION}
    count = len(next(iter(columns.values())))
    table = {"epoch": range(first_epoch, first_epoch + count)}
    if steps_per_epoch:
        table["step"] = [steps_per_epoch * epoch for epoch in range(1, count + 1)]
    table |= {"loss": [round(2 / epoch, 4) for epoch in range(1, count + 1)], **columns}
    rows = [table, *zip(*table.values(), strict=True)]
    return write(path, "".join(",".join(map(str, row)) + "\n" for row in rows), at)


def write_saves(folder, *names, epochs=range(1, 7), size=40_000):
    """Each name is formatted with `epoch`, counted from 1, with `zero`, from 0, and with `step`."""
    for epoch in epochs:
        for name in names:
            path = folder / name.format(epoch=epoch, zero=epoch - 1, step=100 * epoch)
            write(path, bytes(size), at=ended(epoch))


class Outcome:
    """What is decided for the runs beneath a folder. Paths are given from that folder."""

    def __init__(self, folder, **options):
        self.folder, snapshot = folder, read(folder, finds_needs=True, **options)
        self.runs, self.decisions = snapshot.runs, decide(snapshot)
        self.spare = self._names(one.checkpoint for one in self.decisions if one.is_spare)
        self.best = self._names(map(advisor.best_saved, self.runs))
        self.resume = self._names(map(advisor.to_resume_from, self.runs))
        self.reasons = {
            name: one.ground.reason
            for one in self.decisions
            for name in self._names([one.checkpoint])
        }

    def delete_what_is_spare(self):
        for path in (self.folder / name for name in self.spare):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _names(self, checkpoints):
        paths = (path for saved in checkpoints if saved for path in saved.paths)
        return [os.path.relpath(path, self.folder) for path in paths]
