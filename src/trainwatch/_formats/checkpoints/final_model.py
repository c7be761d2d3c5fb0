"""This module finds the model that a script saves in its output folder once training is over.

That is what `save_pretrained` writes, there or in a subfolder. It records no step, and may hold the
last weights or the best. An agent's script saves archives, under any names.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from trainwatch._discovery.stamps import stamp_of
from trainwatch._formats.checkpoints import words
from trainwatch._formats.io.folders import entries_of

_FINAL = frozenset(("final", "merged"))
_OF_A_MODEL = _FINAL | {"best", "model", "weights", "adapter", "lora", "finetuned", "trained"}
_NO_MODEL = words.DATA | {"video", "videos", "code", "src", "source", "logs", "submission"}
_FEW_ENTRIES = 200


class SavedModel(NamedTuple):
    """A subfolder with a model, or the first file of one that lies in the output folder itself."""

    path: str
    modified: float
    # Whether its place shows that training is over. A callback may save `best_model` at any time.
    is_final: bool = False
    # Only beside an agent's run is it likely to be a model.
    is_archive: bool = False


def among(entries: Sequence[os.DirEntry[str]]) -> list[SavedModel]:
    """Returns the models among an output folder's entries."""
    own = _times_of_weights(entries)
    found = [SavedModel(min(own), max(own.values()), is_final=True)] if own else []
    for entry in _named_like_a_model(entries):
        if inner := _times_of_weights(entries_of(entry.path, _FEW_ENTRIES)):
            is_final = not _FINAL.isdisjoint(words.words_in(entry.name))
            found.append(SavedModel(entry.path, max(inner.values()), is_final))
    return found


def archives_among(paths: Iterable[str]) -> list[SavedModel]:
    """Returns the archives whose names do not say that they hold anything but a model."""
    zipped = (path for path in paths if path.endswith(".zip"))
    named = (one for one in zipped if _NO_MODEL.isdisjoint(words.words_in(os.path.basename(one))))
    stamps = ((path, stamp_of(path)) for path in named)
    return [SavedModel(path, stamp.modified, is_archive=True) for path, stamp in stamps if stamp]


def _named_like_a_model(entries: Iterable[os.DirEntry[str]]) -> Iterator[os.DirEntry[str]]:
    for entry in entries:
        own = set(words.words_in(entry.name))
        is_named = not own.isdisjoint(_OF_A_MODEL) and own.isdisjoint(words.STARTING_POINT)
        if is_named and "base" not in own and os.path.isdir(entry.path):
            yield entry


def _times_of_weights(entries: Iterable[os.DirEntry[str]]) -> dict[str, float]:
    stamps = {entry.path: stamp_of(entry.path) for entry in entries if _is_weights(entry)}
    return {path: stamp.modified for path, stamp in stamps.items() if stamp and stamp.size}


def _is_weights(entry: os.DirEntry[str]) -> bool:
    """A callback may save `best.pt` at any time, so only the names of an exported model count."""
    is_named = entry.name.startswith(("model.", "model-", "pytorch_model", "adapter_model"))
    is_its_format = entry.name.endswith((".safetensors", ".bin"))
    return (is_named and is_its_format) or entry.name == "saved_model.pb"
