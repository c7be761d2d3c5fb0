"""Rules for reinforcement learning and preference training.

The loss says little about a policy. These rules watch its reward, its KL divergence from the
reference model, its entropy, the length of its completions, and how likely the chosen answers are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.curves import is_zero, never_changed
from trainwatch._alerts.detectors import (
    Cumulative,
    Detection,
    Detector,
    Episode,
    History,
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
    deduplicate_findings,
)
from trainwatch._model.run import Severity
from trainwatch._model.series import Flags, Floats

# reward_collapse


class _CollapseTest(NamedTuple):
    """How a reward is smoothed before a fall is measured. All lengths are in records."""

    # The width of each moving mean, with how many standard deviations it has to fall.
    means: tuple[tuple[int, float], ...]
    # The starting reward is the mean of this many.
    opening_length: int
    fall_length: int


# A noisy training reward needs the wider mean. An evaluation is a mean already.
_TRAINING_TEST = _CollapseTest(means=((8, 3.0), (32, 1.75)), opening_length=4, fall_length=4)
_EVALUATION_TEST = _CollapseTest(means=((1, 3.0),), opening_length=1, fall_length=2)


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

    def examine(self, window: Window) -> Scan:
        test, reward = self._test, rolling.finite(window.values)
        new = reward[window.first_new :]
        self._opening += new[~np.isnan(new)][: test.opening_length - len(self._opening)].tolist()
        start = sum(self._opening) / test.opening_length
        # The noise is measured before the fall, which would be most of it among few records.
        noise = rolling.before(rolling.deviation(reward, 64), test.fall_length)

        begins = np.zeros(len(reward), bool)
        means_and_peaks = []
        for (width, deviations), highest in zip(test.means, self._peaks, strict=True):
            mean = np.where(window.positions + 1 >= width, rolling.mean(reward, width), np.nan)
            peak = highest.before_each(window, mean)
            fall = peak - rolling.highest(mean, test.fall_length)
            begins |= fall > np.maximum(_required_fall(start, peak), deviations * noise)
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
            facts = {"peak": peak[index], "now": mean[index], "recovered_at": recovered_at}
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


_COLLAPSED_REWARD = Symptom(
    partial(_RewardCollapseDetector, _TRAINING_TEST),
    "warning",
    "{name} fell from about {peak} to {now} after step {began}.",
    "Resume from before it at a lower rate, and read completions from either side of the fall.",
)
_COLLAPSED_EVAL_REWARD = _COLLAPSED_REWARD._replace(
    make_detector=partial(_RewardCollapseDetector, _EVALUATION_TEST)
)


def _check_reward_collapse(context: RuleContext) -> list[Finding]:
    roles = context.run.roles
    in_training = list(context.find(context.rl_series(roles.reward), _COLLAPSED_REWARD))

    def is_reported(found: SeriesEpisode) -> bool:
        return any(one.raised_step <= found.raised.step <= one.last_step for one in in_training)

    eval_reward = context.rl_series(roles.eval_reward)
    return [*in_training, *context.find(eval_reward, _COLLAPSED_EVAL_REWARD, unless=is_reported)]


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
    reward = context.rl_series(context.run.roles.reward)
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
        yield from context.find(context.rl_series(roles.reward), _CONSTANT_REWARD)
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


# kl_blowup


class _KlJumpDetector(Detector):
    """Finds a KL that is over 10, and over 100 times its usual value, for 3 records in a row."""

    _HIGH = 10.0
    _LENGTH = 3
    _USUAL_WIDTH = 32
    lookback = _USUAL_WIDTH + 2 * _LENGTH

    def examine(self, window: Window) -> Scan:
        kl = window.values
        # The usual value is a geometric mean, which lone spikes hardly move.
        logarithms = rolling.finite(np.log(np.maximum(kl, 1e-6)))
        usual = rolling.before(np.exp(rolling.mean(logarithms, self._USUAL_WIDTH)), self._LENGTH)
        recent_lowest = rolling.lags(kl, self._LENGTH).min(axis=0)
        begins = (recent_lowest > self._HIGH) & (recent_lowest > 100 * usual)
        has_recovered = rolling.in_a_row(kl < self._HIGH, self._LENGTH)

        def episode_at(index: int) -> Episode:
            raised = window.offset + index
            return Episode(raised - self._LENGTH + 1, raised, facts={"usual": usual[index]})

        return Scan(begins, episode_at, lambda _, part: has_recovered[part])


def _kl_runs_away(history: History) -> Detection | None:
    """KL must have grown 20 times since halfway. A healthy warm-up gives up to 16 times."""
    now, halfway = history.median_of_last(5), history.median(0.45, 0.55)
    if not (now > 1 and now > 20 * abs(halfway)):
        return None
    return Detection(history.above_since(2 * abs(halfway)), {"now": now, "then": halfway})


_KL_ADVICE = "Lower the learning rate or raise beta, and look for outlier tokens."
_KL_SYMPTOMS = (
    Symptom(
        _KlJumpDetector,
        "warning",
        "{name} is {value} at step {raised}, up from about {usual}.",
        _KL_ADVICE,
    ),
    Symptom(
        partial(PeriodicDetector, _kl_runs_away, first_check=16),
        "warning",
        "{name} has run away from {then} to {now} since step {began}.",
        _KL_ADVICE,
    ),
    # A true KL is never negative, although its estimate can be. TRL itself warns below -1.
    Symptom(
        partial(Streak, lambda kl: kl < -1, length=6, recovery=6),
        "warning",
        "{name} is {value} at step {raised}, far below zero, so its penalty has become a reward.",
        "Sample from the plain policy: no top_k, top_p, min_length or suppressed tokens.",
    ),
)


def _check_kl_blowup(context: RuleContext) -> list[Finding]:
    run = context.run
    return deduplicate_findings(run, context.find(run.get(run.roles.kl), *_KL_SYMPTOMS))


KL_BLOWUP = Rule("kl_blowup", _check_kl_blowup, title="KL blow-up")


# entropy_collapse and entropy_blowup. A healthy policy may lose most of its entropy, or double it.


def _first_and_last_entropy(history: History) -> tuple[float, float]:
    return history.median(0, 5 / len(history.values)), history.median_of_last(5)


def _entropy_collapses(history: History) -> Detection | None:
    opening, now = _first_and_last_entropy(history)
    if not 0 <= now < 0.1 * opening:
        return None
    return Detection(history.below_since(opening / 2), {"opening": opening, "now": now})


def _entropy_explodes(history: History) -> Detection | None:
    opening, now = _first_and_last_entropy(history)
    if not now > 4 * opening > 0:
        return None
    return Detection(history.above_since(2 * opening), {"opening": opening, "now": now})


# A policy that has solved its task has no entropy left either, so this is no warning.
_COLLAPSED_ENTROPY = Symptom(
    partial(PeriodicDetector, _entropy_collapses, first_check=12),
    "info",
    "{name} fell from {opening} to {now} after step {began}: the policy hardly explores any more.",
    "If the reward has stalled too, raise the upper clip or the temperature, or reward entropy.",
)
_EXPLODED_ENTROPY = Symptom(
    partial(PeriodicDetector, _entropy_explodes, first_check=12),
    "warning",
    "{name} rose from {opening} to {now} after step {began}.",
    "Read completions for gibberish. Lower the entropy bonus or the learning rate, and resume.",
)


def _check_entropy_collapse(context: RuleContext) -> Iterator[Finding]:
    return context.find(context.rl_series(context.run.roles.entropy), _COLLAPSED_ENTROPY)


def _check_entropy_blowup(context: RuleContext) -> Iterator[Finding]:
    return context.find(context.rl_series(context.run.roles.entropy), _EXPLODED_ENTROPY)


ENTROPY_COLLAPSE = Rule("entropy_collapse", _check_entropy_collapse)
ENTROPY_BLOWUP = Rule("entropy_blowup", _check_entropy_blowup)


# truncation

_RECENT_COMPLETIONS = 6


def _nearly_all_truncated(shares: History) -> Detection | None:
    now = shares.median_of_last(_RECENT_COMPLETIONS)
    if not now >= 0.9:
        return None
    return Detection(shares.above_since(0.6), {"now": now})


def _most_became_truncated(shares: History) -> Detection | None:
    opening, now = shares.median(0, 0.2), shares.median_of_last(_RECENT_COMPLETIONS)
    if not (opening < 0.3 and now >= 0.6):
        return None
    return Detection(shares.above_since(0.3), {"opening": opening, "now": now})


def _length_grew_to_a_cap(lengths: History) -> Detection | None:
    """The mean length must have doubled, and now stay within 1% of its highest value."""
    opening, recent = lengths.median(0, 0.2), lengths.values[-_RECENT_COMPLETIONS:].tolist()
    cap = max(lengths.sample() + recent)
    if not (cap > 2 * opening and min(recent) >= 0.99 * cap):
        return None
    return Detection(lengths.above_since(2 * opening), {"opening": opening, "cap": cap})


_GROWTH_ADVICE = (
    "Read completions for loops. Penalise length, or mask truncated ones out of the loss."
)
_ALL_TRUNCATED = Symptom(
    partial(PeriodicDetector, _nearly_all_truncated, first_check=10),
    "info",
    "{name} is {now} from step {began}: nearly every completion is truncated.",
    "Unless that is meant, raise the length limit, and check the end-of-sequence token.",
)
_BECAME_TRUNCATED = Symptom(
    partial(PeriodicDetector, _most_became_truncated, first_check=10),
    "warning",
    "{name} rose from {opening} to {now} after step {began}: completions grew to the length limit.",
    _GROWTH_ADVICE,
)
_LENGTH_AT_CAP = Symptom(
    partial(PeriodicDetector, _length_grew_to_a_cap, first_check=10),
    "warning",
    "{name} grew from {opening} after step {began}, and is pinned at {cap}, likely the limit.",
    _GROWTH_ADVICE,
)


def _check_truncation(context: RuleContext) -> list[Finding]:
    """Finds completions that are cut off, by the share that is logged or else by their length."""
    run = context.run
    if shares := context.rl_series(run.roles.truncation):
        return deduplicate_findings(run, context.find(shares, _ALL_TRUNCATED, _BECAME_TRUNCATED))
    return list(context.find(context.rl_series(run.roles.length), _LENGTH_AT_CAP))


TRUNCATION = Rule("truncation", _check_truncation)


# chosen_falls

# Some fall in the log-probability is usual, and varying sequence lengths make its curve noisy.
_NOTICEABLE_FACTOR = 1.75


def _log_probability_falls(factor: float, history: History) -> Detection | None:
    opening, now = history.median(0, 0.15), history.median(0.85)
    if not now < factor * opening < 0:
        return None
    began = history.below_since(_NOTICEABLE_FACTOR * opening)
    return Detection(began, {"opening": opening, "now": now})


def _chosen_reward_falls(amount: float, history: History) -> Detection | None:
    """The reward is beta times the change in log-probability, so it starts near 0."""
    opening, now = history.median(0, 0.15), history.median(0.85)
    if not opening - now > amount:
        return None
    return Detection(history.below_since((opening + now) / 2), {"opening": opening, "now": now})


def _falling_chosen(check: Callable[[History], Detection | None], severity: Severity) -> Symptom:
    return Symptom(
        partial(PeriodicDetector, check, first_check=16),
        severity,
        "{name} fell from {opening} to {now}: the chosen grew less likely.",
        "Read samples. Lower the learning rate, raise beta, "
        "or add a supervised loss on the chosen.",
    )


_FALLING_LOG_PROBABILITY = (
    _falling_chosen(partial(_log_probability_falls, _NOTICEABLE_FACTOR), "info"),
    _falling_chosen(partial(_log_probability_falls, 3.5), "warning"),
)
_FALLING_CHOSEN_REWARD = (
    _falling_chosen(partial(_chosen_reward_falls, 5.0), "info"),
    _falling_chosen(partial(_chosen_reward_falls, 20.0), "warning"),
)


def _check_chosen_falls(context: RuleContext) -> list[Finding]:
    """Finds preference training that makes the chosen answers far less likely too."""
    run = context.run
    if log_probability := run.get(run.roles.chosen_log_probability):
        findings = context.find(log_probability, *_FALLING_LOG_PROBABILITY)
    else:
        findings = context.find(run.get(run.roles.chosen), *_FALLING_CHOSEN_REWARD)
    return deduplicate_findings(run, findings)


CHOSEN_FALLS = Rule("chosen_falls", _check_chosen_falls, title="Chosen answers fall")
