"""NaN and infinity, also where the trainer disguises them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from trainwatch._alerts.detector import Streak
from trainwatch._alerts.echoes import without_echoes
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sighting, Sign, value_near
from trainwatch._model.metrics import Kind
from trainwatch._model.series import Flags, Floats, Series
from trainwatch._text.formatting import number

_ADVICE = "Resume from a checkpoint before this step, in bf16 or fp32 and at a lower learning rate."
# A loss of so many times its first value overflows next.
_BLOWN_UP = 1e4
# As a console rounds it.
_NEAR_ROOT_TWO = 2.2e-4
# So many records in a row are no chance; and so many sound ones are a recovery.
_REPEATED, _RECOVERED = 3, 5
# fp16 skips steps now and then, and a few dozen while its scale settles.
_LASTING_RECORDS, _LASTING_STEPS, _BETWEEN_SKIPS = 8, 50, 10
_MOST_PARTS = 8


def _not_finite(values: Floats) -> Flags:
    return ~np.isfinite(values)


def _is_root_two(values: Floats) -> Flags:
    """DeepSpeed puts -1 for an invalid norm, and two of those combine to this."""
    return np.abs(values - math.sqrt(2)) < _NEAR_ROOT_TWO


_BROKEN_LOSS = partial(Streak, _not_finite, calm=_RECOVERED)
_ZEROS = partial(Streak, lambda x: x == 0, 2, calm=_REPEATED)
_ROOT_TWO = Sign(
    partial(Streak, _is_root_two, _REPEATED, calm=_REPEATED),
    "critical",
    "{name} repeats 1.41421 from step {began}: DeepSpeed's sign of NaN.",
    _ADVICE,
)
_LOST_LOSS = Sign(
    partial(Streak, _not_finite, _REPEATED, _RECOVERED),
    "critical",
    "{name} is {first} from step {began}, and the loss is no longer logged: a hidden NaN.",
    _ADVICE,
)
_LASTING_NORM = Sign(
    partial(Streak, _not_finite, _LASTING_RECORDS, _RECOVERED, _LASTING_STEPS),
    "warning",
    "{name} stays not finite from step {began}, so no step is applied.",
    _ADVICE,
)
_SKIPPED_STEP = Sign(
    partial(Streak, _not_finite, calm=_BETWEEN_SKIPS),
    "info",
    "{name} is {first} at step {began}: a skipped step.",
    "A few are normal in fp16. If they keep coming, switch to bf16.",
)
_BROKEN_PART = Sign(
    partial(Streak, _not_finite, _REPEATED, calm=2),
    "warning",
    "{name} is not finite from step {began}.",
    _ADVICE,
)
_BROKEN_EVALUATION = Sign(
    partial(Streak, _not_finite),
    "warning",
    "{name} is {first} at step {began}.",
    "Look for evaluation examples whose labels were all truncated away.",
)


def hides_nan(context: RuleContext, zeros: Sighting) -> str | None:
    """Why a stretch of zero losses is taken for NaN, if it is."""
    norm = value_near(context.norm, zeros.raised.step)
    if norm is not None and not math.isfinite(norm):
        return f"{context.run.roles.grad_norm} is {number(norm)}"
    if norm is not None and _is_root_two(np.array(norm)):
        return f"{context.run.roles.grad_norm} is stuck at 1.41421"
    earlier = zeros.before(2)
    if earlier and max(earlier) > _BLOWN_UP * max(abs(zeros.series.first.value), 1):
        return f"it had just reached {number(max(earlier))}"
    return None


def _of_loss(context: RuleContext) -> Iterator[Finding]:
    norm = context.norm
    for seen in context.sightings(context.loss, _BROKEN_LOSS):
        message = "{name} is {first} at step {began}."
        last_norm = norm.at(seen.series.last.step) if norm else None
        if seen.episode.active and last_norm and math.isfinite(last_norm):
            message += " The gradient norm is finite, so only a running mean may be spoilt."
        yield seen.told("critical", message, _ADVICE)
    for seen in context.sightings(context.loss, _ZEROS):
        if evidence := hides_nan(context, seen):
            message = "{name} reads 0 from step {began} and {evidence}: a hidden NaN."
            yield seen.told("critical", message, _ADVICE, evidence=evidence)


def _keeps_its_loss(loss: Series | None, norms: Sighting) -> bool:
    """Megatron leaves out a loss that is NaN, from lines that have always had one."""
    steps = norms.series.steps[: norms.episode.began][-_REPEATED:].tolist()
    if loss is None or len(steps) < _REPEATED or any(loss.at(step) is None for step in steps):
        return True
    return len(loss.between(norms.began.step, norms.raised.step)) > 0


def check(context: RuleContext) -> list[Finding]:
    run, norm = context.run, context.norm
    losses = (s for s in run.series.values() if run.kind_of(s.name) == Kind.TRAIN_LOSS)
    parts = islice((series for series in losses if series is not context.loss), _MOST_PARTS)
    return without_echoes(
        context.run,
        [
            *_of_loss(context),
            *context.watch(norm, _ROOT_TWO, _LASTING_NORM),
            *context.watch(norm, _LOST_LOSS, unless=partial(_keeps_its_loss, context.loss)),
            *(found for part in parts for found in context.watch(part, _BROKEN_PART)),
            *context.watch(context.eval_loss, _BROKEN_EVALUATION),
            *context.watch(norm, _SKIPPED_STEP),
        ],
    )


RULE = Rule("non_finite", check, title="Not finite", failure="NaN", finds_false_zeros=True)
