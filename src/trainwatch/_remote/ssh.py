"""Starts trainwatch on another machine. Its paths go in the stream, and never in a command."""

from __future__ import annotations

import re
import subprocess
import threading
from collections import deque
from typing import IO

from trainwatch._remote.frames import GREETING, VERSION

FLAG = "--stream"
_LOGGED_IN = b"trainwatch-logged-in"
_MOST_BANNER_BYTES = 1024 * 1024
_SETTINGS_SECONDS = 10.0
_NOT_FOUND = 127
_BAD_USAGE = 2
# Where pip, pipx, uv and conda put it. A login without a terminal has few of them on its PATH.
_PLACES = (
    "trainwatch ~/.local/bin/trainwatch ~/.local/share/uv/tools/trainwatch-tui/bin/trainwatch "
    "~/.venv/bin/trainwatch ~/venv/bin/trainwatch ~/.pyenv/shims/trainwatch "
    "~/*conda*/bin/trainwatch ~/*forge*/bin/trainwatch /opt/conda/bin/trainwatch "
    "/usr/local/bin/trainwatch ~/Library/Python/*/bin/trainwatch"
)
# One line in single quotes, which any login shell passes on as it is.
_FIND_AND_START = (
    f"sh -c 'for t in {_PLACES}; do "
    f'command -v "$t" >/dev/null && exec "$t" {FLAG}; done; exit {_NOT_FOUND}\''
)
_NEEDS_AN_ANSWER = re.compile(
    r"Permission denied|Host key verification failed|Too many authentication"
)
_MEND = "`pip install --user .` or `uv tool install .` in a checkout there"


class LinkError(Exception):
    """Says why a link could not be opened, or has ended."""

    def __init__(self, cause: str, is_lasting: bool = False, needs_an_answer: bool = False) -> None:
        super().__init__(cause)
        # Trying again soon would not help.
        self.is_lasting = is_lasting or needs_an_answer
        # ssh wants a password, or a host key confirmed.
        self.needs_an_answer = needs_an_answer


def _options_for(host: str, may_ask: bool) -> list[str]:
    """Returns ssh's options. As with scp, they leave out what the user's settings add to a login.

    The link may use a shared connection, but opens one only if `ControlPersist` lets that outlive
    the link. Otherwise the user's later sessions would run through our ssh, and end with it.
    """
    options = ["-T", "-oRemoteCommand=none", "-oClearAllForwardings=yes", "-oPermitLocalCommand=no"]
    if not may_ask:
        options.append("-oBatchMode=yes")
    settings = _settings_for(host)
    persists = settings.get("controlpersist", "no") != "no"
    # A connection that was opened without the agent or X11 denies them to all who share it.
    forwards = any(settings.get(name, "no") != "no" for name in ("forwardagent", "forwardx11"))
    if persists and forwards and may_ask:
        return options  # Without it, the user would be asked again after each drop.
    if forwards or not persists:
        options.append("-oControlMaster=no")
    return [*options, "-x", "-oForwardAgent=no"]


def _settings_for(host: str) -> dict[str, str]:
    """Returns what the user's SSH configuration says for this host. It makes no connection."""
    try:
        done = subprocess.run(
            ["ssh", "-G", "--", host],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SETTINGS_SECONDS,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        return {}
    return dict(line.partition(" ")[::2] for line in done.stdout.splitlines())


class Link:
    """One ssh process, with a remote trainwatch on the other end of its pipes."""

    def __init__(self, host: str, command: str | None, may_ask: bool) -> None:
        """Unless it `may_ask`, ssh is kept from the terminal, which the screen may have."""
        start = f"{command} {FLAG}" if command else _FIND_AND_START
        try:
            options = _options_for(host, may_ask)
            self._process = subprocess.Popen(
                ["ssh", *options, "--", host, f"echo {_LOGGED_IN.decode()}; {start}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=not may_ask,
            )
        except OSError as error:
            raise LinkError(f"ssh cannot be run: {error.strerror}", is_lasting=True) from None
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self.to_remote: IO[bytes] = self._process.stdin
        self.from_remote: IO[bytes] = self._process.stdout
        self._said: deque[str] = deque(maxlen=4)
        self._listener = threading.Thread(
            target=self._listen, args=[self._process.stderr], daemon=True
        )
        self._listener.start()
        self._is_logged_in = self._has_greeted = False

    def greeting(self, logged_in: threading.Event) -> float:
        """Skips whatever the login prints, checks the version, and returns the remote time."""
        room = _MOST_BANNER_BYTES
        while room > 0 and (line := self.from_remote.readline(room)):
            room -= len(line)
            if _LOGGED_IN in line:
                self._is_logged_in = True
                logged_in.set()
            if found := re.search(GREETING + rb"(\d{1,9}) (\d{1,12}\.\d+)", line):
                if int(found[1]) != VERSION:
                    theirs = (
                        f"its trainwatch streams version {int(found[1])}, and this one {VERSION}"
                    )
                    raise LinkError(f"{theirs}; install this release with {_MEND}", is_lasting=True)
                self._has_greeted = True
                return float(found[2])
        if room > 0:
            raise EOFError
        raise LinkError("its login prints over 1 MiB, the limit", is_lasting=True)

    def close(self) -> None:
        """Ends ssh. The remote process then ends too, since its input has closed."""
        self._process.kill()

    def why_it_ended(self) -> LinkError:
        """Works out the cause from ssh's exit code and the last lines of its stderr."""
        try:
            code = self._process.wait(1)
        except subprocess.TimeoutExpired:
            code = None
        self._listener.join(0.2)  # A shared connection may hold the pipe open.
        last = self._said[-1] if self._said else ""
        if self._has_greeted:
            return LinkError(f"the link dropped{f' ({last})' if last else ''}")
        if self._is_logged_in and code == _NOT_FOUND:
            return LinkError(
                f"trainwatch is not found there; install it with {_MEND}, or give --remote-command",
                is_lasting=True,
            )
        if self._is_logged_in and code == _BAD_USAGE and FLAG in last:
            return LinkError(
                f"its trainwatch is too old to stream; install this release with {_MEND}",
                is_lasting=True,
            )
        needs_an_answer = not self._is_logged_in and any(map(_NEEDS_AN_ANSWER.search, self._said))
        return LinkError(last or f"ssh ended with code {code}", needs_an_answer=needs_an_answer)

    def _listen(self, errors: IO[bytes]) -> None:
        with errors:
            while line := errors.readline(300):
                if text := line.decode(errors="replace").strip():
                    self._said.append(text)
