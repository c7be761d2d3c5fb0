"""Finds the run that a log outside any output folder belongs to, by the losses in both."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator

from trainwatch._runs.ownership.in_folder import agreement, same_loss, same_stem
from trainwatch._runs.run_folder import Home
from trainwatch._runs.sources import FileSource, TrainerStateSource


def strays_with_homes(homes: Collection[Home]) -> Iterator[tuple[FileSource, str]]:
    """As `nohup.out` beside `out/`, or Trainer's `logs/` beside `results/`."""
    states = {
        home: s
        for home in homes
        for s in home.sources.values()
        if isinstance(s, TrainerStateSource)
    }
    for home in [home for home in homes if home not in states]:
        strays = [s for s in home.sources.values() if _may_be_stray(s)]
        beneath = home.path.rstrip(os.sep) + os.sep
        near = (
            [state for other, state in states.items() if other.path.startswith(beneath)]
            if strays
            else []
        )
        for stray in strays:
            owners = [state.home for state in near if _tells_the_same(stray, state)]
            if len(owners) == 1:
                for source in home.sources.values():
                    if source is stray or (not source.log.names and same_stem(source, stray)):
                        yield source, owners[0]


def _may_be_stray(source: FileSource) -> bool:
    log = source.log
    return log.by_trainer and not (source.attached_to or source.named or log.positional)


def _tells_the_same(stray: FileSource, state: FileSource) -> bool:
    ours, theirs = stray.log.series("loss"), state.log.series("loss")
    if ours is None or theirs is None:
        return False
    # One point rules out nearly every pair, at little cost.
    if not same_loss(ours.first.value, theirs.nearest(ours.first.step).value):
        return False
    verdicts = agreement(stray.log, state.log)
    return len(verdicts) > 1 and sum(verdicts) * 4 >= len(verdicts) * 3
