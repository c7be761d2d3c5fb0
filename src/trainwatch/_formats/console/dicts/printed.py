"""Logs that are printed as Python dicts. They are matched, never evaluated."""

from __future__ import annotations

import re

from trainwatch._formats.console.dicts.step_finder import PrintedValues
from trainwatch._formats.dialects import ConsoleDialect
from trainwatch._formats.tables.values import number
from trainwatch._model import metrics

_DICT = re.compile(r"\{'[^{}]*\}")
_ITEM = re.compile(r"'([^']+)': (?:np\.float\d+\(|tensor\()?'?([^,'})]+)")


def find_dicts(line: str, dialect: ConsoleDialect) -> list[PrintedValues]:
    records = []
    for text in _DICT.findall(line):
        items = ((name, number(value)) for name, value in _ITEM.findall(text))
        record = {name: value for name, value in items if value is not None}
        if dialect.printed(record) or _is_placed_result(record):
            records.append(record)
    return records


def _is_placed_result(record: PrintedValues) -> bool:
    placed = not record.keys().isdisjoint(("epoch", "step"))
    return placed and any(metrics.kind(name) <= metrics.Kind.TASK for name in record)
