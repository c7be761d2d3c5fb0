"""What Trainer leaves in its output folder: checkpoints, and files that are no logs."""

from __future__ import annotations

import os
import re
from collections.abc import Collection

from trainwatch._discovery.stamps import stamp_of
from trainwatch._formats.huggingface.traits import NAME
from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import open_content
from trainwatch._formats.io.failures import READ_ERRORS
from trainwatch._formats.saves import SaveLayout, entries_of, sizes_of
from trainwatch._formats.tables.values import number, whole_number
from trainwatch._model.run import Checkpoint
from trainwatch._model.series import Point

STATE = "trainer_state.json"
# The second is the copy that goes to the Hub.
CHECKPOINT = re.compile(r"(tmp-)?checkpoint-(\d{1,15})|last-checkpoint")
LOGS = re.compile(r"^trainer_(log|state).*\.jsonl?$")
NOT_LOGS = re.compile(
    r"(.*_results|tokenizer|vocab|special_tokens_map|added_tokens|.*\.index)\.json"
    r"|(merges|vocab)\.txt"
)
_OPTIMIZER = re.compile(r"optimizer|global_step\d+$")
_UNFINISHED = "checkpoint-is-incomplete.txt"
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")
# Not adapters, since AdaLoRA's shrink.
_STEADY = re.compile(r"(pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)|optimizer\.(pt|bin)")
_GLOBAL_STEP = re.compile(rb'"global_step":\s*(\d{1,15})')
_STATE_ENDING = 16 * 1024


def output_folder_of(state_path: str) -> str:
    folder = os.path.dirname(state_path)
    return os.path.dirname(folder) if CHECKPOINT.fullmatch(os.path.basename(folder)) else folder


def _measure(path: str, frameworks: Collection[str]) -> list[Checkpoint]:
    state = stamp_of(f"{path}{os.sep}{STATE}")
    named = CHECKPOINT.fullmatch(os.path.basename(path))
    if (dated := state or stamp_of(path)) is None or named is None:
        return []
    step = int(named[2]) if named[2] else _global_step(path)
    if step is None:
        return []
    entries = entries_of(path)
    names = [entry.name for entry in entries]
    # Trainer writes the state last. Other trainers use these names too, and write none.
    has_weights = any(name.endswith(_WEIGHTS) for name in names)
    written = bool(state and state.size) if NAME in frameworks else has_weights
    complete = written and _UNFINISHED not in names and not named[1]
    saved = Checkpoint(
        path,
        step,
        exists=True,
        bytes=sum(sizes_of(entries)),
        modified=dated.modified,
        complete=complete,
        resumable=complete and any(map(_OPTIMIZER.match, names)),
        resume_form="--resume_from_checkpoint {}",
        steady_files=tuple(
            (e.name, sum(sizes_of([e]))) for e in entries if _STEADY.fullmatch(e.name)
        ),
        hold="holds another run" * any(map(_is_or_has_a_save, entries)),
    )
    return [saved]


def _is_or_has_a_save(entry: os.DirEntry[str]) -> bool:
    inside = [inner.name for inner in entries_of(entry.path)] if entry.is_dir() else []
    return STATE in inside or any(map(CHECKPOINT.fullmatch, (entry.name, *inside)))


def _global_step(path: str) -> int | None:
    """Trainer sorts the state's keys, so this comes before the history."""
    try:
        with open_content(os.path.join(path, STATE)) as content:
            found = _GLOBAL_STEP.search(content.text.read(0, _STATE_ENDING))
    except READ_ERRORS:
        return None
    return int(found[1]) if found else None


def _last_loss(path: str) -> Point | None:
    """Found without reading the history."""
    with open_content(os.path.join(path, STATE)) as content:
        ending = content.text.ending(_STATE_ENDING)
    for text in reversed(re.findall(rb"\{[^{}]*\}", ending)):
        record = jsontext.parse_object(text) or {}
        step, loss = whole_number(record.get("step")), number(record.get("loss"))
        if step is not None and loss is not None:
            return Point(step, loss)
    return None


SAVES = SaveLayout(CHECKPOINT, _measure, STATE, _last_loss)
