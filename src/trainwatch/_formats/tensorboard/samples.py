"""Goes back to an event file for one image, text or histogram."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from trainwatch._formats.io.content import MAX_RECORD, open_content
from trainwatch._formats.samples.items import CHANGED, text_of
from trainwatch._formats.tensorboard import tensors, wire
from trainwatch._model.curves import UnreadableError
from trainwatch._model.samples import Picture, SampleItem


def fetch(path: str, offset: int, tag: str) -> Sequence[SampleItem]:
    with open_content(path) as content:
        length = wire.payload_length(content.read(offset, wire.HEADER), 0) or 0
        payload = wire.payload_of(content.read(offset, min(length, MAX_RECORD) + wire.FRAMING))
    values = wire.messages().Event.FromString(payload or b"").summary.value
    value = next((value for value in values if wire.tag_of(value) == tag), None)
    if value is None:
        raise UnreadableError(CHANGED)
    if images := tensors.images_in(value):
        return [Picture(tag, partial(bytes, data)) for data in images]
    if texts := value.tensor.strings:
        name = tag.removesuffix("/text_summary")
        return [text_of(name, text.decode(errors="replace")) for text in texts]
    return [tensors.histogram_in(value)]
