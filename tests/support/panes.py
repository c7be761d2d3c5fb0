"""A real tmux server of the test's own, with a shell in one pane."""

import os
import shlex
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager

import pytest


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def until(condition, seconds=60):
    """Waits for another process. Returns what the condition gave."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Tmux:
    def __init__(self, folder):
        # So that `tmux` alone finds this server, and no other.
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("TMUX")}
        # These would hide the pane's own size from what runs in it.
        self.env = {k: v for k, v in self.env.items() if k not in ("COLUMNS", "LINES")}
        self.env |= {"TMUX_TMPDIR": folder, "PS1": "box:~$ ", "LANG": "C.UTF-8", "HISTFILE": ""}

    def __call__(self, *words):
        command = [program("tmux"), "-u", "-f", os.devnull, *map(str, words)]
        return subprocess.run(command, env=self.env, capture_output=True, text=True).stdout

    @property
    def text(self):
        return self("capture-pane", "-p", "-J", "-S", "-")

    def enter(self, line):
        self("send-keys", "-l", line, ";", "send-keys", "Enter")

    def start(self, *words):
        self.enter(shlex.join(map(str, words)))

    def wait_for(self, text, seconds=60):
        until(lambda: text in self.text, seconds)


@contextmanager
def own_tmux(working_folder, history=2000, size=(100, 20)):
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        tmux = Tmux(folder)
        tmux(
            *("set", "-g", "history-limit", history, ";"),
            *("set", "-g", "default-command", "", ";"),
            *("set", "-g", "default-shell", "/bin/sh", ";"),
            *("new-session", "-d", "-x", size[0], "-y", size[1], "-c", working_folder),
        )
        try:
            # Typed any sooner, this would leave the first prompt in front of the next.
            until(lambda: tmux.text.strip())
            tmux.enter("PS1='box:~$ '")
            until(lambda: tmux.text.rstrip().endswith("box:~$"))
            yield tmux
        finally:
            tmux("kill-server")
