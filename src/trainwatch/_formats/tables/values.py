"""One field of a record to the numbers in it, however they were written."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Iterator
from datetime import datetime

from trainwatch._formats.io.jsontext import MAX_DEPTH, too_deep
from trainwatch._formats.tables import columns, units
from trainwatch._formats.tables.columns import TEXT, UNIT, UNUSABLE
from trainwatch._model import metrics
from trainwatch._text.durations import parse_duration

MISSING = ("", "na", "n/a", "none", "null", "-", "--")
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|inf)"
# How PyTorch, NumPy, TensorFlow and JAX print one number.
WRAPPED = re.compile(
    rf"\b(?:tensor|tf\.Tensor|(?:np\.|numpy\.|Device)?(?:[aA]rray|b?float\d+|u?int\d+))"
    rf"\(\[*({_NUMBER})\]*(?:, ?[a-z_]+=(?:[^()]|\(\d?,?\)){{0,120}})?\)"
)
_BRACKETED = re.compile(rf"\[+ *({_NUMBER}) *\]+")
_WITH_UNIT = re.compile(rf"({_NUMBER}) ?((?:[^\W\d_]|[%°/]){{1,16}})")
_FRACTION = re.compile(r"\[?(\d{1,15}) ?(?:/|of) ?(\d{1,15})\]?")
_LABELLED_COUNT = re.compile(r"(?i)(?:epoch|step|iter(?:ation)?)[ _-]?(.*)")
_LONGEST_NUMBER = 200
# Far from any number that labels a run.
_FIRST_CODE = 2.0**50


def number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return None if isinstance(value, str) and "_" in value else float(value)
    except ValueError:
        return None
    except OverflowError:
        return -math.inf if isinstance(value, int) and value < 0 else math.inf


def whole_number(value: object) -> int | None:
    found = number(value)
    return int(found) if found is not None and abs(found) < 2**53 else None


def total_steps(value: object) -> int | None:
    """Trainers give 0 or -1 where they do not know."""
    return max(whole_number(value) or 0, 0) or None


def code_of(text: str) -> float:
    return _FIRST_CODE + zlib.crc32(text.encode(errors="replace"))


def numbers(name: str, value: object, depth: int = 0) -> Iterator[tuple[str, float]]:
    """Every number in one field, and the marks that it sets. Nested names are joined by a slash."""
    if depth > MAX_DEPTH:
        raise too_deep()
    if isinstance(value, str):
        yield from _in_text(name, value)
    elif (plain := number(value)) is not None:
        yield name, plain
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from numbers(f"{name}/{key}", item, depth + 1)
    elif isinstance(value, list | tuple) and value and not isinstance(value[0], dict):
        if len(value) == 1:
            yield from numbers(name, value[0], depth + 1)
        elif metrics.is_training_metric(name) or metrics.is_evaluation(name):
            yield UNUSABLE + name, 0.0


def measured(name: str, value: object) -> list[str]:
    """The names of the real numbers in one field."""
    return [found for found, _ in numbers(name, value) if not found.startswith(columns.MARK)]


def _in_text(name: str, text: str) -> Iterator[tuple[str, float]]:
    if name in columns.TEXT_KEYS:
        return
    if name not in columns.RUN_KEYS and (plain := number(text)) is not None:
        yield name, plain
    elif name in columns.LABEL_KEYS:
        yield TEXT + name, code_of(text)
    elif text.lower() in MISSING or len(text) > _LONGEST_NUMBER:
        return
    elif found := WRAPPED.fullmatch(text) or _BRACKETED.fullmatch(text):
        yield name, float(found[1])
    elif name in columns.PHASE_KEYS:
        if text.lower() in metrics.EVALUATION_WORDS:
            yield columns.EVALUATING, 1.0
    elif name.removesuffix("/max_steps") in columns.AXIS_KEYS:
        yield from _count(name, text)
    elif name in columns.ELAPSED_KEYS + columns.REMAINING_KEYS:
        if (seconds := parse_duration(text)) is not None:
            yield name, seconds
    elif name in columns.WALL_KEYS and (time := _time_of_day(text)) is not None:
        yield "timestamp", time
    else:
        yield from _quantity(name, text)


def _count(name: str, text: str) -> Iterator[tuple[str, float]]:
    count = found[1] if (found := _LABELLED_COUNT.fullmatch(text)) else text
    if found := _FRACTION.fullmatch(count):
        in_epochs = name in columns.EPOCH_KEYS
        yield name if in_epochs else "global_step", float(found[1])
        yield columns.EPOCH_TOTAL if in_epochs else "max_steps", float(found[2])
    elif (plain := number(count.rstrip("".join(metrics.MULTIPLES)))) is not None:
        yield name, plain * metrics.MULTIPLES.get(count[-1], 1)
    else:
        yield TEXT + name, code_of(text)


def _quantity(name: str, text: str) -> Iterator[tuple[str, float]]:
    found, telling = _WITH_UNIT.fullmatch(text), metrics.is_training_metric(name)
    if found and found[2] in metrics.MULTIPLES:
        yield name, float(found[1]) * metrics.MULTIPLES[found[2]]
    elif found and (telling or units.is_known(found[2])):
        yield name + UNIT + found[2], float(found[1])
    elif text.endswith("s") and (seconds := parse_duration(text)) is not None:
        yield f"{name}{UNIT}s", seconds
    elif telling and (re.search(r"\d", text) or name.lower().endswith("loss")):
        yield UNUSABLE + name, 0.0


def _time_of_day(text: str) -> float | None:
    try:
        return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
    except (ValueError, OverflowError, OSError):
        return None
