"""This module lists a checkpoint's files, says what each is for, and finds missing shards.

Files of weights are only measured, and never loaded. A text file that may be a booster is told by
its first few bytes.
"""

from __future__ import annotations

import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from trainwatch._discovery.stamps import stamp_of
from trainwatch._formats.checkpoints import words
from trainwatch._formats.checkpoints.names import INDEX_SUFFIX, WEIGHTS_SUFFIX
from trainwatch._formats.checkpoints.words import words_in
from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import open_content
from trainwatch._formats.io.failures import READ_ERRORS
from trainwatch._formats.io.folders import entries_of
from trainwatch._model.patterns import deferred

_MOST_FILES = 20_000
_DEEPEST = 4
_TENSORS = deferred(rf"\.({WEIGHTS_SUFFIX}|distcp|pkl)$|^saved_model\.pb$")
_INDEX = deferred(rf"\.({INDEX_SUFFIX})$")
_WEIGHTS_ONLY = (".safetensors", ".msgpack", ".bin", ".weights.h5", "tf_model.h5", ".pdparams")
# Trainer, Accelerate, DeepSpeed, diffusers, Megatron and verl write these beside their tensors.
_COMPANION = deferred(
    r"(.*_)?config(_sentence_transformers)?\.(json|yaml)|.*\.index\.json|.*\.(model|jinja|tiktoken|spm)"
    r"|(tokenizer|vocab|special_tokens_map|added_tokens|chat_template|modules|model_index|metadata"
    r"|train(er|ing)?_state|state|meta|(sft_)?args|configuration|normalizer|tekken)\.json"
    r"|(merges|vocab)\.txt|README\.md|latest|\.metadata"
    r"|(zero_to_fp32|(modeling|configuration|tokenization|(image_)?processing)_\w+)\.py|data\.pt"
)
_RESULTS = deferred(
    r"(?i)\.(png|jpe?g|gif|webp|svg|bmp|tiff?|pdf|wav|mp3|flac|ogg|mp4|webm|avi|txt|md|html|log"
    r"|jsonl?|csv|tsv|parquet|arrow|npy|ply|obj|ya?ml)$|tfevents"
)
# Those trainers name the folders inside a checkpoint with these words.
_FOLDER_WORDS = (
    words.MODEL
    | {*words.NETWORKS}
    | words.OPTIMIZER
    | words.TRAINER_STATE
    | words.SHARD
    | {"global", "step", "tokenizer", "huggingface", "default", "reference", "train"}
    | {"safety", "checker", "feature", "extractor", "pooling", "dense", "normalize"}
)
_SHARDS = (
    deferred(r"(?P<index>\d+)-of-(?P<count>\d+)"),
    deferred(r"world_size_(?P<count>\d+)_rank_(?P<index>\d+)"),
)


class Role(Enum):
    """What a file in a checkpoint is for."""

    WEIGHTS = auto()
    OPTIMIZER = auto()
    # All the tensors, in a trainer's own container. Such files differ in name and size each time.
    PACKED = auto()
    # Settings, tokenizers, random states and the like.
    COMPANION = auto()
    # Pictures, predictions and scores.
    RESULTS = auto()
    UNKNOWN = auto()


class SavedFile(NamedTuple):
    """One file of a checkpoint."""

    # Its path inside the checkpoint's folder, or its own name if the checkpoint is one file.
    name: str
    size: int
    modified: float


def files_of(path: str) -> tuple[SavedFile, ...] | None:
    """Lists the files beneath a folder, or returns None if the path is no folder."""
    if not os.path.isdir(path):
        return None
    return tuple(sorted(islice(_walk(path, ""), _MOST_FILES)))


def begins_with(path: str, start: bytes) -> bool:
    try:
        with open_content(path) as content:
            return content.read(0, len(start)) == start
    except READ_ERRORS:
        return False


