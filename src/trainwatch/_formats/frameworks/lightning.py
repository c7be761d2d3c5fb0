"""Lightning gives each launch a folder `version_N`, and keeps the checkpoints that score best."""

from __future__ import annotations

import re

from trainwatch._formats.checkpoints.layouts import (
    CheckpointLayout,
    Rotation,
    ending,
)
from trainwatch._formats.frameworks.framework import Framework, printed

_CHECKPOINT = CheckpointLayout(
    ending(r"/(last(-v\d+)?|[^/]*(epoch|step)=\d[^/]*)\.ckpt"),
    "--ckpt_path {}",
    steps_ahead=1,
    first_epoch=0,
    has_unique_names=True,
    rotation=Rotation.BY_SCORE,
)


def _version_in(printed: str) -> str | None:
    """Its tqdm bar shows the launch as `v_num=3`, and its Rich bar as `v_num: 3.000`."""
    numbers = re.findall(r"\bv_num[=:] ?(\d{1,9})\b", printed)
    return f"version_{numbers[-1]}" if numbers else None


_LINES = (
    printed(r"(?P<finish>Trainer\.fit` stopped)", "`Trainer.fit` stopped: `max_epochs=4` reached."),
    # Its timer stops a job that is short of its plan, often so that it can be queued again.
    printed(
        r"Time limit reached\. Elapsed time is .*",
        "Time limit reached. Elapsed time is 3:55:00. Signaling Trainer to stop.",
    ),
    printed(
        r"(?P<early_stop>Signaling Trainer to stop)",
        "Monitored metric val_loss did not improve in the last 3 records. Best score: 0.5. "
        "Signaling Trainer to stop.",
    ),
)

FRAMEWORK = Framework(
    lines=_LINES,
    checkpoints=(_CHECKPOINT,),
    launch_folder=re.compile(r"version_\d+"),
    launch_in_console=_version_in,
)
