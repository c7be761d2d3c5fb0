"""Defines the request to read a pane. It is apart so that making one imports no reader."""

from __future__ import annotations

from typing import NamedTuple

from trainwatch._model.log import Process
from trainwatch._system.tmux import PaneAddress


class PaneRequest(NamedTuple):
    """Which pane to read, and which job prints to it."""

    key: str
    address: PaneAddress
    # These describe the job, unless the user named the pane.
    process: Process | None = None
    terminal: str | None = None
    typed_names: tuple[str, ...] = ()
