"""Groups the logs of one folder into runs.

Logs of one family, such as the event files of a folder, are one run from the start, and so are the
launches of a tracker's run. Every other log is then offered to the runs so far, and joins the first
for which `_why_member` finds evidence. With none, it becomes a run of its own.

The exception is a family in which several folds took turns, as `folds.py` describes.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from trainwatch._formats.frameworks import CONSOLE_FILES
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.log import Log, Process
from trainwatch._model.series import goes_on_at_its_level
from trainwatch._runs.launches import TOGETHER_SECONDS, stem_of
from trainwatch._runs.matching import overlaps, values
from trainwatch._runs.matching.echoes import why_echoed
from trainwatch._runs.matching.epoch_means import job_of, summaries_among
from trainwatch._runs.matching.facts import MatchedRun, Memo
from trainwatch._runs.matching.twins import twins_among
from trainwatch._runs.matching.validation_logs import is_validation_log, job_words, joined

# A bare traceback is the job's own only in a file that is called like its output.
_JOB_OUTPUT = re.compile(
    r"(?i)^(slurm|nohup|train|std|out|err|job|debug|log\b)|\.(out|err|[oe]\d+)$"
)
# A number that follows a setting's name, as in `lr0.1` or `seed_2`, is not one.
_COUNT_IN_A_NAME = re.compile(
    r"(?i)[-_.]?(?<!\d\.)(?<!\d)(\d{4}[-_]?\d\d[-_]?\d\d[-_T\d:]*|\d{6,}|resumed?[-_]?\d*|part[-_]?\d+)"
    r"|[-_.](head|frozen|warm_?up|fine_?tun(e|ed|ing)|ft|(phase|stage)[-_]?\d)(?![a-z])"
    r"|(?:(?<=log)|(?<=metrics)|(?<=history))[-_.]?\d+"
)
_MOST_TRIED, _MOST_REDONE, _MOST_PAIRED = 8, 2, 200
_ONE_FAMILY = "their writer keeps the logs of one run in one folder"


class _Evidence(NamedTuple):
    """Why a log belongs to a run, and the member of the run that shows it."""

    text: str
    member: Log
    certainty: Certainty = Certainty.INFERRED


class _Group:
    """A run while its logs are gathered. It sums them up, since it may have a thousand."""

    def __init__(self, first: Log, number: int) -> None:
        self.logs: list[Log] = []
        self.reasons: list[Inference] = []
        self.first, self.number, self.written = first, number, first.written
        self.totals: set[int] = set()
        self.processes: set[Process | None] = set()
        self.stems: dict[object, Log] = {}
        # Those that are no consoles; and the last of each format that has a loss.
        self.files: list[Log] = []
        self.last_with_loss: dict[str, Log] = {}
        self.has_past = False
        self.fold = ""

    def add(self, log: Log, evidence: _Evidence | None) -> None:
        self.logs.append(log)
        self.written = max(self.written, log.written)
        self.has_past |= log.traits.is_past
        self.stems.setdefault(stem_of(log), log)
        if log.progress.max_steps is not None:
            self.totals.add(log.progress.max_steps)
        if log.job:
            self.processes.add(log.launch.process)
        if not log.traits.is_console:
            self.files.append(log)
        last = self.last_with_loss.get(log.provenance.format)
        if log.loss and (not last or log.written > last.written):
            self.last_with_loss[log.provenance.format] = log
        if evidence:
            conclusion = f"It is in the same run as {evidence.member.file_name}"
            hint = None
            if evidence.certainty is Certainty.GUESSED:
                hint = f"--log {log.file_name} if it is this run's; else name the run's own log"
            path = log.provenance.path
            self.reasons.append(
                Inference(Topic.JOIN, conclusion, evidence.text, evidence.certainty, hint, path)
            )


class _Runs:
    """The runs of a folder so far, indexed so that a log is offered to few of them."""

    def __init__(self) -> None:
        self.groups: list[_Group] = []
        self.of_log: dict[Log, _Group] = {}
        # The run of each stored trial, by that trial's identity.
        self.of_trial: dict[int, _Group] = {}
        self._numbers = count()
        self._by_stem = defaultdict[object, set[_Group]](set)
        self._by_family = defaultdict[str, set[_Group]](set)
        self._with_files: set[_Group] = set()
        # The first step of each format's earliest loss. No log that starts there continues another.
        self._earliest_steps: dict[str, int] = {}

    def start(self, log: Log) -> _Group:
        self.groups.append(group := _Group(log, next(self._numbers)))
        self.add(group, log, None)
        return group

    def add(self, group: _Group, log: Log, evidence: _Evidence | None) -> None:
        group.add(log, evidence)
        self.of_log[log] = group
        if log.trial:
            self.of_trial[id(log.trial)] = group
        self._by_stem[stem_of(log)].add(group)
        self._by_family[log.traits.family].add(group)
        if not log.traits.is_console:
            self._with_files.add(group)
        if log.loss:
            kind, step = log.provenance.format, log.loss.first.step
            self._earliest_steps[kind] = min(self._earliest_steps.get(kind, step), step)

    def absorb(self, group: _Group, other: _Group, evidence: _Evidence) -> None:
        """Makes one run of two."""
        self.groups.remove(other)
        for index in (*self._by_stem.values(), *self._by_family.values(), self._with_files):
            index.discard(other)
        group.reasons += other.reasons
        for log in other.logs:
            self.add(group, log, evidence if log is other.first else None)

    def offered(self, log: Log, lookalikes: Iterable[Log]) -> list[_Group]:
        """Returns the runs that a log might join: those named like it, and then the newest."""
        found = {self.of_log[other] for other in lookalikes if other in self.of_log}
        alike = self._by_stem.get(stem_of(log), set())
        earliest = self._earliest_steps.get(log.provenance.format, np.inf)
        may_continue = log.loss and log.loss.first.step > earliest
        if _is_the_folders_own(log) or log.job or may_continue:
            found.update(self.groups)
        if log.traits.framework:
            found |= self._by_family[log.traits.framework]
        if not log.series:
            found |= alike | self._with_files
        # Of the runs in one file, the last is the newest.
        return sorted(found, key=lambda g: (g in alike, g.written, g.number), reverse=True)


def runs_in_folder(logs: Sequence[Log], resumed: Collection[Log] = ()) -> list[MatchedRun]:
    """Groups logs. Those that are `resumed` are of earlier launches of the folder's own run."""
    logs = [log for log in logs if log not in resumed]
    runs, loose = _Runs(), list[Log]()
    families, tracked = dict[str, _Group](), defaultdict[tuple[str, str], list[Log]](list)
    for fold in _folds(logs):
        group = runs.start(fold.logs[0])
        for log in fold.logs[1:]:
            runs.add(group, log, _Evidence(_ONE_FAMILY, group.first))
        group.reasons += fold.reasons
        group.fold = fold.fold
        group.has_past = bool(fold.fold) and any(
            log.ending.finished or log.ending.interrupted for log in fold.logs
        )
    placed = {log.key for log in runs.of_log}
    for log in (log for log in logs if log.key not in placed):
        may_join = log.traits.is_export or log.traits.is_console
        may_join |= len(logs) <= _MOST_PAIRED and is_validation_log(log)
        family = log.key if log.run_id and not may_join else log.traits.family
        if log.tracking and not (log.traits.family and _is_in_output_folder(log)):
            tracked[log.provenance.format, log.tracking.id].append(log)
        elif family in families:
            runs.add(families[family], log, _Evidence(_ONE_FAMILY, families[family].first))
        elif family:
            families[family] = runs.start(log)
        else:
            loose.append(log)
    _join_lists_to_their_copies(list(families.values()), runs)
    for launches in tracked.values():
        _place_tracked(launches, runs)
    lookalikes = values.lookalikes([log for log in loose if log.series], [*runs.of_log, *loose])
    overlapping = overlaps.candidates([*runs.of_log, *loose])
    tables = {job_words(log.file_name) for log in loose if _is_a_training_table(log)}
    for log in sorted(loose, key=lambda log: _turn_of(log, tables)):
        alike = lookalikes.get(log, ())
        _place(log, runs, {*alike, *overlapping[log]} if log in overlapping else alike)
    _join_twins(runs)
    _join_epochs_to_batches(runs)
    for log in resumed:
        own = (group for group in runs.groups if group.files and group.first.loss)
        runs.add(next(own, runs.groups[0]), log, None)
    return [
        MatchedRun(tuple(group.logs), tuple(group.reasons), group.fold) for group in runs.groups
    ]


