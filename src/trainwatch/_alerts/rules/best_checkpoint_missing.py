"""The best step has no checkpoint on disk, though other steps have."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trainwatch._alerts.rule import Finding, Rule, RuleContext
from trainwatch._analysis import advisor
from trainwatch._model.checkpoint import Integrity
from trainwatch._model.run import Best, Run, Severity
from trainwatch._model.series import median

# A checkpoint within this share of the best is as good. So is one within the metric's scatter,
# which takes a few evaluations to know.
_AS_GOOD = 0.005
_LEAST_FOR_SCATTER, _MOST_FOR_SCATTER = 8, 64


def _is_within_noise(run: Run, best: Best, value: float) -> bool:
    values = run.series[best.metric].values[-_MOST_FOR_SCATTER:]
    values = values[np.isfinite(values)]
    scatter = median(np.abs(np.diff(values, 2))) if len(values) >= _LEAST_FOR_SCATTER else 0
    return bool(abs(value - best.value) <= max(_AS_GOOD * abs(best.value), scatter / 2))


def check(context: RuleContext) -> Iterator[Finding]:
    run, best = context.run, context.run.best
    if best is None:
        return
    saved = best.checkpoint
    if saved and saved.exists and saved.integrity is not Integrity.HOLLOW:
        return
    later = [c.step for c in run.usable_checkpoints if c.step > best.step]
    # Where only the latest weights are kept, the best never had a file to lose.
    if not later or all(checkpoint.label for checkpoint in run.checkpoints):
        return
    fate = "is no longer on disk" if advisor.was_saved(run, best) else "was never saved"
    message = f"The checkpoint with the {advisor.describe(best)} {fate}."
    if kept := advisor.best_on_disk(run, best):
        if _is_within_noise(run, best, advisor.value_at(run, best.metric, kept) or 0.0):
            return
        message += f" The best on disk is {advisor.name_of(kept)}."
    advice = "Save at each evaluation, and spare the best: in Trainer, load_best_model_at_end."
    # Only one that the trainer meant to keep is a loss to wake someone for.
    severity: Severity = "warning" if saved and not saved.exists else "info"
    yield Finding(severity, True, best.step, later[0], message, advice, best.metric, str(best.step))


RULE = Rule("best_checkpoint_missing", check, momentary=True)
