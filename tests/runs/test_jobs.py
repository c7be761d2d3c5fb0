"""Finding the user's jobs by their processes."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from trainwatch._model.snapshot import Gpu
from trainwatch._system.command_lines import read_command

from support.panes import until
from support.runs import command, following, history, save, write
from support.studies import Journal

WAITS = "import sys; print('ready', file=sys.stderr, flush=True); sys.stdin.read()\n"
PRINTS = "for step in (1, 2, 3): print(f'step {step} loss 0.{9 - step}', flush=True)\n" + WAITS
WITH_WORKERS = f"""
import multiprocessing, os, subprocess, sys, time
if __name__ == "__main__":
    if "LOCAL_RANK" not in os.environ:
        for rank in "01":
            subprocess.Popen([sys.executable, *sys.argv], env={{**os.environ, "LOCAL_RANK": rank}})
    for method in ("fork", "spawn"):
        context = multiprocessing.get_context(method)
        context.Process(target=time.sleep, args=[60], daemon=True).start()
    {WAITS}
"""


@pytest.fixture
def start(tmp_path):
    """Starts a script in the test's folder. It lives until the test ends."""

    def started(name, text, *flags, output=os.devnull, readies=1):
        words = [sys.executable, write(tmp_path / name, text), *map(str, flags)]
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
        with open(output, "w") as file:
            process = subprocess.Popen(words, cwd=tmp_path, stdout=file, **pipes)
        stack.enter_context(process)
        stack.callback(process.stdin.close)
        assert all(process.stderr.readline() for _ in range(readies))
        return process

    with ExitStack() as stack:
        yield started


def jobs_in(folder, pipeline=None):
    """Other tests' jobs are running too."""
    snapshot = (pipeline or following(jobs=True, clock=time.time)).refresh()
    return [run for run in snapshot.runs if run.path.is_relative_to(folder)]


def test_jobs_are_found_with_and_without_an_output_folder(tmp_path, start):
    start("train.py", WAITS, "--output_dir", "out", "--learning_rate", "1e-3")
    save(tmp_path / "out", history(50))
    start("main.py", PRINTS, output=tmp_path / "a.txt")
    runs = json.loads(command("--jobs", "--json").stdout)["runs"]
    found = {r["path"]: (r["step"], r["status"]) for r in runs if str(tmp_path) in r["path"]}
    assert found == {str(tmp_path / "out"): (50, "running"), str(tmp_path): (3, "running")}


@pytest.mark.parametrize(("first", "name"), [(1, "loss"), (10, "loss"), (1, "train_loss")])
def test_a_script_that_is_handed_a_runs_folder_does_not_replace_its_curves(
    tmp_path, start, first, name
):
    start("compare.py", PRINTS, "run", output=tmp_path / "a.txt")
    lines = "".join(f"step {s} {name} {9 / s}\n" for s in range(first, 30))
    write(tmp_path / "run" / "train.log", lines, time.time() + 2)
    runs = following(tmp_path / "run", clock=time.time).refresh().runs
    assert sorted((run.step, len(run.series)) for run in runs) == [(3, 1), (29, 1)]


@pytest.mark.parametrize("words", [["decode_all.py", "run"], ["finetune.py", "--init_from", "run"]])
def test_a_script_that_reads_a_dead_runs_folder_does_not_revive_it(tmp_path, start, words):
    lines = "".join(f"Epoch {n}/30 val_mae {9 / n}\n" for n in range(1, 5))
    crash = "Traceback (most recent call last):\nKeyError: a\n"
    write(tmp_path / "run" / "train.log", lines + crash, time.time() - 9000)
    start(words[0], PRINTS, *words[1:], output=tmp_path / "a.txt")
    runs = following(tmp_path / "run", clock=time.time).refresh().runs
    assert [(run.status, run.step) for run in runs if "val_mae" in run.series] == [("failed", 4)]


def test_ranks_and_workers_are_one_job(tmp_path, start):
    job = start("train.py", WITH_WORKERS, readies=3)
    [run] = jobs_in(tmp_path)
    assert job.pid in run.pids
    assert len(run.pids) >= 9


def test_the_jobs_of_a_sweep_are_apart_and_their_driver_is_none(tmp_path, start):
    write(tmp_path / "train.py", WAITS)
    starts = "[subprocess.Popen([sys.executable, 'train.py', '--lr', lr]) for lr in '12']"
    start("tune.py", f"import subprocess, sys\n{starts}\n{WAITS}", readies=3)
    runs = jobs_in(tmp_path)
    assert sorted(run.config["lr"] for run in runs) == [1, 2]
    assert len({run.name for run in runs}) == 2


