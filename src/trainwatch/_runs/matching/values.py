"""The one test of whether two logs hold the same values.

Two values are equal if they differ by no more than the rounding of the less exact log. So a
console's 0.523 equals a table's 0.52314, but two tables with 0.52314 and 0.52315 differ.

Two logs are compared at 16 or so of the points that both have, which always include the last two.
They are the same if most of those agree, and one of the last two does. Logs that agree at first and
differ at the end only share a start, as a cooldown does with the run that it branched from.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from itertools import starmap
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from trainwatch._model import metrics, roles
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log
from trainwatch._model.metrics import Kind
from trainwatch._model.series import NO_STEP, Flags, Floats, Ints, Series

_POINTS_COMPARED, _METRICS_COMPARED = 16, 4
# No log is taken to be rougher than a progress bar, though its values may happen to be round.
_LEAST_DIGITS = 3
# Of the last digit. It is over a half, since a value may have been rounded twice.
_ROUNDING, _FLOAT32 = 0.55, 2e-7
# The most by which the roughest log may be off.
_NEAR_SHARE, _NEAR = 6e-3, 6e-4
_RECORDED_PRECISION = (4, 17)
# A console may miss a line, or print one more, than a file has.
_SLIP = 3
# With no more logs than this to place, comparing each with all is the quickest way.
_FEW_LOGS = 8


class Comparison(NamedTuple):
    """How two logs compare on one metric. It is empty if they have nothing to compare."""

    metric: str = ""
    # For each point compared, in order: whether they agree, and its step in the first log.
    agrees: tuple[bool, ...] = ()
    steps: tuple[int, ...] = ()

    @property
    def ends_differ(self) -> bool:
        """One point alone may be a line that is half written, or an epoch's mean."""
        return bool(self.agrees) and not any(self.agrees[-2:])

    @property
    def is_same(self) -> bool:
        return sum(self.agrees) * 2 > len(self.agrees) and not self.ends_differ

    @property
    def is_exact(self) -> bool:
        return len(self.agrees) > 1 and all(self.agrees)

    @property
    def shares_start(self) -> bool:
        return self.agrees[:2] == (True, True)

    @property
    def evidence(self) -> str:
        """Says what was found, as a clause."""
        count = f"{sum(self.agrees)} of the {len(self.agrees)} points compared"
        if self.shares_start and not self.is_same:
            step = self.steps[self.agrees.index(False)]
            return f"both start with the same {self.metric}, but differ by step {step:,}"
        return f"both have the same {self.metric} at {count}"


def compare(first: Log, second: Log, from_step: int = NO_STEP) -> Comparison:
    """Compares the main metrics that two logs share. The one that agrees least speaks for all."""
    shared = [name for name in first.series if name != "epoch" and name in second.series]
    results = [name for name in shared if metrics.kind(name) <= Kind.TASK]
    found = []
    for name in results[:_METRICS_COMPARED] or shared[:1]:
        ours, theirs = first.series[name], second.series[name]
        if first.positional == second.positional:
            found.append(_by_step(ours, theirs, from_step))
        else:
            found.append(_by_position(ours, theirs))
    return min(
        (one for one in found if one.agrees),
        key=lambda one: (one.is_same, sum(one.agrees) / len(one.agrees)),
        default=Comparison(),
    )


def compare_series(first: Series, second: Series) -> Comparison:
    """Compares two series at the steps that both have, whatever their names."""
    return _by_step(first, second, NO_STEP)


def are_in_turn(ours: Series, here: int, theirs: Series, there: int, length: int) -> bool:
    """Whether two series have the same values from these indices on, for this many points."""
    sample = np.unique(np.linspace(0, length - 1, _POINTS_COMPARED).astype(np.int64))
    return all(_compared(ours, here + sample, theirs, there + sample).agrees)


def why_same_job(first: Log, second: Log) -> str | None:
    """Returns the evidence that one job wrote both logs, or None if their values do not show it."""
    return _as_evidence(compare(first, second), first, second)


