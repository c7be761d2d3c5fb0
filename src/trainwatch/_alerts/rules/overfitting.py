"""Evaluation loss has turned up while training loss still falls."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from trainwatch._alerts.detector import Episode
from trainwatch._alerts.echoes import without_echoes
from trainwatch._alerts.eval_rises import LARGE, NOTICEABLE, SUSTAINED, Size, rises, training_rose
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sighting
from trainwatch._analysis.best import known_direction
from trainwatch._model.metrics import Kind
from trainwatch._model.run import Run, Severity
from trainwatch._model.series import Series
from trainwatch._text.formatting import listing, percent

# Of the room that a task metric had left, up to 1 or 100 or down to 0.
_REAL_GAIN = 0.01
# It still improves while this much of its greatest gain in so many evaluations is left.
_GAIN_KEPT, _RECENT = 0.75, 64
# Each look comes this much later than the one before.
_LOOK_GROWTH = 0.25
_PERCENT = 100


def _task_metrics(run: Run, evaluated: Series) -> list[Series]:
    """Those of the same evaluation set, where the names tell."""
    names = [
        name
        for name in run.metric_names
        if run.kind_of(name) == Kind.TASK and run.is_score(name)
        # Perplexity is the loss again, so it is no second opinion.
        if "perplexity" not in name and "ppl" not in name
    ]
    own = [name for name in names if name.startswith(evaluated.name.removesuffix("loss"))]
    return [run.series[name] for name in own or names]


def _gain(run: Run, task: Series, then: float, now: float) -> float:
    return then - now if known_direction(run, task.name) == "min" else now - then


def _is_better(run: Run, task: Series, since: int, until: int) -> bool:
    then, now = task.latest(since), task.latest(until)
    if then is None or now is None:
        return False
    room = min(abs(then.value), abs(1 - then.value), abs(_PERCENT - then.value))
    return _gain(run, task, then.value, now.value) > _REAL_GAIN * room


def _still_improves(run: Run, task: Series, since: int, until: int) -> bool:
    """Its best since then lies in the latter half, and most of that gain is still there."""
    then = task.latest(since)
    values = task.between(since + 1, until)[-_RECENT:].tolist()
    gains = [_gain(run, task, then.value, value) for value in values] if then else []
    if not gains:
        return False
    return gains.index(max(gains)) >= len(gains) // 2 and gains[-1] > _GAIN_KEPT * max(gains)


def _looks(episode: Episode, evaluated: Series) -> Iterator[int]:
    """Where it is judged. These places never move, so no judgement is taken back."""
    wait = 0
    while episode.raised + wait < (episode.ended or len(evaluated)):
        yield episode.raised + wait
        wait += 1 + int(wait * _LOOK_GROWTH)


def _first_shown(context: RuleContext, evaluated: Series, size: Size) -> dict[int, int]:
    """For each best point, where a rise of this size from it was first seen to be overfitting."""
    shown: dict[int, int] = {}
    for episode in rises(context, evaluated, size):
        since = evaluated.point(episode.began).step
        excuses = _task_metrics(context.run, evaluated) if size == SUSTAINED else []
        for look in _looks(episode, evaluated):
            until, value = evaluated.point(look)
            excused = not math.isfinite(value) or any(
                _is_better(context.run, task, since, until) for task in excuses
            )
            if not excused and not training_rose(context.loss, since, until):
                shown.setdefault(episode.began, look)
                break
    return shown


def _second_opinion(
    run: Run, tasks: list[Series], since: int, until: int
) -> tuple[str, str | None]:
    """What the task metrics say, and the first that disagrees with the loss."""
    better = [task for task in tasks if _is_better(run, task, since, until)]
    if names := [task.name for task in better if _still_improves(run, task, since, until)]:
        return f", though {listing(names)} still improve{'s' * (len(names) == 1)}", names[0]
    names = [task.name for task in better or tasks if task.latest(since)]
    said = f"{listing(names)} {'is' if len(names) == 1 else 'are'}"
    if better:
        return f", though {said} better than at that step", names[0]
    return f", and {said} no better" if names else "", None


def _told(run: Run, seen: Sighting, severity: Severity) -> Finding:
    evaluated, best = seen.series, seen.began
    lasts = seen.episode.active and math.isfinite(evaluated.last.value)
    last = evaluated.last if lasts else seen.raised
    rise = percent((last.value - best.value) / abs(best.value)) if best.value else "well"
    if not seen.episode.active:
        message = "{name} rose {rise} above its best of step {began}, and came back."
        return seen.told(
            severity, message, "It has recovered, so there is nothing to do.", rise=rise
        )
    opinion, dissenter = _second_opinion(run, _task_metrics(run, evaluated), best.step, last.step)
    message = "{name} was best at step {began} and has risen {rise} since{opinion}."
    advice = (
        "They disagree: choose the checkpoint by the metric you care for, such as {dissenter}."
        if dissenter
        else "Keep the checkpoint nearest step {began}. Train for less, or regularise more."
    )
    return seen.told(severity, message, advice, rise=rise, opinion=opinion, dissenter=dissenter)


def _of_set(context: RuleContext, evaluated: Series) -> Iterator[Finding]:
    noticed, *grave = (_first_shown(context, evaluated, s) for s in (NOTICEABLE, SUSTAINED, LARGE))
    # Rises from one best point are one episode, which lasts as long as the latest of them.
    latest = {episode.began: episode for episode in rises(context, evaluated, NOTICEABLE)}
    for began, episode in latest.items():
        warned = [shown[began] for shown in grave if began in shown]
        if (raised := min(warned, default=noticed.get(began))) is not None:
            seen = Sighting(evaluated, replace(episode, raised=raised))
            yield _told(context.run, seen, "warning" if warned else "info")


def check(context: RuleContext) -> list[Finding]:
    if context.is_reinforcement:
        return []
    sets = map(context.run.series.__getitem__, context.run.evaluation_losses)
    return without_echoes(
        context.run, (found for evaluated in sets for found in _of_set(context, evaluated))
    )


RULE = Rule("overfitting", check, begins_at_best=True, within_one_fold=True)
