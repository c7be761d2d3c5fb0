"""What a job says of its length, its pace and its end."""

from __future__ import annotations

import re
from collections.abc import Sequence

from trainwatch._formats.console.grammar.layout import WHOLE, Field, Form, TimesAt, ValueAt

_SETTING = rf"[\"']?(?: *[:=|] *| \.+ | )(?P<count>{WHOLE})(?![\d./]\d|\d)"
_STEPS = r"(?:steps|iters?|iterations|updates?|timesteps)"
_TOTALS = (
    (
        "steps",
        r"(?<![\w.])(?:(?:max|total|num|train)(?:[_ -](?:train|training|optimization))?"
        rf"[_ -]{_STEPS}|training\.*, iters){_SETTING}",
    ),
    (
        "epochs",
        rf"(?<![\w.])(?:(?:(?:max|total|num|n)[_ -](?:train_)?)?epochs|max_epoch){_SETTING}",
    ),
    ("epochs", rf"train(?:ing)? for (?P<count>{WHOLE}) epochs"),
    ("steps", rf"train(?:ing)? for (?P<count>{WHOLE}) {_STEPS}"),
)
_TOTAL_PATTERNS = [(unit, re.compile(pattern, re.IGNORECASE)) for unit, pattern in _TOTALS]
_OF_SOMETHING_ELSE = re.compile(r"(?i)(warm.?up|decay|eval|val|number of|freeze|save)\W*$")
_FINISH = re.compile(
    r"(?i)(?<!epoch )\btraining (is |has )?(complete|finished|done)(?!.*epoch)"
    r"|\b(finished|done) training(?!.*epoch)|\d epochs completed|\W training time \d+:"
    r"|Trainer\.fit` stopped"
)
_EARLY_STOP = re.compile(
    r"(?i)early.?stop(ping|ped)( (triggered|at|after|activated)\b|[.!]*\s*$)"
    r"|stopping (training )?early"
)
_RECAP = re.compile(r"(?i)best (iteration|epoch|step|round)( is| was)?:\s*$")
_DURATION = r"(?:\d+ days?, )?\d+:\d\d(?::\d\d)?|(?:[\d.]+ ?(?:d|h|m|s|min|sec)\b ?){1,3}"
_REMAINING = re.compile(rf"(?i)\b(?:eta|remaining(?: time)?|time left)[:= ] *({_DURATION})")
_ELAPSED = re.compile(rf"(?i)\b(?:elapsed(?:[ _]time)?|total[ _]time)[:= ] *({_DURATION})")
_STEP_TIME = re.compile(
    r"(?i)(iter|step|batch)_?(time|cost)|dt|step_avg|timing(_s)?/step|.*time_per_(iteration|step)"
    r"|(ms|s|sec)/(batch|step|it|iter)"
)
_STEP_RATE = re.compile(r"(?i)(it|iter|steps?)(/|_per_)s(ec|econd)?|ups|global_step/sec")


def find_totals(text: str) -> tuple[tuple[str, Field], ...]:
    return tuple(
        (unit, Field(*found.span("count")))
        for unit, pattern in _TOTAL_PATTERNS
        for found in pattern.finditer(text)
        if not _OF_SOMETHING_ELSE.search(text, max(found.start() - 12, 0), found.start())
    )


def find_ending(text: str) -> Form | None:
    if _RECAP.search(text):
        return Form.RECAP
    return Form.EARLY_STOP if _EARLY_STOP.search(text) else _FINISH.search(text) and Form.FINISH


def find_times(text: str, values: Sequence[ValueAt], time_of_day: Field | None) -> TimesAt:
    remaining, elapsed = (pattern.search(text) for pattern in (_REMAINING, _ELAPSED))
    beside_data = any(value.name.lower() in ("data", "data_time") for value in values)
    seconds = (
        (value.mean or value.at)._replace(scale=1e-3 if _in_milliseconds(value) else 1.0)
        for value in values
        if _STEP_TIME.fullmatch(value.name)
        # A bare time may be that of a step, of all since the last line, or of all so far.
        or (value.name.lower() == "time" and (value.unit == "ms" or beside_data))
    )
    return TimesAt(
        time_of_day,
        next(seconds, None),
        next((value.at for value in values if _STEP_RATE.fullmatch(value.name)), None),
        Field(*elapsed.span(1)) if elapsed else None,
        Field(*remaining.span(1)) if remaining else None,
    )


def _in_milliseconds(value: ValueAt) -> bool:
    return value.unit == "ms" or value.name.startswith("ms/")
