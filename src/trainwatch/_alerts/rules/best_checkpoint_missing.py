"""The best step has no checkpoint on disk, though other steps have."""

from __future__ import annotations

from collections.abc import Iterator

from trainwatch._alerts.rule import Finding, Rule, RuleContext
from trainwatch._analysis import advisor
from trainwatch._model.run import Severity


def check(context: RuleContext) -> Iterator[Finding]:
    run, best = context.run, context.run.best
    if best is None or (best.checkpoint and best.checkpoint.exists):
        return
    later = [c.step for c in run.checkpoints if c.exists and not c.stale and c.step > best.step]
    if not later:
        return
    fate = "is no longer on disk" if advisor.was_saved(run, best) else "was never saved"
    message = f"The checkpoint with the {advisor.describe(best)} {fate}."
    if kept := advisor.best_on_disk(run, best):
        message += f" The best on disk is {advisor.name_of(kept)}."
    advice = "Set load_best_model_at_end, which spares the best, and save at each evaluation."
    # Only one that the trainer meant to keep is a loss to wake someone for.
    severity: Severity = "warning" if best.checkpoint else "info"
    yield Finding(severity, True, best.step, later[0], message, advice, best.metric, str(best.step))


RULE = Rule("best_checkpoint_missing", check, momentary=True, of_checkpoints=True)
