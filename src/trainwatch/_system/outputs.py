"""This module finds where a process's output goes. It never opens a pipe or a terminal."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

import psutil

from trainwatch._system.tmux import PaneAddress, pane_of

_LONGEST_PIPELINE = 4


class Outputs(NamedTuple):
    """The destinations of a process's standard output and standard error."""

    files: tuple[str, ...] = ()
    terminal: str | None = None
    # The pane that its environment names. Only tmux can say whether that is really its terminal.
    pane: PaneAddress | None = None
    in_screen: bool = False
    is_piped: bool = False

    @property
    def description(self) -> str:
        if self.files:
            return " and ".join(self.files)
        if self.terminal and self.pane:
            return f"tmux pane {self.pane.target}"
        if self.terminal:
            return (
                f"{'a GNU screen window' if self.in_screen else 'the terminal'} ({self.terminal})"
            )
        return "a pipe to another program" if self.is_piped else "nowhere"


def outputs_of(process: psutil.Process) -> Outputs:
    targets = list(dict.fromkeys(_targets(process, _LONGEST_PIPELINE)))
    files = tuple(path for path in targets if os.path.isabs(path) and os.path.isfile(path))
    terminal = next((path for path in targets if path.startswith(("/dev/pts/", "/dev/tty"))), None)
    environment = process.environ() if terminal else {}
    is_piped = any(path.startswith(("pipe:", "socket:")) for path in targets)
    return Outputs(files, terminal, pane_of(environment), "STY" in environment, is_piped)


def files_written_by(pid: int) -> list[str]:
    """Returns the files that a process has open for writing, apart from its standard streams."""
    with contextlib.suppress(psutil.Error, OSError):
        files = psutil.Process(pid).open_files()
        return [file.path for file in files if file.fd > 2 and getattr(file, "mode", "w") != "r"]
    return []


def _targets(process: psutil.Process, hops: int) -> Iterator[str]:
    """Yields where the output ends up, following up to `hops` pipes.

    For `python train.py | grep loss | tee log.txt`, that is `log.txt`.
    """
    if not os.path.isdir("/proc/self/fd"):
        yield from (file.path for file in process.open_files() if file.fd in (1, 2))
        yield from filter(None, [process.terminal()])
        return
    for target in dict.fromkeys(_link(process.pid, number) for number in (1, 2)):
        reader = _reader_of(target, process) if target.startswith("pipe:") and hops else None
        if reader is None:
            yield target
        elif reader.name() == "tee" and (copies := files_written_by(reader.pid)):
            yield copies[0]
        else:
            yield from _targets(reader, hops - 1)


def _reader_of(pipe: str, writer: psutil.Process) -> psutil.Process | None:
    """Finds the process that reads a pipe, among the children of the writer's ancestors."""
    for parent in writer.parents()[:3]:
        for other in parent.children():
            if other.pid != writer.pid and _link(other.pid, 0) == pipe:
                return other
    return None


def _link(pid: int, descriptor: int) -> str:
    try:
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    except OSError:
        return ""
