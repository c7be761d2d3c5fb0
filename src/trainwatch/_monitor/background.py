"""Loads what the screen asks for on a thread of its own, since that may be slow or hang."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

from trainwatch._formats.io.failures import problem_of
from trainwatch._hook.masking import mask_text
from trainwatch._model.problem import ProblemKind

_T = TypeVar("_T")
_KEPT = 6
# A file may have been caught while it was being written.
_RETRY_SECONDS = 1.0


def cause_of(error: Exception) -> str:
    """Words an error from loading a sample for the user, with any secret masked."""
    problem = problem_of("", error)
    is_malformed = problem.kind is ProblemKind.INTERNAL
    return mask_text(f"is damaged: {error}"[:300] if is_malformed else problem.cause)


class Background(Generic[_T]):
    """Loads only what was last asked for, so that a held key builds no queue.

    It keeps a few earlier results, and loads one that is not whole again after a second.
    """

    def __init__(self, on_loaded: Callable[[], None], is_whole: Callable[[_T], bool]) -> None:
        self._on_loaded, self._is_whole = on_loaded, is_whole
        self._results: dict[Hashable, _T] = {}
        self._wanted: Mapping[Hashable, Callable[[], _T]] = {}
        self._news = threading.Condition()
        self._thread: threading.Thread | None = None

    def get(self, wanted: Mapping[Hashable, Callable[[], _T]]) -> list[_T | None]:
        """Returns each result, or None while it is loading. The functions must not raise."""
        with self._news:
            self._wanted = wanted
            found = [self._results.get(key) for key in wanted]
            if any(result is None for result in found):
                self._news.notify()
        if self._thread is None and wanted:
            self._thread = threading.Thread(target=self._work, name="samples", daemon=True)
            self._thread.start()
        return found

    def _work(self) -> None:
        while True:
            with self._news:
                due = [key for key in self._wanted if key not in self._results]
                if not due:
                    is_timeout = not self._news.wait(_RETRY_SECONDS if self._broken() else None)
                    due = self._broken() if is_timeout else []
                jobs = [(key, self._wanted[key]) for key in due]
            for key, load in jobs:
                result = load()
                with self._news:
                    self._results[key] = result
                    for old in [k for k in self._results if k not in self._wanted][:-_KEPT]:
                        del self._results[old]
                self._on_loaded()

    def _broken(self) -> list[Hashable]:
        loaded = (key for key in self._wanted if key in self._results)
        return [key for key in loaded if not self._is_whole(self._results[key])]
