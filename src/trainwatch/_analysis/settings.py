"""What differs between runs' settings, and which runs a filter shows."""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Sequence
from functools import lru_cache

from trainwatch._model.run import Run

# These differ between any two runs, and explain nothing.
_INCIDENTAL = re.compile(
    r"(^|\.)((out|output|logging|log|save|work|run|exp|ckpt|checkpoint|default_root)_(dir|path)"
    r"|(run|exp|experiment)_(name|id)|hub_model_id|resume(_from_checkpoint)?|local_rank)$|^name$"
)
_SEED = re.compile(r"(?i)(^|[._])(seed|random_state)$")
_COMPARISON = re.compile(r"(.+?)(>=|<=|!=|>|<)(.*)")
_OPERATORS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


def setting_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@lru_cache(maxsize=4096)
def is_seed(name: str) -> bool:
    return _SEED.search(name) is not None


def differing_settings(runs: Sequence[Run]) -> list[str]:
    """One that a run does not record is no difference by itself. Those of all runs come first."""
    first: dict[str, object] = {}
    names = set[str]()
    for run in runs:
        names.update(n for n, value in run.config.items() if first.setdefault(n, value) != value)
    kept = (name for name in names if not _INCIDENTAL.search(name))
    return sorted(kept, key=lambda n: (sum(n not in run.config for run in runs), is_seed(n), n))


def matches(run: Run, query: str) -> bool:
    """Each word is part of the name or status, a setting's value, or a test such as `lr>1e-3`."""
    words = re.sub(r"\s*([<>!]=|[<>=])\s*", r"\1", query.lower()).split()
    return all(_matches_word(run, word) for word in words)


def _matches_word(run: Run, word: str) -> bool:
    if word in run.name.lower() or run.status.startswith(word):
        return True
    if found := _COMPARISON.fullmatch(word):
        return _passes(run, *found.groups())
    name, equals, wanted = word.rpartition("=")
    values = _values_of(run, name)
    if any(setting_text(value).lower() == wanted for value in values):
        return True
    try:
        return bool(equals) and any(float(wanted) == v for v in values if not isinstance(v, bool))
    except ValueError:
        return bool(equals) and any(wanted in setting_text(value).lower() for value in values)


def _values_of(run: Run, name: str) -> list[object]:
    """Those of this very name, or else of any that holds it."""
    names = {name, {"lr": "learning_rate", "learning_rate": "lr"}.get(name, name)}
    exact = [value for key, value in run.config.items() if key.lower() in names]
    return exact or [value for key, value in run.config.items() if name in key.lower()]


def _passes(run: Run, name: str, sign: str, wanted: str) -> bool:
    if sign == "!=":
        return bool(_values_of(run, name)) and not _matches_word(run, f"{name}={wanted}")
    numbers = [
        v for v in _values_of(run, name) if isinstance(v, int | float) and type(v) is not bool
    ]
    try:
        return any(_OPERATORS[sign](value, float(wanted)) for value in numbers)
    except ValueError:
        return bool(numbers)  # It is still being typed.