def _folds(logs: Sequence[Log]) -> Iterator[MatchedRun]:
    """Yields the runs of each family that may hold several."""
    by_family = defaultdict[str, list[Log]](list)
    for log in logs if len(logs) > 1 else ():
        if log.traits.family and not (log.run_id or log.tracking):
            by_family[log.traits.family].append(log)
    for files in by_family.values():
        is_timed = all(n.launch.last_wall_time and not n.positional for n in files if n.series)
        if len(files) > 1 and is_timed and not _is_a_trainers_own(files):
            from trainwatch._runs.matching.folds import folds_among

            yield from folds_among(files)


def _is_a_trainers_own(files: Sequence[Log]) -> bool:
    """Whether a known trainer wrote these in its output folder, which holds only one run.

    Its jobs may also be told to share a folder of logs, in which each leaves a file directly.
    """
    is_shared = len({os.path.dirname(log.provenance.path) for log in files}) == 1
    is_shared = is_shared and not any(log.traits.only_at_checkpoints for log in files)
    has_ended = any(log.ending.finished for log in files)
    return any(log.traits.counts_training for log in files) and not (is_shared and has_ended)


def _join_lists_to_their_copies(families: Sequence[_Group], runs: _Runs) -> None:
    """A job may write each metric to events, and also to a file of bare numbers."""
    counted = [group for group in families if not group.first.positional][:_MOST_TRIED]
    for lists in (group for group in families if group.first.positional):
        for group in counted:
            if text := values.why_same_job(lists.first, group.first):
                runs.absorb(group, lists, _Evidence(text, group.first))
                break


