"""Applies the rules to one run as it grows."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

from trainwatch._alerts.detector import MAX_EPISODES
from trainwatch._alerts.failure_onset import failure_of, false_zeros_of
from trainwatch._alerts.rule import Memory, Rule, RuleContext, Surroundings
from trainwatch._alerts.rules import RULES, threshold
from trainwatch._alerts.rules.threshold import Threshold
from trainwatch._analysis.best import Criterion, best_of
from trainwatch._model.run import Alert, Gpu, Run

RULE_NAMES = (*(rule.name for rule in RULES), threshold.NAME)
_NO_SURROUNDINGS = Surroundings()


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
        rules = [*RULES, *(limit.rule() for limit in thresholds)]
        self._rules = [rule for rule in rules if rule.name not in muted]
        self._criterion, self._memory = criterion, Memory()
        self._momentary: list[Alert] = []
        self._curves: _JudgedCurves | None = None

    def judge(self, run: Run, surroundings: Surroundings = _NO_SURROUNDINGS) -> Run:
        """The rules on curves, then the best point, then the rules on checkpoints."""
        # A shared disk changes all the time, and bears on no curve.
        if self._curves is None or self._curves.given != (run, surroundings.gpus):
            self._curves = self._judge_curves(run, surroundings.gpus)
        run = self._curves.run
        raised = self._curves.raised + self._apply(run, surroundings, of_checkpoints=True)
        self._remember([alert for rule, alert in raised if rule.momentary])
        lasting = {alert.episode: alert for rule, alert in raised if not rule.momentary}
        alerts = sorted([*lasting.values(), *self._momentary], key=lambda alert: alert.raised_step)
        return dataclasses.replace(run, alerts=tuple(alerts))

    def _judge_curves(self, given: Run, gpus: tuple[Gpu, ...]) -> _JudgedCurves:
        raised = self._apply(given, Surroundings(gpus), of_checkpoints=False)
        run = dataclasses.replace(
            given, failure=failure_of(given, raised), false_zeros=false_zeros_of(given, raised)
        )
        run = dataclasses.replace(run, best=best_of(run, self._criterion))
        return _JudgedCurves((given, gpus), run, raised)

    def _apply(
        self, run: Run, surroundings: Surroundings, of_checkpoints: bool
    ) -> list[tuple[Rule, Alert]]:
        context = RuleContext(run, surroundings, self._memory)
        rules = (rule for rule in self._rules if rule.of_checkpoints == of_checkpoints)
        return [(rule, found.alert(rule)) for rule in rules for found in rule.check(context)]

    def _remember(self, present: list[Alert]) -> None:
        """While a rule keeps finding its trouble, that is one episode."""
        now = {(alert.rule, alert.variant): alert for alert in present}
        kept = []
        for old in self._momentary:
            if old.active and (new := now.pop((old.rule, old.variant), None)):
                kept.append(
                    new._replace(step=old.step, raised_step=old.raised_step, repeat=old.repeat)
                )
            else:
                kept.append(old._replace(active=False))
        for new in now.values():
            # A bad batch strikes at the same step after a resume, and that is news again.
            same = (old for old in kept if old._replace(repeat=0).episode == new.episode)
            kept.append(new._replace(repeat=max((old.repeat + 1 for old in same), default=0)))
        self._momentary = kept[-MAX_EPISODES:]
