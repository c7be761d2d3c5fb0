"""Runs side by side: what they have in common, and names that tell them apart."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from trainwatch._analysis.best import direction_of
from trainwatch._model import metrics, roles
from trainwatch._model.metrics import Direction, Kind
from trainwatch._model.run import Run
from trainwatch._model.series import Series


def shared_quantities(runs: Sequence[Run]) -> list[str]:
    """What the runs log, named so that different trainers match. The most useful comes first."""
    counts: dict[str, int] = {}
    given_kinds: dict[str, Kind] = {}
    for run in runs:
        for quantity, name in reversed(run.quantities.items()):
            counts[quantity] = counts.get(quantity, 0) + 1
            if run.given_role(name) not in (None, quantity):
                given_kinds[quantity] = run.kind_of(name)

    aims = Counter(roles.quantity(run.objective, run.roles) for run in runs if run.objective)

    def rank(quantity: str) -> tuple[bool, bool, int, int]:
        kind = given_kinds.get(quantity, metrics.kind(quantity))
        return kind > Kind.TASK, counts[quantity] * 2 < len(runs), -aims[quantity], kind

    return sorted(counts, key=rank)


def series_of(run: Run, quantity: str) -> Series | None:
    return run.get(run.quantities.get(quantity)) or run.find(quantity)


def direction_for(runs: Sequence[Run], quantity: str) -> Direction:
    found = ((run, series_of(run, quantity)) for run in runs)
    return next((direction_of(run, series.name) for run, series in found if series), "min")


def short_names(names: Sequence[str], longest: int) -> list[str]:
    """Without the words that all of them share, if any is too long."""
    if len(names) < 2 or max(map(len, names)) <= longest:
        return list(names)
    split = [re.findall(r"[-_/,. ]*(?:\d[\d.]*e-\d+|[^-_/, ])*", name)[:-1] for name in names]
    head = tail = 0
    most = min(map(len, split)) - 1
    while head < most and len({words[head] for words in split}) == 1:
        head += 1
    while head + tail < most and len({words[-1 - tail] for words in split}) == 1:
        tail += 1
    kept = [words[head : len(words) - tail] for words in split]
    if len(set(map(len, kept))) == 1:
        varying = [len(set(column)) > 1 for column in zip(*kept, strict=True)]
        kept = [[word for word, keep in zip(words, varying, strict=True) if keep] for words in kept]
    short = ["".join(words).lstrip("-_/,. ") for words in kept]
    return short if all(short) and len(set(short)) == len(set(names)) else list(names)
