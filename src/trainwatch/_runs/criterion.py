"""Finds the score by which a job itself keeps its best model, if it says so anywhere.

That score need not be the validation loss, and the job's `best.pt` is of the step that it chose.
The job may say so in a setting, such as `monitor: val/acc`, by printing its best value so far, by
when it says that it saves, in a summary, by reporting the score to a study, or by the time of its
best file.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.log import Log
from trainwatch._model.run import ObservedRun
from trainwatch._model.series import Series, new_bests

# A scheduler and early stopping have a `monitor` too, which may be another metric.
_SETTING = re.compile(
    r"(?!.*(sched|stop|plateau|reduce))(.*\.)?"
    r"(monitor|eval_metric|save_best|main_indicator|best_metric)"
)
_LEAST_DIGITS = 3
_MOST_SCORES = 24


def with_own_criterion(
    run: ObservedRun, logs: Sequence[Log], summed_up: Mapping[str, float]
) -> ObservedRun:
    """Returns the run with the metric that its job chooses by, unless that names none, or several.

    A best that is given only as the job ends need not be what it saved by. So it is only likely.
    """
    named = set(_in_settings(run))
    if not named:
        repeated = [row for log in logs for row in log.printout.bests if len(row) > 1]
        logged = (run.series[n] for n in run.series if metrics.words_of(n)[:1] == ("best",))
        repeated += (curve.values[-2:].tolist() for curve in logged if len(curve) > 1)
        named = set(_with_these_records(run, repeated))
    saves = [log.saved_bests for log in logs if log.saved_bests]
    saved_by = set(_with_these_records(run, [one.values for one in saves]))
    named = named or saved_by
    if not named:
        reported = (log.traits.reported_metric for log in logs)
        named = {name for name in reported if name in run.series and run.is_score(name)}
    is_sure = bool(named)
    named = named or _at_the_end(run, logs, summed_up)
    if len(named) != 1:
        return run
    [name] = named
    is_last_save = name in saved_by and all(one.is_last_save for one in saves)
    return dataclasses.replace(
        run, own_criterion=name, is_criterion_sure=is_sure, last_saved_its_best=is_last_save
    )


def with_criterion_of_best_file(run: ObservedRun) -> ObservedRun:
    """Goes by the step at which the job saved its best file, if that is known.

    A criterion that is only likely is dropped if its best is at another step. If the usual score
    set no record at that step, a score that was best there is taken instead.
    """
    saved = {one.step for one in run.usable_checkpoints if one.label == "best" and not one.guess}
    if run.is_criterion_sure or not saved:
        return run
    if run.own_criterion and _best_step(run.series[run.own_criterion]) in saved:
        return run
    run = dataclasses.replace(run, own_criterion=None) if run.own_criterion else run
    usual = run.selection_evaluation
    # A job that saves at every evaluation has its file at the last, where many scores are best.
    if usual is None or run.recorded_best or len(saved) > 1 or max(saved) >= usual.last.step:
        return run
    records = usual.steps[new_bests(usual, metrics.direction(usual.name) or "min")]
    if saved.issubset(records.tolist()):  # A later save may have failed, or be under way.
        return run
    fitting = [score.name for score in _candidates(run) if _best_step(score) in saved]
    chosen = run.main_score if run.main_score in fitting else next(iter(fitting), None)
    return dataclasses.replace(run, own_criterion=chosen) if chosen else run


def _best_step(score: Series) -> int | None:
    best = score.extremes.best(metrics.direction(score.name) or "min")
    return best.step if best else None


def _at_the_end(run: ObservedRun, logs: Sequence[Log], summed_up: Mapping[str, float]) -> set[str]:
    """Returns the scores that a summary calls best, or a job that has announced each new best."""
    totals = {n: v for log in logs for n, v in log.summary.items() if "best" in n.lower()}
    if totals or summed_up:
        return set(_in_a_summary(run, {**totals, **summed_up}))
    printed = (log.printout for log in logs if log.printout.announces_bests)
    return set(_with_these_records(run, [one.bests[0] for one in printed if len(one.bests) == 1]))


def _in_settings(run: ObservedRun) -> Iterator[str]:
    for key, value in run.config.items():
        if isinstance(value, str) and _SETTING.fullmatch(key):
            name = value.removeprefix("min ").removeprefix("max ")
            curve = run.find(f"val_{name}") or run.find(name)
            if curve and run.is_score(curve.name):
                yield curve.name


def _with_these_records(run: ObservedRun, rows: Sequence[Sequence[float]]) -> Iterator[str]:
    """Yields the score that each row of best values is of."""
    scores = _candidates(run) if rows else []
    for row in filter(_are_telling, rows):
        # Several fit only if they are one curve under other names, as accuracy and micro F1 are.
        fitting = (score.name for score in scores if _are_its_records(row, score))
        if name := next(fitting, None):
            yield name


def _in_a_summary(run: ObservedRun, bests: Mapping[str, float]) -> list[str]:
    """Returns the scores whose best values a summary gives, or that were best at its best epoch."""
    scores = _candidates(run)
    epochs = [value for name, value in bests.items() if metrics.words_of(name)[-1] == "epoch"]
    if len(epochs) == 1:
        # The summary may count its epochs from another start than the log does.
        usual = run.get(run.selection_metric)
        if usual and abs(_best_epoch(run, usual) - epochs[0]) <= 1:
            scores = [usual, *(one for one in scores if one is not usual)]
            scores = [one for one in scores if abs(_best_epoch(run, one) - epochs[0]) <= 1]
        else:
            scores = [one for one in scores if _best_epoch(run, one) == epochs[0]]
    rows = [[value] for name, value in bests.items() if metrics.direction(name)]
    given = (
        next((one.name for one in scores if _are_its_records(row, one)), None)
        for row in filter(_are_telling, rows)
    )
    named = set(filter(None, given))
    if len(epochs) != 1:
        return list(named)
    return [one.name for one in scores if one.name in named or not rows][:1]


def _best_epoch(run: ObservedRun, score: Series) -> float:
    if (step := _best_step(score)) is None:
        return np.nan
    epoch = run.epoch_at(step)
    return step if epoch is None else epoch


def _candidates(run: ObservedRun) -> list[Series]:
    """Returns the scores that may choose. Those of a test count only if there is no validation.

    One that names no split counts too, unless it has a twin, as `acc` has in `val_acc`.
    """
    twinned = {_quantity(name) for name in run.metric_names if run.is_score(name)}
    names = [
        name
        for name in run.metric_names
        if _may_choose(run, name) and (run.is_score(name) or _quantity(name) not in twinned)
    ]
    if any(run.is_score(name) and not metrics.is_test(name) for name in names):
        names = [name for name in names if not metrics.is_test(name)]
    return [run.series[name] for name in names[:_MOST_SCORES]]


def _quantity(name: str) -> frozenset[str]:
    return frozenset(metrics.words_of(name)) - metrics.SPLIT_WORDS


def _may_choose(run: ObservedRun, name: str) -> bool:
    """Whether a metric is an evaluation, or a score that does not say that it is of training."""
    is_unsaid = run.kind_of(name) is metrics.Kind.TASK and not metrics.names_a_split(name)
    is_result = run.is_score(name) or (is_unsaid and name != run.roles.reward)
    is_curve = len(run.series[name]) > 1 and "best" not in metrics.words_of(name)
    return is_result and is_curve and metrics.direction(name) is not None


def _are_telling(row: Sequence[float]) -> bool:
    """Whether some values have too many digits to be those of another metric by chance."""
    digits = (len(f"{value:g}".replace(".", "").strip("-0")) for value in set(row))
    return bool(np.isfinite(row).all()) and sum(digits) >= _LEAST_DIGITS


def _are_its_records(bests: Sequence[float], score: Series) -> bool:
    """Whether each was once a score's best, and the last still is, as a fraction or in percent."""
    is_lower = metrics.direction(score.name) == "min"
    so_far = (np.fmin if is_lower else np.fmax).accumulate(score.values)
    records = np.unique(so_far)
    places = max(len(f"{best:.6f}".rstrip("0").partition(".")[2]) for best in bests)
    margin = 0.51 * 10.0**-places
    # The log may have rounded the score to fewer places than it prints the best with.
    return any(
        np.isclose(so_far[-1] * scale, bests[-1], rtol=1e-4, atol=margin)
        and all(np.isclose(records * scale, best, rtol=1e-4, atol=margin).any() for best in bests)
        for scale in (1.0, 100.0, 0.01)
    )
