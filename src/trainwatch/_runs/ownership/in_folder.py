"""Which of the logs in one folder were written by the same job."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from trainwatch._model.log import Log
from trainwatch._runs.ownership.agreement import agreement

# A bare traceback is the job's own only in a file that is called like its output.
_JOB_OUTPUT = re.compile(
    r"(?i)^(slurm|nohup|train|std|out|err|job|debug|log\b)|\.(out|err|[oe]\d+)$"
)


def split_into_runs(logs: Sequence[Log]) -> list[list[Log]]:
    """Each group starts with the log that names it."""
    groups: dict[str, list[Log]] = {}
    loose = []
    for log in logs:
        if group := log.key if log.run_id else log.traits.family:
            groups.setdefault(group, []).append(log)
        else:
            loose.append(log)
    runs = list(groups.values())
    for log in sorted(loose, key=lambda n: (not n.series, n.traits.is_console, n.positional)):
        # Of the runs in one file, the last is the newest.
        newest_first = sorted(runs, key=lambda run: max(member.written for member in run))[::-1]
        newest_first.sort(key=lambda run: not any(same_stem(log, member) for member in run))
        if run := next((run for run in newest_first if _belongs(log, run)), None):
            run.append(log)
        elif log.series or not log.traits.is_console or _stands_alone(log, bool(runs)):
            runs.append([log])
    return runs


def same_stem(first: Log, second: Log) -> bool:
    """As `job.out` and `job.err` have, or `stdout.log` and `stderr.log`."""
    paths = (Path(first.provenance.path), Path(second.provenance.path))
    return len({(p.parent, re.sub("out(put)?|err(or)?", "", p.stem)) for p in paths}) == 1


def _is_job_output(log: Log) -> bool:
    return _JOB_OUTPUT.search(Path(log.provenance.path).name) is not None


def _stands_alone(console: Log, has_company: bool) -> bool:
    """A log with no metrics yet is a run if it shows training under way."""
    total, crash, is_sure = (
        console.progress.max_steps,
        console.ending.crash,
        console.traits.counts_training,
    )
    under_way = total and (crash or (console.step or 0) < total or is_sure)
    never_began = crash and _is_job_output(console)
    asked_for = console.provenance.named or console.provenance.attached
    return bool(asked_for or ((under_way or never_began) and (is_sure or not has_company)))


def _belongs(log: Log, run: list[Log]) -> bool:
    if log.provenance.attached:
        return True
    if run[0].run_id and not log.traits.is_console:
        return False  # A table of several runs may be an export, which holds a copy of this log.
    total, totals = log.progress.max_steps, {member.progress.max_steps for member in run} - {None}
    same_total = total is None or not totals or total in totals
    if not log.series and log.traits.is_console:
        return _is_its_console(log, run, same_total)
    verdicts = [agreement(log, member) for member in run]
    if any(sum(verdict) * 2 > len(verdict) for verdict in verdicts):
        return True
    # An output folder that was used again holds several launches of one run.
    framework = log.traits.framework
    is_launch = framework and (log.traits.is_console or total or log.launch.seconds)
    in_its_folder = any(member.traits.family == framework for member in run)
    return bool(is_launch and in_its_folder and (same_total or not any(verdicts)))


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
    ended = any(member.ending.finished for member in run)
    total_is_sure = any(member.traits.family and member.traits.counts_training for member in run)
    return _is_job_output(console) and not ended and (same_total or not total_is_sure)
