"""Finds the result that a remark mentions, as in `val_loss improved from 0.6 to 0.5`."""

from __future__ import annotations

import re

from trainwatch._formats.console.grammar import words
from trainwatch._formats.console.grammar.layout import Field, Layout, MetricConfidence, ValueAt
from trainwatch._formats.dialects import NUMBER

_CHANGE = re.compile(
    r"(?i)'?(?P<name>(?:(?:val\w*|dev|test|train\w*) )?[a-z][\w/@-]{0,60})'? "
    r"(?:(?:improved|(?:de|in)creased).{0,80}?(?:best score:| to|-->)|reached) +"
    rf"(?P<value>{NUMBER})"
)
_KEEPS_A_MODEL = re.compile(r"(?i)\bsav(e|ed|ing)\b|\bnew best\b")
_NEW_BEST = re.compile(r"(?i)\bnew best\b|\bsav(ed|ing) (the )?best\b|\bbest (model )?saved\b")
_SAVED = r"\b(?:models?|checkpoints?|ckpt|weights|best)\b"
_A_SAVE = re.compile(
    rf"(?i)(?<!not )\bsav(?:ed|ing)\b.{{0,60}}{_SAVED}|{_SAVED}(?:(?!\bnot\b).){{0,30}}\bsaved\b"
)
_BEST = re.compile(
    r"(?i)(?:\bimproved from \S+ to|\bbetter model found at epoch \d+ with \S+ value|"
    r"(?<![a-z])best(?![a-z]|[ _]train)[^|]{0,60}?)"
    r"[ :=(\[]+(?P<value>-?\d+\.\d+)(?![\d.]*[A-Za-z_/]|\.\d)"
)


def best_in(message: str) -> Field | None:
    """Finds the value in a line such as `Saved best model with F1 0.73`."""
    found = _BEST.search(message, 0, 400)
    return Field(*found.span("value")) if found else None


def announces_a_best(message: str) -> bool:
    return _NEW_BEST.search(message, 0, 400) is not None


def announces_a_save(message: str) -> bool:
    return _A_SAVE.search(message, 0, 400) is not None


def tells_of_a_change(message: str, first: ValueAt) -> bool:
    """Whether a line's first result only says what a score has `reached` or `improved` to."""
    change = _CHANGE.search(message)
    return change is not None and change.start("value") == first.at.start


def remark_in(message: str, said: Layout) -> Layout | None:
    """Returns the counters and results of a remark. `said` is the line, read as if it were none."""
    if change := _CHANGE.search(message):
        name = change["name"].replace(" ", "_")
        at = Field(*change.span("value"))
        values = [ValueAt(name, at, words.own_split(name), words.confidence_of(name))]
    elif _KEEPS_A_MODEL.search(message) and (said.epoch or said.step):
        values = list(said.values)
    else:
        return None
    results = tuple(value for value in values if value.confidence >= MetricConfidence.SCORE)
    return Layout(epoch=said.epoch, step=said.step, values=results) if results else None
