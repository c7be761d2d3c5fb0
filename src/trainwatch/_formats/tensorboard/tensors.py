"""This module decodes one value of an event, which holds numbers, images, text or a histogram."""

from __future__ import annotations

from typing import Any

import numpy as np

from trainwatch._model.samples import Histogram, SampleKind
from trainwatch._model.series import Floats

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
