"""Leaves out the 0 or the -1 that a script logs in place of a result between evaluations.

A loop that evaluates only now and then may log `val_loss 0.0` or `val_wer -1` at its other steps.
Taken as a result, the first of those would be the run's best.
"""

from __future__ import annotations

from trainwatch._model import metrics, roles
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.series import Series
from trainwatch._text.formatting import plural

# A loss that has come this low may really reach 0, at least as it is printed.
_NEAR_ZERO = 0.05


def without_placeholders(series: dict[str, Series]) -> tuple[dict[str, Series], list[Inference]]:
    """Returns the curves without such values, and the guesses that were made."""
    eval_loss = roles.roles_of(series).eval_loss
    kept, guesses = dict(series), []
    for name, curve in series.items():
        if name == eval_loss and _stands_in(0, curve, least_real=_NEAR_ZERO):
            placeholder = 0
        elif _cannot_be_negative(name) and _stands_in(-1, curve, least_real=0):
            placeholder = -1
        else:
            continue
        is_measured = curve.values != placeholder
        kept[name] = Series(name, curve.steps[is_measured], curve.values[is_measured])
        steps = plural(len(curve) - len(kept[name]), "step")
        guesses.append(
            Inference(
                Topic.ROLE,
                f"{name} is taken as not measured at {steps}",
                f"it is exactly {placeholder} there, and far from that at later steps",
                Certainty.GUESSED,
                hint="log it only when it is measured",
            )
        )
    return kept, guesses


def _cannot_be_negative(name: str) -> bool:
    """Whether it is an evaluation, and no reward or bare score. An agent may well earn -1."""
    if not metrics.is_score(name) or metrics.certain_direction(name) is None:
        return False
    return {"reward", "rewards", "return", "rew"}.isdisjoint(metrics.words_of(name))


def _stands_in(placeholder: float, curve: Series, least_real: float) -> bool:
    """Whether a curve comes back from a value, and is never near it. One that stays is a fault."""
    lowest = curve.extremes.lowest
    if lowest is None or lowest.value != placeholder:
        return False
    is_it = curve.values == placeholder
    comes_back = not is_it[is_it.argmax() :].all()
    return comes_back and not (curve.values[~is_it] < least_real).any()
