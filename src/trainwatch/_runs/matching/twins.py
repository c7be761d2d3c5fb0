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
            yield Twins(first, second, evidence)


def moves_of_twins(logs: Sequence[Log], moves: Mapping[str, Move], memo: Memo) -> dict[str, Move]:
    """Moves what is in a twin's folder to the other's, if they are near and ended together."""
    folders = {
        log: folder
        for log in logs
        if (folder := moves[log.key].folder if log.key in moves else log.provenance.folder)
    }

    def are_apart(first: Log, second: Log) -> bool:
        is_together = abs(first.written - second.written) < _TOGETHER_SECONDS
        return is_together and _are_near(folders[first], folders[second])

    found = dict[str, Move]()
    for first, second, evidence in twins_among(list(folders), are_apart, memo):
        host, guest = sorted((first, second), key=lambda log: _turn_as_host(log, folders[log]))
        home, away = folders[host], folders[guest]
        beside = [log for log, folder in folders.items() if folder == away]
        formats = {log.provenance.format for log in beside if log.series and _is_a_main_file(log)}
        if home != away and formats <= {guest.provenance.format}:
            found |= {
                log.key: Move(home, f"it agrees with {host.file_name}: {evidence}")
                for log in beside
            }
            folders |= dict.fromkeys(beside, home)
    return found


def _openings_of(log: Log) -> frozenset[bytes]:
    """Returns the first values of its main results, as far as the least exact file keeps them."""
    names = sorted(filter(metrics.is_score, log.series), key=metrics.kind)[:_CURVES_TRIED]
    curves = filter(None, (*map(log.series.get, names), log.loss))
    with np.errstate(all="ignore"):
        openings = [one.values[:_OPENING_POINTS].astype(np.float32) for one in curves]
    return frozenset(one.tobytes() for one in openings if len(set(one.tolist())) == _OPENING_POINTS)


def _lone(logs: Sequence[Log]) -> list[Log]:
    """Returns those that are the only one of their format."""
    by_format = defaultdict[str, list[Log]](list)
    for log in logs:
        by_format[log.provenance.format].append(log)
    return [alike[0] for alike in by_format.values() if len(alike) == 1]


def _is_a_main_file(log: Log) -> bool:
    return not (log.traits.is_console or log.traits.is_side_log)


def _are_near(first: str, second: str) -> bool:
    if first == second or not (os.path.isabs(first) and os.path.isabs(second)):
        return False
    shared = os.path.commonpath((first, second)).count(os.sep)
    return all(folder.count(os.sep) - shared <= _MOST_LEVELS for folder in (first, second))


def _turn_as_host(log: Log, folder: str) -> tuple[bool, int, int]:
    """A job's own folder is seldom a tracker's, and lies above those of its loggers."""
    return log.tracking is not None, folder.count(os.sep), -log.traits.precedence
