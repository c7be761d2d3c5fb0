"""Tells a training log's records from a dataset's, which have the same formats."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import tee

from trainwatch._formats.column_names import (
    is_axis,
    is_counter,
    is_label,
    outer_counters,
    usual_name,
)
from trainwatch._formats.fields import Record, measured, with_its_metric_named
from trainwatch._formats.records import AXIS_KEYS, PHASE_KEYS, TEXT_KEYS, UNIT
from trainwatch._formats.tables.trial_tables import are_trials
from trainwatch._model import metrics, roles
from trainwatch._model.corrections import Corrections
from trainwatch._model.usual_settings import count_usual_settings

# Columns of words that a log with no telling metric may have.
_MOST_WORDS = 1
_LEAST_SETTINGS = 4
# Records looked at. One step may have a record for each of many completions.
_SAMPLED, _SAMPLED_WITH_TEXT = 20, 2100


def holds_training(
    records: Iterable[Record], corrections: Corrections, named: bool = False
) -> bool:
    """Whether some records are a training log's.

    If the user `named` the file, any number beside a step is believed. So is a metric that they
    have given a role.
    """
    given = {metric for _, metric in corrections.roles} - AXIS_KEYS
    records, ahead = tee(records)
    if not given and are_trials(ahead):
        return False
    places_of_losses = set()
    for count, record in enumerate(map(with_its_metric_named, records), 1):
        found = {key: measured(key, value) for key, value in record.items()}
        names = {name for flat in found.values() for name in flat}
        if not given.isdisjoint(names) and len(names) > 1:
            return True
        if _are_settings(names):  # It proves nothing, and only counts towards the sample.
            names, found = set(), {}
        if named and any(map(is_counter, names)) and not all(map(is_counter, names)):
            return True
        # Any table may hold `5 min` or `30%`, so those count only under a metric's name.
        found = {
            k: [n for n in flat if UNIT not in n or metrics.is_training_metric(k)]
            for k, flat in found.items()
        }
        names = {name for flat in found.values() for name in flat}
        has_loss = any(map(metrics.is_loss, names))
        if TEXT_KEYS.isdisjoint(record):
            words = [
                k for k, flat in found.items() if isinstance(record[k], str | list) and not flat
            ]
            if _is_log_record(names, words, has_loss):
                return True
        elif has_loss and any(map(is_axis, names)):
            # Scores of examples have a loss beside their text too, but all at one step.
            places_of_losses.add(repr([record[key] for key in sorted(filter(is_axis, record))]))
            if len(places_of_losses) > 1:
                return True
        if count >= (_SAMPLED_WITH_TEXT if places_of_losses else _SAMPLED):
            break
    return False


def are_counted_results(names: Collection[str]) -> bool:
    """Whether a vague name, such as `score` or `returns`, stands beside what training counts in."""
    known = roles.roles_of(dict.fromkeys(names, ()))
    if reward := known.reward or known.eval_reward:
        return any(map(is_counter, names)) or "episode" in metrics.words_of(reward)
    return bool(outer_counters(names)) and any(map(metrics.direction, names))


def _are_settings(names: set[str]) -> bool:
    """Whether a record has a job's settings and no result, so that its `epochs` count nothing."""
    has_result = any(metrics.kind(name) <= metrics.Kind.TASK for name in names)
    is_counted = any(is_counter(name) and not name.endswith("s") for name in names)
    return not (has_result or is_counted) and count_usual_settings(names) >= _LEAST_SETTINGS


def _is_log_record(names: set[str], words: list[str], has_loss: bool) -> bool:
    """Judges a record with no dataset text, by the names of its numbers and of its words."""
    others = [name for name in names if not is_axis(name)]
    has_metric = any(map(metrics.is_training_metric, others))
    if len(others) < len(names):
        return has_metric or (bool(others) and len(words) <= _MOST_WORDS)
    # Series have episodes too, and games have rounds, so those need a metric beside them.
    if has_metric and any(map(is_counter, names)):
        return True
    are_labels = all(usual_name(n) in PHASE_KEYS or (is_label(n) and n != "name") for n in words)
    if are_labels and are_counted_results(names):
        return True
    totals = any(name.endswith("_runtime") for name in names) and "loss" not in names
    # Scores on two splits are a history too, as `train_acc` and `val_acc` are.
    splits = {
        metrics.is_evaluation(n)
        for n in names
        if metrics.names_a_split(n) and metrics.is_training_metric(n)
    }
    return (has_loss or len(splits) > 1) and not words and not totals and "id" not in names
