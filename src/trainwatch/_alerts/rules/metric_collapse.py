"""A task metric has fallen to almost nothing, while the loss shows no trouble."""

from __future__ import annotations

from itertools import islice

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.detector import Detector, Episode, Findings, Running, Window
from trainwatch._alerts.echoes import without_echoes
from trainwatch._alerts.eval_rises import training_rose
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sighting, Sign
from trainwatch._analysis.best import known_direction
from trainwatch._model import metrics

# So many evaluations in a row make a level, high and low. A small set gives lucky ones.
_HIGH_FOR, _LOW_FOR = 4, 3
# It has kept less than this share of a level that was worth the name.
_COLLAPSED, _LEAST_LEVEL = 0.25, 0.1
_MOST_METRICS = 4


class _MetricCollapse(Detector):
    lookback = _HIGH_FOR

    def __init__(self) -> None:
        super().__init__()
        self._best = Running(np.fmax)

    def examine(self, window: Window) -> Findings:
        x = window.values
        lags = rolling.latest(x, _HIGH_FOR)
        best = self._best.before_each(window, rolling.finite(lags.min(axis=0)))
        low = lags[:_LOW_FOR].max(axis=0)
        begins = (best >= _LEAST_LEVEL) & (low < _COLLAPSED * best)

        def episode_at(at: int) -> Episode:
            raised = window.offset + at
            return Episode(raised - _LOW_FOR + 1, raised, facts={"best": best[at]})

        return Findings(begins, episode_at, lambda e, part: x[part] > e.facts["best"] / 2)


_COLLAPSE = Sign(
    _MetricCollapse,
    "warning",
    "{name} fell from {best} to {value} from step {began}, though the loss did not rise.",
    "Look at predictions, and at the evaluated weights: an average of them may hold a NaN.",
)


def check(context: RuleContext) -> list[Finding]:
    run, loss = context.run, context.supervised_loss
    # Fitness is a sum of others, whose names are the ones in the log.
    names = (
        n for n in run.metric_names if not metrics.is_precision_or_recall(n) and "fitness" not in n
    )
    scores = (
        n
        for n in names
        if run.is_score(n) and known_direction(run, n) == "max" and n != run.roles.eval_reward
    )

    def loss_explains(seen: Sighting) -> bool:
        return training_rose(loss, int(seen.series.steps[seen.episode.began - 1]), seen.raised.step)

    return without_echoes(
        context.run,
        (
            found
            for name in islice(scores, _MOST_METRICS)
            for found in context.watch(run.series[name], _COLLAPSE, unless=loss_explains)
        ),
    )


RULE = Rule("metric_collapse", check, failure="collapse", within_one_fold=True)
