"""This module knows Trainer's output folder: its checkpoints, and which of its files are logs."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection, Sequence

from trainwatch._formats.checkpoints.contents import SavedFile
from trainwatch._formats.checkpoints.layouts import CheckpointLayout, Rotation, TrainerRecord
from trainwatch._formats.fields import number, whole_number
from trainwatch._formats.huggingface.dialects import NAME
from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import open_content
from trainwatch._formats.io.failures import READ_ERRORS
from trainwatch._model.series import Point

STATE = "trainer_state.json"
# `last-checkpoint` is the copy that goes to the Hub.
CHECKPOINT = re.compile(r"(tmp-)?checkpoint-(\d{1,15})|last-checkpoint")
LOGS = re.compile(r"^trainer_(log|state).*\.jsonl?$")
NOT_LOGS = re.compile(
    r"((all|train|eval|test|predict)_results|tokenizer|vocab|special_tokens_map|added_tokens|.*\.index)\.json"
    r"|(merges|vocab)\.txt"
)
_UNFINISHED = "checkpoint-is-incomplete.txt"
_GLOBAL_STEP = re.compile(rb'"global_step":\s*(\d{1,15})')
_MAX_STEPS = re.compile(rb'"max_steps":\s*(\d{1,15})')
_STATE_PIECE = 16 * 1024
# Several losses are compared with the log, since two jobs may share one by chance.
_LOSSES_COMPARED = 3


def output_folder_of(state_path: str) -> str:
    """Returns the output folder of a state file, which is in it or in one of its checkpoints."""
    folder = os.path.dirname(state_path)
    return os.path.dirname(folder) if CHECKPOINT.fullmatch(os.path.basename(folder)) else folder


def step_in_name(folder: str) -> int | None:
    named = CHECKPOINT.fullmatch(os.path.basename(folder))
    return int(named[2]) if named and named[2] else None


def _read_state(
    path: str, files: Sequence[SavedFile], frameworks: Collection[str]
) -> TrainerRecord:
    """Reads a checkpoint's state file, which Trainer writes last.

    Other trainers use the same folder names and write no state. So a missing one means an
    unfinished checkpoint only if Trainer wrote the run's logs.
    """
    step = step_in_name(path)
    state = next((file for file in files if file.name == STATE), None)
    if state is None:
        return TrainerRecord(False, step) if NAME in frameworks else TrainerRecord()
    try:
        with open_content(os.path.join(path, STATE)) as content:
            ending = content.text.ending(_STATE_PIECE)
            # Trainer sorts the state's keys, so its step comes before the history.
            if step is None and (found := _GLOBAL_STEP.search(content.text.read(0, _STATE_PIECE))):
                step = int(found[1])
    except READ_ERRORS:
        return TrainerRecord(False, step, state.modified)
    is_staged = os.path.basename(path).startswith("tmp-") or any(
        file.name == _UNFINISHED for file in files
    )
    is_finished = _ends_the_state(ending.rstrip()) and not is_staged
    total = int(found[1]) if (found := _MAX_STEPS.search(ending)) else None
    return TrainerRecord(is_finished, step, state.modified, _last_losses(ending), total)


def _ends_the_state(ending: bytes) -> bool:
    """Whether these bytes end a whole state. One that is cut short may end with a brace too."""
    is_history_closed = ending.rfind(b'"step"') <= ending.rfind(b"]")
    is_indented = re.search(rb"\n[ \t]+\}\Z", ending[-80:]) is not None
    return ending.endswith(b"}") and is_history_closed and not is_indented


def _last_losses(ending: bytes) -> tuple[Point, ...]:
    """Returns the last few finite losses, the latest first, without parsing the whole history."""
    losses, end = list[Point](), len(ending)
    while len(losses) < _LOSSES_COMPARED and (end := ending.rfind(b'"loss"', 0, end)) >= 0:
        text = ending[ending.rfind(b"{", 0, end) : ending.find(b"}", end) + 1]
        record = jsontext.parse_object(text) or {}
        step, loss = whole_number(record.get("step")), number(record.get("loss"))
        if step is not None and loss is not None and math.isfinite(loss):
            losses.append(Point(step, loss))
    return tuple(losses)


LAYOUT = CheckpointLayout(
    re.compile(f"/(?:{CHECKPOINT.pattern})$"),
    "--resume_from_checkpoint {}",
    is_folder=True,
    rotation=Rotation.BY_AGE,
    read_record=_read_state,
    last_file=STATE,
)
