"""Notices a file of scores that no reader understood. It may name another best checkpoint."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator

from trainwatch._discovery.path_rules import is_skipped_folder
from trainwatch._discovery.stamps import stamp_of
from trainwatch._formats.io.content import open_content
from trainwatch._formats.io.failures import READ_ERRORS
from trainwatch._formats.io.folders import entries_of
from trainwatch._model import metrics
from trainwatch._model.run import ObservedRun

_DEEPEST = 3
_SAMPLE_BYTES = 4096
_TRACKERS_FOLDERS = ("wandb", "mlruns", "mlartifacts")
_MAY_HOLD_SCORES = re.compile(
    r"(?i)(?!.*(pred|sample|output|generat|conf|args)).*"
    r"\.(log|out|txt|[ct]sv|jsonl?|xlsx|np[yz]|pkl|parquet)"
)
_STEP = re.compile(rb'(?i)(?:epoch|step|checkpoint|ckpt)\W{0,3}_?\d|"\d+"\s*:')
_SCORE_WORDS = frozenset(("results", "scores", "metrics", "history", "evals", "evaluations"))


def unread_scores(run: ObservedRun, taken: Collection[str]) -> str | None:
    """The first such file that was written during the run, as a path from the run's folder.

    `taken` has the paths of the logs that were read, and of the folders of all runs.
    """
    folder = str(run.path.parent if run.path.is_file() else run.path)
    began = min(saved.modified or 0.0 for saved in run.usable_checkpoints)
    saves = {path for saved in run.checkpoints for path in saved.paths}
    for path in _files_beneath(folder, taken, saves, _DEEPEST):
        name = os.path.relpath(path, folder)
        stamp = stamp_of(path) if _is_called_so(name) else None
        if stamp and stamp.size and stamp.modified >= began and _may_compare_saves(path, name):
            return name
    return None


def _files_beneath(
    folder: str, taken: Collection[str], saves: Collection[str], depth: int
) -> Iterator[str]:
    for entry in entries_of(folder):
        if entry.path in taken or entry.path in saves:
            continue
        if _MAY_HOLD_SCORES.fullmatch(entry.name):
            yield entry.path
        elif depth and entry.is_dir(follow_symlinks=False) and not _is_passed_over(entry.name):
            yield from _files_beneath(entry.path, taken, saves, depth - 1)


def _is_passed_over(folder_name: str) -> bool:
    return is_skipped_folder(folder_name) or folder_name in _TRACKERS_FOLDERS


def _is_called_so(name: str) -> bool:
    has_word = not _SCORE_WORDS.isdisjoint(metrics.words_of(name))
    return has_word or metrics.is_evaluation(name) or metrics.direction(name) is not None


def _may_compare_saves(path: str, name: str) -> bool:
    """A test, or one flat JSON object, has only final results unless it names several steps."""
    is_test = "test" in metrics.words_of(name)
    if re.search(r"\d", name) or not (is_test or name.endswith(".json")):
        return True
    try:
        with open_content(path) as content:
            start = content.text_head(_SAMPLE_BYTES)
    except READ_ERRORS:
        return True
    is_nested = b"[" in start or start.count(b"{") > 1
    return len(_STEP.findall(start)) > 2 or (is_nested and not is_test)
