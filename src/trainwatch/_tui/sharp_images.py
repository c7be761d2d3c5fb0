"""Puts sharp images over their half blocks, which stay beneath as what any terminal shows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from textual.app import App

from trainwatch._tui import graphics
from trainwatch._tui.canvas import Canvas
from trainwatch._tui.graphics import Graphics, Overlay
from trainwatch._tui.session import Session

_DELETE_KITTY_IMAGES = "\x1b_Ga=d,d=A,q=2\x1b\\"


class SharpImages:
    def __init__(
        self, app: App[None], session: Session, send: Callable[[str], None], ascii_only: bool
    ) -> None:
        self._app, self._session, self._send = app, session, send
        self._is_known = ascii_only
        self._protocol: Literal["kitty", "sixel"] | None = None
        self._wanted: Sequence[Overlay] = []
        self._due_on: Canvas | None = None

    def prepare(self) -> None:
        """The terminal is asked when the first image is due, so that no start waits for it."""
        size = None if self._app.is_headless else graphics.cell_size()
        if size and not self._is_known:
            self._is_known = True
            with self._app.suspend():
                self._protocol = graphics.ask_terminal()
        self._session.graphics = (
            Graphics(self._protocol, *size) if self._protocol and size else None
        )

    def place(self, overlays: Sequence[Overlay], canvas: Canvas) -> None:
        left, top = canvas.region.offset if overlays else (0, 0)
        wanted = [Overlay(left + x, top + y, sequence) for x, y, sequence in overlays]
        if wanted != self._wanted:
            self._wanted, self._due_on = wanted, canvas
            canvas.draw_again()  # Text that is drawn again wipes a sixel image.

    def restore(self, canvas: Canvas) -> None:
        """After a new layout, as for a toast, which draws all the text again."""
        if self._wanted:
            self._due_on = canvas
            canvas.draw_again()

    def after_display(self) -> None:
        if self._due_on and self._due_on.is_drawn:
            placed = (f"\x1b7\x1b[{y + 1};{x + 1}H{text}\x1b8" for x, y, text in self._wanted)
            self._send(_DELETE_KITTY_IMAGES * (self._protocol == "kitty") + "".join(placed))
            self._due_on = None
