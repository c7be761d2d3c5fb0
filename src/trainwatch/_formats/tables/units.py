"""Values written with units. A column keeps the unit of its first value."""

from __future__ import annotations

from collections import defaultdict

from trainwatch._formats.tables.columns import UNIT
from trainwatch._formats.tables.table import Dropped, Table, join
from trainwatch._model.curves import Cells

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0}
_SECONDS |= {"m": 60.0, "min": 60.0, "h": 3600.0, "hr": 3600.0}
_BYTES = {"kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
_BYTES |= {"KiB": 2.0**10, "MiB": 2.0**20, "GiB": 2.0**30, "TiB": 2.0**40}
_OTHERS = ("%", "dB", "W", "°C", "°", "x", "fps", "Hz", "px", "mm", "nats", "bits", "TFLOPS")


def is_known(unit: str) -> bool:
    """Other letters after digits are more often a name, such as `7b`."""
    return unit in _SECONDS or unit in _BYTES or unit in _OTHERS or "/" in unit.strip("/")


def _factor(unit: str, wanted: str) -> float | None:
    for sizes in (_SECONDS, _BYTES, {wanted: 1.0}):
        if unit in sizes and wanted in sizes:
            return sizes[unit] / sizes[wanted]
    return None


def in_first_units(table: Table, first_units: dict[str, str]) -> Table:
    """With plain names. It adds to `first_units`, which outlives the table."""
    written = [name for name in table.columns if UNIT in name]
    if not written:
        return table
    for name in sorted(written, key=lambda name: int(table.columns[name].rows[0])):
        first_units.setdefault(*name.split(UNIT, 1))
    parts, dropped = defaultdict[str, list[Cells]](list), []
    for full_name, cells in table.columns.items():
        name, _, unit = full_name.partition(UNIT)
        if (factor := _factor(unit, first_units[name]) if unit else 1.0) is None:
            reason = f"{name} has values in {unit} after values in {first_units[name]}"
            dropped.append(Dropped(reason, len(cells.rows), name))
        else:
            parts[name].append(Cells(cells.rows, cells.values * factor))
    columns = {name: join(found) for name, found in parts.items()}
    return table._replace(columns=columns, dropped=(*table.dropped, *dropped))