@pytest.mark.parametrize(
    "line",
    [
        "tail -f train.log",
        "vim train.py",
        "python -m tensorboard.main --logdir train",
        "python /env/bin/jupyter-lab train.ipynb",
        "python -m ipykernel install --user",
        "python evaluate.py --output_dir out",
        "python",
        "python -u -W ignore",
        "python -X dev run_eval.py --output_dir out",
        "python -m vllm.entrypoints.openai.api_server",
        "python /env/bin/wandb sync",
        "python -m http.server",
    ],
)
def test_viewers_and_other_work_are_no_jobs(line):
    assert read_command(line.split(), "/") is None


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("python run_retrieval.py", "run_retrieval.py"),
        ("python wandb_train.py", "wandb_train.py"),
        ("python mlflow_example.py", "mlflow_example.py"),
        ("python -m vllm_grpo.main", "vllm_grpo.main"),
        ("python generative_model.py", "generative_model.py"),
        ("python observer_net.py", "observer_net.py"),
        ("python predict_prices.py --epochs 9", "predict_prices.py"),
        ("python TrainAndEval.py", "TrainAndEval.py"),
        ("python -W ignore -X faulthandler -u main.py", "main.py"),
        ("python -uWignore -OO -B -s -E main.py -c conf.yaml", "main.py"),
        ("python main.py -c conf.yaml", "main.py"),
        ("Python -um pkg.fit", "pkg.fit"),
        ("python -m pdb -c continue main.py", "main.py"),
        ("python -uc pass", "python -c"),
        ("python -W ignore -m torch.distributed.run --nproc_per_node 2 main.py", "main.py"),
        ("python /env/bin/torchrun --nproc_per_node 2 -m pkg.fit", "pkg.fit"),
        ("swift sft --model a", "swift sft"),
        ("./train_gpt2cu -i data", "train_gpt2cu"),
    ],
)
def test_a_job_goes_by_its_script_whatever_a_part_of_that_says(line, name):
    assert read_command(line.split(), "/").name == name


def test_a_job_that_starts_later_appears_and_stays_when_it_ends(tmp_path, start):
    pipeline = following(jobs=True, clock=time.time)
    assert jobs_in(tmp_path, pipeline) == []
    job = start("train.py", PRINTS, output=tmp_path / "a.txt")
    assert [run.status for run in jobs_in(tmp_path, pipeline)] == ["running"]
    job.stdin.close()
    job.wait()
    assert [(run.status, run.step) for run in jobs_in(tmp_path, pipeline)] == [("stopped", 3)]


def test_a_script_is_a_job_by_its_gpu(tmp_path, start):
    job, pipeline = start("main.py", WAITS), following(jobs=True, clock=time.time)
    assert jobs_in(tmp_path, pipeline) == []
    pipeline.see_gpus((Gpu(0, "card", *[None] * 5, pids=frozenset([job.pid])),))
    assert [run.name for run in jobs_in(tmp_path, pipeline)] == ["main.py"]


def test_a_script_is_a_job_by_the_metrics_file_that_it_keeps_open(tmp_path, start):
    write(tmp_path / "exp" / "metrics.csv", "step,loss\n1,2\n2,1\n")
    job = start("main.py", f"file = open('exp/metrics.csv', 'a')\n{WAITS}")
    [run] = jobs_in(tmp_path)
    assert (run.path, run.step, run.pids) == (tmp_path / "exp", 2, {job.pid})


def test_older_runs_in_a_jobs_folder_are_not_jobs(tmp_path, start):
    save(tmp_path / "runs" / "old", history(50), at=time.time() - 3 * 86400)
    job = start("train.py", WAITS, "--output_dir", "runs")
    save(tmp_path / "runs" / "new", history(20), at=time.time() + 1)
    pipeline = following(jobs=True, clock=time.time)
    until(lambda: [r.pids for r in jobs_in(tmp_path, pipeline)] == [{job.pid}])


def test_a_job_that_cannot_be_read_is_named_with_what_would_help(tmp_path, start):
    master, terminal = os.openpty()
    job = start("train.py", WAITS, "--output_dir", "out", output=os.ttyname(terminal))
    (tmp_path / "out").mkdir()
    [run] = jobs_in(tmp_path)
    done = command(tmp_path / "out", "--json")
    assert done.returncode == 2
    for text in (run.problems[0].message, done.stderr):
        assert f"process {job.pid} (train.py) prints to " in text
        assert os.ttyname(terminal) in text or "tmux" in text
    os.close(master)
    os.close(terminal)


def test_secrets_on_a_command_line_are_masked(tmp_path, start):
    start("train.py", PRINTS, "--hub_token", "s3cr3t-value", output=tmp_path / "a.txt")
    [run] = jobs_in(tmp_path)
    assert "s3cr3t" not in run.config["hub_token"]


@pytest.mark.parametrize(("script", "is_its_job"), [("search.py", True), ("notes.py", False)])
def test_a_trial_is_not_given_to_any_script_in_its_folder(tmp_path, start, script, is_its_job):
    job, journal = start(script, WAITS), Journal(tmp_path)
    journal.now = time.time() + 2
    journal.study()
    journal.trial([0.9], state="RUNNING")
    [run] = following(tmp_path, clock=time.time).refresh().runs
    assert run.pids == ({job.pid} if is_its_job else set())
