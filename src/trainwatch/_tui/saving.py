"""Saves the screen as an SVG file, never in a run's folder."""

from __future__ import annotations

import os
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from trainwatch._model.run import Run


def save_screen(svg: str, runs: Sequence[Run], tell: Callable[[str, str], None]) -> None:
    """On a thread, since the storage may hang."""
    threading.Thread(target=lambda: tell(*_save(svg, runs)), daemon=True).start()


def _save(svg: str, runs: Sequence[Run]) -> tuple[str, str]:
    taken = [(run.path if run.path.is_dir() else run.path.parent).resolve() for run in runs]
    cause = "every likely folder belongs to a run"
    for place in (os.curdir, os.path.expanduser("~"), tempfile.gettempdir()):
        try:
            folder = Path(place).resolve()
            if not any(map(folder.is_relative_to, taken)):
                prefix = time.strftime("trainwatch-%Y%m%d-%H%M%S-")
                descriptor, path = tempfile.mkstemp(".svg", prefix, folder)
                with open(descriptor, "w", encoding="utf-8") as file:
                    file.write(svg.replace("<svg ", '<svg xml:space="preserve" ', 1))
                return "Saved", path
        except OSError as error:
            cause = f"{place}: {error.strerror}"
    return "Not saved", cause