def _join_twins(runs: _Runs) -> None:
    """Two writers may each have been parted into runs, which then belong together in pairs."""

    def are_apart(first: Log, second: Log) -> bool:
        is_a_copy = first.traits.is_export or second.traits.is_export
        return runs.of_log[first] is not runs.of_log[second] and not is_a_copy

    logs = list(runs.of_log) if 1 < len(runs.groups) <= _MOST_PAIRED else []
    for twins in (one for one in twins_among(logs, are_apart, Memo()) if one.end_alike):
        host, guest = sorted(twins[:2], key=lambda log: runs.of_log[log].number)
        runs.absorb(runs.of_log[host], runs.of_log[guest], _Evidence(twins.evidence, host))


def _join_epochs_to_batches(runs: _Runs) -> None:
    """A job may log its batches in one file, and sum up its epochs in another."""
    groups = [
        group
        for group in runs.groups
        if group.last_with_loss and not (group.has_past or group.first.run_id)
    ]
    by_job = defaultdict[object, list[_Group]](list)
    for group in groups if len(groups) > 1 else ():
        by_job[job_of(group.first) if len(groups) > _MOST_TRIED else None].append(group)
    for alike in (alike for alike in by_job.values() if 1 < len(alike) <= _MOST_TRIED):
        for fine, coarse, epochs, text in summaries_among([group.logs for group in alike]):
            runs.absorb(alike[coarse], alike[fine], _Evidence(text, epochs))


def _is_a_training_table(log: Log) -> bool:
    is_other = log.traits.is_console or log.traits.is_side_log or is_validation_log(log)
    return log.loss is not None and not is_other


