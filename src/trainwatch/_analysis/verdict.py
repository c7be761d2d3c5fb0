"""A run's health in a sentence or two: what was checked, and what happened."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from trainwatch._analysis.timeline import timeline_of
from trainwatch._analysis.trend import Trend, trend_of
from trainwatch._model import metrics
from trainwatch._model.run import Run, Severity
from trainwatch._model.training import Training, featured_in
from trainwatch._text.formatting import listing, number, percent, plural

# With fewer records than this, a curve has no shape to judge.
_LEAST_RECORDS = 5
_GUESS = "This reading rests on a guess."
_HAPPENINGS = {"crash": "crashed", "stop": "was stopped", "resume": "resumed"}


class Verdict(NamedTuple):
    severity: Severity | None
    text: str
    # There are curves to judge, and nothing is wrong with them or the job.
    is_well: bool = False


def verdict_of(run: Run, with_note: bool = True) -> Verdict:
    """`with_note` adds an active alert that is only `info`."""
    verdict = _verdict_as_read(run, with_note)
    if not run.guesses:
        return verdict
    # A warning is more urgent than the guess, and a small screen may cut the end off.
    sentences = (verdict.text, _GUESS) if run.alarming else (_GUESS, verdict.text)
    return Verdict(verdict.severity, " ".join(sentences), is_well=False)


def _verdict_as_read(run: Run, with_note: bool) -> Verdict:
    alert, history = run.worst_alert, _history(run)
    if alert and alert.is_warning_or_worse:
        others = sum(other.is_warning_or_worse for other in run.active_alerts) - 1
        more = f" (+{others} more)" if others else ""
        return Verdict(alert.severity, f"{alert.title}: {alert.message}{more}{history}")
    if run.status == "queued" and run.job:
        why = f": {run.job.reason}" if run.job.reason else ""
        return Verdict(None, f"Its job is {run.job.state}{why}.{history}")
    if run.is_glimpsed:
        return Verdict(None, "Not judged yet: these are its latest values, while the rest is read.")
    if not run.series:
        return Verdict(
            None, "No metrics were logged." if run.ended else "No metrics have been read yet."
        )
    trends, note = _trends(run), f"{alert.title}: {alert.message}" if alert and with_note else ""
    doubt = _doubt(run, trends)
    # Two lines of a small screen must hold what matters most.
    shown = trends[:1] if note or history else trends[:2]
    told = "; ".join(map(_told, shown))
    if run.training is Training.DIFFUSION and not trends and (loss := run.get(run.roles.loss)):
        told = f"{loss.name} is near {number(loss.last_smoothed, 2)}, and flat by nature"
    text = f"{doubt or _all_clear(run)}{': ' + told if told else ''}.{history}"
    text = " ".join(filter(None, (text, note) if doubt else (note, text)))
    return Verdict(alert.severity if alert else None, text, doubt is None and alert is None)


def _trends(run: Run) -> list[Trend]:
    """Any that has gone wrong; then its objective, its training curve and its main score."""
    mains = {Training.REINFORCEMENT: run.roles.reward, Training.DIFFUSION: None}
    objective = run.best.metric if run.best else run.objective
    wanted = dict.fromkeys([objective, mains.get(run.training, run.roles.loss), run.main_score])
    names = (name for name in wanted if name and not metrics.is_adversarial(name))
    found = filter(None, (trend_of(run, series) for series in map(run.get, names) if series))
    return sorted(
        found, key=lambda trend: not (trend.is_far_from_best or trend.is_worse_than_start)
    )


def _doubt(run: Run, trends: list[Trend]) -> str | None:
    """Why a run with no warning still gets no tick."""
    if run.is_cut_off:
        return f"There is no link to {run.host}. When last heard"
    if run.status in ("failed", "stalled"):  # its rule is muted
        return f"The run has {run.status}"
    if run.muted_alerts:
        how = "Dismissed" if all(alert.dismissed for alert in run.muted_alerts) else "Muted"
        return f"{how} but active: {listing(sorted({a.rule for a in run.muted_alerts}))}"
    if trends and trends[0].is_worse_than_start:
        return "Worse than at its start"
    if trends and trends[0].is_far_from_best:
        return "Far from its best"
    if run.status == "silent":
        return "Silent, and its logs cannot tell a finish from a hang"
    judged = [run.roles.loss] if run.training is Training.DIFFUSION else []
    judged += [trend.name for trend in trends]
    if max((len(run.get(name) or ()) for name in judged), default=0) < _LEAST_RECORDS:
        return "Too little to judge" + " yet" * (not run.ended)
    if run.training is not Training.DIFFUSION and not any(trend.has_improved for trend in trends):
        return "No clear progress" + " yet" * (not run.ended)
    if run.status == "stopped":
        return "Stopped short of its end" if run.max_steps else "Over, with no sign of a clean end"
    return None


def _all_clear(run: Run) -> str:
    roles = run.roles
    losses = [] if run.training is Training.REINFORCEMENT else [roles.loss, roles.eval_loss]
    names = filter(None, [*losses, *featured_in(run.training, roles), roles.grad_norm])
    checked = listing(list(dict.fromkeys(names)) or run.metric_names[:1])
    # Those of the job are in its history, or were seen only by a watcher.
    if past := sum(alert.is_warning_or_worse for alert in run.alerts if alert.of_curves):
        return f"No trouble now in {checked} ({plural(past, 'earlier warning')})"
    return f"No {'warning on' if run.worst_alert else 'trouble found in'} {checked}"


def _told(trend: Trend) -> str:
    name, first, last = trend.name, trend.first, trend.last
    if trend.is_far_from_best and trend.best != first:
        values = (number(value, 3) for value in (first, trend.best, last))
        return "{} went from {} to {}, and then to {}".format(name, *values)
    if number(first, 3) == number(last, 3) or not (trend.has_improved or trend.is_worse_than_start):
        return f"{name} is level near {number(last, 3)}"
    is_modest = first > 0 and 0 <= last < 2 * first and math.isfinite(last / first)
    change = f" {percent(abs(last - first) / first)}" if is_modest else ""
    verb = "fell" if last < first else "rose"
    return f"{name} {verb}{change} from {number(first, 3)} to {number(last, 3)}"


def _history(run: Run) -> str:
    """What befell its earlier launches."""
    moments = timeline_of(run)
    counts = Counter[str](moment.event for moment in (moments[:-1] if run.ended else moments))
    times = {1: "once", 2: "twice"}
    told = [
        f"{verb} {times.get(counts[event], f'{counts[event]:,} times')}"
        for event, verb in _HAPPENINGS.items()
        if counts[event]
    ]
    return f" It {listing(told)}." if told else ""
