"""Finds a run's settings files, and reads them only when they have changed."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from trainwatch._discovery.stamps import SAME_MOMENT_SECONDS, Stamp, stamp_of
from trainwatch._formats import registry
from trainwatch._formats.io.failures import problem_of
from trainwatch._formats.io.folders import entries_of
from trainwatch._formats.settings import OWNED_NAME, OWNER_LAST, SettingsFiles
from trainwatch._formats.summaries import bests_in
from trainwatch._model.problem import Problem

# A script may write its settings as it ends. A file that is newer still is not that job's.
_CLOSING_SECONDS = 600.0
_CONFIGS = ("configs", "config", "conf", "cfg", "cfgs")


class SettingsPlaces(NamedTuple):
    """Where a run's settings may be. Of two files with one name, that in an earlier folder wins."""

    folders: Sequence[str]
    # Only the declared subfolders of these are searched, such as `.hydra`.
    outer_folders: Sequence[str]
    # The names of the run's logs, without their suffixes.
    stems: Collection[str]
    # The names of its experiment. A file in an outer folder's `configs` may have one.
    names: Collection[str] = ()


class _File(NamedTuple):
    path: str
    stamp: Stamp
    kind: SettingsFiles
    # It lies beside source code, so it is what jobs are started with, and changes between them.
    is_input: bool
    values: Mapping[str, object]
    bests: Mapping[str, float]
    problems: Sequence[Problem]


class _Owner(NamedTuple):
    """The job that a settings file is named after, as `a` is in `a_config.json`."""

    name: str
    # As in `config_a.json`, whose log is called something like `log_a.csv`.
    stands_last: bool = False

    def is_log(self, stem: str) -> bool:
        if self.stands_last:
            return stem.endswith((f"_{self.name}", f"-{self.name}"))
        return stem == self.name


class RunsFiles(NamedTuple):
    """What the files that are of one run say together."""

    settings: dict[str, object]
    # What a summary calls the best, such as `best_epoch` or `best_val_acc`.
    bests: dict[str, float]
    problems: list[Problem]


class SettingsOnDisk:
    """One run's settings files, as they were last read."""

    def __init__(self) -> None:
        self._files: Sequence[_File] = ()

    @property
    def paths(self) -> list[str]:
        return [f.path for f in self._files if f.values or f.bests or not f.kind.may_be_no_settings]

    @property
    def has_inputs(self) -> bool:
        return any(file.is_input for file in self._files)

    def changed(self) -> bool:
        return any(stamp_of(file.path) != file.stamp for file in self._files)

    def refresh(self, places: SettingsPlaces, names_in: Callable[[str], Collection[str]]) -> None:
        """Finds the files, and reads those that have changed."""
        held, files = {file.path: file for file in self._files}, []
        for path, kind in _find(places, names_in).items():
            if stamp := stamp_of(path):
                is_input = _may_be_input(path, kind) and _is_among_inputs(path, places, names_in)
                is_same = path in held and held[path].stamp == stamp
                files.append(
                    (held[path] if is_same else _read(path, stamp, kind))._replace(
                        is_input=is_input
                    )
                )
        self._files = tuple(files)

    def as_of(self, began: float | None, written: float, is_alone: bool) -> RunsFiles:
        """Returns what is on record of a run that ran between these times."""
        # Where runs share a folder, each new job overwrites the file as it starts.
        allowance = _CLOSING_SECONDS if is_alone else SAME_MOMENT_SECONDS
        found = RunsFiles({}, {}, [])
        for file in self._files:
            earliest = written - allowance if file.kind.is_closing else -math.inf
            latest = (began or 0.0) if file.is_input else written + allowance
            if file.kind.is_record or earliest <= file.stamp.modified <= latest:
                found.settings.update(file.values)
                found.bests.update(file.bests)
                found.problems.extend(file.problems)
        return found


class SettingsOfFolders:
    """The settings in some folders, which matching needs before there are any runs."""

    def __init__(self) -> None:
        self._by_folder: dict[str, SettingsOnDisk] = {}

    def of(self, folders: Collection[str]) -> dict[str, dict[str, object]]:
        self._by_folder = {path: self._by_folder.get(path) or SettingsOnDisk() for path in folders}
        for path, held in self._by_folder.items():
            held.refresh(
                SettingsPlaces([path], (), ()), lambda at: [e.name for e in entries_of(at)]
            )
        return {
            path: held.as_of(None, math.inf, True).settings
            for path, held in self._by_folder.items()
        }


