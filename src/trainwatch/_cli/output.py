"""Writes to the standard streams, in the characters that the terminal can show."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Iterator

from trainwatch._text.formatting import printable, to_ascii

_PLAIN_TERMINALS = ("linux", "dumb", "vt100", "vt102", "vt220", "ansi")


def replace_closed_streams() -> None:
    """Sends a stream to the null device, if the program was started with it closed."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115


def needs_ascii() -> bool:
    """Whether the locale or the terminal cannot show Unicode.

    Python turns the C locale into UTF-8 by itself, so the environment is consulted too.
    """
    variables = [os.environ.get(name) for name in ("LC_ALL", "LC_CTYPE", "LANG")]
    if sys.flags.utf8_mode and variables[1] in ("C.UTF-8", "C.utf8", "UTF-8"):
        variables[1] = None  # Python's own doing
    locale = next(filter(None, variables), "UTF-8")
    encoding = (sys.stdout.encoding or "").lower()
    unicode = "utf" in encoding and locale not in ("C", "POSIX")
    unicode &= "." not in locale or "utf" in locale.lower()
    return not unicode or os.environ.get("TERM") in _PLAIN_TERMINALS


class Output:
    """Prints lines with no control characters, and survives a stream that cannot be written."""

    def __init__(self, ascii_only: bool) -> None:
        self.ascii_only = ascii_only
        # A full disk, or a reader that has left, must cost neither a verdict nor a notification.
        self.unwritable = self.reader_left = False
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="replace")

    def say(self, line: str) -> None:
        with self.writing():
            print(self._shown(line))

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Flushes what the block writes to stdout, and records a failure instead of raising it."""
        try:
            yield
            sys.stdout.flush()
        except BrokenPipeError:
            self.reader_left = True
        except OSError as error:
            if not self.unwritable:
                self.warn(f"standard output cannot be written: {error.strerror}")
            self.unwritable = True

    def warn(self, line: str) -> None:
        with contextlib.suppress(OSError):
            print(self._shown(f"trainwatch: {line}"), file=sys.stderr, flush=True)

    def _shown(self, line: str) -> str:
        return to_ascii(printable(line)) if self.ascii_only else printable(line)
