"""This module doubts a file such as `best.pt` if it has a rival.

Such a name has no number, so the file is placed by the log alone. That is sound only if it is the
run's one best file, and no other run in the folder could as well have saved it.
"""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from trainwatch._formats.checkpoints.names import DATE
from trainwatch._formats.checkpoints.words import words_in
from trainwatch._model import metrics
from trainwatch._model.checkpoint import Checkpoint, Ground, Reason
from trainwatch._model.log import Log
from trainwatch._runs.checkpoints.outer import SAVING_SECONDS


class RunEnds:
    """Knows when each of a folder's runs was last written. Most jobs in one folder take turns."""

    def __init__(self, runs: Iterable[Sequence[Log]]) -> None:
        trained = (logs for logs in runs if any(log.launch.has_trained for log in logs))
        # The runs of one file have no times of their own, and count as one.
        ends = sorted({(_end_of(logs), logs[0].provenance.path) for logs in trained})
        self._times, self._paths = [end for end, _ in ends], [path for _, path in ends]

    def before(self, logs: Sequence[Log]) -> float | None:
        """Returns the latest end of another run that came before this one's, or along with it."""
        own = {log.provenance.path for log in logs}
        earlier = range(bisect_right(self._times, _end_of(logs) + SAVING_SECONDS))
        return next(
            (self._times[at] for at in reversed(earlier) if self._paths[at] not in own), None
        )


def _end_of(logs: Sequence[Log]) -> float:
    return max(log.provenance.modified for log in logs)


def with_rivals_doubted(
    checkpoints: Sequence[Checkpoint], unnamed: Collection[str], rival_end: float | None
) -> list[Checkpoint]:
    """Doubts the labelled files that another run may have saved, or that claim one best step.

    `unnamed` has the paths of those that have no number, and are not called after the run's log.
    `rival_end` is what `RunEnds.before` returns.
    """
    doubts: dict[str, Reason] = {}
    alike = defaultdict[object, list[str]](list)
    for one in checkpoints:
        if one.path not in unnamed or not one.label or one.stale or one.guess:
            continue
        if rival_end is not None and (one.modified or 0.0) <= rival_end + SAVING_SECONDS:
            doubts[one.path] = Reason.OWNER_UNCERTAIN
        elif one.label == "best":
            folder, name = os.path.split(one.path)
            chosen_by = frozenset(filter(metrics.direction, words_in(name)))
            alike[folder, one.step, chosen_by].append(one.path)
    for paths in alike.values():
        if latest := _latest_by_date(paths):
            doubts |= {path: Reason.STEP_UNCERTAIN for path in paths if path != latest}
        elif len(paths) > 1:
            doubts |= dict.fromkeys(paths, Reason.SEVERAL_SERIES)
    return [
        one._replace(doubt=Ground(doubts[one.path])) if one.path in doubts else one
        for one in checkpoints
    ]


def _latest_by_date(paths: Sequence[str]) -> str | None:
    """Returns the last of some files that a job has stamped with the time of each new best."""
    are_dated = all(DATE.search(os.path.basename(path)) for path in paths)
    is_one_pattern = len({re.sub(r"\d", "0", path) for path in paths}) == 1
    return max(paths) if are_dated and is_one_pattern else None
