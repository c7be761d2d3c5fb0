"""Finds the line of a refused file that came closest to being a record, and a pattern for it.

Given a file of lines such as `#120 >> 0.5312`, this offers

    --pattern '\\#(?P<step>\\d+).*?\\s+>>\\s+(?P<loss>[-+.\\deE]+|nan|inf)'
"""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from itertools import pairwise

from trainwatch._formats.console.grammar.metadata import split_prefix
from trainwatch._formats.console.grammar.shapes import without_escapes
from trainwatch._hook.masking import mask_text
from trainwatch._model import metrics
from trainwatch._model.inference import ClosestLine

_NUMBER = re.compile(r"(?<![\d.])-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?(?![\d.]*\d)")
_WORD_BEFORE = re.compile(r"([^\W\d]\w{0,30})?\W{0,4}$")
_MOST_LINES, _LONGEST_LINE, _SHOWN, _MOST_METRICS = 2000, 500, 120, 4
_VALUE = r"[-+.\deE]+|nan|inf"


def closest_line(data: bytes) -> ClosestLine | None:
    """Returns the last of the most numerous lines that are alike, and in which a fraction moves."""
    if b"\0" in data[:1024]:
        return None
    alike = defaultdict[tuple[str, ...], list[str]](list)
    for line in without_escapes(data).decode(errors="replace").splitlines()[-_MOST_LINES:]:
        if len(line) <= _LONGEST_LINE:
            message = split_prefix(line).message
            alike[tuple(" ".join(part.split()) for part in _NUMBER.split(message))].append(line)
    for lines in sorted(alike.values(), key=len, reverse=True):
        # A pattern escapes its text, after which a secret in it would no longer look like one.
        masked = [mask_text(line) for line in lines[-4:]]
        if pattern := _pattern_for(masked):
            return ClosestLine(
                masked[-1].strip()[:_SHOWN], f"--pattern {shlex.quote(pattern)}", len(lines)
            )
    return None


def _pattern_for(lines: list[str]) -> str | None:
    """Returns a pattern that takes a rising whole number as the step, and fractions as metrics."""
    found = [list(_NUMBER.finditer(split_prefix(line).message)) for line in lines]
    if len(set(map(len, found))) != 1:
        return None
    groups: dict[str, str] = {}
    end = 0
    for column in zip(*found, strict=True):
        texts, last = [number[0] for number in column], column[-1]
        before = _WORD_BEFORE.search(lines[-1], end, last.start())
        assert before is not None
        lead, end = _literal(before[0]), last.end()
        if all(map(str.isdecimal, texts)):
            rises = len(texts) > 1 and all(int(a) < int(b) for a, b in pairwise(texts))
            if rises and "step" not in groups:
                groups["step"] = rf"{lead}(?P<step>\d+)"
        elif len(set(texts)) > 1 and len(groups) <= _MOST_METRICS:
            name = _name_for(before[1], groups)
            groups[name] = f"{lead}(?P<{name}>{_VALUE})"
    return ".*?".join(groups.values()) if groups.keys() - {"step"} else None


def _literal(text: str) -> str:
    """Returns a pattern for the text before a number. Padding varies with the number's width."""
    return r"\s+".join(map(re.escape, re.split(r"\s+", text)))


def _name_for(word: str | None, taken: dict[str, str]) -> str:
    """Returns the word before a number. The first is called `loss` if its word means nothing."""
    is_known = word is not None and word.isascii() and metrics.is_training_metric(word)
    if not is_known and not taken.keys() - {"step"}:
        return "loss"
    if word and word.isascii() and word not in (*taken, "step", "steps", "epoch", "epochs"):
        return word
    return f"value_{len(taken)}"
