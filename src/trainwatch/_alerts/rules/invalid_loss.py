"""Rules for a loss that is computed wrongly: NaN, zero, unbounded below, or summed by mistake."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from functools import partial

import numpy as np

from trainwatch._alerts.curves import is_zero, last_place, latest_value, mean_until
from trainwatch._alerts.detectors import Detection, History, PeriodicDetector, Streak
from trainwatch._alerts.rule import (
    Finding,
    Rule,
    RuleContext,
    SeriesEpisode,
    Symptom,
    deduplicate_findings,
)
from trainwatch._model.alert import Severity
from trainwatch._model.metrics import Kind, direction
from trainwatch._model.series import Flags, Floats, Series
from trainwatch._text.formatting import number

# non_finite

_NAN_ADVICE = (
    "Resume from a checkpoint before this step, in bf16 or fp32 and at a lower learning rate."
)
_MAX_LOSS_COMPONENTS = 8


def _is_not_finite(values: Floats) -> Flags:
    return ~np.isfinite(values)


def _is_root_two(values: Floats) -> Flags:
    """DeepSpeed uses -1 for an invalid norm, and two of those combine to the square root of 2.

    The tolerance allows for a console that prints it as 1.414.
    """
    return np.abs(values - math.sqrt(2)) < 2.2e-4


_NAN_STREAK = partial(Streak, _is_not_finite, recovery=5)
_TWO_ZEROS = partial(Streak, is_zero, length=2, recovery=3)
_ROOT_TWO_NORM = Symptom(
    partial(Streak, _is_root_two, length=3, recovery=3),
    "critical",
    "{name} repeats 1.41421 from step {began}: DeepSpeed's sign of NaN.",
    _NAN_ADVICE,
)
_NAN_NORM_WITHOUT_LOSS = Symptom(
    partial(Streak, _is_not_finite, length=3, recovery=5),
    "critical",
    "{name} is {first} from step {began}, and the loss is no longer logged: a hidden NaN.",
    _NAN_ADVICE,
)
# fp16 skips a step now and then, and a few dozen in a row while its loss scale settles.
_LASTING_NAN_NORM = Symptom(
    partial(Streak, _is_not_finite, length=8, recovery=5, min_steps=50),
    "warning",
    "{name} stays not finite from step {began}, so no step is applied.",
    _NAN_ADVICE,
)
_SKIPPED_STEP = Symptom(
    partial(Streak, _is_not_finite, recovery=10),
    "info",
    "{name} is {first} at step {began}: a skipped step.",
    "A few are normal in fp16. If they keep coming, switch to bf16.",
)
_NAN_COMPONENT = Symptom(
    partial(Streak, _is_not_finite, length=3, recovery=2),
    "warning",
    "{name} is not finite from step {began}.",
    _NAN_ADVICE,
)
_NAN_EVAL_LOSS = Symptom(
    partial(Streak, _is_not_finite),
    "warning",
    "{name} is {first} at step {began}.",
    "Look for evaluation examples whose labels were all truncated away.",
)
_NAN_RESULT = Symptom(
    partial(Streak, _is_not_finite), "warning", "{name} is {first} at step {began}.", _NAN_ADVICE
)


def _check_non_finite(context: RuleContext) -> list[Finding]:
    """Finds NaN and infinity, including where the trainer logs them as something else."""
    run, norm = context.run, context.grad_norm
    components = [
        series
        for name, series in run.series.items()
        if run.kind_of(name) == Kind.TRAIN_LOSS and series is not context.loss
    ]
    findings = list(_nan_in_training_loss(context))
    findings += context.find(norm, _ROOT_TWO_NORM, _LASTING_NAN_NORM)
    findings += context.find(
        norm, _NAN_NORM_WITHOUT_LOSS, unless=lambda found: not _loss_vanished(context.loss, found)
    )
    for component in components[:_MAX_LOSS_COMPONENTS]:
        findings += context.find(component, _NAN_COMPONENT)
    findings += context.find(context.eval_loss, _NAN_EVAL_LOSS)
    for result in _results_for_lack_of_losses(context):
        findings += context.find(result, _NAN_RESULT)
    findings += context.find(norm, _SKIPPED_STEP)
    return deduplicate_findings(run, findings)


def _results_for_lack_of_losses(context: RuleContext) -> list[Series]:
    """Returns the curves that would be all to show a NaN, in a run with no loss or no eval loss.

    A score such as precision is left out, since it is often undefined for a while.
    """
    run = context.run
    names = run.metric_names if run.training_curve is None else []
    if not (names or context.eval_loss) and run.selection_metric:
        names = [run.selection_metric]
    errors = [run.series[name] for name in names if direction(name) == "min"]
    # A job that validates only now and then may write NaN in between.
    measured = [c for c in errors if len(c) > 2 and all(map(math.isfinite, c.values[:2]))]
    return measured[:_MAX_LOSS_COMPONENTS]


def _nan_in_training_loss(context: RuleContext) -> Iterator[Finding]:
    norm = context.grad_norm
    for found in context.episodes(context.loss, _NAN_STREAK):
        message = "{name} is {first} at step {began}."
        last_norm = norm.at(found.series.last.step) if norm else None
        if found.episode.active and last_norm and math.isfinite(last_norm):
            message += " The gradient norm is finite, so only a running mean may be spoilt."
        yield found.to_finding("critical", message, _NAN_ADVICE)
    for zeros in context.episodes(context.loss, _TWO_ZEROS):
        if evidence := _evidence_of_hidden_nan(context, zeros):
            message = "{name} reads 0 from step {began} and {evidence}: a hidden NaN."
            yield zeros.to_finding("critical", message, _NAN_ADVICE, evidence=evidence)


def _evidence_of_hidden_nan(context: RuleContext, zeros: SeriesEpisode) -> str | None:
    """Returns the reason, if there is one, to think that these zeros stand for NaN.

    Trainer logs a NaN loss as 0 by default.
    """
    norm = latest_value(context.grad_norm, zeros.raised.step)
    if norm is not None and not math.isfinite(norm):
        return f"{context.run.roles.grad_norm} is {number(norm)}"
    if norm is not None and _is_root_two(np.array(norm)):
        return f"{context.run.roles.grad_norm} is stuck at 1.41421"
    earlier = zeros.values_before(2)
    if earlier and max(earlier) > 10_000 * max(abs(zeros.series.first.value), 1):
        return f"it had just reached {number(max(earlier))}"
    return None


def _loss_vanished(loss: Series | None, norms: SeriesEpisode) -> bool:
    """Whether the last three sound norms each came with a loss, and the NaN ones do not.

    Megatron leaves a NaN loss out of its lines.
    """
    steps = norms.series.steps[: norms.episode.began][-3:].tolist()
    if loss is None or len(steps) < 3 or any(loss.at(step) is None for step in steps):
        return False
    return len(loss.between(norms.began.step, norms.raised.step)) == 0


NON_FINITE = Rule(
    "non_finite", _check_non_finite, title="Not finite", failure_name="NaN", finds_false_zeros=True
)


# zero_loss

_FOUR_ZEROS = partial(Streak, is_zero, length=4, recovery=3)
# Beyond this reward margin, DPO's loss really is all but zero.
_SATURATED_MARGIN = 3


def _check_zero_loss(context: RuleContext) -> Iterator[Finding]:
    """Finds a supervised loss of exactly zero that was not reached by learning."""
    run = context.run
    for zeros in context.episodes(context.supervised_loss, _FOUR_ZEROS):
        margin = latest_value(run.get(run.roles.margin), zeros.began.step) or 0
        if margin > _SATURATED_MARGIN or _evidence_of_hidden_nan(context, zeros):
            continue
        if zeros.episode.began == 0:
            if not _may_be_rounded_from_the_start(context, zeros):
                yield zeros.to_finding(
                    "warning",
                    "{name} is exactly 0 from its first record.",
                    "Every label may be masked: count unmasked labels in a batch, "
                    "raise max_length.",
                )
        elif _fell_abruptly(context, zeros):
            yield zeros.to_finding(
                "warning",
                "{name} fell from {last} to exactly 0 at step {began}.",
                "Trainer logs NaN as 0. Set logging_nan_inf_filter=False, and check the labels.",
                last=zeros.values_before(1)[0],
            )


def _may_be_rounded_from_the_start(context: RuleContext, zeros: SeriesEpisode) -> bool:
    """A gradient shows that the loss is not really 0. Without a norm, the log's format decides.

    A script may print a small loss with too few places, but Trainer prints enough.
    """
    norm = latest_value(context.grad_norm, zeros.raised.step)
    if norm is not None:
        return norm != 0
    return _is_printed_by_a_script(context)


def _is_printed_by_a_script(context: RuleContext) -> bool:
    return any(
        source.traits.is_console and not source.traits.counts_training
        for source in context.run.sources
    )


def _fell_abruptly(context: RuleContext, zeros: SeriesEpisode) -> bool:
    """Whether the 8 losses before the zeros were too large to have faded into rounding."""
    earlier = zeros.values_before(8)
    finest_place = min(map(last_place, filter(math.isfinite, earlier)), default=0.0)
    if finest_place <= 0.01 and min(earlier) < 10 * finest_place:
        return False
    # A script that prints three places, and seldom, may skip the last of the fall.
    if finest_place >= 0.001 and min(earlier) < 0.1 and _is_printed_by_a_script(context):
        return False
    faded = 0.01 * min(zeros.series.first.value, 1)
    return all(value > faded > 0 for value in earlier)


ZERO_LOSS = Rule("zero_loss", _check_zero_loss, failure_name="zero loss", finds_false_zeros=True)


# negative_loss

_FAR_BELOW_ZERO = -100


def _falls_without_a_floor(history: History) -> Detection | None:
    """A log-likelihood may be far below zero too, but it levels off. This falls ever faster."""
    first, now = float(history.values[0]), float(history.values[-1])
    if not now < _FAR_BELOW_ZERO * max(abs(first), 1):
        return None
    early, middle, late = (history.median(start, start + 0.25) for start in (0.25, 0.5, 0.75))
    if not middle - late > early - middle > 0:
        return None
    return Detection(history.below_since(0), {"opening": first, "now": now})


_UNBOUNDED_LOSS = Symptom(
    partial(
        PeriodicDetector,
        _falls_without_a_floor,
        first_check=5,
        can_end_on=lambda losses: losses < _FAR_BELOW_ZERO,
    ),
    "warning",
    "{name} has gone from {opening} to {now}, and falls ever faster.",
    "Check its sign, and that the targets suit it: cross-entropy needs them between 0 and 1.",
)


def _check_negative_loss(context: RuleContext) -> Iterator[Finding]:
    return context.find(context.supervised_loss, _UNBOUNDED_LOSS)


NEGATIVE_LOSS = Rule("negative_loss", _check_negative_loss, title="Loss runs negative")


# accumulation

_EVALUATIONS_COMPARED = 4
# Dropout and augmentation also keep the training loss above the eval loss, but by less than this.
_SUSPICIOUS_RATIO = 3.2
_USUAL_ACCUMULATIONS = (4, 8, 16, 32, 64, 128)


def _check_accumulation(context: RuleContext) -> Iterator[Finding]:
    """Finds a training loss that is the sum of the accumulated batches, and not their mean."""
    loss, eval_loss = context.supervised_loss, context.eval_loss
    setting = context.run.plan.accumulation
    if not loss or not eval_loss or len(eval_loss) < _EVALUATIONS_COMPARED or setting == 1:
        return
    points = [eval_loss.point(index) for index in range(_EVALUATIONS_COMPARED)]
    ratios = [mean_until(loss, step, 4) / value for step, value in points if value > 0]
    # One evaluation may come before the first training loss, and so have no ratio.
    ratios = list(filter(math.isfinite, ratios))
    if len(ratios) < _EVALUATIONS_COMPARED - 1:
        return
    ratio = statistics.median(ratios)
    is_steady = max(ratios) - min(ratios) < 0.25 * ratio
    is_large = ratio > _SUSPICIOUS_RATIO
    if not is_steady or not (setting or is_large):
        return
    candidates = (setting,) if setting else _USUAL_ACCUMULATIONS
    multiple = next((count for count in candidates if abs(ratio / count - 1) < 0.2), None)
    if multiple is None:
        return
    cause = "the steps of accumulation" if setting else "as if summed over accumulated batches"
    severity: Severity = "warning" if setting and is_large else "info"
    yield Finding(
        severity=severity,
        active=True,
        step=points[0].step,
        raised_step=points[-1].step,
        message=f"{loss.name} is steadily about {multiple} times {eval_loss.name}, {cause}.",
        advice="Compare with no accumulation. If the loss is summed, the gradients are as well.",
        metric=loss.name,
    )


ACCUMULATION = Rule("accumulation", _check_accumulation, title="Loss times accumulation")
