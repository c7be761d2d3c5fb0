"""This module sorts checkpoint files into series of similar names, and those into checkpoints.

`netG_epoch_1.pth`, `netD_epoch_1.pth`, `netG_epoch_2.pth` and `netD_epoch_2.pth` are one series of
two checkpoints, each with two parts. `cnn_epoch_1.pt` and `vit_epoch_1.pt` begin two series.
"""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from trainwatch._discovery.path_rules import is_within
from trainwatch._formats.checkpoints import words
from trainwatch._formats.checkpoints.contents import Role, is_index
from trainwatch._formats.checkpoints.layouts import (
    CheckpointEntry,
    CheckpointLayout,
    Rotation,
    is_checkpoints_folder,
)
from trainwatch._formats.checkpoints.names import CheckpointName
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
_LEAST_PERIODIC = 3
# An agent saves once an episode is over, and so a few steps after it was due to.
_MOST_UNEVEN = 0.02
# The parts of one checkpoint are written within this long of each other.
_LONGEST_SAVE_SECONDS = 600.0
_SAME_SAVE_SECONDS = 2.0
_LEAST_PAUSE_SECONDS = 0.5
_CHECKPOINT_WORDS = ("checkpoint", "ckpt")


class FolderContext(NamedTuple):
    """The facts that tell a run's checkpoints from other files in its folder."""

    # The file names of its own logs, and of the logs of the other runs in its folder.
    own_logs: frozenset[str] = frozenset()
    other_logs: frozenset[str] = frozenset()
    # Weights that are older than this were there before the run.
    not_before: float = 0.0
    # The sizes of the folder's weights that have no number, such as `model.pt` and `best.pt`.
    model_sizes: frozenset[int] = frozenset()
    # The folders of its earlier launches. Their checkpoints are no rivals to those of the latest.
    earlier_folders: tuple[str, ...] = ()
    # The files with vague names that were written while the run is known to have been at work.
    timely: frozenset[str] = frozenset()


class Member(NamedTuple):
    """One checkpoint of a series, before its step is known."""

    name: CheckpointName
    checkpoint: Checkpoint
    # The last training losses that it records, if it records any.
    losses: tuple[Point, ...]
    # The total that its job was training to, if it records that.
    max_steps: int | None = None


class CheckpointSeries(NamedTuple):
    """The checkpoints that one job seems to have written under one pattern of names."""

    layout: CheckpointLayout
    # They are in the order of their numbers.
    members: list[Member]
    # A doubt that applies to every member.
    doubt: Ground | None
    is_named_after_log: bool = False

    @property
    def records_losses(self) -> bool:
        """Whether its checkpoints say themselves which job wrote them, and at which step."""
        return any(member.losses for member in self.members)

    @property
    def is_lone(self) -> bool:
        """Whether it is one checkpoint, which no others and no record of its own vouch for."""
        return len(self.members) == 1 and not self.records_losses


class _SeriesKey(NamedTuple):
    """What all the entries of one series have in common."""

    folder: str
    series: str
    # What the names count: epochs, steps, both or nothing.
    counts_epochs: bool
    numbers: int


def series_of(entries: Iterable[CheckpointEntry], context: FolderContext) -> list[CheckpointSeries]:
    """Groups entries into series, and leaves out those that are clearly not this run's.

    A series is left out if it is named after another run's log. One that may or may not be this
    run's is kept with a doubt: it is older than the run, it is one of several anonymous series, or
    it may be data.
    """
    entries = _with_unfamiliar(_without_stray_indexes(list(entries)), context)
    by_key = defaultdict[_SeriesKey, list[CheckpointEntry]](list)
    for alike in _by_template(entries):
        if len(alike) > 1 or not _is_starting_point(alike[0], context):
            name = alike[0].name
            folder = os.path.dirname(alike[0].path)
            by_key[_SeriesKey(folder, name.series, name.counts_epochs, len(name.numbers))] += alike
    earlier = {key for key, found in by_key.items() if _are_old(found, context)}
    # Only a name or a file time can show which job wrote these.
    anonymous = [
        k for k, found in by_key.items() if k not in earlier and _is_anonymous_series(found)
    ]
    owners = {key: _owner_by_name(key.series, context) if key.series else None for key in by_key}
    is_any_ours = any(owners[key] for key in anonymous)
    for key, is_ours in owners.items():
        if is_ours is False or (is_ours is None and is_any_ours and key in anonymous):
            del by_key[key]
    anonymous = [key for key in anonymous if key in by_key]
    doubts = dict.fromkeys(earlier, Ground(Reason.EARLIER_JOB))
    latest = (
        k for k in anonymous if not any(is_within(k.folder, f) for f in context.earlier_folders)
    )
    if len({(key.folder, key.series) for key in latest}) > 1:
        doubts |= dict.fromkeys(anonymous, Ground(Reason.SEVERAL_SERIES))
        _join_series_with_same_numbers(by_key, anonymous)
    grouped = {key: _by_count(found) for key, found in by_key.items() if any(map(_is_main, found))}
    main_parts = [parts[0] for groups in grouped.values() for parts in groups]
    for key, groups in grouped.items():
        last = groups[-1][0]
        if not owners[key] and (
            _may_be_data(last, context) or (last.name.is_vague and last.name.numbers)
        ):
            doubts.setdefault(key, Ground(Reason.MAY_BE_DATA))
    return [
        _series(groups, main_parts, doubts.get(key))._replace(is_named_after_log=bool(owners[key]))
        for key, groups in grouped.items()
    ]


