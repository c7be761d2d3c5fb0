"""Judges paths by their names: which may be logs, which to skip, and which run they are of."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

OUTPUT_NAME = re.compile(
    r"(?i)\.(log|out|err|txt|o\d+|e\d+|stdout|stderr)(\.\d+)?$|^(slurm|log|std|workerlog)"
)
NOT_LOGS = re.compile(r"(.*config|args)\.json|requirements\.txt|.*\.data-\d+-of-\d+|.*~")
_LIKELY_LOG = re.compile(r"metrics|history|results|summary|scalars")
_LOG_FOLDERS = (
    "logs",
    "log",
    "runs",
    "tensorboard",
    "tb",
    "tb_logs",
    "tf_logs",
    "vis_data",
    "summaries",
)
_SKIPPED_FOLDERS = ("node_modules", "site-packages", "dist-packages", "__pycache__")
_HIDDEN_STORES = (".wandb",)
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_OTHER_SUFFIXES = """
safetensors bin pt pth ckpt gguf ggml onnx h5 keras msgpack pb pkl pickle npy npz distcp model
torch ubj cbm th t7
index engine tflite arrow parquet tfrecord lock tmp part png jpg jpeg gif webp svg bmp
tif tiff pdf wav mp3 flac ogg mp4 avi zip tar gz tgz bz2 xz zst whl so o a py pyc pyi sh
sbatch c h cc cpp cu rs go js ts css html xml md rst tex toml yaml yml cfg ini jinja patch diff
hpp cuh cxx java kt scala cs swift lua jl rb php jsx tsx vue sql proto cmake bat ps1
"""
_NOTHING = re.compile("(?!)")
_NEVER_LOGS = frozenset(_OTHER_SUFFIXES.split())


class Store(NamedTuple):
    """A folder that is a tracker's or a framework's own. Nothing else in it is a log."""

    files: Collection[str]
    has_runs_beneath: bool
    # The names of links to its runs. In a copy they are folders, which repeat those runs.
    links: Collection[str] = ()


class FileRules(NamedTuple):
    """What the formats say about file names. The registry of formats fills it in."""

    logs: tuple[re.Pattern[str], ...]
    not_logs: tuple[re.Pattern[str], ...]
    # Folders of weights, each with the one file in it that is worth reading.
    saves: tuple[tuple[re.Pattern[str], str], ...]
    # Each is given the names in a folder.
    stores: tuple[Callable[[Collection[str]], Store | None], ...] = ()
    # The paths of folders that their source lists by itself. Each is found as the file `.` in it.
    whole_folders: tuple[re.Pattern[str], ...] = ()
    # The files of scores that a script may add to such a folder of weights, and their folders.
    scores_in_saves: re.Pattern[str] = _NOTHING
    folders_in_saves: re.Pattern[str] = _NOTHING

    def may_be_log(self, name: str) -> bool:
        """Whether a file is worth opening. Weights, media and code are ruled out by name."""
        if name.startswith("."):
            return False
        if self._is_surely_log(name):
            return True
        suffix = name.rpartition(".")[2].lower() if "." in name else ""
        return suffix not in _NEVER_LOGS and not any(n.fullmatch(name) for n in self.not_logs)

    def is_likely_log(self, name: str) -> bool:
        named_so = _LIKELY_LOG.search(name) or OUTPUT_NAME.search(name.removesuffix(".txt"))
        return bool(named_so) or self._is_surely_log(name)

    def only_log_in(self, folder_name: str) -> str | None:
        """Returns the one file worth reading in a folder that is named like a checkpoint."""
        return next((file for names, file in self.saves if names.fullmatch(folder_name)), None)

    def _is_surely_log(self, name: str) -> bool:
        return any(names.search(name) for names in self.logs)


def is_skipped_folder(name: str) -> bool:
    # lm-eval's folder for the model `./out` is `.__out`, and is hidden only by accident.
    is_hidden = name.startswith(".") and not name.startswith((".__", "..__"))
    return (is_hidden and name not in _HIDDEN_STORES) or name in _SKIPPED_FOLDERS


def is_environment(names: set[str]) -> bool:
    """Whether a folder with these entries is a virtual environment or a cache."""
    return not names.isdisjoint(_ENVIRONMENT_MARKS)


def is_within(path: str, folder: str) -> bool:
    """Whether a path is this folder or lies beneath it. Links are not resolved."""
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


def parent(folder: str, root: str) -> str:
    """Returns a folder's parent, but never goes above `root`."""
    return os.path.dirname(folder) if len(folder) > len(root) else folder


def run_folder(folder: str, root: str) -> str:
    """Returns the folder of the run that keeps a log here: `exp` for `exp/logs/tensorboard`."""
    if os.path.basename(folder) not in _LOG_FOLDERS:
        return folder
    above = parent(folder, root)
    return parent(above, root) if os.path.basename(above) in _LOG_FOLDERS[:2] else above
