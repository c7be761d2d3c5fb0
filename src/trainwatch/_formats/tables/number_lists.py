"""Reads lists of numbers that a script has written to a text file.

Each list is a metric. It has its name before it, or else the file is named after it:

    history.txt       {'loss': [0.9, 0.8, 0.7], 'val_loss': [1.0, 0.9, 0.9]}
    curves.txt        Train losses: [0.9, 0.8, 0.7]
    train_loss.txt    [0.9, 0.8, 0.7], or one number on each line, perhaps after its step
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import Any

import numpy as np

from trainwatch._formats.dialects import NUMBER
from trainwatch._formats.fields import WRAPPED
from trainwatch._formats.io.content import Content, decode
from trainwatch._formats.io.reader import SAMPLE, IncompleteError, NotALogError, Sample
from trainwatch._formats.tables.json_history import JsonHistoryReader
from trainwatch._formats.tables.json_shapes import is_measured
from trainwatch._model import metrics
from trainwatch._model.log import Log

_NAMED_LIST = re.compile(r"""[\s{,]*['"]?([^\W\d][\w /.-]{0,60}?)['"]? ?[:=]\s*\[([^\[\]]*)\]?""")
_JSON = re.compile(r'\s*\{\s*"')
_NUMBER = re.compile(NUMBER)
_CELL = re.compile(r"[^\s,'\"]+")
# With fewer, the numbers may as well be those of folds or classes.
_LEAST_UNNAMED = 6
# A column of steps rises in this share of its rows, and falls only at a resume.
_MOSTLY = 0.75
# In standard errors.
_BEYOND_CHANCE = 3
# A file with one of these in its name has a value for each class or example, or a sensor's axis.
_NOT_OVER_TIME = metrics.word_set(
    "class classes sample samples example image images cv x y z sorted top worst"
)


class NumberListsReader(JsonHistoryReader):
    """Reads a file that holds nothing but such lists."""

    format = "number_lists"
    label = "lists of numbers"

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        text = sample.head.decode(errors="replace")
        if _JSON.match(text):  # `JsonHistoryReader` has found that it is no history.
            return False
        if sample.content.size > SAMPLE:
            text = text[: max(text.rfind(","), text.rfind("\n"))]
        lists = _lists_in(text, str(sample.path))
        if sample.named or not lists:
            return bool(lists)
        if not _NOT_OVER_TIME.isdisjoint(metrics.words_of(sample.path.stem)):
            return False
        if "history" in metrics.words_of(sample.path.stem):
            return True
        is_of_training = (metrics.names_a_split(n) and not metrics.is_test(n) for n in lists)
        return any(is_of_training) or any(map(_is_in_order_of_time, lists.values()))

    def read(self, content: Content) -> Sequence[Log]:
        text = decode(content.text.whole().rstrip(b"\0"))
        if not text.strip() or text.count("[") > text.count("]"):
            raise IncompleteError("is empty, or ends in the middle of a list")
        if not (lists := _lists_in(text, self.path)):
            raise NotALogError("holds more than lists of numbers")
        return self.logs_in(lists, content)


def _is_in_order_of_time(points: list[Any]) -> bool:
    """Whether values have a trend, or are like their neighbours. Those of examples are neither."""
    values = np.array(points)
    if values.ndim > 1 or not np.isfinite(values).all():
        return True
    if len(values) < _LEAST_UNNAMED:
        return False
    if (values[1:] < values[:-1]).all():  # A steep first fall would pass for noise.
        return True
    third = len(values) // 3
    with np.errstate(all="ignore"):
        noise = np.diff(values).std() / np.sqrt(2)
        trend = abs(values[:third].mean() - values[-third:].mean())
        return bool(trend > _BEYOND_CHANCE * noise * np.sqrt(2 / third) or 2 * noise < values.std())


def _lists_in(text: str, path: str) -> dict[str, Any]:
    """Returns each metric's values, or nothing if the text has anything else or no result."""
    if not _NAMED_LIST.match(text):
        return _unnamed_list(text, PurePath(path).stem)
    text, lists, end = WRAPPED.sub(r"\1", text), dict[str, list[float]](), 0
    while found := _NAMED_LIST.match(text, end):
        name, values = found[1].strip().replace(" ", "_"), _numbers(found[2])
        if values is None or name in lists:
            return {}
        lists[name], end = values, found.end()
    has_curve = any(is_measured(name) and len(values) > 1 for name, values in lists.items())
    is_whole = not re.search(r"\d", text[end:])
    return lists if has_curve and is_whole and not _is_one_growing_list(lists) else {}


def _is_one_growing_list(lists: dict[str, list[float]]) -> bool:
    """Whether each list goes on from the one before, as in a console that prints its history."""
    pairs = list(pairwise(lists.values()))
    return bool(pairs) and all(len(new) > len(old) and new[: len(old)] == old for old, new in pairs)


def _unnamed_list(text: str, stem: str) -> dict[str, Any]:
    """Returns a bare list under the words of its file's name that say what it measures."""
    words = metrics.words_of(stem)
    results = [word for word in words if is_measured(word) or word == "rewards"]
    if len(results) != 1:
        return {}
    text = WRAPPED.sub(r"\1", text).strip()
    lines = [text[1:].removesuffix("]")] if text.startswith("[") else text.splitlines()
    rows = [_numbers(line) for line in lines if line.strip()]
    points = [] if None in rows else _points([row for row in rows if row])
    name = "_".join(word for word in words if word in results or word in metrics.SPLIT_WORDS)
    return {name: points} if len(points) >= _LEAST_UNNAMED else {}


def _points(rows: list[list[float]]) -> list[Any]:
    """Returns the values, or pairs of a step and a value. Any wider table needs a header."""
    if len(rows) == 1 or all(len(row) == 1 for row in rows):
        return [value for row in rows for value in row]
    rows = rows[:-1] if len(rows[-1]) == 1 else rows  # The last line may be half written.
    if not all(len(row) == 2 and row[0].is_integer() for row in rows):
        return []
    rises = sum(later[0] > earlier[0] for earlier, later in pairwise(rows))
    return rows if rises > _MOSTLY * len(rows) else []


def _numbers(text: str) -> list[float] | None:
    """Returns the numbers between commas or spaces, or None if anything else stands there."""
    cells = _CELL.findall(text)
    return list(map(float, cells)) if all(map(_NUMBER.fullmatch, cells)) else None
