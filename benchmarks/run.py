"""Measures the installed command against its targets, and against other viewers.

    python benchmarks/run.py [PART...]

docs/performance.md lists the parts.
"""

import argparse
import functools
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import data
import peers
import probe
import psutil
import real_logs
import tracked
from probe import TRAINWATCH
from targets import (
    CACHE,
    MILLION,
    against_floor,
    against_unit,
    by_turns_with_floor,
    fixture,
    floor,
    json_load,
    missed,
    report,
)

from support.ssh import sshd


@functools.cache
def opened(write, count):
    command = [TRAINWATCH, fixture(write, count)]
    return probe.opening(command, probe.showing(count), 5 if count <= MILLION else 1)


def opening():
    small = [TRAINWATCH, fixture(data.state, 1000)]
    for what, measure, factor in (
        ("open a state of", lambda: probe.opening(small, probe.showing(1000), 1)[0], 1.35),
        ("--json on", lambda: probe.seconds_to_run(*small, "--json", repeats=1), 0.7),
    ):
        by_turns_with_floor(f"{what} 1,000 steps", measure, factor)
    against_floor("open a state of 100,000 steps", opened(data.state, 100_000)[0], 2.5)
    seconds, memory = opened(data.state, MILLION)
    against_unit("open a state of 1,000,000 steps", seconds, 1.5)
    report("  peak memory", memory, "MB", 250)
    for write, limit in ((data.events, 300), (data.csv, None), (data.jsonl, None)):
        seconds, memory = opened(write, MILLION)
        report(f"open 1,000,000 steps as {write.__name__}", seconds, "s")
        report("  peak memory", memory, "MB", limit)


def compare():
    for count in (1000, 100_000, MILLION):
        events, table = fixture(data.events, count), fixture(data.csv, count)
        repeats = 1 if count == MILLION else 3
        results = {
            "trainwatch, events": opened(data.events, count),
            "trainwatch, CSV": opened(data.csv, count),
            "terminalboard": peers.terminalboard(CACHE, events, repeats),
            "lightning-metrics-tui": peers.lightning_metrics_tui(CACHE, table, repeats),
            "TensorBoard": peers.tensorboard(CACHE, events, count),
        }
        for name, (seconds, memory) in results.items():
            report(f"{name}, {count:,} steps ({memory:,.0f} MB)", seconds, "s")
    for write, peer, factor in (
        (data.events, "terminalboard", 6),
        (data.csv, "lightning-metrics-tui", 5),
        (data.jsonl, "lightning-metrics-tui", 5),
    ):
        ours, theirs = opened(write, MILLION)[0], results[peer][0]
        source = f"({peer} / {factor}; is / {theirs / ours:.1f})"
        report(f"1,000,000 steps as {write.__name__}", ours, "s", theirs / factor, source)


def _delays(terminal, write, steps):
    for step in steps:
        probe.settle(terminal, 1.3 + step % 7 / 7)  # so as not to keep time with the polls
        write(step)
        written = time.perf_counter()
        yield terminal.wait_for(probe.showing(step)) - written


def _write_delay(terminal, write):
    return statistics.median(_delays(terminal, write, range(MILLION + 100, MILLION + 800, 100)))


def live():
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        state, lines = Path(name, "state"), Path(name, "lines")
        parts = [data.history(MILLION)]
        data.write_state(state, MILLION, *parts)

        def rewrite(step):
            parts.append(data.history(100, step - 100))
            data.write_state(state, step, *parts)

        with probe.monitor(state) as terminal:
            terminal.wait_for(probe.showing(MILLION))
            against_floor(
                "rewrite to screen, 1,000,000 steps", _write_delay(terminal, rewrite), 0.5
            )
            against_floor(
                "key to chart, 1,000,000 steps", probe.key_delay(terminal, "y+-y+0y"), 0.2
            )
            cpu, sent = probe.load(terminal, 20)
            report("idle", cpu, "%", 1)
            report("  sent", sent, "B/s", 500)
            for copy in range(3):
                shutil.copytree(fixture(data.state, MILLION), state / f"copy-{copy}")
            terminal.wait_for("Reading")
            against_floor(
                "key to chart, while loading", probe.key_delay(terminal, "y+-y+", 0.05), 0.2
            )
        shutil.copytree(fixture(data.jsonl, MILLION), lines)
        with probe.monitor(lines) as terminal, open(lines / "log.jsonl", "a", buffering=1) as log:
            terminal.wait_for(probe.showing(MILLION))

            def append(step):
                log.write("".join(map(data.jsonl_line, data.rows(100, step - 100))))

            against_floor("append to screen, 1,000,000 steps", _write_delay(terminal, append), 0.5)
            due = enumerate(list(data.rows(5000, MILLION + 700)))
            began, progress = time.perf_counter(), SimpleNamespace(count=0)

            def stream():
                while progress.count < 100 * (time.perf_counter() - began):
                    progress.count, row = next(due)
                    log.write(data.jsonl_line(row))

            cpu, sent = probe.load(terminal, 20, stream)
            report("100 records a second, on top of 1,000,000", cpu, "%", 10)
            report("  sent", sent / 1000, "kB/s", 30)


