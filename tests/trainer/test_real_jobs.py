"""Real Trainer jobs on the CPU, in an environment of their own. Run by `make check-trainer`."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.panes import own_tmux, until
from support.runs import command, following, only, read_one, write
from support.terminal import BIN, TRAINWATCH, Terminal
from support.trackers import offline, trained

ROOT = Path(__file__).parents[2]
TRAINER_BIN = Path(os.environ.get("TRAINER_ENV", ROOT / ".venv-trainer")).absolute() / "bin"
PYTHON, LAUNCHER = [TRAINER_BIN / "python"], [BIN / "trainwatch-run"]
PATIENCE = 240


@contextmanager
def job(folder, start, *flags):
    """Its console log goes beside the output folder, not into it."""
    env = {**offline(folder), "PYTHONUNBUFFERED": "", "GLOO_SOCKET_IFNAME": "lo"}
    env |= {"PYTHONPATH": str(ROOT / "src")} if "--callback" in flags else {}
    words = [*start, Path(__file__).with_name("job.py"), "--output_dir", "out", *flags]
    with (
        (folder / "job.log").open("a") as log,
        subprocess.Popen(words, cwd=folder, env=env, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


def assert_equals_the_final_history(folder):
    run = read_one(folder / "out", logs=(str(folder / "job.log"),), now=time.time())
    expected = {}
    for record in json.loads((folder / "out" / "trainer_state.json").read_text())["log_history"][
        :-1
    ]:
        for name in record.keys() - {"step"}:
            expected.setdefault(name, {})[record["step"]] = record[name]
    found = {
        name: dict(zip(s.steps.tolist(), s.values.tolist(), strict=True))
        for name, s in run.series.items()
        if not name.startswith("system/")
    }
    assert (found, run.status, run.alarming) == (expected, "finished", False)
    return run


@pytest.mark.parametrize(
    ("start", "flags", "source"),
    [
        (PYTHON, ["--report_to", "tensorboard"], "tensorboard"),
        (PYTHON, ["--callback"], "trainwatch"),
        (LAUNCHER + PYTHON, [], "trainwatch"),
    ],
    ids=["tensorboard", "callback", "launcher"],
)
def test_points_are_on_screen_before_any_save(tmp_path, start, flags, source):
    with (
        Terminal([TRAINWATCH, tmp_path / "out"]) as terminal,
        job(tmp_path, start, "--wait_at", "16", *flags) as process,
    ):
        terminal.wait_for(lambda text: "step 15/40" in text and text.count("•") >= 3, PATIENCE)
        assert not list(tmp_path.glob("out/checkpoint-*"))
        (tmp_path / "go").touch()
        terminal.wait_for("finished  step 40/40", PATIENCE)
        assert process.wait(PATIENCE) == 0
    run = assert_equals_the_final_history(tmp_path)
    assert {found.format for found in run.sources} == {"trainer_state", "console", source}
    assert (run.config["learning_rate"], run.config["lr_scheduler_type"]) == (3e-4, "cosine")
    printed = read_one(tmp_path / "job.log").series["loss"]
    assert printed.steps.tolist() == run.series["loss"].steps.tolist()


def test_a_kill_and_a_resume(tmp_path):
    with Terminal([TRAINWATCH, tmp_path / "out"]) as terminal:
        with job(tmp_path, PYTHON, "--report_to", "tensorboard", "--wait_at", "31") as process:
            terminal.wait_for("step 30/40", PATIENCE)
            terminal.type("7")
            terminal.wait_for(str(process.pid))
            process.kill()
        terminal.wait_for("stopped")
        with job(
            tmp_path, PYTHON, "--report_to", "tensorboard", "--resume", "--wait_at", "26"
        ) as process:
            terminal.wait_for("running  step 25/40", PATIENCE)
            (tmp_path / "go").touch()
            assert process.wait(PATIENCE) == 0
    assert assert_equals_the_final_history(tmp_path).resumes == (25,)


def test_a_crash(tmp_path):
    with job(tmp_path, LAUNCHER + PYTHON, "--crash_at", "27") as process:
        assert process.wait(PATIENCE) == 1
    for path in (tmp_path / "out", tmp_path / "job.log"):
        run = read_one(path)
        assert (run.status, run.worst_alert.message) == ("failed", "IndexError: a bad batch")
        assert run.series["loss"].steps.tolist() == [5, 10, 15, 20, 25]


def test_two_processes_under_torchrun_write_one_log(tmp_path):
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = str(spare.getsockname()[1])
    torchrun = [
        *PYTHON,
        "-m",
        "torch.distributed.run",
        "--nproc_per_node=2",
        "--master_addr=127.0.0.1",
        "--master_port",
        port,
    ]
    with job(tmp_path, LAUNCHER + torchrun) as process:
        assert process.wait(PATIENCE) == 0
    lines = list(map(json.loads, (tmp_path / "out" / "trainwatch.jsonl").read_text().splitlines()))
    assert [line["step"] for line in lines if "loss" in line.get("metrics", {})] == list(
        range(5, 41, 5)
    )
    assert assert_equals_the_final_history(tmp_path).epoch == 2.5


def test_a_stock_job_that_is_already_running_in_tmux(tmp_path):
    script = Path(__file__).with_name("job.py")
    with own_tmux(tmp_path) as tmux:
        tmux.start(*PYTHON, script, "--output_dir", "out", "--wait_at", "18")
        tmux.wait_for("{'loss'", PATIENCE)
        until(lambda: tmux.text.count("{'loss'") == 3)
        run = read_one(tmp_path / "out", now=time.time())
        assert (run.series["loss"].steps.tolist(), run.max_steps) == ([5, 10, 15], 40)
        with Terminal([TRAINWATCH, tmp_path / "out"]) as terminal:
            terminal.wait_for(lambda text: "from tmux pane" in text and text.count("•") >= 3)
            (tmp_path / "go").touch()
            terminal.wait_for("finished  step 40/40", PATIENCE)
        capture = write(tmp_path / "saved" / "capture.txt", tmux.text)
    saved = read_one(capture)
    assert saved.series["loss"].steps.tolist() == list(range(5, 41, 5))
    assert saved.series["eval_loss"].steps.tolist() == [20, 40]


def test_a_grpo_run_that_collapses_gets_no_tick_and_keeps_an_earlier_checkpoint(tmp_path):
    script, env = Path(__file__).with_name("grpo_job.py"), {**os.environ, "HF_HUB_OFFLINE": "1"}
    subprocess.run([*PYTHON, script, tmp_path], env=env, check=True, timeout=PATIENCE)
    [run] = json.loads(command(tmp_path, "--json").stdout)["runs"]
    [alert] = [alert for alert in run["alerts"] if alert["rule"] == "reward_collapse"]
    assert (run["kind"], alert["active"], alert["severity"]) == ("reinforcement", True, "warning")
    assert 50 <= alert["step"] <= 55
    assert (run["best"]["metric"], Path(run["best"]["checkpoint"]).name) == (
        "reward",
        "checkpoint-40",
    )
    assert command(tmp_path, "--check").returncode == 1
    assert run["samples"] == [{"name": "completions", "kind": "text", "count": 80, "last_step": 80}]
    [place] = read_one(tmp_path).samples[0].at(40)
    fields = [dict(passage.fields) for passage in place.load()]
    assert len(fields) == 32 and all(len(one["prompt"]) == 1 for one in fields)
    for one in fields:
        share = one["completion"].split().count("a") / 6
        assert float(one["share_of_a"]) == pytest.approx(share, abs=1e-5)


def test_a_job_that_reports_to_every_tracker_is_one_run(tmp_path):
    trackers, out = {"wandb", "mlflow", "trackio"}, tmp_path / "out"
    with job(tmp_path, PYTHON, "--report_to", ",".join(trackers), "--wait_at", "16") as process:
        pipeline = following(out, clock=time.time)

        def live_in_all():
            runs = pipeline.refresh().runs
            formats = {source.format for run in runs for source in run.sources}
            return (
                formats >= trackers - {"wandb"}
                and runs[0].step >= 15
                and "loss" in runs[0].series
                and runs
            )

        [run] = until(live_in_all, PATIENCE)
        assert (run.name, run.status, run.max_steps) == ("out", "running", 40)
        until(lambda: only(pipeline.refresh()).series["loss"].steps.tolist() == [5, 10, 15])
        assert not list(out.glob("checkpoint-*"))
        (tmp_path / "go").touch()
        assert process.wait(PATIENCE) == 0
    expected = assert_equals_the_final_history(tmp_path)
    watched = only(pipeline.refresh())
    assert {source.format for source in watched.sources} >= trackers
    assert (trained(watched), watched.status) == (trained(expected), "finished")
    assert trained(read_one(tmp_path, now=time.time())) == trained(expected)
    for store in ("wandb", "mlflow.db", "trackio"):
        alone = read_one(tmp_path / store, now=time.time())
        assert (trained(alone), alone.status, alone.max_steps) == (
            trained(expected),
            "finished",
            40,
        )
        assert alone.config["learning_rate"] == 3e-4
        assert "not-a-real-token" not in command(tmp_path / store, "--json").stdout


def test_a_tracked_job_that_crashes_and_is_resumed(tmp_path):
    flags = ("--report_to", "wandb,mlflow")
    with job(tmp_path, PYTHON, *flags, "--crash_at", "32") as process:
        assert process.wait(PATIENCE) == 1
    run = read_one(tmp_path / "out", now=time.time())
    assert (run.status, run.crash.message) == ("failed", "IndexError: a bad batch")
    assert run.series["loss"].last.step == 30
    # MLflow itself says that it finished.
    assert read_one(tmp_path / "mlflow.db", now=time.time()).status == "stopped"
    with job(tmp_path, PYTHON, *flags, "--resume") as process:
        assert process.wait(PATIENCE) == 0
    assert assert_equals_the_final_history(tmp_path).resumes == (25,)
    assert read_one(tmp_path, now=time.time()).status == "finished"
