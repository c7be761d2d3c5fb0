"""This module parses JSON as Python writes it, which may contain NaN and Infinity."""

from __future__ import annotations

import json
import re
from typing import Any

import orjson

from trainwatch._formats.io.content import decode
from trainwatch._model.curves import UnreadableError

MAX_DEPTH = 200
_OPENS_OBJECT = re.compile(rb"\s*\{")


def too_deep() -> UnreadableError:
    return UnreadableError(f"is nested more than {MAX_DEPTH} levels deep, the limit")


def loads(data: bytes) -> Any:
    """Parses with orjson, or with `json` if orjson refuses. Raises ValueError if both do."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        pass
    try:
        return json.loads(decode(data))
    except RecursionError:
        raise too_deep() from None


def parse_object(line: bytes) -> dict[str, Any] | None:
    """Returns the JSON object in a line, or None if it holds anything else."""
    try:
        found = loads(line) if _OPENS_OBJECT.match(line) else None
    except ValueError:
        return None
    return found if isinstance(found, dict) else None


def parse_lines(block: bytes, count: int) -> tuple[list[dict[str, Any]], list[int]]:
    """Parses `count` JSON Lines. Returns their objects, and the positions of damaged lines."""
    try:
        # One call is faster than one for each line. Two torn lines that happen to parse as one
        # record are caught by the count.
        records = orjson.loads(b"[" + block.rstrip().replace(b"\n", b",") + b"]")
        if len(records) == count and set(map(type, records)) <= {dict}:
            return records, []
    except orjson.JSONDecodeError:
        pass
    records, damaged = [], []
    for position, line in enumerate(block.split(b"\n")):
        if not line.strip():
            continue
        record = parse_object(line)
        if record is None:
            damaged.append(position)
            record = _after_tear(line)
        if record is not None:
            records.append(record)
    return records, damaged


def _after_tear(line: bytes) -> dict[str, Any] | None:
    """Recovers a whole record that a new job appended to the last job's unfinished line.

    For `{"step": 7, "lo{"step": 1, "loss": 2.0}`, that is the record of step 1.
    """
    if b"\0" in line:
        pieces = (parse_object(piece) for piece in reversed(line.split(b"\0")) if piece)
        return next(filter(None, pieces), None)
    start = len(line)
    for _ in range(8):
        start = line.rfind(b"{", 1, start)
        if start < 0:
            break
        if record := parse_object(line[start:]):
            return record
    return None
