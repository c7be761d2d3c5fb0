"""Hugging Face Trainer's `trainer_state.json`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import Content
from trainwatch._formats.io.reader import Reader, Sample
from trainwatch._formats.settings import flatten
from trainwatch._formats.tables.cells import number, total_steps, whole_number
from trainwatch._formats.tables.dialects import TRAINER
from trainwatch._formats.tables.record_list import RecordList, find_list, incomplete
from trainwatch._model.log import UnreadableError
from trainwatch._model.run import RecordedBest
from trainwatch._model.series import Point

FILE_NAME = "trainer_state.json"
MAX_SIZE = 4 * 1024**3
_HISTORY = re.compile(rb'"log_history"\s*:\s*\[')
_SETTINGS = ("num_train_epochs", "train_batch_size", "logging_steps", "eval_steps", "save_steps")


class TrainerStateReader(Reader):
    """One of these may be given each new save of a run in turn."""

    format = "trainer_state"
    label = "trainer state"
    exactness = 4
    saves_only = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._history = RecordList(TRAINER)

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        if not sample.head.lstrip().startswith(b"{"):
            return False
        several = len(sample.lines) > 1 and jsontext.parse_object(sample.lines[0]) is not None
        found = _HISTORY.search(sample.head) or b'"is_world_process_zero"' in sample.head
        return bool(found) and not several

    def is_continued_by(self, content: Content) -> bool:
        """Whether that file's history starts with all of the one held."""
        start = find_list(content, _HISTORY)
        return start is not None and self._history.is_start_of(content, start)

    def read(self, content: Content) -> None:
        if content.size > MAX_SIZE:
            raise UnreadableError(f"is over {MAX_SIZE >> 30} GiB, the limit for a trainer state")
        start = find_list(content, _HISTORY)
        if start is None:
            state, self._history = _without_history(content), RecordList(TRAINER)
        else:
            state = self._history.read(content, start)
        if not isinstance(state, dict):
            raise UnreadableError("is not a trainer state: it is no JSON object")
        # The history's own log stays as it is, for the next save to add to.
        self.log = log = self._history.log.fork()
        log.by_trainer = log.launched = True
        log.declared_step = whole_number(state.get("global_step"))
        log.max_steps = total_steps(state.get("max_steps"))
        log.recorded_best = recorded_best(state)
        log.config = flatten({key: state[key] for key in _SETTINGS if state.get(key) is not None})
        log.config |= flatten(state.get("trial_params"))
        log.finished |= _told_to_stop(state)
        if (epoch := number(state.get("epoch"))) is not None and log.declared_step is not None:
            log.declared_epoch = epoch


def recorded_best(state: dict[str, Any]) -> RecordedBest | None:
    value, path = number(state.get("best_metric")), state.get("best_model_checkpoint")
    path = path if isinstance(path, str) else None
    if value is None and path is None:
        return None
    step = whole_number(state.get("best_global_step"))
    if step is None and (found := re.search(r"checkpoint-(\d{1,15})[/\\]*$", path or "")):
        step = int(found[1])
    return RecordedBest(value, step, path, whole_number(state.get("global_step")) or 0)


def last_loss(content: Content) -> Point | None:
    """The last training loss in a state, found without reading its history."""
    for text in reversed(re.findall(rb"\{[^{}]*\}", content.ending(16 * 1024))):
        record = jsontext.parse_object(text) or {}
        step, loss = whole_number(record.get("step")), number(record.get("loss"))
        if step is not None and loss is not None:
            return Point(step, loss)
    return None


def _without_history(content: Content) -> dict[str, Any]:
    state = jsontext.parse_object(content.whole())
    if state is None:
        raise incomplete()
    if "global_step" not in state:
        raise UnreadableError("is not a trainer state: it has no log_history or global_step")
    return state


def _told_to_stop(state: Any) -> bool:
    for key in ("stateful_callbacks", "TrainerControl", "args", "should_training_stop"):
        state = state.get(key) if isinstance(state, dict) else None
    return state is True
