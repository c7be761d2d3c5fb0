"""Reads a TensorBoard event file into a log.

Scalars are read in bulk by `batch.py`. Of an image, a text or a histogram only the offset is kept,
and it is fetched when it is shown.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from functools import partial

import numpy as np

from trainwatch._formats.dialects import EventDialect
from trainwatch._formats.fields import total_steps
from trainwatch._formats.ingest import Ingest, IngestHints
from trainwatch._formats.io import jsontext
from trainwatch._formats.io.appending import AppendReader
from trainwatch._formats.io.content import MAX_RECORD, decode, open_content
from trainwatch._formats.io.reader import Sample
from trainwatch._formats.records import Table
from trainwatch._formats.samples.items import CHANGED, text_of
from trainwatch._formats.settings import FlatSettings, flatten
from trainwatch._formats.settings_text import parse_text
from trainwatch._formats.steps import Stamps
from trainwatch._formats.tensorboard import layout, wire
from trainwatch._formats.tensorboard.batch import Batch, TagPoints
from trainwatch._formats.tensorboard.wire import histogram_in, images_in
from trainwatch._model.curves import Cells, UnreadableError, only_evaluations
from trainwatch._model.inference import Inference, Topic
from trainwatch._model.log import Log
from trainwatch._model.samples import Picture, SampleItem, SampleRef

_PLAIN = EventDialect(lambda tags, settings: True, layout.EVENTS)
_TEXT_SUFFIX = "/text_summary"
_SETTINGS_TAG = f"args{_TEXT_SUFFIX}"
# CleanRL logs its settings so.
_TABLE_OF_SETTINGS_TAG = f"hyperparameters{_TEXT_SUFFIX}"
_NOT_SAMPLES = (_SETTINGS_TAG, f"model_config{_TEXT_SUFFIX}")
# Lightning's placeholder, without which TensorBoard would not list its settings.
_PLACEHOLDER = "hp_metric"


@dataclasses.dataclass
class _EventHints(IngestHints):
    """Adds what a reading has found out about the file's folder."""

    # Set if `add_scalars` wrote the file. A second tag in it proves that it did not.
    branch: layout.Branch | None = None
    may_be_branch: bool = True


