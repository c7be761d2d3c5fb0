"""This module judges whether each checkpoint is whole, and whether it holds a user's own file.

The evidence is the marker that its trainer writes last, the names and indexes of its shards, and
the size of each file compared with the same file in its siblings. Of files of 400, 400, 400 and 4
MB, the first three vouch for each other, and the last is torn.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from trainwatch._formats.checkpoints import contents, words
from trainwatch._formats.checkpoints.contents import Role
from trainwatch._formats.checkpoints.layouts import CheckpointEntry
from trainwatch._formats.checkpoints.words import words_in
from trainwatch._model.checkpoint import Integrity

# A pickle's size varies a little between checkpoints, by this share at most.
_MOST_SIZE_VARIATION = 0.05
# Once siblings have shown how much it varies, a file may fall short by only this many times that,
# or by this share, or by this many bytes.
_VARIATIONS_ALLOWED, _LEAST_SHARE, _LEAST_BYTES = 4, 0.001, 1024
# No job survives this many failed writes in a row, so they show that the model became smaller.
_CHECKPOINTS_OF_A_NEW_SIZE = 3
# Weights alone are at least this share of a checkpoint with an optimizer and gradients.
_LEAST_SHARE_OF_WEIGHTS = 0.05
# A file that is this much newer than its checkpoint was put there afterwards.
_ADDED_AFTER_SECONDS = 1800.0
# AdaLoRA's adapters shrink as it trains, and a booster is as large as its trees are many.
_OF_ANY_SIZE = re.compile(r"/adapter_model|\.(cbm|ubj|json|txt)$")
_WITH_WEIGHTS = (Integrity.WHOLE, Integrity.UNCHECKED)


class Condition(NamedTuple):
    """The judgement on one checkpoint. `resumable` is None if that cannot be told."""

    integrity: Integrity
    resumable: bool | None
    # A file in it that its trainer is not known to have written.
    users_file: str = ""


class _File(NamedTuple):
    """One file of a checkpoint, with its role."""

    name: str
    role: Role
    size: int


# A checkpoint's files, each under a name that is the same in all its siblings.
_Inventory = Mapping[str, _File]


def conditions_of(checkpoints: Sequence[Sequence[CheckpointEntry]]) -> list[Condition]:
    """Judges a series, given the parts of each of its checkpoints in order."""
    inventories = list(map(_inventory, checkpoints))
    shares, vouched = _compare_sizes(inventories)
    presence = Counter(key for inventory in inventories for key in inventory)
    # If none of several checkpoints has the marker, another trainer is using the same names.
    is_unknown_writer = len(checkpoints) > 1 and all(
        parts[0].record.is_finished is False and parts[0].record.modified is None
        for parts in checkpoints
    )
    saves_optimizer = any(_may_resume(inventory) for inventory in inventories)
    conditions, expected = [], dict[str, _File]()
    for index, (parts, inventory) in enumerate(zip(checkpoints, inventories, strict=True)):
        marker = None if is_unknown_writer else parts[0].record.is_finished
        # One sibling's extra file does not outweigh the trainer's marker.
        usual = {key: file for key, file in expected.items() if not marker or presence[key] > 1}
        integrity, resumable = _by_own_files(parts, inventory, marker), _may_resume(inventory)
        if integrity is Integrity.HOLLOW and not marker and index == len(checkpoints) - 1:
            integrity = Integrity.TORN  # Its weights may be yet to come.
        elif integrity in _WITH_WEIGHTS:
            if marker and _is_weights_only_export(inventory, shares[index]):
                integrity, resumable = Integrity.UNCHECKED, False
            elif shares[index] or _lacks(Role.WEIGHTS, inventory, usual):
                integrity = Integrity.TORN
            elif is_unknown_writer:
                integrity = Integrity.UNKNOWN
            elif vouched[index]:
                integrity = Integrity.WHOLE
        if integrity not in _WITH_WEIGHTS:
            resumable = None if integrity is Integrity.UNKNOWN else False
        elif _lacks_state(inventory, usual, marker) or (saves_optimizer and not resumable):
            resumable = False
        else:
            expected = {k: f for k, f in inventory.items() if 2 * presence[k] >= len(checkpoints)}
        conditions.append(Condition(integrity, resumable))
    return _with_users_files(checkpoints, inventories, conditions)


def condition_alone(
    parts: Sequence[CheckpointEntry], others: Sequence[CheckpointEntry]
) -> Condition:
    """Judges a checkpoint that is in no series, such as `last.pt`, by others of its kind."""
    [condition], own = conditions_of([parts]), parts[0]
    if (
        own.is_folder
        or _OF_ANY_SIZE.search(own.path)
        or condition.integrity is not Integrity.UNCHECKED
    ):
        return condition
    kind = _kind_of_file(own.name.template)
    sizes = [s.bytes for s in others if s is not own and _kind_of_file(s.name.template) == kind]
    has_twin, largest = any(are_alike(own.bytes, size) for size in sizes), max(sizes, default=0)
    if own.bytes >= (1 - _MOST_SIZE_VARIATION) * largest:
        return condition._replace(integrity=Integrity.WHOLE) if has_twin else condition
    # The best and the final model are often saved without their optimizer.
    may_be_weights = has_twin or own.name.label in ("best", "final")
    if may_be_weights and own.bytes >= _LEAST_SHARE_OF_WEIGHTS * largest:
        return Condition(Integrity.UNCHECKED, False)
    return Condition(Integrity.TORN, False)


@lru_cache(maxsize=4096)
def _kind_of_file(template: str) -> frozenset[str]:
    """Returns the words that a name has besides those that any checkpoint may have."""
    return frozenset(words_in(template)) - words.MODEL - words.COUNTER - words.LABEL


def _inventory(parts: Sequence[CheckpointEntry]) -> _Inventory:
    found = {}
    for part in parts:
        for file in part.files:
            key = part.name.template
            if part.is_folder:
                key = f"{key}/{_without_step(file.name)}"
            found[key] = _File(file.name, part.role_of(file), file.size)
    return found


@lru_cache(maxsize=16384)
def _without_step(name: str) -> str:
    """Removes the step from a path, since DeepSpeed names an inner folder after it."""
    return re.sub(r"(?<=step)[-_]?\d+", "", name)


def _by_own_files(
    parts: Sequence[CheckpointEntry], inventory: _Inventory, marker: bool | None
) -> Integrity:
    """Judges a checkpoint without comparing it with its siblings."""
    files = inventory.values()
    weights = [file for file in files if file.role in (Role.WEIGHTS, Role.PACKED)]
    if marker is False:
        return Integrity.TORN
    if not weights:
        is_unknown = any(file.role is Role.UNKNOWN and file.size for file in files)
        return Integrity.UNKNOWN if is_unknown else Integrity.HOLLOW
    if marker and not any(file.size for file in weights):
        return Integrity.HOLLOW
    has_empty = any(not f.size for f in files if f.role in (Role.WEIGHTS, Role.OPTIMIZER))
    if has_empty or any(part.is_damaged for part in parts) or contents.lacks_shards(inventory):
        return Integrity.TORN
    return Integrity.WHOLE if marker else Integrity.UNCHECKED


def _may_resume(inventory: _Inventory) -> bool | None:
    """Returns True if it has an optimizer, False if it cannot have one, and otherwise None."""
    files = inventory.values()
    if any(contents.holds_optimizer(file.name) for file in files):
        return True
    weights = [file.name for file in files if file.role in (Role.WEIGHTS, Role.PACKED)]
    return False if all(map(contents.holds_weights_only, weights)) else None


def _compare_sizes(inventories: Sequence[_Inventory]) -> tuple[list[dict[str, float]], list[bool]]:
    """Compares each file of tensors with the same file in the other checkpoints.

    It returns two lists, with an item for each checkpoint. The first has its files that fall short,
    each with its share of the usual size. The second says whether siblings vouch for the size of
    all its weights.
    """
    holders = defaultdict[str, list[int]](list)
    for index, inventory in enumerate(inventories):
        for key, file in inventory.items():
            if file.role in (Role.WEIGHTS, Role.OPTIMIZER) and not _OF_ANY_SIZE.search(key):
                holders[key].append(index)
    shares: list[dict[str, float]] = [{} for _ in inventories]
    compared, unmatched = set[int](), set[int]()
    for key, indexes in holders.items():
        sizes = [inventories[index][key].size for index in indexes]
        largest = list(accumulate(sizes, max))
        for at, (index, share) in enumerate(zip(indexes, _shortfalls(sizes), strict=True)):
            if share is not None:
                shares[index][key] = share
            elif inventories[index][key].role is Role.WEIGHTS:
                # Files that have become smaller may all lack something, so they vouch for none.
                is_matched = _has_a_match(sizes, at) and are_alike(sizes[at], largest[at])
                (compared if is_matched else unmatched).add(index)
    return shares, [i in compared and i not in unmatched for i in range(len(inventories))]


def _has_a_match(sizes: Sequence[int], at: int) -> bool:
    """Whether the checkpoint before or after has about this size. Their metadata may grow."""
    pairs = pairwise(sizes[max(at - 1, 0) : at + 2])
    return any(are_alike(a, b) or 0 <= b - a <= min(_LEAST_BYTES, a // 4) for a, b in pairs)


def _shortfalls(sizes: Sequence[int]) -> list[float | None]:
    """Returns each size's share of the usual one if it falls short, and otherwise None."""
    found: list[float | None] = []
    usual, variation = 0, None
    for at, size in enumerate(sizes):
        allowed = _MOST_SIZE_VARIATION * usual
        if variation is not None:
            allowed = min(
                allowed, max(_VARIATIONS_ALLOWED * variation, _LEAST_SHARE * usual, _LEAST_BYTES)
            )
        following = sizes[at : at + _CHECKPOINTS_OF_A_NEW_SIZE]
        if size < usual - allowed and not _begin_a_new_size(following, usual):
            found.append(size / usual)
            continue
        found.append(None)
        variation = max(variation or 0, abs(size - usual)) if are_alike(size, usual) else None
        usual = size
    # The first may lack an optimizer's state, but not more.
    if len(sizes) > 1 and sizes[0] < _LEAST_SHARE_OF_WEIGHTS * sizes[1]:
        found[0] = sizes[0] / sizes[1]
    return found


