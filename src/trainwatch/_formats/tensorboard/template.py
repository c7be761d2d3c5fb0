"""Where the time, the step and each value lie in one record's bytes."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np

from trainwatch._formats.tensorboard import wire
from trainwatch._formats.tensorboard.wire import EventRecord

# Every writer puts the time first and the step next, each after a byte that names it.
_TIME_AT, _STEP_AT = 1, 10
_LONGEST_STEP = 7
_MOST_KEPT = 30_000


class Template(NamedTuple):
    time_at: int
    step_bytes: range
    value_at: tuple[int, ...]


_TAGS: dict[tuple[Template, bytes], tuple[str, ...]] = {}


def template_of(event: EventRecord, payload: bytes) -> Template | None:
    """A place is found by changing its bytes, and seeing that only its own field changes."""
    if event.purges or event.samples or event.texts or not event.scalars or event.step <= 0:
        return None
    steps = range(_STEP_AT, _STEP_AT + -(-event.step.bit_length() // 7))
    moved = _with_bit_flipped(payload, _TIME_AT, _STEP_AT) if len(payload) > _STEP_AT else None
    if len(steps) > _LONGEST_STEP or not moved or moved.step != event.step ^ 1:
        return None
    if struct.pack("<d", moved.wall_time)[0] != payload[_TIME_AT] ^ 1:
        return None
    places = [_place_of(payload, event, index) for index in range(len(event.scalars))]
    return None if -1 in places else Template(_TIME_AT, steps, tuple(places))


def tags_if_fitting(template: Template, blank: bytes, payload: Any) -> tuple[str, ...]:
    """Of a record that has this template. `blank` is its payload without the varying bits."""
    if (tags := _TAGS.get((template, blank))) is None:
        event = wire.parse_event(payload := bytes(payload))
        if event is None or template_of(event, payload) != template:
            return ()
        if len(_TAGS) > _MOST_KEPT:
            _TAGS.clear()
        tags = _TAGS[template, blank] = tuple(scalar.tag for scalar in event.scalars)
    return tags


def _place_of(payload: bytes, event: EventRecord, index: int) -> int:
    """Of a value that is stored as a float32, or -1."""
    packed = _as_float32(event.scalars[index].value)
    at, wanted = payload.find(packed), bytes([packed[0] ^ 1]) + packed[1:]
    while at >= 0:
        moved = _with_bit_flipped(payload, at)
        values = [scalar.value for scalar in moved.scalars] if moved else []
        if len(values) == len(event.scalars) and _as_float32(values[index]) == wanted:
            break
        at = payload.find(packed, at + 1)
    return at


def _with_bit_flipped(payload: bytes, *places: int) -> EventRecord | None:
    changed = bytearray(payload)
    for at in places:
        changed[at] ^= 1
    return wire.parse_event(bytes(changed))


def _as_float32(value: float) -> bytes:
    with np.errstate(all="ignore"):
        return np.array(value, "<f4").tobytes()
