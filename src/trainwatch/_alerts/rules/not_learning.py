"""The loss has never fallen."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from functools import partial

from trainwatch._alerts import repetition
from trainwatch._alerts.echoes import without_echoes
from trainwatch._alerts.progress import classes_guessed, has_had_time, has_improved
from trainwatch._alerts.review import History, Review, Suspicion
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sighting, Sign
from trainwatch._model.series import Series
from trainwatch._model.training import Training

_FLAT_RECORDS, _CHANCE_EVALUATIONS = 16, 4
# With no plan, a slow start is allowed so many records, epochs or evaluations.
_RECORDS_WITHOUT_PLAN, _EPOCHS_WITHOUT_PLAN, _EVALUATIONS_WITHOUT_PLAN = 100, 16, 8
# A model that guesses has much the same loss on every batch. A diffusion loss is flat by nature,
# and scatters far more than these shares of its level.
_SCATTER, _SCATTER_AT_CHANCE = 0.04, 0.02
# Few records understate it, by about this many over their number.
_DOUBT = 8
# It has not fallen by this share, nor by so many errors of a mean.
_FALL, _ERRORS = 0.01, 3
_OPENING, _QUARTER = 5, 0.25
# A new head may begin this many times higher, and sink to chance.
_ABOVE_CHANCE = 1.3
# A whole evaluation set comes nearer to chance than a batch does.
_EVALUATED_CHANCE = 0.008
# Evaluations confirm it if so many lie within this share.
_EVALUATIONS, _LEVEL = 3, 0.005
_MOST_CONFIRMATIONS, _MOST_EVALUATIONS = 8, 256

_OF_STANDSTILL = "Check that the optimizer has the model's parameters and steps, at a rate above 0."
_OF_FLATNESS = "Check the labels and the learning rate, then try to overfit a single batch."
_AT_CHANCE = "{name} has stayed near {level}, which is chance among {classes} classes."
_CONSTANT = Sign(
    repetition.constancy,
    "warning",
    "{name} has been exactly {first} in every record.",
    _OF_STANDSTILL,
)
_REPEATING = Sign(
    repetition.periodicity,
    "warning",
    "{name} repeats every {period} records, so the weights are not changing.",
    _OF_STANDSTILL,
)


def _is_flat(max_steps: int | None, least_records: int, history: History) -> Suspicion | None:
    if not has_had_time(history, max_steps, least_records):
        return None
    count = len(history.values)
    opening, level = history.level(0, _OPENING / count), history.level(1 - _QUARTER)
    if not 0 < level / _ABOVE_CHANCE <= opening <= level * _ABOVE_CHANCE:
        return None
    scatter = statistics.pstdev(history.sample(_QUARTER) or [0.0])
    is_steady = scatter * (1 + _DOUBT / count) < _SCATTER_AT_CHANCE * level
    classes = classes_guessed(level) if is_steady else 0
    before, averaged = (
        (history.level(_QUARTER, 2 * _QUARTER), count) if classes else (opening, _OPENING)
    )
    least_fall = max(_FALL * level, _ERRORS * scatter / math.sqrt(averaged))
    if scatter > _SCATTER * level or abs(before - level) > least_fall:
        return None
    return Suspicion(0, {"level": level, "classes": classes})


def _has_fallen(history: History) -> bool:
    first, latest = history.values[:_OPENING].tolist(), history.values[-_OPENING:].tolist()
    return bool(max(latest) * _ABOVE_CHANCE < min(first))


def _flatness(max_steps: int | None, least_records: int) -> Review:
    return Review(
        partial(_is_flat, max_steps, least_records), _FLAT_RECORDS, is_ruled_out=_has_fallen
    )


def _evaluates_at_chance(max_steps: int | None, history: History) -> Suspicion | None:
    level = history.level(0)
    classes = classes_guessed(level)
    if not classes or not has_had_time(history, max_steps, _EVALUATIONS_WITHOUT_PLAN):
        return None
    is_so = all(abs(value - level) < _FALL * level for value in history.sample(_QUARTER))
    is_so = is_so and level - math.log(classes) < _EVALUATED_CHANCE
    return Suspicion(0, {"level": level, "classes": classes}) if is_so else None


def _chance(max_steps: int | None) -> Review:
    return Review(partial(_evaluates_at_chance, max_steps), _CHANCE_EVALUATIONS)


def _is_level(evaluated: Series | None, until: int) -> bool:
    values = evaluated.between(0, until)[-_MOST_EVALUATIONS:].tolist() if evaluated else []
    return len(values) >= _EVALUATIONS and max(values) - min(values) <= _LEVEL * values[0]


def _of_flat_loss(context: RuleContext, seen: Sighting) -> Iterator[Finding]:
    run, evaluated, classes = context.run, context.eval_loss, seen.episode.facts["classes"]
    looks, now = [seen.raised.step], run.step or 0
    if evaluated:
        looks += evaluated.steps[evaluated.count_before(looks[0]) :][:_MOST_CONFIRMATIONS].tolist()
    is_over, message = has_improved(run, now), "{name} has stayed near {level} from the start"
    for step in (step for step in looks if step <= seen.through.step):
        if has_improved(run, step - 1):
            return
        if classes or _is_level(evaluated, step - 1):
            message = _AT_CHANCE if classes else message + ", and {other} is level too."
            found = seen.told("warning", message, _OF_FLATNESS, other=evaluated and evaluated.name)
            lasts = found.active or _is_level(evaluated, now)
            yield found._replace(raised_step=step, active=lasts and not is_over)
            return
    if not is_over:
        yield seen.told("info", f"{message}.", _OF_FLATNESS)


def check(context: RuleContext) -> list[Finding]:
    run, loss = context.run, context.supervised_loss
    found = [
        *context.watch(loss, _CONSTANT, unless=lambda s: not repetition.is_precise(s.began.value)),
        *context.watch(loss, _REPEATING),
    ]
    if loss and run.training is not Training.DIFFUSION:
        least = _EPOCHS_WITHOUT_PLAN if run.logs_by_epoch else _RECORDS_WITHOUT_PLAN
        for seen in context.sightings(loss, _flatness, run.max_steps, least):
            found += _of_flat_loss(context, seen)
        for seen in context.sightings(context.eval_loss, _chance, run.max_steps):
            is_told = any(
                f.active and f.severity != "info" and f.raised_step < seen.raised.step
                for f in found
            )
            if not is_told and not has_improved(run, seen.raised.step):
                found.append(seen.told("warning", _AT_CHANCE, _OF_FLATNESS))
    return without_echoes(context.run, found)


RULE = Rule("not_learning", check)