class TensorBoardReader(AppendReader):
    """Follows one event file. A session's start in it begins a new launch."""

    format = "tensorboard"
    label = "TensorBoard events"
    piece = 2 * 1024 * 1024
    is_text = False
    _hints = _EventHints()

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        head = sample.content.read(0, wire.HEADER + 1)
        # TFRecord datasets have the same framing. An event starts with its time.
        return wire.payload_length(head, 0) is not None and head[wire.HEADER :] == b"\x09"

    def folder(self) -> str:
        return layout.run_folder(self._writers_folder, self.root, self._dialect)

    def begin(self, again: bool) -> None:
        if not again:
            self._hints = _EventHints()
        self._ingest = Ingest(self.dialects, self._hints)
        self._ingest.keep_starts()
        self._settings = self._session = FlatSettings({}, ())
        self._fetch = partial(_fetch_sample, self.path)
        self._tags: set[str] = set()
        self._experiment = b""

    def result(self, rest: bytes) -> Sequence[Log]:
        names, has_own = self._ingest.points.names, bool(self._settings.values)
        config, cut = self._settings if has_own else self._session
        # `add_hparams` names its results beforehand, and logs each once in a folder of its own.
        results = bool(self._experiment) and all(
            tag.encode() in self._experiment and tag != _PLACEHOLDER for tag in self._tags
        )
        # A file with one split or one branch has only a part of each run, so it stays in one piece.
        is_part = self._hints.branch or layout.split_of(self._writers_folder)
        traits = self._dialect.traits
        logs = [self._ingest.log(traits)] if is_part else self._ingest.logs(traits)
        results &= all(len(series) == 1 for series in logs[0].series.values())
        is_rough = bool(config) and not has_own
        has_trained = bool(names) and not (results or only_evaluations(names))
        return [
            dataclasses.replace(
                log,
                traits=traits._replace(holds_results=results, has_rough_settings=is_rough),
                launch=log.launch._replace(
                    has_trained=has_trained, writer=layout.process_of(self.path)
                ),
                config={**log.config, **config},
                problems=(*log.problems, *cut),
            )
            for log in logs
        ]

    def consume(self, data: bytes) -> int:
        batch = Batch(data)
        ingest = self._ingest
        if batch.damaged:
            ingest.skips.add("a record fails its checksum", batch.damaged)
        self._take_settings(batch)
        self._learn(list(batch.points))
        for offset, step, tag, kind in batch.samples:
            if tag not in _NOT_SAMPLES:
                place = SampleRef(step, self._fetch, self.offset + offset, tag)
                ingest.samples.add(tag.removesuffix(_TEXT_SUFFIX), kind, place)
        start = 0
        for offset, step in batch.purges:
            self._add(batch, start, offset)
            ingest.begin_launch(step)
            start = offset
        self._add(batch, start, batch.used)
        if batch.last_time:
            ingest.launch = ingest.launch._replace(last_wall_time=batch.last_time)
        return batch.used

    @property
    def _dialect(self) -> EventDialect:
        return self._hints.tag_dialect or _PLAIN

    @property
    def _writers_folder(self) -> str:
        branch = self._hints.branch
        return branch.writers_folder if branch else os.path.dirname(self.path)

    def _take_settings(self, batch: Batch) -> None:
        self._experiment = batch.texts.get(wire.EXPERIMENT_TAG, self._experiment)
        if arguments := jsontext.parse_object(batch.texts.get(_SETTINGS_TAG, b"")):
            self._settings = flatten(arguments)
            self._ingest.declare_total(total_steps(arguments.get("max_steps")))
        elif text := batch.texts.get(_TABLE_OF_SETTINGS_TAG):
            self._settings = flatten(parse_text(decode(text)))
        if session := batch.texts.get(wire.SESSION_TAG):
            # Lightning parts nested names with a slash here, and with a dot in `hparams.yaml`.
            found = wire.settings_of_session(session).items()
            self._session = flatten({name.replace("/", "."): value for name, value in found})

    def _learn(self, tags: list[str]) -> None:
        """Notes what new tags show of the writer, which may start the reading over."""
        hints = self._hints
        is_late = bool(self._ingest.points.names)
        if tags and not self._tags and hints.may_be_branch:
            hints.branch = layout.branch_of(self.path, self.root, tags[0])
        self._tags.update(tags)
        if len(self._tags) > 1:
            hints.may_be_branch = False
            hints.learn(branch=None, is_late=is_late)
        self._ingest.learn_tags(tags, self._settings.values)

    def _name(self, tag: str, split: str | None) -> str:
        """Returns a tag with what its folder adds to it. A known trainer's tags say it all."""
        if self._hints.tag_dialect:
            return tag
        name = f"{tag}/{self._hints.branch.key}" if self._hints.branch else tag
        if split and not name.startswith(split):
            conclusion = f"Its metrics have {split}/ before their names"
            self._ingest.explain(Inference(Topic.SPLIT, conclusion, "its folder is called so"))
            return f"{split}/{name}"
        return name

    def _add(self, batch: Batch, start: int, end: int) -> None:
        """Adds the scalars that lie between two offsets of the batch."""
        split = layout.split_of(self._writers_folder)
        found = {}
        for tag, points in batch.points.items():
            if batch.purges:
                points = points.take(slice(*points.offsets.searchsorted((start, end))))
            if len(points.steps) and tag != _PLACEHOLDER:
                found[self._name(tag, split)] = points
        if found:
            self._ingest.add_stamped(*_in_written_order(found), rows_are_whole=False)


def _in_written_order(found: dict[str, TagPoints]) -> tuple[Table, Stamps]:
    """Returns a table with a row for each scalar."""
    offsets = np.concatenate([points.offsets for points in found.values()])
    # With the place in its low bits, a key sorts several times as fast as `argsort` does.
    order = np.sort(offsets << 32 | np.arange(len(offsets))) & 0xFFFFFFFF
    steps = np.concatenate([points.steps for points in found.values()])[order]
    times = np.concatenate([points.times for points in found.values()])[order]
    rows = np.empty(len(order), np.int64)
    rows[order] = np.arange(len(order))
    columns = {}
    used = 0
    for name, points in found.items():
        columns[name] = Cells(rows[used : used + len(points.steps)], points.values)
        used += len(points.steps)
    return Table(len(order), columns), Stamps(steps, times)


def _fetch_sample(path: str, offset: int, tag: str) -> Sequence[SampleItem]:
    """Loads the images, the texts or the histogram of one tag in the record at an offset."""
    with open_content(path) as content:
        length = wire.payload_length(content.read(offset, wire.HEADER), 0) or 0
        payload = wire.payload_of(content.read(offset, min(length, MAX_RECORD) + wire.FRAMING))
    values = wire.messages().Event.FromString(payload or b"").summary.value
    value = next((value for value in values if wire.tag_of(value) == tag), None)
    if value is None:
        raise UnreadableError(CHANGED)
    if images := images_in(value):
        return [Picture(tag, partial(bytes, data)) for data in images]
    if texts := value.tensor.strings:
        name = tag.removesuffix("/text_summary")
        return [text_of(name, text.decode(errors="replace")) for text in texts]
    return [histogram_in(value)]
