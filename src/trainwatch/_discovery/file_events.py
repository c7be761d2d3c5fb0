"""Watches folders for file events. They only save time, since polls find every change anyway."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence

# watchfiles wakes this often to look for events.
_STEP_MS = 40
_UNHURRIED_STEP_MS = 400


class Watcher:
    """Calls `on_change` from a thread of its own. `failure` says why it has given up, if so."""

    def __init__(self, on_change: Callable[[set[str]], None]) -> None:
        self.failure: str | None = None
        self._on_change = on_change
        self._folders: frozenset[str] = frozenset()
        self._stop = threading.Event()
        self._step = _STEP_MS

    def watch(self, folders: Sequence[str], unhurried: bool = False) -> None:
        """Watches these folders only. A dataset beneath one could use up the system's watches."""
        wanted = frozenset(filter(os.path.isdir, folders))
        step = _UNHURRIED_STEP_MS if unhurried else _STEP_MS
        is_as_wanted = wanted <= self._folders and step == self._step
        if wanted and not is_as_wanted and self.failure is None:
            self.stop()
            self._folders, self._step = wanted, step
            self._stop = threading.Event()
            arguments = (sorted(wanted), step, self._stop)
            threading.Thread(target=self._run, args=arguments, name="events", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def _run(self, folders: list[str], step: int, stop: threading.Event) -> None:
        try:
            import watchfiles

            for changes in watchfiles.watch(
                *folders,
                watch_filter=None,
                debounce=2 * step,
                step=step,
                stop_event=stop,
                recursive=False,
                force_polling=False,
                raise_interrupt=False,
                ignore_permission_denied=True,
            ):
                self._on_change({path for _, path in changes})
        except FileNotFoundError:
            self._folders = frozenset()  # rotated away just now; the next call starts afresh
        except Exception as error:
            self.failure = str(error).partition(" about [")[0] or type(error).__name__
