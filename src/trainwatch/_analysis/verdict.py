"""Sums up a run's health in a sentence or two, and decides whether it has earned a tick.

An active warning is the verdict. The absence of one is not enough for a tick: the run's main
curves must also have improved by more than their noise, and nothing may be in doubt. For example:

    No trouble found in loss and eval_loss: eval_loss fell 64% from 1.39 to 0.5. It resumed once.
    No clear progress yet: loss is level near 2.3.
    No metric has a known role: cost fell 40% from 5 to 3. Give it one, as in --role loss=cost.
"""

from __future__ import annotations

import math
import shlex
import statistics
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trainwatch._analysis.best import direction_of, known_direction
from trainwatch._analysis.standing import doubt_about_job
from trainwatch._analysis.timeline import has_known_ending, timeline_of
from trainwatch._model import metrics
from trainwatch._model.alert import Severity
from trainwatch._model.metrics import Direction, Kind
from trainwatch._model.roles import EVALUATION_ROLES
from trainwatch._model.run import Run
from trainwatch._model.series import Floats, Series
from trainwatch._model.status import StatusReason
from trainwatch._model.training import featured_in, metrics_in
from trainwatch._text.formatting import listing, number, percent, plural

# With fewer records than this, a curve has no shape to judge.
_MIN_RECORDS = 5
_GUESS = "This reading rests on a guess."
_VERB_OF_EVENT = {"crash": "crashed", "stop": "was stopped", "resume": "resumed"}


class Verdict(NamedTuple):
    """The text, with the severity of the run's worst active alert."""

    severity: Severity | None
    text: str
    # The run gets a tick. There are curves to judge, and nothing is wrong with them or the job.
    is_well: bool = False


class _Trend(NamedTuple):
    """A curve's level at its start, at its best and now, and which changes exceed its noise."""

    name: str
    # What its first records show, which stays the same however long the run grows.
    first: float
    best: float
    last: float
    has_improved: bool
    is_worse_than_start: bool
    is_far_from_best: bool
    direction: Direction


def verdict_of(run: Run, with_note: bool = True) -> Verdict:
    """Returns the verdict. `with_note` lets it quote an active alert that is only `info`."""
    verdict = _verdict_as_read(run, with_note)
    if not run.guesses:
        return verdict
    # A small screen may cut the end off, and only a warning is more urgent than the guess.
    sentences = (verdict.text, _GUESS) if run.alarming else (_GUESS, verdict.text)
    return Verdict(verdict.severity, " ".join(sentences), is_well=False)


def _verdict_as_read(run: Run, with_note: bool) -> Verdict:
    """Returns the verdict that holds if the run's logs were read correctly."""
    alert, history = run.worst_alert, _launch_history(run)
    if alert and alert.is_warning_or_worse:
        others = sum(other.is_warning_or_worse for other in run.active_alerts) - 1
        more = f" (+{others} more)" if others else ""
        return Verdict(alert.severity, f"{alert.title}: {alert.message}{more}{history}")
    if run.status == "queued" and run.job:
        why = f": {run.job.reason}" if run.job.reason else ""
        return Verdict(None, f"Its job is {run.job.state}{why}.{history}")
    if run.is_glimpsed:
        return Verdict(None, "Not judged yet: these are its latest values, while the rest is read.")
    if not run.series and run.status_reason is not StatusReason.PRUNED:
        text = "No metrics were logged." if run.ended else "No metrics have been read yet."
        return Verdict(None, text)

    judged = _judged_curves(run)
    trends = _trends_of(run, judged)
    doubt = _reason_for_no_tick(run, trends)
    note = f"{alert.title}: {alert.message}" if alert and with_note else ""
    text = doubt or _all_clear(run)
    # It all has to fit in two lines of a small screen.
    addition = _explanation(run) if with_note and not note else ""
    movement = _describe_trends(run, trends[: 1 if note or history or addition else 2])
    if not (judged or movement) and (curve := _main_curve_without_role(run)):
        movement, addition = _describe_without_role(run, curve)
    text += f": {movement}" if movement else ""
    text += f".{history}{addition}"
    if note:
        text = f"{text} {note}" if doubt else f"{note} {text}"
    return Verdict(alert.severity if alert else None, text, is_well=not doubt and not alert)


