"""Finds a number that looks like a result, but to which the grammar has given no name."""

from __future__ import annotations

import re

from trainwatch._formats.console.grammar import words
from trainwatch._formats.console.grammar.layout import Field, Form, Layout, MetricConfidence
from trainwatch._formats.console.grammar.lists import named_lists

_FRACTION = r"-?\d+\.\d{2,}(?:e[-+]?\d+)?"
_AFTER_A_RESULT = re.compile(
    r"(?i)(?<![a-z/\\.-])"
    r"(?:loss|acc|accuracy|reward|error(?! ?:)|r?mse|mae|m?iou|dice|auc|psnr|ssim|ppl|perplexity"
    r"|bleu|[wc]er)(?![a-z/\\.-])"
    rf"(?P<gap>[^\d|,;]{{1,60}}?)(?P<number>{_FRACTION})"
    # A time, a file's name or a list is no result.
    r"(?![\d.]| ?(?:m?s|secs?|seconds|min\w*)\b|[ ,]+-?\d)"
)
_ANY_FRACTION = re.compile(r"-?\d+\.\d+(?:e[-+]?\d+)?")
_DIGITS_OF_EPOCHS = 3
_AFTER_A_SLASH = re.compile(rf" ?/ ?({_FRACTION})")


def find_unread(message: str, layout: Layout) -> Field | None:
    """Returns where a line has a fraction after a word such as `loss` that is in no value."""
    if layout.form not in (Form.TEXT, Form.HEADING, Form.VALUES) or layout.remark:
        return None
    # An evaluation's number under a name that seems to be a setting's is kept nowhere.
    kept = (v for v in layout.values if v.confidence or v.unit or not v.split.evaluates)
    read = [at for value in kept for at in (value.at, value.mean) if at]
    for found in _AFTER_A_RESULT.finditer(message):
        start, end = found.span("number")
        is_read = any(at.start < end and start < at.end for at in read)
        is_setting = words.names_a_setting(found["gap"]) and not _is_of_a_split(message, found)
        is_aside = words.REMARK.search(message, 0, start) or is_setting
        if not (is_read or is_aside):
            return Field(start, end)
    for name, found in named_lists(message):
        # At most the first number was read, and it may be of just one class or batch.
        confidence = words.confidence_of(name.replace(" ", "_"))
        is_read = any(found.start() < at.start < found.end() for at in read)
        is_result = confidence >= (MetricConfidence.SCORE if is_read else MetricConfidence.LOSS)
        if is_result and (last := _ANY_FRACTION.search(message, *found.span("last"))):
            return Field(*last.span())
    # Beside a step, a second loss is mostly a running mean. For an epoch it may be validation,
    # and a lone count with no name and a small total may be one of epochs.
    total = layout.step.total if layout.step and not layout.step.word else None
    is_small = total is not None and total.end - total.start <= _DIGITS_OF_EPOCHS
    may_be_epoch = not layout.step if layout.epoch else is_small
    for at in layout.losses if may_be_epoch else ():
        if second := _AFTER_A_SLASH.match(message, at.end):
            is_read = any(other.start == second.start(1) for other in read)
            return None if is_read else Field(*second.span(1))
    return None


def _is_of_a_split(message: str, found: re.Match[str]) -> bool:
    """Whether a word such as `validation` stands just before a result, which is then no setting."""
    before = message[: found.start()].split()[-1:]
    return words.last_split("".join(before)).evaluates and "time" not in found["gap"].lower()
