"""This module finds checkpoints above a run's folder, and judges by their times whose they are.

None of them is ever spare, since a job that logs elsewhere may have saved there at the same time.
"""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import islice
from pathlib import Path

from trainwatch._discovery.path_rules import is_skipped_folder, is_within
from trainwatch._discovery.stamps import SAME_MOMENT_SECONDS
from trainwatch._formats.checkpoints.layouts import is_checkpoints_folder
from trainwatch._formats.checkpoints.words import COUNTER, LABEL, MODEL, STARTING_POINT, words_in
from trainwatch._formats.frameworks import is_launch_folder
from trainwatch._formats.io.folders import entries_of
from trainwatch._model.log import Log
from trainwatch._runs.matching.validation_logs import job_words
from trainwatch._runs.surroundings import Lifetime, OuterFolder, experiment_of

# A checkpoint may be finished this long after the log's last record.
SAVING_SECONDS = 120.0
# Of a folder that is not named like one of checkpoints, only this many entries are looked at.
_FEW_ENTRIES = 200
_FEW_FOLDERS = 12
_INPUTS = STARTING_POINT | {"data", "dataset", "datasets", "cache", "base", "teacher", "eval"}
_OUTPUTS = ("output", "outputs", "out", "output_dir")
# `ckpt_path`, or a `ckpt_dir` in the section of an encoder, names a model that the job loads.
_SAVING_SETTING = re.compile(
    r"(?i)((train\w*|paths?|log\w*|exp\w*|run|args|config|callbacks|\w*checkpoint\w*)\.)*"
    r"((output|out|save|saving|model_save)[-_]?(dir|folder|path)"
    r"|(ckpt|checkpoints?|snapshot)[-_]?(dir|folder)|dirpath)"
)
_MOST_LEVELS = 4
_IN_A_MIRROR = ("checkpoints", "best", "best_model")
# `ppo_best` is named after the run `ppo`.
_LABELS = re.compile(r"(?i)[-_](best|final|models?|checkpoints?)$|^(best|final)[-_]")
# A tracker keeps a small file for each value in these.
_RECORDS = ("metrics", "params", "tags")


class Ownership(Enum):
    """What a file's time and place say of whether a run saved it."""

    # It was written while this run logged, and while no other run there did.
    OWN = auto()
    LIKELY = auto()
    OTHERS = auto()


def folders_in(
    entries: Sequence[os.DirEntry[str]], any_name: bool, taken: Container[str]
) -> Iterator[str]:
    """Yields the folders that may hold checkpoints, among or just inside an outer folder's entries.

    With `any_name`, small folders count whatever they are called. Otherwise one that is called
    `output` does, unless another run has `taken` it.
    """
    if len(entries) > _FEW_ENTRIES:
        return
    for entry in entries:
        if is_skipped_folder(entry.name) or not os.path.isdir(entry.path):
            continue
        is_an_output = entry.name in _OUTPUTS and entry.path not in taken
        if is_checkpoints_folder(entry.name):
            yield entry.path
            inner = entries_of(entry.path, _FEW_ENTRIES)
            own = (one for one in inner if STARTING_POINT.isdisjoint(words_in(one.name)))
            yield from (one.path for one in own if os.path.isdir(one.path))
        elif is_launch_folder(entry.path):
            continue  # It is another job's, even if that has logged nothing.
        elif (any_name or is_an_output) and _is_small(entry.path):
            yield entry.path


def folders_of_any_name(entries: Sequence[os.DirEntry[str]], taken: Container[str]) -> list[str]:
    """Returns a run's few small subfolders, apart from those of data and those that are `taken`.

    `checkpoints/exp_a` and `artifacts/checkpoints` count too. `checkpoints` is searched anyway.
    """
    found = []
    for folder in small_folders(entries, taken):
        inner = small_folders(entries_of(folder), taken)
        if is_checkpoints_folder(os.path.basename(folder)):
            found += inner
        else:
            found += [folder, *(n for n in inner if is_checkpoints_folder(os.path.basename(n)))]
    return found


