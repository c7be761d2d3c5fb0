"""Rewords the phrases in which a value stands apart from its name.

Each rewording keeps the length of the text, and leaves every number where it was:

    Accuracy of the network on the 10000 test images: 54
    |||||||||||||||||||||||||||||||||| test Accuracy: 54
"""

from __future__ import annotations

import re

from trainwatch._formats.console.grammar import words
from trainwatch._formats.console.grammar.layout import TAKEN, MetricConfidence
from trainwatch._formats.dialects import NUMBER

# Python 2 prints `print("loss", x)` as a tuple.
_TUPLE = re.compile(r"\(u?['\"].*\)\s*$")
_QUOTE_OR_COMMA = re.compile(r"u?['\"],?|,(?= )")
# An item of an `OrderedDict`, as in `('loss', 0.5)`.
_ITEM = re.compile(rf"\(u?['\"]([\w/@ -]{{1,60}})['\"],( {NUMBER})\)")
_NAMES_AMONG_COMMAS = re.compile(rf"(?:[A-Za-z_ ]+:?, ?{NUMBER}(?:, ?|\s*$)){{2,}}$")
_PADDLES_TENSOR = re.compile(r"Tensor\(shape=.{0,120}?stop_gradient=\w+,")
# The window of a mean, as in `Avg Reward (100): 4.7` or `Avg reward last 100 episodes: 4.7`.
_WINDOW = re.compile(
    r"(?i)(?<=[a-z])(?: ?\((?:(?:over )?(?:the )?last )?\d+(?:[ -]?[a-z]{1,10})?\)"
    r"| (?:(?:over|of|for|in) )?(?:the )?(?:last|past) \d+(?: [a-z]{1,10})?"
    r"| over (?:the )?epoch"
    r"| (?:over|of|on|across) \d+ (?:batches|samples|images|examples|episodes|games))(?= ?[:=])"
)
# A number between a loss and its value, as in `Validation loss 2000: 0.53`.
_ORDINAL = re.compile(r"(?i)(?<=loss )\d+(?=:? +-?\d+\.\d+(?![\d%/]| ?(?:m?s|it)\b))")
# How a value was worked out, as in `accuracy: 30/100=0.3`.
_WORKING = re.compile(r"(?<=[:=] )\d+ ?/ ?\d+ ?=(?= ?\d+\.\d)")
# Braces that a format string has left around a value, as in `loss: {0.53}`.
_BRACES = re.compile(rf"\{{({NUMBER}(?:/\d+)?)\}}")
# When the best was reached, as in `PSNR: 30.5 (best: 30.9 @epoch 12)`. It is no counter.
_WHEN_BEST = re.compile(
    r"(?i)(\d\.\d.{0,60}?\bbest(?: |[^|;]{0,40}?(?:@ ?| at | in )))((?:epoch|step|iter)[ :=]*\d+)"
)
# A count of right answers before their share, as in `Got 90 / 100 correct (90.0)`.
_CORRECT = re.compile(
    r"(?i)\d+ ?/ ?\d+ correct \((?=\d+\.\d)|\bcorrect[:\s]+\d+ ?/ ?\d+ ?[=(](?= ?\d+\.\d)"
)
# Lightning's bar pads every value that has no point, and so shows `nan.0` and `inf.0`.
_PADDING = re.compile(r"(?:(?<=nan)|(?<=inf))\.0+\b")
# The threshold of a score, as in `accuracy (IoU=0.7): 0.63`.
_THRESHOLD = re.compile(r"(?<=[a-z]) ?\([A-Za-z_]{1,12} ?[=<>]=? ?[\d.]+\)(?= ?[:=])")
# The space in `Top 5 accuracy`.
_TOP = re.compile(r"(?i)(?<=\btop) (?=\d\d? (?:acc|err))")
# A sweep's settings before each record, as in `Config: {'lr': 0.1}, Epoch 1/30, ...`.
_SETTINGS_BEFORE_RECORD = re.compile(
    r"(?i)\b\w+: ?\{['\"][^{}]*\}(?=[ ,|-]+(?:epoch|step|iter)\W+\d)"
)
_WORD = r"(?!(?:at|after|for|in|on|of|during|over|across|the) )[A-Za-z][\w@/-]{0,40}"
_NAME = rf"(?<![\w/.@-])(?P<name>(?:{_WORD} ){{0,2}}{_WORD})"
_SIGN = r"(?= ?(?:[:=]|is\b|was\b|-+>))"
# `Loss at step 100: 0.5`, whose counter has been blanked out.
_AROUND_A_COUNTER = re.compile(
    rf"{_NAME}(?: \([a-z ]{{1,30}}\))?"
    r"(?: (?:on|for|of)(?: the)? \w{3,10}(?: set| data)?)?"
    r"(?: (?:(?:at|after|for|in|on|of|during|over)(?: the)?(?: end of)?|@))?"
    rf":? ?[(\[]?\|{{3}}[| ,]{{0,60}}?[)\]]?{_SIGN}"
)
_OF_SOME_DATA = re.compile(
    rf"{_NAME}(?P<data> (?:of|on|for|in|over|across) [\w ,'-]{{16,80}}?){_SIGN}"
)
# This is far quicker to search for than either of them.
_MAY_BE_APART = re.compile(
    r"[\w@)]:? ?[(\[]?\|\|\|| (?:of|on|for|in|over|across) [\w ,'-]{16,80}(?:[:=]| is | was |->)"
)
_ONE_MODEL = re.compile(r"\b(?:network|model)\b")


def without_packing(text: str) -> str:
    """Blanks out what only surrounds the values, such as punctuation, a window or a division."""
    if _TUPLE.match(text):
        return _QUOTE_OR_COMMA.sub(_blank, text)
    if _NAMES_AMONG_COMMAS.match(text):
        return text.replace(",", " ")
    for packing in (
        _PADDLES_TENSOR,
        _WINDOW,
        _ORDINAL,
        _WORKING,
        _SETTINGS_BEFORE_RECORD,
        _PADDING,
        _THRESHOLD,
    ):
        text = packing.sub(_blank, text)
    text = _ITEM.sub(lambda found: f"{found[1]}:{found[2]},".rjust(len(found[0])), text)
    text = _TOP.sub("_", text)
    text = _CORRECT.sub(lambda found: "acc".ljust(len(found[0])), text)
    text = _WHEN_BEST.sub(lambda found: found[1] + " " * len(found[2]), text)
    return _BRACES.sub(r" \1 ", text) if "{" in text else text


def with_names_beside_values(text: str) -> str:
    """Moves each result's name up to its value, in a text whose counters have been blanked out."""
    if not _MAY_BE_APART.search(text):
        return text
    return _OF_SOME_DATA.sub(_moved, _AROUND_A_COUNTER.sub(_moved, text))


def _blank(found: re.Match[str]) -> str:
    return " " * len(found[0])


def _moved(found: re.Match[str]) -> str:
    name = found["name"]
    if words.confidence_of(name.rpartition(" ")[2]) < MetricConfidence.SCORE:
        return found[0]
    # What follows the name may say which split it is for. Anything else may be one class of many.
    if split := words.SPLIT_WORD.search(found[0], len(name)):
        name = name if words.SPLIT_WORD.search(name) else f"{split[0]} {name}"
    elif found.re is _OF_SOME_DATA and not _ONE_MODEL.search(found["data"]):
        return found[0]
    return f" {name}".rjust(len(found[0]), TAKEN) if len(name) < len(found[0]) else found[0]
