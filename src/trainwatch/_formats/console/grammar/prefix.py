"""What loggers and launchers put before a message."""

from __future__ import annotations

import re
from typing import NamedTuple

from trainwatch._formats.console.grammar.layout import Field, taken
from trainwatch._model.metrics import SPLIT_WORDS

_CLOCK = r"(?P<clock>\d\d?:\d\d:\d\d(?:\.\d+)?)(?:[,:]\d{3,6})?(?: ?[AP]M)?(?:Z|[-+]\d\d:?\d\d)?"
_DATE = (
    r"(?:\d{2,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d[-/]\d\d|[IWEF]\d{4}|\d{8}"
    r"|(?:[A-Z][a-z]{2},? +)?(?:[A-Z][a-z]{2} +\d\d?|\d\d? [A-Z][a-z]{2})(?:,? \d{4})?)"
)
_STAMP = re.compile(rf"(?<![\w:.])(?P<date>{_DATE}(?:[ T_-]|, | - ) *)?{_CLOCK}(?: \d{{4}}(?=\W))?")
_LEVEL = re.compile(r"\b(?:INFO|DEBUG|WARN(?:ING)?|NOTICE|CRITICAL|SUCCESS)\b|\[(?i:info)\]")
_RANK = re.compile(
    r"(?i)^ *(\d{1,4}): (?= *[^\d\s])|[\[( ](?:rank|default|gpu)[ :=]?(\d{1,5})[\])/:]"
)
_ORIGIN = re.compile(
    r"\([^()]{0,80}pid=\d+[^()]{0,60}\)"
    r"|[\w./\\-]{0,200}\.(?:py|cpp|cc|log)\b(?:[:\[( ,]{1,3}(?i:line)?[: ]?\d+(?::\w+)?[\])]?)?"
    r"|[\[(](?i:line)[: ]+\d+[\])]|\((?!(?i:epoch|step|iter|loss))[a-z_]+:\d+\)"
)
_HOST = re.compile(
    r"[a-z][\w.-]{0,60}[\d-][\w.-]{0,60}: |\[[\w.-]{1,60}:\d+/\d+\]|\w+(?:\.\w+)+ - "
)
_SEPARATOR = re.compile(r"[\]:| ]*(?:- )?")
# The logger's name, just after its level.
_NAME = re.compile(r"[\]: |-]{0,5}(?:(?<=:)[\w.]+:(?! *[\d.-])|[\w.]+ +- +(?=\D))")
_SPLIT_TAG = re.compile(rf"\[({'|'.join(sorted(SPLIT_WORDS))})\]")
_SAYS_SOMETHING = re.compile(r"(?i)(?<![\w.-])(epoch|step|iter|loss|eta|time|elapsed)[^a-z_.]")
_LONGEST = 160


class Prefix(NamedTuple):
    # The line, with its prefix taken.
    message: str
    time_of_day: Field | None
    rank: Field | None


def split_prefix(text: str) -> Prefix:
    rank = _RANK.search(text, 0, _LONGEST)
    stamp = _STAMP.search(text, 0, _LONGEST)
    if stamp and not stamp["date"] and _SAYS_SOMETHING.search(text, 0, stamp.start()):
        stamp = None  # as in `step 5, eta: 0:10:00`
    end = 0
    for found in (stamp, level := _LEVEL.search(text, 0, _LONGEST)):
        if found and _SAYS_SOMETHING.search(text, 0, found.start()):
            text = taken(text, *found.span())
        elif found:
            end = max(end, found.end())
    name = _NAME.match(text, end) if level and end == level.end() else None
    if name and name[0].strip("]: |-").lower() not in SPLIT_WORDS:
        end = name.end()
    if not end and (host := _HOST.match(text)) and not _SAYS_SOMETHING.match(host[0]):
        end = host.end()
    if end and (separator := _SEPARATOR.match(text, end)):
        end = separator.end()
    # fairseq's loggers are called `train` and `valid`, but so are scripts, whose metrics vary.
    tag = _SPLIT_TAG.search(text, 0, end)
    message = taken(text, 0, end)
    if tag and tag[1].startswith("valid"):
        message = message[: tag.start()] + tag[0] + message[tag.end() :]
    for found in (rank, *_ORIGIN.finditer(text, 0, _LONGEST + 100)):
        message = taken(message, *found.span()) if found else message
    return Prefix(
        message,
        Field(*stamp.span("clock")) if stamp else None,
        Field(*rank.span(rank.lastindex or 0)) if rank else None,
    )
