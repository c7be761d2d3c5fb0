"""Reads `trainer_state.json`, of which an output folder has a copy in each checkpoint.

`TrainerStateReader` parses one such file. `TrainerStateSource` chooses which of them to read.
"""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from trainwatch._discovery.stamps import Stamp, stamp_of
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.fields import number, total_steps, whole_number
from trainwatch._formats.huggingface.dialects import LOOSE, NAME, recorded_best
from trainwatch._formats.huggingface.output_folder import (
    CHECKPOINT,
    STATE,
    output_folder_of,
    step_in_name,
)
from trainwatch._formats.ingest import Ingest, IngestHints
from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import Content, open_content
from trainwatch._formats.io.failures import GONE, READ_ERRORS, FailedReads, Grace
from trainwatch._formats.io.file_source import sourced
from trainwatch._formats.io.folders import entries_of
from trainwatch._formats.io.reader import Reader, Sample
from trainwatch._formats.settings import flatten
from trainwatch._formats.source import Claim, ReadContext, SourceOfFiles
from trainwatch._formats.tables.record_list import RecordList, find_list, incomplete
from trainwatch._model.curves import UnreadableError
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log, Provenance
from trainwatch._model.problem import Problem
from trainwatch._model.series import END_OF_STEPS
from trainwatch._model.traits import Precedence

MAX_SIZE = 4 * 1024**3
_TRAITS = LOOSE._replace(precedence=Precedence.TRAINERS_OWN, only_at_checkpoints=True)
_HISTORY = re.compile(rb'"log_history"\s*:\s*\[')
_SETTINGS = ("num_train_epochs", "train_batch_size", "logging_steps", "eval_steps", "save_steps")


class TrainerStateReader(Reader):
    """Reads a state. Given a run's next checkpoint, it parses only the new records."""

    format = "trainer_state"
    label = "trainer state"

    def __init__(self, path: str, root: str, dialects: Dialects) -> None:
        super().__init__(path, root, dialects)
        self._history = _no_history(dialects)

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        if not sample.head.lstrip().startswith(b"{"):
            return False
        several = len(sample.lines) > 1 and jsontext.parse_object(sample.lines[0]) is not None
        found = _HISTORY.search(sample.head) or b'"is_world_process_zero"' in sample.head
        return bool(found) and not several

    def folder(self) -> str:
        return output_folder_of(self.path)

    def is_continued_by(self, content: Content) -> bool:
        """Whether that file's history starts with all that has been read."""
        start = find_list(content.text, _HISTORY) if self._history.length else None
        return start is not None and self._history.is_start_of(content.text, start)

    def read(self, content: Content) -> Sequence[Log]:
        if content.size > MAX_SIZE:
            raise UnreadableError(f"is over {MAX_SIZE >> 30} GiB, the limit for a trainer state")
        content = content.text
        start = find_list(content, _HISTORY)
        if start is None:
            state = _without_history(content)
            self._history = _no_history(self.dialects)
        else:
            state = self._history.read(content, start)
        if not isinstance(state, dict):
            raise UnreadableError("is not a trainer state: it is no JSON object")
        log, step = self._history.rows.log(_TRAITS), whole_number(state.get("global_step"))
        given = {key: state[key] for key in _SETTINGS if state.get(key) is not None}
        trial = state.get("trial_params")
        config, cut = flatten(given | trial if isinstance(trial, dict) else given)
        progress = log.progress._replace(
            step=step,
            epoch=None if step is None else number(state.get("epoch")),
            max_steps=total_steps(state.get("max_steps")),
        )
        return [
            dataclasses.replace(
                log,
                progress=progress,
                launch=log.launch._replace(has_trained=True),
                ending=_requested(state) if _was_asked_to_stop(state) else log.ending,
                config=config,
                recorded_best=recorded_best(state),
                problems=(*log.problems, *cut),
            )
        ]


def _no_history(dialects: Dialects) -> RecordList[Ingest, IngestHints]:
    return RecordList(IngestHints, partial(Ingest, dialects.of_a_known_trainer()))


def _without_history(content: Content) -> dict[str, Any]:
    state = jsontext.parse_object(content.whole())
    if state is None:
        raise incomplete()
    if "global_step" not in state:
        raise UnreadableError("is not a trainer state: it has no log_history or global_step")
    return state


def _requested(state: dict[str, Any]) -> Ending:
    """Returns the ending of a run that a callback has stopped."""
    return Ending(
        finished=True, on_request="EarlyStoppingCallback" not in state["stateful_callbacks"]
    )


def _was_asked_to_stop(state: Any) -> bool:
    for key in ("stateful_callbacks", "TrainerControl", "args", "should_training_stop"):
        state = state.get(key) if isinstance(state, dict) else None
    return state is True


def state_source_key(path: str) -> str | None:
    """Returns the same key for all the states of one output folder."""
    return os.path.join(output_folder_of(path), STATE) if os.path.basename(path) == STATE else None


