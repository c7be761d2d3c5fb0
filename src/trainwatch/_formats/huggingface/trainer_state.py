"""`trainer_state.json`."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from trainwatch._formats.dialects import Dialects
from trainwatch._formats.huggingface.dialects import recorded_best
from trainwatch._formats.huggingface.output_folder import output_folder_of
from trainwatch._formats.huggingface.traits import LOOSE
from trainwatch._formats.ingest import Ingest, IngestHints
from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import Content
from trainwatch._formats.io.reader import Reader, Sample
from trainwatch._formats.settings import flatten
from trainwatch._formats.tables.record_list import RecordList, find_list, incomplete
from trainwatch._formats.tables.values import number, total_steps, whole_number
from trainwatch._model.curves import UnreadableError
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log
from trainwatch._model.traits import Precedence

MAX_SIZE = 4 * 1024**3
_TRAITS = LOOSE._replace(precedence=Precedence.TRAINERS_OWN, only_at_checkpoints=True)
_HISTORY = re.compile(rb'"log_history"\s*:\s*\[')
_SETTINGS = ("num_train_epochs", "train_batch_size", "logging_steps", "eval_steps", "save_steps")


class TrainerStateReader(Reader):
    """One of these may be given each new save of a run in turn."""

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
        """Whether that file's history starts with all of the one held."""
        start = find_list(content.text, _HISTORY) if self._history.length else None
        return start is not None and self._history.is_start_of(content.text, start)

    def read(self, content: Content) -> Sequence[Log]:
        if content.size > MAX_SIZE:
            raise UnreadableError(f"is over {MAX_SIZE >> 30} GiB, the limit for a trainer state")
        content = content.text
        start = find_list(content, _HISTORY)
        if start is None:
            state, self._history = _without_history(content), _no_history(self.dialects)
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
                ending=_requested(state) if _told_to_stop(state) else log.ending,
                config=config,
                recorded_best=recorded_best(state),
                problems=(*log.problems, *cut),
            )
        ]


def _no_history(dialects: Dialects) -> RecordList[Ingest, IngestHints]:
    return RecordList(IngestHints, lambda hints: Ingest(dialects.of_a_known_trainer(), hints))


def _without_history(content: Content) -> dict[str, Any]:
    state = jsontext.parse_object(content.whole())
    if state is None:
        raise incomplete()
    if "global_step" not in state:
        raise UnreadableError("is not a trainer state: it has no log_history or global_step")
    return state


def _requested(state: dict[str, Any]) -> Ending:
    return Ending(
        finished=True, on_request="EarlyStoppingCallback" not in state["stateful_callbacks"]
    )


def _told_to_stop(state: Any) -> bool:
    for key in ("stateful_callbacks", "TrainerControl", "args", "should_training_stop"):
        state = state.get(key) if isinstance(state, dict) else None
    return state is True
