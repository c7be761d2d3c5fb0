"""Finds the runs among the files of one family, where each fold, trial or seed opened a new writer.

The files are sorted into starts by their times of day. A start has all that its job wrote: the
files of its resumes, of its ranks and of its validation. `separate_runs.py` then tells which starts
ran to their end, as it does for the starts within one file.

    steps in each file             reading
    1-20, 1-20, 1-7                Three runs, of which the third is under way.
    1-20, 1-12, 11-20              Two runs. The second was resumed.
    1-7, 1-20                      One run, which was launched twice.
    1-20, 1-7                      One run, as a guess: a second fold would look the same.
    1-900 in two hours, 1-7        Two runs. The first was more than a try, and was given up.
    1-20, 1-20 with its values     One run, which was repeated.
"""

from __future__ import annotations

import dataclasses
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trainwatch._formats.separate_runs import (
    EPOCHS_OF_A_RUN,
    goes_on,
    has_enough_epochs,
    main_name,
    may_be_an_epoch,
    ran_to_their_ends,
    stands_apart,
)
from trainwatch._model import metrics
from trainwatch._model.curves import Curves
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log
from trainwatch._model.roles import roles_of
from trainwatch._model.series import Series
from trainwatch._runs.launches import cut_superseded_logs
from trainwatch._runs.matching.facts import MatchedRun
from trainwatch._runs.merging import Merger

_RAN_TO_ITS_END = Inference(
    Topic.LAUNCH,
    "Its folder holds several runs, one after another",
    "the steps start again in a new file, and each of the earlier ones ran to its end",
)
_MAY_GO_ON = _RAN_TO_ITS_END._replace(
    evidence="the steps start again in a new file, though the loss does not start from the top",
    certainty=Certainty.GUESSED,
    hint="if this is one training, log a step that keeps counting",
)
_CAME_FAR = _RAN_TO_ITS_END._replace(
    evidence="the steps start again in a new file, and each of the earlier ones was more than a try"
)
_MAY_BE_A_FOLD = Inference(
    Topic.LAUNCH,
    "Only its last start is shown, as if the job had been launched afresh",
    "an earlier file starts from the same step and goes as far, so it may be a fold or a seed",
    Certainty.GUESSED,
    hint="give each run a folder, or give one file as PATH",
)
_MAY_BE_RESUMED = Inference(
    Topic.LAUNCH,
    "Only its last start is shown, though that may carry on from the one before",
    "the steps start again in a new file, with the loss at the level that it had reached",
    Certainty.GUESSED,
    hint="if this is one training, log a step that keeps counting",
)
_LEVEL_POINTS = 5
_FAR_BEYOND = 4
_UNEVEN_STRIDE = 1.5
_SECONDS_OF_A_RUN = 3600.0


class _Start(NamedTuple):
    """The files from one fresh start up to the next, and what they hold together."""

    logs: list[Log]
    curves: Curves
    main: Series

    @property
    def is_from_scratch(self) -> bool:
        return self.curves.is_from_scratch(self.main) or _is_from_scratch(self.main)


def folds_among(logs: Sequence[Log]) -> list[MatchedRun]:
    """Returns the runs that a family's files hold, or nothing if they are plainly one.

    A file that was written throughout, such as one with a score for each fold, is in none of them.
    """
    name = _main_name(logs)
    if len(spells := _spells(logs, name)) < 2:
        return []
    starts = list[_Start]()
    for files in _with_resumes_moved_back(_files_of(spells, logs), name):
        parts, merger = cut_superseded_logs(files), Merger()
        series = merger.series(parts)
        if name not in series:
            return []
        is_repeat = starts and _repeats(series[name], starts[-1].main)
        curves = Curves(series, clock=merger.clock(parts))
        starts.append(
            _Start(starts.pop().logs + files if is_repeat else files, curves, series[name])
        )
    are_whole = ran_to_their_ends([start.curves for start in starts])
    if any(log.traits.counts_training for log in logs):  # Such a trainer records its end.
        are_whole = [any(log.ending.finished for log in start.logs) for start in starts]
    are_whole = [whole and s.is_from_scratch for whole, s in zip(are_whole, starts, strict=True)]
    given_up = [
        index + 1
        for index, (old, new) in enumerate(pairwise(starts))
        if not are_whole[index] and _was_given_up(old, new)
    ]
    ends = sorted(given_up + [index + 1 for index in range(len(starts) - 1) if are_whole[index]])
    runs = [starts[first:end] for first, end in pairwise([0, *ends, len(starts)])]
    if not ends:
        doubts = _doubts(starts)
        return [MatchedRun(tuple(logs), doubts)] if doubts else []
    may_go_on = (metrics.is_loss(name) and may_be_an_epoch(runs[0][-1].curves)) or any(
        goes_on(new[0].main, old[-1].main) for old, new in pairwise(runs)
    )
    reason = _MAY_GO_ON if may_go_on else _CAME_FAR if given_up else _RAN_TO_ITS_END
    latest = max(runs, key=lambda own: max(log.written for log in own[-1].logs))
    found = []
    for number, (own, end) in enumerate(zip(runs, [*ends, None], strict=True), 1):
        is_whole = end is not None and end not in given_up
        ending = None if own is latest else Ending(finished=is_whole, interrupted=not is_whole)
        found.append(
            MatchedRun(_logs_of(own, name, ending), (reason, *_doubts(own)), f"run={number}")
        )
    return found


