"""Parses TensorBoard's event records one at a time, and decodes the values in them.

A record is an 8-byte length, that length's checksum, the payload, and the payload's checksum. The
payload is a protobuf `Event`, whose values hold numbers, images, text or histograms.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass, field
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from trainwatch._formats.io.content import extend_checksum
from trainwatch._formats.io.messages import message_classes
from trainwatch._model.samples import Histogram, SampleKind
from trainwatch._model.series import Floats

HEADER = 12
FRAMING = HEADER + 4
MASK_DELTA = 0xA282EAD8
_SESSION_START = 1
EXPERIMENT_TAG = "_hparams_/experiment"
SESSION_TAG = "_hparams_/session_start_info"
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
    # What the HParams plugin keeps in its content.
    "HParams": "session=3:Session",
    "Session": "settings=1:Setting*",
    "Setting": "name=1:bytes value=2:Plain",
    "Plain": "number=2:double text=3:bytes flag=4:bool",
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
    elif tag in (EXPERIMENT_TAG, SESSION_TAG):
        event.texts[tag] = value.metadata.plugin.content
    elif tag.startswith("_hparams_"):
        return
    elif kind := sample_kind(value):
        event.samples[tag] = kind
        if kind == "text":
            event.texts[tag] = value.tensor.strings[-1]
    elif len(numbers := numbers_in(value.tensor)) == 1:
        event.scalars.append(Scalar(tag, float(numbers[0])))


def settings_of_session(content: bytes) -> dict[str, object]:
    """Returns the settings that `add_hparams` or Keras's `hp.hparams` has logged."""
    try:
        settings = messages().HParams.FromString(content).session.settings
    except messages().DecodeError:
        return {}
    found = ((one.name.decode(errors="replace"), one.value) for one in settings)
    return {name: _plain(value) for name, value in sorted(found, key=itemgetter(0))}


def _plain(value: Any) -> object:
    if value.HasField("number"):  # The format has no whole numbers.
        return int(value.number) if value.number.is_integer() else value.number
    if value.HasField("text"):
        return value.text.decode(errors="replace")
    return value.flag if value.HasField("flag") else None


_BFLOAT16, _HALF = 14, 19
# This maps TensorFlow's number for each type to NumPy's code for it.
_TYPES = {1: "<f4", 2: "<f8", _HALF: "<f2", _BFLOAT16: "<u2", 10: "?"}
_TYPES |= {6: "i1", 5: "<i2", 3: "<i4", 9: "<i8", 4: "u1", 17: "<u2", 22: "<u4", 23: "<u8"}
_LISTS = ("floats", "doubles", "ints", "longs", "bools", "unsigned", "unsigned_longs")
_IMAGE_MARKS = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8")
# A histogram's tensor has a row for each bucket: its left edge, its right edge and its count.
_BUCKET_FIELDS = 3


def numbers_in(tensor: Any) -> Floats:
    """Returns a tensor's numbers as a flat array, which is empty if it holds none."""
    if (code := _TYPES.get(tensor.dtype)) is None:
        return np.empty(0)
    raw = tensor.content or np.array(tensor.halves, np.int64).astype("<u2").tobytes()
    if not raw:
        return np.array(next(filter(None, (getattr(tensor, n) for n in _LISTS)), ()), np.float64)
    if len(raw) % np.dtype(code).itemsize:
        return np.empty(0)
    values = np.frombuffer(raw, code)
    if tensor.dtype == _BFLOAT16:
        values = (values.astype("<u4") << 16).view("<f4")
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return values.astype(np.float64)


def sample_kind(value: Any) -> SampleKind | None:
    """Returns the kind of sample that a value holds, if any.

    The content decides, since some writers name a tag's plugin only in its first record.
    """
    plugin, tensor = value.metadata.plugin.name, value.tensor
    if value.HasField("image") or images_in(value):
        return "image"
    if tensor.strings:
        return "text" if plugin in (b"", b"text") else None
    shape = [dimension.size for dimension in tensor.shape.dim]
    has_buckets = plugin in (b"", b"histograms") and shape[1:] == [_BUCKET_FIELDS]
    return "histogram" if value.histo.bucket or has_buckets else None


def images_in(value: Any) -> list[bytes]:
    if encoded := value.image.encoded:
        return [encoded]
    return [data for data in value.tensor.strings if data.startswith(_IMAGE_MARKS)]


def histogram_in(value: Any) -> Histogram:
    if (histogram := value.histo).bucket:
        # The outermost buckets reach to infinity.
        edges = np.append(histogram.min, histogram.bucket_limit).clip(histogram.min, histogram.max)
        return Histogram(edges, np.array(histogram.bucket))
    left, right, counts = numbers_in(value.tensor).reshape(-1, _BUCKET_FIELDS).T
    return Histogram(np.append(left[:1], right), counts)
