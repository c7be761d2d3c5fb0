"""Orbax, which Flax and other JAX libraries save with, names a checkpoint's folder by its step."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from trainwatch._discovery.path_rules import Store
from trainwatch._formats.checkpoints.contents import Role, SavedFile
from trainwatch._formats.checkpoints.layouts import (
    CheckpointLayout,
    TrainerRecord,
    ending,
)
from trainwatch._formats.frameworks.framework import Framework

_METADATA = "_CHECKPOINT_METADATA"
_SUCCESS = "commit_success.txt"


def _read_commit(
    path: str, files: Sequence[SavedFile], frameworks: Collection[str]
) -> TrainerRecord:
    """Orbax gives a folder its name only when all is written, unless it marks that by a file."""
    marks = [file.modified for file in files if file.name in (_METADATA, _SUCCESS)]
    # A file system that cannot rename has the mark in each item's folder too, and there first.
    is_marking = any(file.name.endswith(f"/{_SUCCESS}") for file in files)
    is_finished = not is_marking or any(file.name == _SUCCESS for file in files)
    return TrainerRecord(is_finished, modified=max(marks, default=None))


# `metrics/metrics` is given no role. It holds scores that no log may have, so its checkpoint stays.
_CHECKPOINT = CheckpointLayout(
    ending(r"/(checkpoint_)?\d+"),
    is_folder=True,
    read_record=_read_commit,
    last_file=_SUCCESS,
    marks=(_METADATA, "default/_METADATA"),
    roles=(
        (re.compile(r"[^/]+/(ocdbt\.process_\d+/)?d/[0-9a-f]+|[^/]+/[^/]+/[\d.]+"), Role.PACKED),
        (
            re.compile(
                rf"(.*/)?({_METADATA}|{_SUCCESS}|_METADATA|_sharding|_strings\.json|manifest\.ocdbt"
                r"|array_metadatas/process_\d+|\.zarray|metadata)"
            ),
            Role.COMPANION,
        ),
    ),
)


def _store_in(names: Collection[str]) -> Store | None:
    """The scores that it keeps in each checkpoint are no run."""
    return Store((), has_runs_beneath=False) if _METADATA in names else None


FRAMEWORK = Framework(checkpoints=(_CHECKPOINT,), stores=(_store_in,))
