"""Finds the line of a refused file that came closest to being a record, and a flag that reads it.

For lines such as `#120 >> 0.5312` that is a `--pattern`, which takes the rising whole number as the
step and the fraction as the loss. For rows beneath a header such as `seen,J`, it is
`--role step=seen --role loss=J`.
"""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from trainwatch._formats.console.grammar.metadata import split_prefix
from trainwatch._formats.console.grammar.shapes import without_escapes
from trainwatch._hook.masking import MASK, mask_text
from trainwatch._model import metrics
from trainwatch._model.inference import ClosestLine

_NUMBER = re.compile(
    r"(?<!\S)\d{1,3}(?:,\d{3})+(?!\S)|(?<![\d.])-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?(?![\d.]*\d)"
)
_WORD_BEFORE = re.compile(r"([^\W\d]\w{0,30})?\W{0,4}$")
_MOST_LINES, _LONGEST_LINE, _SHOWN, _MOST_METRICS = 2000, 500, 120, 4
_COUNTERS = ("step", "steps", "epoch", "epochs")
# A pattern reads NaN and infinity wherever it reads a number, so these need not spell them.
_VALUE, _ANY_NUMBER = r"-?[\d.]*\d(?:[eE][-+]?\d+)?", r"[-+.\deE]+"


class _Group(NamedTuple):
    """A number to capture: its group's name and pattern, and where it is in the last line."""

    name: str
    pattern: str
    start: int
    end: int


def closest_line(data: bytes) -> ClosestLine | None:
    """Returns the last of the most numerous lines that are alike, and in which a fraction moves."""
    if b"\0" in data[:1024]:
        return None
    every = without_escapes(data).decode(errors="replace").splitlines()
    alike = defaultdict[tuple[str, ...], list[str]](list)
    for line in every[-_MOST_LINES:]:
        if len(line) <= _LONGEST_LINE:
            message = split_prefix(line).message
            alike[tuple(" ".join(part.split()) for part in _NUMBER.split(message))].append(line)
    for lines in sorted(alike.values(), key=len, reverse=True):
        # A pattern escapes its text, after which a secret in it would no longer look like one.
        masked = [mask_text(line) for line in lines[-4:]]
        if groups := _groups_in(masked):
            line = masked[-1]
            if hint := _roles_for(line, groups, every[0]) or _pattern_for(line, groups):
                return ClosestLine(line.strip()[:_SHOWN], hint, len(lines))
    return None


def _groups_in(lines: list[str]) -> list[_Group]:
    """Takes a rising whole number as the step, and the fractions that move as metrics."""
    found = [list(_NUMBER.finditer(split_prefix(line).message)) for line in lines]
    if len(set(map(len, found))) != 1:
        return []
    groups: dict[str, _Group] = {}
    for column in zip(*found, strict=True):
        texts, last = [number[0].replace(",", "") for number in column], column[-1]
        if len(set(texts)) == 1:
            continue
        if not all(map(str.isdecimal, texts)):
            if len(groups) <= _MOST_METRICS:
                name = _name_for(_text_before(lines[-1], last.start())[1], groups)
                groups[name] = _Group(name, _VALUE, *last.span())
        elif "step" not in groups and all(int(a) < int(b) for a, b in pairwise(texts)):
            groups["step"] = _Group("step", r"[\d,]+" if "," in last[0] else r"\d+", *last.span())
    return list(groups.values()) if groups.keys() - {"step"} else []


def _text_before(line: str, end: int) -> re.Match[str]:
    found = _WORD_BEFORE.search(line, 0, end)
    assert found is not None
    return found


def _name_for(word: str | None, taken: dict[str, _Group]) -> str:
    """Returns the word before a number. The first is called `loss` if its word means nothing."""
    is_known = word is not None and word.isascii() and metrics.is_training_metric(word)
    if not is_known and not taken.keys() - {"step"}:
        return "loss"
    if word and word.isascii() and word not in (*taken, *_COUNTERS):
        return word
    return f"value_{len(taken)}"


def _roles_for(line: str, groups: list[_Group], header: str) -> str | None:
    """Returns the roles to give to the columns of a table, if the line is a row of one."""
    delimiter = max(",;\t", key=header.count)
    names = [name.strip(' "\ufeff') for name in mask_text(header).split(delimiter)]
    is_header = len(names) > 1 and all(name and not _NUMBER.fullmatch(name) for name in names)
    if not is_header or line.count(delimiter) != len(names) - 1:
        return None
    columns = {group.name: names[line.count(delimiter, 0, group.start)] for group in groups}
    roles = (f"{role}={columns[role]}" for role in ("step", "loss") if role in columns)
    return " ".join(f"--role {shlex.quote(role)}" for role in roles) or None


def _pattern_for(line: str, groups: list[_Group]) -> str | None:
    """Returns a pattern that finds just these numbers, and is as short as may be."""
    short, whole, end = [], "^", 0
    for group in groups:
        capture = f"(?P<{group.name}>{group.pattern})"
        lead = line[max(_text_before(line, group.start).start(), end) : group.start]
        short.append(_literal(lead) + capture)
        whole += _literal(line[end : group.start]) + capture
        end = group.end
    # The short one has only the word before each number, which may not be enough to find it.
    for pattern in (".*?".join(short), whole):
        found = re.search(pattern, line)
        if found and all(found.span(one.name) == (one.start, one.end) for one in groups):
            return f"--pattern {shlex.quote(pattern)}"
    return None


def _literal(text: str) -> str:
    """Returns a pattern for some text, in which numbers, padding and secrets may vary."""
    pieces = re.split(rf"(\s+|{re.escape(MASK[0])}{{2,}}|\d+(?:\.\d+)?)", text)
    return "".join(
        _varying(piece) if index % 2 else re.escape(piece) for index, piece in enumerate(pieces)
    )


def _varying(piece: str) -> str:
    if piece.isspace():
        return r"\s+"
    if piece.startswith(MASK[0]):
        return r"\S+"
    return r"\d+" if piece.isdecimal() else _ANY_NUMBER
