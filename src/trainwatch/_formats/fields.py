"""Turns parsed records into tables of numbers, however the numbers were written.

`numbers` reads one field, and `tabulate` builds a `Table` from many records. For example:

    field                        numbers
    "loss": "tensor(0.5)"        loss = 0.5
    "val": {"acc": 0.9}          val/acc = 0.9
    "step": "3/100"              global_step = 3, max_steps = 100
    "tokens": "2k"               tokens = 2000

A table holds only floats, so anything else is marked in a column's name (see `records.MARK`). A
label becomes a numeric code. A value with a unit carries the unit in its name, until
`in_first_units` converts the column to the unit of its first value.
"""

from __future__ import annotations

import math
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import repeat
from operator import contains, itemgetter
from typing import Any

import numpy as np

from trainwatch._formats.column_names import PHASE_WORDS, is_axis, is_counter, is_label, usual_name
from trainwatch._formats.io.jsontext import MAX_DEPTH, too_deep
from trainwatch._formats.records import (
    CHECKPOINT_KEYS,
    ELAPSED_KEYS,
    EPOCH_KEYS,
    EPOCH_TOTAL,
    EVALUATING,
    FLAG,
    FOLD_KEYS,
    MARK,
    NAMING_KEYS,
    PHASE_KEYS,
    REMAINING_KEYS,
    RUN_KEYS,
    STAGE_KEYS,
    STEP_KEYS,
    TESTING,
    TEXT,
    TEXT_KEYS,
    UNIT,
    UNUSABLE,
    Dropped,
    Table,
    join,
)
from trainwatch._model import metrics
from trainwatch._model.curves import MAX_METRICS, Cells, too_many_metrics
from trainwatch._model.patterns import deferred
from trainwatch._model.series import Floats, Ints
from trainwatch._text.durations import parse_duration

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0}
_SECONDS |= {"m": 60.0, "min": 60.0, "h": 3600.0, "hr": 3600.0}
_BYTES = {"kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
_BYTES |= {"KiB": 2.0**10, "MiB": 2.0**20, "GiB": 2.0**30, "TiB": 2.0**40}
_OTHERS = ("%", "dB", "W", "°C", "°", "x", "fps", "Hz", "px", "mm", "nats", "bits", "TFLOPS")


def _is_known_unit(unit: str) -> bool:
    """Whether this is a unit. Other letters after digits are more often a name, such as `7b`."""
    return unit in _SECONDS or unit in _BYTES or unit in _OTHERS or "/" in unit.strip("/")


def _factor(unit: str, wanted: str) -> float | None:
    """Returns what converts `unit` to `wanted`, or None if they measure different things."""
    for sizes in (_SECONDS, _BYTES, {wanted: 1.0}):
        if unit in sizes and wanted in sizes:
            return sizes[unit] / sizes[wanted]
    return None


def in_first_units(table: Table, first_units: dict[str, str]) -> Table:
    """Converts each column to the unit of its first value, and takes the unit out of its name.

    New columns are added to `first_units`, which the caller keeps from one table to the next.
    """
    written = [name for name in table.columns if UNIT in name]
    if not written:
        return table
    for name in sorted(written, key=lambda name: int(table.columns[name].rows[0])):
        first_units.setdefault(*name.split(UNIT, 1))
    parts = defaultdict[str, list[Cells]](list)
    dropped = []
    for full_name, cells in table.columns.items():
        name, _, unit = full_name.partition(UNIT)
        if (factor := _factor(unit, first_units[name]) if unit else 1.0) is None:
            reason = f"{name} has values in {unit} after values in {first_units[name]}"
            dropped.append(Dropped(reason, len(cells.rows), name))
        else:
            parts[name].append(Cells(cells.rows, cells.values * factor))
    columns = {name: join(found) for name, found in parts.items()}
    return table._replace(columns=columns, dropped=(*table.dropped, *dropped))


MISSING = ("", "na", "n/a", "none", "null", "-", "--")
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|inf)"
# How PyTorch, NumPy, TensorFlow and JAX print one number.
WRAPPED = deferred(
    rf"\b(?:tensor|tf\.Tensor|(?:np\.|numpy\.|Device)?(?:[aA]rray|b?float\d+|u?int\d+))"
    rf"\(\[*({_NUMBER})\]*(?:, ?[a-z_]+=(?:[^()]|\(\d?,?\)){{0,120}})?\)"
)
_BRACKETED = deferred(rf"\[+ *({_NUMBER}) *\]+")
_WITH_UNIT = deferred(rf"({_NUMBER}) ?((?:[^\W\d_]|[%°/]){{1,16}})")
_FRACTION = deferred(r"\[?(\d{1,15}) ?(?:/|of) ?(\d{1,15})\]?")
_LABELLED_COUNT = deferred(r"(?i)(?:epoch|step|iter(?:ation)?|episode|round)[ _-]?(.*)")
_TEST_WORDS = "test(ing)?|predict(ion)?|infer(ence)?"
_TRAINING_PHASE = deferred(f"{PHASE_WORDS}|train(ing)?")
_EVALUATION = deferred(
    rf"(final[ _])?({'|'.join(metrics.EVALUATION_WORDS)}|(validat|evaluat)(e|ing)|{_TEST_WORDS})"
    "([ _/-](step|batch|epoch|end|set|data|metrics|summary|result)s?)*[_/]?"
)
_DATE_WORDS = metrics.word_set("time timestamp date datetime ts")
_FLAGS = {"true": 1.0, "false": 0.0}
_CLOCK_FACE = deferred(r"(\d+ days?, )?\d+(:\d\d){1,2}(\.\d+)?")
_DATE = deferred(r"\d{4}[-/]\d\d[-/]\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}|\d{8}[-_T]\d{4}")
_LONGEST_NUMBER = 200
# Far from any number that labels a run.
_FIRST_CODE = 2.0**50


