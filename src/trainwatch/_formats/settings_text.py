"""Parses a file in which a script has written its settings as plain text. Nothing in it is run.

These all give `{"lr": 0.1, "name": "a"}`:

    Namespace(lr=0.1, name='a')      lr: 0.1      lr = 0.1      --lr 0.1 --name=a      |lr|0.1|
    {'lr': 0.1, 'name': 'a'}         name: a      name = 'a'                           |name|a|
"""

from __future__ import annotations

import re

from trainwatch._formats.console.listings.parsing import settings_in, value_of

# pix2pix's options end with the default value, where that was changed.
_PAIR = re.compile(r"\s*([A-Za-z_][\w./ -]{0,80}?)\s*(?:[:=]|\t| {2})(.*?)(?:\t\[default: .*)?")
_ROW = re.compile(r"\| *([A-Za-z_][\w./-]{0,80}) *\|([^|]*)\|")
_HEADER = re.compile(r"\A.*\n\|[-|: ]+\|(?=\n)")
_FLAG = re.compile(r"(?:^|\s)--(?=[A-Za-z])")
_DUMP = re.compile(r"(?m)^[ \t]*(?:[\w.]*Namespace(?=\()|(?=\{))")


def parse_text(text: str) -> dict[str, object]:
    """Returns the settings in a text of any of the forms above. Other lines are passed over."""
    if dumps := list(_DUMP.finditer(text)):
        # Each launch may append its own. One that is indented further is part of another.
        last = next(dump for dump in reversed(dumps) if dump[0] == dumps[0][0])
        first = settings_in(text[dumps[0].end() :])
        latest = first if last is dumps[0] else settings_in(text[last.end() :])
        is_the_same_kind = 2 * len(first.keys() & latest.keys()) > len(first)
        if settings := latest if is_the_same_kind else first:
            return settings
    if _FLAG.match(text):
        flags = (re.split(r"[=\s]+", flag.strip(), maxsplit=1) for flag in _FLAG.split(text)[1:])
        return {name: value_of(rest[0].rstrip("\\ \n")) if rest else True for name, *rest in flags}
    rows = _HEADER.sub("", text).splitlines()
    pairs = filter(None, (_PAIR.fullmatch(row) or _ROW.fullmatch(row) for row in rows))
    return {pair[1]: value_of(pair[2]) for pair in pairs if pair[2].strip()}
