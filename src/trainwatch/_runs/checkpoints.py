"""What is on disk of a run's checkpoints. Weights are measured, never opened."""

from __future__ import annotations

import math
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from trainwatch._discovery.path_rules import CHECKPOINT
from trainwatch._discovery.stamps import Stamp, stamp_of
from trainwatch._formats.huggingface.trainer_state import FILE_NAME as STATE
from trainwatch._formats.huggingface.trainer_state import last_loss
from trainwatch._formats.io.content import open_content
from trainwatch._model.run import Checkpoint
from trainwatch._model.series import Series
from trainwatch._runs.ownership.in_folder import same_loss
from trainwatch._runs.sources import READ_ERRORS

_OPTIMIZER = re.compile(r"optimizer|global_step\d+$")
_UNFINISHED = "checkpoint-is-incomplete.txt"
_NAMED_SAVE = re.compile(r"epoch=(\d{1,9})-step=(\d{1,15}).*\.ckpt")
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")
_MOST_FILES = 5000


def file_name(recorded: str) -> str:
    """The last part of a path from any machine, Windows too."""
    return re.split(r"[/\\]", recorded.rstrip("/\\"))[-1]


def disk_of(folder: str) -> tuple[int | None, int | None]:
    """Its device, and the bytes free there."""
    try:
        return os.stat(folder).st_dev, shutil.disk_usage(folder).free
    except OSError:
        return None, None


class CheckpointIndex:
    """The checkpoints in one run's folder."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._measured: dict[str, tuple[object, Checkpoint]] = {}
        self._others: list[Checkpoint] = []

    def look(self, has_state: bool) -> None:
        measured, others = {}, list[Checkpoint]()
        for entry in _entries(self._home):
            if found := CHECKPOINT.fullmatch(entry.name):
                stamps = stamp_of(entry.path), stamp_of(os.path.join(entry.path, STATE))
                held = self._measured.get(entry.path)
                if held and held[0] == stamps and held[1].complete:
                    measured[entry.path] = held
                elif stamps[0]:
                    saved = _measure(entry.path, int(found[2]), stamps[0], stamps[1], has_state)
                    complete = saved.complete and not found[1]
                    measured[entry.path] = stamps, saved._replace(complete=complete)
            elif entry.name == "checkpoints":
                others += _lightning_saves(entry.path)
        self._measured, self._others = measured, others

    def saved(self, step: int | None, loss: Series | None, since: float) -> list[Checkpoint]:
        """`since` is when the run last wrote: a save from before then, yet ahead, is not its."""
        found = sorted((saved for _, saved in self._measured.values()), key=lambda c: c.step)

        def ahead(saved: Checkpoint) -> bool:
            return step is not None and saved.step > step and (saved.modified or 0) < since

        if any(map(ahead, found)):
            found = [c._replace(stale=ahead(c) or _is_foreign(c, loss)) for c in found]
        return found + self._others

    def locate(self, listed: Sequence[Checkpoint]) -> list[Checkpoint]:
        """Recorded paths may be another machine's, so each is looked for here by its name."""
        located = []
        for checkpoint in listed:
            here = os.path.join(self._home, file_name(checkpoint.path))
            stamp = stamp_of(here) if file_name(checkpoint.path) else None
            if stamp is None and os.path.isabs(checkpoint.path):
                here, stamp = checkpoint.path, stamp_of(checkpoint.path)
            if stamp:
                checkpoint = checkpoint._replace(path=here, exists=True, bytes=stamp.size)
            located.append(checkpoint)
        return located


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry, _ in zip(entries, range(4 * _MOST_FILES), strict=False)]
    except OSError:
        return []


def _sizes(entries: list[os.DirEntry[str]], depth: int = 0) -> Iterator[int]:
    for entry in entries[:_MOST_FILES]:
        try:
            if not entry.is_dir(follow_symlinks=False):
                yield entry.stat().st_size
            elif depth < 2:
                yield from _sizes(_entries(entry.path), depth + 1)
        except OSError:
            continue  # rotated away just now


def _measure(
    path: str, step: int, folder: Stamp, state: Stamp | None, has_state: bool
) -> Checkpoint:
    entries = _entries(path)
    names = [entry.name for entry in entries]
    # Trainer writes the state last. Other trainers write none.
    written = bool(state and state.size) if has_state else any(n.endswith(_WEIGHTS) for n in names)
    complete = written and _UNFINISHED not in names
    return Checkpoint(
        path,
        step,
        exists=True,
        bytes=sum(_sizes(entries)),
        modified=(state or folder).modified,
        complete=complete,
        resumable=complete and any(map(_OPTIMIZER.match, names)),
    )


def _lightning_saves(folder: str) -> Iterator[Checkpoint]:
    for entry in _entries(folder):
        if (found := _NAMED_SAVE.fullmatch(entry.name)) and (stamp := stamp_of(entry.path)):
            # Its name counts steps from one, and its logs from zero.
            step, epoch = int(found[2]) - 1, float(found[1])
            yield Checkpoint(entry.path, step, epoch, True, stamp.size, stamp.modified)


def _is_foreign(saved: Checkpoint, loss: Series | None) -> bool:
    try:
        with open_content(Path(saved.path, STATE)) as content:
            point = last_loss(content)
    except READ_ERRORS:
        return False
    if point is None or loss is None or not math.isfinite(point.value):
        return False
    ours = loss.at(point.step)
    return ours is None or not same_loss(ours, point.value)
