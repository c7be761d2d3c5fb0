"""`config.toml`: the user's defaults for the flags, and their `[[project]]` tables.

It is read only from the user's config folder, never from a run's or a project's, since `on-alert`
runs a command.
"""

from __future__ import annotations

import difflib
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import platformdirs

from trainwatch._cli.projects import HostProject, ProjectError, project_of

VERSION = 1
_LISTS = ("alert", "mute", "notify", "on-alert")
_SINGLE = ("best", "group-by", "poll", "remote-command", "stall-after")
_SWITCHES = ("ascii",)


class DefaultsError(Exception):
    """It names the file and the line."""


class Defaults(NamedTuple):
    # By each flag's name.
    flags: Mapping[str, object]
    projects: Sequence[HostProject]


def read_defaults(checks: Mapping[str, Callable[[str], object]]) -> Defaults:
    """Reads the file, if any. A check raises ValueError for text that its flag would refuse."""
    path = Path(platformdirs.user_config_dir("trainwatch"), "config.toml")
    if not (path.is_absolute() and os.path.isfile(path)):
        return Defaults({}, ())
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text)
    except OSError as error:
        raise DefaultsError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise DefaultsError(f"{path}: is not saved as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        last = f"at line {len(text.splitlines())}"
        raise DefaultsError(f"{path}: {str(error).replace('at end of document', last)}") from None
    found, projects = {}, _projects(document.pop("project", []), text, path)
    for key, value in document.items():
        try:
            found[key.replace("_", "-")] = _checked(key.replace("_", "-"), value, checks)
        except ValueError as error:
            raise DefaultsError(f"{path}: line {_line_of(key, text)}: {key}: {error}") from None
    found.pop("version", None)
    return Defaults(found, projects)


def _projects(tables: object, text: str, path: Path) -> list[HostProject]:
    if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        line = _line_of("project", text)
        raise DefaultsError(f"{path}: line {line}: project: must be written [[project]]")
    starts = [found.start() for found in re.finditer(r"(?m)^[ \t]*\[\[ *project *\]\]", text)]
    projects = []
    for index, table in enumerate(tables):
        try:
            projects.append(project_of(table))
        except ProjectError as error:
            start, end, *_ = *starts[index : index + 2], len(text), len(text)
            start = start if starts else 0
            line = text.count("\n", 0, start) + _line_of(error.key, text[start:end])
            raise DefaultsError(f"{path}: line {line}: {error.key}: {error}") from None
    return projects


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
        if flag in ("pattern", "role"):
            raise ValueError("belongs in a [[project]] table, beside a path")
        known = (*_LISTS, *_SINGLE, *_SWITCHES, "project")
        near = difflib.get_close_matches(flag, known, 1)
        hint = f"did you mean {near[0]}?" if near else f"there are {', '.join(known)}"
        raise ValueError(f"is no setting; {hint}")
    return value


def _line_of(key: str, text: str) -> int:
    found = re.search(rf"""(?m)^[ \t\[]*["']?{re.escape(key)}["']?\s*[=.\]]""", text)
    return text.count("\n", 0, found.start()) + 1 if found else 1
