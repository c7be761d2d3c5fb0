"""Rules for a training loss that goes up: for good in `divergence`, or briefly in `loss_spike`.

Both measure a rise against the curve's own start, level and noise, since losses have no common
scale. Both ask more of a running mean, which drifts far even in a healthy run. The tables in
docs/alerts.md list the thresholds side by side.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.curves import (
    SETTLING_MULTIPLE,
    SETTLING_RECORDS,
    RunningMeanTest,
    is_running_mean,
    logs_interval_means,
    mean_until,
)
from trainwatch._alerts.detectors import Cumulative, Detector, Episode, Scan, StartingLevel, Window
from trainwatch._alerts.eval_rises import LARGE, rises, training_loss_rose
from trainwatch._alerts.rule import Finding, Rule, RuleContext, SeriesEpisode
from trainwatch._model.run import Severity
from trainwatch._model.series import Flags, Floats, Ints, Series
from trainwatch._model.training import Training

# divergence


class _RequiredRise(NamedTuple):
    """A rise must exceed all three: multiples of the starting loss, the best mean and the noise."""

    of_start: float
    of_best: float
    of_noise: float

    def size(self, start: float, best: Floats, noise: Floats) -> Floats:
        by_level = np.maximum(self.of_start * start, self.of_best * np.abs(best))
        return np.maximum(by_level, self.of_noise * noise)


# Meeting any one of these is enough. The less a rise stands out from the noise, the larger it has
# to be.
_RISES = (
    _RequiredRise(of_start=0.25, of_best=0.3, of_noise=3),
    _RequiredRise(of_start=0.15, of_best=0.5, of_noise=6),
    _RequiredRise(of_start=0.55, of_best=0.55, of_noise=1.5),
)
# A high starting loss makes all of those large. A rise that lasts longer may be smaller.
_LASTING_RISE = _RequiredRise(of_start=0.05, of_best=0.5, of_noise=8)
_SMALLEST_SHARE_OF_BEST = min(rise.of_best for rise in _RISES)
# The widths of the moving means, in records.
_RECENT = 4
_MEDIUM = 16
_WIDE = 64


class _DivergenceDetector(Detector):
    """Finds where the recent mean of a loss stays far above its best mean of 16 records.

    Take a loss that started at 2.0 and reached a best mean of 1.0, with noise of 0.05. The
    smallest required rise is then 0.5. An episode is raised once the loss has been above 1.5 for
    12 records. It is dated back to where the loss last passed 1.125, a quarter of the way up. It
    ends when the loss is back below 1.25, half of the way up.
    """

    def __init__(self, known_running_mean: bool | None, first_index: int) -> None:
        """Points before `first_index` are ignored."""
        super().__init__()
        self._running_mean = RunningMeanTest(known_running_mean)
        self._first_index = first_index
        self._start = StartingLevel()
        self._best = Cumulative(np.fmin)
        self._best_wide = Cumulative(np.fmin)

    def examine(self, window: Window) -> Scan | None:
        positions = window.positions
        loss = np.where(positions < self._first_index, np.nan, rolling.finite(window.values))
        start = self._start.update(window._replace(values=loss))
        is_settling = positions < SETTLING_RECORDS
        drifts = self._running_mean.at_each(window)
        known = rolling.count(~np.isnan(loss), _MEDIUM)
        recent, medium, wide = rolling.means(loss, _RECENT, _MEDIUM, _WIDE)
        medium[known < 3] = np.nan
        wide[is_settling] = np.nan
        best = self._best.before_each(window, medium)
        if not self.is_open and not (recent - best > _SMALLEST_SHARE_OF_BEST * np.abs(best)).any():
            self._best_wide.update(window, wide)
            return None
        best_wide = self._best_wide.before_each(window, wide)

        # Upward changes show the noise of a falling curve, and downward ones that of a rising one.
        noise = np.fmin(rolling.upward_noise(loss, _WIDE), rolling.upward_noise(-loss, _WIDE))
        is_rough = drifts | (noise > 0.25 * np.abs(medium))
        # A running mean drifts about 24 times as far as it moves between two records.
        noise = np.where(drifts & ~is_settling, 24 * noise, noise)
        begins, required = _sustained_rise(loss, recent, best, start, noise, known)

        # A log with few records cannot wait for a sustained rise, so a huge one counts at once.
        huge_rise = np.maximum(start, np.abs(best)) + 6 * noise
        has_soared = rolling.lowest(loss, _RECENT) - best > huge_rise
        begins |= (positions < 24) & (known >= 6) & has_soared

        # The best mean of a rough curve is partly luck, so it must also pass a second test.
        is_far_above = np.where(
            is_settling,
            recent > np.maximum(start, SETTLING_MULTIPLE * best),
            rolling.lowest(recent, _MEDIUM) > np.where(drifts, 2.5, 1.6) * best_wide,
        )
        begins &= ~is_rough | is_far_above
        if self._running_mean.is_certainly_one:
            begins &= ~is_settling

        def episode_at(index: int) -> Episode:
            began = max(index - _WIDE, self._first_index - window.offset, 0)
            earlier = loss[began : index - _RECENT + 1]
            still_low = np.flatnonzero(earlier <= best[index] + 0.25 * required[index])
            if len(still_low):
                began += int(still_low[-1]) + 1
            facts = {
                "best": best[index],
                "level": recent[index],
                "recovered_at": best[index] + 0.5 * required[index],
            }
            return Episode(window.offset + began, window.offset + index, facts=facts)

        # Zeros may stand for NaN, so they are no recovery.
        level = rolling.mean(np.where(loss == 0, np.nan, loss), 8)

        def is_over(episode: Episode, part: slice) -> Flags:
            return (level[part] < episode.facts["recovered_at"]) & ~begins[part]

        return Scan(begins, episode_at, is_over)


def _sustained_rise(
    loss: Floats, recent: Floats, best: Floats, start: float, noise: Floats, known: Ints
) -> tuple[Flags, Floats]:
    """Flags where the loss has stayed up for long enough, and returns the rise required there."""
    length = 3 * _RECENT
    earlier = [rolling.before(recent, lag) for lag in (_RECENT, 2 * _RECENT)]
    lowest_of_three_means = np.minimum.reduce([recent, *earlier])
    required = np.minimum.reduce([rise.size(start, best, noise) for rise in _RISES])
    has_risen = (lowest_of_three_means - best > required) & (known >= length)

    smaller = _LASTING_RISE.size(start, best, noise)
    has_lasted = (rolling.lowest(recent, 32) - best > smaller) & (known == _MEDIUM)
    has_risen |= has_lasted
    required = np.where(has_lasted, np.minimum(required, smaller), required)

    # A few spikes can lift every mean, so 8 of the 12 records must be up themselves.
    if has_risen.any():
        is_up = rolling.lags(loss, length) > best + 0.5 * required
        has_risen &= is_up.sum(axis=0) >= 8
    return has_risen, required


def _check_divergence(context: RuleContext) -> Iterator[Finding]:
    loss = context.supervised_loss
    if loss is None:
        return
    findings = [_describe_divergence(found) for found in _divergences(context, loss)]
    yield from findings
    warnings = [finding for finding in findings if finding.severity != "info"]
    yield from _rises_in_both_losses(context, warnings)


def _divergences(context: RuleContext, loss: Series) -> list[SeriesEpisode]:
    running_mean = is_running_mean(context.run, loss)
    episodes = context.episodes(loss, _DivergenceDetector, running_mean, 0)
    if not episodes:
        return []
    first = _allow_for_warm_up(context, loss, episodes[0].episode)
    later = episodes[1:]
    if not first.is_severe and first.ended is not None:
        # The loss from before such a warm-up is no measure of what it should be afterwards.
        later = context.episodes(loss, _DivergenceDetector, running_mean, first.ended)
    return [SeriesEpisode(loss, first), *later]


_LONGEST_WARM_UP = 512


def _allow_for_warm_up(context: RuleContext, loss: Series, rise: Episode) -> Episode:
    """Revises a rise that began in the first 8 records, while the learning rate was climbing.

    Warm-up explains it while the rate still climbs and the loss is within twice its start. Until
    that stops being true, the episode is mild. If the loss comes down first, the episode ends and
    stays mild. Otherwise it becomes severe, and is raised where the explanation ran out.

    A detection loss starts near zero, while the model matches no boxes, and never returns there.
    It may reach 30 times its start, and has come down once it is 10% below its peak.
    """
    rate = context.learning_rate
    if rise.began >= 8 or rise.raised >= _LONGEST_WARM_UP or rate is None:
        return rise
    values, steps = loss.values[:_LONGEST_WARM_UP], loss.steps[:_LONGEST_WARM_UP]
    rates = rate.values[np.maximum(rate.steps.searchsorted(steps, "right") - 1, 0)]
    is_detection = context.run.training is Training.DETECTION
    allowed = (30 if is_detection else 2) * values[:3].mean()
    recent = rolling.mean(values, _RECENT)
    is_explained = (rates > rolling.before(rates, _RECENT)) & (recent <= allowed)
    is_explained[_LONGEST_WARM_UP - 1 :] = False

    has_come_down = np.zeros(len(values), bool)
    if is_detection:
        level = rolling.mean(values, 8)
        has_come_down = level < 0.9 * np.fmax.accumulate(level)
    if rise.ended is not None:
        has_come_down[rise.ended :] = True

    deciding = rise.raised + np.flatnonzero((has_come_down | ~is_explained)[rise.raised :])
    if not len(deciding):
        return replace(rise, is_severe=False)
    index = int(deciding[0])
    if has_come_down[index] and index > rise.raised:
        return replace(rise, is_severe=False, ended=index)
    return replace(rise, raised=index, facts={**rise.facts, "level": recent[index]})


def _describe_divergence(found: SeriesEpisode) -> Finding:
    just_before = mean_until(found.series, found.began.step - 1, _RECENT)
    best = min(found.episode.facts["best"], just_before)
    if found.episode.is_severe:
        return found.to_finding(
            "critical",
            "{name} rose from {best} to {level} after step {began}, and stayed up.",
            "Resume from a checkpoint before the rise, at a lower learning rate.",
            best=best,
        )
    return found.to_finding(
        "info",
        "{name} rose from {best} to {level} as the learning rate warmed up.",
        "Some losses do. It turns critical if it soars, or outlasts the warm-up.",
        best=best,
    )


def _rises_in_both_losses(context: RuleContext, warnings: list[Finding]) -> Iterator[Finding]:
    """Finds a large rise in eval loss that the training loss shares, and so is not overfitting."""
    if context.eval_loss is None:
        return
    for rise in rises(context, context.eval_loss, LARGE):
        since, until = rise.began.step, rise.raised.step
        is_reported = any(one.raised_step <= until and one.last_step > since for one in warnings)
        if not is_reported and training_loss_rose(context.loss, since, until):
            yield rise.to_finding(
                "warning",
                "{name} rose from {first} to {value}, and training loss rose with it.",
                "Resume from near step {began}, at a lower learning rate.",
            )


DIVERGENCE = Rule(
    "divergence",
    _check_divergence,
    failure_name="divergence",
    ends_healthy_training=True,
    within_one_fold=True,
)


# loss_spike

SPIKE_MESSAGE = "{name} jumped to {value} at step {raised}, from about {level}."
# After this many records a spike is a new level, which is for `divergence` to judge.
_LONGEST_SPIKE = 32
# One odd batch lifts a running mean for a while, so a spike there must reach this multiple.
_RUNNING_MEAN_MULTIPLE = 2.75


def scan_of_spikes(
    window: Window, begins: Flags, is_severe: Flags, level: Floats, top: Floats
) -> Scan:
    """Makes episodes of flagged spikes, given the mean and the maximum before each point.

    A spike ends when the curve is back under that maximum, or has lost three quarters of the
    spike's height. A mild spike also ends where a severe one begins, so that it hides nothing.
    """
    values, positions = window.values, window.positions

    def episode_at(index: int) -> Episode:
        height = values[index] - level[index]
        recovered_at = max(top[index], level[index] + 0.25 * height)
        facts = {"level": level[index], "recovered_at": recovered_at}
        position = window.offset + index
        return Episode(position, position, is_severe=bool(is_severe[index]), facts=facts)

    def is_over(episode: Episode, part: slice) -> Flags:
        over = values[part] <= episode.facts["recovered_at"]
        over |= positions[part] > episode.raised + _LONGEST_SPIKE
        if not episode.is_severe:
            over |= is_severe[part] & begins[part]
        return over

    return Scan(begins, episode_at, is_over)


class _LossSpikeDetector(Detector):
    """Finds single losses far above the recent range.

    The *level* is the mean of the previous 16 records, and the *top* is the highest of the
    previous 64. Take a loss that started at 2.5, and now has a level of 0.55 and a top of 0.6. A
    value of 1.8 is a mild spike. A value of 7.5 is a severe one, because it is also well above the
    start and above every loss that was not itself a spike.
    """

    def __init__(self, known_running_mean: bool | None, is_per_batch: bool) -> None:
        super().__init__()
        self._running_mean = RunningMeanTest(known_running_mean)
        self._is_per_batch = is_per_batch
        self._start = StartingLevel()
        self._highest_quiet = Cumulative(np.fmax)

    def examine(self, window: Window) -> Scan | None:
        loss = rolling.finite(window.values)
        start = self._start.update(window)
        drifts = self._running_mean.at_each(window)
        past = rolling.before(loss)
        level = rolling.mean(past, _MEDIUM)
        height = loss - level
        may_be_spike = (height > 0.5 * np.abs(level)) | (loss > 2 * start)
        if not self.is_open and not may_be_spike.any():
            self._highest_quiet.update(window, loss)
            return None

        known = rolling.count(~np.isnan(past), _WIDE)
        top = rolling.highest(past, _WIDE)
        usual_range = top - level
        is_smooth = rolling.upward_noise(past, _MEDIUM) < 0.2 * np.abs(level)
        # Three records are enough to show the range of a smooth curve.
        is_range_known = (known >= _MEDIUM) | ((known >= 3) & is_smooth)
        required = np.maximum(2 * usual_range, np.maximum(0.5 * np.abs(level), 0.1 * start))
        is_huge = (loss > 2 * start) & (loss > 1.2 * top) & (height > 1.2 * usual_range)
        begins = is_range_known & ((height > required) | is_huge)

        # The ceiling is the highest loss so far that was not in or soon after a spike.
        is_quiet = rolling.count(begins, _LONGEST_SPIKE) == 0
        ceiling = self._highest_quiet.before_each(window, np.where(is_quiet, loss, np.nan))
        is_severe = (loss > 1.5 * start) & (loss > 1.2 * ceiling) & (height > start)
        if self._is_per_batch and is_severe.any():
            is_severe &= ~_is_ordinary_outlier(loss, level, ceiling, known)
            is_severe &= (known >= _MEDIUM) | (loss > _RUNNING_MEAN_MULTIPLE * start)
        # In a smooth curve, a leap of half the starting loss is severe too.
        is_leap = (height > np.maximum(0.5 * start, 10 * usual_range)) & (loss > 3 * level)
        is_severe |= is_leap & is_smooth & (known >= _MEDIUM)
        is_severe &= ~drifts | self._is_beyond_drift(window, loss, start, level)
        return scan_of_spikes(window, begins, is_severe, level, top)

    def _is_beyond_drift(self, window: Window, loss: Floats, start: float, level: Floats) -> Flags:
        """Flags the values that are too high even for a running mean."""
        is_settling = window.positions < SETTLING_RECORDS
        multiple = np.where(is_settling, SETTLING_MULTIPLE, _RUNNING_MEAN_MULTIPLE)
        is_beyond: Flags = (loss > _RUNNING_MEAN_MULTIPLE * start) & (loss > multiple * level)
        if self._running_mean.is_certainly_one:
            is_beyond &= ~is_settling
        return is_beyond


def _is_ordinary_outlier(loss: Floats, level: Floats, ceiling: Floats, known: Ints) -> Flags:
    """Flags the losses of single batches that are within their usual scatter on a log scale.

    Such a loss may scatter by a large factor in a healthy run, as it does in diffusion.
    """
    scatter = rolling.deviation(rolling.finite(np.log(rolling.before(loss))), _WIDE)
    scatter = scatter * (1 + 12 / known)  # A few records understate it.
    return (np.log(loss / level) < 5.5 * scatter) & (np.log(loss / ceiling) < 3 * scatter)


def _check_loss_spike(context: RuleContext) -> Iterator[Finding]:
    run, loss = context.run, context.supervised_loss
    if loss is None:
        return
    advice = "Wait for it to recover. If it does not, resume from before it and skip those batches."
    running_mean, is_per_batch = is_running_mean(run, loss), not logs_interval_means(run)
    for spike in context.episodes(loss, _LossSpikeDetector, running_mean, is_per_batch):
        severity: Severity = "warning" if spike.episode.is_severe else "info"
        yield spike.to_finding(severity, SPIKE_MESSAGE, advice)


LOSS_SPIKE = Rule("loss_spike", _check_loss_spike, may_start_failure=True, within_one_fold=True)
