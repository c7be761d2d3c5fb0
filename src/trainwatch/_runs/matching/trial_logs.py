"""Joins a study's stored trials to the logs that each of them wrote, such as Lightning's.

The store calls a trial's results `value`, and counts them in its own way. A log is that trial's if
one of its curves has those results, and that curve also gives them their steps:

    the store    reports at  0    1    2        value     0.91  0.74  0.78
    the log      steps       50   100  150      val_loss  0.91  0.74  0.78

A trial with no reports has only the value that it returned, which may stand anywhere on a curve.
"""

from __future__ import annotations

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.log import Log
from trainwatch._model.series import Ints, Series
from trainwatch._model.trial import TrialState
from trainwatch._runs.launches import TOGETHER_SECONDS
from trainwatch._runs.matching import values
from trainwatch._runs.matching.facts import Memo

_NUMBER_IN_PATH = re.compile(r"(?i)(?<![a-z])trial[-_ =]?(\d{1,9})(?!\d)")
# A value with no more decimals than this, as an accuracy of 0.95 has, may be any trial's.
_FEW_DECIMALS = 4
_CURVES_TRIED = 6
# A log may have a value that the trial has yet to report, and one of a closing evaluation.
_MOST_AHEAD = 2


class TrialLog(NamedTuple):
    """A stored trial on the steps of its own log, and that log, which now knows its trial."""

    stored: Log
    own: Log
    evidence: str


def logs_of_trials(
    logs: Sequence[Log], printed_in: Mapping[str, Log], memo: Memo
) -> Iterator[TrialLog]:
    """Yields each pair in which the trial fits one folder's logs, and the log fits one trial.

    `printed_in` has, for some folders, the console of the trial that printed their values.
    """
    stored = [log for log in logs if log.trial and log.tracking and _results(log)]
    if not stored:
        return
    by_mark = defaultdict[object, list[Log]](list)
    for trial in stored:
        for mark in _marks_of_trial(trial):
            by_mark[mark].append(trial)
    pairs = defaultdict[Log, list[TrialLog]](list)
    for log in (log for log in logs if not (log.trial or log.tracking)):
        tried = {trial for mark in memo(_marks_of_log, log) for trial in by_mark.get(mark, ())}
        fitting = {trial: pair for trial in tried if (pair := memo(_paired, trial, log))}
        named = [trial for trial in fitting if _is_named_after(log, trial)]
        if console := printed_in.get(log.provenance.folder):
            named = named or [trial for trial in fitting if trial.trial is console.trial]
        if len(chosen := named or list(fitting)) == 1:
            pairs[chosen[0]].append(fitting[chosen[0]])
    for found in pairs.values():
        formats = Counter(pair.own.provenance.format for pair in found)
        if max(formats.values()) == 1:
            yield max(found, key=lambda pair: (pair.own.traits.precedence, pair.own.key))


def _results(stored: Log) -> Series | None:
    return stored.series.get(stored.trial.objectives[0].metric) if stored.trial else None


def _curves(log: Log) -> list[Series]:
    """Returns the curves that a trial may have been judged by, with evaluations first."""
    names = (name for name in log.series if metrics.kind(name) <= metrics.Kind.TASK)
    in_order = sorted(names, key=lambda name: not metrics.is_evaluation(name))
    return [log.series[name] for name in in_order[:_CURVES_TRIED]]


def _marks_of_trial(stored: Log) -> set[object]:
    """A trial and a log are compared only if they share a mark: a trial's number, or a value."""
    results = _results(stored)
    assert stored.trial and results
    return {f"trial {stored.trial.number}", *_as_float32([results.first.value])}


def _marks_of_log(log: Log) -> set[object]:
    marks: set[object] = {f"trial {_number_in(log)}"}
    for curve in _curves(log):
        points = (curve.first, curve.last, curve.extremes.lowest, curve.extremes.highest)
        marks.update(_as_float32(point.value for point in points if point))
    return marks


def _as_float32(numbers: Iterable[float]) -> list[float]:
    with np.errstate(all="ignore"):
        return [float(np.float32(number)) for number in numbers]


def _number_in(log: Log) -> int | None:
    numbers = _NUMBER_IN_PATH.findall(log.provenance.path)
    return int(numbers[-1]) if numbers else None


def _is_named_after(log: Log, stored: Log) -> bool:
    return stored.trial is not None and _number_in(log) == stored.trial.number


def _paired(stored: Log, log: Log) -> TrialLog | None:
    results, is_named = _results(stored), _is_named_after(log, stored)
    assert results
    is_telling = any(value != round(value, _FEW_DECIMALS) for value in results.values.tolist())
    may_be_its_own = is_telling and _number_in(log) is None and _was_written_in(stored, log)
    if not (is_named or may_be_its_own):
        return None
    for curve in _curves(log):
        if (steps := _steps_on(curve, results)) is not None:
            traits = log.traits._replace(reported_metric=curve.name)
            own = dataclasses.replace(log, trial=stored.trial, traits=traits)
            evidence = f"its {results.name} is the {curve.name} in {log.file_name}"
            return TrialLog(_on_steps(stored, steps, log.curves.last_step), own, evidence)
    return None


def _was_written_in(stored: Log, log: Log) -> bool:
    """Whether a log ended while a trial ran. A later training with its seed repeats its values."""
    began = stored.tracking.began if stored.tracking else None
    is_over = stored.trial is not None and stored.trial.state is not TrialState.RUNNING
    is_late = is_over and log.written > stored.written + TOGETHER_SECONDS
    return not is_late and log.written > (began or 0) - TOGETHER_SECONDS


def _steps_on(curve: Series, results: Series) -> Ints | None:
    """Returns the steps at which a curve has a trial's results, or None if it lacks any of them."""
    if len(results) > 1:
        is_in_turn = 0 <= len(curve) - len(results) <= _MOST_AHEAD and all(
            values.is_value_of(curve, ours, theirs)
            for ours, theirs in zip(curve.values.tolist(), results.values.tolist(), strict=False)
        )
        return curve.steps[: len(results)] if is_in_turn else None
    with np.errstate(all="ignore"):
        at = int(np.nan_to_num(np.abs(curve.values - results.first.value), nan=np.inf).argmin())
    is_there = values.is_value_of(curve, curve.values[at], results.first.value)
    return curve.steps[at : at + 1] if is_there else None


def _on_steps(stored: Log, steps: Ints, last_step: int) -> Log:
    """Moves a trial's results to these steps. Further objectives have one value, at the last."""
    series = {
        name: Series(name, steps[-len(one) :], one.values) for name, one in stored.series.items()
    }
    curves = stored.curves._replace(series=series, last_step=last_step, launch_step=None)
    return dataclasses.replace(stored, curves=curves)