def _may_be_input(path: str, kind: SettingsFiles) -> bool:
    """A job may copy its script beside the text that it prints its arguments to."""
    return not (kind.is_record or kind.is_closing or path.endswith(".txt"))


def _is_among_inputs(
    path: str, places: SettingsPlaces, names_in: Callable[[str], Collection[str]]
) -> bool:
    folder = os.path.dirname(path)
    is_in_configs = folder not in places.folders and os.path.basename(folder) in _CONFIGS
    return is_in_configs or has_source_code(names_in(folder))


def has_source_code(names: Collection[str]) -> bool:
    return any(name.endswith((".py", ".ipynb", ".git")) for name in names)


def _read(path: str, stamp: Stamp, kind: SettingsFiles) -> _File:
    try:
        (values, cut), bests = kind.read(path)
    except Exception as error:
        problems = () if kind.may_be_no_settings else (problem_of(path, error),)
        return _File(path, stamp, kind, False, {}, {}, problems)
    bests = bests or bests_in(values)
    return _File(path, stamp, kind, False, values, bests, [p._replace(path=path) for p in cut])


def _find(
    places: SettingsPlaces, names_in: Callable[[str], Collection[str]]
) -> dict[str, SettingsFiles]:
    """Returns the kind of each settings file by its path, with those that override others last."""
    found: dict[tuple[int, int, str], str] = {}
    for folder in dict.fromkeys([*places.folders, *places.outer_folders]):
        for name in sorted(names_in(folder)):
            path = os.path.join(folder, name)
            for rank, inner in _in_subfolder(path, names_in):
                found.setdefault((0, rank, inner), os.path.join(path, inner))
            for rank, inner in _named_after(places.names, path, names_in):
                found.setdefault((-2, rank, inner), os.path.join(path, inner))
            if folder in places.folders and (kind := _kind_of(name)):
                owner, rank = kind
                if owner is None or any(map(owner.is_log, places.stems)):
                    # `config_base.yaml` may be only the defaults of `config.yaml`.
                    turn = 0 if owner is None else -1 if owner.stands_last else 1
                    found.setdefault((turn, rank, name), path)
    return {found[key]: registry.SETTINGS_FILES[key[1]] for key in sorted(found)}


def _named_after(
    names: Collection[str], path: str, names_in: Callable[[str], Collection[str]]
) -> Iterator[tuple[int, str]]:
    """Yields the files such as `unet.yaml` in a folder of settings, with the index of each kind."""
    for name in names_in(path) if os.path.basename(path) in _CONFIGS else ():
        stem, suffix = os.path.splitext(name)
        if stem in names and suffix != ".txt" and (kind := _kind_of(f"config{suffix}")):
            yield kind[1], name


def _in_subfolder(
    path: str, names_in: Callable[[str], Collection[str]]
) -> Iterator[tuple[int, str]]:
    for rank in _kinds_within(os.path.basename(path)):
        names = filter(registry.SETTINGS_FILES[rank].names.fullmatch, names_in(path))
        yield from ((rank, name) for name in names)


@lru_cache(maxsize=4096)
def _kinds_within(folder_name: str) -> tuple[int, ...]:
    kinds = enumerate(registry.SETTINGS_FILES)
    return tuple(i for i, kind in kinds if kind.subfolder and kind.subfolder.fullmatch(folder_name))


@lru_cache(maxsize=4096)
def _kind_of(name: str) -> tuple[_Owner | None, int] | None:
    """Returns the log that a settings file is named after, if any, and the index of its kind."""
    stem, suffix = os.path.splitext(name)
    spellings: list[tuple[_Owner | None, str]] = [(None, name)]
    if owned := OWNED_NAME.fullmatch(name):
        spellings.append((_Owner(owned[1]), f"config{suffix}"))
    elif owned := OWNER_LAST.fullmatch(name):
        spellings.append((_Owner(owned["owner"], stands_last=True), f"config{suffix}"))
    elif suffix in (".yaml", ".yml", ".toml"):  # Any other file with a log's name may be a log.
        spellings.append((_Owner(stem), f"config{suffix}"))
    for owner, spelling in spellings:
        for rank, kind in reversed(list(enumerate(registry.SETTINGS_FILES))):
            if not kind.subfolder and kind.names.fullmatch(spelling):
                return owner, rank
    return None
