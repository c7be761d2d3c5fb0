"""The fp16 loss scale is at its floor, so steps are skipped."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from trainwatch._alerts.detector import Streak
from trainwatch._alerts.rule import Finding, Rule, RuleContext, Sighting, Sign
from trainwatch._model.series import Flags, Floats, Series

_FLOOR, _RECORDS, _CALM = 1.0, 3, 2
# With no count of skips: it has come down from a real scale, and stays there for so many records.
# In bf16 the scale is 1 all along, and fairseq's may sink below that and train on.
_REAL_SCALE, _RECORDS_UNCOUNTED = 1024, 10
_NEARLY_ALL = 0.8
# Halving from 2**32, twice at each scale, takes no more records than this.
_LONGEST_WAIT = 80
_ADVICE = (
    "Every step overflows in fp16. Resume from before it in bf16, or at a lower learning rate."
)


def _at_floor(scales: Floats) -> Flags:
    return scales <= _FLOOR


def _skips(values: Floats) -> Flags:
    return values > 0


def _by_count(context: RuleContext, scale: Series, skips: Series) -> Iterator[Finding]:
    message = "Nearly every step is skipped from step {began}, and {scale} is down to {low}."
    for seen in context.sightings(skips, Streak, _skips, _RECORDS, _CALM):
        steps, counts = skips.steps, skips.values
        # The skipping begins while the scale is still on its way down.
        ends = range(
            seen.episode.raised,
            min(seen.episode.ended or len(skips), seen.episode.raised + _LONGEST_WAIT),
        )
        for end in ends:
            first = end - _RECORDS + 1
            low = scale.between(int(steps[first]), int(steps[end]))
            skipped = sum(counts[first + 1 : end + 1].tolist())
            if (
                len(low)
                and low.max() <= _FLOOR
                and skipped >= _NEARLY_ALL * (steps[end] - steps[first])
            ):
                raised = seen._replace(episode=replace(seen.episode, raised=end))
                yield raised.told("warning", message, _ADVICE, scale=scale.name, low=float(low[-1]))
                break


_FALLEN = Sign(
    partial(Streak, _at_floor, _RECORDS_UNCOUNTED, _CALM),
    "warning",
    "{name} has been down at {value} since step {began}, so steps keep overflowing.",
    _ADVICE,
)


def _was_never_high(seen: Sighting) -> bool:
    return not seen.series.values[: seen.episode.began].max(initial=0) >= _REAL_SCALE


def check(context: RuleContext) -> Iterator[Finding]:
    run = context.run
    scale, skips = run.get(run.roles.loss_scale), run.get(run.roles.skipped_steps)
    if scale and skips:
        return _by_count(context, scale, skips)
    return context.watch(scale, _FALLEN, unless=_was_never_high)


RULE = Rule("loss_scale", check, title="Loss scale at its floor")
