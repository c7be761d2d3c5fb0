"""TensorBoard event files."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from functools import partial

import numpy as np

from trainwatch._formats.dialects import EventDialect
from trainwatch._formats.draft import LogDraft
from trainwatch._formats.io import jsontext
from trainwatch._formats.io.appending import AppendReader
from trainwatch._formats.io.reader import RereadError, Sample
from trainwatch._formats.settings import FlatSettings, flatten
from trainwatch._formats.tables.table import filled
from trainwatch._formats.tables.values import total_steps
from trainwatch._formats.tensorboard import layout, samples, wire
from trainwatch._formats.tensorboard.batch import Batch, TagPoints
from trainwatch._model import roles
from trainwatch._model.curves import CLOCK, Cells, only_evaluations
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log
from trainwatch._model.samples import SampleRef

_PLAIN = EventDialect(lambda tags, settings: True, layout.EVENTS)
_TEXT_SUFFIX = "/text_summary"
_SETTINGS_TAG = f"args{_TEXT_SUFFIX}"
_NOT_SAMPLES = (_SETTINGS_TAG, f"model_config{_TEXT_SUFFIX}")
# Lightning's placeholder, without which TensorBoard would not list its settings.
_PLACEHOLDER = "hp_metric"


class TensorBoardReader(AppendReader):
    format = "tensorboard"
    label = "TensorBoard events"
    piece = 2 * 1024 * 1024
    is_text = False
    _dialect = _PLAIN
    _branch: layout.Branch | None = None

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        head = sample.content.read(0, wire.HEADER + 1)
        # TFRecord datasets have the same framing. An event starts with its time.
        return wire.payload_length(head, 0) is not None and head[wire.HEADER :] == b"\x09"

    def folder(self) -> str:
        return layout.run_folder(self._writers_folder, self.root, self._dialect)

    def begin(self, again: bool) -> None:
        if not again:
            self._dialect, self._branch, self._may_be_branch = _PLAIN, None, True
        self._draft, self._settings = LogDraft(), FlatSettings({}, ())
        self._fetch = partial(samples.fetch, self.path)
        self._tags: set[str] = set()
        self._totals: dict[str, float] = {}
        self._experiment = b""
        self._training_step = np.nan

    def result(self, rest: bytes) -> Sequence[Log]:
        names, (config, cut) = self._draft.points.names, self._settings
        # `add_hparams` names its results beforehand, and logs each once in a folder of its own.
        results = bool(self._experiment) and all(
            tag.encode() in self._experiment and tag != _PLACEHOLDER for tag in self._tags
        )
        log = self._draft.log(self._dialect.traits)
        results &= all(len(series) == 1 for series in log.series.values())
        return [
            dataclasses.replace(
                log,
                traits=log.traits._replace(holds_results=results),
                launch=log.launch._replace(
                    has_trained=bool(names) and not (results or only_evaluations(names))
                ),
                config=config,
                problems=(*log.problems, *cut),
            )
        ]

    def consume(self, data: bytes) -> int:
        batch, draft = Batch(data), self._draft
        if batch.damaged:
            draft.skips.add("a record fails its checksum", batch.damaged)
        self._take_settings(batch)
        self._learn(list(batch.points))
        if batch.last_time:
            draft.launch = draft.launch._replace(last_wall_time=batch.last_time)
        for offset, step, tag, kind in batch.samples:
            if tag not in _NOT_SAMPLES:
                place = SampleRef(step, self._fetch, self.offset + offset, tag)
                draft.samples.add(tag.removesuffix(_TEXT_SUFFIX), kind, place)
        start = 0
        for offset, step in batch.purges:
            self._add(batch, start, offset)
            draft.rewind(step)
            start = offset
        self._add(batch, start, batch.used)
        return batch.used

    @property
    def _writers_folder(self) -> str:
        return self._branch.writers_folder if self._branch else os.path.dirname(self.path)

    def _take_settings(self, batch: Batch) -> None:
        self._experiment = batch.texts.get(wire.EXPERIMENT_TAG, self._experiment)
        if arguments := jsontext.parse_object(batch.texts.get(_SETTINGS_TAG, b"")):
            self._settings = flatten(arguments)
            self._draft.declare_total(total_steps(arguments.get("max_steps")))

    def _learn(self, tags: list[str]) -> None:
        before = self._dialect, self._branch
        if tags and not self._tags and self._may_be_branch:
            self._branch = layout.branch_of(self.path, self.root, tags[0])
        self._tags.update(tags)
        if len(self._tags) > 1:
            self._branch, self._may_be_branch = None, False
        if self._dialect is _PLAIN:
            settings = self._settings.values
            fitting = (d for d in self.dialects.events if d.recognises(self._tags, settings))
            self._dialect = next(fitting, _PLAIN)
        if before != (self._dialect, self._branch) and self._draft.points.names:
            raise RereadError

    def _name(self, tag: str, split: str | None) -> str:
        if self._dialect is not _PLAIN:
            return self._dialect.name_of(tag)
        name = f"{tag}/{self._branch.key}" if self._branch else tag
        return f"{split}/{name}" if split and not name.startswith(split) else name

    def _add(self, batch: Batch, start: int, end: int) -> None:
        dialect, split, found = self._dialect, layout.split_of(self._writers_folder), {}
        for tag, points in batch.points.items():
            if batch.purges:
                points = points.take(slice(*points.offsets.searchsorted((start, end))))
            if len(points.steps) and tag != _PLACEHOLDER and tag not in dialect.not_metrics:
                found[self._name(tag, split)] = points
        totals = {name: found.pop(name) for name in dialect.totals if name in found}
        # A script may train again, so only totals that follow the last loss mark an end.
        trained_until = found["loss"].offsets[-1] if "loss" in found else -1
        if self._totals and "loss" in found:
            self._totals = {}
            self._draft.carry_on()
        for name, points in totals.items():
            if points.offsets[-1] > trained_until:
                self._totals[name] = float(points.values[-1])
        if found:
            self._add_points(found)
        if self._totals and dialect.totals[0] in self._totals:
            self._draft.ending, self._draft.points.totals = Ending(True), dict(self._totals)

    def _add_points(self, found: dict[str, TagPoints]) -> None:
        draft = self._draft
        offsets = np.concatenate([points.offsets for points in found.values()])
        # With the place in its low bits, a key sorts several times as fast as `argsort` does.
        order = np.sort(offsets << 32 | np.arange(len(offsets))) & 0xFFFFFFFF
        steps = np.concatenate([points.steps for points in found.values()])[order]
        rows = np.empty(len(order), np.int64)
        rows[order] = np.arange(len(order))
        table, used = {}, 0
        for name, points in found.items():
            table[name] = Cells(rows[used : used + len(points.steps)], points.values)
            used += len(points.steps)
        if self._dialect.training_tags:
            training = np.full(len(steps), np.nan)
            for name in table.keys() & self._dialect.training_tags:
                training[table[name].rows] = steps[table[name].rows]
            training = filled(training, self._training_step)
            steps, self._training_step = np.fmax(steps, training).astype(np.int64), training[-1]
        # One metric keeps the time, since another may count in epochs.
        names = tuple(dict.fromkeys([*draft.points.names, *found]))
        keeper = roles.main_loss(names) or names[0]
        if keeper in found:
            times = found[keeper].times
            sane = (times > 0) & (times < 1e10)
            table[CLOCK] = Cells(table[keeper].rows[sane], times[sane])
        draft.add(steps, table)