def _reason_for_no_tick(run: Run, trends: list[_Trend]) -> str | None:
    """Returns why a run that has no warning still gets no tick, if there is a reason."""
    if run.is_cut_off:
        return f"There is no link to {run.far_end}. When last heard"
    if run.status in ("failed", "stalled"):  # The rule that would have warned is muted.
        return f"The run has {run.status}"
    if run.muted_alerts:
        how = "Dismissed" if all(alert.dismissed for alert in run.muted_alerts) else "Muted"
        rules = sorted({alert.rule for alert in run.muted_alerts})
        return f"{how} but active: {listing(rules)}"
    if run.status_reason is StatusReason.PRUNED:
        return "Pruned by its study"
    if run.trial and not run.trial.is_feasible:
        return "It breaks a constraint of its study"
    if doubt := doubt_about_job(run):
        return doubt
    if trends and trends[0].is_worse_than_start:
        return "Worse than at its start"
    if trends and trends[0].is_far_from_best:
        return "Far from its best"

    level = _level_by_nature(run)
    judged = [*_judged_curves(run), *level]
    yet = "" if run.ended else " yet"
    unknown = None if judged else _main_curve_without_role(run)
    if unknown and len(unknown) >= _MIN_RECORDS:
        has_other_role = any(run.roles)
        return (
            "No metric is known to show progress"
            if has_other_role
            else "No metric has a known role"
        )
    if all(len(series) < _MIN_RECORDS for series in judged):
        return f"Too little to judge{yet}"
    if any(map(_has_soared, level)):
        return "Far above its start"
    must_improve = not level or (trends and run.training.profile.progress)
    if must_improve and not any(trend.has_improved for trend in trends):
        return f"No clear progress{yet}"
    if run.status == "stopped":
        return (
            "Stopped short of its end"
            if run.is_short_of_total
            else "Over, with no sign of a clean end"
        )
    return None


def _all_clear(run: Run) -> str:
    """Names the metrics that were checked, so that the user knows what the tick covers."""
    names = [*featured_in(run.training, run.roles), *filter(None, [run.roles.grad_norm])]
    checked = listing(list(dict.fromkeys(names)) or run.metric_names[:1])
    # Past warnings about the job are not counted. The launch history tells of those on record.
    if past := sum(alert.is_warning_or_worse for alert in run.alerts if alert.of_curves):
        return f"No trouble now in {checked} ({plural(past, 'earlier warning')})"
    return f"No warning on {checked}" if run.worst_alert else f"No trouble found in {checked}"


def _launch_history(run: Run) -> str:
    """Returns a sentence such as ` It crashed once and resumed once.`, or nothing."""
    moments = timeline_of(run)
    if has_known_ending(run):
        moments = moments[:-1]  # The status already tells how it ended.
    counts = Counter[str](moment.event for moment in moments)
    phrases = []
    for event, verb in _VERB_OF_EVENT.items():
        if count := counts[event]:
            times = {1: "once", 2: "twice"}.get(count, f"{count:,} times")
            phrases.append(f"{verb} {times}")
    return f" It {listing(phrases)}." if phrases else ""


# Trends


def _judged_curves(run: Run) -> list[Series]:
    """Returns the objective, the training curve and the main score, as far as it has them."""
    roles = run.roles
    objective = run.best.metric if run.best else run.objective
    progress = metrics_in(roles, [run.training.profile.progress])
    # A generator's reconstruction loss is named like its others, but does have to fall.
    falling = roles.reconstruction, roles.eval_reconstruction
    return [
        series
        for name in dict.fromkeys([objective, *progress, run.main_score])
        if (series := run.get(name))
        and (name in falling or not metrics.is_adversarial(series.name))
    ]


