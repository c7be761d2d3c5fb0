"""This module captures what a tmux pane shows. It sends no key, and changes no option."""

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
_LISTED_FACTS = ("pane_id", "pane_tty", "pane_current_command", "pane_current_path")
_SHELLS = ("bash", "zsh", "sh", "dash", "fish", "ksh", "tcsh", "csh", "nu")
_SEPARATOR = "\t"
# tmux drops a tenth of a full history at a time, so one this full may have lost lines.
_FULL_SHARE = 0.89


class TmuxError(Exception):
    """tmux could not be run, or it failed."""


class PaneGoneError(TmuxError):
    """The pane, or its whole server, does not exist."""


class PaneAddress(NamedTuple):
    """A pane, as tmux's `-t` and `-S` options name it."""

    target: str
    # None means the server that tmux would choose by itself.
    socket: str | None = None


class Capture(NamedTuple):
    """The text of a pane at one moment, in which wrapped lines are joined."""

    lines: list[str]
    pane_id: str
    terminal: str
    folder: str
    # Whether it goes back to the start of the history, and whether that has lost lines.
    is_whole: bool
    has_overflowed: bool
    # Whether a full-screen program, such as an editor, covers the pane.
    is_covered: bool
    runs_shell: bool


class IdlePane(NamedTuple):
    """A pane in which no job runs."""

    id: str
    socket: str
    terminal: str
    folder: str


def pane_of(environment: Mapping[str, str]) -> PaneAddress | None:
    """Returns the pane that a process's environment says it was started in."""
    server, pane = environment.get("TMUX"), environment.get("TMUX_PANE")
    return PaneAddress(pane, server.rsplit(",", 2)[0]) if server and pane else None


def capture(pane: PaneAddress, rows_back: int | None = None) -> Capture:
    """Captures a pane with `rows_back` rows of its history, or with all of it."""
    # tmux would take a last semicolon for the end of its command.
    target = ("-t", pane.target.rstrip(";"))
    start = "-" if rows_back is None else f"-{rows_back}"
    facts = _SEPARATOR.join(f"#{{{name}}}" for name in _FACTS)
    printed = _run_tmux(
        pane,
        *("capture-pane", "-p", "-J", "-S", start, *target, ";"),
        *("display-message", "-p", *target, facts),
    )
    *lines, last = printed.removesuffix("\n").split("\n")
    try:
        pane_id, terminal, size, limit, covered, has_command, folder = last.split(_SEPARATOR, 6)
        is_whole = rows_back is None or int(size) <= rows_back
        has_overflowed = int(size) >= _FULL_SHARE * int(limit)
    except ValueError:
        raise TmuxError("tmux gave an answer that is not understood") from None
    return Capture(
        lines,
        pane_id,
        terminal,
        folder,
        is_whole=is_whole,
        has_overflowed=has_overflowed,
        is_covered=covered == "1",
        runs_shell=has_command == "0",
    )


def idle_panes() -> list[IdlePane]:
    """Lists the panes of the user's server that are back at their shell, or in which we run."""
    inside = os.environ.get("TMUX", "").rsplit(",", 2)[0]
    folder = os.environ.get("TMUX_TMPDIR") or "/tmp"
    socket = inside or os.path.join(folder, f"tmux-{os.getuid()}", "default")
    if not os.path.exists(socket):
        return []
    facts = _SEPARATOR.join(f"#{{{name}}}" for name in _LISTED_FACTS)
    try:
        rows = _run_tmux(PaneAddress("", socket), "list-panes", "-a", "-F", facts).split("\n")
    except PaneGoneError:
        return []
    ours = os.environ.get("TMUX_PANE") if inside else None
    cells = (row.split(_SEPARATOR, 3) for row in rows if row.count(_SEPARATOR) >= 3)
    return [
        IdlePane(pane, socket, terminal, folder)
        for pane, terminal, program, folder in cells
        if program in _SHELLS or pane == ours
    ]


def shell_lines(pane: IdlePane) -> list[str]:
    """Returns all that a pane's shell has shown, even if a full-screen program now covers it."""
    command = f"capture-pane -p -J -t '{pane.id}'"
    covered, uncovered = f"{command} -S - -E -1 ; {command} -a", f"{command} -S -"
    # tmux makes the choice, since our own screen may cover the pane at any moment.
    # With -F, `if-shell` tests a format and starts no shell.
    words = ("if-shell", "-F", "-t", pane.id, "#{alternate_on}", covered, uncovered)
    return _run_tmux(PaneAddress(pane.id, pane.socket), *words).split("\n")


def _run_tmux(pane: PaneAddress, *words: str) -> str:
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