def models_among(
    entries: Iterable[CheckpointEntry], context: FolderContext
) -> list[CheckpointEntry]:
    """Returns the entries with weights that are neither another run's nor from before this one."""
    return [
        entry
        for entry in entries
        if _is_main(entry)
        and not _is_starting_point(entry, context)
        and _owner_by_name(entry.name.series, context) is not False
    ]


def _without_stray_indexes(entries: list[CheckpointEntry]) -> list[CheckpointEntry]:
    """Only beside TensorFlow's data is an `.index` a part of a checkpoint."""
    stems = {entry.path.partition(".data-")[0] for entry in entries if ".data-" in entry.path}
    return [e for e in entries if not is_index(e.path) or os.path.splitext(e.path)[0] in stems]


def _with_unfamiliar(
    entries: list[CheckpointEntry], context: FolderContext
) -> list[CheckpointEntry]:
    """Adds what only its name suggests to the likeliest of the rest.

    Beside checkpoints of a known form, only a folder such as `best_model` counts.
    """
    unfamiliar = [entry for entry in entries if entry.layout.is_unfamiliar]
    folders = {entry.path for entry in unfamiliar}
    known = [e for e in entries if folders.isdisjoint((e.path, os.path.dirname(e.path)))]
    if any(entry.is_clear and _is_main(entry) for entry in known):
        unfamiliar = [e for e in unfamiliar if e.is_folder and not e.name.numbers]
    return _likeliest(known, context) + unfamiliar


def _likeliest(entries: list[CheckpointEntry], context: FolderContext) -> list[CheckpointEntry]:
    """Leaves out the files whose names say little, if there are others.

    Beside those, `model.pt` may be a base model or an export, and is nothing to choose. But
    `checkpoint.pt` is what a job overwrites at each save.
    """
    vague = [entry for entry in entries if entry.name.is_vague]
    clear = [entry for entry in entries if not entry.name.is_vague]
    counted = [entry for entry in clear if not entry.name.is_plain]
    if not any(entry.name.numbers for entry in counted):
        periodic = (alike for alike in _by_template(vague) if _are_periodic(alike, context))
        counted += [entry for alike in periodic for entry in alike]
    if counted:
        latest = [entry for entry in entries if _is_overwritten(entry, counted)]
        # Early stopping keeps its best as `gpt_checkpoint.pt`, so that is not called the last.
        return counted + [_as_plain(e) if e.name.is_vague else _as_last(e) for e in latest]
    named = [entry for entry in vague if _owner_by_name(entry.name.series, context)]
    # Where runs share the folder, a plain `model.pt` may be any one's.
    if named and (context.other_logs or not clear):
        return named
    timely = _by_template(entry for entry in vague if entry.path in context.timely)
    # A lone number may be part of a model's name, as in `resnet_50.pt`.
    return clear or [one if alike[1:] else _as_plain(one) for alike in timely for one in alike]


def _are_periodic(entries: Sequence[CheckpointEntry], context: FolderContext) -> bool:
    """Whether some files are evenly numbered, were saved one by one, and are as large as a model.

    `resnet_18` and `resnet_50` are not evenly numbered, and files of data are written in a burst.
    """
    ordered = sorted(entries, key=lambda entry: entry.name.numbers)
    gaps = [(b.name.number or 0) - (a.name.number or 0) for a, b in pairwise(ordered)]
    seconds = ordered[-1].modified - ordered[0].modified
    if len(ordered) < _LEAST_PERIODIC or seconds < _LEAST_PAUSE_SECONDS * len(gaps):
        return False
    if len(gaps) >= _LEAST_PERIODIC and gaps[-1] < gaps[0]:
        gaps.pop()  # A job writes one more checkpoint as it ends.
    if max(gaps) - min(gaps) > _MOST_UNEVEN * min(gaps):
        return False
    sizes = context.model_sizes
    return not sizes or any(are_alike(ordered[0].bytes, size) for size in sizes)


