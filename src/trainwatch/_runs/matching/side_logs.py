"""Brings together the files that only add details of a job, such as those of its environments.

An agent's environments step in turn, and each may write its episodes to a file of its own:

    0.monitor.csv    episodes end at its steps 20 and 50
    1.monitor.csv    an episode ends at its step 30

The agent has then taken 40, 60 and 100 steps as those three end.
"""

from __future__ import annotations

import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from trainwatch._formats.frameworks import is_of_one_environment
from trainwatch._model import metrics
from trainwatch._model.curves import Curves
from trainwatch._model.inference import Inference, Topic
from trainwatch._model.log import Log
from trainwatch._model.series import Series
from trainwatch._runs.launches import TOGETHER_SECONDS
from trainwatch._runs.matching.facts import Memo, Move
from trainwatch._runs.matching.values import compare_series

# The last episode or evaluation ends within this share of the job's steps.
_NEAR_THE_END = 0.25
_EPISODES_IN_A_MEAN = 100
# One mean of the same episodes differs only by its rounding, unless the environments are several.
_SAME_MEAN, _NEAR_MEAN = 1e-5, 0.1
_LEAST_SCORES, _FEW_DECIMALS = 3, 3
_MOST_LEVELS, _MOST_COMPARED = 3, 24


def with_environments_joined(logs: Sequence[Log], memo: Memo) -> tuple[list[Log], dict[str, Move]]:
    """Returns the logs, with all of a folder's episodes in its first, and hides the others."""
    by_folder = defaultdict[str, list[Log]](list)
    for log in logs:
        if log.traits.is_side_log and is_of_one_environment(log.file_name):
            by_folder[os.path.dirname(log.provenance.path)].append(log)
    joined, hidden = dict[Log, Log](), dict[str, Move]()
    for files in filter(_count_from_zero, by_folder.values()):
        # An earlier job may have had more environments, and have left their files.
        newest = max(files, key=lambda log: log.written)
        began = newest.written - (newest.curves.clock.last.value if newest.curves.clock else 0.0)
        own = (log for log in files if log.written >= began - TOGETHER_SECONDS)
        first, *others = sorted(own, key=lambda log: (not log.series, log.key))
        if others and first.series:
            joined[first] = memo(_of_all, first, *others)
            evidence = f"its episodes are shown with those of {first.file_name}"
            hidden |= {log.key: Move(None, evidence) for log in others}
    return [joined.get(log, log) for log in logs], hidden


def _count_from_zero(files: Sequence[Log]) -> bool:
    """Whether files are numbered as environments are. Other numbers are seeds."""
    numbers = sorted(int(log.file_name.partition(".")[0]) for log in files)
    return numbers == list(range(len(files)))


def _of_all(*logs: Log) -> Log:
    first, count = logs[0], len(logs)
    series = {
        name: _merged([log.series[name] for log in logs if name in log.series], count)
        for name in first.series
    }
    clock = first.curves.clock and _merged([first.curves.clock], count)
    last_step = max(one.last.step for one in series.values())
    conclusion = f"Its steps are those of {count} environments"
    reason = Inference(Topic.STEP, conclusion, "each has a file of episodes, and they step in turn")
    return dataclasses.replace(
        first,
        curves=Curves(series, clock, last_step, first.curves.launch_step),
        provenance=first.provenance._replace(modified=max(n.provenance.modified for n in logs)),
        problems=tuple(problem for log in logs for problem in log.problems),
        inferences=(*first.inferences, reason),
    )


def _merged(curves: Sequence[Series], count: int) -> Series:
    """Episodes that end at the same step give one point, which is their mean."""
    steps, places = np.unique(np.concatenate([one.steps for one in curves]), return_inverse=True)
    sums = np.bincount(places, np.concatenate([one.values for one in curves]))
    return Series(curves[0].name, steps * count, sums / np.bincount(places))


