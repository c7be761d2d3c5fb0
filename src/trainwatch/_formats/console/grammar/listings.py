"""Judges whether a line may be part of a listing: printed settings, or printed source code.

One line seldom settles that. `lr: 0.1` is a setting among other settings, and a metric beneath a
loss. So this only marks the candidates, and `listings/sieve.py` decides.
"""

from __future__ import annotations

import re

from trainwatch._formats.console.grammar.layout import (
    TAKEN,
    Field,
    Layout,
    Listing,
    ListingAt,
    MetricConfidence,
)
from trainwatch._model.usual_settings import count_usual_settings

_SETTINGS_WORD = (
    r"(?i:config(?:uration)?s?|cfg|args|arguments|options|opts?|h(?:yper)?.?param(?:eter)?s?"
    r"|settings|param(?:eter)?s|flags)"
)
_TITLE = re.compile(rf"\W*(?:[A-Za-z]+[ _]){{0,3}}{_SETTINGS_WORD}(?: [a-z]+)?\W*")
_NAMED_DUMP = re.compile(
    r"\b(?:[Nn]amespace|HParams|\w{0,40}(?:Config|Arguments|Args|Options|Params|Settings))"
    r"(?P<call>\()(?=\s*$|\w+=|\{)"
    rf"|(?<![A-Za-z]){_SETTINGS_WORD}(?: [a-z]+){{0,3}}[ :=>-]{{0,6}}(?:\w{{1,20}}\()?"
    r"(?P<dict>\{)(?=\s*$|\s*['\"])"
)
_BARE_DICT = re.compile(r"\{(?=\s*$|\s*['\"])")
# A search's trials have settings too, which are not the job's.
_OF_A_TRIAL = re.compile(r"(?i)\b(trial|best)\b")
_KEY = re.compile(r"(\w+)['\"]?(?:=|: )")
_FIRST_ASSIGNMENT = re.compile(r"[A-Za-z_][\w.]*=[^=]*, [A-Za-z_][\w.]*=")
_NAME = r"[A-Za-z_][\w./-]{0,60}(?: [A-Za-z_(][\w./()-]{0,30}){0,3}"
_SENTENCE = re.compile(r"(?:[A-Za-z][\w'-]*[,.]? ){3}[A-Za-z]")
_PAIR = re.compile(
    rf"(?:(?:-{{1,2}}|[*•>]|Overriding:) *)?(?P<key>{_NAME})(?<!Error)(?<!Exception)(?<!Warning)"
    r"(?:\s*(?::|=>?|\.{3,}(?= ))|\t)\s*(?P<value>.*?)(?:\s+#.*|\s+\[default: .*)?"
)
_ROW = re.compile(rf"[|│] *(?P<key>{_NAME}) *[|│] *(?P<value>[^|│]*?) *[|│]")
_ANOTHER_PAIR = re.compile(r"[^\[({'\"]*?[\d,;|]\s+[A-Za-z_][\w ]{0,40}(?:=|: )")
_STATEMENT = re.compile(
    r"import [\w.]+(?: as \w+|(?:, [\w.]+)*)(?: *#.*)?$|from [\w.]+ import [\w(*]"
    r"|(?:async )?def \w+\(|class \w+(?:\(.*\))?:|(?:print\w*|logg(?:er|ing)\.\w+)\(f?['\"]"
    r"|(?:for \(?[A-Za-z_]\w*(?:, \(?\w+\)?)* in |(?:if|elif|while|with) (?=.*[(.=<>_]))"
    r".*:(?: *#.*)?$"
    r"|File \".*\", line \d"
)
_LONGEST_START, _LONGEST_PAIR, _LONGEST_SEARCHED = 400, 1000, 4000
_LEAST_USUAL, _USUAL_BEYOND_DOUBT, _LEAST_ON_A_LINE = 2, 5, 4


def text_start(text: str, message: str) -> int:
    """Returns where a line's own text begins. `message` is the line with its prefix blanked out."""
    start = len(message) - len(message.lstrip(f"{TAKEN} \t"))
    # The edge of a table looks like what has been blanked out.
    if text.rstrip().endswith("|") and (before := text[:start].rstrip()).endswith("|"):
        return len(before) - 1
    return start


def find_listing(text: str, start: int, layout: Layout) -> ListingAt | None:
    """Returns the listing that a line may be part of. `layout` is what it says otherwise."""
    text = text.rstrip()
    if _STATEMENT.match(text, start, start + _LONGEST_START):
        return ListingAt(Listing.STATEMENT, Field(start, len(text)))
    results = [value for value in layout.values if value.confidence >= MetricConfidence.SCORE]
    if named := _NAMED_DUMP.search(text, 0, _LONGEST_START):
        at = named.start(named.lastgroup or 0)
        if _OF_A_TRIAL.search(text, start, at) or any(value.at.start < at for value in results):
            return None
        if results and (layout.epoch or layout.step) and "}" in text[at : results[0].at.start]:
            return None  # A record follows the settings.
        return ListingAt(Listing.NAMED_DUMP, Field(at, len(text)))
    is_dict = _BARE_DICT.match(text, start)
    if is_dict and text.count("{") > text.count("}"):
        return ListingAt(Listing.DUMP, Field(start, len(text)))
    if dump := is_dict or _FIRST_ASSIGNMENT.search(text, start, start + _LONGEST_START):
        keys = _KEY.findall(text, dump.start(), _LONGEST_SEARCHED)
        is_record = results and (layout.epoch or layout.step)
        least = _USUAL_BEYOND_DOUBT if is_record else _LEAST_USUAL
        if len(keys) >= _LEAST_ON_A_LINE and count_usual_settings(keys) >= least:
            return ListingAt(Listing.DUMP, Field(dump.start(), len(text)))
    return _pair_or_title(text, start) if len(text) <= _LONGEST_PAIR else None


def _pair_or_title(text: str, start: int) -> ListingAt | None:
    found = _ROW.fullmatch(text, start) or _PAIR.fullmatch(text, start)
    if _TITLE.fullmatch(text, start):
        key = Field(*found.span("key")) if found else None
        return ListingAt(Listing.TITLE, Field(len(text), len(text)), key)
    if not found or _ANOTHER_PAIR.match(found["value"]) or found["value"].lower() == "value":
        return None
    value, key = Field(*found.span("value")), Field(*found.span("key"))
    return ListingAt(Listing.PAIR, value, key, _SENTENCE.match(found["value"]) is not None)
