"""Tells the names of settings from those of results."""

from __future__ import annotations

from collections.abc import Iterable

from trainwatch._model.patterns import deferred

# Settings that most jobs have, and that a job does not print beside each result.
_USUAL_SETTING = deferred(
    r"(?i)(?<![a-z])(batch.?size|bs|seed|epochs|(?:n|nb|num|max).?epoch|optim(?:izer)?|weight.?decay"
    r"|dropout|workers|lr|learning.?rate|momentum|data.?(?:set|dir|path|root)|device|model|arch"
    r"|hidden|layers|gamma|warm.?up|scheduler|(?:out|output|save|log).?(?:dir|path)|patience"
    r"|max.?(?:steps?|iters?|len|length)|interval|resume)(?![a-z])"
)


def count_usual_settings(names: Iterable[str]) -> int:
    """Returns how many different settings that most jobs have are among some names."""
    return len({found[1].lower() for name in names if (found := _USUAL_SETTING.search(name))})
