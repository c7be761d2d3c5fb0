"""Reads console lines by the user's own regular expressions, which `--pattern` gives.

The groups `step` and `epoch` are counters, and `steps` and `epochs` are their totals. Every other
named group is a metric. So `it=(?P<step>\\d+) L=(?P<loss>\\S+)` reads `it=20 L=0.5` as a loss of
0.5 at step 20.

A careless pattern can backtrack for hours. These therefore run on the `regex` package, which can
be given a time limit.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import regex

from trainwatch._formats.console.grammar.layout import Field

COUNTER_GROUPS = ("step", "steps", "epoch", "epochs")
# An ordinary search takes a few microseconds. Each one adds this much to the time that is left,
# up to the limit, so neither one endless line nor a million slow ones can hold up other runs.
_SECONDS_EACH, _MOST_SECONDS = 2e-4, 0.25
_LONGEST_LINE = 16_384
_NOT_FINITE = regex.compile(r"(?i)[-+]?(?<![a-z])(?:nan|inf(?:inity)?)(?![a-z])")


@lru_cache(maxsize=64)
def compiled(text: str) -> regex.Pattern[str]:
    """Raises ValueError, with the cause, for a pattern that can read nothing."""
    try:
        pattern = regex.compile(text)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{text!r} is no regular expression: {error}") from None
    if not pattern.groupindex.keys() - COUNTER_GROUPS:
        raise ValueError(f"{text!r} names no metric; give its number a group, as (?P<loss>\\S+)")
    return pattern


class RunawayError(Exception):
    """A pattern has used up its time."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern


class Match(NamedTuple):
    pattern: str
    # The groups that hold a number.
    numbers: dict[str, Field]


class Patterns:
    """The user's patterns, as they go through one file."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._seconds_left = dict.fromkeys(texts, _MOST_SECONDS)

    def match(self, line: str) -> Match | None:
        """Returns what the first fitting pattern finds in a line. May raise RunawayError.

        A pattern such as `[\\d.]+` would pass over the very line in which a loss turns NaN. So a
        line that no pattern fits is tried again, with a number in the place of each such word.
        """
        line = line[:_LONGEST_LINE].rstrip("\r\n")
        in_digits = _NOT_FINITE.sub(lambda word: "0.".ljust(len(word[0]), "0"), line)
        found = self._search(line, line)
        if in_digits != line:
            other = self._search(in_digits, line)
            if other and (found is None or len(other.numbers) > len(found.numbers)):
                return other
        return found

    def _search(self, searched: str, line: str) -> Match | None:
        """Looks for the groups in one text, and reads them from another of the same length."""
        for text, left in self._seconds_left.items():
            pattern, began = compiled(text), time.thread_time()
            try:
                found = pattern.search(searched, timeout=_MOST_SECONDS, concurrent=True)
            except TimeoutError:
                raise RunawayError(text) from None
            left += _SECONDS_EACH - (time.thread_time() - began)
            if left < 0:
                raise RunawayError(text)
            self._seconds_left[text] = min(left, _MOST_SECONDS)
            if found is None:
                continue
            fields = {name: Field(*found.span(name)) for name in pattern.groupindex if found[name]}
            numbers = {name: at for name, at in fields.items() if _is_number(line, at)}
            if numbers.keys() - COUNTER_GROUPS:
                return Match(text, numbers)
        return None


def _is_number(line: str, at: Field) -> bool:
    try:
        at.read(line)
    except ValueError:
        return False
    return True