def why_printed(console: Log, other: Log) -> str | None:
    """Returns the evidence that a console prints another log's values, whatever its steps count."""
    if not console.traits.is_console or other.traits.is_console or console.traits.framework:
        return None
    ours, theirs = _by_quantity(console), _by_quantity(other)
    for quantity, series in ours.items():
        twin = theirs.get(quantity)
        if twin is None or not are_near(series.values[0], twin.values[0]):
            continue
        opening = series.values[: min(len(twin), _POINTS_COMPARED)]
        found = _by_position(series, twin)
        # A constant could be any run's.
        is_telling = opening[0] != opening[-1] and all(found.agrees[: len(opening)])
        if is_telling and not _evaluations_differ(ours, theirs):
            if found.is_same:
                return f"the console prints the file's {series.name}, in the same order"
            return _as_evidence(found, console, other)
    return None


def _evaluations_differ(printed: dict[str, Series], logged: dict[str, Series]) -> bool:
    """Jobs with one seed may have the same training loss, and still evaluate different weights."""
    shared = [
        (series.values, logged[quantity].values)
        for quantity, series in printed.items()
        if quantity in logged and metrics.is_score(series.name)
    ]
    return bool(shared) and not any(starmap(_are_mostly_near, shared))


def _are_mostly_near(ours: Floats, theirs: Floats) -> bool:
    """Either may have an evaluation before training that the other lacks, or be in percent."""
    for first, second in ((ours, theirs), (ours[1:], theirs), (ours, theirs[1:])):
        count = min(len(first), len(second), _POINTS_COMPARED)
        for scale in (1, 100, 0.01):
            with np.errstate(all="ignore"):
                near = np.isclose(first[:count], second[:count] * scale, _NEAR_SHARE, _NEAR, True)
            # With nothing left to compare, there is no contradiction.
            if not count or near.mean() > 0.5:
                return True
    return False


def is_value_of(series: Series, ours: float, recorded: float) -> bool:
    """Whether one of a series's values equals one that a trainer recorded to four places."""
    if ours == recorded:
        return True
    precision = np.minimum(_precision(series), _RECORDED_PRECISION)
    return bool(_are_equal(np.array([ours]), np.array([recorded]), precision)[0])


def are_near(first: float, second: float) -> bool:
    """Whether two values could be equal in any two logs. It rules out most pairs cheaply."""
    return math.isclose(first, second, rel_tol=_NEAR_SHARE, abs_tol=_NEAR)


def all_near(many: Floats, value: float) -> Flags:
    """Does for many values what `are_near` does for one."""
    with np.errstate(all="ignore"):
        return np.abs(many - value) <= max(_NEAR_SHARE * abs(value), _NEAR)


def _as_evidence(found: Comparison, first: Log, second: Log) -> str | None:
    if found.is_same:
        return found.evidence
    # After a resume, the steps since the checkpoint are done again, with other values. A logger
    # that is rewritten has the new ones, while the dead launch's console keeps the old.
    earlier, later = sorted((first, second), key=lambda log: log.written)
    are_two_loggers = first.provenance.format != second.provenance.format
    is_resumed = are_two_loggers and earlier.written < later.written and _was_cut_off(earlier)
    if found.shares_start and is_resumed:
        return (
            f"both start with the same {found.metric}, and {earlier.file_name} was cut off, "
            "so the resumed job did its last steps again"
        )
    return None


def _was_cut_off(log: Log) -> bool:
    if log.ending.finished:
        return False
    would_record_end = log.traits.counts_training or log.traits.records_exit
    is_short = (log.step or 0) < (log.progress.max_steps or 0)
    return log.ending != Ending() or would_record_end or is_short


def _by_quantity(log: Log) -> dict[str, Series]:
    names = (name for name in log.series if metrics.kind(name) <= Kind.TASK)
    return {roles.quantity(name, roles.Roles()): log.series[name] for name in names}


