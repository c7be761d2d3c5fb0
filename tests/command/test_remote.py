"""Over a real SSH connection on loopback, and inside tmux."""

import subprocess
import tempfile
from contextlib import contextmanager

import psutil
import pytest

from support.panes import program
from support.runs import history, save
from support.ssh import sshd
from support.terminal import TRAINWATCH, Terminal, has_chart


@pytest.fixture
def ssh(tmp_path_factory):
    """The command that logs in to a server of the test's own."""
    with sshd(tmp_path_factory.mktemp("ssh")) as server:
        yield [server.folder / "bin" / "ssh", "-tt", "gpu1"]


@contextmanager
def tmux():
    with tempfile.TemporaryDirectory() as folder:
        command = f"LANG=C.UTF-8 {program('tmux')} -u -f /dev/null -S {folder}/socket"
        try:
            yield command
        finally:
            subprocess.run(f"{command} kill-server", shell=True)


def draws_resizes_and_takes_keys(terminal):
    terminal.wait_for(has_chart)
    terminal.resize(160, 45)
    terminal.wait_for("Latest steps")
    terminal.type("3")
    terminal.wait_for("20 steps")


@pytest.mark.parametrize("prelude", ["", "trap '' HUP;"], ids=["with SIGHUP", "without"])
def test_when_the_connection_dies_it_exits(ssh, tmp_path, prelude):
    save(tmp_path / "run", history(100))
    remote = f"{prelude} echo $$ > {tmp_path}/pid; LANG=C.UTF-8 exec {TRAINWATCH} {tmp_path}/run"
    with Terminal([*ssh, remote]) as terminal:
        draws_resizes_and_takes_keys(terminal)
        monitor = psutil.Process(int((tmp_path / "pid").read_text()))
        terminal.process.kill()
        alive = psutil.wait_procs([monitor], 5)[1]
        # A container's first process may not reap orphans.
        assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_under_tmux_it_carries_on(ssh, tmp_path):
    save(tmp_path, history(100))
    with tmux() as command:
        with Terminal([*ssh, f"{command} new '{TRAINWATCH} {tmp_path}'"]) as terminal:
            draws_resizes_and_takes_keys(terminal)
        save(tmp_path, history(200))
        with Terminal([*ssh, f"{command} attach"]) as terminal:
            terminal.wait_for("step 200/1,000")
            terminal.type("q")
            assert terminal.wait_for_exit() == 0