def _turn_of(log: Log, tables: Collection[frozenset[str]]) -> tuple[object, ...]:
    """Validation comes after its training, and logs in the order of their launches.

    `tables` has the job's words in the name of each table of training.
    """
    is_console = log.traits.is_console
    order = log.written if is_console else log.loss.first.step if log.loss else 0
    is_second = is_validation_log(log) or log.traits.is_side_log
    is_last = is_second and (is_console or job_words(log.file_name) not in tables)
    # A folder's own console names its run, rather than a part of one that several jobs share.
    shared = (bool(log.run_id) and is_console, log.traits.is_past)
    return not log.series, is_last, is_console, is_second, shared, log.positional, order


def _is_in_output_folder(log: Log) -> bool:
    """Jobs that only work in a folder may be many. An output folder has one run of a tracker's."""
    return not log.provenance.owner_pid


def _place_tracked(launches: list[Log], runs: _Runs) -> None:
    first, *later = launches
    if first.trial:
        _place_with_its_trial(first, runs)
        return
    for group in runs.groups:
        if evidence := _why_also_tracked(group, launches):
            runs.add(group, first, evidence)
            break
    else:
        group = runs.start(first)
    for log in later:
        runs.add(group, log, _Evidence("the tracker gives both one id", first, Certainty.STATED))


def _place_with_its_trial(log: Log, runs: _Runs) -> None:
    if group := runs.of_trial.get(id(log.trial)):
        runs.add(group, log, _Evidence("both are of one trial of a study", group.first))
    else:
        runs.start(log)


def _why_also_tracked(run: _Group, launches: list[Log]) -> _Evidence | None:
    """Looks for evidence that a run has a tracker's values, or is what that one resumed."""
    first = launches[0]
    for member in run.logs:
        if member.provenance.format == first.provenance.format:
            resumed = "the later resumed the earlier, in the same output folder"
            return _Evidence(resumed, member) if _is_in_output_folder(first) else None
    if not first.series:
        return _Evidence("it has this folder, and no values yet to compare", run.first)
    for log in launches:
        for member in run.logs:
            if text := values.why_same_job(log, member):
                return _Evidence(text, member)
    return None


def _place(log: Log, runs: _Runs, lookalikes: Collection[Log]) -> None:
    """Adds a log to the run that it belongs to, or starts a run with it, or passes over it."""
    if log.traits.is_side_log and (host := _host_of(log, runs.groups)):
        runs.add(
            host, log, _Evidence("it adds details of the job that has this folder", host.first)
        )
        return
    if log.trial and id(log.trial) in runs.of_trial:
        _place_with_its_trial(log, runs)
        return
    for group in runs.offered(log, lookalikes):
        if evidence := _why_member(log, group, lookalikes):
            runs.add(group, log, evidence)
            _join_by_way_of(log, runs)
            return
    if is_validation_log(log) and (found := joined(log, [group.logs for group in runs.groups])):
        training, renamed = found
        text = "it holds validation results, and its name and its steps fit"
        runs.add(runs.of_log[training], renamed, _Evidence(text, training))
        _join_by_way_of(renamed, runs)
    elif log.series or not log.traits.is_console or _stands_alone(log, bool(runs.groups)):
        apart = _why_apart(log, (other for other in lookalikes if other in runs.of_log))
        runs.start(log).reasons.extend(apart)


def _join_by_way_of(log: Log, runs: _Runs) -> None:
    """Joins two runs that only this log ties together, as a resume's console may."""
    own = runs.of_log[log]
    formats = {member.provenance.format for member in own.logs}
    for group in list(runs.groups) if len(runs.groups) <= _MOST_TRIED else ():
        if group is own or group.has_past or own.has_past or group.first.run_id:
            continue
        last = group.last_with_loss.get(log.provenance.format)
        if last and not group.files and _continues(log, last):
            runs.absorb(own, group, _Evidence("that one goes on from where it stopped", log))
        elif formats.isdisjoint(member.provenance.format for member in group.logs):
            found = (overlaps.why_same_results(log, member) for member in group.logs[:_MOST_TRIED])
            if text := next(filter(None, found), None):
                runs.absorb(own, group, _Evidence(text, log))