def _by_step(ours: Series, theirs: Series, from_step: int) -> Comparison:
    low = max(from_step, ours.first.step, theirs.first.step)
    high = min(ours.last.step, theirs.last.step)
    if high < low:
        return Comparison()
    # The steps of the sparser one are the likelier to be in both.
    steps = min(
        (one.steps[one.count_before(low) : one.count_before(high + 1)] for one in (ours, theirs)),
        key=len,
    )
    if len(steps) > _POINTS_COMPARED:
        spread = np.arange(_POINTS_COMPARED - 1) * (len(steps) - 2) // (_POINTS_COMPARED - 2)
        steps = np.append(steps[spread], steps[-1])
    here, there = ours.steps.searchsorted(steps), theirs.steps.searchsorted(steps)
    both = (ours.steps[here] == steps) & (theirs.steps[there] == steps)
    return _compared(ours, here[both], theirs, there[both])


def _by_position(ours: Series, theirs: Series) -> Comparison:
    """Compares the first points of two series in order, and the last two that both reach."""
    count = min(len(ours), len(theirs))
    here = list(range(min(count, _POINTS_COMPARED)))
    there = list(here)
    for index in range(max(count - 2, _POINTS_COMPARED), count):
        near = np.arange(index - _SLIP, min(index + _SLIP + 1, len(theirs)))
        with np.errstate(all="ignore"):
            there.append(near[np.abs(theirs.values[near] - ours.values[index]).argmin()])
        here.append(index)
    return _compared(ours, np.array(here), theirs, np.array(there))


def _compared(ours: Series, here: Ints, theirs: Series, there: Ints) -> Comparison:
    first, second = ours.values[here], theirs.values[there]
    telling = _tell_anything(first, second)
    precision = np.minimum(_precision(ours), _precision(theirs))
    agrees = _are_equal(first[telling], second[telling], precision)
    return Comparison(ours.name, tuple(agrees.tolist()), tuple(ours.steps[here][telling].tolist()))


def _tell_anything(first: Floats, second: Floats) -> Flags:
    """Two NaNs, or two zeros, prove nothing."""
    telling: Flags = ((first != 0) | (second != 0)) & (np.isfinite(first) | np.isfinite(second))
    return telling


def _are_equal(first: Floats, second: Floats, precision: Ints) -> Flags:
    """`precision` has decimal places and significant digits along its last axis."""
    places, digits = precision[..., :1], precision[..., 1:]
    with np.errstate(all="ignore"):
        size = np.maximum(np.abs(first), np.abs(second))
        last_digit = 10.0 ** np.maximum(np.floor(np.log10(size)) + 1 - digits, -places)
        is_near = np.abs(first - second) <= np.maximum(_ROUNDING * last_digit, _FLOAT32 * size)
    equal: Flags = is_near & np.isfinite(size)
    return equal


_PRECISIONS = WeakKeyDictionary[Series, tuple[int, int]]()


def _precision(series: Series) -> tuple[int, int]:
    """Returns the most decimal places, and significant digits, among its first and last values."""
    if series not in _PRECISIONS:
        values = {*series.values[:6].tolist(), *series.values[-6:].tolist()}
        written = [Decimal(repr(value)).as_tuple() for value in values if math.isfinite(value)]
        places = max([_LEAST_DIGITS, *(-int(number.exponent) for number in written)])
        digits = max([_LEAST_DIGITS, *(len(number.digits) for number in written)])
        _PRECISIONS[series] = min(places, 300), digits
    return _PRECISIONS[series]


