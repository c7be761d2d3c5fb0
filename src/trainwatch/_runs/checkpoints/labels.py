"""This module tells which fold, seed or trial a file is of, where several runs share a folder.

history_fold1.csv       model_fold1.keras, or just model_1.keras
train.log/fold=2        resnet_fold2_best.pth
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from trainwatch._formats.checkpoints.layouts import CheckpointEntry
from trainwatch._formats.checkpoints.names import CheckpointName
from trainwatch._model.log import Log

_LABEL = re.compile(r"(?i)(?<![a-z])(fold|seed|trial|split)[-_=]?(\d{1,9})(?![\d.]\d|\d)")


class Label(NamedTuple):
    word: str
    number: int


def label_of(logs: Sequence[Log]) -> Label | None:
    """Returns the first label in the name of a run's logs."""
    names = (log.run_id or os.path.splitext(log.file_name)[0] for log in logs)
    return next((label for name in names for label in _labels_in(name)), None)


def own_entries(
    entries: Iterable[CheckpointEntry], own: Label, peers: Collection[Label]
) -> tuple[list[CheckpointEntry], list[CheckpointEntry]]:
    """Returns the entries that have this run's label, and those that have none.

    `peers` has the labels of all the runs in the folder.
    """
    entries, numbers = list(entries), {peer.number for peer in peers if peer.word == own.word}
    bare = {entry.name.number for entry in entries if entry.name.number is not None}
    # `model_1` to `model_5` beside five folds are no epochs.
    are_labels = len(numbers) > 1 and bare <= numbers
    found = {entry.path: _number_in(entry, own.word, are_labels) for entry in entries}
    first = min((number for number in found.values() if number is not None), default=None)
    # A loop may print `Fold 1` while it saves `fold0`.
    is_behind = own.word == "fold" and first == 0 and min(numbers) == 1
    ours = [entry for entry in entries if found[entry.path] == own.number - is_behind]
    return list(map(_as_ours, ours)), [entry for entry in entries if found[entry.path] is None]


def _labels_in(name: str) -> Iterator[Label]:
    return (Label(word.lower(), int(number)) for word, number in _LABEL.findall(name))


def _number_in(entry: CheckpointEntry, word: str, are_labels: bool) -> int | None:
    named = (one.number for one in _labels_in(os.path.basename(entry.path)) if one.word == word)
    return next(named, entry.name.number if are_labels else None)


def _as_ours(entry: CheckpointEntry) -> CheckpointEntry:
    """Keeps a label from being taken for a count, or for the name of some other model."""
    name = entry.name
    if name.number is not None and not any(_labels_in(name.template)):
        name = CheckpointName(os.path.basename(entry.path), name.series, label=name.label)
    return entry._replace(name=name._replace(is_vague=False))