def small_folders(entries: Sequence[os.DirEntry[str]], taken: Container[str]) -> list[str]:
    if len(entries) > _FEW_ENTRIES:
        return []
    folders = [
        entry.path
        for entry in entries
        if entry.path not in taken and _may_hold_saves(entry.name) and os.path.isdir(entry.path)
    ]
    if len(folders) > _FEW_FOLDERS:
        return []
    return list(filter(_is_small, folders))


def _is_small(folder: str) -> bool:
    return len(entries_of(folder, _FEW_ENTRIES)) < _FEW_ENTRIES


def mirrors_of(
    folder: str, above: str, entries: Sequence[os.DirEntry[str]], run_id: str
) -> list[str]:
    """Returns where a tree beside a run's would have that run, as `models/a/1` has `logs/a/1`.

    `entries` are those of the folder `above`. Lightning calls such a folder by the tracker's id.
    """
    own, _, tail = os.path.relpath(folder, above).partition(os.sep)
    trees = [
        entry.path
        for entry in entries[:_FEW_ENTRIES]
        if entry.name != own and _may_hold_saves(entry.name)
    ]
    trees = [path for path in trees if os.path.isdir(path)] if tail else []
    if len(trees) > _FEW_FOLDERS:
        return []
    # The logger may have added a folder of its own, as in `logs/a/PPO_1`.
    named = [run_id or tail]
    if experiment_of(folder):
        named.append(os.path.dirname(tail))
    mirrors = [os.path.join(tree, name) for tree in trees for name in filter(None, named)]
    inner = (os.path.join(mirror, name) for mirror in mirrors for name in _IN_A_MIRROR)
    return [*mirrors, *inner]


def named_after_tracked(log: Log) -> list[str]:
    """Returns the folders beside a tracker's store that have the name or the id of one of its runs.

    Lightning saves to `PROJECT/ID`, and many scripts to `checkpoints/NAME`.
    """
    if not (log.tracking and log.tracking.id) or log.trial:
        return []
    source, tracking = log.provenance, log.tracking
    store = source.path if source.key == source.folder else os.path.dirname(source.folder)
    beside = os.path.dirname(store)
    trees = filter(None, (tracking.project, "lightning_logs", "checkpoints", "models"))
    # A nested run's name begins with its parent's.
    names = [name for name in (tracking.id, tracking.name.rpartition("/")[2]) if name.strip(".")]
    folders = (os.path.normpath(f"{beside}/{tree}/{name}") for tree in trees for name in names)
    return [folder for folder in folders if os.path.isdir(folder)]


def saving_settings(settings: Mapping[str, object]) -> list[str]:
    """Returns the values of the settings that say where a job saves, such as `save_dir`."""
    named = (value for name, value in settings.items() if _says_where_it_saves(name))
    return [value for value in named if isinstance(value, str) and value.strip("./")]


@lru_cache(maxsize=4096)
def _says_where_it_saves(setting: str) -> bool:
    return _SAVING_SETTING.fullmatch(setting) is not None


def named_in_settings(
    paths: Sequence[str], folder: str, roots: Sequence[str], taken: Container[str]
) -> list[str]:
    """Returns the folders that `paths` name, if they lie under one of `roots`.

    A relative path is tried from the run's folder, and then from each folder above it.
    """
    starts = [folder, *islice(map(str, Path(folder).parents), _MOST_LEVELS)]
    found = []
    for path in paths[:_FEW_FOLDERS]:
        places = (os.path.normpath(os.path.join(start, path)) for start in starts)
        within = (one for one in places if any(is_within(one, root) for root in roots))
        if (place := next(filter(os.path.isdir, within), None)) and place not in taken:
            found += [place, os.path.join(place, "checkpoints")]
    return [place for place in found if _is_small(place)]


