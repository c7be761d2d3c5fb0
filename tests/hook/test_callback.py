import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from trainwatch import TrainwatchCallback

from support.runs import following, only, points, read, read_one, write

SAMPLE = Path(__file__).parents[1] / "fixtures" / "trainwatch-v1.jsonl"


def begun(folder, step=0, first=True):
    arguments = SimpleNamespace(
        output_dir=str(folder), to_dict=lambda: {"seed": 1, "hub_token": "s3cret"}
    )
    state = SimpleNamespace(global_step=step, max_steps=100, is_world_process_zero=first)
    callback = TrainwatchCallback()
    callback.on_train_begin(arguments, state, None, model=None)

    def event(name, at, **extra):
        state.global_step = at
        getattr(callback, f"on_{name}")(arguments, state, None, **extra)

    return event


def test_a_run_is_live_from_its_start_to_its_end(tmp_path):
    event, pipeline = begun(tmp_path), following(tmp_path, clock=time.time)
    run = only(pipeline.refresh())
    assert (run.status, run.step, run.max_steps, run.pids) == ("running", 0, 100, {os.getpid()})
    event("log", 5, logs={"loss": math.nan, "odd": object()})
    event("some_future_event", 6)
    event("train_end", 7)
    run = only(pipeline.refresh())
    assert (run.status, run.step, points(run)) == ("finished", 7, {"loss": ([5], ["nan"])})
    assert "s3cret" not in (tmp_path / "trainwatch.jsonl").read_text()


def test_it_beats_about_once_a_second_between_logs(tmp_path, monkeypatch):
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(
        "trainwatch._hook.callback.time",
        SimpleNamespace(monotonic=lambda: now.seconds, time=lambda: 2e9),
    )
    event = begun(tmp_path)
    for step in range(1, 13):
        now.seconds = step / 4
        event("step_end", step)
    lines = map(json.loads, (tmp_path / "trainwatch.jsonl").read_text().splitlines())
    assert [line["step"] for line in lines if line["event"] == "beat"] == [4, 8, 12]
    assert read_one(tmp_path).step == 12


def test_other_ranks_write_nothing(tmp_path):
    begun(tmp_path, first=False)("log", 5, logs={"loss": 1})
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_never_raises_and_is_told_once(tmp_path, capsys):
    (tmp_path / "trainwatch.jsonl").symlink_to("/dev/full")
    begun(tmp_path)("log", 5, logs={"loss": 1})
    assert capsys.readouterr().err.count("No space left") == 1


def test_it_imports_only_the_standard_library():
    script = "import sys; from trainwatch import TrainwatchCallback; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"numpy", "orjson", "textual", "rich", "transformers"}.isdisjoint(imported)


def test_a_file_of_format_1_opens_whole(tmp_path):
    """From a real job that crashed at step 27, and was resumed from step 20."""
    run = read_one(write(tmp_path / "trainwatch.jsonl", SAMPLE.read_bytes()).parent)
    logs = [
        line
        for line in map(json.loads, filter(None, SAMPLE.read_text().splitlines()))
        if line["event"] == "log"
    ]
    losses = {line["step"]: line["metrics"]["loss"] for line in logs if "loss" in line["metrics"]}
    assert points(run)["loss"] == (list(range(5, 41, 5)), list(map(repr, losses.values())))
    assert (run.status, run.max_steps, run.resumes, run.problems) == ("finished", 40, (25,), ())
    assert (
        run.config["learning_rate"],
        "train_runtime" in run.summary,
        len(run.series["eval_loss"]),
    ) == (3e-4, True, 2)


def test_a_newer_format_is_refused_by_name(tmp_path):
    write(tmp_path / "trainwatch.jsonl", '{"trainwatch": 2, "event": "start"}\n')
    assert "newer trainwatch" in read(tmp_path).problems[0].message
