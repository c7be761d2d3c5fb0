"""Watch a model train. `load` and `TrainwatchCallback` are the whole public API."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainwatch._api import load
    from trainwatch._hook.callback import TrainwatchCallback

__all__ = ["TrainwatchCallback", "load"]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    # Lazy, so that a training script which wants the callback imports nothing else.
    if name == "load":
        from trainwatch._api import load

        return load
    if name == "TrainwatchCallback":
        from trainwatch._hook.callback import TrainwatchCallback

        return TrainwatchCallback
    raise AttributeError(f"module 'trainwatch' has no attribute {name!r}")