def _host_of(log: Log, groups: Sequence[_Group]) -> _Group | None:
    """Returns the folder's only run. One that a side log has started must have other metrics.

    If the job has trained several times, a log with only its ending is of the last training.
    """
    hosts = [group for group in groups if not group.first.traits.is_side_log]
    if not log.series:
        hosts = [group for group in hosts if not group.has_past] or hosts
    if not hosts and all(log.series.keys().isdisjoint(group.first.series) for group in groups):
        hosts = list(groups)
    return hosts[0] if len(hosts) == 1 else None


def _why_apart(log: Log, others: Iterable[Log]) -> list[Inference]:
    """Explains the split that would surprise a user most: that of two logs which start alike."""
    for other in others:
        if (found := values.compare(log, other)).shares_start and not found.is_same:
            conclusion = f"It is not in the same run as {other.file_name}"
            return [Inference(Topic.JOIN, conclusion, found.evidence, path=log.provenance.path)]
    return []


def _is_the_folders_own(log: Log) -> bool:
    return log.provenance.attached or log.file_name in CONSOLE_FILES


def _is_job_output(log: Log) -> bool:
    return _JOB_OUTPUT.search(log.file_name) is not None


def _stands_alone(console: Log, has_company: bool) -> bool:
    """A log with no metrics yet is a run if it shows training under way."""
    source, total, crash = console.provenance, console.progress.max_steps, console.ending.crash
    if source.named or source.attached or source.owner_pid or console.run_id:
        return True
    is_sure = console.traits.counts_training
    under_way = total and (crash or (console.step or 0) < total or is_sure)
    never_began = crash and _is_job_output(console)
    return bool(under_way or never_began) and (is_sure or not has_company)


def _why_member(log: Log, run: _Group, lookalikes: Collection[Log]) -> _Evidence | None:
    """Looks for evidence that a log belongs to a run, from the strongest kind to the weakest."""
    if log.traits.is_past or run.has_past:
        return _why_same_round(log, run, lookalikes)
    if _is_the_folders_own(log) and not _may_be_a_bystander(log, run):
        return _Evidence("it is the output of the job that has this folder", run.first)
    if log.job and log.launch.process in run.processes:
        return _Evidence("one process writes both", run.first)
    if log.provenance.owner_pid and (run.processes or not log.series):
        return None
    members = [member for member in run.logs if member in lookalikes]
    for member in members:
        if text := values.why_printed(log, member):
            return _Evidence(text, member)
    if run.first.run_id and not log.traits.is_console:
        return None  # A table of several runs may be an export, which holds a copy of this log.
    total = log.progress.max_steps
    same_total = total is None or not run.totals or total in run.totals
    if not log.series and log.traits.is_console:
        return _why_its_console(log, run, same_total)
    if (twin := run.stems.get(stem_of(log))) and _are_two_streams(log, twin):
        return _Evidence("they are named alike, as a job's output and errors are", twin)
    for member in members:
        if text := values.why_same_job(log, member):
            return _Evidence(text, member)
    for member in run.logs if len(run.logs) <= _MOST_TRIED else members:
        if text := overlaps.why_same_results(log, member):
            return _Evidence(text, member)
    for member in members[:_MOST_TRIED]:
        if text := why_echoed(log, member):
            return _Evidence(text, member)
    last = run.last_with_loss.get(log.provenance.format)
    if last and _continues(log, last):
        return _Evidence("it goes on from where that one stopped, at the same level", last)
    return _why_another_launch(log, run, same_total)


def _are_two_streams(log: Log, twin: Log) -> bool:
    """Whether one console has a job's lines of epochs, and the other its bars of batches."""
    ours, theirs = (one.series.get("epoch") for one in (log, twin))
    if not (ours and theirs and log.traits.is_console and twin.traits.is_console):
        return False
    is_as_far = abs(ours.last.value - theirs.last.value) <= 1
    return is_as_far and log.counts_epochs != twin.counts_epochs and not log.run_id


def _why_same_round(log: Log, run: _Group, lookalikes: Collection[Log]) -> _Evidence | None:
    """An earlier run of a console joins only a log that has its values, and never its own kin."""
    if any(_source_of(member) == _source_of(log) for member in run.logs):
        return None
    for member in filter(lookalikes.__contains__, run.logs):
        text = values.why_printed(log, member) or values.why_same_job(log, member)
        if text := text or why_echoed(log, member):
            return _Evidence(text, member)
    return None


