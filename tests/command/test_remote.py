"""Over a real SSH connection on loopback, and inside tmux."""

import getpass
import os
import socket
import subprocess
import tempfile
from contextlib import contextmanager

import psutil
import pytest

from support.panes import program
from support.runs import history, save
from support.terminal import TRAINWATCH, Terminal, has_chart


@pytest.fixture
def ssh(tmp_path_factory):
    """Starts a server for the test, and gives the command that logs in to it."""
    sshd, keys = program("sshd"), tmp_path_factory.mktemp("ssh")
    for name in ("host", "user"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / name], check=True
        )
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    settings = (
        f"ListenAddress 127.0.0.1:{port}",
        f"HostKey {keys}/host",
        f"AuthorizedKeysFile {keys}/user.pub",
        "StrictModes no",
        "PidFile none",
        "PasswordAuthentication no",
    )
    (keys / "config").write_text("\n".join(settings))
    (keys / "known").write_text(f"[127.0.0.1]:{port} {(keys / 'host.pub').read_text()}")
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    with subprocess.Popen(
        [sshd, "-D", "-e", "-f", keys / "config"], stderr=subprocess.PIPE
    ) as server:
        assert any(b"listening" in line for line in server.stderr)
        options = [
            "-F",
            "none",
            "-o",
            f"UserKnownHostsFile={keys}/known",
            "-o",
            "IdentitiesOnly=yes",
        ]
        yield [
            "ssh",
            "-tt",
            *options,
            "-i",
            keys / "user",
            "-p",
            port,
            f"{getpass.getuser()}@127.0.0.1",
        ]
        server.terminate()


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
