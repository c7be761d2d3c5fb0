"""This module finds the models in a run's folders that are at no known step.

Such a model cannot be ranked, and is never spare. But it may be better or newer than any
checkpoint, so the advice names it. Examples are what `save_pretrained` writes after training, and a
`best.pt` beside a log that has no score.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from trainwatch._discovery.path_rules import is_within
from trainwatch._formats.checkpoints.contents import holds_weights_only
from trainwatch._formats.checkpoints.final_model import SavedModel
from trainwatch._formats.checkpoints.layouts import CheckpointEntry
from trainwatch._formats.checkpoints.words import words_in
from trainwatch._model.checkpoint import Checkpoint, UnplacedModel, name_in
from trainwatch._model.run import ObservedRun

# Weights alone are at least this share of a checkpoint. A smaller file is some other state.
_LEAST_SHARE = 0.05
_MOST_LISTED = 100


def models_besides(
    placed: Sequence[Checkpoint], entries: Iterable[CheckpointEntry], saved: Iterable[SavedModel]
) -> tuple[UnplacedModel, ...]:
    """Returns those of a run's own models that are no part of its checkpoints, the newest first."""
    listed = {path for checkpoint in placed for path in checkpoint.paths}
    least = _LEAST_SHARE * max((checkpoint.bytes or 0 for checkpoint in placed), default=0)
    found = {
        entry.path: _described(entry.path, entry.modified, not holds_weights_only(entry.path))
        for entry in entries
        if listed.isdisjoint((entry.path, os.path.dirname(entry.path)))
        if (entry.bytes > least or entry.name.label)
    }
    for model in saved:
        if not any(is_within(path, model.path) or is_within(model.path, path) for path in listed):
            found[model.path] = _described(model.path, model.modified, model.is_archive)
    newest_first = sorted(found.values(), key=lambda model: (-model.modified, model.path))
    return tuple(newest_first[:_MOST_LISTED])


def _described(path: str, modified: float, may_resume: bool) -> UnplacedModel:
    return UnplacedModel(path, modified, "best" in words_in(name_in(path)), may_resume)


class UnplacedFilter:
    """Takes from each run's unplaced models those that are another run's checkpoints."""

    def __init__(self) -> None:
        # A run that has not changed must stay the same object, so that nothing is done twice.
        self._amended: dict[ObservedRun, ObservedRun] = {}

    def applied(self, runs: list[ObservedRun]) -> list[ObservedRun]:
        before, self._amended = self._amended, {}
        having = [run for run in runs if run.unplaced_models]
        if not having or len(runs) == 1:
            return runs
        placed = {path for run in runs for saved in run.checkpoints for path in saved.paths}
        for run in having:
            own = tuple(model for model in run.unplaced_models if model.path not in placed)
            held = before.get(run, run)
            is_same = held.unplaced_models == own
            self._amended[run] = held if is_same else run.amended(unplaced_models=own)
        return [self._amended.get(run, run) for run in runs]
