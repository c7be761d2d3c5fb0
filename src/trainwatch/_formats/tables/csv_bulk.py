"""The fast way through CSV rows of plain numbers and blanks: let orjson parse them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from trainwatch._formats.tables.columns import RUN_KEYS, TEXT_KEYS
from trainwatch._formats.tables.csv_rows import Header
from trainwatch._formats.tables.number_lists import floats_in
from trainwatch._formats.tables.table import Table
from trainwatch._model.curves import Cells

_NUMERIC = b"0123456789.,-+eE\n"
_AS_SPACES = bytes.maketrans(b",\n", b"  ")
_NEVER_NUMBERS = TEXT_KEYS.union(RUN_KEYS)


def numeric_table(header: Header, block: bytes) -> Table | None:
    """None unless every row is full, and holds nothing else."""
    if header.delimiter != "," or block.translate(None, _NUMERIC):
        return None
    if not _NEVER_NUMBERS.isdisjoint(header.names):
        return None
    width = len(header.names)
    marks = block.translate(None, _NUMERIC.translate(None, b",\n"))
    if marks != (b"," * (width - 1) + b"\n") * (len(marks) // width):
        return None
    height = len(marks) // width
    flat = block.replace(b"\n", b",")
    if b",," in flat or flat.startswith(b","):
        return _sparse_table(header.names, block, height)
    if (values := floats_in(bytearray(b"[" + flat[:-1] + b"]"))) is None:
        return None
    rows, columns = np.arange(height), zip(header.names, values.reshape(-1, width).T, strict=True)
    return Table(height, {name: Cells(rows, column) for name, column in columns if name})


def _sparse_table(names: Sequence[str], block: bytes, height: int) -> Table | None:
    """Only the cells that hold something are parsed."""
    text = bytearray(b" " + block.translate(_AS_SPACES))
    raw = np.frombuffer(text, np.uint8)
    is_gap = raw == ord(" ")
    starts, ends = np.flatnonzero(is_gap[1:] != is_gap[:-1]).reshape(-1, 2).T
    raw[ends[:-1] + 1], raw[0], raw[-1] = ord(","), ord("["), ord("]")
    if (values := floats_in(text)) is None:
        return None
    # A cell's number is that of the separators before it.
    rows, columns = np.divmod(ends - (ends - starts).cumsum(), len(names))
    is_row = np.bincount(rows, minlength=height) > 1
    kept = np.flatnonzero(is_row[rows])
    kept = kept[columns[kept].astype(np.uint16).argsort(kind="stable")]
    rows, values = (is_row.cumsum() - 1)[rows[kept]], values[kept]
    bounds = pairwise(columns[kept].searchsorted(np.arange(len(names) + 1)).tolist())
    found = {
        name: Cells(rows[low:high], values[low:high])
        for name, (low, high) in zip(names, bounds, strict=True)
        if name and high > low
    }
    return Table(int(is_row.sum()), found)
