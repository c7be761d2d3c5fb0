"""Reads `trainwatch.jsonl`, which TrainwatchCallback writes. docs/sources.md gives the format."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from trainwatch._formats.crashes import crash_from_error
from trainwatch._formats.fields import number, tabulate, total_steps, whole_number
from trainwatch._formats.huggingface.dialects import IN_OUTPUT_FOLDER
from trainwatch._formats.ingest import Ingest, IngestHints
from trainwatch._formats.io import jsontext
from trainwatch._formats.io.reader import Sample
from trainwatch._formats.settings import FlatSettings, flatten
from trainwatch._formats.tables.jsonl import ObjectLineReader
from trainwatch._hook.callback import FORMAT_VERSION
from trainwatch._model.curves import CLOCK, UnreadableError
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log, Process
from trainwatch._model.traits import Precedence

_EVENTS = ("start", "log", "beat", "end", "crash")
_TRAITS = IN_OUTPUT_FOLDER._replace(
    precedence=Precedence.TRAINERS_OWN, announces_end=True, marks_output_folder=True
)


class CallbackReader(ObjectLineReader):
    """Reads the metrics in `log` events, and the launch and the ending from the others."""

    format = "trainwatch"
    label = "trainwatch callback"
    _hints: IngestHints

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
        self._hints = self._hints if again else IngestHints()
        self._ingest = Ingest(self.dialects.of_a_known_trainer(), self._hints)
        self._settings = FlatSettings({}, ())

    def feed(self, block: bytes, count: int) -> None:
        records = self.objects(block, count, self._ingest.skips)
        for is_log, group in itertools.groupby(records, _is_log):
            if is_log:
                rows = [
                    {**r["metrics"], "global_step": r.get("step"), "timestamp": r.get("time")}
                    for r in group
                ]
                self._ingest.add(tabulate(rows))
            else:
                for record in group:
                    self._note(record)

    def result(self, rest: bytes) -> Sequence[Log]:
        log, (config, cut) = self._ingest.log(_TRAITS), self._settings
        return [dataclasses.replace(log, config=config, problems=(*log.problems, *cut))]

    def _note(self, record: dict[str, Any]) -> None:
        """Takes in any event but `log`."""
        ingest = self._ingest
        event, step = record.get("event"), whole_number(record.get("step"))
        time = number(record.get("time"))
        if event == "start":
            ingest.note_ending(ingest.ending)
        if time is not None and 0 < time < 1e10:
            ingest.launch = ingest.launch._replace(last_wall_time=time)
        if event == "start":
            self._start(record, step or 0)
        elif event == "end":
            ingest.ending = ingest.ending._replace(finished=True)
        elif event == "crash":
            crash = crash_from_error(str(record.get("error")))
            ingest.ending = Ending.by(crash, ingest.ending.finished)
        if event in ("start", "beat", "end") and step is not None:
            ingest.declare_step(step)
            if event == "beat" and ingest.launch.last_wall_time:
                ingest.points.put(step, {CLOCK: ingest.launch.last_wall_time})

    def _start(self, record: dict[str, Any], step: int) -> None:
        """Begins a launch, which resumes from `step` unless that is 0."""
        ingest = self._ingest
        version = whole_number(record.get("trainwatch")) or 0
        if version > FORMAT_VERSION:
            raise UnreadableError(
                f"is in format {version}, from a newer trainwatch; please upgrade"
            )
        ingest.begin_launch(step + 1 if step else 0)
        ingest.declare_total(total_steps(record.get("max_steps")))
        self._settings = flatten(record.get("config"))
        host, namespace = str(record.get("host")), str(record.get("pid_namespace", ""))
        pid = whole_number(record.get("pid"))
        started = ingest.launch.last_wall_time or 0.0
        process = Process(host, namespace, pid, started) if pid else None
        ingest.launch = ingest.launch._replace(
            has_trained=True, process=process, checkpoint_step=step
        )


def _is_log(record: dict[str, Any]) -> bool:
    return record.get("event") == "log" and isinstance(record.get("metrics"), dict)
