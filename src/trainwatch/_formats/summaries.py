"""Reads the small JSON files in which a script describes its job, or sums it up.

    run_meta.json   {"seed": 1, "lr": 0.001, "epochs": 50}
    summary.json    {"best_epoch": 20, "best_val_acc": 0.77, "config": {"lr": 0.001}}

Other programs use such names too. So a file that does not fit is passed over without a word.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from trainwatch._formats.fields import number
from trainwatch._formats.io import jsontext
from trainwatch._formats.settings import SettingsFiles, WithBests, flatten
from trainwatch._formats.tables.opening_settings import settings_in
from trainwatch._model import metrics
from trainwatch._model.patterns import deferred
from trainwatch._model.usual_settings import count_usual_settings

_PREFIX = r"((run|train|training|exp|experiment|final)[-_.]?)?"
_LEAST_USUAL = 3
_CHOSEN_BY = ("best_metric", "monitor")
_OF_A_RESULT = re.compile(r"(?i)(?<![a-z])(best|final|last|time|date|timestamp|duration)(?![a-z])")


def _parse_description(data: bytes) -> object:
    document = jsontext.parse_object(data) or {}
    every = flatten(document).values
    flat = {name: value for name, value in every.items() if not _is_result(name, value)}
    chosen_by = {name: every[name] for name in _CHOSEN_BY if isinstance(every.get(name), str)}
    if count_usual_settings(flat) < _LEAST_USUAL:
        return settings_in(document) or chosen_by
    flat |= chosen_by
    # A job that rewrites the file at each save gives how far it has come, and not its plan.
    is_progress = any(_is_measured(n, v) or n in ("step", "epoch") for n, v in every.items())
    so_far = ("total_steps", *(metrics.TOTAL_EPOCH_NAMES if is_progress else ()))
    return settings_in(document) or {n: v for n, v in flat.items() if n not in so_far}


def _parse_summary(data: bytes) -> object:
    document = jsontext.parse_object(data) or {}
    return WithBests(settings_in(document), bests_in(document))


def _is_result(name: str, value: object) -> bool:
    return _is_measured(name, value) or _OF_A_RESULT.search(name) is not None


def _is_measured(name: str, value: object) -> bool:
    return isinstance(value, float | list) and metrics.kind(name) <= metrics.Kind.TASK


def bests_in(document: Mapping[str, object]) -> dict[str, float]:
    """Returns the numbers that are called best, unless there are some for each of several runs."""
    nested = (value for value in document.values() if isinstance(value, dict))
    found = [bests for part in (document, *nested) if (bests := _called_best(part))]
    return found[0] if len(found) == 1 else {}


def _called_best(part: Mapping[str, object]) -> dict[str, float]:
    named = ((name, number(v)) for name, v in part.items() if "best" in metrics.words_of(name))
    return {name: value for name, value in named if value is not None}


FILES = (
    SettingsFiles(
        deferred(rf"(?i){_PREFIX}(summary|results?|report|metrics|best(_metrics|_info)?)\.json"),
        _parse_summary,
        is_record=False,
        is_closing=True,
        may_be_no_settings=True,
    ),
    SettingsFiles(
        deferred(rf"(?i){_PREFIX}(meta|metadata|info|manifest|specs?|exp|experiment)\.json"),
        _parse_description,
        is_record=False,
        may_be_no_settings=True,
    ),
)