def _begin_a_new_size(sizes: Sequence[int], usual: int) -> bool:
    """Whether these smaller sizes agree so closely that the model itself must have shrunk."""
    if len(sizes) < _CHECKPOINTS_OF_A_NEW_SIZE or sizes[0] < _LEAST_SHARE_OF_WEIGHTS * usual:
        return False
    return max(sizes) - min(sizes) <= _LEAST_SHARE * sizes[0]


def are_alike(first: int, second: int) -> bool:
    """Whether two sizes differ by no more than a pickle's normally does."""
    return abs(first - second) <= _MOST_SIZE_VARIATION * max(first, second)


def _is_weights_only_export(inventory: _Inventory, shares: Mapping[str, float]) -> bool:
    """Whether every shard is smaller, as when torchtitan ends by writing only the weights."""
    shards = {key for key in inventory if key.endswith(".distcp")}
    if not shares or shares.keys() != shards:
        return False
    return min(shares.values()) >= _LEAST_SHARE_OF_WEIGHTS


def _lacks_state(inventory: _Inventory, usual: _Inventory, marker: bool | None) -> bool:
    """Whether writing stopped after the weights, but before all that a resume needs."""
    if _lacks(Role.OPTIMIZER, inventory, usual):
        return True
    companions = (key for key, file in usual.items() if file.role is Role.COMPANION and file.size)
    return not marker and any(key not in inventory or not inventory[key].size for key in companions)


