"""Which pane to read, and whose it is."""

from __future__ import annotations

from typing import NamedTuple

from trainwatch._model.log import Process
from trainwatch._system.tmux import PaneAddress


class PaneRequest(NamedTuple):
    key: str
    address: PaneAddress
    # Of the job, unless the user named the pane.
    process: Process | None = None
    terminal: str | None = None
    typed_names: tuple[str, ...] = ()
