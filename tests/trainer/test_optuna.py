"""Real Optuna studies, in both stores. Run by `make check-trainer`."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from trainwatch._reports import json_report

from support.panes import until
from support.runs import following, points, read

PYTHON = Path(__file__).parents[2] / ".venv-trainer" / "bin" / "python"
JOB = Path(__file__).with_name("optuna_job.py")
STATUSES = {"COMPLETE": "finished", "PRUNED": "stopped", "FAIL": "failed"}

pytestmark = pytest.mark.parametrize("store", ["study.db", "study.log"])


def start(folder, store, *flags, **options):
    # A zone that is not ours shows whether the store's times are read in the right one.
    options = {"stderr": subprocess.DEVNULL, "env": os.environ | {"TZ": "EAST-9"}, **options}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([PYTHON, JOB, store, "--pause", *flags], cwd=folder, **pipes, **options)


def by_name(snapshot):
    return {run.name: run for run in snapshot.runs}


def assert_as_optuna_says(snapshot, trials):
    runs = by_name(snapshot)
    assert set(runs) == {f"{trial['study']}/trial_{trial['number']}" for trial in trials}
    for trial in trials:
        run = runs[f"{trial['study']}/trial_{trial['number']}"]
        assert repr(sorted(run.config.items())) == repr(sorted(trial["params"].items()))
        assert (run.status, run.problems) == (STATUSES[trial["state"]], ())
        assert run.timing.updated == pytest.approx(trial["ended"], abs=60)
        if trial["state"] == "COMPLETE":
            assert [one.value for one in run.trial.objectives] == trial["values"]
        if trial["reports"]:
            steps, values = zip(*trial["reports"], strict=True)
            assert points(run) == {"value": (list(steps), list(map(repr, values)))}
            assert run.summary["parameters"] == 1000 + trial["number"] % 10
    ranking = json_report.report(snapshot, time.time())["ranking"]
    [best] = [f"mlp/trial_{trial['number']}" for trial in trials if trial["is_best"]]
    assert (ranking["metric"], ranking["direction"], ranking["runs"][0]) == ("value", "max", best)


def test_a_study_reads_as_optuna_reads_it_live_and_afterwards(tmp_path, store):
    pipeline = following(tmp_path, clock=time.time)

    def is_at(step):
        run = by_name(pipeline.refresh()).get("trial_3")
        return run and (run.status, run.step, run.pids) == ("running", step, {job.pid})

    with start(tmp_path, store) as job:
        for step in range(2):
            assert job.stdout.readline() == "paused\n"
            until(lambda step=step: is_at(step))
            print(file=job.stdin, flush=True)
        trials = json.loads(job.stdout.read())
    files = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    until(lambda: [run.ended for run in pipeline.refresh().runs] == [True] * len(trials))
    assert_as_optuna_says(pipeline.refresh(), trials)
    assert_as_optuna_says(read(tmp_path, now=time.time()), trials)
    assert_as_optuna_says(read(tmp_path / store, now=time.time()), trials)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == files


def test_a_console_beside_the_store_gives_no_trial_twice(tmp_path, store):
    pipeline = following(tmp_path, clock=time.time)

    def seen(snapshot):
        runs = (run for run in snapshot.runs if "train_loss" in run.series)
        return {run.name: (len(run.sources), run.series["train_loss"].first.value) for run in runs}

    with open(tmp_path / "study.out", "w") as file, start(tmp_path, store, stderr=file) as job:
        job.stdout.readline()
        until(lambda: seen(pipeline.refresh()) == {f"trial_{n}": (2, n + 1) for n in range(4)})
        trials = json.loads(job.communicate("\n\n")[0].splitlines()[-1])
    for snapshot in (pipeline.refresh(), read(tmp_path, now=time.time())):
        assert seen(snapshot) == {f"mlp/trial_{n}": (2, n + 1) for n in range(10)}
        stored = [run for run in snapshot.runs if run.tracking]
        assert (len(stored), [run.problems for run in stored if run.problems]) == (len(trials), [])
        # The two trials of the deleted study are known only from the console.
        assert len(snapshot.runs) == len(trials) + 2


def test_each_trial_is_one_run_with_the_table_that_it_writes(tmp_path, store):
    pipeline = following(tmp_path, clock=time.time)

    def seen(snapshot):
        runs = (run for run in snapshot.runs if "loss" in run.series)
        return {run.name: (len(run.sources), run.series["loss"].first.value) for run in runs}

    with start(tmp_path, store, "--logs") as job:
        job.stdout.readline()
        until(lambda: seen(pipeline.refresh()) == {f"trial_{n}": (2, n + 1) for n in range(4)})
        under_way = by_name(pipeline.refresh())["trial_3"]
        assert (under_way.status, under_way.step) == ("running", 50)
        trials = json.loads(job.communicate("\n\n")[0].splitlines()[-1])
    joined = {f"mlp/trial_{n}": (2, n + 1) for n in range(10)}
    until(lambda: seen(pipeline.refresh()) == joined)
    snapshot = read(tmp_path, now=time.time())
    assert (seen(snapshot), len(snapshot.runs)) == (joined, len(trials))


def test_a_trial_whose_process_is_killed_has_stopped(tmp_path, store):
    pipeline = following(tmp_path, clock=time.time)
    with start(tmp_path, store) as job:
        job.stdout.readline()
        until(lambda: (run := by_name(pipeline.refresh()).get("trial_3")) and run.pids)
        job.kill()
    until(lambda: by_name(pipeline.refresh())["trial_3"].status == "stopped")
    runs = pipeline.refresh().runs
    assert [run.status for run in runs] == ["finished", "finished", "stopped", "stopped"]
    assert [bool(run.active_alerts) for run in runs] == [False, False, False, True]
