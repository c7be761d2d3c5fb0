"""A real SSH server on loopback, and an `ssh` that knows it as gpu1, gpu2 and locked."""

import os
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

from support.panes import program, until
from support.runs import write
from support.slurm import free_port

PASSPHRASE = "open sesame"


@contextmanager
def sshd(folder):
    """`locked` wants a passphrase, and nothing listens at `dead`. `env` has that `ssh` first."""
    for name, phrase in (("host", ""), ("user", ""), ("locked", PASSPHRASE)):
        words = ["ssh-keygen", "-q", "-t", "ed25519", "-N", phrase, "-f", folder / name]
        subprocess.run(words, check=True)
    port, banner = free_port(), write(folder / "banner", "Authorised users only.\n")
    server = (
        f"ListenAddress 127.0.0.1:{port}",
        f"HostKey {folder}/host",
        f"AuthorizedKeysFile {folder}/user.pub {folder}/locked.pub",
        f"Banner {banner}",
        f"SetEnv HOME={folder}/home",
        # A login starts in its home.
        'ForceCommand cd && eval "$SSH_ORIGINAL_COMMAND"',
        "StrictModes no",
        "PidFile none",
        "PasswordAuthentication no",
    )
    client = (
        f"Host dead\nPort {free_port()}",
        f"Host locked\nIdentityFile {folder}/locked",
        f"Host gpu?\nIdentityFile {folder}/user",
        f"Host *\nHostName 127.0.0.1\nPort {port}\nIdentitiesOnly yes\nIdentityAgent none",
        f"UserKnownHostsFile {folder}/known",
    )
    write(folder / "known", f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    wrapper = (
        f'#!/bin/sh\nexec {program("ssh")} -F {write(folder / "client", chr(10).join(client))} "$@"'
    )
    write(folder / "bin" / "ssh", wrapper).chmod(0o755)
    (folder / "home" / ".local" / "bin").mkdir(parents=True)
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    words = [
        program("sshd"),
        "-D",
        "-E",
        folder / "log",
        "-f",
        write(folder / "server", "\n".join(server)),
    ]
    with subprocess.Popen(words) as process:
        try:
            until(lambda: (folder / "log").exists() and "listening" in (folder / "log").read_text())
            env = {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
            yield SimpleNamespace(folder=folder, home=folder / "home", pid=process.pid, env=env)
        finally:
            process.terminate()
