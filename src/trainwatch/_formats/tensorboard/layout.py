"""Works out from an event file's folder which run it belongs to, and what its tags mean."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from trainwatch._discovery import path_rules
from trainwatch._formats.dialects import EventDialect
from trainwatch._formats.io.folders import entries_of
from trainwatch._model.metrics import SPLIT_WORDS
from trainwatch._model.traits import Precedence, Traits

EVENTS = Traits(Precedence.FLOAT32, family="tensorboard")
FILE_MARK = "tfevents"
# A tag and a key may each hold slashes, which make folders.
_MOST_LEVELS = 5
_UNUSUAL = re.compile(r"[^-/\w.]")


class Branch(NamedTuple):
    """One key of an `add_scalars` call, which writes each key to a folder of its own."""

    writers_folder: str
    tag: str
    key: str


def branch_of(path: str, root: str, tag: str) -> Branch | None:
    """Returns the branch that a file is, if its folder is named after its tag.

    The same writer must also have a file in the folder above.
    """
    folder = above = os.path.dirname(path)
    writer = _writer_of(os.path.basename(path))
    for _ in range(_MOST_LEVELS):
        if len(above) <= len(root):
            break
        above = os.path.dirname(above)
        within = os.path.relpath(folder, above)
        # PyTorch's way, and tensorboardX's, which puts `_` for a space in the tag alone.
        for start in (tag.replace("/", "_") + "_", tag + os.sep):
            is_named_so = within.startswith(start) or _UNUSUAL.sub("_", within).startswith(start)
            if is_named_so and writer in (_writer_of(e.name) for e in entries_of(above)):
                return Branch(above, tag, within[len(start) :])
    return None


def _writer_of(file_name: str) -> str:
    """Returns the host and the process in a file's name, without the time and the count."""
    return re.sub(rf"(?<={FILE_MARK})[.\d]*|\.\d+$", "", file_name)


def process_of(path: str) -> str:
    """Returns the host and the process that wrote a file, or nothing if its name has no process."""
    found = re.search(rf"{FILE_MARK}\.\d+\.(.+\.\d+)\.\d+(\.v2)?$", os.path.basename(path))
    return found[1] if found else ""


def split_of(folder: str) -> str | None:
    """Returns the split that a folder is named after. Keras writes each to its own folder."""
    name = os.path.basename(folder)
    return name if name in SPLIT_WORDS else None


def run_folder(folder: str, root: str, dialect: EventDialect) -> str:
    """Returns the run's folder, which is above that of a split or of a launch."""
    # Only some trainers make a folder for each launch. Elsewhere each is a run of its own.
    launches = dialect.launch_folder
    is_part = launches.fullmatch(os.path.basename(folder)) if launches else split_of(folder)
    return path_rules.run_folder(path_rules.parent(folder, root) if is_part else folder, root)