def number(value: object) -> float | None:
    """Returns a number or numeric text as a float, and None for anything else."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return None if isinstance(value, str) and "_" in value else float(value)
    except ValueError:
        return None
    except OverflowError:
        return -math.inf if isinstance(value, int) and value < 0 else math.inf


def whole_number(value: object) -> int | None:
    """Returns a value truncated to an int, or None if it is no number or is too large."""
    found = number(value)
    return int(found) if found is not None and abs(found) < 2**53 else None


def total_steps(value: object) -> int | None:
    """Returns a positive total, or None. Trainers give 0 or -1 where they do not know."""
    return max(whole_number(value) or 0, 0) or None


def code_of(text: str) -> float:
    """Returns the number that stands for a label in a table."""
    return _FIRST_CODE + zlib.crc32(text.encode(errors="replace"))


# COCO's evaluation gives this many scores, of which the first is the one that people quote.
_COCO_SCORES = 12


def numbers(name: str, value: object, depth: int = 0) -> Iterator[tuple[str, float]]:
    """Yields each name and number in one field, marks included. A slash joins nested names."""
    if depth > MAX_DEPTH:
        raise too_deep()
    if isinstance(value, str):
        yield from _in_text(name, value)
    elif isinstance(value, bool):
        yield FLAG + name, float(value)
    elif (plain := number(value)) is not None:
        yield name, plain
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from numbers(f"{name}/{key}", item, depth + 1)
    elif isinstance(value, list | tuple) and value and not isinstance(value[0], dict):
        if len(value) == 1:
            yield from numbers(name, value[0], depth + 1)
        elif len(value) == _COCO_SCORES and "coco" in name:
            yield from numbers(f"{name}_AP", value[0], depth + 1)
        elif metrics.is_training_metric(name) or metrics.is_evaluation(name):
            yield UNUSABLE + name, 0.0


def measured(name: str, value: object) -> list[str]:
    """Returns the names of the numbers in one field, without the marks."""
    return [found for found, _ in numbers(name, value) if not found.startswith(MARK)]


def is_understood(name: str, text: str) -> bool:
    """Whether a text that is no number has a meaning here: it is a label, a flag or a date."""
    if usual_name(name) in PHASE_KEYS or _DATE.match(text):
        return not metrics.is_training_metric(name)
    return any(not found.startswith(UNUSABLE) for found, _ in _in_text(name, text))


def _in_text(name: str, text: str) -> Iterator[tuple[str, float]]:
    """Reads a string, in the way that its column's name calls for."""
    if name in TEXT_KEYS:
        return
    if (plain := number(text)) is not None and usual_name(name) not in RUN_KEYS:
        yield name, plain
    elif len(text) <= _LONGEST_NUMBER:
        yield from _in_known_words(name, text)
    elif is_label(name):
        yield TEXT + name, code_of(text)


@lru_cache(maxsize=4096)
def _in_known_words(name: str, text: str) -> tuple[tuple[str, float], ...]:
    """A label or a phase is the same in row after row, and so is read once."""
    return tuple(_in_words(name, text))


