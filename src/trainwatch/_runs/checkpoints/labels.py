"""This module tells which fold, seed or trial a file is of, where several runs share a folder.

history_fold1.csv       model_fold1.keras, or just model_1.keras
train.log/fold=2        resnet_fold2_best.pth
history.csv/model=cnn   best_cnn.pth
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from trainwatch._formats.checkpoints import words
from trainwatch._formats.checkpoints.layouts import CheckpointEntry
from trainwatch._formats.checkpoints.names import CheckpointName
from trainwatch._model.log import Log
from trainwatch._runs.matching.validation_logs import job_words

_LABEL = re.compile(r"(?i)(?<![a-z])(fold|seed|trial|split)[-_=]?(\d{1,9})(?![\d.]\d|\d)")


class Label(NamedTuple):
    word: str
    number: int


def label_of(logs: Sequence[Log]) -> Label | None:
    """Returns the first label in the name of a run's logs."""
    names = (log.run_id or os.path.splitext(log.file_name)[0] for log in logs)
    return next((label for name in names for label in _labels_in(name)), None)


def is_labelled(folder: str, labels: Collection[Label]) -> bool:
    """Whether a folder is called just after one of these labels, as `fold_2` is."""
    name = os.path.basename(folder)
    return _LABEL.fullmatch(name) is not None and next(_labels_in(name)) in labels


def name_of(logs: Sequence[Log]) -> frozenset[str]:
    """Returns the words of a name such as `model=cnn`, which one of a file's runs may have."""
    # The dot keeps the name's own last part from being taken for a suffix.
    own = job_words((logs[0].run_id or "").rpartition("=")[2] + ".")
    return own if any(map(str.isalpha, own)) else frozenset()


def entries_named(
    entries: Iterable[CheckpointEntry], own: frozenset[str], peers: Collection[frozenset[str]]
) -> list[CheckpointEntry]:
    """Returns the entries that have a run's name, and not the fuller name of one of its peers."""
    fuller = [other for other in peers if own < other]
    return [e for e in entries if is_named_after(e, [own]) and not is_named_after(e, fuller)]


def is_named_after(entry: CheckpointEntry, names: Iterable[frozenset[str]]) -> bool:
    return any(name and name <= job_words(os.path.basename(entry.path)) for name in names)


def own_entries(
    entries: Iterable[CheckpointEntry], own: Label, peers: Collection[Label], shares_a_log: bool
) -> list[CheckpointEntry]:
    """Returns the entries that have this run's label, or else those that have none.

    `peers` has the labels of all the runs in the folder. One of several runs in a log has no times
    or file name of its own, so only a label can tie a file to it.
    """
    entries = [entry for entry in entries if not _is_starting_point(entry)]
    numbers = {peer.number for peer in peers if peer.word == own.word}
    bare = {entry.name.number for entry in entries if entry.name.number is not None}
    # `model_1` to `model_5` beside five folds are no epochs.
    are_labels = len(numbers) > 1 and bare <= numbers
    found = {entry.path: _number_in(entry, own.word, are_labels) for entry in entries}
    saved = {number for number in found.values() if number is not None}
    wanted = own.number + (_offset(saved, numbers) if saved and own.word == "fold" else 0)
    ours = [entry for entry in entries if found[entry.path] == wanted]
    unlabelled = [] if shares_a_log else [entry for entry in entries if found[entry.path] is None]
    # `split_fold1.pt` beside `best_model.pt` is data.
    if all(one.name.is_vague for one in ours) and not all(one.name.is_vague for one in unlabelled):
        return unlabelled
    return list(map(_as_ours, ours)) or unlabelled


def _offset(saved: Collection[int], logged: Collection[int]) -> int:
    """A loop may print `Fold 1` while it saves `fold0`, or the other way round."""
    if (min(saved), min(logged)) == (0, 1):
        return -1
    return int((min(saved), min(logged)) == (1, 0))


def _is_starting_point(entry: CheckpointEntry) -> bool:
    return not words.STARTING_POINT.isdisjoint(words.words_in(entry.name.template))


def _labels_in(name: str) -> Iterator[Label]:
    return (Label(word.lower(), int(number)) for word, number in _LABEL.findall(name))


def _number_in(entry: CheckpointEntry, word: str, are_labels: bool) -> int | None:
    folder, name = os.path.split(entry.path)
    own_folder = _LABEL.fullmatch(os.path.basename(folder))
    labels = _labels_in(f"{name} {own_folder[0]}" if own_folder else name)
    named = (one.number for one in labels if one.word == word)
    return next(named, entry.name.number if are_labels else None)


def _as_ours(entry: CheckpointEntry) -> CheckpointEntry:
    """Keeps a label from being taken for a count, or for the name of some other model."""
    name = entry.name
    if name.number is not None and not any(_labels_in(name.template)):
        name = CheckpointName(os.path.basename(entry.path), name.series, label=name.label)
    return entry._replace(name=name._replace(is_vague=False))