def _lacks(role: Role, inventory: _Inventory, usual: _Inventory) -> bool:
    """Whether a network, an optimizer or a shard that the checkpoint before it had is missing."""
    missing = [key for key, file in usual.items() if file.role is role and key not in inventory]
    if not missing:
        return False
    own = [key for key, file in inventory.items() if file.role is role]
    if set(map(_network_of, own)).issuperset(map(_network_of, missing)):
        return False  # It has the same under another name.
    # With another number of ranks, the same bytes lie in other shards.
    gained = sum(inventory[key].size for key in own if key not in usual)
    grown = sum(max(inventory[key].size - usual[key].size, 0) for key in own if key in usual)
    return gained + grown < (1 - _MOST_SIZE_VARIATION) * sum(usual[key].size for key in missing)


def _network_of(key: str) -> tuple[frozenset[str], tuple[str, ...]]:
    """Identifies what a file holds, whatever its format.

    The result is the same for `model.safetensors` and `pytorch_model.bin`, but not for two shards.
    """
    stem = key.rpartition(".")[0]
    return frozenset(words_in(stem)) - words.MODEL, tuple(re.findall(r"\d+", stem))


def _with_users_files(
    checkpoints: Sequence[Sequence[CheckpointEntry]],
    inventories: Sequence[_Inventory],
    conditions: list[Condition],
) -> list[Condition]:
    """Notes in each checkpoint a file that the user may have added, and that would be lost.

    That is one which `_foreign_file` finds, or one which the newest whole checkpoint lacks.
    """
    whole = [i for i, one in enumerate(conditions) if one.integrity is Integrity.WHOLE]
    newest = set(map(_without_digits, inventories[whole[-1]])) if whole else set()
    for index in whole[:-1] + [
        i for i, c in enumerate(conditions) if c.integrity is Integrity.UNCHECKED
    ]:
        lacking = (
            file.name
            for key, file in inventories[index].items()
            if whole and _may_be_the_users(file) and _without_digits(key) not in newest
        )
        users_file = _foreign_file(checkpoints[index]) or next(lacking, "")
        conditions[index] = conditions[index]._replace(users_file=users_file)
    return conditions


def _may_be_the_users(file: _File) -> bool:
    """Whether a person might add such a file. They add weights and notes, but no optimizer."""
    if file.role is Role.PACKED:
        return False
    return file.role is Role.WEIGHTS or not contents.holds_tensors(file.name)


@lru_cache(maxsize=16384)
def _without_digits(key: str) -> str:
    return re.sub(r"\d+", "", key)


def _foreign_file(parts: Sequence[CheckpointEntry]) -> str:
    """Names a file of a kind that no trainer writes, or one that was added long afterwards."""
    for part in (part for part in parts if part.is_folder):
        tensors = [
            f.modified for f in part.files if part.role_of(f) in (Role.WEIGHTS, Role.OPTIMIZER)
        ]
        saved = max(min(tensors, default=0.0), part.record.modified or 0.0)
        for file in part.files:
            is_late = file.modified > saved + _ADDED_AFTER_SECONDS
            if is_late or not part.is_trainers(file):
                return file.name
    return ""
