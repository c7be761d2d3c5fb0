"""This module reads a run's settings from the files that trainers leave them in."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import decode, open_content
from trainwatch._model.curves import UnreadableError
from trainwatch._model.patterns import deferred
from trainwatch._model.problem import Problem, ProblemKind

MAX_SIZE = 4 * 1024 * 1024
_LARGEST_UNSURE = 64 * 1024
MAX_VALUES = 20_000
MAX_DEPTH = 8
_TOO_MANY = f"beyond its first {MAX_VALUES:,} values"


class Opaque:
    """Stands for an object that cannot be shown without running its code."""


class _CutShort(NamedTuple):
    """Wraps the result of a parser that stopped at the limit."""

    settings: object


class WithBests(NamedTuple):
    """Wraps the result of a parser that also found what a job calls its best, by name."""

    settings: object
    bests: Mapping[str, float]


class FlatSettings(NamedTuple):
    """Settings under dotted names, such as `optimizer.lr`."""

    values: Mapping[str, object]
    # There is a problem for each limit that left something out. The caller fills in its path.
    cut: tuple[Problem, ...]


class SettingsFiles(NamedTuple):
    """A kind of settings file: the names that it may have, and how to parse it."""

    names: re.Pattern[str]
    parse: Callable[[bytes], object]
    is_text: bool = True
    # It lies in a subfolder of the job's output folder that is named so.
    subfolder: re.Pattern[str] | None = None
    # Only a job writes such a file. Any other may be an input, which people edit for the next job.
    is_record: bool = True
    # A job writes it as it ends, so one from long before the last record is an earlier job's.
    is_closing: bool = False
    # Other kinds of file have such names too, so one that is large or malformed is passed over.
    may_be_no_settings: bool = False

    def read(self, path: str) -> tuple[FlatSettings, Mapping[str, float]]:
        """Returns its settings, and its bests."""
        with open_content(path) as content:
            if self.may_be_no_settings and content.size > _LARGEST_UNSURE:
                return flatten({}), {}
            if content.size > MAX_SIZE:
                raise UnreadableError(f"is over {MAX_SIZE >> 20} MiB, the limit for settings")
            data = (content.text if self.is_text else content).whole()
        found = self.parse(data) if data.strip() else {}
        settings, bests = found if isinstance(found, WithBests) else (found, {})
        return flatten(settings), bests


def flatten(settings: object) -> FlatSettings:
    """Turns nested settings into plain values under dotted names, within the limits."""
    sanitiser, flat = _Sanitiser(), dict[str, object]()

    def add(name: str, value: object) -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                add(f"{name}.{key}" if name else key, item)
        elif name:
            flat[name] = value

    if isinstance(settings, _CutShort):
        settings, sanitiser.limits_hit = settings.settings, {_TOO_MANY}
    add("", sanitiser.plain(settings, 0))
    cut = (
        f"has settings {limit}, the limit; those are left out"
        for limit in sorted(sanitiser.limits_hit)
    )
    return FlatSettings(flat, tuple(Problem("", cause, ProblemKind.SKIPPED) for cause in cut))


class _Sanitiser:
    """Copies a value, leaving out whatever is not plain data or is beyond a limit.

    It counts what it visits, since references can make a small file expand without end.
    """

    def __init__(self) -> None:
        self.limits_hit: set[str] = set()
        self._values = self._containers = 0

    def plain(self, value: object, depth: int) -> object:
        if isinstance(value, dict | list | tuple):
            self._containers += 1
            if depth > MAX_DEPTH:
                self.limits_hit.add(f"over {MAX_DEPTH} levels deep")
                return Opaque
            return self._plain_container(value, depth + 1)
        self._values += 1
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)
        if isinstance(value, int) and abs(value) > 2**200:
            return Opaque
        return value if value is None or isinstance(value, int | float | str) else Opaque

    def _plain_container(
        self, value: dict[object, object] | Sequence[object], depth: int
    ) -> object:
        """Copies a container. A dict loses its opaque items, and a list with one is opaque."""
        items: dict[object, object] = {}
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if self._values >= MAX_VALUES or self._containers > MAX_VALUES:
                self.limits_hit.add(_TOO_MANY)
                items[key] = Opaque
                break
            items[key] = self.plain(item, depth)
        if isinstance(value, dict):
            return {str(key): item for key, item in items.items() if item is not Opaque}
        return Opaque if any(item is Opaque for item in items.values()) else list(items.values())


def parse_json(data: bytes) -> Mapping[str, object]:
    if (settings := jsontext.parse_object(data)) is None:
        raise UnreadableError("is not a JSON object")
    return settings


def parse_yaml(data: bytes) -> object:
    from trainwatch._formats.io.yamltext import loads

    settings, is_cut = loads(decode(data), Opaque, MAX_VALUES)
    return _CutShort(settings) if is_cut else settings


def _parse_toml(data: bytes) -> object:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(decode(data))
    except tomllib.TOMLDecodeError as error:
        raise UnreadableError(f"is not valid TOML: {error}") from None


def _parse_text(data: bytes) -> object:
    from trainwatch._formats.settings_text import parse_text

    return parse_text(decode(data))


def _parse_any_json(data: bytes) -> object:
    """Leaves out a model's own `config.json`, whose many keys say nothing of its training."""
    settings = parse_json(data)
    return settings if _OF_A_MODEL.isdisjoint(settings) or _trains(settings) else {}


def _trains(settings: Mapping[str, object]) -> bool:
    """A script's own settings may have a `model_type` too. They also have a rate, or the like."""
    return _SAVED_BY_A_LIBRARY.isdisjoint(settings) and any(map(_OF_TRAINING.search, settings))


_SAVED_BY_A_LIBRARY = {
    "transformers_version",
    "_diffusers_version",
    "keras_version",
    "pretrained_cfg",
}
_OF_A_MODEL = _SAVED_BY_A_LIBRARY | {"architectures", "model_type", "_class_name"}
_OF_TRAINING = deferred(
    r"(?i)(^|_)(lr|learning_rate|epochs?|batch_size|optim(izer)?|train(ing)?)($|_)"
)
_USUAL_NAME = (
    r"((train|training|run|exp|experiment|commandline|cmd|cli)[-_.]?)?"
    r"(config|configs|configuration|cfg|args|arguments|params|parameters|hparams|hps|hyp"
    r"|hyper[-_]?param(eter)?s|opts?|options|settings|flags)([-_](snapshot|used|resolved))?"
)
# A sweep may keep `a.log` and `a_config.yaml` side by side. The group is what comes before.
OWNED_NAME = deferred(rf"(?i)(.+?)[-_.]{_USUAL_NAME}(\.\w+)")
# Or it may keep `log_a.csv` and `config_a.json`.
OWNER_LAST = deferred(rf"(?i){_USUAL_NAME}[-_](?P<owner>.+)\.(json|ya?ml|toml)")
NOT_LOGS = deferred(rf"(?i){_USUAL_NAME}\.json")


def _usual(suffix: str, parse: Callable[[bytes], object]) -> SettingsFiles:
    return SettingsFiles(re.compile(rf"(?i){_USUAL_NAME}\.({suffix})"), parse, is_record=False)


YAML_FILES = SettingsFiles(deferred(r"(hparams|args)\.yaml"), parse_yaml)
USUAL_FILES = (
    _usual("txt", _parse_text),
    _usual("toml", _parse_toml),
    _usual("ya?ml", parse_yaml),
    _usual("json", _parse_any_json),
    YAML_FILES,
    SettingsFiles(deferred(r"args\.json"), parse_json),
)
