"""Reads `catboost_training.json`, whose records have each set's metrics as a list with no names."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from trainwatch._formats.fields import Record, tabulate, whole_number
from trainwatch._formats.ingest import Ingest
from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import Content
from trainwatch._formats.io.reader import Reader, Sample
from trainwatch._formats.tables.record_list import incomplete
from trainwatch._model.log import Log
from trainwatch._model.run import RecordedBest
from trainwatch._model.traits import Traits

_PLAIN_FIELDS = {"iteration": "step", "passed_time": "elapsed", "remaining_time": "remaining_time"}


class CatBoostReader(Reader):
    """CatBoost rewrites the end of this document after each iteration, so that it stays valid."""

    format = "json_history"
    label = "CatBoost log"

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        head = sample.head
        return head.lstrip()[:1] == b"{" and b'"learn_metrics"' in head and b'"iterations"' in head

    def read(self, content: Content) -> Sequence[Log]:
        document = jsontext.parse_object(content.text.whole().rstrip(b"\0"))
        if document is None or not isinstance(meta := document.get("meta"), dict):
            raise incomplete()
        names = dict(_names_by_set(meta))
        entries = _list_of(dict, document.get("iterations"))
        ingest = Ingest(self.dialects.of_a_known_trainer())
        ingest.add(tabulate([_record(entry, names) for entry in entries]))
        # A total of 400 is what people know, though the iterations count from 0 to 399.
        if total := whole_number(meta.get("iteration_count")):
            ingest.declare_total(max(total, 0) or None)
            ingest.ending = ingest.ending._replace(finished=ingest.step + 1 == total)
        # The metric that it keeps its best iteration by comes first.
        tested = _list_of(dict, meta.get("test_metrics"))
        config = {"eval_metric": str(tested[0].get("name"))} if tested else {}
        log = ingest.log(Traits())
        best = _best_by(tested[0], log) if tested else None
        return [dataclasses.replace(log, config=config, recorded_best=best)]


def _best_by(metric: dict[str, Any], log: Log) -> RecordedBest | None:
    """Returns the best iteration. A name such as `PFound` does not say which way is better."""
    curve, better = log.series.get(f"val_{metric.get('name')}"), metric.get("best_value")
    if curve is None or better not in ("Min", "Max"):
        return None
    best = curve.extremes.best("min" if better == "Min" else "max")
    return best and RecordedBest(best.value, best.step, None, curve.last.step)


def _names_by_set(meta: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    """Yields each set with the names of its metrics. The last test set is the validation set."""
    tests = _list_of(str, meta.get("test_sets"))
    learnt = [str(one.get("name")) for one in _list_of(dict, meta.get("learn_metrics"))]
    tested = [str(one.get("name")) for one in _list_of(dict, meta.get("test_metrics"))] or learnt
    for name in _list_of(str, meta.get("learn_sets")) or ["learn"]:
        prefix = "train" if name == "learn" else f"train_{name}"
        yield name, [f"{prefix}_{metric}" for metric in learnt]
    for place, name in enumerate(tests):
        prefix = "val" if name == tests[-1] else f"set{place}"
        yield name, [f"{prefix}_{metric}" for metric in tested]


def _record(entry: dict[str, Any], names: dict[str, list[str]]) -> Record:
    record = {ours: entry[theirs] for theirs, ours in _PLAIN_FIELDS.items() if theirs in entry}
    for name, metrics in names.items():
        record.update(zip(metrics, _list_of(object, entry.get(name)), strict=False))
    return record


def _list_of(kind: type, value: object) -> list[Any]:
    return [item for item in value if isinstance(item, kind)] if isinstance(value, list) else []
