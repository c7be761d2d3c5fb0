"""This module parses lengths of time, as people type them and as logs print them."""

from __future__ import annotations

import re
from functools import lru_cache

_SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_LONGEST = 60
_AMOUNT = r"(?:\d+(?:\.\d+)?|\.\d+)"
_PART = re.compile(rf"({_AMOUNT}) ?(d(?:ays?)?|h(?:ours?|rs?)?|m(?:ins?)?|s(?:ecs?)?)(?![a-z]),? ?")
_CLOCK = re.compile(r"(?:(\d{1,9}):)?(\d\d):(\d\d(?:\.\d{1,9})?)")
_DURATION = re.compile(rf"(?P<parts>(?:{_PART.pattern})*)(?P<clock>(?:\d+:){{0,2}}{_AMOUNT})?")


@lru_cache(maxsize=256)
def parse_duration(text: str) -> float | None:
    """Returns the seconds in `90`, `1.5h`, `1h 28m 33s`, `01:17` or `1 day, 2:03:04`, or None."""
    if plain := _CLOCK.fullmatch(text):  # Every frame of a progress bar has this form.
        hours, minutes, seconds = plain.groups("0")
        return float(hours) * 3600 + float(minutes) * 60 + float(seconds)
    text = text.strip()
    found = _DURATION.fullmatch(text) if 0 < len(text) <= _LONGEST else None
    if found is None:
        return None
    clock = reversed(found["clock"].split(":")) if found["clock"] else ()
    parts = _PART.findall(found["parts"])
    return float(
        sum(float(count) * _SECONDS_IN[unit[0]] for count, unit in parts)
        + sum(float(count) * 60**place for place, count in enumerate(clock))
    )
