"""Works out which of the settings that differ between runs has mattered to their results.

The model is additive: a result is the sum of one term for each setting. A setting's *share* is the
part of the results' variance that the model loses without it. On a grid, or where one setting was
changed at a time, that equals a comparison of matched pairs. The loss is then held against the
noise, which is the seeds' scatter if there are seeds, and else whatever the model leaves over.

Settings that only ever changed together cannot be told apart, and are reported as one.
"""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

from trainwatch._analysis.contenders import Contender
from trainwatch._analysis.ranking import RankingMetric, task_apart
from trainwatch._analysis.settings import differing_settings, is_seed, setting_text
from trainwatch._analysis.tasks import family_of
from trainwatch._model.axis import STEP
from trainwatch._model.run import Run
from trainwatch._model.series import Floats

_LEAST_RUNS = 3
# Runs that differ in more settings than this are no experiment.
_MOST_SETTINGS = 24
# A number with more values than this is fitted by a parabola, and not by a term for each.
_MOST_LEVELS = 8
_MOST_CHOICES = 32
_CHANCE = 0.05
# A sampled value is at the edge if at most this share of the range lies beyond it.
_EDGE = 0.05
_EQUAL_BUDGETS = 0.8
_LOG_RANGE = 10.0


class Evidence(Enum):
    """The values are those of `evidence` in the JSON report."""

    CLEAR = "clear"
    # Chance could have made a difference of this size.
    WITHIN_NOISE = "within_noise"
    # There are too few runs to measure the noise.
    UNTESTED = "untested"
    # Other settings account for all of its changes, so it has no share of its own.
    CONFOUNDED = "confounded"


class Effect(NamedTuple):
    setting: str
    share: float | None
    # Its value in the best run, or in the best group of seeds.
    best: object
    # Whether that is the `lowest` or the `highest` that was tried, or else empty.
    edge: str
    evidence: Evidence
    # The settings that changed whenever it did. The share is that of all of them.
    confounded_with: tuple[str, ...]
    value_count: int


class Result(NamedTuple):
    run: Run
    value: float


class Study(NamedTuple):
    """The effects, the most telling first, with the results that they rest on."""

    by: RankingMetric
    effects: tuple[Effect, ...] = ()
    results: tuple[Result, ...] = ()
    # Where on the axis the results were taken, or None if they are the runs' best values.
    position: float | None = None
    # The standard deviation of runs that differ only in their seed, if there are any.
    seed_scatter: float | None = None
    # Runs with no result, or with another task, or that have not come far enough.
    left_out: int = 0


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e100


def on_its_scale(values: Sequence[float]) -> tuple[Floats, bool]:
    """Returns a setting's values, as logarithms if they span a wide range, and whether they are."""
    numbers = np.array(values, float)
    is_log = bool(numbers.min() > 0 and numbers.max() >= _LOG_RANGE * numbers.min())
    return np.log10(numbers) if is_log else numbers, is_log


def study_of(runs: Sequence[Run], by: RankingMetric) -> Study:
    """Returns the effects of the settings. It has none if the runs are too few or too unlike."""
    results, position = _results(runs, by)
    study = Study(by, (), tuple(results), position, left_out=len(runs) - len(results))
    if len(results) < _LEAST_RUNS:
        return study
    names = [
        n
        for n in differing_settings([one.run for one in results])
        if not is_seed(n) and n != "fold"
    ]
    settings = [_Setting(name, [one.run.config.get(name) for one in results]) for name in names]
    settings = [one for one in settings if one.count > 1]
    # A text that is new in every run is its name or its date, unless nothing else differs.
    settings = [one for one in settings if one.is_numeric or one.count < len(results)] or settings
    settings = [one for one in settings if one.is_numeric or one.count <= _MOST_CHOICES]
    values = np.array([one.value for one in results])
    if not 0 < len(settings) <= _MOST_SETTINGS or values.min() == values.max():
        return study
    return _fitted(study, settings, values)


