"""Measuring a program in a pseudo-terminal."""

import shutil
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

sys.path.insert(0, str(TESTS := Path(__file__).parents[1] / "tests"))
from support.panes import own_tmux
from support.terminal import TRAINWATCH, Terminal, has_chart

SIZE = (160, 45)
_PEAK_OF_CHILD = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, code, usage = os.wait4(child, 0)
print(usage.ru_maxrss)
sys.exit(bool(code))
"""


def monitor(folder):
    return Terminal([TRAINWATCH, folder], SIZE)


@contextmanager
def job_in_tmux(folder, step):
    """A loop that has printed this many steps, and goes on to any that is typed at it."""
    shutil.copy(TESTS / "support" / "loop.py", Path(folder, "train.py"))
    with own_tmux(folder) as tmux:
        tmux.start(sys.executable, "train.py", "lines")
        tmux.wait_for("ready")
        tmux.enter(str(step))
        tmux.wait_for(f"step {step}/")
        yield tmux


def showing(step):
    return lambda text: f"step {step:,}" in text and has_chart(text)


def having_read(runs):
    return lambda text: f"/{runs} " in text and "Reading" not in text


def reporting(folder, repeats=3):
    """Median seconds and peak megabytes of `--json`."""
    results = []
    for _ in range(repeats):
        began = time.perf_counter()
        # Through a small parent: a child's peak starts at that of the process that forked it.
        command = [sys.executable, "-S", "-c", _PEAK_OF_CHILD, TRAINWATCH, folder, "--json"]
        kilobytes = int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        results.append((time.perf_counter() - began, kilobytes / 1024))
    return tuple(map(statistics.median, zip(*results, strict=True)))


def peak_mb(pid):
    """Of a process and its children."""
    family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    texts = (Path(f"/proc/{process.pid}/status").read_text() for process in family)
    return sum(int(text.partition("VmHWM:")[2].split()[0]) for text in texts) / 1024


def seconds_to_run(*command, repeats=5):
    def once():
        began = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(repeats))


def opening(command, shown, repeats):
    """Median seconds until the screen satisfies `shown`, and peak megabytes."""
    results = []
    for _ in range(repeats):
        with Terminal(command, SIZE) as terminal:
            seconds = terminal.wait_for(shown, 300) - terminal.started
            results.append((seconds, peak_mb(terminal.process.pid)))
    return tuple(map(statistics.median, zip(*results, strict=True)))


def settle(terminal, seconds, meanwhile=lambda: None):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        meanwhile()
        terminal.read(0.005)


def load(terminal, seconds, meanwhile=lambda: None, others=()):
    """Percent of a core, with children and `others`, and bytes a second sent to the terminal."""

    def used():
        times = (psutil.Process(pid).cpu_times() for pid in (terminal.process.pid, *others))
        return sum(sum(time[:4]) for time in times), len(terminal.received)

    before = used()
    settle(terminal, seconds, meanwhile)
    cpu, sent = (after - start for after, start in zip(used(), before, strict=True))
    return 100 * cpu / seconds, sent / seconds


def chart_rows(text):
    return [row for row in text.splitlines() if has_chart(row)]


def key_delay(terminal, keys, pause=0.3):
    """Seconds from a key to a changed chart."""
    delays = []
    for key in keys:
        before, began = chart_rows(terminal.text), time.perf_counter()
        terminal.type(key)
        delays.append(terminal.wait_for(lambda text, old=before: chart_rows(text) != old) - began)
        settle(terminal, pause)
    return statistics.median(delays)


def bytes_over(link, meanwhile):
    """Both ways. ssh reads each byte once, from its connection or from us."""
    before = link.io_counters().read_chars
    meanwhile()
    return link.io_counters().read_chars - before
