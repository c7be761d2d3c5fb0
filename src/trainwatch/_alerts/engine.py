"""The engine applies the rules to one run, again and again as the run grows.

Each judgement has three stages. The rules on curves come first, and their warnings tell whether
and where the run failed. The best point is chosen next, since it must not be a false zero. The
rules that need the best point, or facts from outside the run, come last.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.detectors import MAX_EPISODES, Streak
from trainwatch._alerts.rule import (
    NO_EXTERNAL_STATE,
    Detectors,
    ExternalState,
    Finding,
    Rule,
    RuleContext,
)
from trainwatch._alerts.rules import AFTER_BEST, BEFORE_BEST, threshold
from trainwatch._alerts.rules.threshold import Threshold
from trainwatch._alerts.schedule import changes_of
from trainwatch._analysis.best import Criterion, best_of, criterion_for, guess_behind_best
from trainwatch._model.alert import Alert
from trainwatch._model.metrics import Kind
from trainwatch._model.run import Failure, Run
from trainwatch._model.series import Flags, Floats
from trainwatch._model.snapshot import Gpu
from trainwatch._model.training import rule_applies

RULE_NAMES = (*(rule.name for rule in (*BEFORE_BEST, *AFTER_BEST)), threshold.NAME)
# A run whose series are all shorter than this is cheap to examine again from its start.
_LONG_SERIES = 10_000

# Alerts, each with the rule that raised it.
_Raised = list[tuple[Rule, Alert]]


class _JudgedCurves(NamedTuple):
    """The result of the first two stages, with the inputs that it is valid for."""

    inputs: tuple[Run, tuple[Gpu, ...]]
    run: Run
    raised: _Raised


class Engine:
    """Judges one run. It keeps the state that makes judging a longer version of that run cheap.

    `criterion` is the default for choosing the best point. The run's own correction outranks it.
    """

    def __init__(
        self,
        thresholds: Sequence[Threshold] = (),
        muted: Collection[str] = (),
        criterion: Criterion | None = None,
    ) -> None:
        self._curve_rules = BEFORE_BEST + tuple(limit.rule() for limit in thresholds)
        self._muted = muted
        self._default_criterion = criterion
        self._detectors: Detectors = {}
        self._momentary = _MomentaryAlerts()
        self._curves: _JudgedCurves | None = None

    def judge(self, run: Run, external: ExternalState = NO_EXTERNAL_STATE) -> Run:
        """Returns the run with its alerts, its failure and its best point filled in."""
        # The free space on a shared disk changes all the time, and affects only the last stage.
        if self._curves is None or self._curves.inputs != (run, external.gpus):
            self._curves = self._judge_curves(run, external.gpus)
        run = self._curves.run
        raised = self._curves.raised + self._apply(AFTER_BEST, run, external)

        of_curves = {alert.episode: alert for rule, alert in raised if not rule.is_momentary}
        momentary = self._momentary.update([alert for rule, alert in raised if rule.is_momentary])
        alerts = sorted([*of_curves.values(), *momentary], key=lambda alert: alert.raised_step)
        muted = [alert for alert in alerts if alert.rule in self._muted]
        return run.amended(
            alerts=tuple(alert for alert in alerts if alert.rule not in self._muted),
            muted_alerts=tuple(filter(_is_active_warning, muted)),
        )

    def _judge_curves(self, given: Run, gpus: tuple[Gpu, ...]) -> _JudgedCurves:
        external = ExternalState(gpus)
        with np.errstate(all="ignore"):
            changes = changes_of(RuleContext(given, external, self._detectors))
        run = given.amended(changes=changes)
        raised = self._apply(self._curve_rules, run, external)
        # Most runs of a sweep never grow, so their detectors would only take up memory.
        is_first_time = self._curves is None
        if is_first_time and all(len(series) < _LONG_SERIES for series in given.series.values()):
            self._detectors.clear()

        unmuted = [(rule, alert) for rule, alert in raised if rule.name not in self._muted]
        run = run.amended(
            failure=_failure(given, unmuted),
            last_healthy_step=_last_healthy_step(unmuted),
            false_zeros=_false_zeros(given, unmuted),
        )
        criterion = criterion_for(run, self._default_criterion)
        run = run.amended(best=None if run.is_glimpsed else best_of(run, criterion))
        guess = guess_behind_best(run)
        if guess and guess not in run.problems:
            run = run.amended(problems=(*run.problems, guess))
        return _JudgedCurves((given, gpus), run, raised)

    def _apply(self, rules: Sequence[Rule], run: Run, external: ExternalState) -> _Raised:
        rules = [rule for rule in rules if rule_applies(rule.name, run.training)]
        if run.is_glimpsed:
            rules = [rule for rule in rules if rule.needs_no_history]
        context = RuleContext(run, external, self._detectors)
        raised = []
        with np.errstate(all="ignore"):  # To a rule, NaN and infinity are ordinary values.
            for rule in rules:
                for finding in rule.check(context):
                    if not (rule.within_one_fold and _spans_two_folds(context, finding)):
                        raised.append((rule, finding.to_alert(rule)))
        return raised


def _is_active_warning(alert: Alert) -> bool:
    return alert.active and alert.is_warning_or_worse


class _MomentaryAlerts:
    """Gives a history to the rules that report only what is true now.

    Suppose that a run stalls at step 100. `stalled` reports that at every poll, and all those
    reports are one alert. When the run moves again the rule reports nothing, and the alert stays
    here as resolved. If the job is resumed and stalls at step 100 once more, that is a new alert
    with `repeat=1`, so that the user is notified again.
    """

    def __init__(self) -> None:
        self._remembered: list[Alert] = []

    def update(self, reported: list[Alert]) -> list[Alert]:
        """Takes what the rules report now, and returns all their alerts, past and present."""
        self._remember([alert for alert in reported if alert.active])
        from_logs = [alert for alert in reported if not alert.active]
        return [*self._without_remembered(from_logs), *self._remembered]

    def _remember(self, active: list[Alert]) -> None:
        unmatched = {(alert.rule, alert.variant): alert for alert in active}
        alerts = []
        for old in self._remembered:
            if old.active and (new := unmatched.pop((old.rule, old.variant), None)):
                continued = new._replace(
                    step=old.step,
                    marked_step=old.step,
                    raised_step=old.raised_step,
                    repeat=old.repeat,
                )
                alerts.append(continued)
            else:
                alerts.append(old._replace(active=False))
        for new in unmatched.values():
            earlier = (old for old in alerts if old._replace(repeat=0).episode == new.episode)
            repeat = max((old.repeat + 1 for old in earlier), default=0)
            alerts.append(new._replace(repeat=repeat))
        self._remembered = alerts[-MAX_EPISODES:]

    def _without_remembered(self, from_logs: list[Alert]) -> list[Alert]:
        """Drops the past trouble on record, such as a crash, that was also seen as it happened."""
        remaining = list(from_logs)
        for remembered in self._remembered:
            if remembered.active:
                continue
            for logged in remaining:
                if _is_same_event(logged, remembered):
                    remaining.remove(logged)
                    break
        return remaining


def _is_same_event(first: Alert, second: Alert) -> bool:
    """Two logs may put one crash at different steps, or quote more or less of its message."""
    if first.rule != second.rule:
        return False
    share_a_message = first.message in second.message or second.message in first.message
    return first.step == second.step or share_a_message


# Cross-validation


def _spans_two_folds(context: RuleContext, finding: Finding) -> bool:
    """Whether training began again with a new model during a finding, while the steps went on."""
    run = context.run
    fold_starts = [
        *context.episodes(run.get("epoch"), Streak, _epoch_restarts),
        *context.episodes(run.get(run.roles.fold), Streak, _fold_advances),
    ]
    began = finding.step
    if series := run.get(finding.metric):
        # A rule knows where its trouble began only to within two records.
        began = series.steps[max(series.count_before(finding.step) - 2, 0)]
    return any(began <= start.began.step <= finding.raised_step for start in fold_starts)


def _epoch_restarts(epochs: Floats) -> Flags:
    # The epoch must halve, because a resume with another batch size moves it back a little.
    return epochs < rolling.before(epochs) / 2


def _fold_advances(folds: Floats) -> Flags:
    return folds > rolling.before(folds)


# What the warnings mean for the weights


def _failure(run: Run, raised: _Raised) -> Failure | None:
    """Returns the step from which the weights cannot be trusted, and the name of the cause."""
    failures = [
        Failure(rule.failure_name, alert.step)
        for rule, alert in raised
        if rule.failure_name and _is_active_warning(alert)
        # A bad eval loss may be the fault of the evaluation's own data.
        if run.kind_of(alert.metric or "") != Kind.EVAL_LOSS
    ]
    if not failures:
        return None
    first = min(failures, key=lambda failure: failure.step)
    spikes = [
        alert.step for rule, alert in raised if rule.may_start_failure and alert.step < first.step
    ]
    onset = _first_unrecovered_spike(run, spikes, first.step)
    return first if onset is None else Failure("blow-up", onset)


def _first_unrecovered_spike(run: Run, spikes: list[int], failure_step: int) -> int | None:
    """Returns the step of the first spike that the loss did not recover from before the failure.

    A loss often explodes some time before it overflows. It has recovered from a spike if it came
    back to within 50% of the highest of the 8 losses before that spike.
    """
    loss = run.get(run.roles.loss)
    if loss is None:
        return None
    onset = None
    end, lowest_since = loss.count_before(failure_step), math.inf
    for spike in sorted(spikes, reverse=True):
        index = loss.count_before(spike)
        lowest_since = np.fmin.reduce(loss.values[index:end], initial=lowest_since)
        end = index
        just_before = loss.values[max(index - 8, 0) : index].tolist()
        usual = max(filter(math.isfinite, just_before), default=None)
        if usual is not None and lowest_since > usual + 0.5 * abs(usual):
            onset = spike
    return onset


def _last_healthy_step(raised: _Raised) -> int | None:
    steps = [
        alert.step
        for rule, alert in raised
        if rule.ends_healthy_training and _is_active_warning(alert)
    ]
    return min(steps, default=None)


def _false_zeros(run: Run, raised: _Raised) -> frozenset[str]:
    """Returns the metrics that read 0 because of a fault."""
    return frozenset(
        alert.metric
        for rule, alert in raised
        if rule.finds_false_zeros and alert.is_warning_or_worse
        if alert.metric and run.series[alert.metric].at(alert.step) == 0
    )
