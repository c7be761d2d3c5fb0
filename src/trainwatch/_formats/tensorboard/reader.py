"""TensorBoard event files."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from trainwatch._formats.io import jsontext
from trainwatch._formats.io.appending import AppendReader
from trainwatch._formats.io.reader import RereadError, Sample
from trainwatch._formats.settings import flatten
from trainwatch._formats.tables.cells import total_steps
from trainwatch._formats.tensorboard import wire as event_wire
from trainwatch._formats.tensorboard.batch import Batch, TagPoints
from trainwatch._model import metrics
from trainwatch._model.log import CLOCK, Cells, Log

# Folders that hold one side of a run each, under the same tags.
SIDES = ("train", "training", "validation", "val", "valid", "eval", "test")
_TRAINER_TAGS = {"train/loss", "train/learning_rate", "train/epoch"}
_TRAINER_EVAL_TAGS = {"eval/runtime", "eval/samples_per_second"}
_TOTALS = (
    *("train_loss", "train_runtime", "total_flos"),
    *("train_samples_per_second", "train_steps_per_second"),
)
_NOT_METRICS = ("hp_metric", "train/global_step")


class TensorBoardReader(AppendReader):
    format = "tensorboard"
    label = "TensorBoard events"
    exactness = 2
    piece = 2 * 1024 * 1024

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._side = path.parent.name if path.parent.name in SIDES else None
        self._log = Log()
        self._tags: set[str] = set()
        self._totals: dict[str, float] = {}

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        framed = event_wire.payload_length(sample.head, 0) is not None
        # TFRecord datasets have the same framing. An event starts with its time.
        return framed and sample.head[event_wire.HEADER :].startswith(b"\x09")

    def begin(self, again: bool) -> None:
        self._log = Log(by_trainer=again and self._log.by_trainer)
        self._tags, self._totals = set(), {}

    def result(self, rest: bytes) -> Log:
        return self._log

    def consume(self, data: bytes) -> int:
        batch, log = Batch(data), self._log
        if batch.damaged:
            log.skip("a record fails its checksum", batch.damaged)
        arguments = jsontext.parse_object(batch.texts.get("args/text_summary", b"")) or {}
        if arguments:
            log.config = flatten(arguments)
            log.max_steps = total_steps(arguments.get("max_steps"))
        self._tags |= batch.points.keys()
        by_tags = self._tags >= _TRAINER_TAGS or self._tags >= _TRAINER_EVAL_TAGS
        if not log.by_trainer and (by_tags or "logging_steps" in arguments):
            log.by_trainer = True
            if log.columns:
                raise RereadError
        log.last_wall_time = batch.last_time or log.last_wall_time
        start = 0
        for offset, step in batch.purges:
            self._add(batch, start, offset)
            log.rewind(step)
            start = offset
        self._add(batch, start, batch.used)
        return batch.used

    def _name(self, tag: str) -> str:
        if not self._log.by_trainer:
            return f"{self._side}/{tag}" if self._side and not tag.startswith(self._side) else tag
        side, _, rest = tag.partition("/")
        return {"train": rest, "eval": f"eval_{rest}", "test": f"test_{rest}"}.get(side) or tag

    def _add(self, batch: Batch, start: int, end: int) -> None:
        log, found = self._log, {}
        for tag, points in batch.points.items():
            low, high = points.offsets.searchsorted((start, end))
            name = self._name(tag)
            if high == low or tag in _NOT_METRICS:
                continue
            if log.by_trainer and name in _TOTALS:
                self._totals[name] = float(points.values[high - 1])
            else:
                found[name] = points.take(slice(low, high))
        if found:
            self._add_points(found)
        if "train_loss" in self._totals:
            log.finished, log.summary = True, dict(self._totals)
        log.launched = bool(log.names) and not log.evaluation_only

    def _add_points(self, found: dict[str, TagPoints]) -> None:
        log = self._log
        if log.finished and "loss" in found:
            self._totals = {}
            log.carry_on()
        offsets = np.concatenate([points.offsets for points in found.values()])
        order = offsets.argsort(kind="stable")
        steps = np.concatenate([points.steps for points in found.values()])[order]
        rows = np.empty(len(order), np.int64)
        rows[order] = np.arange(len(order))
        table, used = {}, 0
        for name, points in found.items():
            table[name] = Cells(rows[used : used + len(points.steps)], points.values)
            used += len(points.steps)
        # One metric keeps the time, since another may count in epochs.
        names = tuple(dict.fromkeys([*log.names, *found]))
        keeper = metrics.roles(names).loss or names[0]
        if keeper in found:
            times = found[keeper].times
            sane = (times > 0) & (times < 1e10)
            table[CLOCK] = Cells(table[keeper].rows[sane], times[sane])
        log.add(steps, table)