def pane():
    with (
        tempfile.TemporaryDirectory(dir=CACHE) as folder,
        probe.job_in_tmux(folder, 900) as tmux,
        probe.monitor(folder) as terminal,
    ):
        terminal.wait_for(probe.showing(900))
        delays = _delays(terminal, lambda step: tmux.enter(str(step)), range(901, 915))
        report("a pane's line to screen, the slowest", max(delays), "s", 2)
        server = [int(tmux("display-message", "-p", "#{pid}"))]
        report("  quiet, with tmux", probe.load(terminal, 30, others=server)[0], "%", 2)
        began, progress = time.perf_counter(), SimpleNamespace(count=0)

        def print_each_second():
            if progress.count < time.perf_counter() - began:
                progress.count += 1
                tmux.enter(str(914 + progress.count))

        cpu, _ = probe.load(terminal, 30, print_each_second, server)
        report("  a line a second, with tmux", cpu, "%", 2)


def ranks():
    """An idle screen, beside a live job of eight ranks with eight workers each."""
    forks = "import os\nfor _ in range(8):\n    if not os.fork():\n        break\nos.read(0, 1)\n"
    with tempfile.TemporaryDirectory(dir=CACHE) as folder, ExitStack() as job:
        Path(folder, "train.py").write_text(forks)
        out = Path(folder, "out")
        out.mkdir()
        for rank in map(str, range(8)):
            words = [sys.executable, "train.py", "--output_dir", out]
            env = os.environ | {"RANK": rank, "LOCAL_RANK": rank}
            streams = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
            job.enter_context(
                subprocess.Popen(words, cwd=folder, env=env, stdin=subprocess.PIPE, **streams)
            )
        (out / "log.jsonl").write_text("".join(map(data.jsonl_line, data.rows(1000, 0))))
        with probe.monitor(out) as terminal:
            terminal.wait_for(probe.showing(1000))
            time.sleep(5)  # New processes are inspected on the first few polls.
            report("idle, beside a job of 72 processes", probe.load(terminal, 45)[0], "%", 1)


def trackers():
    run, steps = fixture(tracked.wandb, 100_000), MILLION // len(data.NAMES)
    quiet = tracked.trackers.offline(run)
    theirs = statistics.median(peers.wandb_leet(CACHE, run, quiet) for _ in range(3))
    ours = opened(tracked.wandb, 100_000)[0]
    source = f"(wandb leet / 4; is / {theirs / ours:.1f})"
    report("open a W&B run of 100,000 steps", ours, "s", theirs / 4, source)
    for write, add in (
        (tracked.mlflow, tracked.trackers.mlflow_points),
        (tracked.trackio, tracked.trackers.trackio_points),
    ):
        against_unit(f"open 1,000,000 points in {write.__name__}", opened(write, steps)[0], 3)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            path = shutil.copy(fixture(write, steps) / "a.db", folder)
            with probe.monitor(folder) as terminal, closing(sqlite3.connect(path)) as link:
                terminal.wait_for(probe.showing(steps))

                def commit(step, add=add, link=link):
                    add(link, "a", tracked.records(1, step - 1))

                delays = _delays(terminal, commit, range(steps + 1, steps + 15))
                report("  a commit to screen, the slowest", max(delays), "s", 1)


def samples():
    def peak(write, count):
        with probe.monitor(fixture(write, count)) as terminal:
            terminal.wait_for(probe.showing(1000), 120)
            terminal.type("8" if count else "")
            for step in range(count, max(count - 40, 0), -1):
                terminal.wait_for(lambda text, step=step: f"╭ step {step} " in text and "▀" in text)
                terminal.type("h")
            return probe.peak_mb(terminal.process.pid)

    for write in (tracked.images_in_events, tracked.images_in_files):
        report(
            f"more memory for 1 GB of {write.__name__}", peak(write, 342) - peak(write, 0), "MB", 30
        )


def log():
    # Its records are a megabyte apart, so a search of its folder would not take it for a log.
    with probe.monitor(fixture(data.chatty_console, 2**30) / "train.log") as terminal:
        terminal.wait_for(probe.showing(1000), 600)
        terminal.wait_for(lambda text: "Reading" not in text, 600)
        before, began = probe.peak_mb(terminal.process.pid), time.perf_counter()
        terminal.type("9")
        terminal.wait_for("the last line")
        report("a log of 1 GB opens at its end in", time.perf_counter() - began, "s", 0.5)
        began = time.perf_counter()
        terminal.type("/the first line\r")
        terminal.wait_for("▸the first line", 120)
        report("a search through all of it takes", time.perf_counter() - began, "s")
        report("more memory for both", probe.peak_mb(terminal.process.pid) - before, "MB", 50)


