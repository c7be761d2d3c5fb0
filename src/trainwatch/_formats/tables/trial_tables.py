"""Tells a table with a row for each trial from a history, whose rows follow each other in time.

Both may have losses and no counter. But these rows are four trainings, and no curve:

    hidden_size,lr,val_loss
    8,0.01,0.72
    8,0.001,0.81
    16,0.01,0.64
    16,0.001,0.69
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise

from trainwatch._formats.column_names import is_counter, is_label
from trainwatch._formats.fields import Record, numbers
from trainwatch._formats.records import MARK
from trainwatch._model import metrics
from trainwatch._model.usual_settings import count_usual_settings

# No schedule changes these while a model trains.
_FIXED_SETTING = re.compile(r"(?i)(?<![a-z])(batch.?size|hidden|layers|neurons|seed|depth|width)")
_SCHEDULED = ("weight_decay", "dropout")
_OUTCOME_WORDS = metrics.word_set("final best")
_LEAST_ROWS, _MOST_ROWS = 3, 20
_LEAST_SETTINGS = 4
_MOSTLY = 0.75


def are_trials(records: Iterable[Record]) -> bool:
    """Whether each of these records is of another training."""
    rows = list[Record]()
    for row in map(_flat, islice(records, _MOST_ROWS)):
        # A plural, such as `epochs`, may be how long each trial took.
        if any(is_counter(name) and not name.endswith("s") for name in row):
            return False
        rows.append(row)
    names = [name for name in rows[0] if all(name in row for row in rows)] if rows else []
    if len(rows) < 2 or any(_rises(rows, name) for name in filter(is_counter, names)):
        return False
    results = [name for name in names if metrics.kind(name) <= metrics.Kind.TASK]
    if results and all(_OUTCOME_WORDS & {*metrics.words_of(name)} for name in results):
        return True
    if len(rows) >= _LEAST_ROWS and _is_a_ledger(names, rows):
        return True
    settings = [name for name in names if _is_a_setting(name, rows)]
    distinct = {repr([row[name] for name in settings]) for row in rows}
    # A random search may draw the same settings twice, or vary one that is not recognised here.
    are_most_distinct = len(settings) > 1 and len(distinct) > _MOSTLY * len(rows)
    return len(rows) >= _LEAST_ROWS and (len(distinct) == len(rows) or are_most_distinct)


def _is_a_ledger(names: Sequence[str], rows: Sequence[Record]) -> bool:
    """Whether rows with no counter each give a job's settings, and change some besides the rate."""
    usual = [name for name in names if count_usual_settings([name])]
    fixed = (name for name in usual if metrics.kind(name) is not metrics.Kind.LEARNING_RATE)
    has_changed = any(len({repr(row[name]) for row in rows}) > 1 for name in fixed)
    return count_usual_settings(usual) >= _LEAST_SETTINGS and has_changed


def _flat(record: Record) -> Record:
    """Returns a record's numbers and texts, with those that are nested."""
    texts = {name: value for name, value in record.items() if isinstance(value, str)}
    found = (pair for name, value in record.items() for pair in numbers(name, value))
    return texts | {name: value for name, value in found if not name.startswith(MARK)}


def _is_a_setting(name: str, rows: Sequence[Record]) -> bool:
    """A setting that may have a schedule counts only if it turns more often than schedules do."""
    own = name.rpartition("/")[2]
    if metrics.kind(own) is metrics.Kind.LEARNING_RATE or own.startswith(_SCHEDULED):
        rises = [move > 0 for move in _moves(rows, name) if move]
        return sum(a != b for a, b in pairwise(rises)) > max(len(rows) / 3, 1)
    is_whole = all(move % 1 == 0 for move in _moves(rows, name))
    return is_label(own) or (is_whole and _FIXED_SETTING.search(own) is not None)


def _rises(rows: Sequence[Record], name: str) -> bool:
    return all(move > 0 for move in _moves(rows, name))


def _moves(rows: Sequence[Record], name: str) -> list[float]:
    values = [value for row in rows if isinstance(value := row[name], int | float)]
    return [later - earlier for earlier, later in pairwise(values)]
