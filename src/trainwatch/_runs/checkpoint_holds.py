"""What a checkpoint's neighbours on disk say of it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from trainwatch._discovery.path_rules import is_within
from trainwatch._model.run import Checkpoint

# A pickle's size wavers a little between saves.
_CUT_BELOW = 0.95


def with_holds(saves: Sequence[Checkpoint], links: Sequence[str]) -> Iterator[Checkpoint]:
    """`saves` are in order of step. One that seems cut short is trusted by nothing, yet stays."""
    targets, before = {link: os.path.realpath(link) for link in links}, dict[str, int]()
    for saved in saves:
        if saved.complete and not saved.stale:
            is_cut = any(size < _CUT_BELOW * before.get(n, 0) for n, size in saved.steady_files)
            before = dict(saved.steady_files)
            if is_cut:
                yield saved._replace(complete=False, resumable=False, hold="may be cut short")
                continue
        yield saved._replace(hold="a link leads to it") if _is_linked(saved, targets) else saved


def _is_linked(saved: Checkpoint, targets: dict[str, str]) -> bool:
    if not targets or saved.path in targets:
        return False
    real = os.path.realpath(saved.path)
    return any(is_within(target, real) for target in targets.values())
