"""Which runs are one sweep, and which of them trail the others beyond hope."""

from __future__ import annotations

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from trainwatch._analysis.best import Criterion, criterion_for, known_direction, series_for
from trainwatch._analysis.contenders import Score, level
from trainwatch._analysis.groups import groups_of
from trainwatch._analysis.settings import differing_settings, is_seed, setting_text
from trainwatch._model.run import Run
from trainwatch._model.series import Series, median
from trainwatch._model.training import Training

# Shares of a run. Early ranks turn over, and near the end there is nothing left to save.
_EARLIEST, _LATEST = 0.3, 0.95
# It must have trailed at this many looks running, spread over this share of its steps so far.
_LOOKS, _LOOKED_OVER = 3, 0.4
_TRAINING_LOOKS = 20
# The gap must be this many times the noise, and this share of all that the leader has gained.
_TIMES_NOISE, _SHARE_OF_GAIN = 4, 0.15
# A higher learning rate keeps a loss up until it decays, so such a run must trail by far more.
_SHARE_IF_HOTTER = 0.6
# The gap must outlast the run, even if it closed this much faster than it has of late.
_CLOSING_MARGIN = 1.5
# Warm-up counts as over once the rate's peak is this far back.
_PAST_THE_PEAK, _NEAR_PEAK = 1.5, 0.98
_JITTER_POINTS, _BENDS_TO_DEVIATION = 9, 1.65
_MOST_SWEPT_SETTINGS, _MOST_RIVALS = 8, 3
_NUMBER = re.compile(r"\d[\d.]*(e[-+]?\d+)?")
# With another value of one of these, a loss measures something else.
_CHANGES_THE_MEASURE = re.compile(
    r"(?i)data(?!loader|_seed)|task|token|vocab|smooth|loss|len(gth)?$|block_size|fold|split|file|(^|_)beta$"
)
_SWEPT_IN_A_NAME = re.compile(
    r"(?i)(?<![a-z])(lr|rate|wd|decay|bs|batch|rank|r|dropout|warmup)[-_=]?\d"
)


class Trailing(NamedTuple):
    metric: str
    step: int
    value: float
    leader: str
    leaders_value: float
    noise: float


class _Entrant(NamedTuple):
    run: Run
    series: Series
    # By which a lower value is a better one.
    sign: int
    # Where it is judged.
    step: int

    def at(self, step: int) -> float:
        return level(self.series, step, self.run.is_evaluation(self.series.name))


