"""TensorBoard's record framing and protobuf messages, one record at a time."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from trainwatch._formats.io.content import extend_checksum

HEADER = 12
FRAMING = HEADER + 4
MASK_DELTA = 0xA282EAD8
_SESSION_START = 1
EXPERIMENT_TAG = "_hparams_/experiment"
_FLOAT32, _STRING, _BFLOAT16, _HALF = 1, 7, 14, 19
# By TensorFlow's number for each type.
_STRUCT_CODES = {_FLOAT32: "<f", 2: "<d", _HALF: "<e", _BFLOAT16: "<H", 10: "<?"}
_STRUCT_CODES |= {6: "<b", 5: "<h", 3: "<i", 9: "<q", 4: "<B", 17: "<H", 22: "<I", 23: "<Q"}
# The fields of a tensor that may hold its value: as bytes, and as a varint.
_BYTES_FIELDS, _VARINT_FIELDS = (4, 5, 6, 8), (7, 10, 11, 13, 16, 17)

ByteRange = tuple[int, int]


class Scalar(NamedTuple):
    tag: str
    value: float
    # Where a float32 lies in the payload, if that is how the value is stored.
    float_at: int | None


@dataclass
class EventRecord:
    wall_time: float = 0.0
    wall_time_at: int | None = None
    step: int = 0
    step_span: ByteRange = (0, 0)
    scalars: list[Scalar] = field(default_factory=list)
    texts: dict[str, bytes] = field(default_factory=dict)
    # A new session: what was written for this step and later ones is void.
    purges: bool = False


def masked_checksum(data: bytes) -> int:
    crc = extend_checksum(0, data)
    return ((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF


def payload_length(data: bytes, offset: int) -> int | None:
    """None if there is no sound header at this offset."""
    if offset + HEADER > len(data):
        return None
    length, checksum = struct.unpack_from("<QI", data, offset)
    return length if masked_checksum(data[offset : offset + 8]) == checksum else None


def parse_record(record: bytes) -> EventRecord | None:
    """None if it is damaged."""
    payload = record[HEADER:-4]
    if masked_checksum(payload) != int.from_bytes(record[-4:], "little"):
        return None
    try:
        return parse_event(payload)
    except (IndexError, ValueError, struct.error):
        return None


def parse_event(data: bytes) -> EventRecord:
    event = EventRecord()
    for number, span in _fields(data, (0, len(data))):
        if number == 1:
            (event.wall_time,) = struct.unpack("<d", data[span[0] : span[1]])
            event.wall_time_at = span[0]
        elif number == 2:
            event.step, event.step_span = _signed(_varint(data, span[0])[0]), span
        elif number == 5:
            for inner, value in _fields(data, span):
                if inner == 1:
                    _add_value(event, data, dict(_fields(data, value)))
        elif number == 7 and (status := dict(_fields(data, span)).get(1)):
            event.purges = _varint(data, status[0])[0] == _SESSION_START
    return event


def _add_value(event: EventRecord, data: bytes, value: dict[int, ByteRange]) -> None:
    tag = data[slice(*value.get(1, (0, 0)))].decode(errors="replace")
    if 2 in value:
        (simple,) = struct.unpack("<f", data[slice(*value[2])])
        event.scalars.append(Scalar(tag, simple, value[2][0]))
    elif tag == EXPERIMENT_TAG and 9 in value:
        event.texts[tag] = data[slice(*value[9])]
    elif 8 in value and not tag.startswith("_hparams_"):
        _add_tensor(event, tag, data, dict(_fields(data, value[8])))


def _add_tensor(event: EventRecord, tag: str, data: bytes, tensor: dict[int, ByteRange]) -> None:
    dtype = _varint(data, tensor[1][0])[0] if 1 in tensor else 0
    number = next((number for number in _BYTES_FIELDS + _VARINT_FIELDS if number in tensor), None)
    if number is None:
        return
    start, end = tensor[number]
    raw = data[start:end]
    if dtype == _STRING:
        event.texts[tag] = raw
    if (code := _STRUCT_CODES.get(dtype)) is None:
        return
    if number in _VARINT_FIELDS:
        integer, after = _varint(data, start)
        raw = integer.to_bytes(8, "little")[: struct.calcsize(code)] if after == end else b""
    if len(raw) == struct.calcsize(code):
        code, raw = ("<f", b"\0\0" + raw) if dtype == _BFLOAT16 else (code, raw)
        in_place = start if dtype == _FLOAT32 and number in _BYTES_FIELDS else None
        event.scalars.append(Scalar(tag, float(struct.unpack(code, raw)[0]), in_place))


def _fields(data: bytes, span: ByteRange) -> Iterator[tuple[int, ByteRange]]:
    position, end = span
    while position < end:
        key, start = _varint(data, position)
        if key & 7 == 0:
            position = _varint(data, start)[1]
        elif key & 7 == 2:
            length, start = _varint(data, start)
            position = start + length
        elif key & 7 in (1, 5):
            position = start + (8 if key & 7 == 1 else 4)
        else:
            raise ValueError("unknown wire type")
        if position > end:
            raise ValueError("field runs past its message")
        yield key >> 3, (start, position)


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & (2**64 - 1), position
    raise ValueError("varint is too long")


def _signed(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value