def hosts():
    with tempfile.TemporaryDirectory() as name, sshd(Path(name)) as server:
        (server.home / ".local" / "bin" / "trainwatch").symlink_to(TRAINWATCH)
        os.environ.update(server.env)
        shutil.copytree(fixture(data.jsonl, 100_000), run := Path(name, "run"))
        near, far = (
            probe.opening([TRAINWATCH, at], probe.showing(100_000), 5)[0]
            for at in (run, f"gpu1:{run}")
        )
        report("100,000 steps over ssh, beyond the time here", far - near, "s", 1.5)
        with (
            probe.monitor(f"gpu1:{run}") as terminal,
            open(run / "log.jsonl", "a", buffering=1) as log,
        ):
            terminal.wait_for(probe.showing(100_000))
            [link] = psutil.Process(terminal.process.pid).children()

            def append(step):
                log.write("".join(map(data.jsonl_line, data.rows(1, step - 1))))

            probe.settle(terminal, 3)
            report(
                "  idle",
                probe.bytes_over(link, lambda: probe.settle(terminal, 30)) / 30,
                "B/s",
                200,
            )
            delays = []
            sent = probe.bytes_over(
                link, lambda: delays.extend(_delays(terminal, append, range(100_001, 100_015)))
            )
            report("  a new point to screen, the slowest", max(delays), "s", 1)
            report("  sent for each", sent / len(delays), "B", 1000)


def _sweep(count, units, most_megabytes):
    folder = fixture(data.sweep, count)
    seconds = probe.opening([TRAINWATCH, folder], probe.has_chart, 3)[0]
    against_floor(f"first chart of {count:,} runs", seconds, 4)
    with probe.monitor(folder) as terminal:
        done = terminal.wait_for(probe.having_read(count), 600)
        against_unit("  all read", done - terminal.started, units)
        probe.settle(terminal, 5)
        report("  idle", probe.load(terminal, 20)[0], "%", 2)
        report("  peak memory", probe.peak_mb(terminal.process.pid), "MB", most_megabytes)


def sweep():
    _sweep(500, 10, 300)


def large_sweep():
    _sweep(5000, 12, 600)


def callback():
    from trainwatch import TrainwatchCallback

    with tempfile.TemporaryDirectory() as folder:
        arguments, hook = SimpleNamespace(output_dir=folder), TrainwatchCallback()
        state = SimpleNamespace(global_step=0, max_steps=1, is_world_process_zero=True)
        hook.on_train_begin(arguments, state)
        for logging in (False, True):
            began = time.perf_counter()
            for step, *values in data.rows(20_000):
                state.global_step = step
                for event in ("step_begin", "pre_optimizer_step", "optimizer_step", "step_end"):
                    getattr(hook, f"on_{event}")(arguments, state, None)
                if logging:
                    hook.on_log(arguments, state, None, dict(zip(data.NAMES, values, strict=True)))
            cost = (time.perf_counter() - began) / 20
            report(f"callback, a step {'with' if logging else 'without'} a log", cost, "ms", 0.1)


def scaling():
    for write in (data.state, data.events, data.csv, data.jsonl):
        for count in (10_000, 100_000, MILLION, 10 * MILLION):
            seconds, memory = opened(write, count)
            report(f"open {count:,} steps as {write.__name__} ({memory:,.0f} MB)", seconds, "s")
        shutil.rmtree(fixture(write, 10 * MILLION))


def soak(minutes=10):
    """Three runs save, rotate and start over, while the keys go round runs and views."""
    parts = [data.history(500, start) for start in range(0, 20_000, 500)]
    with tempfile.TemporaryDirectory(dir=CACHE) as name, probe.monitor(name) as terminal:
        began, turn, minute = time.perf_counter(), 0, 0
        while minute < minutes:
            saves, run = turn // 3 % len(parts) + 1, Path(name, f"run-{turn % 3}")
            data.write_state(run / f"checkpoint-{500 * saves}", 500 * saves, *parts[:saves])
            rotated = 500 * ((saves - 4) % len(parts) + 1)
            shutil.rmtree(run / f"checkpoint-{rotated}", ignore_errors=True)
            terminal.type(f"n{turn % 7 + 1}")
            probe.settle(terminal, 0.3)
            turn, terminal.received = turn + 1, b""
            if time.perf_counter() - began > 60 * (minute + 1):
                minute += 1
                resident = psutil.Process(terminal.process.pid).memory_info().rss / 2**20
                report(f"soak, minute {minute} ({turn:,} saves)", resident, "MB")


USUAL = (
    *(opening, compare, live, pane, trackers, samples, log, hosts, sweep, large_sweep),
    *(real_logs.shapes, real_logs.crowds, real_logs.limits, real_logs.fairness),
    *(real_logs.busy, real_logs.keys, real_logs.token_keys, ranks, callback),
)
PARTS = {part.__name__: part for part in (*USUAL, scaling, soak)} | {"peers": compare}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    names = parser.parse_args().parts
    if unknown := [name for name in names if name not in PARTS]:
        parser.error(f"no part is called {unknown[0]}")
    CACHE.mkdir(exist_ok=True)
    for part in [PARTS[name] for name in names] or USUAL:
        # Both again for each part, since a shared machine's speed drifts.
        floor.cache_clear()
        json_load.cache_clear()
        report(f"{part.__name__.upper()}: the floor", floor(), "s")
        part()
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)
