"""Tells a training log's records from a dataset's."""

from __future__ import annotations

from collections.abc import Iterable

from trainwatch._formats.tables.cells import Record
from trainwatch._formats.tables.columns import AXIS_KEYS, TEXT_KEYS
from trainwatch._formats.tables.values import measured
from trainwatch._model import metrics

# Columns of words that a log with no telling metric may have.
_MOST_WORDS = 1


def holds_training(records: Iterable[Record], named: bool = False) -> bool:
    """If the user `named` the file, any number beside a step is believed."""
    places_of_losses = set()
    for record in records:
        found = {key: measured(key, value) for key, value in record.items()}
        names = {name for flat in found.values() for name in flat}
        has_loss = any(map(metrics.is_loss, names))
        if names & AXIS_KEYS and names - AXIS_KEYS and named:
            return True
        if TEXT_KEYS.isdisjoint(record):
            words = sum(isinstance(record[k], str | list) and not flat for k, flat in found.items())
            if _is_log_record(names, words, has_loss):
                return True
        elif has_loss and names & AXIS_KEYS:
            # Scores of examples have a loss beside their text too, but all at one step.
            places_of_losses.add(repr([record.get(key) for key in sorted(AXIS_KEYS)]))
    return len(places_of_losses) > 1


def _is_log_record(names: set[str], words: int, has_loss: bool) -> bool:
    if AXIS_KEYS.isdisjoint(names):
        totals = any(name.endswith("_runtime") for name in names) and "loss" not in names
        return has_loss and not words and not totals and "id" not in names
    others = names - AXIS_KEYS
    return any(map(metrics.is_telling, others)) or (bool(others) and words <= _MOST_WORDS)
