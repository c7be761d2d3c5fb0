"""Finds a file's curve in a console that prints only some of it, or rounds it, or renames it.

    step                   0       1       2       3       4
    train.log   test       0.70            0.81            0.84
    log.json    val_AUC    0.7012  0.7733  0.8104  0.8215  0.8391

Names prove nothing here. So every value has to fit, and the values must be too varied for chance.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import product

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.log import Log
from trainwatch._model.series import Floats, Ints, Series

_PRINTED_TRIED, _LOGGED_TRIED, _POINTS_COMPARED = 4, 8, 32
# With only two decimals, it takes more different values to rule out chance.
_LEAST_VALUES, _LEAST_ROUGH_VALUES, _ROUGH_PLACES = 5, 7, 2
_ROUNDING, _FLOAT32 = 0.51, 2e-7
# A console may be this many points ahead of a file that waits for a flush.
_MOST_AHEAD = 2
_ANY_WAY = (0, 1, -1, None)


def why_echoed(console: Log, file: Log) -> str | None:
    """Returns the evidence that a console prints a curve of a file, if there is any."""
    if not console.traits.is_console or console.traits.framework or file.traits.is_console:
        return None
    if console.loss and not _has_training(file):
        return None  # The file's curves would be shown in place of a fuller account.
    printed, logged = _results(console)[:_PRINTED_TRIED], _results(file)[:_LOGGED_TRIED]
    # Jobs with one seed may have the same training loss, and still evaluate different weights.
    if all(any(metrics.is_score(one.name) for one in curves) for curves in (printed, logged)):
        printed = [one for one in printed if metrics.is_score(one.name)]
    pairs = [pair for pair in product(printed, logged) if _keeps_its_split(*pair)]
    echoes = {theirs.name: ours for ours, theirs in pairs if _is_echo(ours, theirs)}
    if not _are_telling({one.name: one for one in echoes.values()}.values()):
        return None
    name, ours = next(iter(echoes.items()))
    return f"the console's {ours.name} is the file's {name}, rounded"


def names_in_file(console: Log, file: Log) -> dict[str, str]:
    """Returns the file's name for each curve that the console has too, at the very same steps."""
    ours = [one for one in _results(console)[:_LOGGED_TRIED] if one.name not in file.series]
    theirs = [one for one in _results(file)[:_LOGGED_TRIED] if one.name not in console.series]
    names: dict[str, str] = {}
    for printed, logged in product(ours, theirs):
        is_free = printed.name not in names and logged.name not in names.values()
        may_fit = is_free and _keeps_its_split(printed, logged)
        if may_fit and _is_echo(printed, logged, (0,)) and _are_telling([printed]):
            names[printed.name] = logged.name
    return names


def is_echo_of_any(printed: Series, curves: Iterable[Series]) -> bool:
    """Whether a run that is known to be a console's own has this curve under any name."""
    return any(_is_echo(printed, curve) for curve in curves)


def _has_training(file: Log) -> bool:
    names = (one.name for one in _results(file) if metrics.names_a_split(one.name))
    return file.loss is not None or not all(map(metrics.is_evaluation, names))


def _keeps_its_split(printed: Series, logged: Series) -> bool:
    """A printed `val_acc` says more than a logged `acc`, and must not give way to it."""
    return metrics.is_evaluation(logged.name) or not metrics.is_evaluation(printed.name)


def _results(log: Log) -> list[Series]:
    names = (name for name in log.series if metrics.kind(name) <= metrics.Kind.TASK)
    in_order = sorted(names, key=lambda name: (not metrics.is_score(name), metrics.kind(name)))
    return [log.series[name] for name in in_order]


def _sample_of(series: Series) -> Ints:
    return np.unique(np.linspace(0, len(series) - 1, _POINTS_COMPARED).astype(np.int64))


def _places_in(values: Floats) -> int:
    finite = values[np.isfinite(values)].tolist()
    return max((-int(Decimal(repr(value)).as_tuple().exponent) for value in finite), default=0)


def _rounding_at(places: int) -> float:
    """Returns how far a value may move when it is rounded to so many decimals."""
    return _ROUNDING * 10.0 ** -min(places, 300)


def _are_telling(printed: Iterable[Series]) -> bool:
    """Whether some curves have enough different values between them."""
    samples = [one.values[_sample_of(one)] for one in printed if not one.is_constant]
    is_rough = all(_places_in(values) <= _ROUGH_PLACES for values in samples)
    count = sum(len(np.unique(values)) for values in samples)
    return count >= (_LEAST_ROUGH_VALUES if is_rough else _LEAST_VALUES)


def _is_echo(printed: Series, logged: Series, shifts: Sequence[int | None] = _ANY_WAY) -> bool:
    """Compares at steps that are each of the `shifts` apart. None compares point by point."""
    if not _may_begin_alike(printed, logged):
        return False
    chosen = _sample_of(printed)
    values, steps = printed.values[chosen], printed.steps[chosen]
    places = max(_places_in(values), _ROUGH_PLACES)
    for shift in (shift for shift in shifts if shift is not None):
        at = np.minimum(logged.steps.searchsorted(steps + shift), len(logged) - 1)
        is_there = logged.steps[at] == steps + shift
        is_as_far = logged.last.step - steps[-1] <= _MOST_AHEAD * np.diff(steps).max(initial=1)
        has_all = is_there[:-_MOST_AHEAD].all() and is_there.any() and is_as_far
        if has_all and _are_rounded(values[is_there], logged.values[at[is_there]], places):
            return True
    if None not in shifts or abs(len(printed) - len(logged)) > _MOST_AHEAD:
        return False
    both = chosen[chosen < len(logged)]
    return _are_rounded(printed.values[both], logged.values[both], places)


def _may_begin_alike(printed: Series, logged: Series) -> bool:
    """Rules out nearly every pair by its first value, at little cost."""
    step, value = printed.first
    places = max(_places_in(printed.values[:1]), _ROUGH_PLACES)
    margin = max(_rounding_at(places), 2 * _FLOAT32 * abs(value))
    near = (logged.first.value, *logged.between(step - 1, step + 1).tolist())
    return any(abs(value - one) <= margin for one in near)


def _are_rounded(printed: Floats, logged: Floats, places: int) -> bool:
    with np.errstate(all="ignore"):
        margin = np.maximum(_rounding_at(places), _FLOAT32 * np.abs(logged))
        return bool((np.abs(printed - logged) <= margin).all())