def _in_words(name: str, text: str) -> Iterator[tuple[str, float]]:
    usual = usual_name(name)
    if usual in (*PHASE_KEYS, "name", "dataset") and _EVALUATION.fullmatch(text.lower()):
        yield EVALUATING, 1.0
        if re.search(_TEST_WORDS, text.lower()):
            yield TESTING, 1.0
    elif is_label(name):
        yield TEXT + name, code_of(text)
    elif text.lower() in MISSING:
        return
    elif found := WRAPPED.fullmatch(text) or _BRACKETED.fullmatch(text):
        yield name, float(found[1])
    elif usual in STAGE_KEYS or name in CHECKPOINT_KEYS:
        yield TEXT + name, code_of(text)
    elif text.lower() in _FLAGS:
        yield FLAG + name, _FLAGS[text.lower()]
    elif is_counter(name.removesuffix("/max_steps")):
        yield from _count(usual, text)
    elif usual in ELAPSED_KEYS + REMAINING_KEYS:
        if (seconds := parse_duration(text)) is not None:
            yield name, seconds
    elif _DATE.match(text):
        if not _DATE_WORDS.isdisjoint(metrics.words_of(name)) and (time := _time_of_day(text)):
            yield "timestamp", time
    elif usual not in PHASE_KEYS:
        yield from _quantity(name, text)
    elif _TRAINING_PHASE.fullmatch(text.lower()):
        yield TEXT + STAGE_KEYS[0], code_of(text)


def _count(name: str, text: str) -> Iterator[tuple[str, float]]:
    """Reads a step or an epoch such as `epoch 3`, `3/100` or `2k`."""
    count = found[1] if (found := _LABELLED_COUNT.fullmatch(text)) else text
    if found := _FRACTION.fullmatch(count):
        is_step = name.removesuffix("/max_steps") in STEP_KEYS
        yield "global_step" if is_step else name, float(found[1])
        if is_step or name in EPOCH_KEYS:
            yield "max_steps" if is_step else EPOCH_TOTAL, float(found[2])
    elif (plain := number(count.rstrip("".join(metrics.MULTIPLES)))) is not None:
        yield name, plain * metrics.MULTIPLES.get(count[-1], 1)
    else:
        yield TEXT + name, code_of(text)


def _quantity(name: str, text: str) -> Iterator[tuple[str, float]]:
    """Reads a value with a multiple or a unit, such as `2k`, `35ms` or `1m30s`."""
    found, is_metric = _WITH_UNIT.fullmatch(text), metrics.is_training_metric(name)
    is_duration = text.endswith("s") or (not is_metric and _CLOCK_FACE.fullmatch(text))
    if found and found[2] in metrics.MULTIPLES:
        yield name, float(found[1]) * metrics.MULTIPLES[found[2]]
    elif found and (is_metric or _is_known_unit(found[2])):
        yield name + UNIT + found[2], float(found[1])
    elif is_duration and (seconds := parse_duration(text)) is not None:
        yield f"{name}{UNIT}s", seconds
    elif is_metric and (re.search(r"\d", text) or name.lower().endswith("loss")):
        yield UNUSABLE + name, 0.0


def _time_of_day(text: str) -> float | None:
    try:
        return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
    except (ValueError, OverflowError, OSError):
        return None


Record = Mapping[str, Any]

# In the long form, a column called `loss` may say which loss a row has.
_NAMES_A_LOSS = deferred(r"(?i)\w*loss\w*$")
_SUMMARY_WORD = deferred(
    r"(?i)\W*(average|avg|mean|median|total|sum|best|min(imum)?|max(imum)?|std|overall)\W*"
)


def tabulate(records: Sequence[Record]) -> Table:
    """Builds a table from records. Summary rows and unusable values are listed in `dropped`."""
    if any(map(contains, records, repeat("value"))):
        records = list(map(with_its_metric_named, records))
    columns = _all_columns(records)
    dropped = []
    if any(_is_index(name.removeprefix(TEXT)) for name in columns if name.startswith(TEXT)):
        summaries = list(map(summary_in, records))
        if found := list(filter(None, summaries)):
            dropped.append(Dropped(f"a record {found[0]}", len(found), "summaries"))
            records = [r for r, summary in zip(records, summaries, strict=True) if not summary]
            columns = _all_columns(records)
    texts: dict[float, str] = {}
    for marked in list(columns):
        if (name := marked.removeprefix(TEXT)) != marked:
            labels = {label for record in records if isinstance(label := record.get(name), str)}
            texts.update((code_of(label), label) for label in labels)
        elif (name := marked.removeprefix(UNUSABLE)) != marked:
            count = len(columns.pop(marked).rows)
            dropped.append(Dropped(f"a value of {name} is not one number", count, name))
    return Table(len(records), columns, texts, tuple(dropped))


