"""`config.toml`: the user's defaults for the flags.

It is read only from the user's config folder, never from a run's or a project's, since `on-alert`
runs a command.
"""

from __future__ import annotations

import difflib
import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import platformdirs

VERSION = 1
_LISTS = ("alert", "mute", "notify", "on-alert")
_SINGLE = ("best", "group-by", "poll", "remote-command", "stall-after")
_SWITCHES = ("ascii",)


class DefaultsError(Exception):
    """It names the file and the line."""


def read_defaults(checks: Mapping[str, Callable[[str], object]]) -> dict[str, object]:
    """By each flag's name. A check raises ValueError for text that its flag would refuse."""
    path = Path(platformdirs.user_config_dir("trainwatch"), "config.toml")
    if not (path.is_absolute() and os.path.isfile(path)):
        return {}
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        text = path.read_text(encoding="utf-8-sig")
        told = tomllib.loads(text)
    except OSError as error:
        raise DefaultsError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise DefaultsError(f"{path}: is not saved as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        last = f"at line {len(text.splitlines())}"
        raise DefaultsError(f"{path}: {str(error).replace('at end of document', last)}") from None
    found = {}
    for key, value in told.items():
        try:
            found[key.replace("_", "-")] = _checked(key.replace("_", "-"), value, checks)
        except ValueError as error:
            raise DefaultsError(f"{path}: line {_line_of(key, text)}: {key}: {error}") from None
    found.pop("version", None)
    return found


def _checked(flag: str, value: object, checks: Mapping[str, Callable[[str], object]]) -> object:
    if flag == "version":
        if value != VERSION:
            raise ValueError(f"this release reads version {VERSION}")
    elif flag in _SWITCHES:
        if not isinstance(value, bool):
            raise ValueError("must be true or false")
    elif flag in (*_LISTS, *_SINGLE):
        values = value if isinstance(value, list) and flag in _LISTS else [value]
        if not all(type(one) in (str, int, float) for one in values):
            raise ValueError("must be text" + ", or a list of texts" * (flag in _LISTS))
        for one in values:
            checks.get(flag, str)(str(one))
        return list(map(str, values)) if flag in _LISTS else str(value)
    else:
        known = (*_LISTS, *_SINGLE, *_SWITCHES)
        near = difflib.get_close_matches(flag, known, 1)
        hint = f"did you mean {near[0]}?" if near else f"there are {', '.join(known)}"
        raise ValueError(f"is no setting; {hint}")
    return value


def _line_of(key: str, text: str) -> int:
    found = re.search(rf"""(?m)^[ \t\[]*["']?{re.escape(key)}["']?\s*[=.\]]""", text)
    return text.count("\n", 0, found.start()) + 1 if found else 1
