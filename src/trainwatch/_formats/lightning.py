"""Lightning's checkpoints."""

from __future__ import annotations

import re
from collections.abc import Collection

from trainwatch._discovery.stamps import stamp_of
from trainwatch._formats.saves import SaveLayout, entries_of
from trainwatch._model.run import Checkpoint

_FILE = re.compile(r"epoch=(\d{1,9})-step=(\d{1,15}).*\.ckpt")


def _measure(folder: str, frameworks: Collection[str]) -> list[Checkpoint]:
    return [
        Checkpoint(
            entry.path,
            step=int(found[2]) - 1,  # Its name counts steps from one, and its logs from zero.
            epoch=float(found[1]),
            exists=True,
            bytes=stamp.size,
            modified=stamp.modified,
            resumable=None,
            resume_flag="--ckpt_path",
        )
        for entry in entries_of(folder)
        if (found := _FILE.fullmatch(entry.name)) and (stamp := stamp_of(entry.path))
    ]


SAVES = SaveLayout(re.compile("checkpoints"), _measure)
