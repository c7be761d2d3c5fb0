"""Finds the settings that a JSON log holds: in its first record, or under a key of their own."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from trainwatch._formats.column_names import is_axis
from trainwatch._formats.fields import tabulate
from trainwatch._formats.settings import flatten
from trainwatch._model import metrics
from trainwatch._model.log import Log
from trainwatch._model.usual_settings import count_usual_settings

_LEAST_USUAL = 3
_DEEPEST = 20
_WRAPPERS = (
    *("config", "configuration", "cfg", "args", "hparams", "hyperparameters", "hyperparams"),
    *("params", "settings"),
)


def settings_in(document: object) -> Mapping[str, object]:
    """Returns what a JSON object has under a key such as `config`."""
    found = (document.get(key) for key in _WRAPPERS) if isinstance(document, dict) else ()
    wrapped = next((value for value in found if isinstance(value, dict)), None)
    return flatten(wrapped).values if wrapped else {}


class OpeningSettings:
    """Moves the values of such a record from the curves to the config.

    They are read as a record first, since they may give a total, or tell several runs apart.
    """

    def __init__(self) -> None:
        self._settings: Mapping[str, object] = {}
        self._names: frozenset[str] = frozenset()

    def see(self, record: dict[str, Any]) -> dict[str, Any]:
        """Takes the first record, and returns what is to be read of it."""
        settings = settings_in(record) or flatten(record).values
        is_result = any(is_axis(name) or metrics.kind(name) <= metrics.Kind.TASK for name in record)
        if is_result or count_usual_settings(settings) < _LEAST_USUAL:
            return record
        record = _without_lists(record)
        self._settings, self._names = settings, frozenset(tabulate([record]).columns)
        return record

    def added_to(self, logs: Sequence[Log]) -> Sequence[Log]:
        """Returns the logs. Of several runs, the record may describe only the first."""
        if not self._settings or len(logs) != 1:
            return logs
        [log] = logs
        series = {n: one for n, one in log.series.items() if n not in self._names or len(one) > 1}
        curves = log.curves._replace(series=series)
        return [dataclasses.replace(log, curves=curves, config={**self._settings, **log.config})]


def _without_lists(record: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    """Leaves out the lists, each of which would be reported as a value that is no number."""
    return {
        name: _without_lists(value, depth + 1) if isinstance(value, dict) else value
        for name, value in record.items()
        if not isinstance(value, list) and depth < _DEEPEST
    }
