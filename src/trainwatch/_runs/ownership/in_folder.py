"""Which of the files in one folder were written by the same job."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.log import Log
from trainwatch._model.metrics import Kind
from trainwatch._model.series import NO_STEP, Floats, Series
from trainwatch._runs.sources import FileSource, TrainerStateSource

_COMPARED = 16
# A bare traceback is the job's own only in a file that is called like its output.
_JOB_OUTPUT = re.compile(
    r"(?i)^(slurm|nohup|train|std|out|err|job|debug|log\b)|\.(out|err|[oe]\d+)$"
)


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
        newest_first.sort(key=lambda run: not any(same_stem(source, member) for member in run))
        if run := next((run for run in newest_first if _belongs(source, run)), None):
            run.append(source)
        elif source.log.names or not _is_console(source) or _stands_alone(source, bool(runs)):
            runs.append([source])
    return runs


def agreement(first: Log, second: Log, from_step: int = NO_STEP) -> list[bool]:
    """Whether two logs have the same values at a few of the steps that both have.

    Of their main metrics, the one that agrees least speaks for all.
    """
    shared = [name for name in first.names if name != "epoch" and second.series(name)]
    verdicts = []
    for name in [name for name in shared if metrics.kind(name) <= Kind.TASK][:4] or shared[:1]:
        ours, theirs = first.columns[name].series(), second.columns[name].series()
        if first.positional != second.positional:
            count = min(len(ours), len(theirs), _COMPARED)
            verdicts.append(_close(ours.values[:count], theirs.values[:count]))
        else:
            verdicts.append(_compare(ours, theirs, from_step))
    return min(filter(None, verdicts), key=lambda found: sum(found) / len(found), default=[])


def same_loss(first: float, second: float) -> bool:
    """To the four digits that a console keeps."""
    return math.isclose(first, second, rel_tol=2e-3, abs_tol=1e-4)


def _compare(ours: Series, theirs: Series, from_step: int) -> list[bool]:
    low = ours.count_before(max(from_step, theirs.first.step))
    high = ours.count_before(theirs.last.step + 1)
    if high <= low:
        return []
    count = min(high - low, _COMPARED)
    picked = low + np.arange(count) * (high - 1 - low) // max(count - 1, 1)
    matches = theirs.steps.searchsorted(ours.steps[picked])
    both = theirs.steps[matches] == ours.steps[picked]
    return _close(ours.values[picked[both]], theirs.values[matches[both]])


def _close(ours: Floats, theirs: Floats) -> list[bool]:
    """To the digits that each was written with. Two NaNs or two zeros prove nothing."""
    pairs = list(zip(ours.tolist(), theirs.tolist(), strict=True))
    pairs = [(a, b) for a, b in pairs if (a or b) and (math.isfinite(a) or math.isfinite(b))]
    if not pairs:
        return []
    places, digits = map(min, zip(*map(_precision, zip(*pairs, strict=True)), strict=True))
    absolute, relative = 0.51 * 10.0**-places, max(5.1 * 10.0**-digits, 2e-7)
    return [math.isclose(a, b, rel_tol=relative, abs_tol=absolute) for a, b in pairs]


def _precision(values: Sequence[float]) -> tuple[int, int]:
    """The most decimal places and significant digits among them, and at least what logs keep."""
    written = [Decimal(repr(value)).as_tuple() for value in values if math.isfinite(value)]
    places = max([3, *(-int(number.exponent) for number in written)])
    return min(places, 300), max([4, *(len(number.digits) for number in written)])


def _is_console(source: FileSource) -> bool:
    return source.reader is not None and source.reader.format == "console"


def _family(source: FileSource) -> str | None:
    format_ = source.reader.format if source.reader else ""
    if format_ == "trainwatch" or isinstance(source, TrainerStateSource):
        return "trainer"
    if format_ == "tensorboard":
        return "trainer" if source.log.by_trainer else "events"
    return None


def same_stem(first: FileSource, second: FileSource) -> bool:
    """As `job.out` and `job.err` have, or `stdout.log` and `stderr.log`."""
    paths = (Path(first.path), Path(second.path))
    return len({(p.parent, re.sub("out(put)?|err(or)?", "", p.stem)) for p in paths}) == 1


def _is_job_output(source: FileSource) -> bool:
    return _JOB_OUTPUT.search(Path(source.path).name) is not None


def _stands_alone(console: FileSource, has_company: bool) -> bool:
    """A log with no metrics yet is a run if it shows training under way."""
    log = console.log
    under_way = log.max_steps and (log.crash or (log.step or 0) < log.max_steps or log.by_trainer)
    asked_for = console.named or console.attached_to
    never_began = log.crash and _is_job_output(console)
    return bool(asked_for or ((under_way or never_began) and (log.by_trainer or not has_company)))


def _belongs(source: FileSource, run: list[FileSource]) -> bool:
    log = source.log
    if source.attached_to:
        return True
    totals = {member.log.max_steps for member in run} - {None}
    same_total = log.max_steps is None or not totals or log.max_steps in totals
    anchored = any(_family(member) == "trainer" for member in run)
    if not log.names and _is_console(source):
        if any(same_stem(source, member) for member in run):
            return True
        if all(map(_is_console, run)):
            return False
        if log.by_trainer:
            return any(member.log.by_trainer for member in run)
        if same_total and log.max_steps is not None:
            return True
        ended = any(member.log.finished for member in run)
        return _is_job_output(source) and not ended and (same_total or not anchored)
    verdicts = [agreement(log, member.log) for member in run]
    if any(sum(verdict) * 2 > len(verdict) for verdict in verdicts):
        return True
    # An output folder that was used again holds several launches of one run.
    by_trainer = log.by_trainer and (_is_console(source) or log.max_steps or log.launch_seconds)
    return bool(by_trainer and anchored and (same_total or not any(verdicts)))
