"""One step's samples, to a frame and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from trainwatch._formats.io.failures import READ_ERRORS, problem_of
from trainwatch._model.curves import UnreadableError
from trainwatch._model.samples import Histogram, Picture, SampleItem, TextSample
from trainwatch._remote.frames import MAX_BODY, MAX_HEADER
from trainwatch._remote.shapes import checked

_TOO_MUCH = "is left out: a step's images are sent only up to 64 MiB"
# JSON may take six bytes for a character.
_MOST_CHARACTERS = MAX_HEADER // 8


def packed(items: Sequence[SampleItem]) -> tuple[list[dict[str, Any]], bytes]:
    told, body, characters = list[dict[str, Any]](), bytearray(), 0
    for item in items:
        if isinstance(item, Picture):
            told.append({"origin": item.origin, "caption": item.caption})
            try:
                if len(data := item.read()) + len(body) > MAX_BODY:
                    raise UnreadableError(_TOO_MUCH)
                told[-1]["bytes"] = len(body), len(body) + len(data)
                body += data
            except READ_ERRORS as error:
                told[-1]["error"] = problem_of("", error).cause
        elif isinstance(item, Histogram):
            told.append({"edges": item.edges.tolist(), "counts": item.counts.tolist()})
        elif (characters := characters + sum(len(t) for _, t in item.fields)) < _MOST_CHARACTERS:
            told.append({"fields": item.fields})
    return told, bytes(body)


def unpacked(told: Sequence[Mapping[str, Any]], body: bytes) -> list[SampleItem]:
    return [_item(one, body) for one in told]


def _item(told: Mapping[str, Any], body: bytes) -> SampleItem:
    if "fields" in told:
        return TextSample(checked(told["fields"], tuple[tuple[str, str], ...]))
    if "edges" in told:
        return Histogram(np.array(told["edges"], float), np.array(told["counts"], float))
    return Picture(str(told["origin"]), partial(_image, told, body), str(told["caption"]))


def _image(told: Mapping[str, Any], body: bytes) -> bytes:
    if "error" in told:
        raise UnreadableError(str(told["error"]))
    return body[slice(*told["bytes"])]