def _main_name(logs: Sequence[Log]) -> str:
    """An agent logs no loss until it has gathered some data, so its reward shows its starts."""
    series = {name: one for log in logs for name, one in log.series.items()}
    main, reward = main_name(tuple(series)), roles_of(series).reward
    is_always_there = all(reward in log.series for log in logs if main in log.series)
    return reward if reward and is_always_there else main


def _was_given_up(start: _Start, following: _Start) -> bool:
    """Whether a start was more than a try. Even a try may log thousands of batches."""
    curves, clock = start.curves, start.curves.clock
    if not (start.is_from_scratch and stands_apart(start.main, curves, following.curves)):
        return False
    epochs = curves.series.get("epoch")
    if epochs and has_enough_epochs(epochs):
        return True
    took_long = clock and clock.last.value - clock.first.value >= _SECONDS_OF_A_RUN
    counted = [one for name, one in curves.series.items() if metrics.is_score(name)]
    counted += [start.main] if took_long else []
    return any(len(one) >= EPOCHS_OF_A_RUN for one in counted)


def _is_from_scratch(main: Series) -> bool:
    """An agent logs its reward as an episode ends, so its first stride may be a longer one."""
    if metrics.is_loss(main.name) or len(main) < 2:
        return main.is_from_scratch
    return main.first.step < _UNEVEN_STRIDE * (main.point(1).step - main.first.step)


def _began(log: Log) -> float:
    return log.curves.clock.first.value if log.curves.clock else log.written


def _spells(logs: Sequence[Log], name: str) -> list[tuple[float, float]]:
    """Returns when each start logged the first and the last value of the main curve."""
    spells, first_step = list[tuple[float, float]](), 0
    for log in sorted((log for log in logs if name in log.series), key=_began):
        step = log.series[name].first.step
        # The next job may log at another interval.
        is_afresh = step <= first_step or _is_from_scratch(log.series[name])
        if not spells or (is_afresh and _began(log) > spells[-1][1]):
            spells.append((_began(log), log.written))
            first_step = step
        else:
            spells[-1] = spells[-1][0], max(spells[-1][1], log.written)
    return spells


def _files_of(spells: Sequence[tuple[float, float]], logs: Sequence[Log]) -> list[list[Log]]:
    """Gives each file to the start that was the latest when it was last written."""
    files, beginnings = [list[Log]() for _ in spells], [began for began, _ in spells[1:]]
    for log in logs:
        index = bisect_right(beginnings, log.written)
        if not (index and log.series and _began(log) <= spells[index - 1][1]):
            files[index].append(log)
    return files


def _with_resumes_moved_back(starts: list[list[Log]], name: str) -> list[list[Log]]:
    """Gives back the files that resume a start, though a short try has come between.

    Such a file begins far beyond the try's end, at a step that the start before it had reached.
    """
    for earlier, later in pairwise(starts):
        reached = max((log.step or 0 for log in earlier if name in log.series), default=0)
        tried = None
        for log in sorted((log for log in later if log.series), key=_began):
            first = min(one.first.step for one in log.series.values())
            if tried is not None and _FAR_BEYOND * tried < first <= reached + tried + 1:
                resumes = [one for one in later if _began(one) >= _began(log)]
                later[:] = [one for one in later if one not in resumes]
                earlier += resumes
                break
            if name in log.series:
                tried = max(tried or 0, log.step or 0)
    return starts


def _repeats(new: Series, old: Series) -> bool:
    """Whether a start has another's values, as a job does that is run again with its seed."""
    count = min(len(new), len(old))
    with np.errstate(all="ignore"):
        is_same = np.allclose(new.values[:count], old.values[:count], 1e-5, 0, equal_nan=True)
    return count > 1 and is_same


def _has_fallen(curve: Series) -> bool:
    """Whether all of a curve's last values are below its first, by more than their spread."""
    last = curve.values[1:][-_LEVEL_POINTS:]
    return len(last) > 1 and bool(curve.first.value - last.max() > last.max() - last.min())


def _doubts(starts: Sequence[_Start]) -> tuple[Inference, ...]:
    """A start that the last has outrun was cut short. Any other may have run to its end."""
    *earlier, last = starts
    if earlier and _has_fallen(earlier[-1].main) and goes_on(last.main, earlier[-1].main):
        return (_MAY_BE_RESUMED,)
    may_be_whole = any(
        start.is_from_scratch and start.main.last.step >= last.main.last.step for start in earlier
    )
    return (_MAY_BE_A_FOLD,) * may_be_whole


def _logs_of(starts: Sequence[_Start], name: str, ending: Ending | None) -> tuple[Log, ...]:
    """Returns a run's logs. If it is over, the last of them has its `ending`."""
    logs = [log for start in starts for log in start.logs]
    if ending:
        last = max((log for log in logs if name in log.series), key=lambda log: log.written)
        # Its settings may yet show that it was short of its plan, as when one fault ends each try.
        traits = last.traits._replace(calls_any_exit_finished=True)
        ended = dataclasses.replace(last, traits=traits, ending=ending)
        logs[logs.index(last)] = ended
    return tuple(logs)
