"""The units that targets are given in, the inputs, and the verdicts."""

import functools
import shutil
import statistics
import sys
from pathlib import Path

import data
import probe

CACHE = Path(__file__).parents[1] / ".bench"
MILLION = 1_000_000
missed = []


def _importing(repeats):
    imports = "import numpy, orjson, plotext, textual.app, watchfiles"
    return probe.seconds_to_run(sys.executable, "-c", imports, repeats=repeats)


@functools.cache
def floor():
    return _importing(9)


def by_turns_with_floor(what, measure, factor):
    """For a target so near the floor that the machine's drift would decide it."""
    ratio = statistics.median(measure() / _importing(1) for _ in range(15))
    report(what, ratio, "x", factor, "floor")


def fixture(write, count):
    folder = CACHE / "data" / f"{write.__name__}-{count}"
    if not (folder / ".done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        write(folder, count)
        (folder / ".done").touch()
    return folder


def report(what, value, unit, limit=None, source=""):
    verdict = ""
    if limit is not None:
        verdict = f"{'within' if value <= limit else 'MISSES'} {limit:.3g} {unit} {source}"
        missed.extend([what] * (value > limit))
    shown = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    print(f"{what:62} {shown:>7} {unit:5} {verdict}", flush=True)


def against_floor(what, seconds, factor):
    report(
        what, seconds, "s", factor * floor(), f"({factor} x floor; is {seconds / floor():.2f} x)"
    )


@functools.cache
def json_load():
    state = fixture(data.state, MILLION) / "trainer_state.json"
    script = "import json, sys; json.load(open(sys.argv[1]))"
    return probe.seconds_to_run(sys.executable, "-c", script, state, repeats=3)


def against_unit(what, seconds, factor):
    source = f"({factor} x json.load; is {seconds / json_load():.2f} x)"
    report(what, seconds, "s", factor * json_load(), source)
