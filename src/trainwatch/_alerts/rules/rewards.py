"""Rules for a policy's reward: it collapses, it teaches nothing, or it rises for a wrong reason."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.curves import (
    SETTLING_RECORDS,
    RunningMeanTest,
    is_zero,
    mean_until,
    never_changed,
    plays_episodes,
)
from trainwatch._alerts.detectors import (
    Cumulative,
    Detector,
    Episode,
    PeriodicDetector,
    Scan,
    Streak,
    Window,
)
from trainwatch._alerts.rule import (
    Finding,
    Rule,
    RuleContext,
    SeriesEpisode,
    Symptom,
)
from trainwatch._model.series import Flags, Floats, Series
from trainwatch._text.formatting import number

# reward_collapse


class _CollapseTest(NamedTuple):
    """How a reward is smoothed before a fall is measured. All lengths are in records."""

    # The width of each moving mean, with how many standard deviations it has to fall.
    means: tuple[tuple[int, float], ...]
    # The starting reward is the median of this many.
    opening_length: int
    fall_length: int
    # The reward is the return of episodes, which is far more a matter of luck.
    is_of_episodes: bool = False
    may_wander: bool = False


# A noisy training reward needs the wider mean. An evaluation is a mean already.
_TRAINING_TEST = _CollapseTest(means=((8, 3.0), (32, 1.75)), opening_length=4, fall_length=4)
_EVALUATION_TEST = _CollapseTest(means=((1, 3.0),), opening_length=1, fall_length=2)
_TRAINING_RETURN_TEST = _TRAINING_TEST._replace(
    means=((8, 3.5), (32, 2.2)), is_of_episodes=True, may_wander=True
)
_EVALUATED_RETURN_TEST = _CollapseTest(
    means=((1, 6.0), (4, 4.0), (16, 2.5)), opening_length=1, fall_length=2, is_of_episodes=True
)
# A return that wanders strays far, although it changes little between records. A moving average of
# returns strays further still. No wider mean evens that out. These are standard deviations.
_WANDERING_FALL = 16
_SMOOTH_FALL = 36


class _Wander(NamedTuple):
    """How far a return may fall by chance at each point. Where it does not wander, that is 0."""

    reach: Floats
    # The same, by the noise from before any fall that is under way.
    earlier_reach: Floats
    is_smooth: Flags

    def is_exceeded(self, mean: Floats, peak: Floats, fall: Floats, gain: Floats) -> Flags:
        """Flags the falls that lost what had been learnt, or a level that had been held."""
        is_a_loss = (gain > 0.75 * fall) | (fall > 2 * self.earlier_reach)
        has_lasted = ~self.is_smooth | (peak - rolling.highest(mean, 16) > self.reach)
        return np.equal(self.reach, 0) | ((fall > self.reach) & is_a_loss & has_lasted)


class _Wandering:
    """Tells a return that wanders from one whose records are independent, by its shape."""

    def __init__(self) -> None:
        self._wanders = RunningMeanTest(None, share=0.56)
        self._is_smooth = RunningMeanTest(None, share=0.8)
        self._path = Cumulative(np.add, 0.0)

    def at_each(self, window: Window, noise: Floats) -> _Wander:
        values, count = rolling.finite(window.values), window.positions + 1
        is_smooth = self._is_smooth.at_each(window) & (count > SETTLING_RECORDS)
        shapes = [is_smooth, self._wanders.at_each(window)]
        deviations = np.select(shapes, [_SMOOTH_FALL, _WANDERING_FALL])
        # Such a curve has calm spells, in which its recent noise says too little.
        changes = np.nan_to_num(np.abs(values - rolling.before(values)))
        usual = self._path.before_each(window, changes) / count
        reach = deviations * np.fmax(noise, usual) * (1 + 4 / count)
        earlier_noise = np.maximum(rolling.before(noise, 64), usual)
        return _Wander(reach, deviations * earlier_noise, is_smooth)


class _RewardCollapseDetector(Detector):
    """Finds a mean reward that has lost half of its peak, or 80% of its gain.

    Take a reward that rose from 0.2 to a peak of 0.8, and is found at 0.2 again. The episode is
    dated back to where it last passed 0.6, a third of the way down. It ends when the reward is
    back above 0.5, half of the way up.
    """

    def __init__(self, test: _CollapseTest) -> None:
        super().__init__()
        self._test = test
        self._peaks = [Cumulative(np.fmax) for _ in test.means]
        self._opening: list[float] = []
        self._wandering = _Wandering() if test.may_wander else None

    def examine(self, window: Window) -> Scan:
        test, reward = self._test, rolling.finite(window.values)
        new = reward[window.first_new :]
        self._opening += new[~np.isnan(new)][: test.opening_length - len(self._opening)].tolist()
        start = statistics.median(self._opening or [math.nan])
        # The noise is measured before the fall, which would be most of it among few records.
        noise = rolling.before(rolling.deviation(reward, 64), test.fall_length)
        wander = self._wandering.at_each(window, noise) if self._wandering else None
        if test.is_of_episodes:
            noise = noise * (1 + 4 / (window.positions + 1))  # A few records understate it.

        begins = np.zeros(len(reward), bool)
        means_and_peaks = []
        for (width, deviations), highest in zip(test.means, self._peaks, strict=True):
            mean = np.where(window.positions + 1 >= width, rolling.mean(reward, width), np.nan)
            # An average that only sinks from one lucky first episode has never reached anything.
            is_reached = mean >= rolling.before(mean) if test.is_of_episodes else True
            peak = highest.before_each(window, np.where(is_reached, mean, np.nan))
            fall = peak - rolling.highest(mean, test.fall_length)
            has_fallen = fall > np.maximum(_required_fall(start, peak), deviations * noise)
            if wander and has_fallen.any():
                has_fallen &= wander.is_exceeded(mean, peak, fall, gain=peak - start)
            begins |= has_fallen
            means_and_peaks.append((mean, peak))
        begins &= window.positions >= 4
        # The narrowest mean describes the episode, whichever one found it.
        mean, peak = means_and_peaks[0]

        def episode_at(index: int) -> Episode:
            fall = peak[index] - mean[index]
            began = max(index - self.lookback, 0)
            still_high = np.flatnonzero(reward[began:index] >= peak[index] - 0.33 * fall)
            if len(still_high):
                began += int(still_high[-1]) + 1
            recovered_at = peak[index] - 0.5 * fall
            # With sparse rewards it may be at its peak just then, and so show no fall at all.
            falls = (
                (peaks[index], means[index])
                for means, peaks in means_and_peaks
                if peaks[index] > means[index]
            )
            high, now = next(falls, (peak[index], mean[index]))
            facts = {"peak": high, "now": now, "recovered_at": recovered_at}
            return Episode(window.offset + began, window.offset + index, facts=facts)

        def is_over(episode: Episode, part: slice) -> Flags:
            return (mean[part] > episode.facts["recovered_at"]) & ~begins[part]

        return Scan(begins, episode_at, is_over)


def _required_fall(start: float, peak: Floats) -> Floats:
    """Rewards may be negative or offset, so a fall can count by the size or by the gain."""
    size, gain = np.abs(peak), peak - start
    by_size = 0.5 * np.maximum(size, gain)
    # Losing a small gain is no collapse.
    by_gain = np.where(gain > 0.2 * size, np.maximum(0.8 * gain, 0.2 * size), np.inf)
    required: Floats = np.minimum(by_size, by_gain)
    return required


def _check_reward_collapse(context: RuleContext) -> Iterator[Finding]:
    run = context.run
    tests, to_see = (_TRAINING_TEST, _EVALUATION_TEST), "read completions"
    if plays_episodes(run):
        tests, to_see = (_TRAINING_RETURN_TEST, _EVALUATED_RETURN_TEST), "watch episodes"
    falls = context.episodes(run.get(run.roles.reward), _RewardCollapseDetector, tests[0])
    falls += [
        fall
        for fall in context.episodes(
            run.get(run.roles.eval_reward), _RewardCollapseDetector, tests[1]
        )
        if not any(one.raised.step <= fall.raised.step <= one.last.step for one in falls)
    ]
    for fall in falls:
        yield fall.to_finding(
            "warning",
            "{name} fell from about {peak} to {now} after step {began}.",
            f"Resume from before it at a lower rate, and {to_see} from either side of the fall.",
        )


REWARD_COLLAPSE = Rule("reward_collapse", _check_reward_collapse, failure_name="reward collapse")


# no_reward_signal

_ALL_GROUPS_ALIKE = partial(Streak, lambda fractions: fractions == 1, length=10, recovery=2)
_NO_SPREAD = partial(Streak, is_zero, length=10, recovery=2)
_CONSTANT_REWARD = Symptom(
    partial(PeriodicDetector, never_changed, first_check=16),
    "warning",
    "{name} has been exactly {first} in every record.",
    "Print completions with their rewards, and check the reward function.",
)


def has_solved_its_task(context: RuleContext, found: SeriesEpisode) -> bool:
    """Whether the reward had risen, and still had 95% of that gain, when an episode was raised.

    A policy that has mastered its task has no gradient and no spread of rewards either.
    """
    reward = context.run.get(context.run.roles.reward) if context.is_reinforcement else None
    if reward is None or not (count := reward.count_before(found.raised.step)):
        return False
    first, recent = reward.first.value, reward.values[:count][-4096:].tolist()
    return bool(recent[-1] - first >= 0.95 * (max(recent) - first) > 0)


def _check_no_reward_signal(context: RuleContext) -> Iterator[Finding]:
    """Finds that all completions of a prompt get the same reward, which teaches nothing."""
    run, roles = context.run, context.run.roles
    # Newer TRL takes the spread over the whole batch, so the fraction is the better evidence.
    if roles.rewards_alike:
        episodes = context.episodes(run.get(roles.rewards_alike), _ALL_GROUPS_ALIKE)
    elif roles.reward_spread:
        episodes = context.episodes(run.get(roles.reward_spread), _NO_SPREAD)
    else:
        yield from context.find(context.run.get(roles.reward), _CONSTANT_REWARD)
        return
    for found in episodes:
        if has_solved_its_task(context, found):
            yield found.to_finding(
                "info",
                "{name} is {first} from step {began}: all completions get the top reward.",
                "It has nothing left to learn from these prompts.",
            )
        else:
            yield found.to_finding(
                "warning",
                "{name} is {first} from step {began}: all completions score alike.",
                "Print completions with their rewards, and check whether they are cut off.",
            )


NO_REWARD_SIGNAL = Rule("no_reward_signal", _check_no_reward_signal)


# reward_hacking

_RECENT = 8
# A stray right answer in one of fifty completions still counts as none.
_NEVER_CORRECT = partial(
    Streak,
    lambda rewards: np.abs(rolling.mean(rewards, 16)) <= 0.02,
    length=2 * _RECENT,
    recovery=_RECENT,
    looks_back=16,
)


def _check_reward_hacking(context: RuleContext) -> Iterator[Finding]:
    """Finds a reward that has risen although the answers are never right.

    Many policies learn the format first, so a warning needs the completions to degenerate too.
    """
    run = context.run
    reward = run.get(run.roles.reward)
    if reward is None:
        return
    message = "{reward} rose from {then} to {now} while {name} stays at 0"
    for found in context.episodes(run.get(run.roles.correctness), _NEVER_CORRECT):
        note = None
        for later in found.at_later_points():
            step = later.raised.step - 1
            then, now = _then_and_now(reward, step)
            changes = np.abs(np.diff(reward.between(0, step)[-64:]))
            noise = float(changes.sum()) / max(len(changes), 1)
            if not now - then > max(2 * noise, 0.2 * abs(now)):
                continue
            facts = {"reward": reward.name, "then": then, "now": now}
            if sign := _sign_of_degenerate_completions(context, step):
                advice = "Read completions. Pay for format or length only when the answer is right."
                note = later.to_finding(
                    "warning", message + ", and {sign}.", advice, sign=sign, **facts
                )
                break
            advice = "It may be learning the format first. If this lasts, check the answer parser."
            note = note or later.to_finding("info", f"{message}.", advice, **facts)
        if note:
            yield note


def _then_and_now(series: Series, step: int) -> tuple[float, float]:
    """Returns the means of a curve's first records, and of its last ones up to a step."""
    if series.count_before(step + 1) < _RECENT:
        return math.nan, math.nan
    return float(series.values[:_RECENT].mean()), mean_until(series, step, _RECENT)


def _sign_of_degenerate_completions(context: RuleContext, step: int) -> str | None:
    """Returns a clause on how the completions have shrunk, swollen or become all alike."""
    run, roles = context.run, context.run.roles
    for name, is_degenerate in (
        (roles.length, lambda then, now: not 0.4 * then < now < 2.5 * then),
        (roles.truncation, lambda then, now: now > 0.6 and now > 2 * then),
        (roles.entropy, lambda then, now: now < then / 5),
    ):
        then, now = _then_and_now(run.series[name], step) if name else (math.nan, math.nan)
        if math.isfinite(then + now) and then != now and is_degenerate(then, now):
            return f"{name} went from {number(then, 3)} to {number(now, 3)}"
    return None


REWARD_HACKING = Rule("reward_hacking", _check_reward_hacking, begins_at_best=True)
