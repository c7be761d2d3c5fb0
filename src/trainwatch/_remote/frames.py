"""The stream's frames: a JSON object, and the bytes that go with it. It is only ever data."""

from __future__ import annotations

import json
import struct
from typing import IO, Any

VERSION = 4
# What the far side prints first. A login may print anything before it.
GREETING = b"trainwatch-stream "
MAX_HEADER, MAX_BODY = 16 * 1024 * 1024, 64 * 1024 * 1024
BEAT_SECONDS = 5.0
_LENGTHS = struct.Struct("<II")


class StreamError(Exception):
    """The other side does not keep to the format."""


def write_frame(stream: IO[bytes], header: dict[str, Any], body: bytes = b"") -> None:
    text = json.dumps(header, separators=(",", ":"), default=str).encode()
    stream.write(_LENGTHS.pack(len(text), len(body)) + text + body)


def read_frame(stream: IO[bytes]) -> tuple[dict[str, Any], bytes]:
    """Raises EOFError once the link has gone."""
    header_size, body_size = _LENGTHS.unpack(_exactly(stream, _LENGTHS.size))
    if header_size > MAX_HEADER or body_size > MAX_BODY:
        raise StreamError("a frame is past the limit")
    try:
        header = json.loads(_exactly(stream, header_size))
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise StreamError("a frame is no JSON object")
    return header, _exactly(stream, body_size)


def _exactly(stream: IO[bytes], count: int) -> bytes:
    if len(data := stream.read(count)) < count:
        raise EOFError
    return data
