"""Sorts saves into series of like names, and each series into checkpoints.

`netG_epoch_1.pth`, `netD_epoch_1.pth`, `netG_epoch_2.pth` and `netD_epoch_2.pth` are one series
of two checkpoints, each with two parts. `cnn_epoch_1.pt` and `vit_epoch_1.pt` begin two series.
"""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from trainwatch._formats.checkpoints import words
from trainwatch._formats.checkpoints.contents import Role
from trainwatch._formats.checkpoints.names import CheckpointName
from trainwatch._formats.checkpoints.save import SHELF, CheckpointEntry, CheckpointLayout, Rotation
from trainwatch._formats.checkpoints.words import words_in
from trainwatch._model.checkpoint import Checkpoint, CheckpointPart, Ground, Reason
from trainwatch._model.series import NO_STEP, Point
from trainwatch._runs.checkpoints.integrity import (
    Condition,
    are_alike,
    condition_alone,
    conditions_of,
)
from trainwatch._runs.matching.validation_logs import job_words

_LONGEST_ABBREVIATION = 3


class Neighbourhood(NamedTuple):
    """What tells a run's saves from the others in its folder."""

    # The file names of its own logs, and of the logs of the other runs in its folder.
    own_logs: frozenset[str] = frozenset()
    other_logs: frozenset[str] = frozenset()
    # Weights that are older than this were there before the run.
    not_before: float = 0.0
    # The sizes of the weights beside it that have no number, such as `model.pt` and `best.pt`.
    model_sizes: frozenset[int] = frozenset()


class Member(NamedTuple):
    """One checkpoint of a series, before its step is known."""

    name: CheckpointName
    checkpoint: Checkpoint
    # The last training losses that it records, if it records any.
    losses: tuple[Point, ...]


class CheckpointSeries(NamedTuple):
    layout: CheckpointLayout
    # In the order of their numbers.
    members: list[Member]
    # A doubt that applies to every member.
    doubt: Ground | None

    @property
    def records_losses(self) -> bool:
        """Whether its checkpoints say themselves which job wrote them, and at which step."""
        return any(member.losses for member in self.members)


class _Key(NamedTuple):
    folder: str
    series: str
    # What the names count: epochs, steps, both or nothing.
    counts_epochs: bool
    numbers: int


def series_of(saves: Iterable[CheckpointEntry], around: Neighbourhood) -> list[CheckpointSeries]:
    by_key = defaultdict[_Key, list[CheckpointEntry]](list)
    for alike in _by_template(saves):
        if len(alike) > 1 or not _is_starting_point(alike[0], around):
            name = alike[0].name
            folder = os.path.dirname(alike[0].path)
            by_key[_Key(folder, name.series, name.counts_epochs, len(name.numbers))] += alike
    earlier = {key for key, found in by_key.items() if _are_old(found, around)}
    # Only a name or a file time tells whose these are.
    unsigned = [k for k, found in by_key.items() if k not in earlier and _is_unsigned_series(found)]
    owners = {key: _owner_by_name(key.series, around) if key.series else None for key in by_key}
    is_any_ours = any(owners[key] for key in unsigned)
    for key, is_ours in owners.items():
        if is_ours is False or (is_ours is None and is_any_ours and key in unsigned):
            del by_key[key]
    unsigned = [key for key in unsigned if key in by_key]
    doubts = dict.fromkeys(earlier, Ground(Reason.EARLIER_JOB))
    if len({(key.folder, key.series) for key in unsigned}) > 1:
        doubts |= dict.fromkeys(unsigned, Ground(Reason.SEVERAL_SERIES))
        _join_those_saved_together(by_key, unsigned)
    grouped = {key: _by_count(found) for key, found in by_key.items() if any(map(_is_main, found))}
    leads = [parts[0] for groups in grouped.values() for parts in groups]
    for key, groups in grouped.items():
        if not owners[key] and _may_be_data(groups[-1][0], around):
            doubts.setdefault(key, Ground(Reason.MAY_BE_DATA))
    return [_series(groups, leads, doubts.get(key)) for key, groups in grouped.items()]


def _by_template(saves: Iterable[CheckpointEntry]) -> Iterable[list[CheckpointEntry]]:
    found = defaultdict[tuple[str, str], list[CheckpointEntry]](list)
    for save in saves:
        found[os.path.dirname(save.path), save.name.template].append(save)
    return found.values()


def _is_starting_point(save: CheckpointEntry, around: Neighbourhood) -> bool:
    """Whether a file that is in no series is a model from before the run, such as its base."""
    if save.testimony.step is not None:
        return False
    is_called_so = not words.STARTING_POINT.isdisjoint(words_in(save.name.template))
    # As `768-v-ema.ckpt` does, where the number is a resolution.
    begins_with_number = save.name.template.startswith("#") and bool(save.name.series)
    return is_called_so or begins_with_number or _are_old([save], around)


def _may_be_data(save: CheckpointEntry, around: Neighbourhood) -> bool:
    """`resnet_epoch_3.pt` and `forecast_epoch_3.pt` look alike, so any sign of data counts."""
    if save.is_folder or save.layout.resume_form or save.name.label:
        return False
    own = words_in(save.name.template.rpartition(".")[0])
    if any(word in words.MODEL or word in words.NETWORKS for word in own):
        return False
    is_shelved = SHELF.fullmatch(os.path.basename(os.path.dirname(save.path))) is not None
    others = [word for word in words_in(save.name.series) if len(word) > _LONGEST_ABBREVIATION]
    if not save.name.series:
        return not own and not is_shelved
    is_plural = any(word.endswith("s") and not word.endswith("ss") for word in others)
    sizes = around.model_sizes
    is_model_elsewhere = bool(sizes) and not any(are_alike(save.bytes, size) for size in sizes)
    return is_plural or (is_model_elsewhere and not is_shelved)


