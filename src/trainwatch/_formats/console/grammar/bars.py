"""Finds a progress bar in a line: tqdm's, Ignite's, Keras's, Rich's or an imitation."""

from __future__ import annotations

import re
from typing import NamedTuple

from trainwatch._formats.console.grammar.layout import BarAt, Field, taken
from trainwatch._model.metrics import MULTIPLES

# This stands for the escape that moves the cursor back up to an outer bar.
CURSOR_UP = "\x01"

_AMOUNT = r"\d{1,15}(?:\.\d{1,15})?[kMGT]?"
_COUNTS = rf"(?P<done>{_AMOUNT})/(?P<total>{_AMOUNT})"
_TIME = r"\d[\d:.]{0,15}s?"
_RATE = r"[\d.?]{1,12}[kMG]? ?(?:[\w ]{1,20}/s|s/[\w ]{1,20})"
_POSTFIX = r"(?:, (?P<postfix>(?:[^\[\]]|\[[^\[\]]*\])*))?(?:\]|$)"
_LINES = r"[━─╸╺]{4,200}"
# A console of another encoding garbles the lines.
_ANY_LINES = rf"(?:{_LINES}|(?<=% )[^\x00-\x7f]{{4,600}})"
# Each pattern comes with whether its values are means over the epoch so far.
_FORMS = (
    # Text has been printed over its closing bracket.
    (
        rf"(?<![\d.])\d{{1,3}}%\|[^|]{{0,400}}\| *{_COUNTS} "
        rf"\[(?P<elapsed>{_TIME})<(?P<remaining>[\d:?]+), *[\d.?]{{1,12}}(?:it/s|s/it)"
        r"(?!\w{0,10}(?:,|\s*$)|[^\[]*\])",
        False,
    ),
    (
        rf"(?<![\d.])\d{{1,3}}% ?(?:\|[^|]{{0,400}}\|)? *{_COUNTS}(?: \w+)? "
        rf"\[(?P<elapsed>{_TIME})<(?P<remaining>[\d:?]+)(?:, *{_RATE})?{_POSTFIX}",
        False,
    ),
    (
        rf"\[{_COUNTS}\] +\d{{1,3}}%\|[^|,\[]{{0,400}}\|? *(?:, (?P<postfix>[^\[]*))?"
        rf"\[(?P<elapsed>{_TIME})<(?P<remaining>[\d:?]+)\]",
        False,
    ),
    (rf"(?<![\w.])(?P<done>{_AMOUNT}) ?[a-z]+ \[(?P<elapsed>{_TIME}), *{_RATE}{_POSTFIX}", False),
    (rf"(?<![\d.])\d{{1,3}}%\|[^|]{{0,400}}\| *{_COUNTS}(?: \[[^\]]*$)?", False),
    (
        rf"(?<![\w.])(?P<done>\d{{1,15}})/(?:(?P<total>\d{{1,15}})|Unknown) +"
        rf"(?:\[[=>. ]{{4,200}}\]|={{20}}(?= )|{_LINES}(?![━─╸╺]| +(?:\d+% +)?\d+/\d)"
        r"|(?=- \d+m?s\b)|(?=\d+s \d+\w+/step))"
        r"(?: - ETA: [\d:]+s?|(?:(?: ?-)? |(?<= ))[\d:.]+s(?!/))?(?: - \d+\w{1,2}/epoch)?"
        r"(?:(?: -)? (?P<pace>\d+(?:\.\d+)?)(?P<unit>[mu]?s)/(?:step|sample))?"
        r"(?P<postfix>(?: .*)?)",
        True,
    ),
    # tqdm draws this through Rich, as Stable-Baselines3 has it do.
    (
        rf"^ *\d{{1,3}}% {_LINES} +(?P<done>\d[\d,]{{0,18}})/(?P<total>\d[\d,]{{0,18}}) +"
        rf"\[ (?P<elapsed>{_TIME}) < (?:(?P<remaining>{_TIME})|-:--:--) , [^\]]{{1,30}}\]",
        False,
    ),
    (rf"\[[=>.]{{8,200}}\](?P<postfix>.*) {_COUNTS} *$", True),
    (
        rf"(?:(?<![\d.])\d{{1,3}}% )?{_ANY_LINES} +(?:\d+% +)?{_COUNTS}(?: +{_RATE}(?= ))?"
        rf"(?: +(?P<elapsed>{_TIME})(?:(?:<| • )(?P<remaining>{_TIME}|-:--:--))?)?"
        rf"(?: +[\d.]+it/s)?(?P<postfix>(?: .*)?)",
        False,
    ),
)
_PATTERNS = [(re.compile(form), means) for form, means in _FORMS]
_SECONDS_IN = {"s": 1.0, "ms": 1e-3, "us": 1e-6}
_BYTES = re.compile(r"[\d ?][kKMG]?i?B/s|/[\d.]+ [kMG]B\b")
_MAY_HAVE_ONE = re.compile(r"\d/(?:\d|Unk)|\d:\d\d, ")


class FoundBar(NamedTuple):
    """A bar, the words around it, and its span in the line."""

    bar: BarAt
    # The label and the postfix, where they stood.
    words: str
    start: int
    end: int
    # It is a download's.
    counts_bytes: bool


def find_bar(text: str) -> FoundBar | None:
    """Returns the bar of the first known form that the text has, or None."""
    if not _MAY_HAVE_ONE.search(text):
        return None
    for pattern, shows_means in _PATTERNS:
        if found := pattern.search(text):
            fields = (_field(found, name) for name in ("done", "total", "elapsed", "remaining"))
            done, total, elapsed, remaining = fields
            assert done is not None
            pace = _field(found, "pace")
            pace = pace and pace._replace(scale=_SECONDS_IN[found["unit"]])
            bar = BarAt(
                done,
                total,
                elapsed,
                remaining,
                step_seconds=pace,
                shows_means=shows_means,
                is_nested=CURSOR_UP in text,
                may_wrap=" • " in found[0],
            )
            postfix = _field(found, "postfix") or Field(found.end(), found.end())
            if found[0].count("[") > found[0].count("]") and not shows_means:
                # The terminal's edge has cut the bar, perhaps within its last number.
                postfix = postfix._replace(end=max(text.rfind(",", *postfix[:2]), postfix.start))
            words = taken(text[: postfix.end], found.start(), postfix.start)
            return FoundBar(bar, words, found.start(), found.end(), bool(_BYTES.search(found[0])))
    return None


def _field(found: re.Match[str], name: str) -> Field | None:
    text = found.groupdict().get(name)
    if not text:
        return None
    start, end = found.span(name)
    scaled = name in ("done", "total") and text[-1] in MULTIPLES
    return Field(start, end - 1, MULTIPLES[text[-1]]) if scaled else Field(start, end)
