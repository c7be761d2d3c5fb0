"""How often the rules cry wolf, and how surely and quickly they raise faults.

    python benchmarks/detection.py [FOLDER...]

With no FOLDER it judges simulated runs, and exits 1 on too many false warnings. Each FOLDER is a
real run that is known to be healthy, and every sudden fault is put into it at five places in turn.
"""

import argparse
import os
import statistics
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from trainwatch._alerts.engine import Engine
from trainwatch._model.series import Series
from trainwatch._monitor.options import Options
from trainwatch._monitor.pipeline import read_once

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.simulated import Draw
from support.simulated_kinds import FAULTY, HEALTHY, MUST_WARN

# Set FIRST_SEED for runs that no threshold was tuned on.
SEEDS = range(first := int(os.environ.get("FIRST_SEED", 0)), first + 100)
MOST_FALSE = 0.01
PLACES = (0.2, 0.35, 0.5, 0.65, 0.8)
LEAST_BEFORE = 10


def spike(loss, norm, at):
    loss[at] = 3 * loss[0]


def plain_nan(loss, norm, at):
    loss[at:] = norm[at:] = np.nan


def hidden_nan(loss, norm, at):
    loss[at:], norm[at:] = 0, np.nan


def root_two(loss, norm, at):
    loss[at:], norm[at:] = 0, 1.4142135623730951


def zero_gradient(loss, norm, at):
    norm[at:] = 0


def jump(loss, norm, at):
    loss[at:] += loss[0]


def climb(loss, norm, at):
    loss[at:] += loss[0] * np.arange(1, len(loss) - at + 1) / 30


# Each with the number of records within which it must be raised.
FAULTS = {
    spike: 2,
    plain_nan: 3,
    hidden_nan: 3,
    root_two: 4,
    zero_gradient: 10,
    jump: 20,
    climb: 30,
}


def delay(run, fault, at, limit):
    """Records until a warning, counting the first faulty one. None if it took too long."""
    original = run.get(run.roles.loss)
    steps, loss = original.steps[: at + limit], original.values[: at + limit].copy()
    logged = run.get(run.roles.grad_norm)
    norm = np.interp(steps, logged.steps, logged.values) if logged else np.ones(len(steps))
    fault(loss, norm, at)
    series = {**run.series, original.name: Series(original.name, steps, loss)}
    name = run.roles.grad_norm or "grad_norm"
    series[name] = Series(name, steps, norm)
    alerts = Engine().judge(replace(run, series=series, status="finished")).alerts
    raised = [
        int(steps.searchsorted(alert.raised_step)) - at + 1
        for alert in alerts
        if alert.is_warning_or_worse
        and alert.metric in (original.name, name)
        and alert.raised_step >= steps[at]
    ]
    return min(raised, default=None)


def simulated():
    print("| Healthy kind | Runs | With a false warning |\n|---|---|---|")
    counts = []
    for kind, make in HEALTHY.items():
        alerts = (Engine().judge(make(Draw(seed))).alerts for seed in SEEDS)
        counts.append(sum(any(alert.is_warning_or_worse for alert in found) for found in alerts))
        print(f"| {kind} | {len(SEEDS)} | {counts[-1]} |")
    print("\n| Fault | Rule | Found | Median share of the run gone |\n|---|---|---|---|")
    for fault, (rule, make) in FAULTY.items():
        shares = []
        for run in (Engine().judge(make(Draw(seed))) for seed in SEEDS):
            alerts = [a for a in run.alerts if a.rule == rule]
            if fault in MUST_WARN:
                alerts = [a for a in alerts if a.is_warning_or_worse]
            shares += [alert.raised_step / run.max_steps for alert in alerts[:1]]
        print(f"| {fault} | `{rule}` | {len(shares)} | {statistics.median(shares):.0%} |")
    return max(counts) > MOST_FALSE * len(SEEDS)


def injected(folders):
    runs = [run for folder in folders for run in read_once(Options((folder,))).runs]
    runs = [run for run in runs if run.roles.loss and run.training.profile.judged_loss == "loss"]
    print("| Fault | Limit | Trials | In time | Median | Slowest |\n|---|---|---|---|---|---|")
    for fault, limit in FAULTS.items():
        delays = []
        for run in runs:
            count = len(run.get(run.roles.loss))
            places = {int(count * place) for place in PLACES}
            for at in (at for at in places if LEAST_BEFORE <= at <= count - limit):
                delays.append(delay(run, fault, at, limit))
                if delays[-1] is None:
                    print(f"missed: {fault.__name__} at record {at} of {run.name}", file=sys.stderr)
        found = [records for records in delays if records]
        share = f"{len(found) / len(delays):.1%}"
        cells = (fault.__name__, limit, len(delays), share, statistics.median(found), max(found))
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", nargs="*", metavar="FOLDER")
    folders = parser.parse_args().folders
    sys.exit(injected(folders) if folders else simulated())
