"""This module reads the images, tables and histograms in W&B's and trackio's records."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from trainwatch._formats.io import jsontext
from trainwatch._formats.samples.items import CHANGED, picture_in, read_within, table_samples
from trainwatch._formats.samples.text_fields import is_text_sample, with_context
from trainwatch._model.curves import UnreadableError
from trainwatch._model.samples import Histogram, SampleItem, SampleKind

_TYPE = "_type"
_KINDS: dict[str, SampleKind] = {
    **dict.fromkeys(("image-file", "images/separated", "trackio.image"), "image"),
    **dict.fromkeys(("table-file", "incremental-table-file", "table"), "text"),
    **dict.fromkeys(("trackio.table", "trackio.markdown"), "text"),
    **dict.fromkeys(("histogram", "trackio.histogram"), "histogram"),
}
_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def leaves(name: str, value: object, depth: int = 0) -> Iterator[tuple[str, object]]:
    """Flattens nested dicts into names joined by slashes. A media object counts as one leaf."""
    if depth > jsontext.MAX_DEPTH:
        raise jsontext.too_deep()
    if isinstance(value, dict) and _TYPE not in value:
        for key, item in value.items():
            yield from leaves(f"{name}/{key}" if name else key, item, depth + 1)
    else:
        yield name, value


def as_number(value: object) -> float | None:
    """Returns a value as a float, or None. NaN and the infinities may be logged as strings."""
    if isinstance(value, str):
        return _NOT_FINITE.get(value)
    is_number = isinstance(value, float) or (type(value) is int and abs(value) < 2**1000)
    return float(value) if is_number else None  # type: ignore[arg-type]


def kind_of(name: str, value: object) -> SampleKind | None:
    """Returns the kind of sample that a value is, if it is one."""
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(first, dict) and _TYPE in first:
        return _KINDS.get(str(first[_TYPE]))
    return "text" if is_text_sample(name, value) else None


def items_of(record: Mapping[str, object], name: str, folder: str) -> Sequence[SampleItem]:
    """Loads the samples under a name in a record. The files that it names are in `folder`."""
    flat: dict[str, Any] = dict(leaves("", record))
    if kind_of(name, value := flat.get(name)) is None:
        raise UnreadableError(CHANGED)
    values: list[Any] = value if isinstance(value, list) else [value]
    if not (isinstance(values[0], dict) and _TYPE in values[0]):
        return with_context(flat, name)
    return [item for one in values for item in _items_in(one, folder)]


def _items_in(value: Mapping[str, Any], folder: str) -> Sequence[SampleItem]:
    kind = _KINDS.get(value[_TYPE])
    path = value.get("path") or value.get("file_path")
    if kind == "histogram":
        counts = np.array(value["values"], float)
        if packed := value.get("packedBins"):
            return [Histogram(packed["min"] + packed["size"] * np.arange(len(counts) + 1), counts)]
        return [Histogram(np.array(value["bins"], float), counts)]
    if kind == "image":
        captions = chain(value.get("captions") or (), repeat(value.get("caption")))
        named = zip(value.get("filenames") or [path], captions, strict=False)
        return [picture_in(folder, name, caption) for name, caption in named]
    if "_value" in value:
        rows = value["_value"]
        return table_samples(rows if isinstance(rows, list) else [{"": rows}])
    try:
        table = jsontext.loads(read_within(folder, path)) if path else value
    except UnreadableError as error:
        raise UnreadableError(f"names {path}, which {error}") from None
    return table_samples([dict(zip(table["columns"], row, strict=False)) for row in table["data"]])
