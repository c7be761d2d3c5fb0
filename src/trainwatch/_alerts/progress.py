"""Whether a run has had time to learn, and whether it has."""

from __future__ import annotations

import math

from trainwatch._alerts.review import History
from trainwatch._analysis.best import known_direction
from trainwatch._model.run import Run

# Warm-up and a slow start are allowed this share of the planned steps, or at most so many steps
# and records.
_SLOW_START, _MOST_STEPS, _MOST_RECORDS = 0.3, 5000, 300
# A log that begins more strides in than this may begin at a resume, and so converged.
_LATE_BEGINNING = 5
# Guessing among k classes gives ln k or a little more. Less than that is learning, however slow.
_CLASSES, _BELOW_CHANCE, _NEAR_CHANCE = (2, 3, 4, 5, 6, 10, 100, 1000), -0.004, 0.02
# An evaluation has improved if it is better than its first by this share.
_BETTER_LOSS, _BETTER_SCORE = 0.003, 0.1


def has_had_time(history: History, max_steps: int | None, records_without_plan: int) -> bool:
    count, (first, second, last) = len(history.steps), map(history.steps.item, (0, 1, -1))
    if first > _LATE_BEGINNING * (second - first):
        return False
    if max_steps is None:
        return count >= records_without_plan
    return bool(last >= _SLOW_START * max_steps or (last >= _MOST_STEPS and count >= _MOST_RECORDS))


def classes_guessed(loss: float) -> int:
    """0 if it is no loss of chance."""
    return next((k for k in _CLASSES if _BELOW_CHANCE < loss - math.log(k) < _NEAR_CHANCE), 0)


def has_improved(run: Run, until: int) -> bool:
    """By any evaluation up to that step."""
    for name in filter(run.is_score, run.series):
        if len(values := run.series[name].between(0, until)) > 1:
            first, last = float(values[0]), float(values[-1])
            gain = last - first if known_direction(run, name) == "max" else first - last
            if gain > (_BETTER_LOSS if run.is_loss(name) else _BETTER_SCORE) * abs(first):
                return True
    return False
