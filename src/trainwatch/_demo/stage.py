"""This module runs the simulated jobs in a temporary folder."""

from __future__ import annotations

import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainwatch._demo.jobs import Job, demo_jobs

SECONDS_PER_STEP = 0.25
_STEPS_AT_ONCE = 2


def set_up(root: Path, now: float) -> list[Job]:
    """Creates the jobs beneath `root`, and writes the history that each has as the demo opens."""
    jobs = demo_jobs()
    for job in jobs:
        job.advance(root, job.head_start, now, SECONDS_PER_STEP)
    return jobs


@contextmanager
def running_demo() -> Iterator[str]:
    """Yields a temporary folder, in which the jobs train on a thread until the block ends."""
    with tempfile.TemporaryDirectory(prefix="trainwatch-simulated-") as folder:
        jobs, stop = set_up(Path(folder), time.time()), threading.Event()

        def train() -> None:
            while not stop.wait(SECONDS_PER_STEP * _STEPS_AT_ONCE):
                for job in jobs:
                    job.advance(Path(folder), _STEPS_AT_ONCE, time.time(), SECONDS_PER_STEP)

        thread = threading.Thread(target=train, name="demo", daemon=True)
        thread.start()
        try:
            yield folder
        finally:
            stop.set()
            thread.join()
