"""The user's corrections: `--pattern`, `--role`, and the `[[project]]` tables of `config.toml`."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from trainwatch._analysis.best import Criterion
from trainwatch._model.corrections import Corrections, Project, parse_role

_KEYS = ("path", "pattern", "role", "best")


class ProjectError(ValueError):
    """One key of a table is at fault."""

    def __init__(self, key: str, cause: object) -> None:
        super().__init__(str(cause))
        self.key = key


class HostProject(NamedTuple):
    # A glob of host names, or None if the project holds on every machine.
    host: str | None
    project: Project


def checked_pattern(text: str) -> str:
    """Returns the pattern as it is. Raises ValueError, with the cause, if it can read nothing."""
    from trainwatch._formats.console.patterns import compiled

    compiled(text)
    return text


def checked_roles(texts: Sequence[str]) -> tuple[tuple[str, str], ...]:
    """Parses `ROLE=METRIC` pairs. Raises ValueError if they contradict each other."""
    roles = dict.fromkeys(map(parse_role, texts))
    for role, metric in roles:
        if others := [m for r, m in roles if r == role and m != metric]:
            raise ValueError(f"gives {role} to both {metric} and {others[0]}")
        if others := [r for r, m in roles if m == metric and r != role]:
            raise ValueError(f"makes {metric} both {role} and {others[0]}")
    return tuple(roles)


def project_of(table: Mapping[str, object]) -> HostProject:
    """Checks one `[[project]]` table, and raises ProjectError if it is wrong."""
    for key in table.keys() - _KEYS:
        near = difflib.get_close_matches(key, _KEYS, 1)
        hint = f"did you mean {near[0]}?" if near else f"there are {', '.join(_KEYS)}"
        raise ProjectError(key, f"is no setting of a project; {hint}")
    key = "path"
    try:
        host, glob = _place(table.get(key))
        key = "pattern"
        patterns = tuple(map(checked_pattern, _texts(table.get(key, []))))
        key = "role"
        given = table.get(key, [])
        if isinstance(given, dict):
            given = [f"{role}={metric}" for role, metric in given.items()]
        roles = checked_roles(_texts(given))
        key = "best"
        best = table.get(key)
        if not isinstance(best, str | None):
            raise ValueError("must be text")
        if best is not None:
            Criterion.parse(best)
    except ValueError as error:
        raise ProjectError(key, error) from None
    return HostProject(host, Project(glob, Corrections(patterns, roles, best)))


def projects_on(host: str | None, projects: Sequence[HostProject]) -> tuple[Project, ...]:
    """Returns the projects that hold on one machine. None is this one."""
    names = (host, host.rpartition("@")[2]) if host else ()
    return tuple(
        one.project
        for one in projects
        if one.host is None or any(fnmatchcase(name, one.host) for name in names)
    )


def _place(path: object) -> tuple[str | None, str]:
    """Splits `HOST:GLOB` or `GLOB`. One that is relative would depend on where the user stands."""
    if not isinstance(path, str):
        raise ValueError("must be given, as text")
    host, glob = None, path
    if not path.startswith(("/", "~")) and ":" in path:
        host, _, glob = path.partition(":")
    if not glob.startswith(("/", "~", "*")):
        raise ValueError("must start with /, ~ or *, perhaps after HOST:")
    return host, glob


def _texts(value: object) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(one, str) for one in values):
        raise ValueError("must be text, or a list of texts")
    return list(map(str, values))
