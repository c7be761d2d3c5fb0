"""The other viewers, each installed into an environment of its own."""

import json
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import probe

PACKAGES = {
    "terminalboard": ("terminalboard==0.5.3", "plotext<6"),
    "lightning-metrics-tui": ("lightning-metrics-tui==0.2.0", "plotext<6"),
    "wandb": ("wandb==0.32.0",),
    "tensorboard": ("tensorboard==2.22.0",),
}


def program(cache, name):
    environment, uv = cache / "peers" / name, Path(sys.executable).with_name("uv")
    if not environment.exists():
        subprocess.run([uv, "venv", "-q", "-p", sys.executable, environment], check=True)
        install = [uv, "pip", "install", "-q", "--compile-bytecode", "-p", environment]
        subprocess.run([*install, *PACKAGES[name]], check=True)
    return environment / "bin"


def terminalboard(cache, folder, repeats):
    command = [program(cache, "terminalboard") / "terminalboard", folder]
    return probe.opening(command, lambda text: "loss" in text and _has_plot(text), repeats)


def lightning_metrics_tui(cache, folder, repeats):
    command = [program(cache, "lightning-metrics-tui") / "ltui", folder]
    return probe.opening(command, lambda text: "loss" in text and _has_plot(text), repeats)


def wandb_leet(cache, folder, env):
    """Seconds until it charts the metric that only the last step has. It draws as it reads."""
    command = [
        program(cache, "wandb") / "wandb",
        "leet",
        next(folder.glob("wandb/*-run-*/*.wandb")),
    ]
    with probe.Terminal(command, probe.SIZE, env) as terminal:
        drawn = terminal.wait_for(lambda text: "at_the_end" in text, 300)
        return drawn - terminal.started


def _has_plot(text):
    return probe.has_chart(text) or sum(map(text.count, "▖▗▘▝▚▞▀▄")) > 40


def tensorboard(cache, folder, steps):
    """Seconds until it serves its sample of the loss, up to the last step."""
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    command = [program(cache, "tensorboard") / "tensorboard", "--logdir", folder]
    url = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?run=.&tag=train/loss"
    direct, began = (
        urllib.request.build_opener(urllib.request.ProxyHandler({})),
        time.perf_counter(),
    )
    command += ["--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while time.perf_counter() - began < 300:
                try:
                    if [point[1] for point in json.load(direct.open(url))[-1:]] == [steps]:
                        return time.perf_counter() - began, probe.peak_mb(server.pid)
                except urllib.error.URLError:
                    pass
                time.sleep(0.05)
            raise TimeoutError("TensorBoard never served the last step")
        finally:
            server.terminate()
