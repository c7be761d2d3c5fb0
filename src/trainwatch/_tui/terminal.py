"""Talking to the terminal past Textual, and noticing when it is gone."""

from __future__ import annotations

import os
import select
import threading
from collections.abc import Callable

from trainwatch._text.formatting import printable

BELL = "\a"
SAVE_TITLE, RESTORE_TITLE = "\x1b[22;2t", "\x1b[23;2t"


def title(text: str) -> str:
    return f"\x1b]2;{printable(text)[:200]}\a"


def through_tmux(sequence: str) -> str:
    """tmux passes a wrapped sequence on to the real terminal, if `allow-passthrough` lets it."""
    wrapped = sequence.replace("\x1b", "\x1b\x1b")
    return f"\x1bPtmux;{wrapped}\x1b\\" if os.environ.get("TMUX") else sequence


def desktop_notification(text: str) -> str:
    """Over SSH the terminal's make is unknown, so both common forms are sent."""
    text = printable(text).replace(";", ",")[:300]
    forms = (f"\x1b]9;trainwatch: {text}\a", f"\x1b]777;notify;trainwatch;{text}\a")
    return "".join(map(through_tmux, forms))


def when_gone(descriptor: int, action: Callable[[], None]) -> None:
    """A dropped connection may send no SIGHUP, and Textual would then spin on its input."""

    def wait() -> None:
        poller = select.poll()
        poller.register(descriptor, 0)  # Hang-ups and errors are always reported.
        if not poller.poll()[0][1] & select.POLLNVAL:  # macOS cannot poll a terminal
            action()

    threading.Thread(target=wait, name="hang-up", daemon=True).start()
