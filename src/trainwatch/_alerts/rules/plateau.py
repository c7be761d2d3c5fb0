"""The loss has stopped falling."""

from __future__ import annotations

import math
from collections.abc import Iterator

from trainwatch._alerts.detector import Episode
from trainwatch._alerts.rule import Finding, Rule, RuleContext, finding
from trainwatch._model.series import Series
from trainwatch._text.formatting import number

_FIRST_LOOK = 128
_SAMPLES = 512


def _level(loss: Series, start: int, end: int) -> float:
    sample = loss.values[start : end : max((end - start) // _SAMPLES, 1)].tolist()
    return float(sum(sample) / len(sample))


def _is_flat(loss: Series, count: int) -> bool:
    """Over the latter half of the first `count` points."""
    earlier, later = _level(loss, count // 2, count * 3 // 4), _level(loss, count * 3 // 4, count)
    return math.isfinite(earlier) and abs(later - earlier) < 0.005 * abs(earlier)


def check(context: RuleContext) -> Iterator[Finding]:
    loss = context.supervised_loss
    if loss is None:
        return
    # It looks each time the run has grown by a quarter, and each look is made once.
    looks = context.notes("plateau", loss)
    while (count := int(_FIRST_LOOK * 1.25 ** len(looks))) <= len(loss):
        looks.append((count, _is_flat(loss, count)))
    episodes: list[Episode] = []
    for count, flat in looks:
        if episodes and episodes[-1].active:
            episodes[-1].ended = None if flat else count - 1
        elif flat:
            episodes.append(Episode(count // 2, count - 1))
    for episode in episodes:
        level = number(_level(loss, episode.began, episode.raised + 1), 3)
        step = loss.point(episode.began).step
        message = f"{loss.name} has stayed near {level} since step {step:,}."
        advice = "If evaluation is level too, more steps will add little at this learning rate."
        yield finding(loss, episode, "info", message, advice)


RULE = Rule("plateau", check)
