"""Memory use grows and grows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from trainwatch._alerts.echoes import without_echoes
from trainwatch._alerts.review import History, Review, Suspicion
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sign
from trainwatch._model.run import Severity

_FIRST_LOOK, _STRETCHES = 30, 6
# A peak that is found by chance rises in a few leaps, and ever less. A leak adds at least this
# share of its mean rise in every stretch.
_STEADY = 0.4
# Shares of the opening level.
_NOTICEABLE, _LARGE = 0.1, 0.5


def _has_crept_by(share: float, history: History) -> Suspicion | None:
    parts = range(_STRETCHES)
    levels = [history.level(part / _STRETCHES, (part + 1) / _STRETCHES) for part in parts]
    gains = [later - earlier for earlier, later in pairwise(levels)]
    grown = levels[-1] - levels[0]
    if not (grown > share * levels[0] > 0 and min(gains) > _STEADY * grown / len(gains)):
        return None
    return Suspicion(0, {"opening": levels[0], "now": levels[-1]})


def _sign(share: float, severity: Severity) -> Sign:
    return Sign(
        partial(Review, partial(_has_crept_by, share), _FIRST_LOOK),
        severity,
        "{name} grew steadily from {opening} to {now}, as in a memory leak.",
        "It will run out in the end. Look for tensors that are kept with their graph, as in a sum.",
    )


_SIGNS = _sign(_NOTICEABLE, "info"), _sign(_LARGE, "warning")


def check(context: RuleContext) -> Iterator[Finding]:
    run = context.run
    # A policy needs more as its completions grow.
    of_device = _SIGNS[:1] if context.is_reinforcement else _SIGNS
    for name, signs in ((run.roles.memory, of_device), (run.roles.host_memory, _SIGNS)):
        for found in without_echoes(context.run, context.watch(run.get(name), *signs)):
            yield found._replace(active=found.active and run.status != "finished")


RULE = Rule("memory_creep", check)