def is_for_results(name: str) -> bool:
    return name in ("results", "eval", "evals", "evaluation", "evaluations", "eval_logs")


def _may_hold_saves(name: str) -> bool:
    own_words = set(words_in(name))
    is_of_inputs = not own_words.isdisjoint(_INPUTS)
    return not (is_of_inputs or name in _RECORDS or is_skipped_folder(name) or "." in name)


def ownership(path: str, saved: float, own: Lifetime, outer: OuterFolder) -> Ownership:
    """Judges a checkpoint that lies in an outer folder, and was written at the time `saved`."""
    rivals = outer.rivals
    # As in `checkpoints/exp_a/` beside `logs/exp_a/`.
    folders = os.path.relpath(path, outer.path).split(os.sep)[-3:-1]
    of_any_job = [name for name in folders if is_checkpoints_folder(name) or name in _IN_A_MIRROR]
    folder = next((name for name in reversed(folders) if name not in of_any_job), "")
    names = {folder, _LABELS.sub("", folder)}
    namesakes = [life for life in (own, *rivals) if not names.isdisjoint(life.names)]
    namesakes = namesakes or [life for life in (own, *rivals) if life.experiment in names - {""}]
    if namesakes:
        if own not in namesakes:
            return Ownership.OTHERS
        rivals = tuple(life for life in namesakes if life is not own)
    elif named := _named_in(os.path.basename(path), (own, *rivals)):
        if named is not own:
            return Ownership.OTHERS
        rivals = ()
    if not may_have_saved(own, saved):
        return Ownership.OTHERS
    found = _by_time(saved, own, rivals)
    # A folder among the checkpoints that has a name of its own may be that of an unseen job.
    is_named = is_checkpoints_folder(os.path.basename(os.path.dirname(os.path.dirname(path))))
    return Ownership.LIKELY if found is Ownership.OWN and is_named and not namesakes else found


def _named_in(file_name: str, lives: Sequence[Lifetime]) -> Lifetime | None:
    """Returns the one run that a file is called after, as `cnn_best.pt` is after `cnn_log.csv`."""
    own = job_words(file_name) - MODEL - LABEL - COUNTER

    def is_named(life: Lifetime) -> bool:
        return any(
            any(map(str.isalpha, words)) and words <= own for words in map(job_words, life.names)
        )

    named = list(filter(is_named, lives))
    return named[0] if len(named) == 1 else None


def _by_time(saved: float, own: Lifetime, rivals: Sequence[Lifetime]) -> Ownership:
    possible = [life for life in rivals if may_have_saved(life, saved)]
    is_logging = own.began is not None and saved <= own.ended + SAME_MOMENT_SECONDS
    if is_logging and not any(saved <= life.modified + SAME_MOMENT_SECONDS for life in possible):
        return Ownership.OWN
    if not possible:
        is_timed = own.began is not None and saved <= own.ended + SAVING_SECONDS
        # A job may save its first checkpoint before it logs anything.
        may_be_next = any(0 < (life.began or 0.0) - saved <= SAVING_SECONDS for life in rivals)
        return Ownership.OWN if is_timed and not may_be_next else Ownership.LIKELY
    likeliest = min(_unlikeliness(life, saved) for life in possible)
    return Ownership.LIKELY if _unlikeliness(own, saved) <= likeliest else Ownership.OTHERS


def may_have_saved(life: Lifetime, saved: float) -> bool:
    return (life.began or 0.0) - SAME_MOMENT_SECONDS <= saved <= life.modified + SAVING_SECONDS


def _unlikeliness(life: Lifetime, saved: float) -> tuple[bool, float]:
    """Ranks the runs that may have saved a file. Those known to have been at work all tie.

    Of runs with no known start, the first to end is the likeliest, since most jobs take turns.
    """
    has_ended = saved > life.modified + SAME_MOMENT_SECONDS
    return has_ended, abs(life.modified - saved) if has_ended or life.began is None else 0.0