def with_its_metric_named(record: Record) -> Record:
    """Turns a record in the long form, `{"metric": "loss", "value": 2}`, into `{"loss": 2}`."""
    if "value" not in record:
        return record
    key = next((key for key in NAMING_KEYS if isinstance(record.get(key), str)), None)
    if key is None and isinstance(loss := record.get("loss"), str) and _NAMES_A_LOSS.match(loss):
        key = "loss"
    if key is None:
        return record
    others = {name: value for name, value in record.items() if name not in (key, "value")}
    return others | {record[key]: others.get(record[key], record["value"])}


def _is_index(name: str) -> bool:
    return is_counter(name) or usual_name(name) in FOLD_KEYS


def summary_in(record: Record) -> str | None:
    """Returns the reason to take a record for a summary, such as a row of means, or None."""
    texts = {
        name: value
        for name, value in record.items()
        if isinstance(value, str)
        and (is_axis(name) or _SUMMARY_WORD.fullmatch(value))
        and name not in TEXT_KEYS
        and value.lower() not in MISSING
        and not measured(name, value)
    }
    placed = texts and any(measured(name, record[name]) for name in record if is_counter(name))
    for name, text in texts.items():
        says_so = _SUMMARY_WORD.fullmatch(text) is not None
        # The index of a pandas frame is saved with no name.
        is_index = _is_index(name) or not name
        if (says_so and (is_index or not placed)) or (is_axis(name) and not placed):
            return f"has {text[:20]!r} for {name or 'its index'}, so it is no point of a curve"
    return None


def _all_columns(records: Sequence[Record]) -> dict[str, Cells]:
    parts: defaultdict[str, list[Cells]] = defaultdict(list)
    first_seen: dict[str, tuple[int, int]] = {}
    lengths = np.fromiter(map(len, records), np.int64, len(records))
    # Records of one length nearly always have the same keys, and lengths are cheap to compare.
    for length in set(lengths.tolist()):
        rows = np.flatnonzero(lengths == length)
        alike = records if len(rows) == len(records) else [records[row] for row in rows.tolist()]
        try:
            found = list(_columns(alike, rows))
        except KeyError:
            found = list(_columns_by_shape(alike, rows))
        for order, (name, cells) in enumerate(found):
            parts[name].append(cells)
            place = int(cells.rows[0]), order
            first_seen[name] = min(first_seen.get(name, place), place)
        if len(parts) > MAX_METRICS + len(STEP_KEYS):
            raise too_many_metrics()
    # As they first appear, so that their order does not depend on how the records were batched.
    return {name: join(parts[name]) for name in sorted(parts, key=first_seen.__getitem__)}


def _columns_by_shape(records: Sequence[Record], rows: Ints) -> Iterator[tuple[str, Cells]]:
    """Yields the columns of records whose keys differ, one set of keys at a time."""
    shapes: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, record in enumerate(records):
        shapes[tuple(record)].append(index)
    for members in shapes.values():
        yield from _columns([records[index] for index in members], rows[members])


def _columns(records: Sequence[Record], rows: Ints) -> Iterator[tuple[str, Cells]]:
    """Yields the columns of records that all have the first one's keys, or raises KeyError."""
    for name, first in records[0].items():
        values = _plain_column(records, name) if type(first) in (int, float) else None
        if values is not None:
            yield name, Cells(rows, values)
            continue
        found: defaultdict[str, dict[int, float]] = defaultdict(dict)
        for row, record in zip(rows.tolist(), records, strict=True):
            for flat, value in numbers(name, record[name]):
                found[flat][row] = value
        for flat, cells in found.items():
            yield flat, Cells(np.array(list(cells)), np.array(list(cells.values())))


def _plain_column(records: Sequence[Record], name: str) -> Floats | None:
    """Converts a column in one call, or returns None if any value needs a closer reading."""
    try:
        values = np.fromiter(map(itemgetter(name), records), np.float64, len(records))
    except (TypeError, ValueError, OverflowError):
        return None
    # NumPy reads None as NaN, and a missing value must stay apart from one.
    if np.isnan(values).any() and None in map(itemgetter(name), records):
        return None
    return values
