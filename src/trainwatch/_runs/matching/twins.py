"""Finds the logs of one job that every other rule has left in separate runs.

Two writers of one job record the same numbers, whatever they call them and wherever they lie:

    trial_3/result.json                  metrics/mAP50   0.31207  0.52841  0.60112
    trial_3/wandb/run-1/run-1.wandb      metrics/mAP50   0.31207  0.52841  0.60112

A job that is run again with its seed repeats its values too. So the two must be of different
formats, and must each be the only one of its format to fit.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from trainwatch._discovery.path_rules import is_within
from trainwatch._model import metrics
from trainwatch._model.log import Log
from trainwatch._runs.matching.facts import Memo, Move
from trainwatch._runs.matching.overlaps import why_same_results

_OPENING_POINTS, _CURVES_TRIED = 3, 3
_MOST_LEVELS = 3
_TOGETHER_SECONDS = 600.0


class Twins(NamedTuple):
    first: Log
    second: Log
    evidence: str
    # Neither has more than one result that the other lacks.
    end_alike: bool


def twins_among(
    logs: Sequence[Log], are_apart: Callable[[Log, Log], bool], memo: Memo
) -> Iterator[Twins]:
    """Yields each pair of logs that have the same results, and that `are_apart` so far."""
    files = [log for log in logs if log.series and not log.traits.is_console]
    if len({log.provenance.format for log in files}) < 2:
        return
    by_opening = defaultdict[bytes, list[Log]](list)
    for log in files:
        for opening in memo(_openings_of, log):
            by_opening[opening].append(log)
    pairs = (pair for alike in by_opening.values() for pair in combinations(_lone(alike), 2))
    for first, second in dict.fromkeys(pairs):
        if are_apart(first, second) and (evidence := memo(why_same_results, first, second)):
            ours, theirs = memo(_openings_of, first), memo(_openings_of, second)
            end_alike = any(abs(ours[key] - theirs[key]) <= 1 for key in ours.keys() & theirs)
            yield Twins(first, second, evidence, end_alike)


def moves_of_twins(logs: Sequence[Log], moves: Mapping[str, Move], memo: Memo) -> dict[str, Move]:
    """Moves what is in a twin's folder to the other's, if the two are of one job."""
    folders, by_folder = dict[Log, str](), defaultdict[str, list[Log]](list)
    for log in logs:
        if folder := moves[log.key].folder if log.key in moves else log.provenance.folder:
            folders[log] = folder
            by_folder[folder].append(log)

    def are_apart(first: Log, second: Log) -> bool:
        return _are_near(folders[first], folders[second])

    found = dict[str, Move]()
    for twins in twins_among(list(folders), are_apart, memo):
        host, guest = sorted(twins[:2], key=lambda log: _turn_as_host(log, folders[log]))
        home, away = folders[host], folders[guest]
        formats = {log.provenance.format for log in by_folder[away] if _is_a_main_file(log)}
        if _are_of_one_job(twins, is_within(away, home)) and formats <= {guest.provenance.format}:
            move = Move(home, f"it agrees with {host.file_name}: {twins.evidence}")
            for log in by_folder.pop(away):
                found[log.key], folders[log] = move, home
                by_folder[home].append(log)
    return found


def _are_of_one_job(twins: Twins, is_nested: bool) -> bool:
    """Folders side by side may be those of a longer and a shorter job with one seed."""
    is_together = abs(twins.first.written - twins.second.written) < _TOGETHER_SECONDS
    return is_together and (is_nested or twins.end_alike)


def _openings_of(log: Log) -> dict[bytes, int]:
    """Returns the length of each main result by its first values, as float32 keeps those."""
    names = sorted(filter(metrics.is_score, log.series), key=metrics.kind)[:_CURVES_TRIED]
    found = {}
    for curve in filter(None, (*map(log.series.get, names), log.loss)):
        with np.errstate(all="ignore"):
            opening = curve.values[:_OPENING_POINTS].astype(np.float32)
        if len(set(opening.tolist())) == _OPENING_POINTS:
            found[opening.tobytes()] = len(curve)
    return found


def _lone(logs: Sequence[Log]) -> list[Log]:
    """Returns those that are the only one of their format."""
    by_format = defaultdict[str, list[Log]](list)
    for log in logs:
        by_format[log.provenance.format].append(log)
    return [alike[0] for alike in by_format.values() if len(alike) == 1]


def _is_a_main_file(log: Log) -> bool:
    return bool(log.series) and not (log.traits.is_console or log.traits.is_side_log)


def _are_near(first: str, second: str) -> bool:
    if first == second or not (os.path.isabs(first) and os.path.isabs(second)):
        return False
    shared = os.path.commonpath((first, second)).count(os.sep)
    return all(folder.count(os.sep) - shared <= _MOST_LEVELS for folder in (first, second))


def _turn_as_host(log: Log, folder: str) -> tuple[bool, int, int]:
    """A job's own folder is seldom a tracker's, and lies above those of its loggers."""
    return log.tracking is not None, folder.count(os.sep), -log.traits.precedence
