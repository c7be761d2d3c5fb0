"""Which of the files in one folder were written by the same job."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trainwatch._model.log import Log
from trainwatch._model.series import NO_STEP, Floats, Series
from trainwatch._tracking.sources import FileSource, StateChain

_COMPARED = 16


def split_into_runs(sources: Sequence[FileSource]) -> list[list[FileSource]]:
    """Each group starts with the source that names it."""
    groups: dict[str, list[FileSource]] = {}
    loose = []
    for source in sources:
        if family := _family(source):
            groups.setdefault(family, []).append(source)
        else:
            loose.append(source)
    runs = list(groups.values())
    for source in sorted(loose, key=lambda s: (not s.log.names, _is_console(s), s.log.positional)):
        newest_first = sorted(runs, key=lambda run: -max(member.written for member in run))
        newest_first.sort(key=lambda run: not any(_same_stem(source, member) for member in run))
        if run := next((run for run in newest_first if _belongs(source, run)), None):
            run.append(source)
        elif source.log.names or not _is_console(source) or _stands_alone(source, bool(runs)):
            runs.append([source])
    return runs


def agreement(first: Log, second: Log, from_step: int = NO_STEP) -> list[bool]:
    """Whether two logs have the same values, at a few of the steps that both have."""
    loss = first.loss()
    shared = [name for name in first.names if name != "epoch" and second.series(name)]
    name = loss.name if loss and loss.name in shared else next(iter(shared), None)
    ours, theirs = first.series(name), second.series(name)
    if not ours or not theirs:
        return []
    if first.positional != second.positional:
        count = min(len(ours), len(theirs), _COMPARED)
        return _close(ours.values[:count], theirs.values[:count])
    return _compare(ours, theirs, from_step)


def _compare(ours: Series, theirs: Series, from_step: int) -> list[bool]:
    low = ours.count_before(max(from_step, theirs.first.step))
    high = ours.count_before(theirs.last.step + 1)
    if high <= low:
        return []
    picked = np.unique(np.linspace(low, high - 1, _COMPARED).astype(np.int64))
    matches = theirs.steps.searchsorted(ours.steps[picked])
    both = theirs.steps[matches] == ours.steps[picked]
    return _close(ours.values[picked[both]], theirs.values[matches[both]])


def _close(ours: Floats, theirs: Floats) -> list[bool]:
    with np.errstate(all="ignore"):  # consoles keep four digits, or four decimals
        return list(np.isclose(ours, theirs, rtol=2e-3, atol=1e-4, equal_nan=True).tolist())


def _is_console(source: FileSource) -> bool:
    return source.reader is not None and source.reader.format == "console"


def _family(source: FileSource) -> str | None:
    format_ = source.reader.format if source.reader else ""
    if format_ == "trainwatch" or isinstance(source, StateChain):
        return "trainer"
    if format_ == "tensorboard":
        return "trainer" if source.log.by_trainer else "events"
    return None


def _same_stem(first: FileSource, second: FileSource) -> bool:
    """As `job.out` and `job.err` have."""
    return Path(first.path).with_suffix("") == Path(second.path).with_suffix("")


def _stands_alone(console: FileSource, has_company: bool) -> bool:
    """A log with no metrics yet is a run if it shows training under way."""
    log = console.log
    under_way = log.max_steps and (log.crash or (log.step or 0) < log.max_steps or log.by_trainer)
    asked_for = console.named or console.attached_to
    return bool(asked_for or (under_way and (log.by_trainer or not has_company)))


def _belongs(source: FileSource, run: list[FileSource]) -> bool:
    log = source.log
    if source.attached_to:
        return True
    totals = {member.log.max_steps for member in run} - {None}
    same_total = log.max_steps is None or not totals or log.max_steps in totals
    anchored = any(_family(member) == "trainer" for member in run)
    if not log.names and _is_console(source):
        if any(_same_stem(source, member) for member in run):
            return True
        if all(map(_is_console, run)):
            return False
        if log.by_trainer:
            return any(member.log.by_trainer for member in run)
        ended = any(member.log.finished for member in run)
        return (same_total and log.max_steps is not None) or not (
            ended or (anchored and not same_total)
        )
    verdicts = [agreement(log, member.log) for member in run]
    if any(sum(verdict) * 2 > len(verdict) for verdict in verdicts):
        return True
    # An output folder that was used again holds several launches of one run.
    by_trainer = log.by_trainer and (_is_console(source) or log.max_steps or log.launch_seconds)
    return bool(by_trainer and anchored and (same_total or not any(verdicts)))
