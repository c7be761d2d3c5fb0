"""`trainwatch.jsonl`, which TrainwatchCallback writes. docs/sources.md gives the format."""

from __future__ import annotations

import itertools
from typing import Any

from trainwatch._formats.io import jsontext
from trainwatch._formats.io.reader import Sample
from trainwatch._formats.settings import flatten
from trainwatch._formats.tables.cells import number, tabulate, total_steps, whole_number
from trainwatch._formats.tables.dialects import TRAINER
from trainwatch._formats.tables.jsonl import JsonLinesReader
from trainwatch._formats.tables.writer import ParseHints, TableWriter
from trainwatch._hook.callback import FORMAT_VERSION
from trainwatch._model.log import CLOCK, Log, Process, UnreadableError

_EVENTS = ("start", "log", "beat", "end", "crash")


class CallbackReader(JsonLinesReader):
    format = "trainwatch"
    label = "trainwatch callback"
    exactness = 4

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        if sample.head.lstrip().startswith(b'{"trainwatch":'):
            return True
        # A file that was deleted in the middle of a run comes back without its first line.
        first = next(filter(None, map(jsontext.parse_object, sample.lines[:2])), {})
        return "trainwatch" in first or (
            first.get("event") in _EVENTS
            and first.keys() - {"metrics", "error"} == {"event", "step", "time"}
        )

    def begin(self, again: bool) -> None:
        self.hints = self.hints if again else ParseHints(TRAINER)
        self.writer = TableWriter(self.hints)
        self.writer.log.by_trainer = True

    def add(self, records: list[dict[str, Any]]) -> None:
        for is_log, group in itertools.groupby(records, _is_log):
            if is_log:
                rows = [
                    {
                        **record["metrics"],
                        "global_step": record.get("step"),
                        "timestamp": record.get("time"),
                    }
                    for record in group
                ]
                self.writer.add(tabulate(rows))
            else:
                for record in group:
                    _note(self.writer.log, record)


def _is_log(record: dict[str, Any]) -> bool:
    return record.get("event") == "log" and isinstance(record.get("metrics"), dict)


def _note(log: Log, record: dict[str, Any]) -> None:
    event, step = record.get("event"), whole_number(record.get("step"))
    time = number(record.get("time"))
    if time is not None and 0 < time < 1e10:
        log.last_wall_time = time
    if event == "start":
        _start(log, record, step or 0)
    elif event == "end":
        log.finished = True
    elif event == "crash":
        cause = str(record.get("error"))
        log.interrupted = cause.startswith("KeyboardInterrupt")
        log.crash = None if log.interrupted else cause
    if event in ("start", "beat", "end") and step is not None:
        log.declared_step = step
        if event == "beat" and log.last_wall_time:
            log.put(step, {CLOCK: log.last_wall_time})


def _start(log: Log, record: dict[str, Any], step: int) -> None:
    version = whole_number(record.get("trainwatch")) or 0
    if version > FORMAT_VERSION:
        raise UnreadableError(f"is in format {version}, from a newer trainwatch; please upgrade")
    log.rewind(step + 1 if step else 0)
    log.launched = True
    log.max_steps = total_steps(record.get("max_steps"))
    log.config = flatten(record.get("config"))
    host, namespace = str(record.get("host")), str(record.get("pid_namespace", ""))
    pid = whole_number(record.get("pid"))
    log.process = Process(host, namespace, pid, log.last_wall_time or 0.0) if pid else None