def _walk(folder: str, prefix: str) -> Iterator[SavedFile]:
    for entry in entries_of(folder):
        name = sys.intern(prefix + entry.name)
        try:
            is_folder = entry.is_dir(follow_symlinks=False)
        except OSError:
            continue  # It was rotated away just now.
        if is_folder and prefix.count("/") < _DEEPEST and os.access(entry.path, os.R_OK):
            yield from _walk(entry.path, f"{name}/")
        else:
            # A link that leads nowhere counts as an empty file.
            stamp = stamp_of(entry.path)
            yield SavedFile(name, stamp.size if stamp else 0, stamp.modified if stamp else 0.0)


@lru_cache(maxsize=16384)
def role_of(name: str) -> Role:
    """Classifies a file inside a checkpoint's folder."""
    own = name.rpartition("/")[2]
    if _COMPANION.fullmatch(own):
        return Role.COMPANION
    if not _TENSORS.search(own):
        return Role.RESULTS if _RESULTS.search(own) else Role.UNKNOWN
    return Role.RESULTS if words.names_data(own.partition(".data-")[0]) else role_of_tensors(name)


@lru_cache(maxsize=16384)
def role_of_tensors(name: str) -> Role:
    """Classifies a file of tensors. It holds weights unless its name says otherwise."""
    own_words = set(words_in(name.rpartition("/")[2]))
    if is_index(name):
        return Role.COMPANION
    if "model" in own_words and own_words.isdisjoint(("optimizer", "scheduler")):
        return Role.WEIGHTS  # Megatron's `model_optim_rng.pt` holds everything.
    if holds_optimizer(name):
        return Role.OPTIMIZER
    if not own_words.isdisjoint(words.TRAINER_STATE) or own_words >= {"train", "state"}:
        return Role.COMPANION
    return Role.UNKNOWN if name.endswith(".pkl") else Role.WEIGHTS


@lru_cache(maxsize=16384)
def holds_optimizer(name: str) -> bool:
    # With a number, `opt` is the name of a language model.
    own_words = words_in(re.sub(r"(?i)opt[-_]?[\d.]+[mb](?![a-z])", "", name))
    return holds_tensors(name) and not words.OPTIMIZER.isdisjoint(own_words)


def is_index(name: str) -> bool:
    return _INDEX.search(name) is not None


def holds_tensors(name: str) -> bool:
    return _TENSORS.search(name) is not None


def holds_weights_only(name: str) -> bool:
    """Whether its format has no room for an optimizer."""
    return name.endswith(_WEIGHTS_ONLY)


@lru_cache(maxsize=16384)
def is_trainers_file(name: str) -> bool:
    """Whether trainers are known to write such a file inside a checkpoint's folder."""
    is_known = role_of(name) not in (Role.RESULTS, Role.UNKNOWN)
    return is_known and _FOLDER_WORDS.issuperset(words_in(name.rpartition("/")[0]))


def lacks_shards(names: Collection[str]) -> bool:
    """Whether a name such as `model-00001-of-00004` implies shards that are not there."""
    for pattern in _SHARDS:
        present = defaultdict[tuple[str, int], int](int)
        for name in names:
            if found := pattern.search(name):
                start, end = found.span("index")
                present[name[:start] + name[end:], int(found["count"])] += 1
        if any(found < count for (_, count), found in present.items()):
            return True
    return False


def contradicts_its_index(folder: str, files: Sequence[SavedFile]) -> bool:
    """Whether a shard index lists files, or bytes, that are not there."""
    for index in (file.name for file in files if file.name.endswith(".index.json")):
        try:
            with open_content(os.path.join(folder, index)) as content:
                listed = jsontext.parse_object(content.text.whole())
        except READ_ERRORS:
            return True
        if listed is None or not isinstance(shard_of := listed.get("weight_map", {}), dict):
            return True
        sizes = {file.name: file.size for file in files}
        shards = {os.path.join(os.path.dirname(index), str(name)) for name in shard_of.values()}
        if not shards.issubset(sizes):
            return True
        metadata = listed.get("metadata")
        total = metadata.get("total_size") if isinstance(metadata, dict) else None
        # The index of pickled shards may count tied weights twice.
        is_exact = isinstance(total, int) and ".safetensors" in index
        if is_exact and shards and sum(sizes[shard] for shard in shards) < (total or 0):
            return True
    return False
