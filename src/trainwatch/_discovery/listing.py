"""Sorts one folder's entries into files that may be logs, and folders to search next."""

from __future__ import annotations

import os
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from trainwatch._discovery import path_rules
from trainwatch._discovery.path_rules import FileRules

MAX_ENTRIES_IN_FOLDER = 20_000
# Limits on the files in one folder that are opened though they are not named like logs. Tables are
# likelier to be logs, so they get more room. A few are opened even when the allowance is spent.
_MOST_GUESSES = 100
_MOST_TABLES = 900
FEW_GUESSES = 3
_TABLES = (".csv", ".tsv", ".jsonl")


class Listing(NamedTuple):
    """The names in one folder that are worth reading or searching, and how many it has in all."""

    likely: Collection[str] = ()
    # Files that are not named like logs, the likeliest first.
    guesses: tuple[str, ...] = ()
    children: Collection[str] = ()
    entries: int = 0
    # Why some of it was passed over.
    limit: str | None = None


def list_folder(path: str, root: str, rules: FileRules) -> Listing:
    """Lists a folder, and judges its entries by their names alone. It may raise OSError."""
    if only := rules.only_log_in(os.path.basename(path)):
        return _within_a_save(path, only, rules)
    if any(map(rules.only_log_in, path.removeprefix(root).split(os.sep)[-3:-1])):
        return _within_a_save(path, "", rules)
    if any(paths.fullmatch(path) for paths in rules.whole_folders):
        return Listing([os.curdir] if os.path.isdir(path) else [], entries=1)
    files: list[str] = []
    children: list[str] = []
    links: list[str] = []
    names: set[str] = set()
    limit = None
    with os.scandir(path) as entries:
        for entry in entries:
            if len(names) >= MAX_ENTRIES_IN_FOLDER:
                limit = f"stopped looking after {len(names):,} entries"
                break
            names.add(entry.name)
            try:
                if entry.is_file():
                    files.append(entry.name)
                elif entry.is_dir() and not path_rules.is_skipped_folder(entry.name):
                    (links if entry.is_symlink() else children).append(entry.name)
            except OSError:
                continue  # a link in a circle
    if path != root and path_rules.is_environment(names):
        return Listing(entries=len(names))
    children += [link for link in links if _leads_elsewhere(os.path.join(path, link), root)]
    if store := next(filter(None, (store_in(names) for store_in in rules.stores)), None):
        return Listing(
            likely=store.files,
            children=[n for n in children if store.has_runs_beneath and n not in store.links],
            entries=len(names),
            limit=limit,
        )
    possible = sorted(filter(rules.may_be_log, files))
    likely = set(filter(rules.is_likely_log, possible))
    others = sorted((n for n in possible if n not in likely), key=lambda n: not n.endswith(_TABLES))
    tables = sum(name.endswith(_TABLES) for name in others)
    # A folder that is full of other such files is a dataset, which is not worth a word.
    guesses = tuple(others[: _MOST_GUESSES + min(tables, _MOST_TABLES)])
    if len(guesses) < tables:
        limit = f"stopped looking after {len(guesses):,} tables"
    return Listing(likely, guesses, children, len(names), limit)


def _within_a_save(path: str, log_name: str, rules: FileRules) -> Listing:
    """Lists a checkpoint, or a folder in one, where only its log and its scores are of use."""
    files, children = [], []
    with os.scandir(path) as entries:
        for entry in islice(entries, MAX_ENTRIES_IN_FOLDER):
            if entry.name == log_name or rules.scores_in_saves.fullmatch(entry.name):
                files += [entry.name] * os.path.isfile(entry.path)
            elif rules.folders_in_saves.fullmatch(entry.name) and entry.is_dir(
                follow_symlinks=False
            ):
                children.append(entry.name)
    return Listing(files, children=children, entries=1)


def why_passed_over(entry: os.DirEntry[str], names: set[str], root: str, rules: FileRules) -> str:
    """Says why `list_folder` leaves out one entry of a folder that holds these names."""
    if os.path.dirname(entry.path) != root and path_rules.is_environment(names):
        return "lies in an environment or a cache"
    if any(store_in(names) for store_in in rules.stores):
        return "lies in a tool's own folder, and is not its record of metrics"
    if entry.name.startswith("."):
        return "is hidden"
    if os.path.isdir(entry.path):
        if path_rules.is_skipped_folder(entry.name):
            return "holds installed packages"
        return "is a link to a folder that is searched anyway, or lies too deep"
    if not os.path.isfile(entry.path):
        return "is no regular file"
    if not rules.may_be_log(entry.name):
        return "has a name that marks it as no log, such as that of weights, code or final results"
    return "is one of too many files here that are not called like logs; name it to have it read"


def _leads_elsewhere(link: str, root: str) -> bool:
    """Whether a link's target is neither within the root nor above it."""
    inside, target = os.path.realpath(root) + os.sep, os.path.realpath(link) + os.sep
    return not target.startswith(inside) and not inside.startswith(target)
