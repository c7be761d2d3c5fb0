"""The paths that running processes name or have open. It only looks."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

import psutil


class ProcessPaths(NamedTuple):
    # Its id and its script, for a person to find it by.
    title: str
    folder: str
    # Its arguments and the values in its environment, any of which may hold a path.
    words: list[str]
    open_files: list[str]


def paths_of_processes() -> Iterator[ProcessPaths]:
    """Of each other process on this machine, whatever we are allowed to see."""
    for process in psutil.process_iter():
        facts = {}
        with contextlib.suppress(psutil.Error, OSError):
            facts = process.as_dict(["cmdline", "cwd", "environ", "open_files"])
        words = facts.get("cmdline")
        if not words or process.pid == os.getpid():
            continue
        script = next((word for word in words[:4] if word.endswith((".py", ".sh"))), words[0])
        yield ProcessPaths(
            f"{process.pid} ({os.path.basename(script.partition(' ')[0])})",
            facts["cwd"] or "",
            [*words, *(facts["environ"] or {}).values()],
            [file.path for file in facts["open_files"] or ()] + _mapped_files(process.pid),
        )


def _mapped_files(pid: int) -> list[str]:
    """safetensors maps a file and closes it.

    psutil would read `smaps` for this, which walks the process's pages and so slows it.
    """
    try:
        with open(f"/proc/{pid}/maps", "rb") as maps:
            paths = {line[line.index(b" /") + 1 : -1] for line in maps if b" /" in line}
    except OSError:
        return []
    return list(map(os.fsdecode, paths))
