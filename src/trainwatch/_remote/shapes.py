"""A run as plain values and back. Each field is checked against its declared type."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, get_type_hints

import msgspec

from trainwatch._model.run import ObservedRun

# The rules are applied on the near side, and points and samples go their own way.
_SENT = (
    "name status step max_steps epoch timing sources summary config plan resumes launches "
    "checkpoints recorded_best device crash process_gone pids tail problems tracking title "
    "job aliases unmerged_log status_reason corrections inferences"
)
FIELD_TYPES: Mapping[str, Any] = {
    **{name: kind for name, kind in get_type_hints(ObservedRun).items() if name in _SENT.split()},
    "config": dict[str, Any],
    "path": str,
}
# A track's name, its kind and its steps go as `samples:KIND:NAME`.
SAMPLES = "samples:"
POINT_BYTES = 16


def plain(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=str)


def checked(value: object, kind: Any) -> Any:
    """Raises ValueError for a value of another type."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def fields_of(run: ObservedRun) -> dict[str, object]:
    tracks = {f"{SAMPLES}{track.kind}:{track.name}": tuple(track.steps()) for track in run.samples}
    return {name: getattr(run, name) for name in FIELD_TYPES} | tracks
