"""The arguments, with the user's defaults, to what is to be watched."""

from __future__ import annotations

from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from typing import TypeVar

from trainwatch._alerts.engine import RULE_NAMES
from trainwatch._alerts.rules.threshold import Threshold
from trainwatch._analysis.best import Criterion
from trainwatch._cli.arguments import seconds
from trainwatch._cli.defaults import DefaultsError, read_defaults
from trainwatch._cli.hosts import remote_path
from trainwatch._cli.projects import HostProject, checked_pattern, checked_roles, projects_on
from trainwatch._model.corrections import Corrections, Project
from trainwatch._monitor.options import Options

_T = TypeVar("_T")
_Given = TypeVar("_Given")
_SENDING = ("notify", "on-alert")


class UsageError(Exception):
    pass


def parsed(flag: str, parse: Callable[[_Given], _T], text: _Given) -> _T:
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{flag} {error}") from None


def options_of(arguments: Namespace, may_send: bool) -> Options:
    """A flag replaces its default. `arguments` gains the defaults."""
    asked, asked_best = arguments.alert, arguments.best
    projects = _add_defaults(arguments, may_send and not arguments.demo)
    projects = _with_flags(projects, arguments, asked_best is not None)
    thresholds = tuple(parsed("--alert", Threshold.parse, text) for text in arguments.alert)
    paths = arguments.paths or ([] if arguments.jobs or arguments.pane else ["."])
    remote = {path: found for path in paths if (found := remote_path(path))}
    return Options(
        tuple(path for path in paths if path not in remote),
        tuple(arguments.log),
        None if arguments.best is None else parsed("--best", Criterion.parse, arguments.best),
        thresholds if asked else (),
        frozenset(name for names in arguments.mute for name in parsed("--mute:", _rules, names)),
        arguments.stall_after,
        arguments.poll,
        tuple(arguments.pane),
        arguments.jobs,
        standing_thresholds=() if asked else thresholds,
        group_by=arguments.group_by,
        remote_paths=tuple(remote.values()),
        remote_command=arguments.remote_command,
        projects=projects_on(None, projects),
        remote_projects={host: projects_on(host, projects) for host, _ in remote.values()},
        explains=arguments.explain,
    )


def _with_flags(
    projects: Sequence[HostProject], arguments: Namespace, has_best: bool
) -> list[HostProject]:
    """Returns the projects, followed by the corrections on the command line, which outrank them."""
    found = []
    for host, project in projects:
        if has_best:
            project = project._replace(corrections=project.corrections._replace(best=None))
        found.append(HostProject(host, project))
    patterns = tuple(parsed("--pattern", checked_pattern, text) for text in arguments.pattern)
    roles = parsed("--role", checked_roles, arguments.role)
    if patterns or roles:
        found.append(HostProject(None, Project(None, Corrections(patterns, roles))))
    return found


def _add_defaults(arguments: Namespace, may_send: bool) -> Sequence[HostProject]:
    """Fills in the flags that were not given from `config.toml`, and returns its projects."""
    checks: dict[str, Callable[[str], object]] = {"alert": Threshold.parse, "best": Criterion.parse}
    checks |= {"mute": _rules, "poll": _duration, "stall-after": _duration}
    try:
        defaults = read_defaults(checks | ({"notify": _sender} if may_send else {}))
    except DefaultsError as error:
        raise UsageError(str(error)) from None
    for flag, value in defaults.flags.items():
        if not getattr(arguments, name := flag.replace("-", "_")) and (
            may_send or flag not in _SENDING
        ):
            setattr(
                arguments, name, _duration(str(value)) if checks.get(flag) is _duration else value
            )
    return defaults.projects


def _rules(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if unknown := sorted(set(names).difference(RULE_NAMES)):
        raise ValueError(f"no rule is called {unknown[0]!r}; there are {', '.join(RULE_NAMES)}")
    return names


def _duration(text: str) -> float:
    try:
        return seconds(text)
    except ArgumentTypeError as error:
        raise ValueError(error) from None


def _sender(url: str) -> object:
    from trainwatch._reports.notify import apprise_sender

    return apprise_sender(url)