class TrainerStateSource(SourceOfFiles):
    """Gives one log for all the states of an output folder, from the current one.

    That is the newest state that can be read, unless a later one continues its history:

        what happens                                   the log comes from
        checkpoint-100 is written                      checkpoint-100
        checkpoint-200 has half of its state           checkpoint-100
        checkpoint-200 is complete                     checkpoint-200
        a copy gives checkpoint-100 the newest time    checkpoint-200, which continues it

    If the current state is deleted, its log stays for a few seconds, since Trainer may be rotating
    its checkpoints.
    """

    def __init__(self, dialects: Dialects, key: str, root: str, context: ReadContext) -> None:
        self.folder = os.path.dirname(key)
        self._key = key
        self._context = context
        self._reader = TrainerStateReader(key, root, dialects)
        self._stamps: dict[str, Stamp | None] = {}
        self._log: Log | None = None
        self._log_stamp: Stamp | None = None
        self._failures = FailedReads(context)
        self._rotated = Grace(context)

    def set_files(self, files: Mapping[str, Claim]) -> None:
        for path in self._stamps.keys() - files.keys():
            self._failures.clear(path)
        self._stamps = {path: self._stamps.get(path) for path in files}

    def changed(self, thorough: bool) -> bool:
        """Whether a state has changed. Only a thorough poll checks the older ones."""
        stamps = self._stamps
        current = self._log.provenance.path if self._log else self._key
        for path in stamps if thorough else {current, self._key, *self._failures.paths}:
            if path in stamps and stamp_of(path) != stamps[path]:
                return True
        return self._rotated.has_run_out or self._failures.need_a_poll

    def logs(self) -> Sequence[Log]:
        return [self._log] if self._log else []

    def problems(self) -> Sequence[Problem]:
        return self._failures.problems()

    def watch_paths(self) -> Sequence[str]:
        return (self.folder,)

    def read(self) -> None:
        before = self._stamps
        self._stamps = {path: stamp_of(path) for path in self._stamps}
        stamps = {path: stamp for path, stamp in self._stamps.items() if stamp}
        older = {p for p, s in stamps.items() if s == before[p] and s.modified < self._modified}
        tried = []
        for path in sorted(stamps, key=lambda p: (stamps[p].modified_ns, stamps[p].size, p))[::-1]:
            if path in older and self._keeps_log(stamps):
                break
            tried.append(path)
            if self._read(path, stamps[path], only_if_longer=False):
                self._rotated.cancel()
                tried += self._read_continuation(stamps)
                break
        else:
            self._log = self._log if self._keeps_log(stamps) else None
        for path in set(self._failures.paths).difference(tried):
            self._failures.clear(path)

    @property
    def _modified(self) -> float:
        return self._log.provenance.modified if self._log else 0.0

    def _keeps_log(self, stamps: Mapping[str, Stamp]) -> bool:
        """Whether to keep the log, though its file is damaged or gone."""
        if self._log is None:
            return False
        if (path := self._log.provenance.path) in stamps:
            return path in self._failures.paths
        if not stamps and not any(CHECKPOINT.fullmatch(e.name) for e in entries_of(self.folder)):
            return False
        # At its end, Trainer may delete all but the best checkpoint. The run stays finished.
        return self._rotated.lasts() or (self._log.ending.finished and bool(stamps))

    def _read_continuation(self, stamps: Mapping[str, Stamp]) -> list[str]:
        """Reads a later state that continues the log, and returns the paths tried.

        After `scp -r`, any of the states may have the newest time.
        """
        size = self._log_stamp.size if self._log_stamp else 0
        reached = (self._log.step if self._log else None) or 0

        def is_later(path: str) -> bool:
            # With no record between two checkpoints, the later state may be the smaller.
            step = step_in_name(os.path.dirname(path))
            return stamps[path].size > size if step is None else step > reached

        def lateness(path: str) -> tuple[int, int, str]:
            step = step_in_name(os.path.dirname(path))
            return END_OF_STEPS if step is None else step, stamps[path].size, path

        tried = []
        for path in sorted(filter(is_later, stamps), key=lateness, reverse=True):
            tried.append(path)
            if self._read(path, stamps[path], only_if_longer=True):
                break
        return tried

    def _read(self, path: str, stamp: Stamp, only_if_longer: bool) -> bool:
        """Reads one state, and returns whether the log now comes from it."""
        reader = self._reader
        if self._log and (path, stamp) == (self._log.provenance.path, self._log_stamp):
            return True
        try:
            with open_content(path, lambda done: self._context.progress(path, done)) as content:
                if only_if_longer and not reader.is_continued_by(content):
                    return False
                [log] = reader.read(content)
        except GONE:
            self._failures.clear(path)
            return False
        except READ_ERRORS as error:
            self._failures.add(path, error)
            return False
        self._failures.clear(path)
        provenance = Provenance(
            key=self._key,
            path=path,
            folder=self.folder,
            format=reader.format,
            label=reader.label,
            modified=stamp.modified,
        )
        traits = log.traits._replace(family=NAME, marks_output_folder=True)
        self._log = sourced(dataclasses.replace(log, traits=traits), provenance)
        self._log_stamp = stamp
        return True
