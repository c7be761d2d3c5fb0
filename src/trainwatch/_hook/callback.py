"""This module has the Trainer callback that appends to `trainwatch.jsonl`.

docs/sources.md describes the file's format.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
import time
from typing import Any, Callable

from .masking import mask, mask_text

FILE_NAME = "trainwatch.jsonl"
FORMAT_VERSION = 1
BEAT_SECONDS = 1.0


def pid_namespace() -> str:
    """Identifies this PID namespace. Containers may share a host name, but not their PIDs."""
    try:
        return os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""


def _plain(value: Any) -> object:
    """Converts a value that JSON cannot hold to a float, or else to None."""
    try:
        return float(value)  # NumPy scalars and one-element tensors
    except Exception:
        return None


def _settings(args: Any) -> object:
    """Returns the training arguments, with their secrets masked."""
    try:
        # The round trip leaves only plain values, which `mask` can see into.
        plain = json.dumps(args.to_dict(), default=_plain, skipkeys=True)
        return mask("", json.loads(plain))
    except Exception:
        return {}


def _ignore(*args: object, **kwargs: object) -> None:
    return None


class TrainwatchCallback:
    """Makes a run live between checkpoints: `Trainer(..., callbacks=[TrainwatchCallback()])`.

    It never raises into training. Trainer calls its callbacks by name, so it needs no base class.
    """

    def __init__(self) -> None:
        # This stays None in every callback but the one that writes.
        self._path: str | None = None
        self._next_heartbeat = 0.0
        self._may_end_mid_line = False
        self._has_warned = False

    def __getattr__(self, name: str) -> Callable[..., None]:
        # Releases of transformers keep adding events.
        if name.startswith("on_"):
            return _ignore
        raise AttributeError(name)

    def on_train_begin(self, args: Any, state: Any, control: Any = None, **kwargs: Any) -> None:
        self._guarded(self._begin, args, state)

    def on_step_end(self, args: Any, state: Any, control: Any = None, **kwargs: Any) -> None:
        if self._path is not None and time.monotonic() >= self._next_heartbeat:
            self._guarded(self._record, "beat", state)

    # A long evaluation or accumulation is a sign of life too.
    on_prediction_step = on_substep_end = on_step_end

    def on_log(
        self, args: Any, state: Any, control: Any = None, logs: Any = None, **kwargs: Any
    ) -> None:
        self._guarded(self._record, "log", state, metrics=logs)

    def on_train_end(self, args: Any, state: Any, control: Any = None, **kwargs: Any) -> None:
        self._guarded(self._record, "end", state)

    def _record_crash(self, error: BaseException) -> None:
        cause = f"{type(error).__name__}: {error}".rstrip(": ")
        self._guarded(self._write, {"event": "crash", "error": mask_text(cause[:2000])})

    def _begin(self, args: Any, state: Any) -> None:
        self._path = None
        if not state.is_world_process_zero:
            return
        # The script and the launcher may each have added a callback. The first one writes.
        if vars(state).setdefault("_trainwatch", id(self)) != id(self):
            return
        self._path = os.path.abspath(os.path.join(args.output_dir, FILE_NAME))
        os.makedirs(args.output_dir, exist_ok=True)
        # An earlier job may have died in the middle of a line.
        self._may_end_mid_line = os.path.isfile(self._path) and os.path.getsize(self._path) > 0
        start = {
            "trainwatch": FORMAT_VERSION,
            "event": "start",
            "step": state.global_step,
            "max_steps": state.max_steps,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "pid_namespace": pid_namespace(),
            "config": _settings(args),
        }
        self._write(start)

    def _record(self, event: str, state: Any, **fields: object) -> None:
        self._write({"event": event, "step": state.global_step, **fields})

    def _write(self, record: dict[str, object]) -> None:
        if self._path is None:
            return
        self._next_heartbeat = time.monotonic() + BEAT_SECONDS
        record["time"] = round(time.time(), 3)
        line = json.dumps(record, default=_plain, skipkeys=True) + "\n"
        data = ("\n" + line if self._may_end_mid_line else line).encode()
        self._may_end_mid_line = True
        # The file is opened for each line, so it comes back if deleted, and NFS flushes it.
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
        descriptor = os.open(self._path, flags, 0o666)
        try:
            self._may_end_mid_line = os.write(descriptor, data) < len(data)
        finally:
            os.close(descriptor)

    def _guarded(self, action: Callable[..., None], *args: object, **kwargs: object) -> None:
        """Runs an action and swallows any error. Only the first error is printed."""
        try:
            action(*args, **kwargs)
        except Exception as error:
            if not self._has_warned:
                self._has_warned = True
                with contextlib.suppress(Exception):
                    message = f"trainwatch: cannot write {self._path or FILE_NAME}: {error}"
                    print(f"{message}; training goes on", file=sys.stderr)
