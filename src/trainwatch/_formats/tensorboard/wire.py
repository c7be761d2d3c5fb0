"""This module parses TensorBoard's event records, one at a time.

A record is an 8-byte length, that length's checksum, the payload, and the payload's checksum. The
payload is a protobuf `Event`.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from trainwatch._formats.io.content import extend_checksum
from trainwatch._formats.io.messages import message_classes
from trainwatch._formats.tensorboard import tensors
from trainwatch._model.samples import SampleKind

HEADER = 12
FRAMING = HEADER + 4
MASK_DELTA = 0xA282EAD8
_SESSION_START = 1
EXPERIMENT_TAG = "_hparams_/experiment"
_SCHEMA = {
    "Event": "wall_time=1:double step=2:int64 summary=5:Summary session_log=7:SessionLog",
    "SessionLog": "status=1:int32",
    "Summary": "value=1:Value*",
    "Value": "tag=1:bytes simple_value=2:float image=4:Image histo=5:Histogram tensor=8:Tensor "
    "metadata=9:Metadata",
    "Image": "encoded=4:bytes",
    "Histogram": "min=1:double max=2:double bucket_limit=6:double* bucket=7:double*",
    "Metadata": "plugin=1:Plugin",
    "Plugin": "name=1:bytes content=2:bytes",
    "Tensor": "dtype=1:int32 shape=2:Shape content=4:bytes floats=5:float* doubles=6:double* "
    "ints=7:int32* strings=8:bytes* longs=10:int64* bools=11:bool* halves=13:int32* "
    "unsigned=16:uint32* unsigned_longs=17:uint64*",
    "Shape": "dim=2:Dimension*",
    "Dimension": "size=1:int64",
}


class Scalar(NamedTuple):
    tag: str
    value: float


@dataclass
class EventRecord:
    """What we use of one event."""

    wall_time: float = 0.0
    step: int = 0
    scalars: list[Scalar] = field(default_factory=list)
    texts: dict[str, bytes] = field(default_factory=dict)
    samples: dict[str, SampleKind] = field(default_factory=dict)
    # Whether a new session starts, which voids what was written for this step and later ones.
    purges: bool = False


@cache
def messages() -> Any:
    return message_classes(_SCHEMA)


def masked_checksum(data: bytes) -> int:
    """Returns the CRC-32C of some bytes, rotated and offset as TensorFlow stores it."""
    crc = extend_checksum(0, data)
    return ((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF


def payload_length(data: bytes, offset: int) -> int | None:
    """Returns the length in the header at an offset, or None if no valid header is there."""
    if offset + HEADER > len(data):
        return None
    length, checksum = struct.unpack_from("<QI", data, offset)
    return length if masked_checksum(data[offset : offset + 8]) == checksum else None


def payload_of(record: bytes) -> bytes | None:
    """Returns a record's payload, or None if its checksum is wrong."""
    payload = record[HEADER:-4]
    return payload if masked_checksum(payload) == int.from_bytes(record[-4:], "little") else None


def parse_record(record: bytes) -> EventRecord | None:
    """Parses a whole record, or returns None if it is damaged."""
    payload = payload_of(record)
    return None if payload is None else parse_event(payload)


def parse_event(payload: bytes) -> EventRecord | None:
    try:
        message = messages().Event.FromString(payload)
    except messages().DecodeError:
        return None
    event = EventRecord(message.wall_time, message.step)
    event.purges = message.session_log.status == _SESSION_START
    for value in message.summary.value:
        _add_value(event, tag_of(value), value)
    return event


def tag_of(value: Any) -> str:
    return str(value.tag.decode(errors="replace"))


def _add_value(event: EventRecord, tag: str, value: Any) -> None:
    if value.HasField("simple_value"):
        event.scalars.append(Scalar(tag, value.simple_value))
    elif tag == EXPERIMENT_TAG:
        event.texts[tag] = value.metadata.plugin.content
    elif tag.startswith("_hparams_"):
        return
    elif kind := tensors.sample_kind(value):
        event.samples[tag] = kind
        if kind == "text":
            event.texts[tag] = value.tensor.strings[-1]
    elif len(numbers := tensors.numbers_in(value.tensor)) == 1:
        event.scalars.append(Scalar(tag, float(numbers[0])))