def _is_overwritten(entry: CheckpointEntry, others: Sequence[CheckpointEntry]) -> bool:
    """Whether it is a `checkpoint.pt` of the latest save. Early stopping keeps its best so, too."""
    if not (entry.name.is_plain and _is_called_checkpoint(entry.name, others)):
        return False
    # The best is often a copy of it, and is then a little newer.
    newer = (one for one in others if one.modified > entry.modified + _SAME_SAVE_SECONDS)
    return all(
        one.name.label == "best" and one.modified <= entry.modified + _LONGEST_SAVE_SECONDS
        for one in newer
    )


def _is_called_checkpoint(name: CheckpointName, others: Sequence[CheckpointEntry]) -> bool:
    """Whether it is `checkpoint.pt`, or `gpt_checkpoint.pt` beside others of `gpt`."""
    own = words_in(name.template.rpartition(".")[0])
    if not name.is_vague:
        return bool(own) and own[0] in _CHECKPOINT_WORDS
    kin = (name.series, f"{name.series}_best", f"best_{name.series}")
    has_kin = any(one.name.series in kin for one in others)
    return bool(own) and own[-1] in _CHECKPOINT_WORDS and has_kin


def _as_last(entry: CheckpointEntry) -> CheckpointEntry:
    return entry._replace(name=entry.name._replace(series="last", label="last"))


def _as_plain(entry: CheckpointEntry) -> CheckpointEntry:
    return entry._replace(name=CheckpointName(os.path.basename(entry.path), entry.name.series))


def _by_template(entries: Iterable[CheckpointEntry]) -> Iterable[list[CheckpointEntry]]:
    found = defaultdict[tuple[str, str], list[CheckpointEntry]](list)
    for entry in entries:
        found[os.path.dirname(entry.path), entry.name.template].append(entry)
    return found.values()


def _is_starting_point(entry: CheckpointEntry, context: FolderContext) -> bool:
    """Whether a file that is in no series is a model from before the run, such as its base."""
    if entry.record.step is not None:
        return False
    is_named_so = not words.STARTING_POINT.isdisjoint(words_in(entry.name.template))
    # As `768-v-ema.ckpt` does, where the number is a resolution.
    begins_with_number = entry.name.template.startswith("#") and bool(entry.name.series)
    return is_named_so or begins_with_number or _are_old([entry], context)


def _may_be_data(entry: CheckpointEntry, context: FolderContext) -> bool:
    """Whether a file may hold data instead of a model.

    `resnet_epoch_3.pt` and `forecast_epoch_3.pt` look alike, so any sign of data counts.
    """
    if entry.is_folder or entry.layout.resume_form or entry.name.label:
        return False
    own = words_in(entry.name.template.rpartition(".")[0])
    if any(word in words.MODEL or word in words.NETWORKS for word in own):
        return False
    is_in_checkpoints_folder = is_checkpoints_folder(os.path.basename(os.path.dirname(entry.path)))
    others = [word for word in words_in(entry.name.series) if len(word) > _LONGEST_ABBREVIATION]
    if not entry.name.series:
        return not own and not is_in_checkpoints_folder
    is_plural = any(word.endswith("s") and not word.endswith("ss") for word in others)
    sizes = context.model_sizes
    is_model_elsewhere = bool(sizes) and not any(are_alike(entry.bytes, size) for size in sizes)
    return is_plural or (is_model_elsewhere and not is_in_checkpoints_folder)


def _are_old(entries: Sequence[CheckpointEntry], context: FolderContext) -> bool:
    """Whether all of these were written before the run, and record no step of their own."""
    return all(s.record.step is None and s.modified < context.not_before for s in entries)


def _is_anonymous_series(entries: Sequence[CheckpointEntry]) -> bool:
    """Whether these are periodic checkpoints that do not record which job wrote them."""
    has_record = any(entry.record.step is not None for entry in entries)
    return (
        not has_record and not entries[0].name.label and len({s.name.numbers for s in entries}) > 1
    )


def _owner_by_name(series: str, context: FolderContext) -> bool | None:
    """Whether a series is called after one of our logs or after another run's. None if neither."""
    own_words = job_words(series)

    def likeness(logs: Iterable[str]) -> int:
        return max((len(named) for named in map(job_words, logs) if named <= own_words), default=0)

    ours, theirs = likeness(context.own_logs), likeness(context.other_logs)
    return None if ours == theirs else ours > theirs