def side_logs_moved(logs: Sequence[Log], moved: Mapping[str, Move]) -> Iterator[tuple[str, Move]]:
    """Moves a side log with no run in its folder to the one nearby that kept step with it.

    `moved` has the logs that have already left their folders.
    """
    sides = [log for log in logs if log.traits.is_side_log and log.series]
    mains = [log for log in logs if log.series and not log.traits.is_side_log] if sides else []
    mains = [log for log in mains if log.key not in moved]
    taken = {log.provenance.folder for log in mains}
    strays = [log for log in sides if log.provenance.folder not in taken]
    moves: dict[str, Move] = {}
    for stray in strays if len(strays) <= _MOST_COMPARED else ():
        # Evaluations go to the episodes, if those are all that there is.
        episodes = (log for log in strays if stray.evaluation_only and not log.evaluation_only)
        copies = [log for log in mains if _has_its_scores(log, stray)]
        hosts = copies or [log for log in mains if _kept_step(stray, log)]
        hosts = hosts or [log for log in episodes if _kept_step(stray, log)]
        if len({log.provenance.folder for log in hosts}) == 1:
            evidence = f"it was written with {hosts[0].file_name}, and has come about as far"
            evidence = f"{hosts[0].file_name} has the same evaluations" if copies else evidence
            moves[stray.key] = Move(hosts[0].provenance.folder, evidence)
    yield from moves.items()
    for stray in (log for log in strays if moves and log.key not in moves):
        beside = (log for log in strays if log.provenance.folder == stray.provenance.folder)
        folders = {moves[log.key].folder for log in beside if log.key in moves}
        if len(folders) == 1 and metrics.is_evaluation(stray.file_name):
            yield stray.key, Move(folders.pop(), "it lies beside another of that job's files")


def _has_its_scores(log: Log, stray: Log) -> bool:
    """Whether a log has all of a side log's evaluations, and that cannot be chance."""
    is_just_inside = os.path.dirname(stray.provenance.folder) == log.provenance.folder
    for name in filter(metrics.is_score, stray.series.keys() & log.series.keys()):
        ours, theirs = stray.series[name], log.series[name]
        is_varied = len(np.unique(ours.values)) >= _LEAST_SCORES
        has_many_digits = (ours.values != ours.values.round(_FEW_DECIMALS)).any()
        is_telling = is_varied or has_many_digits or is_just_inside
        if is_telling and len(ours) == len(theirs) and compare_series(ours, theirs).is_same:
            return True
    return False


def _kept_step(stray: Log, other: Log) -> bool:
    ours, theirs = stray.step or 0, other.step or 0
    gap = _gap_in_rewards(stray, other)
    is_together = abs(stray.written - other.written) <= TOGETHER_SECONDS
    if other.positional or not (is_together or (gap is not None and gap < _SAME_MEAN)):
        return False
    folders = stray.provenance.folder, other.provenance.folder
    shared = os.path.commonpath(folders).count(os.sep) if all(map(os.path.isabs, folders)) else 0
    is_near = all(folder.count(os.sep) - shared <= _MOST_LEVELS for folder in folders)
    # Runs of one sweep lie side by side, and each has logs of its own.
    is_sibling = os.path.dirname(folders[0]) == os.path.dirname(folders[1])
    is_as_far = abs(ours - theirs) <= _NEAR_THE_END * theirs
    return is_near and is_as_far and not is_sibling and (gap or 0.0) <= _NEAR_MEAN


def _gap_in_rewards(stray: Log, other: Log) -> float | None:
    """Returns the share by which a logger's last mean reward is not that of these episodes."""
    episodes, means = stray.series.get("episode_reward"), other.series.get("rollout/ep_rew_mean")
    if not (episodes and means):
        return None
    latest = episodes.values[: episodes.count_before(means.last.step + 1)][-_EPISODES_IN_A_MEAN:]
    ours, theirs = float(latest.mean()) if len(latest) else 0.0, means.last.value
    return abs(ours - theirs) / max(abs(ours), abs(theirs)) if ours and theirs else None
