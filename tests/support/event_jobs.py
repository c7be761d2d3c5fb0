"""Logs training loops to TensorBoard in the usual ways, so that each can be read back."""

from dataclasses import dataclass

from support.events import write_scalars, write_timed
from support.loops import validation_loss
from support.runs import NOW

BATCHES, STRIDE = 40, 5
# What the training loss is counted in, and what the validation loss is.
COUNTS = (("step", "step"), ("step", "epoch"), ("epoch", "epoch"))
PLACES = ("one file", "two writers", "split folders", "add_scalars")


def training_loss(step, seed=0):
    return 0.3 + 80 / (step + 40) + (step // STRIDE + seed) % 3 / 50 + seed / 97


@dataclass
class EventJob:
    """A way to log. Each call of `launch` is another process, which starts after the last."""

    folder: object
    counts: tuple
    place: str
    first_epoch: int = 0
    time: float = NOW - 50_000
    pid: int = 100

    def launch(self, epochs, upto=BATCHES, seed=0, steps_before=0, pause=900):
        """Trains these epochs, which count from 1. The last stops after `upto` batches."""
        self.time, self.pid = self.time + pause, self.pid + 1
        files = {}
        for split, count, value in self._rows(epochs, upto, seed, steps_before):
            folder, tag = self._where(split)
            self.time += 2
            files.setdefault((folder, split if self.place == "two writers" else ""), []).append(
                (tag, count, value, self.time)
            )
        self._write(files)

    def score_again(self, loss):
        """Logs one more validation loss with no step, as a later script does."""
        self.time, self.pid = self.time + 4000, self.pid + 1
        folder, tag = self._where("val")
        self._write({(folder, ""): [(tag, 0, loss, self.time)]})

    def _write(self, files):
        if self.place == "add_scalars":
            write_scalars(self.folder, [], self.time, pid=self.pid)
        for (folder, _), rows in files.items():
            write_timed(folder, rows, self.pid)

    def _rows(self, epochs, upto, seed, steps_before):
        for epoch in epochs:
            last = upto if epoch == epochs[-1] else BATCHES
            done, number = (epoch - 1) * BATCHES, epoch - 1 + self.first_epoch
            if self.counts[0] == "step":
                for step in range(done + STRIDE, done + last + 1, STRIDE):
                    yield "train", step - steps_before, training_loss(step, seed)
            elif last == BATCHES:
                yield "train", number, training_loss(done + BATCHES, seed)
            if last == BATCHES:
                count = done + BATCHES - steps_before if self.counts[1] == "step" else number
                yield "val", count, validation_loss(epoch) + seed / 100

    def _where(self, split):
        if self.place == "split folders":
            return self.folder / split, "loss"
        if self.place == "add_scalars":
            return self.folder / f"loss_{split}", "loss"
        return self.folder, f"loss/{split}"
