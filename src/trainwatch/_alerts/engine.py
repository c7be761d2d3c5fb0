"""Applies the rules to one run as it grows."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from trainwatch._alerts.detector import MAX_EPISODES
from trainwatch._alerts.failure_onset import failure_of, false_zeros_of, last_healthy_step
from trainwatch._alerts.folds import spans_two_folds
from trainwatch._alerts.rule import NO_EXTERNAL_STATE, ExternalState, Memory, Rule, RuleContext
from trainwatch._alerts.rules import OF_CHECKPOINTS, OF_CURVES, Listed, loaded, threshold
from trainwatch._alerts.rules.threshold import Threshold
from trainwatch._analysis.best import Criterion, best_of, criterion_for, direction_guess
from trainwatch._model.run import Alert, Gpu, Run

RULE_NAMES = (*(listed.name for listed in (*OF_CURVES, *OF_CHECKPOINTS)), threshold.NAME)
_WORTH_REMEMBERING = 10_000


class _JudgedCurves(NamedTuple):
    given: tuple[Run, tuple[Gpu, ...]]
    run: Run
    raised: list[tuple[Rule, Alert]]


class Engine:
    def __init__(
        self,
        thresholds: Sequence[Threshold] = (),
        muted: Collection[str] = (),
        criterion: Criterion | None = None,
    ) -> None:
        self._limits, self._muted = [limit.rule() for limit in thresholds], muted
        self._criterion, self._memory = criterion, Memory()
        self._momentary: list[Alert] = []
        self._curves: _JudgedCurves | None = None

    def judge(self, run: Run, external: ExternalState = NO_EXTERNAL_STATE) -> Run:
        """The rules on curves, then the best point, then the rules on checkpoints."""
        # A shared disk changes all the time, and bears on no curve.
        if self._curves is None or self._curves.given != (run, external.gpus):
            self._curves = self._judge_curves(run, external.gpus)
        run = self._curves.run
        raised = self._curves.raised + self._apply(run, external, OF_CHECKPOINTS)
        self._remember([alert for rule, alert in raised if rule.momentary and alert.active])
        on_record = [alert for rule, alert in raised if rule.momentary and not alert.active]
        lasting = {alert.episode: alert for rule, alert in raised if not rule.momentary}
        alerts = [*lasting.values(), *self._unwitnessed(on_record), *self._momentary]
        alerts.sort(key=lambda alert: alert.raised_step)
        return run.amended(
            alerts=tuple(alert for alert in alerts if alert.rule not in self._muted),
            muted_alerts=tuple(
                a for a in alerts if a.rule in self._muted and a.active and a.is_warning_or_worse
            ),
        )

    def _judge_curves(self, given: Run, gpus: tuple[Gpu, ...]) -> _JudgedCurves:
        raised = self._apply(given, ExternalState(gpus), OF_CURVES, *self._limits)
        # Most runs of a sweep never grow, and a short one is soon gone through again.
        if self._curves is None and all(len(s) < _WORTH_REMEMBERING for s in given.series.values()):
            self._memory.clear()
        heeded = [(rule, alert) for rule, alert in raised if rule.name not in self._muted]
        run = given.amended(
            failure=failure_of(given, heeded),
            last_healthy_step=last_healthy_step(heeded),
            false_zeros=false_zeros_of(given, heeded),
        )
        criterion = criterion_for(run, self._criterion)
        run = run.amended(best=None if run.is_glimpsed else best_of(run, criterion))
        if (guess := direction_guess(run)) and guess not in run.problems:
            run = run.amended(problems=(*run.problems, guess))
        return _JudgedCurves((given, gpus), run, raised)

    def _apply(
        self, run: Run, external: ExternalState, listed: Sequence[Listed], *limits: Rule
    ) -> list[tuple[Rule, Alert]]:
        context = RuleContext(run, external, self._memory)
        rules = [*(loaded(one) for one in listed if one.applies(context)), *limits]
        if run.is_glimpsed:
            rules = [rule for rule in rules if rule.needs_no_history]
        # NaN and infinity are ordinary values to a rule.
        with np.errstate(all="ignore"):
            return [
                (rule, found.alert(rule))
                for rule in rules
                for found in rule.check(context)
                if not (rule.within_one_fold and spans_two_folds(context, found))
            ]

    def _unwitnessed(self, on_record: list[Alert]) -> list[Alert]:
        """What was seen to happen is remembered already, perhaps in another log's words."""
        for seen in (alert for alert in self._momentary if not alert.active):
            same = (
                told
                for told in on_record
                if told.rule == seen.rule
                if told.step == seen.step
                or told.message in seen.message
                or seen.message in told.message
            )
            if twin := next(same, None):
                on_record.remove(twin)
        return on_record

    def _remember(self, present: list[Alert]) -> None:
        """While a rule keeps finding its trouble, that is one episode."""
        now = {(alert.rule, alert.variant): alert for alert in present}
        kept = []
        for old in self._momentary:
            if old.active and (new := now.pop((old.rule, old.variant), None)):
                kept.append(
                    new._replace(
                        step=old.step,
                        marked_step=old.step,
                        raised_step=old.raised_step,
                        repeat=old.repeat,
                    )
                )
            else:
                kept.append(old._replace(active=False))
        for new in now.values():
            # A bad batch strikes at the same step after a resume, and that is news again.
            same = (old for old in kept if old._replace(repeat=0).episode == new.episode)
            kept.append(new._replace(repeat=max((old.repeat + 1 for old in same), default=0)))
        self._momentary = kept[-MAX_EPISODES:]
