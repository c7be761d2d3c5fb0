"""Tells a training log's records from a dataset's."""

from __future__ import annotations

from trainwatch._formats.tables.cells import EPOCH_KEYS, STEP_KEYS, Record, numbers
from trainwatch._model import metrics
from trainwatch._model.metrics import Kind

AXIS_KEYS = frozenset(STEP_KEYS + EPOCH_KEYS)
DATASET_KEYS = frozenset(
    [
        "text",
        "prompt",
        "prompts",
        "messages",
        "conversations",
        "completion",
        "completions",
        "instruction",
        "question",
        "answer",
        "input_ids",
        "sentence",
        "response",
        "content",
        "caption",
        "image_id",
        "file_name",
    ]
)
_MOST_WORDS = 1


def is_log_record(record: Record) -> bool:
    if not DATASET_KEYS.isdisjoint(record):
        return False
    found = {key: [name for name, _ in numbers(key, value)] for key, value in record.items()}
    names = {name for flat in found.values() for name in flat}
    words = sum(isinstance(record[key], str | list) and not flat for key, flat in found.items())
    if AXIS_KEYS.isdisjoint(names):
        has_loss = any(metrics.kind(name) <= Kind.EVAL_LOSS for name in names)
        totals = any(name.endswith("_runtime") for name in names) and "loss" not in names
        return has_loss and not words and not totals and "id" not in names
    measured = names - AXIS_KEYS
    return any(map(metrics.is_telling, measured)) or (bool(measured) and words <= _MOST_WORDS)
