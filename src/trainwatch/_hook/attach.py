"""This module adds the callback to Trainer's defaults as soon as transformers is imported.

transformers has no entry point for callbacks, so this relies on its `DEFAULT_CALLBACKS` list. For
`trainwatch-run python train.py`, the steps are these:

- `launcher` puts `startup/` on PYTHONPATH, and becomes the command.
- Python imports `startup/sitecustomize.py`, which calls `install`.
- The script imports `transformers.trainer`, and `_TrainerFinder` appends the callback.
- If no Trainer has begun to train by the time that the command exits, the user gets a warning.
"""

from __future__ import annotations

import atexit
import contextlib
import importlib.util
import os
import sys
import tempfile
from importlib.machinery import ModuleSpec
from types import ModuleType, TracebackType
from typing import Any

from .callback import TrainwatchCallback

# This variable names a temporary file, which the first process to begin training deletes. That may
# be a child, so a flag in memory would not do.
_PENDING = "TRAINWATCH_RUN_PENDING"


def _say(message: str) -> None:
    print(f"trainwatch-run: {message}", file=sys.stderr)


def _clear_pending() -> bool:
    """Deletes the pending file, and returns whether it was still there."""
    try:
        os.unlink(os.environ[_PENDING])
    except (KeyError, OSError):
        return False
    return True


class _LaunchedCallback(TrainwatchCallback):
    """The callback as `trainwatch-run` adds it. It also records an uncaught exception."""

    # The instance that most recently began to train.
    training: _LaunchedCallback | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any = None, **kwargs: Any) -> None:
        _clear_pending()
        super().on_train_begin(args, state)
        if _LaunchedCallback.training is None:
            _record_uncaught_exceptions()
        _LaunchedCallback.training = self


def _record_uncaught_exceptions() -> None:
    """Chains an exception hook that logs a crash, unless it is in a forked child."""
    previous, pid = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        with contextlib.suppress(Exception):
            if _LaunchedCallback.training is not None and os.getpid() == pid:
                _LaunchedCallback.training._record_crash(error)
        previous(kind, error, trace)

    sys.excepthook = hook


class _TrainerFinder:
    """An import hook that wraps the loader of `transformers.trainer`, and then removes itself."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "transformers.trainer":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_attach(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    _attach(module)

            loader.exec_module = execute_and_attach
        return spec


def _attach(trainer: ModuleType) -> None:
    defaults = getattr(trainer, "DEFAULT_CALLBACKS", None)
    if isinstance(defaults, list):
        defaults.append(_LaunchedCallback)
    else:
        _clear_pending()
        _say("cannot attach to this release of transformers; add TrainwatchCallback to the script")


def _report_if_never_attached(pid: int) -> None:
    if os.getpid() == pid and _clear_pending():
        _say("did not attach: no Hugging Face Trainer began to train")


def install() -> None:
    """Installs the import hook. The command's first process also arranges the warning at exit."""
    sys.meta_path.insert(0, _TrainerFinder())
    if os.environ.get("TRAINWATCH_RUN_PID") == str(os.getpid()) and _PENDING not in os.environ:
        with contextlib.suppress(OSError):
            descriptor, os.environ[_PENDING] = tempfile.mkstemp(prefix="trainwatch-run-")
            os.close(descriptor)
            atexit.register(_report_if_never_attached, os.getpid())