def lookalikes(asked: Collection[Log], logs: Sequence[Log]) -> dict[Log, Collection[Log]]:
    """Returns, for each log that is asked about, those of `logs` that may have its values.

    A job array leaves a thousand logs in one folder, and comparing each pair would take minutes.
    So four points of each log are checked against all the others at once, with arrays.
    """
    if len(asked) <= _FEW_LOGS:
        return dict.fromkeys(asked, dict.fromkeys(logs))
    found: dict[Log, dict[Log, None]] = {log: {} for log in asked}
    every, wanted = list(dict.fromkeys([*logs, *asked])), set(logs)
    for pair in (*_alike_by_step(every), *_alike_by_position(every)):
        for one, other in (pair, pair[::-1]):
            if one in found and other in wanted:
                found[one][other] = None
    return dict(found)


def _alike_by_step(logs: Sequence[Log]) -> Iterator[tuple[Log, Log]]:
    by_name = defaultdict[str, list[Log]](list)
    main: dict[Log, str] = {}
    for log in logs:
        names = sorted((name for name in log.series if name != "epoch"), key=metrics.kind)
        for name in names[: 2 * _METRICS_COMPARED]:
            by_name[name].append(log)
            main.setdefault(log, name)
    for name, group in by_name.items():
        # Two logs with the same main metric are judged by that one alone.
        mains = np.array([main[log] for log in group])
        if len(group) < 2 or (mains[0] != name and (mains == mains[0]).all()):
            continue
        curves = [log.series[name] for log in group]
        picks = [[0, len(one) // 2, max(len(one) - 2, 0), -1] for one in curves]
        steps = np.array([one.steps[at] for one, at in zip(curves, picks, strict=True)])
        values = np.array([one.values[at] for one, at in zip(curves, picks, strict=True)])
        precisions = np.array(list(map(_precision, curves)))
        formats = np.unique([log.provenance.format for log in group], return_inverse=True)[1]
        for index, curve in enumerate(curves):
            # Each pair is checked at the points of the one that ends sooner.
            ends_within = (steps[:, -1] <= steps[index, -1]) & (steps[:, -1] >= steps[index, 0])
            if mains[index] != name:
                ends_within &= mains != mains[index]
            ends_within[index] = False
            rows = np.flatnonzero(ends_within)
            at = curve.steps.searchsorted(steps[rows])
            ours, theirs = curve.values[at], values[rows]
            differs = (curve.steps[at] == steps[rows]) & _tell_anything(ours, theirs)
            differs &= ~_are_equal(ours, theirs, np.minimum(precisions[rows], precisions[index]))
            is_other = differs[:, :2].all(axis=1) | differs[:, 2:].all(axis=1)
            # One that was cut off may differ at its end, and still be the same job.
            shares_start = ~differs[:, 0] & (formats != formats[index])[rows]
            yield from (
                (group[row], group[index]) for row in rows[~is_other | shares_start].tolist()
            )


def _alike_by_position(logs: Sequence[Log]) -> Iterator[tuple[Log, Log]]:
    by_quantity = defaultdict[str, dict[Log, Series]](dict)
    for log in logs:
        for quantity, series in _by_quantity(log).items():
            by_quantity[quantity][log] = series
    for curves in by_quantity.values():
        group = list(curves)
        is_console = np.array([log.traits.is_console for log in group])
        is_positional = np.array([log.positional for log in group])
        if len({*zip(is_console.tolist(), is_positional.tolist(), strict=True)}) == 1:
            continue
        # A second value that is missing is a NaN, which rules out nothing.
        openings = np.array([np.append(one.values[:2], np.nan)[:2] for one in curves.values()])
        precisions = np.array(list(map(_precision, curves.values())))
        for index in np.flatnonzero(is_console | is_positional).tolist():
            counts_otherwise = (is_console[index] & ~is_console) | (
                is_positional[index] & ~is_positional
            )
            equal = _are_equal(openings, openings[index], np.minimum(precisions, precisions[index]))
            equal |= np.isnan(openings) | np.isnan(openings[index])
            rows = np.flatnonzero(counts_otherwise & equal.all(axis=1))
            yield from ((group[row], group[index]) for row in rows.tolist())
