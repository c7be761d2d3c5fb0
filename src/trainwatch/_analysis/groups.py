"""Runs that differ only in their seed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from trainwatch._analysis.settings import differing_settings, is_seed, setting_text
from trainwatch._model.run import Run

NO_GROUPS = "none"
_SEED_IN_NAME = re.compile(r"(?i)[-_/,. ]*(?<![a-z])seed[-_= ]?\d+")
_MOST_NAMING_SETTINGS = 3


class Group(NamedTuple):
    name: str
    runs: tuple[Run, ...]


def groups_of(runs: Sequence[Run], by: str | None = None) -> list[Group]:
    """`by` names a setting, whose values are then the groups."""
    if by == NO_GROUPS or len(runs) < 2:
        return []
    if by:
        having = (run for run in runs if by in run.config)
        found = _buckets(having, lambda run: setting_text(run.config[by]))
        return [Group(f"{by}={setting_text(own[0].config[by])}", tuple(own)) for own in found]
    named = [run for run in runs if _SEED_IN_NAME.search(run.name)]
    others = [run for run in runs if not _SEED_IN_NAME.search(run.name) and _seed_of(run)]
    found = [own for alike in _buckets(named, stem_of) for own in _by_settings(alike)]
    found += [own for alike in _by_settings(others) for own in _with_distinct_seeds(alike)]
    found = [own for own in found if len(own) > 1]
    return list(map(Group, _names(found, runs), map(tuple, found)))


def stem_of(run: Run) -> str:
    return _SEED_IN_NAME.sub("", run.name.removeprefix(run.located(""))).strip("-_/,. ")


def _seed_of(run: Run) -> tuple[str, ...]:
    return tuple(setting_text(v) for n, v in run.config.items() if is_seed(n) and v is not None)


def _buckets(runs: Iterable[Run], key: Callable[[Run], Hashable]) -> list[list[Run]]:
    found = defaultdict[Hashable, list[Run]](list)
    for run in runs:
        found[key(run)].append(run)
    return list(found.values())


def _by_settings(runs: Sequence[Run]) -> list[list[Run]]:
    names = [name for name in differing_settings(runs) if not is_seed(name)]
    return _buckets(runs, lambda run: tuple(setting_text(run.config.get(name)) for name in names))


def _with_distinct_seeds(runs: list[Run]) -> list[list[Run]]:
    """If a seed comes twice, something else differs that the settings do not record."""

    def shape(run: Run) -> str:
        return re.sub(rf"(?<![\d.]){re.escape(_seed_of(run)[0])}(?![\d.])", "", run.name)

    def are_distinct(own: list[Run]) -> bool:
        return len(set(map(_seed_of, own))) == len(own)

    # A tracker's names say nothing. Others must be alike but for their numbers.
    alike = _buckets(runs, lambda run: "" if run.title else re.sub(r"[\d.]+", "", stem_of(run)))
    split = ([own] if are_distinct(own) else _buckets(own, shape) for own in alike)
    return [own for parts in split for own in parts if are_distinct(own)]


def _names(groups: list[list[Run]], runs: Sequence[Run]) -> list[str]:
    grouped = [run for own in groups for run in own]
    settings = differing_settings(grouped if len(groups) > 1 else runs)
    settings = [name for name in settings if not is_seed(name)]
    told = [
        {name: r.config[name] for name in settings for r in own if name in r.config}
        for own in groups
    ]
    by_settings = [" ".join(f"{n}={setting_text(v)}" for n, v in own.items()) for own in told]
    if (
        len(settings) <= _MOST_NAMING_SETTINGS
        and all(by_settings)
        and len(set(by_settings)) == len(groups)
    ):
        return by_settings
    stems = [_shared_stem(own) for own in groups]
    return [
        stem if stems.count(stem) == 1 else f"{stem} ({own[0].name})"
        for stem, own in zip(stems, groups, strict=True)
    ]


def _shared_stem(runs: Sequence[Run]) -> str:
    stems = {stem_of(run) for run in runs}
    stems = stems if len(stems) == 1 else {re.sub(r"\d+$", "", stem) for stem in stems}
    return (stems.pop().strip("-_/,. ") if len(stems) == 1 else "") or "seeds"