def _are_old(saves: Sequence[CheckpointEntry], around: Neighbourhood) -> bool:
    return all(s.testimony.step is None and s.modified < around.not_before for s in saves)


def _is_unsigned_series(saves: Sequence[CheckpointEntry]) -> bool:
    """Whether these are periodic saves that do not record which job wrote them."""
    is_signed = any(save.testimony.step is not None for save in saves)
    return not is_signed and not saves[0].name.label and len({s.name.numbers for s in saves}) > 1


def _owner_by_name(series: str, around: Neighbourhood) -> bool | None:
    """Whether a series is called after one of our logs or after another run's. None if neither."""
    own_words = job_words(series)

    def likeness(logs: Iterable[str]) -> int:
        return max((len(named) for named in map(job_words, logs) if named <= own_words), default=0)

    ours, theirs = likeness(around.own_logs), likeness(around.other_logs)
    return None if ours == theirs else ours > theirs


def _join_those_saved_together(
    by_key: dict[_Key, list[CheckpointEntry]], keys: Sequence[_Key]
) -> None:
    """Series with the same numbers may be networks of one job, so they are shown together.

    Those that differ only in digits are folds or seeds, and stay apart.
    """
    counts = {key: {save.name.numbers for save in by_key[key]} for key in keys}
    lettered = Counter(words_in(key.series) for key in keys)
    firsts: list[_Key] = []
    for key in (key for key in keys if lettered[words_in(key.series)] == 1):
        alike = (f for f in firsts if f._replace(series=key.series) == key)
        if first := next((f for f in alike if len(counts[f] ^ counts[key]) <= 1), None):
            by_key[first] += by_key.pop(key)
        else:
            firsts.append(key)


def _by_count(saves: Sequence[CheckpointEntry]) -> list[list[CheckpointEntry]]:
    """The parts of each checkpoint, with its main weights first."""
    found = defaultdict[tuple[int, ...], list[CheckpointEntry]](list)
    for save in saves:
        found[save.name.numbers].append(save)
    return [parts for count in sorted(found) for parts in _checkpoints_among(found[count])]


def _checkpoints_among(saves: list[CheckpointEntry]) -> Iterator[list[CheckpointEntry]]:
    """Names that differ only in their score are of different moments, whatever their number."""
    if len({save.name.template for save in saves}) < len(saves):
        yield from ([save] for save in sorted(saves, key=lambda save: (save.modified, save.path)))
    else:
        yield sorted(saves, key=_prominence) if len(saves) > 1 else saves


def _is_main(save: CheckpointEntry) -> bool:
    """An optimizer's or a scheduler's file is no checkpoint by itself."""
    return save.is_folder or save.role_of(save.files[0]) is Role.WEIGHTS


def _prominence(save: CheckpointEntry) -> tuple[bool, bool, int, str]:
    has_weights = any(save.role_of(file) is Role.WEIGHTS for file in save.files)
    networks = [
        words.NETWORKS.index(w) for w in words_in(save.name.template) if w in words.NETWORKS
    ]
    return not has_weights, save.is_folder, max(networks, default=-1), save.path


def _series(
    groups: list[list[CheckpointEntry]], leads: Sequence[CheckpointEntry], doubt: Ground | None
) -> CheckpointSeries:
    first = groups[0][0]
    if len(groups) == 1:
        conditions, doubt = [condition_alone(groups[0], leads)], doubt or Ground(Reason.NO_SERIES)
    else:
        conditions = conditions_of(groups)
    folder = os.path.dirname(first.path)
    series = os.path.join(folder, first.name.template)
    members = [_member(*pair, series) for pair in zip(groups, conditions, strict=True)]
    layout = first.layout
    # Any loop may use a trainer's names. Only its marks show that it rotates as that trainer does.
    if layout.witness and not any(parts[0].testimony.is_finished for parts in groups):
        layout = layout._replace(rotation=Rotation.UNKNOWN)
    return CheckpointSeries(layout, members, doubt)


def _member(parts: list[CheckpointEntry], condition: Condition, series: str) -> Member:
    lead = parts[0]
    # kohya goes on from the folder that it saves beside its weights.
    resumed = next((part for part in parts if part.is_folder and part.layout.resume_form), lead)
    checkpoint = Checkpoint(
        lead.path,
        NO_STEP,
        exists=True,
        bytes=sum(part.bytes for part in parts),
        modified=max(part.modified for part in parts),
        integrity=condition.integrity,
        resumable=condition.resumable,
        resume_form=resumed.layout.resume_form,
        resume_path="" if resumed is lead else resumed.path,
        label=lead.name.label,
        is_estimated=lead.name.step is None,
        other_parts=tuple(CheckpointPart(part.path, part.bytes) for part in parts[1:]),
        series=series,
        named_scores=lead.name.scores,
        doubt=Ground(Reason.USERS_FILE, condition.users_file) if condition.users_file else None,
    )
    return Member(lead.name, checkpoint, lead.testimony.losses)