def _results(runs: Sequence[Run], by: RankingMetric) -> tuple[list[Result], float | None]:
    """Returns the runs that can be compared, each with its value at an equal budget."""
    entrants = (Contender(r.name, [r], by.quantity, by.direction, axis=by.axis) for r in runs)
    known = [
        one
        for one in entrants
        if one.members and one.runs[0].config and not (one.is_ruled_out or one.opposite_direction)
    ]
    if not known:
        return [], None
    families = [family_of(one.runs[0]) for one in known]
    typical = known[families.index(Counter(families).most_common(1)[0][0])]
    known = [one for one in known if not task_apart(typical, one)]
    if all(one.runs[0].trial for one in known):
        known = [one for one in known if one.has_ended]
    usual_reach = statistics.median([one.reach or 0 for one in known] or [0])
    # One that has only begun, or that crashed early, would drag all the rest back to its start.
    known = [
        one
        for one in known
        if (one.reach or 0) >= usual_reach / 2 or (one.has_ended and not _was_cut_short(one))
    ]
    reaches = [one.reach or 0 for one in known] or [0]
    are_equal = by.axis == STEP or min(reaches) >= _EQUAL_BUDGETS * max(reaches)
    position = by.step
    if position is None and not (are_equal and all(one.has_ended for one in known)):
        position = min(reaches)
    scores = ((one, one.best if position is None else one.at(position)) for one in known)
    results = [Result(one.runs[0], score.mean) for one, score in scores if score]
    return [one for one in results if is_number(one.value)], position


def _was_cut_short(one: Contender) -> bool:
    return one.runs[0].status in ("failed", "stopped") and not one.used_its_budget


class _Setting:
    """One setting's value in each run. A run that lacks it has None, which is a value too."""

    def __init__(self, name: str, values: list[object]) -> None:
        self.name, self.values = name, values
        self.is_numeric = all(map(is_number, values))
        self.numbers = np.array(values if self.is_numeric else [], float)
        keys = values if self.is_numeric else list(map(setting_text, values))
        levels = {key: level for level, key in enumerate(dict.fromkeys(keys))}
        self.levels, self.count = [levels[key] for key in keys], len(levels)
        self.is_sampled = self.is_numeric and (
            self.count > _MOST_LEVELS or self.count == len(values)
        )

    @property
    def pattern(self) -> tuple[object, ...]:
        """What two settings share if neither ever changed without the other."""
        if not self.is_sampled:
            return tuple(self.levels)
        ranks = (np.unique(sign * self.numbers, return_inverse=True)[1] for sign in (1, -1))
        return ("ranks", *min(one.tolist() for one in ranks))

    def terms(self, may_bend: bool) -> Floats:
        """Returns its columns of the model, each with a mean of 0."""
        if self.is_sampled:
            scaled = on_its_scale(self.numbers.tolist())[0]
            scaled = (scaled - scaled.min()) / (np.ptp(scaled) or 1.0) - 0.5
            columns = np.column_stack([scaled, scaled**2][: 1 + may_bend])
        else:
            columns = np.eye(self.count)[self.levels][:, 1:]
        centred: Floats = columns - columns.mean(axis=0)
        return centred

    def edge_at(self, index: int) -> str:
        """Of two values either is an edge, and nothing lies below 0, so neither counts."""
        if not self.is_numeric or self.count < _LEAST_RUNS or not self.numbers[index]:
            return ""
        scaled = on_its_scale(self.numbers.tolist())[0]
        margin = _EDGE * np.ptp(scaled) if self.count > _MOST_LEVELS else 0.0
        if scaled[index] <= scaled.min() + margin:
            return "lowest"
        return "highest" if scaled[index] >= scaled.max() - margin else ""