class SweepWatch:
    """A sweep is judged again only when one of its runs has come to a new look."""

    def __init__(self, wanted: Criterion | None) -> None:
        self._wanted = wanted
        self._entrants: dict[Run, tuple[Hashable, _Entrant] | None] = {}
        self._judged: dict[Hashable, tuple[object, dict[str, Trailing]]] = {}

    def trailing(self, runs: Sequence[Run]) -> dict[str, Trailing]:
        """By each run's key."""
        if len(runs) < 2 or not any(run.status == "running" for run in runs):
            return {}
        held, sweeps = self._entrants, defaultdict[Hashable, list[_Entrant]](list)
        self._entrants = {run: held[run] if run in held else self._entrant(run) for run in runs}
        for key, entrant in filter(None, self._entrants.values()):
            sweeps[key].append(entrant)
        before, self._judged = self._judged, {}
        for key, sweep in sweeps.items():
            state = [
                (e.run.name, e.run.status, e.step, e.series.lineage, len(e.run.config))
                for e in sweep
            ]
            is_same = key in before and before[key][0] == state
            self._judged[key] = before[key] if is_same else (state, _trailing_in(sweep))
        return {key: one for _, found in self._judged.values() for key, one in found.items()}

    def _entrant(self, run: Run) -> tuple[Hashable, _Entrant] | None:
        loss = run.roles.loss if run.training is Training.SUPERVISED else None
        names = (*run.plan.best_metrics, run.objective, loss)
        wanted = criterion_for(run, self._wanted)
        series = series_for(run, wanted) if wanted else None
        series = series or next(filter(None, map(run.get, names)), None)
        if series is None or not run.max_steps:
            return None
        direction = (wanted and wanted.direction) or known_direction(run, series.name)
        step, stride = series.last.step, max(run.max_steps // _TRAINING_LOOKS, 1)
        step = step if run.is_evaluation(series.name) else step // stride * stride
        tracked = run.tracking if run.title else None
        place = (
            (tracked.project, tracked.group) if tracked else _NUMBER.sub("", _without_words(run))
        )
        entrant = _Entrant(run, series, 1 if direction == "min" else -1, step)
        return ((place, run.max_steps, series.name, direction), entrant) if direction else None


def _without_words(run: Run) -> str:
    """Its path, without the names of schedules and the like, which its settings record."""
    name = run.path.name
    for key, value in run.config.items():
        if (
            isinstance(value, str)
            and len(value) > 2
            and value in name
            and re.search("sched|optim|activ", key)
        ):
            name = name.replace(value, "")
    return f"{run.path.parent}/{name}"


def _trailing_in(sweep: list[_Entrant]) -> dict[str, Trailing]:
    due = [
        e
        for e in sweep
        if e.run.status == "running" and _EARLIEST <= e.step / (e.run.max_steps or 1) <= _LATEST
    ]
    if len(sweep) < 2 or not due:
        return {}
    by_key = {entrant.run.key: entrant for entrant in sweep}
    seeds = [[by_key[run.key] for run in g.runs] for g in groups_of([e.run for e in sweep])]
    found, fields = {}, dict[int, tuple[list[_Entrant], float]]()
    for entrant in due:
        step = entrant.step
        if step not in fields:
            values = ((e.sign * e.at(step), index) for index, e in enumerate(sweep))
            order = [sweep[index] for _, index in sorted(v for v in values if math.isfinite(v[0]))]
            fields[step] = order[:_MOST_RIVALS], _scatter(seeds, step)
        leaders, scatter = fields[step]
        rival = next((e for e in leaders if _are_siblings(entrant.run, e.run)), None)
        if rival and (trailing := _behind(entrant, rival, scatter)):
            found[entrant.run.key] = trailing
    return found


def _are_siblings(first: Run, second: Run) -> bool:
    """They differ in something that is swept, and in nothing that changes what is measured."""
    swept = [name for name in differing_settings([first, second]) if not is_seed(name)]
    if not swept:
        stems = {re.sub(r"(?i)seed\D?\d+", "", run.name) for run in (first, second)}
        return bool(_SWEPT_IN_A_NAME.search(first.name)) and len(stems) > 1
    is_a_path = any("/" in setting_text(first.config[name]) for name in swept)
    return (
        len(swept) <= _MOST_SWEPT_SETTINGS
        and not is_a_path
        and not any(map(_CHANGES_THE_MEASURE.search, swept))
    )


def _scatter(groups: list[list[_Entrant]], step: int) -> float:
    levels = ([entrant.at(step) for entrant in group] for group in groups)
    scores = (Score.of(list(filter(math.isfinite, values))) for values in levels)
    return statistics.median([s.deviation for s in scores if s.deviation is not None] or [0.0])


def _jitter(entrant: _Entrant, step: int, since: int) -> float:
    """Of the values that are compared, about their own trend."""
    series = entrant.series
    steps = series.steps[: series.count_before(step + 1)][-_JITTER_POINTS:].tolist()
    if not entrant.run.is_evaluation(series.name):
        steps = np.linspace(since, step, _JITTER_POINTS).astype(int).tolist()
    with np.errstate(all="ignore"):
        bends = np.abs(np.diff([entrant.at(at) for at in steps], 2))
    return float(median(bends)) / _BENDS_TO_DEVIATION if len(bends) else math.inf


def _is_warm(run: Run, step: int) -> bool:
    rate = run.get(run.roles.learning_rate)
    if rate is None or (peak := rate.extremes.highest) is None:
        return True
    return step >= _PAST_THE_PEAK * int(
        rate.steps[(rate.values >= _NEAR_PEAK * peak.value).argmax()]
    )


def _is_hotter(run: Run, leader: Run, step: int) -> bool:
    """Where that is unknown, it is taken to be."""
    ours, theirs = (one.get(one.roles.learning_rate) for one in (run, leader))
    return not (ours and theirs and level(ours, step, False) <= level(theirs, step, False))


def _behind(entrant: _Entrant, rival: _Entrant, scatter: float) -> Trailing | None:
    run, ours, sign, step = entrant
    theirs, since = rival.series, round(step * (1 - _LOOKED_OVER))
    if ours.count_before(step + 1) <= _LOOKS or not (
        _is_warm(run, step) and _is_warm(rival.run, step)
    ):
        return None
    looks = np.linspace(since, step, _LOOKS).astype(int).tolist()
    gaps = [sign * (entrant.at(at) - rival.at(at)) for at in looks]
    noise = max(scatter, _jitter(entrant, step, since), _jitter(rival, step, since))
    start = max(sign * ours.first.value, sign * theirs.first.value)
    gain = start - sign * rival.at(step)
    share = _SHARE_IF_HOTTER if _is_hotter(run, rival.run, step) else _SHARE_OF_GAIN
    closing = max((gaps[-2] - gaps[-1]) / max(step - looks[-2], 1), 0.0)
    left = gaps[-1] - _CLOSING_MARGIN * closing * ((run.max_steps or 0) - step)
    if all(gap > 0 for gap in gaps) and left > max(_TIMES_NOISE * noise, share * gain) and gain > 0:
        return Trailing(ours.name, step, entrant.at(step), rival.run.name, rival.at(step), noise)
    return None
