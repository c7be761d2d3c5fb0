"""The training loss has never fallen."""

from __future__ import annotations

import math
import statistics
from functools import partial

import numpy as np

from trainwatch._alerts import digits
from trainwatch._alerts.echoes import without_echoes
from trainwatch._alerts.review import History, Review, Suspicion
from trainwatch._alerts.rule import (
    Finding,
    Rule,
    RuleContext,
    Sighting,
    Sign,
)
from trainwatch._model import metrics
from trainwatch._model.run import Run
from trainwatch._model.series import Series
from trainwatch._model.training import Training

# A repeat proves something only in a value with so many digits.
_LEAST_DIGITS = 3
_CONSTANT_RECORDS = 16
_REPEATED_RECORDS, _LONGEST_EPOCH, _MOST_MATCHES = 16, 4096, 8
_FLAT_RECORDS = 16
# Warm-up and a slow start are allowed this share of the planned steps, or at most so many steps
# and records. With no plan, they are allowed so many records, or epochs.
_SLOW_START, _MOST_STEPS, _MOST_RECORDS = 0.3, 5000, 300
_RECORDS_WITHOUT_PLAN, _EPOCHS_WITHOUT_PLAN = 100, 16
# A model that guesses has much the same loss on every batch. A diffusion loss is flat by nature,
# and scatters far more than these shares of its level.
_SCATTER, _SCATTER_AT_CHANCE = 0.04, 0.02
# Few records understate it, by about this many over their number.
_DOUBT = 8
# It has not fallen by this share, nor by so many errors of a mean.
_FALL, _ERRORS = 0.01, 3
_OPENING, _QUARTER = 5, 0.25
# Guessing among k classes gives ln k or a little more. Less than that is learning, however slow.
_CLASSES, _BELOW_CHANCE, _NEAR_CHANCE = (2, 3, 4, 5, 6, 10, 100, 1000), -0.004, 0.02
# A new head may begin this many times higher, and sink to chance.
_ABOVE_CHANCE = 1.3
# Evaluations confirm it if so many lie within this share. One that is better by more denies it.
_EVALUATIONS, _LEVEL_EVALUATION, _BETTER_SCORE = 3, 0.005, 0.1
_MOST_CONFIRMATIONS = 8

_ADVICE = (
    "Check that the optimizer has the model's parameters and steps, and that the rate is not 0."
)


def _is_constant(history: History) -> Suspicion | None:
    first = float(history.values[0])
    if first != history.values[-1] or not 0 < abs(first) < math.inf:
        return None
    is_sure = digits.significant(first) >= _LEAST_DIGITS and set(history.sample(0)) == {first}
    return Suspicion(0, {}) if is_sure else None


def _repeats(history: History) -> Suspicion | None:
    """The latest records, again and to the digit, a fixed number of records earlier."""
    values, count = history.values[-_LONGEST_EPOCH:], _REPEATED_RECORDS // 2
    matches = np.flatnonzero(values[count - 1 : -2] == values[-1])[-_MOST_MATCHES:]
    latest = values[-count:].tolist()
    for end in (matches + count).tolist()[::-1]:
        if values[end - count : end].tolist() == latest:
            finite = filter(math.isfinite, latest)
            telling = {value for value in finite if digits.significant(value) >= _LEAST_DIGITS}
            period = len(values) - end
            began = len(history.values) - period - count
            return Suspicion(began, {"period": period}) if len(telling) > 1 else None
    return None


def _classes_guessed(level: float) -> int:
    return next((k for k in _CLASSES if _BELOW_CHANCE < level - math.log(k) < _NEAR_CHANCE), 0)