def _level_by_nature(run: Run) -> list[Series]:
    """Returns the losses that the rules watch, in a kind of run where those need not fall."""
    profile = run.training.profile
    roles = [role for role in profile.main_chart if role not in EVALUATION_ROLES]
    names = metrics_in(run.roles, roles)
    # With one player's loss alone, no rule can tell who is winning.
    is_watched = profile.why_level and len(names) == len(roles)
    return [run.series[name] for name in names] if is_watched else []


def _has_soared(series: Series) -> bool:
    """Whether a loss that may wander has grown a hundredfold, which no wandering explains."""
    return abs(series.last_smoothed) > 100 * max(abs(series.first.value), 1)


def _main_curve_without_role(run: Run) -> Series | None:
    """Returns the curve that most likely shows how a run with nothing to judge is going."""
    curves = [run.series[name] for name in run.by_prominence if name != "epoch"]
    return min(
        curves,
        key=lambda curve: (
            len(curve) < _MIN_RECORDS,
            run.kind_of(curve.name) in (Kind.LEARNING_RATE, Kind.GRAD_NORM, Kind.BOOKKEEPING),
        ),
        default=None,
    )


def _describe_without_role(run: Run, curve: Series) -> tuple[str, str]:
    """Returns how the curve has moved, and a sentence that offers to give it a role."""
    if len(curve) < _MIN_RECORDS or (trend := _trend_of(run, curve)) is None:
        return "", ""
    role = run.training.profile.progress or "loss"
    is_unknown = run.kind_of(curve.name) in (Kind.TASK, Kind.OTHER)
    fits = is_unknown and role == "loss" and known_direction(run, curve.name) != "max"
    example = shlex.quote(f"{role}={curve.name if fits else 'METRIC'}")
    # With no direction there is no best to be far from.
    return _describe_trend(trend._replace(is_far_from_best=False)), f" Name one: --role {example}"


def _explanation(run: Run) -> str:
    """Returns what a rule has to say about the shape of a curve, as a sentence of its own."""
    notes = (one for one in run.alerts if one.only_explains and one.active and not one.dismissed)
    return next((f" {note.message}" for note in notes), "")


def _trends_of(run: Run, curves: list[Series]) -> list[_Trend]:
    """Returns the trends of the curves. Any that has gone wrong comes first."""
    trends = [trend for series in curves if (trend := _trend_of(run, series))]
    trends.sort(key=lambda trend: not (trend.is_far_from_best or trend.is_worse_than_start))
    return trends


def _trend_of(run: Run, series: Series) -> _Trend | None:
    """Returns None if the curve has no two finite stretches to compare."""
    stretches = _finite_stretches(series, run.is_evaluation(series.name))
    if len(stretches) < 2:
        return None
    direction = direction_of(run, series.name)
    if run.best and run.best.metric == series.name:
        direction = run.best.direction
    with np.errstate(all="ignore"):
        # A loss has spikes, and so needs a median. A reward may be only 0 or 1, and needs a mean.
        takes_mean = direction == "max" or stretches.shape[1] <= 2
        levels = stretches.mean(axis=1) if takes_mean else _medians(stretches)
        error = _error_of_a_level(series, levels, width=stretches.shape[1])
    opening, last = float(levels[0]), float(levels[-1])
    first = _start_of(run, series, default=opening)
    sign = 1 if direction == "max" else -1
    best = float(levels.max() if direction == "max" else levels.min())
    gain, gain_since_first = sign * (last - opening), sign * (last - first)
    clear_change = max(2 * error, 0.005 * abs(opening))
    # A loss may do all its falling within the first stretch. A few records are noisier than that.
    fell_at_once = gain_since_first > 2 * clear_change * stretches.shape[1] ** 0.5
    # The best of many levels is a lucky one, so a fall from it needs more evidence.
    far = max(6 * error, 0.25 * abs(best), 0.25 * abs(best - opening))
    return _Trend(
        name=series.name,
        first=first,
        best=best,
        last=last,
        has_improved=gain > clear_change or (fell_at_once and gain >= -clear_change),
        is_worse_than_start=gain < -clear_change and gain_since_first < 0,
        is_far_from_best=abs(best - last) > far,
        direction=direction,
    )


