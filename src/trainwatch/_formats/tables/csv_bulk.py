"""The fast way through CSV rows of plain numbers and blanks: let orjson parse them."""

from __future__ import annotations

import numpy as np
import orjson

from trainwatch._formats.tables.columns import RUN_KEYS, TEXT_KEYS
from trainwatch._formats.tables.csv_rows import Header
from trainwatch._formats.tables.table import Table
from trainwatch._model.curves import Cells

_NUMERIC = b"0123456789.,-+eE\n"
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
    flat = b"," + block.replace(b"\n", b",")
    if sparse := b",," in flat:
        flat = flat.replace(b",,", b",null,").replace(b",,", b",null,")
    try:
        grid = np.array(orjson.loads(b"[" + flat[1:-1] + b"]"), np.float64).reshape(-1, width)
    except orjson.JSONDecodeError:
        return None
    grid = grid[np.count_nonzero(grid == grid, axis=1) > 1] if sparse else grid
    columns = {}
    for name, values in zip(header.names, grid.T, strict=True):
        rows = np.flatnonzero(values == values)
        if name and len(rows):
            columns[name] = Cells(rows, values[rows])
    return Table(len(grid), columns)
