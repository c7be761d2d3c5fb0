"""Logs one training loop in several ways at once, so that the logs can be matched."""

import json

from support.event_jobs import BATCHES, STRIDE, training_loss
from support.events import write_timed
from support.loops import CRASH, validation_loss
from support.runs import NOW, append, write


class FolderJob:
    """Each call of `launch` is another process. `loggers` are the names of its methods."""

    def __init__(self, folder, *loggers, events="tb"):
        self.folder, self._loggers, self._events = folder, loggers, folder / events
        self._time, self._launches, self._history = NOW - 50_000, 0, []
        # The validation loss of each epoch, from the last launch that reached it.
        self.scores = {}

    def launch(self, epochs, crashes_after=None):
        """Trains these epochs. The last stops after so many batches, if that is given."""
        self._time, self._launches = self._time + 900, self._launches + 1
        # No two launches have the same values.
        noise, rows = self._launches / 1000, []
        for epoch in epochs:
            last = crashes_after if crashes_after and epoch == epochs[-1] else BATCHES
            done = (epoch - 1) * BATCHES
            for step in range(done + STRIDE, done + last + 1, STRIDE):
                rows.append({"epoch": epoch, "step": step, "loss": training_loss(step) + noise})
            if last == BATCHES:
                mean = sum(row["loss"] for row in rows[-8:]) / 8
                self.scores[epoch] = round(validation_loss(epoch) + noise, 4)
                rows.append({"epoch": epoch, "step": step, "mean": mean, "val": self.scores[epoch]})
        for row in rows:
            row["time"] = self._time = self._time + 2
        self._ending = CRASH if crashes_after else ""
        for logger in self._loggers:
            getattr(self, logger)(rows, [row for row in rows if "val" in row])

    def _add(self, name, text, header=""):
        path = self.folder / name
        append(path if path.exists() else write(path, header), text, at=self._time)

    def steps_printed(self, rows, ends):
        lines = (
            f"epoch {r['epoch']} val_loss {r['val']}\n"
            if "val" in r
            else f"epoch {r['epoch']} step {r['step']} loss {r['loss']:.4f}\n"
            for r in rows
        )
        self._add(f"slurm-{self._launches}.out", "".join(lines) + self._ending)

    def epochs_printed(self, rows, ends):
        lines = (
            f"Epoch {r['epoch']} train_loss {r['mean']:.4f} val_loss {r['val']}\n" for r in ends
        )
        self._add("train.log", "Loading the data set\n" + "".join(lines) + self._ending)

    def table(self, rows, ends, name="log.csv"):
        lines = (f"{r['epoch']},{r['mean']},{r['val']}\n" for r in ends)
        self._add(name, "".join(lines), "epoch,train_loss,val_loss\n")

    def table_for_each_launch(self, rows, ends):
        self.table(rows, ends, f"log_2024010{self._launches}_120000.csv")

    def records(self, rows, ends):
        names = {"epoch": "epoch", "step": "step", "loss": "loss", "val": "val_loss"}
        found = ({names[key]: r[key] for key in r if key in names} for r in rows)
        self._add("metrics.jsonl", "".join(json.dumps(record) + "\n" for record in found))

    def history(self, rows, ends):
        self._history = self._history[: rows[0]["epoch"] - 1] + ends
        names = {"train_loss": "mean", "val_loss": "val"}
        lists = {name: [r[key] for r in self._history] for name, key in names.items()}
        write(self.folder / "history.json", json.dumps(lists), at=self._time)

    def checkpoints_from_one(self, rows, ends, first=1):
        for row in ends:
            path = self.folder / f"epoch_{row['epoch'] - 1 + first}.pt"
            write(path, b"weights" * 300, at=row["time"] + 0.5)

    def checkpoints_from_zero(self, rows, ends):
        self.checkpoints_from_one(rows, ends, first=0)

    def events_by_step(self, rows, ends):
        tags = {"loss": "loss", "val": "valid/loss"}
        found = [
            (tags[key], r["step"], r[key], r["time"]) for r in rows for key in tags if key in r
        ]
        write_timed(self._events, found, self._launches)

    def events_by_epoch(self, rows, ends):
        tags = {"mean": "Loss/train", "val": "Loss/val"}
        found = [(tags[key], r["epoch"] - 1, r[key], r["time"]) for r in ends for key in tags]
        if found:
            write_timed(self._events, found, self._launches)
