"""Sets the files of late scores aside, before the other logs are matched into runs.

They join their runs afterwards, in `checkpoints/late_scores.py`. So they can neither look like a
launch nor count as a sign of life.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence

from trainwatch._model.log import Log
from trainwatch._runs.matching import values
from trainwatch._runs.matching.part_files import is_declared_part
from trainwatch._runs.matching.validation_logs import is_validation_log, job_words, joined

# A table of steps belongs to a run at most this many folders above it.
_MOST_LEVELS = 2


def without_sheets(logs: Sequence[Log]) -> tuple[list[Log], list[Log]]:
    """Returns the logs to match, and one log for each file of late scores."""
    if not any(log.sheet for log in logs):
        return list(logs), []
    by_folder = defaultdict[str, list[Log]](list)
    for log in logs:
        if log.series and not log.sheet:
            by_folder[log.provenance.folder].append(log)
    folder_names = {os.path.basename(folder) for folder in by_folder}
    sheets: dict[str, Log] = {}
    for log in logs:
        if log.sheet and _is_late(log, by_folder, folder_names):
            sheets.setdefault(log.provenance.path, log)
    return [log for log in logs if log.provenance.path not in sheets], list(sheets.values())


def _is_late(log: Log, by_folder: Mapping[str, list[Log]], folder_names: set[str]) -> bool:
    """Whether a table scores another log's run. If not, it is a log like any other."""
    assert log.sheet is not None
    if log.is_blank:
        return True
    is_a_trainers = log.traits.framework or (log.traits.family and not log.traits.is_export)
    if log.provenance.attached or is_a_trainers or is_declared_part(log):
        return False
    folder = os.path.dirname(log.provenance.path)
    hosts = by_folder.get(folder, [])
    for _ in range(_MOST_LEVELS):
        if not hosts and _is_for_scores(os.path.basename(folder)):
            hosts = by_folder.get(folder := os.path.dirname(folder), [])
    if any(any(values.compare(log, host).agrees) for host in hosts):
        return False
    if log.sheet.names_models and (hosts or log.positional or not _is_of_its_folder(log)):
        paths = {score.subject.model for score in log.sheet.scores}
        if any(not folder_names.isdisjoint(path.split("/")[-3:]) for path in paths):
            return True
    files = {host.traits.family or host.key for host in hosts if not host.traits.is_console}
    trainings = [host for host in hosts if host.loss or host.traits.counts_training]
    if not trainings or len(files) > 1 + any(map(is_validation_log, hosts)):
        return False
    return not _is_the_loops_own(log, trainings)


def _is_of_its_folder(log: Log) -> bool:
    """Whether it names checkpoints in its own folder, as the only log of a run may."""
    assert log.sheet is not None
    name = os.path.basename(log.provenance.folder)
    return name in log.sheet.scores[0].subject.model.split("/")


def _is_for_scores(folder_name: str) -> bool:
    words = ("eval", "score", "result", "bench", "test", "val", "metric")
    return any(word in folder_name.lower() for word in words)


def _is_the_loops_own(log: Log, trainings: Sequence[Log]) -> bool:
    """Whether it has kept in step with the training log, as the loop's own `val.csv` does."""
    assert log.sheet is not None
    steps = [score.subject.step or 0 for score in log.sheet.scores]
    if log.sheet.names_models or not is_validation_log(log):
        return False
    # A loop goes back only when its job is resumed.
    is_resumed = any(host.curves.resumes for host in trainings)
    if steps != sorted(steps) and not is_resumed:
        return False
    is_another_jobs = job_words(log.file_name) and all(job_words(h.file_name) for h in trainings)
    return bool(is_another_jobs) or joined(log, [trainings]) is not None
