"""Defines the stream between two machines: its frames, and how runs and samples go in them.

A frame is two lengths, a JSON object, and a body of bytes. It is only ever data, and each field of
a run is checked against its declared type. The object's `is` gives the kind of frame:

    run       the fields of one run that have changed
    points    new points of one run, which are in the body
    whole     the end of an update, with whatever belongs to no run
    samples   a request for one step's samples, or the answer to it
    page      a request for a page of a job's output, or the answer to it
    beat      a sign of life; the local side's also says what it wants to be sent
"""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping, Sequence
from functools import partial
from typing import IO, Any, get_type_hints

import msgspec
import numpy as np

from trainwatch._formats.io.failures import READ_ERRORS, problem_of
from trainwatch._model.curves import UnreadableError
from trainwatch._model.run import ObservedRun
from trainwatch._model.samples import Histogram, Picture, SampleItem, TextSample

VERSION = 8
# What the remote side prints first. A login may print anything before it.
GREETING = b"trainwatch-stream "
MAX_HEADER = 16 * 1024 * 1024
MAX_BODY = 64 * 1024 * 1024
BEAT_SECONDS = 5.0
_LENGTHS = struct.Struct("<II")
# The rules are applied on the local side, and points and samples go their own way.
_SENT = (
    "name status step max_steps epoch timing sources summary config plan resumes launches "
    "late_metrics max_epochs own_criterion is_criterion_sure unplaced_models "
    "checkpoints recorded_best device crash process_gone pids tail problems tracking title "
    "processes job aliases unmerged_log status_reason corrections inferences trial"
)
FIELD_TYPES: Mapping[str, Any] = {
    **{name: kind for name, kind in get_type_hints(ObservedRun).items() if name in _SENT.split()},
    "config": dict[str, Any],
    "path": str,
    # Only their labels. A page is sent when it is asked for.
    "outputs": tuple[str, ...],
}
# A track's name, its kind and its steps go as `samples:KIND:NAME`.
SAMPLES = "samples:"
POINT_BYTES = 16
_TOO_MUCH = "is left out: a step's images are sent only up to 64 MiB"
# JSON may take six bytes for a character.
_MOST_CHARACTERS = MAX_HEADER // 8


class StreamError(Exception):
    """The other side does not keep to the format."""


def write_frame(stream: IO[bytes], header: dict[str, Any], body: bytes = b"") -> None:
    text = json.dumps(header, separators=(",", ":"), default=str).encode()
    stream.write(_LENGTHS.pack(len(text), len(body)) + text + body)


def read_frame(stream: IO[bytes]) -> tuple[dict[str, Any], bytes]:
    """Returns the next header and body. Raises EOFError once the link has gone."""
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


def plain(value: object) -> Any:
    """Converts a value to the types that JSON has."""
    return msgspec.to_builtins(value, enc_hook=str)


def checked(value: object, kind: Any) -> Any:
    """Converts a plain value back to this type. Raises ValueError if it does not fit."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def fields_of(run: ObservedRun) -> dict[str, object]:
    """Returns the fields of a run that are sent, with the steps of each track of samples."""
    tracks = {f"{SAMPLES}{track.kind}:{track.name}": tuple(track.steps()) for track in run.samples}
    fields = {name: getattr(run, name) for name in FIELD_TYPES}
    return fields | tracks | {"outputs": tuple(output.label for output in run.outputs)}


def packed(items: Sequence[SampleItem]) -> tuple[list[dict[str, Any]], bytes]:
    """Returns a description of each sample, and a body that holds the images among them."""
    entries: list[dict[str, Any]] = []
    body = bytearray()
    characters = 0
    for item in items:
        if isinstance(item, Picture):
            entry: dict[str, Any] = {"origin": item.origin, "caption": item.caption}
            try:
                if len(data := item.read()) + len(body) > MAX_BODY:
                    raise UnreadableError(_TOO_MUCH)
                entry["bytes"] = len(body), len(body) + len(data)
                body += data
            except READ_ERRORS as error:
                entry["error"] = problem_of("", error).cause
            entries.append(entry)
        elif isinstance(item, Histogram):
            entries.append({"edges": item.edges.tolist(), "counts": item.counts.tolist()})
        else:
            characters += sum(len(text) for _, text in item.fields)
            if characters < _MOST_CHARACTERS:
                entries.append({"fields": item.fields})
    return entries, bytes(body)


def unpacked(entries: Sequence[Mapping[str, Any]], body: bytes) -> list[SampleItem]:
    """Reverses `packed`. An image that could not be sent raises when it is read."""
    return [_item(one, body) for one in entries]


def _item(entry: Mapping[str, Any], body: bytes) -> SampleItem:
    if "fields" in entry:
        return TextSample(checked(entry["fields"], tuple[tuple[str, str], ...]))
    if "edges" in entry:
        return Histogram(np.array(entry["edges"], float), np.array(entry["counts"], float))
    return Picture(str(entry["origin"]), partial(_image, entry, body), str(entry["caption"]))


def _image(entry: Mapping[str, Any], body: bytes) -> bytes:
    if "error" in entry:
        raise UnreadableError(str(entry["error"]))
    return body[slice(*entry["bytes"])]
