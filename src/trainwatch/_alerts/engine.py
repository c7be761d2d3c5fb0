"""Applies the rules to one run as it grows."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from trainwatch._alerts.detector import MAX_EPISODES
from trainwatch._alerts.rule import Memory, Rule, RuleContext
from trainwatch._alerts.rules import RULES, threshold
from trainwatch._alerts.rules.threshold import Threshold
from trainwatch._model.run import Alert, Gpu, Run

RULE_NAMES = (*(rule.name for rule in RULES), threshold.NAME)


class Engine:
    def __init__(self, thresholds: Sequence[Threshold] = (), muted: Collection[str] = ()) -> None:
        rules = [*RULES, *(Rule(threshold.NAME, limit.check) for limit in thresholds)]
        self._rules = [rule for rule in rules if rule.name not in muted]
        self._memory = Memory()
        self._momentary: list[Alert] = []

    def alerts(
        self, run: Run, gpus: tuple[Gpu, ...] = (), claimed_bytes: int = 0
    ) -> tuple[Alert, ...]:
        context = RuleContext(run, gpus, claimed_bytes, self._memory)
        lasting: dict[object, Alert] = {}
        present: list[Alert] = []
        for rule in self._rules:
            for found in rule.check(context):
                alert = found.alert(rule.name)
                if rule.momentary:
                    present.append(alert)
                else:
                    lasting[alert.episode] = alert
        self._remember(present)
        return tuple(sorted([*lasting.values(), *self._momentary], key=lambda a: a.raised_step))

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
