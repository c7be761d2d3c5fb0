"""This module shows images at full resolution, in the kitty or the sixel graphics protocol.

A view always draws an image as half blocks, which any terminal can show. Where the terminal can do
better, `ImageLayer` writes the real image over those cells after Textual has drawn them.
"""

from __future__ import annotations

import fcntl
import os
import re
import select
import struct
import termios
import tty
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from textual.app import App

from trainwatch._tui.canvas import Canvas

# The first query asks about kitty graphics, and the second for the device attributes. Every
# terminal answers the second, so there is no need to wait out a timeout for the first.
_QUERIES = b"\x1b_Gi=31,s=1,v=1,a=q,t=d,f=24;AAAA\x1b\\\x1b[c\r\x1b[K"
_ATTRIBUTES = re.compile(rb"\x1b\[\?([\d;]*)c")
_SIXEL_ATTRIBUTE = b"4"
_ANSWER_SECONDS = 2.0


class Graphics(NamedTuple):
    """The terminal's graphics protocol, and the size of its cells in pixels."""

    protocol: Literal["kitty", "sixel"]
    cell_width: int
    cell_height: int


class PlacedImage(NamedTuple):
    """The escape sequence that draws an image, and the cell of its top left corner."""

    x: int
    y: int
    sequence: str


def cell_size() -> tuple[int, int] | None:
    """Returns a cell's width and height in pixels, or None if images cannot be placed.

    They cannot be placed inside a multiplexer, or if the terminal reports no size in pixels.
    """
    rows, columns, width, height = struct.unpack("4H", fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))
    is_multiplexed = (
        os.environ.get("TERM", "").startswith(("tmux", "screen")) or "TMUX" in os.environ
    )
    if (
        is_multiplexed
        or "NO_COLOR" in os.environ
        or not (0 < columns <= width and 0 < rows <= height)
    ):
        return None
    return width // columns, height // rows


def ask_terminal() -> Literal["kitty", "sixel"] | None:
    """Asks which protocol the terminal has.

    Textual must be suspended meanwhile, or it would read the answers as keys.
    """
    modes, answers = termios.tcgetattr(0), b""
    try:
        tty.setcbreak(0)
        os.write(1, _QUERIES)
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


_DELETE_KITTY_IMAGES = "\x1b_Ga=d,d=A,q=2\x1b\\"


class ImageLayer:
    """Keeps the full-resolution images on screen in step with the text beneath them.

    For example, a view draws a new sample and calls for `place`. That has the canvas send its text
    again, which wipes any old sixel image. Once Textual has displayed that text, `after_display`
    writes the new images over it.
    """

    def __init__(self, app: App[None], send: Callable[[str], None], ascii_only: bool) -> None:
        self._app = app
        self._send = send
        self._is_protocol_known = ascii_only
        self._protocol: Literal["kitty", "sixel"] | None = None
        self._wanted: Sequence[PlacedImage] = []
        # The canvas whose text must be displayed before the images are written.
        self._due_on: Canvas | None = None

    def detect_graphics(self) -> Graphics | None:
        """Returns what the terminal supports. It is asked only once, when an image is first due."""
        size = None if self._app.is_headless else cell_size()
        if size and not self._is_protocol_known:
            self._is_protocol_known = True
            with self._app.suspend():
                self._protocol = ask_terminal()
        return Graphics(self._protocol, *size) if self._protocol and size else None

    def place(self, images: Sequence[PlacedImage], canvas: Canvas) -> None:
        """Sets the images to show. Their positions are relative to the canvas."""
        left, top = canvas.region.offset if images else (0, 0)
        wanted = [PlacedImage(left + x, top + y, sequence) for x, y, sequence in images]
        if wanted != self._wanted:
            self._wanted, self._due_on = wanted, canvas
            canvas.draw_again()  # Text that is drawn again wipes a sixel image.

    def restore(self, canvas: Canvas) -> None:
        """Has the images written again after a new layout, as for a toast, has wiped them."""
        if self._wanted:
            self._due_on = canvas
            canvas.draw_again()

    def after_display(self) -> None:
        """Writes the images that are due, if the text beneath them is now on screen."""
        if not (self._due_on and self._due_on.is_drawn):
            return
        sequences = [_DELETE_KITTY_IMAGES] if self._protocol == "kitty" else []
        for x, y, image in self._wanted:
            # Save the cursor, move to the image's cell, draw it, and restore the cursor.
            sequences.append(f"\x1b7\x1b[{y + 1};{x + 1}H{image}\x1b8")
        self._send("".join(sequences))
        self._due_on = None