def _medians(rows: Floats) -> Floats:
    """Returns the median of each row of finite values, five times sooner than `np.median`."""
    ordered, width = np.sort(rows, axis=1), rows.shape[1]
    medians: Floats = (ordered[:, (width - 1) // 2] + ordered[:, width // 2]) / 2
    return medians


def _start_of(run: Run, series: Series, default: float) -> float:
    """Returns a curve's first value, or the median of its first five if the first may be luck."""
    values = list(filter(math.isfinite, series.values[:_MIN_RECORDS].tolist()))
    if not values:
        return default
    if len(values) < _MIN_RECORDS or run.is_evaluation(series.name):
        return float(values[0])
    path = sum(abs(after - before) for before, after in pairwise(values))
    # One lucky episode looks just like a steep fall.
    is_lucky = series.name == run.roles.reward and values[0] > min(values)
    is_noisy = is_lucky or path > 2 * abs(values[-1] - values[0])
    return float(statistics.median(values) if is_noisy else values[0])


def _finite_stretches(series: Series, is_evaluation: bool) -> Floats:
    """Samples up to 40 evenly spaced stretches of a curve, as rows.

    Each is a twentieth of the curve, and at most 100 records, so a long run costs no more.
    """
    count = len(series)
    min_width = min(count // 6, 1 if is_evaluation else 3)
    width = min(max(count // 20, min_width, 1), 100)
    starts = np.linspace(0, count - width, min(count, 40)).astype(int)
    stretches = series.values[starts[:, None] + np.arange(width)]
    finite: Floats = stretches[np.isfinite(stretches).all(axis=1)]
    return finite


def _error_of_a_level(series: Series, levels: Floats, width: int) -> float:
    """Estimates a level's noise from second differences, which a steady slope does not add to."""
    bends = np.abs(np.diff(series.values[-100:], 2))
    bends = bends[np.isfinite(bends)]
    error = statistics.median(bends.tolist()) / width**0.5 if len(bends) > 2 else 0.0
    if len(levels) >= 16:
        # A running mean hardly bends between records, and yet it drifts between stretches.
        error = max(error, statistics.median(np.abs(np.diff(levels[::2], 2)).tolist()) / 2)
    return float(error)


def _describe_trends(run: Run, trends: list[_Trend]) -> str:
    if not trends and (level := _level_by_nature(run)):
        values = [f"{one.name} is near {number(one.last_smoothed, 2)}" for one in level]
        return f"{', '.join(values)}, {run.training.profile.why_level}"
    return "; ".join(map(_describe_trend, trends))


def _describe_trend(trend: _Trend) -> str:
    first, best, last = (number(value, 3) for value in (trend.first, trend.best, trend.last))
    sign = 1 if trend.direction == "max" else -1
    if trend.is_far_from_best and sign * (trend.best - trend.first) > 0:
        return f"{trend.name} went from {first} to {best}, and then to {last}"
    has_moved = trend.has_improved or trend.is_worse_than_start or trend.is_far_from_best
    if first == last or not has_moved:
        return f"{trend.name} is level near {last}"
    if trend.has_improved and sign * (trend.last - trend.first) < 0:
        # Its first records were lucky ones, and would tell the opposite story.
        return f"{trend.name} {'rose' if sign > 0 else 'fell'} to {last}"
    change = "fell" if trend.last < trend.first else "rose"
    # A percentage helps only for a positive value that has less than doubled.
    if 0 <= trend.last < 2 * trend.first and math.isfinite(trend.last / trend.first):
        change += f" {percent(abs(trend.last - trend.first) / trend.first)}"
    return f"{trend.name} {change} from {first} to {last}"
