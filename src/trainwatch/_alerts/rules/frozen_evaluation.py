"""An evaluation gives the same result again and again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from trainwatch._alerts import digits, repetition, rolling
from trainwatch._alerts.detector import Streak
from trainwatch._alerts.echoes import without_echoes
from trainwatch._alerts.progress import has_had_time, has_improved
from trainwatch._alerts.review import History, Review, Suspicion
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sighting, sampled_peak
from trainwatch._model.series import Flags, Floats

# So many repeats, after the first value.
_REPEATS = 3
# A converged loss repeats too, if it is logged with few digits. So a repeat must have many, or
# have some and follow a move of this share.
_MANY_DIGITS, _SOME_DIGITS, _ABRUPT = 6, 3, 0.02
# Below this share of its peak, a schedule has run out and nothing should move.
_SPENT_RATE = 0.01
# A speech model emits only blanks at first. It is allowed this share of the planned steps, or
# with no plan so many evaluations.
_LEAST_BLANK, _BLANK_SHARE, _BLANK_WITHOUT_PLAN = 4, 0.4, 12
_LEAST_UNMOVED = 6
_ALL_WRONG, _PERCENT = (0.995, 1.05), 100


def _repeats(values: Floats) -> Flags:
    return np.equal(values, rolling.before(values)) & np.isfinite(values) & np.not_equal(values, 0)


_FROZEN = partial(Streak, _repeats, _REPEATS)


def _is_explained(context: RuleContext, seen: Sighting) -> bool:
    value, *moved_from = seen.before(2)[::-1]
    precise = digits.significant(value) >= _MANY_DIGITS and not digits.is_half_precision(value)
    abrupt = all(abs(earlier - value) > _ABRUPT * abs(value) for earlier in moved_from)
    if not (precise or (abrupt and digits.significant(value) >= _SOME_DIGITS)):
        return True
    rates = context.rate.between(0, seen.began.step) if context.rate else np.empty(0)
    return bool(moved_from and len(rates) and rates[-1] < _SPENT_RATE * sampled_peak(rates))


def _is_all_wrong(max_steps: int | None, history: History) -> Suspicion | None:
    low, high = _ALL_WRONG
    values = history.sample(0)
    scale = _PERCENT if history.values[-1] > high else 1
    if not values or min(values) < low * scale or not history.values[-1] <= high * scale:
        return None
    is_far_in = history.steps[-1] >= _BLANK_SHARE * max_steps if max_steps else False
    is_due = is_far_in or len(history.values) >= _BLANK_WITHOUT_PLAN * (2 if max_steps else 1)
    return Suspicion(0, {}) if is_due else None


def _blanks(max_steps: int | None) -> Review:
    return Review(partial(_is_all_wrong, max_steps), _LEAST_BLANK)


def _of_losses(context: RuleContext) -> Iterator[Finding]:
    advice = "The evaluated weights are not the trained ones, or those have stopped changing."
    for name in context.run.evaluation_losses:
        for seen in context.sightings(context.run.series[name], _FROZEN):
            if not _is_explained(context, seen):
                first = replace(seen.episode, began=seen.episode.began - 1)
                since = "since step {began}" if first.began else "at every evaluation"
                message = f"{{name}} has been exactly {{first}} {since}."
                yield seen._replace(episode=first).told("warning", message, advice)


def _of_error_rates(context: RuleContext) -> Iterator[Finding]:
    message = "{name} is still {value} at step {raised}: not one word has been right."
    advice = (
        "Print predictions. If they are blank, check the vocabulary, and lower the learning rate."
    )
    run = context.run
    for seen in context.sightings(run.get(run.roles.word_errors), _blanks, run.max_steps):
        yield seen.told("warning", message, advice)


def _never_moves(max_steps: int | None, history: History) -> Suspicion | None:
    is_due = has_had_time(history, max_steps, _BLANK_WITHOUT_PLAN)
    return repetition.is_constant(history) if is_due else None


def _standstill(max_steps: int | None) -> Review:
    return Review(partial(_never_moves, max_steps), _LEAST_UNMOVED)


def _of_score(context: RuleContext) -> Iterator[Finding]:
    """A hard task's score may stay at 0 for long, while the loss shows progress."""
    run = context.run
    advice = "Look at predictions: they may all be one class, or be scored against wrong labels."
    for seen in context.sightings(run.get(run.main_score), _standstill, run.max_steps):
        if seen.series.name != run.roles.word_errors and seen.began.value not in (1, _PERCENT):
            is_sure = context.eval_loss and not has_improved(run, seen.raised.step)
            message = "{name} has been exactly {first} at every evaluation."
            yield seen.told("warning" if is_sure else "info", message, advice)


def check(context: RuleContext) -> list[Finding]:
    return without_echoes(
        context.run, [*_of_losses(context), *_of_error_rates(context), *_of_score(context)]
    )


RULE = Rule("frozen_evaluation", check)