def _is_flat(max_steps: int | None, least_records: int, history: History) -> Suspicion | None:
    count, (first, second, last) = len(history.steps), history.steps[[0, 1, -1]].tolist()
    opening, level = history.level(0, _OPENING / count), history.level(1 - _QUARTER)
    if not 0 < level <= opening * _ABOVE_CHANCE or not opening <= level * _ABOVE_CHANCE:
        return None
    is_late = last >= _MOST_STEPS and count >= _MOST_RECORDS
    is_due = is_late or last >= _SLOW_START * max_steps if max_steps else count >= least_records
    # A log that begins at a resume may begin converged.
    if not is_due or first > _OPENING * (second - first):
        return None
    sample = history.sample(_QUARTER)
    scatter = statistics.pstdev(sample)
    classes = (
        _classes_guessed(level)
        if scatter * (1 + _DOUBT / count) < _SCATTER_AT_CHANCE * level
        else 0
    )
    before = history.level(_QUARTER, 2 * _QUARTER) if classes else opening
    least_fall = max(
        _FALL * level, _ERRORS * scatter / math.sqrt(_OPENING if not classes else count)
    )
    if scatter > _SCATTER * level or abs(before - level) > least_fall:
        return None
    return Suspicion(0, {"level": level, "classes": classes})


def _flatness(max_steps: int | None, least_records: int) -> Review:
    return Review(partial(_is_flat, max_steps, least_records), _FLAT_RECORDS)


def _has_improved(run: Run, until: int) -> bool:
    """By any evaluation up to that step."""
    for name in filter(metrics.is_score, run.series):
        if len(values := run.series[name].between(0, until)) > 1:
            first, last = float(values[0]), float(values[-1])
            gain = last - first if metrics.direction(name) == "max" else first - last
            if gain > (_LEVEL_EVALUATION if metrics.is_loss(name) else _BETTER_SCORE) * abs(first):
                return True
    return False


def _is_level(evaluated: Series | None, until: int) -> bool:
    values = evaluated.between(0, until)[-_MOST_RECORDS:].tolist() if evaluated else []
    return (
        len(values) >= _EVALUATIONS and max(values) - min(values) <= _LEVEL_EVALUATION * values[0]
    )


def _of_flat_loss(context: RuleContext, seen: Sighting) -> Finding | None:
    run, evaluated, classes = context.run, context.eval_loss, seen.episode.facts["classes"]
    later = (
        evaluated.steps[evaluated.count_before(seen.raised.step) :] if evaluated else np.empty(0)
    )
    looks = [seen.raised.step, *later[:_MOST_CONFIRMATIONS].tolist()]
    advice = "Check the labels and the learning rate, then try to overfit a single batch."
    is_over = _has_improved(run, run.step or 0)
    for step in (step for step in looks if step <= seen.through.step):
        if _has_improved(run, step - 1):
            return None
        if classes or _is_level(evaluated, step - 1):
            message = (
                "{name} has stayed near {level}, which is chance among {classes} classes."
                if classes
                else "{name} has stayed near {level} from the start, and {other} is level too."
            )
            found = seen.told("warning", message, advice, other=evaluated and evaluated.name)
            return found._replace(raised_step=step, active=found.active and not is_over)
    return (
        None
        if is_over
        else seen.told("info", "{name} has stayed near {level} from the start.", advice)
    )


_EXACT_SIGNS = (
    Sign(
        partial(Review, _is_constant, _CONSTANT_RECORDS),
        "warning",
        "{name} has been exactly {first} in every record.",
        _ADVICE,
    ),
    Sign(
        partial(Review, _repeats, _REPEATED_RECORDS),
        "warning",
        "{name} repeats to the digit every {period} records, so the weights are not changing.",
        _ADVICE,
    ),
)


def check(context: RuleContext) -> list[Finding]:
    run, loss = context.run, context.supervised_loss
    found = list(context.watch(loss, *_EXACT_SIGNS))
    if loss and run.training is not Training.DIFFUSION:
        least = _EPOCHS_WITHOUT_PLAN if run.logs_by_epoch else _RECORDS_WITHOUT_PLAN
        flat = context.sightings(loss, _flatness, run.max_steps, least)
        found += filter(None, (_of_flat_loss(context, seen) for seen in flat))
    return without_echoes(found)


RULE = Rule("not_learning", check)
