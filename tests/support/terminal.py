"""A real pseudo-terminal, with pyte as its screen."""

import contextlib
import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

import pyte

BIN = Path(sys.executable).parent
TRAINWATCH = str(BIN / "trainwatch")
# Keyboard protocols and mode queries, which pyte would print or choke on.
_BEYOND_PYTE = re.compile(rb"\x1b\[[<>=?][\d;]*(u|\$p|m|q)|\x1bP.*?\x1b\\")
_AMBIENT = ("TMUX", "NO_COLOR", "LC_ALL", "LC_CTYPE", "COLUMNS", "LINES", "COLORFGBG")


def has_chart(text):
    return any("\u2801" <= character <= "\u28ff" for character in text)


class Terminal:
    def __init__(self, command, size=(80, 24), env=None, controlling=True, cwd=None):
        self.screen = pyte.Screen(*size)
        self.received = b""
        self._stream = pyte.ByteStream(self.screen)
        self._master, self._slave = os.openpty()
        self.resize(*size)
        self.modes_at_start = termios.tcgetattr(self._slave)
        environment = {name: value for name, value in os.environ.items() if name not in _AMBIENT}
        # So that no monitor comes back as another left it.
        self._state = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        environment |= {"XDG_STATE_HOME": self._state.name}
        environment |= {"TERM": "xterm-256color", "LANG": "C.UTF-8", **(env or {})}
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=self._slave,
            stdout=self._slave,
            stderr=self._slave,
            env=environment,
            cwd=cwd,
            start_new_session=True,
            # Without a controlling terminal, a hang-up sends no SIGHUP.
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if controlling else None,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.hang_up()
        self._state.cleanup()

    @property
    def text(self):
        rows = (self.screen.buffer[row] for row in range(self.screen.lines))
        columns = range(self.screen.columns)
        return "\n".join("".join(row[column].data for column in columns) for row in rows)

    @property
    def restored(self):
        """Whether the modes, the main screen and the cursor are as they were at the start."""
        undone = (b"?1049h", b"?1049l"), (b"?25l", b"?25h"), (b"?1000h", b"?1000l")
        back = all(self.received.rfind(off) > self.received.rfind(on) for on, off in undone)
        return back and termios.tcgetattr(self._master) == self.modes_at_start

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._master, keys.encode())

    def hang_up(self):
        for descriptor in {self._master, self._slave} - {None}:
            os.close(descriptor)
        self._master = self._slave = None

    def read(self, seconds):
        """Takes in what arrives within that time. Returns when its last byte did, or None."""
        data, arrived = b"", None
        while select.select([self._master], [], [], 0.002 if data else seconds)[0]:
            with contextlib.suppress(OSError):
                data += os.read(self._master, 1 << 16)
                arrived = time.perf_counter()
            if arrived is None:
                break
        self.received += data
        self._stream.feed(_BEYOND_PYTE.sub(b"", data))
        return arrived

    def wait_for(self, wanted, seconds=30):
        """Until the screen holds some text, or satisfies a function. Returns when it did."""
        shown = wanted if callable(wanted) else lambda text: wanted in text
        deadline, arrived = time.perf_counter() + seconds, time.perf_counter()
        while not shown(self.text):
            assert time.perf_counter() < deadline, f"never saw {wanted!r} in:\n{self.text}"
            arrived = self.read(0.05) or arrived
        return arrived

    def wait_for_exit(self, seconds=30):
        self.wait_for(lambda _: self.process.poll() is not None, seconds)
        self.read(0.05)
        return self.process.returncode
