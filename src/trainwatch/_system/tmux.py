"""What a tmux pane shows. It only captures: no key is sent, and no option changed."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

_TIMEOUT_SECONDS = 3.0
_FACTS = (
    *("pane_id", "pane_tty", "history_size", "history_limit", "alternate_on"),
    *("?pane_start_command,1,0", "pane_current_path"),
)
_BETWEEN = "\t"
# tmux drops a tenth of its history at a time.
_FULL_SHARE = 0.89


class TmuxError(Exception):
    pass


class PaneGoneError(TmuxError):
    pass


class PaneAddress(NamedTuple):
    target: str
    # None for the server that tmux itself would choose.
    socket: str | None = None


class Capture(NamedTuple):
    # Wrapped lines are joined.
    lines: list[str]
    pane_id: str
    terminal: str
    folder: str
    # Whether it goes back to the start of the history, and whether that has lost lines.
    is_whole: bool
    has_overflowed: bool
    # A program such as an editor covers the pane.
    is_covered: bool
    runs_shell: bool


def pane_of(environment: Mapping[str, str]) -> PaneAddress | None:
    server, pane = environment.get("TMUX"), environment.get("TMUX_PANE")
    return PaneAddress(pane, server.rsplit(",", 2)[0]) if server and pane else None


def capture(pane: PaneAddress, rows_back: int | None = None) -> Capture:
    # tmux would take a last semicolon for the end of its command.
    target = ("-t", pane.target.rstrip(";"))
    start = "-" if rows_back is None else f"-{rows_back}"
    facts = _BETWEEN.join(f"#{{{name}}}" for name in _FACTS)
    printed = _ask(
        pane,
        *("capture-pane", "-p", "-J", "-S", start, *target, ";"),
        *("display-message", "-p", *target, facts),
    )
    *lines, last = printed.removesuffix("\n").split("\n")
    try:
        pane_id, terminal, size, limit, covered, has_command, folder = last.split(_BETWEEN, 6)
        is_whole = rows_back is None or int(size) <= rows_back
        has_overflowed = int(size) >= _FULL_SHARE * int(limit)
    except ValueError:
        raise TmuxError("tmux gave an answer that is not understood") from None
    return Capture(
        lines,
        pane_id,
        terminal,
        folder,
        is_whole,
        has_overflowed,
        covered == "1",
        has_command == "0",
    )


def _ask(pane: PaneAddress, *words: str) -> str:
    server = ("-S", pane.socket) if pane.socket else ()
    try:
        done = subprocess.run(
            ["tmux", "-u", *server, *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except FileNotFoundError:
        raise TmuxError("tmux is not on the PATH") from None
    except subprocess.TimeoutExpired:
        raise TmuxError("tmux does not answer") from None
    if done.returncode:
        message = os.fsdecode(done.stderr).strip()[:200]
        is_gone = message.startswith(("can't find", "no server", "error connecting", "no current"))
        raise (PaneGoneError if is_gone else TmuxError)(f"tmux says: {message}")
    return done.stdout.decode(errors="replace")
