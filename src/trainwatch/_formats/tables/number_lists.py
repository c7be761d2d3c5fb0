"""Numbers between commas to an array, with no Python object kept for each."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator

import numpy as np
import orjson

from trainwatch._model.series import Floats

_NOT_FINITE = {b"NaN": math.nan, b"Infinity": math.inf}


def floats_in(text: bytearray) -> Floats | None:
    """Of a JSON list as Python writes it, which is spoiled. None unless it holds only numbers."""
    not_finite = [found for word in _NOT_FINITE for found in _take_out(word, text)]
    if any(text.find(mark, 1) >= 0 for mark in b'"[{tfn'):
        return None
    try:
        parsed = orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    values = np.empty(len(parsed))
    struct.pack_into(f"{len(parsed)}d", values.data, 0, *parsed)  # twice as fast as numpy's ways
    for index, value in not_finite:
        values[index] = value
    return values


def _take_out(word: bytes, text: bytearray) -> Iterator[tuple[int, float]]:
    """Puts a 0 in its place, with spaces that keep it apart from whatever it may be glued to."""
    index = counted = 0
    while (start := text.find(word[0], counted)) >= 0 and text.startswith(word, start):
        value, end = _NOT_FINITE[word], start + len(word)
        if math.isinf(value) and text[start - 1] == ord("-"):
            value, start = -value, start - 1
        index += int(np.count_nonzero(np.frombuffer(text, np.uint8)[counted:start] == ord(",")))
        text[start:end], counted = b" 0".ljust(end - start), end
        yield index, value
