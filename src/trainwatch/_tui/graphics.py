"""Whether the terminal has the kitty or the sixel protocol, and the size of its cells."""

from __future__ import annotations

import fcntl
import os
import re
import select
import struct
import termios
import tty
from typing import Literal, NamedTuple

# Every terminal answers the second question, so the first one's answer has come by then.
_QUESTIONS = b"\x1b_Gi=31,s=1,v=1,a=q,t=d,f=24;AAAA\x1b\\\x1b[c\r\x1b[K"
_ATTRIBUTES = re.compile(rb"\x1b\[\?([\d;]*)c")
_SIXEL_ATTRIBUTE = b"4"
_ANSWER_SECONDS = 2.0


class Graphics(NamedTuple):
    protocol: Literal["kitty", "sixel"]
    # In pixels.
    cell_width: int
    cell_height: int


class Overlay(NamedTuple):
    x: int
    y: int
    sequence: str


def cell_size() -> tuple[int, int] | None:
    """None where images cannot be placed: in a multiplexer, or with no size in pixels."""
    rows, columns, width, height = struct.unpack("4H", fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))
    is_shared = os.environ.get("TERM", "").startswith(("tmux", "screen")) or "TMUX" in os.environ
    if is_shared or "NO_COLOR" in os.environ or not (0 < columns <= width and 0 < rows <= height):
        return None
    return width // columns, height // rows


def ask_terminal() -> Literal["kitty", "sixel"] | None:
    """Only while Textual is suspended, as it would take the answers for keys."""
    modes, answers = termios.tcgetattr(0), b""
    try:
        tty.setcbreak(0)
        os.write(1, _QUESTIONS)
        while not _ATTRIBUTES.search(answers) and select.select([0], [], [], _ANSWER_SECONDS)[0]:
            if not (more := os.read(0, 1024)):
                break
            answers += more
    finally:
        termios.tcsetattr(0, termios.TCSANOW, modes)
    if b"i=31;OK" in answers:
        return "kitty"
    found = _ATTRIBUTES.search(answers)
    return "sixel" if found and _SIXEL_ATTRIBUTE in found[1].split(b";")[1:] else None
