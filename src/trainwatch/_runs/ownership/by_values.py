"""Finds the run that a log in another folder belongs to, by the values in both."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from trainwatch._discovery.path_rules import is_within
from trainwatch._model.log import Log
from trainwatch._runs.ownership.agreement import agreement, prints_same_values, same_loss
from trainwatch._runs.ownership.in_folder import same_stem
from trainwatch._runs.printed_steps import with_steps
from trainwatch._runs.tracked_source import FollowedSource

# The folders of one job's loggers, such as `csv_logs/name/version_0`, part within this many levels.
_TWIN_LEVELS = 3
# Both have written a step within this long of each other.
_TWIN_SECONDS = 600.0
# Of runs that repeat each other's values, a console is that of the one written with it.
_IN_STEP_SECONDS = 5.0


class Adopter:
    def __init__(self) -> None:
        # For each source whose logs are not where they lie: the folder of their run.
        self.owners: dict[str, str] = {}
        self._logs: dict[str, Log] = {}
        # For each stray, the keys of the logs that tell the same.
        self._matches: dict[str, set[str]] = {}

    def reconsider(self, sources: Iterable[FollowedSource]) -> set[str]:
        """Returns the keys of the sources whose owner has changed."""
        logs = {s.key: s.logs[0] for s in sources if len(s.logs) == 1 and not s.logs[0].tracking}
        self._match(logs)
        by_folder = defaultdict[str, dict[str, Log]](dict)
        for key, log in logs.items() if any(self._matches.values()) else ():
            by_folder[log.provenance.folder][key] = log
        owners = dict(self._strays_with_owners(by_folder))
        owners |= _results_with_owners(logs, owners)
        before, self.owners = self.owners, owners
        return {key for key, _ in before.items() ^ owners.items()}

    def _match(self, logs: dict[str, Log]) -> None:
        """Only pairs of which one has changed are compared."""
        changed = {key: log for key, log in logs.items() if self._logs.get(key) is not log}
        marked = {log.provenance.folder for log in logs.values() if log.traits.marks_output_folder}
        strays = {
            key: log
            for key, log in logs.items()
            if log.provenance.folder not in marked and _may_be_stray(log)
        }
        held, self._matches, self._logs = self._matches, {}, logs
        if not strays:
            return
        among_all, among_changed = _Candidates(logs), _Candidates(changed)
        for key, stray in strays.items():
            is_new = key in changed or key not in held
            kept = set() if is_new else {k for k in held[key] if k in logs and k not in changed}
            candidates = (among_all if is_new else among_changed).of(stray)
            self._matches[key] = kept | {k for k in candidates if _tells_the_same(stray, logs[k])}

    def _strays_with_owners(
        self, by_folder: dict[str, dict[str, Log]]
    ) -> Iterator[tuple[str, str]]:
        suitors = defaultdict[str, list[Log]](list)
        for key, matches in self._matches.items():
            for match in matches:
                suitors[match].append(self._logs[key])
        for key, matches in sorted(item for item in self._matches.items() if item[1]):
            stray = self._logs[key]
            neighbours = by_folder[stray.provenance.folder].items()
            if stray.traits.framework or stray.traits.is_console:
                told = [self._logs[match] for match in matches]
                near = [log for log in told if _apart(log, stray) < _IN_STEP_SECONDS]
                folders = {log.provenance.folder for log in near or told}
                if len(folders) == 1:
                    silent = (k for k, n in neighbours if not n.series and same_stem(n, stray))
                    yield from dict.fromkeys([key, *silent], folders.pop()).items()
                continue
            # A job that is run again with its seed repeats its values, so times tell them apart.
            match = min(matches, key=lambda k: (_apart(self._logs[k], stray), k))
            twin = self._logs[match]
            closest = min(suitors[match], key=lambda suitor: (_apart(suitor, twin), suitor.key))
            taken = {log.provenance.format for log in by_folder[twin.provenance.folder].values()}
            if closest is stray and stray.provenance.format not in taken:
                alike = (k for k, n in neighbours if n.provenance.format == stray.provenance.format)
                yield from dict.fromkeys(alike, twin.provenance.folder).items()


class _Candidates:
    """The logs that a stray might belong with, found without comparing it with each."""

    def __init__(self, logs: dict[str, Log]) -> None:
        self._logs = logs
        self._marking = [key for key, log in logs.items() if log.traits.marks_output_folder]
        self._files = [key for key, log in logs.items() if not log.traits.is_console]
        self._by_opening = defaultdict[object, list[str]](list)
        for key, log in logs.items():
            if not log.traits.framework and not log.traits.is_console and log.loss:
                self._by_opening[opening_of(log)].append(key)

    def of(self, stray: Log) -> Sequence[str]:
        folder = stray.provenance.folder
        if stray.traits.framework:
            # As `nohup.out` beside `out/`, or `logs/` beside `results/`.
            return [k for k in self._marking if is_within(self._logs[k].provenance.folder, folder)]
        if stray.traits.is_console:
            beneath = ((key, self._logs[key].provenance.folder) for key in self._files)
            return [key for key, own in beneath if own != folder and is_within(own, folder)]
        alike = self._by_opening.get(opening_of(stray), ())
        return [key for key in alike if _may_be_twins(stray, self._logs[key])]


def _may_be_stray(log: Log) -> bool:
    placed = log.provenance.attached or log.provenance.named
    comparable = log.loss is not None and (log.traits.is_console or not log.positional)
    traits = log.traits
    return (
        comparable and not placed and bool(traits.framework or traits.family or traits.is_console)
    )


def opening_of(log: Log) -> object:
    """Its first loss, as far as the least exact of two loggers keeps it."""
    assert log.loss is not None
    with np.errstate(all="ignore"):
        return log.loss.name, int(log.loss.steps[0]), float(np.float32(log.loss.values[0]))


def _may_be_twins(stray: Log, other: Log) -> bool:
    folders = stray.provenance.folder, other.provenance.folder
    shared = os.path.commonpath(folders).count(os.sep)
    near = all(folder.count(os.sep) - shared <= _TWIN_LEVELS for folder in folders)
    return near and folders[0] != folders[1] and other.traits.precedence > stray.traits.precedence


def _tells_the_same(stray: Log, other: Log) -> bool:
    if stray.traits.is_console and not stray.traits.framework:
        return prints_same_values(stray, other)
    stray = with_steps([stray, other], None)[0]
    ours, theirs = stray.loss, other.loss
    # One point rules out nearly every pair, at little cost.
    if not (ours and theirs and same_loss(ours.first.value, theirs.nearest(ours.first.step).value)):
        return False
    if not stray.traits.framework:
        return are_twins(stray, other)
    verdicts = agreement(stray, other)  # Its earlier launches may differ.
    agrees = len(verdicts) > 1 and sum(verdicts) * 4 >= len(verdicts) * 3
    return agrees or _was_resumed(stray, other, verdicts)


def are_twins(timed: Log, other: Log) -> bool:
    """Whether two loggers of one job wrote them."""
    verdicts = agreement(timed, other)
    return len(verdicts) > 1 and all(verdicts) and _kept_pace(timed, other)


def _was_resumed(stray: Log, other: Log, verdicts: list[bool]) -> bool:
    """What a launch trained after its last save is done again, with other values."""
    opening = verdicts[: max(len(verdicts) // 4, 2)]
    is_earlier = not stray.ending.finished and stray.written < other.written
    return is_earlier and len(opening) > 1 and all(opening)


def _kept_pace(timed: Log, other: Log) -> bool:
    """Jobs with one seed begin alike. One job's loggers end at one step, or passed it together."""
    clock = timed.curves.clock
    if timed.step == other.step or clock is None:
        return timed.step == other.step
    return abs(clock.nearest(other.step or 0).value - other.written) < _TWIN_SECONDS


def _apart(first: Log, second: Log) -> float:
    return abs(first.written - second.written)


def _results_with_owners(logs: dict[str, Log], owners: dict[str, str]) -> dict[str, str]:
    """A run's results may lie in a folder of their own, just inside that of its curves."""
    results = {key: log for key, log in logs.items() if log.traits.holds_results}
    with_curves = {
        place: owners.get(key, log.provenance.folder)
        for key, log in (sorted(logs.items()) if results else ())
        if log.series and key not in results
        for place in (os.path.dirname(log.provenance.path), log.provenance.folder)
    }
    above = {key: os.path.dirname(os.path.dirname(n.provenance.path)) for key, n in results.items()}
    return {key: with_curves[folder] for key, folder in above.items() if folder in with_curves}