def _fitted(study: Study, settings: Sequence[_Setting], values: Floats) -> Study:
    together = defaultdict[object, list[_Setting]](list)
    for setting in settings:
        together[setting.pattern].append(setting)
    factors = list(together.values())
    seeds = defaultdict[object, list[int]](list)
    for index, levels in enumerate(zip(*(one.levels for one in settings), strict=True)):
        seeds[levels].append(index)
    best = min(
        seeds.values(),
        key=lambda at: values[at].mean() * (1 if study.by.direction == "min" else -1),
    )

    size = float(np.abs(values - values.mean()).max())
    centred = (values - values.mean()) / size
    may_bend = len(seeds) > 2 * len(factors)
    model = _Model([factor[0].terms(may_bend) for factor in factors], centred)
    explained, rank = model.fit(without=None)
    total = float(centred @ centred)
    noise, freedom = max(total - explained, 0.0), len(values) - 1 - rank
    if repeats := len(values) - len(seeds):
        scatter = sum(float(centred[at].var()) * len(at) for at in seeds.values())
        study = study._replace(seed_scatter=size * math.sqrt(scatter / repeats))
        # A job that is run twice with one seed shows nothing of chance.
        noise, freedom = (scatter, repeats) if scatter > 1e-20 else (noise, freedom - repeats)

    rests = [model.fit(without=index) for index in range(len(factors))]
    losses = [(max(explained - rest, 0.0), rank - own) for rest, own in rests]
    whole = max(total, sum(loss for loss, _ in losses))
    tangled = [
        one.name for f, (_, own) in zip(factors, losses, strict=True) if not own for one in f
    ]
    effects = []
    for factor, (loss, own) in zip(factors, losses, strict=True):
        evidence = _evidence(loss, own, noise, freedom, len(factors))
        for setting in factor:
            company = [one.name for one in factor] if own else tangled
            effects.append(
                Effect(
                    setting.name,
                    loss / whole if own else None,
                    setting.values[best[0]],
                    setting.edge_at(best[0]),
                    evidence,
                    tuple(name for name in company if name != setting.name),
                    setting.count,
                )
            )
    effects.sort(key=lambda effect: 1 if effect.share is None else -effect.share)
    return study._replace(effects=tuple(effects))


class _Model:
    """Least squares by the normal equations, so that a further fit costs no pass over the runs."""

    def __init__(self, terms: Sequence[Floats], values: Floats) -> None:
        columns = np.hstack(terms)
        self._owners = np.repeat(np.arange(len(terms)), [one.shape[1] for one in terms])
        self._products, self._moments = columns.T @ columns, columns.T @ values

    def fit(self, without: int | None) -> tuple[float, int]:
        """Returns the sum of squares that is explained, and the number of independent terms."""
        kept = np.flatnonzero(self._owners != (-1 if without is None else without))
        if not len(kept):
            return 0.0, 0
        products, moments = self._products[np.ix_(kept, kept)], self._moments[kept]
        weights, _, rank, _ = np.linalg.lstsq(products, moments, rcond=1e-10)
        return float(weights @ moments), int(rank)


def _evidence(loss: float, terms: int, noise: float, freedom: int, tests: int) -> Evidence:
    """Makes an F test, which is stricter the more settings are tested."""
    if not terms:
        return Evidence.CONFOUNDED
    if freedom <= 0:
        return Evidence.UNTESTED
    if loss < 1e-9:
        return Evidence.WITHIN_NOISE
    # The F distribution's tail is an incomplete beta function, which is smooth in this angle.
    angles = (np.arange(4096) + 0.5) * (math.pi / 2 / 4096)
    logs = (freedom - 1) * np.log(np.sin(angles)) + (terms - 1) * np.log(np.cos(angles))
    density = np.exp(logs - logs.max())
    chance = density[np.sin(angles) ** 2 <= noise / (noise + loss)].sum() / density.sum()
    return Evidence.CLEAR if chance * tests < _CHANCE else Evidence.WITHIN_NOISE
