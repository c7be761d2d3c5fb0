"""Which of the logs in one folder were written by the same job."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trainwatch._model.log import Log
from trainwatch._model.series import Series, median
from trainwatch._runs.launches import TOGETHER_SECONDS
from trainwatch._runs.ownership.agreement import agreement, mostly, prints_same_values
from trainwatch._runs.ownership.validation_logs import is_validation_log, joined

# A bare traceback is the job's own only in a file that is called like its output.
_JOB_OUTPUT = re.compile(
    r"(?i)^(slurm|nohup|train|std|out|err|job|debug|log\b)|\.(out|err|[oe]\d+)$"
)
_AROUND = 3
_SAME_LEVEL = 0.1


def split_into_runs(logs: Sequence[Log]) -> list[list[Log]]:
    """Each group starts with the log that names it."""
    groups: dict[str, list[Log]] = {}
    loose, tracked = [], dict[tuple[str, str], list[Log]]()
    for log in logs:
        if log.tracking and not (log.traits.family and _is_adopted(log)):
            tracked.setdefault((log.provenance.format, log.tracking.id), []).append(log)
        elif group := log.key if log.run_id else log.traits.family:
            groups.setdefault(group, []).append(log)
        else:
            loose.append(log)
    runs = list(groups.values())
    for launches in tracked.values():
        if run := next((run for run in runs if _is_also_tracked(run, launches)), None):
            run += launches
        else:
            runs.append(launches)
    for log in sorted(loose, key=_turn_of):
        # Of the runs in one file, the last is the newest.
        newest_first = sorted(runs, key=lambda run: max(member.written for member in run))[::-1]
        newest_first.sort(key=lambda run: not any(same_stem(log, member) for member in run))
        if run := next((run for run in newest_first if _belongs(log, run)), None):
            run.append(log)
        elif is_validation_log(log) and (found := joined(log, runs)):
            found[0].append(found[1])
        elif log.series or not log.traits.is_console or _stands_alone(log, bool(runs)):
            runs.append([log])
    return runs


def _is_adopted(log: Log) -> bool:
    """Jobs that only work in a folder may be many. An output folder has one run of a tracker's."""
    return not log.provenance.owner_pid


def _is_also_tracked(run: list[Log], launches: list[Log]) -> bool:
    """Whether a run has the values of a tracker's run, or is what that one resumed."""
    first = launches[0]
    if any(member.provenance.format == first.provenance.format for member in run):
        return _is_adopted(first)
    return not first.series or any(mostly(agreement(n, member)) for n in launches for member in run)


def _turn_of(log: Log) -> tuple[object, ...]:
    """Validation comes after training, and consoles in the order of their launches."""
    is_console = log.traits.is_console
    written = log.written if is_console else 0.0
    return not log.series, is_validation_log(log), is_console, log.positional, written


def same_stem(first: Log, second: Log) -> bool:
    """As `job.out` and `job.err` have, or `stdout.log` and `stderr.log`."""
    paths = (Path(first.provenance.path), Path(second.provenance.path))
    return len({(p.parent, re.sub("out(put)?|err(or)?", "", p.stem)) for p in paths}) == 1


def _is_job_output(log: Log) -> bool:
    return _JOB_OUTPUT.search(log.file_name) is not None


def _stands_alone(console: Log, has_company: bool) -> bool:
    """A log with no metrics yet is a run if it shows training under way."""
    total, crash, is_sure = (
        console.progress.max_steps,
        console.ending.crash,
        console.traits.counts_training,
    )
    under_way = total and (crash or (console.step or 0) < total or is_sure)
    never_began = crash and _is_job_output(console)
    asked_for = (
        console.provenance.named or console.provenance.attached or console.provenance.owner_pid
    )
    return bool(asked_for or ((under_way or never_began) and (is_sure or not has_company)))


def _belongs(log: Log, run: list[Log]) -> bool:
    processes = {member.launch.process for member in run if member.job}
    if log.provenance.attached or (log.job and log.launch.process in processes):
        return True
    if log.provenance.owner_pid and (processes or not log.series):
        return False
    if any(prints_same_values(log, member) for member in run):
        return True
    if run[0].run_id and not log.traits.is_console:
        return False  # A table of several runs may be an export, which holds a copy of this log.
    total, totals = log.progress.max_steps, {member.progress.max_steps for member in run} - {None}
    same_total = total is None or not totals or total in totals
    if not log.series and log.traits.is_console:
        return _is_its_console(log, run, same_total)
    verdicts = [agreement(log, member) for member in run]
    if any(map(mostly, verdicts)) or _continues(log, run):
        return True
    # An output folder that was used again holds several launches of one run.
    framework = log.traits.framework
    is_launch = framework and (log.traits.is_console or total or log.launch.seconds)
    in_its_folder = any(member.traits.family == framework for member in run)
    return bool(is_launch and in_its_folder and (same_total or not any(verdicts)))


def _continues(console: Log, run: list[Log]) -> bool:
    """As the log of the next Slurm job does: the same lines, from where the last had come to."""
    loss = console.loss
    before = [m for m in run if m.traits.is_console and m.loss and m.written <= console.written]
    if not (console.traits.is_console and loss and before) or console.positional:
        return False
    last = max(before, key=lambda member: member.written)
    old = last.loss
    assert old is not None
    stride = int(np.diff(old.steps[-2:]).sum()) or 1
    totals = {console.progress.max_steps, last.progress.max_steps} - {None}
    is_alike = old.name == loss.name and len(totals) <= 1 and not last.ending.finished
    resumes = old.first.step + stride < loss.first.step <= (last.step or 0) + 2 * stride
    return is_alike and resumes and _is_near(loss, old)


def _is_near(new: Series, old: Series) -> bool:
    """Whether a loss goes on at about the level that another had at that step."""
    at = old.count_before(new.first.step)
    around, opening = old.values[max(at - _AROUND, 0) : at + _AROUND], new.values[:_AROUND]
    around, opening = around[np.isfinite(around)], opening[np.isfinite(opening)]
    if not (len(around) and len(opening)):
        return False
    level, spread = float(median(around)), float(around.max()) - float(around.min())
    return abs(float(median(opening)) - level) <= 2 * spread + _SAME_LEVEL * abs(level)


def _is_its_console(console: Log, run: list[Log], same_total: bool) -> bool:
    """For one with no metrics to compare."""
    if any(same_stem(console, member) for member in run):
        return True
    if all(member.traits.is_console for member in run):
        return False
    if framework := console.traits.framework:
        return any(member.traits.framework == framework for member in run)
    if same_total and console.progress.max_steps is not None:
        return True
    ended = any(m.ending.finished and m.written <= console.written + TOGETHER_SECONDS for m in run)
    total_is_sure = any(member.traits.family and member.traits.counts_training for member in run)
    return _is_job_output(console) and not ended and (same_total or not total_is_sure)