def _join_series_with_same_numbers(
    by_key: dict[_SeriesKey, list[CheckpointEntry]], keys: Sequence[_SeriesKey]
) -> None:
    """Joins series that have the same numbers, since they may be the networks of one job.

    Series whose names differ only in digits are folds or seeds, and stay apart.
    """
    counts = {key: {entry.name.numbers for entry in by_key[key]} for key in keys}
    lettered = Counter(words_in(key.series) for key in keys)
    firsts: list[_SeriesKey] = []
    for key in (key for key in keys if lettered[words_in(key.series)] == 1):
        alike = (f for f in firsts if f._replace(series=key.series) == key)
        if first := next((f for f in alike if len(counts[f] ^ counts[key]) <= 1), None):
            by_key[first] += by_key.pop(key)
        else:
            firsts.append(key)


def _by_count(entries: Sequence[CheckpointEntry]) -> list[list[CheckpointEntry]]:
    """Returns the parts of each checkpoint, with its main weights first."""
    found = defaultdict[tuple[int, ...], list[CheckpointEntry]](list)
    for entry in entries:
        found[entry.name.numbers].append(entry)
    return [parts for count in sorted(found) for parts in _checkpoints_among(found[count])]


def _checkpoints_among(entries: list[CheckpointEntry]) -> Iterator[list[CheckpointEntry]]:
    """Groups entries that share their numbers. They are normally the parts of one checkpoint.

    If two names differ only in their score, each entry is a checkpoint of its own.
    """
    if len({entry.name.template for entry in entries}) < len(entries):
        yield from (
            [entry] for entry in sorted(entries, key=lambda entry: (entry.modified, entry.path))
        )
    else:
        yield sorted(entries, key=_main_part_first) if len(entries) > 1 else entries


def _is_main(entry: CheckpointEntry) -> bool:
    """Whether an entry can be a checkpoint by itself, which an optimizer's file cannot."""
    return entry.is_folder or entry.role_of(entry.files[0]) is Role.WEIGHTS


def _main_part_first(entry: CheckpointEntry) -> tuple[bool, bool, int, str]:
    has_weights = any(entry.role_of(file) is Role.WEIGHTS for file in entry.files)
    networks = [
        words.NETWORKS.index(w) for w in words_in(entry.name.template) if w in words.NETWORKS
    ]
    return not has_weights, entry.is_folder, max(networks, default=-1), entry.path


def _series(
    groups: list[list[CheckpointEntry]], main_parts: Sequence[CheckpointEntry], doubt: Ground | None
) -> CheckpointSeries:
    """Builds a series from the parts of its checkpoints, and has their integrity judged."""
    first = groups[0][0]
    if len(groups) == 1:
        conditions, doubt = (
            [condition_alone(groups[0], main_parts)],
            doubt or Ground(Reason.STEP_UNCERTAIN if first.name.is_plain else Reason.NO_SERIES),
        )
    else:
        conditions = conditions_of(groups)
    folder = os.path.dirname(first.path)
    series = os.path.join(folder, first.name.template)
    members = [_member(*pair, series) for pair in zip(groups, conditions, strict=True)]
    layout = first.layout
    # Any script may copy a trainer's names. Only the trainer's marker shows how it rotates.
    if layout.read_record and not any(parts[0].record.is_finished for parts in groups):
        layout = layout._replace(rotation=Rotation.UNKNOWN)
    return CheckpointSeries(layout, members, doubt)


def _member(parts: list[CheckpointEntry], condition: Condition, series: str) -> Member:
    """Combines the parts of one checkpoint. Its step is filled in later."""
    main_part = parts[0]
    # kohya resumes from the folder that it writes beside its weights.
    resumed = next(
        (part for part in parts if part.is_folder and part.layout.resume_form), main_part
    )
    checkpoint = Checkpoint(
        main_part.path,
        NO_STEP,
        exists=True,
        bytes=sum(part.bytes for part in parts),
        modified=max(part.modified for part in parts),
        integrity=condition.integrity,
        resumable=condition.resumable,
        resume_form=resumed.layout.resume_form,
        resume_path="" if resumed is main_part else resumed.path,
        label=main_part.name.label,
        is_estimated=main_part.name.step is None,
        other_parts=tuple(CheckpointPart(part.path, part.bytes) for part in parts[1:]),
        series=series,
        named_scores=main_part.name.scores,
        doubt=_doubt_of(parts, condition),
    )
    return Member(main_part.name, checkpoint, main_part.record.losses, main_part.record.max_steps)


def _doubt_of(parts: Sequence[CheckpointEntry], condition: Condition) -> Ground | None:
    """A teacher that was trained last week has the same numbers as its student of today."""
    times = [part.modified for part in parts]
    if max(times) - min(times) > _LONGEST_SAVE_SECONDS:
        return Ground(Reason.TIMES_DO_NOT_FIT)
    if any(part.layout.is_unfamiliar for part in parts):
        return Ground(Reason.UNKNOWN_LAYOUT)
    return Ground(Reason.USERS_FILE, condition.users_file) if condition.users_file else None
