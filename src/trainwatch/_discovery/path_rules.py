"""What a path's name says: which folders to skip, and which run a file belongs to."""

from __future__ import annotations

import os
import re

from trainwatch._formats.console.reader import LOG_NAME
from trainwatch._formats.tensorboard.reader import SIDES

CHECKPOINT = re.compile(r"(tmp-)?checkpoint-(\d{1,15})")
_LAUNCH_FOLDER = re.compile(r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d.*")
_LOG_FOLDERS = ("logs", "log", "runs", "tensorboard", "tb", "tb_logs", "tf_logs", "vis_data")
_SKIPPED_FOLDERS = ("node_modules", "site-packages", "dist-packages", "__pycache__", "wandb")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_NEVER_LOGS = frozenset(
    [
        "safetensors",
        "bin",
        "pt",
        "pth",
        "ckpt",
        "gguf",
        "ggml",
        "onnx",
        "h5",
        "keras",
        "msgpack",
        "pb",
        "pkl",
        "pickle",
        "npy",
        "npz",
        "distcp",
        "model",
        "index",
        "engine",
        "tflite",
        "arrow",
        "parquet",
        "tfrecord",
        "db",
        "sqlite",
        "lock",
        "tmp",
        "part",
        "png",
        "jpg",
        "jpeg",
        "gif",
        "webp",
        "svg",
        "bmp",
        "tif",
        "tiff",
        "pdf",
        "wav",
        "mp3",
        "flac",
        "ogg",
        "mp4",
        "avi",
        "zip",
        "tar",
        "gz",
        "tgz",
        "bz2",
        "xz",
        "zst",
        "whl",
        "so",
        "o",
        "a",
        "py",
        "pyc",
        "pyi",
        "ipynb",
        "sh",
        "sbatch",
        "c",
        "h",
        "cc",
        "cpp",
        "cu",
        "rs",
        "go",
        "js",
        "ts",
        "css",
        "html",
        "xml",
        "md",
        "rst",
        "tex",
        "toml",
        "yaml",
        "yml",
        "cfg",
        "ini",
        "jinja",
        "patch",
        "diff",
        "wandb",
    ]
)
_NOT_LOG_NAMES = re.compile(
    r"(.*_results|.*config|tokenizer|vocab|special_tokens_map|added_tokens|args|.*\.index)\.json"
    r"|(merges|vocab|requirements)\.txt|.*\.data-\d+-of-\d+|.*~"
)
_LIKELY_LOG = re.compile(r"tfevents|trainer_|trainwatch|metrics|history|results|summary|scalars")


def is_skipped_folder(name: str) -> bool:
    return name.startswith(".") or name in _SKIPPED_FOLDERS


def is_environment(names: set[str]) -> bool:
    return not names.isdisjoint(_ENVIRONMENT_MARKS)


def may_be_log(name: str) -> bool:
    """Weights, media and code are ruled out by name, and never opened."""
    if "tfevents" in name:
        return not name.startswith(".")
    suffix = name.rpartition(".")[2].lower() if "." in name else ""
    return not (name.startswith(".") or suffix in _NEVER_LOGS or _NOT_LOG_NAMES.fullmatch(name))


def is_likely_log(name: str) -> bool:
    return bool(_LIKELY_LOG.search(name) or LOG_NAME.search(name.removesuffix(".txt")))


def is_checkpoint(folder: str) -> bool:
    return CHECKPOINT.fullmatch(os.path.basename(folder)) is not None


def state_home(path: str) -> str:
    folder = os.path.dirname(path)
    return os.path.dirname(folder) if is_checkpoint(folder) else folder


def home_of(path: str, root: str, events: bool, by_trainer: bool) -> str:
    """The folder of the run that wrote this file. It is never above `root`."""
    folder = os.path.dirname(path)

    def climb(wanted: bool) -> str:
        return os.path.dirname(folder) if wanted and len(folder) > len(root) else folder

    if events:
        folder = climb(os.path.basename(folder) in SIDES and not by_trainer)
        # Trainer makes one of these at each launch. Elsewhere each is a run of its own.
        folder = climb(
            by_trainer and _LAUNCH_FOLDER.fullmatch(os.path.basename(folder)) is not None
        )
    folder = climb(os.path.basename(folder) in _LOG_FOLDERS)
    return climb(os.path.basename(folder) in _LOG_FOLDERS[:2] and folder != os.path.dirname(path))