def _source_of(log: Log) -> tuple[str, str]:
    """Returns what the logs of one source share. The jobs of one pane share only its path."""
    path = log.provenance.path
    return path, log.key.removeprefix(path).partition("#")[0]


def _may_be_a_bystander(console: Log, run: _Group) -> bool:
    """A script that is handed a run's folder may print losses of its own, as to compare them."""
    if console.job is None or console.job.names_output or console.traits.framework:
        return False
    if console.series and not console.job.says_training:
        return any(member.series for member in run.logs)
    compared = (values.compare(console, member) for member in run.logs)
    found = [one for one in compared if one.agrees]
    return bool(found) and not any(any(one.agrees) for one in found) and not _is_resume(console)


def _is_resume(console: Log) -> bool:
    return bool(console.loss and len(console.loss) > 1 and not console.loss.is_from_scratch)


def _why_another_launch(log: Log, run: _Group, same_total: bool) -> _Evidence | None:
    """An output folder that was used again holds several launches of one run."""
    framework = log.traits.framework
    if not (framework and (log.traits.is_console or log.progress.max_steps or log.launch.seconds)):
        return None
    own = next((member for member in run.files if member.traits.family == framework), None)
    if own and (same_total or not any(values.compare(log, member).agrees for member in run.logs)):
        return _Evidence("the same trainer wrote both, and this is its output folder", own)
    return None


def _continues(log: Log, last: Log) -> bool:
    """As the log of the next Slurm job does: the same lines, from where the last had come to."""
    new, old = log.loss, last.loss
    if not (new and old and (log.traits.is_console or _is_next_table(log, last))) or log.positional:
        return False
    if last.written > log.written or last.ending.finished or old.name != new.name:
        return False
    if not old.first.step < new.first.step:
        return False
    stride = int(np.diff(old.steps[-2:]).sum()) or 1
    totals = {log.progress.max_steps, last.progress.max_steps} - {None}
    resumes = old.first.step + stride < new.first.step <= (last.step or 0) + 2 * stride
    return len(totals) <= 1 and resumes and goes_on_at_its_level(new, old)


def _is_next_table(log: Log, last: Log) -> bool:
    """Whether two tables have the same columns, and names that differ only in a time or a count."""
    # One that goes further back may be a branch, which must not replace what it branched from.
    if (
        log.loss
        and last.loss
        and len(last.loss) - last.loss.count_before(log.loss.first.step) > _MOST_REDONE
    ):
        return False
    names = {_COUNT_IN_A_NAME.sub("", one.file_name) for one in (log, last)}
    return len(names) == 1 and log.series.keys() == last.series.keys() and not log.run_id


def _why_its_console(console: Log, run: _Group, same_total: bool) -> _Evidence | None:
    """Looks for evidence where a console has no metrics to compare."""
    if twin := run.stems.get(stem_of(console)):
        return _Evidence("they are named alike, as a job's output and errors are", twin)
    if not run.files:
        return None
    if framework := console.traits.framework:
        own = next((member for member in run.logs if member.traits.framework == framework), None)
        return _Evidence("the same trainer wrote both", own) if own else None
    if same_total and console.progress.max_steps is not None:
        return _Evidence("its progress bar has a total that fits", run.first)
    until = console.written + TOGETHER_SECONDS
    had_ended = any(member.ending.finished and member.written <= until for member in run.logs)
    total_is_sure = any(m.traits.family and m.traits.counts_training for m in run.files)
    if not _is_job_output(console) or had_ended or (total_is_sure and not same_total):
        return None
    # Its crash would be the run's, so the guess matters unless both stopped at one time.
    is_together = abs(console.written - run.written) < TOGETHER_SECONDS
    matters = console.ending.crash and not is_together and console.written > run.written
    text = "it lies in the same folder, and is called like a job's output"
    return _Evidence(text, run.first, Certainty.GUESSED if matters else Certainty.INFERRED)
