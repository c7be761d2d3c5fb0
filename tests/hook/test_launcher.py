"""With a stand-in for transformers. tests/trainer has the real one."""

import signal
import subprocess
import sys
import venv

import pytest

from support.runs import read_one, write
from support.terminal import BIN

TRAINER = """
from types import SimpleNamespace
DEFAULT_CALLBACKS = []
def train(folder):
    arguments = SimpleNamespace(output_dir=folder)
    state = SimpleNamespace(global_step=5, max_steps=9, is_world_process_zero=True)
    for callback in [make() for make in DEFAULT_CALLBACKS]:
        callback.on_train_begin(arguments, state, None)
        callback.on_log(arguments, state, None, logs={"loss": 1.5})
"""
TRAIN = "from transformers.trainer import train; train('out')"


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """Of an environment without trainwatch."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    return folder / "bin" / "python"


@pytest.fixture
def launch(tmp_path, bare_python):
    write(tmp_path / "lib" / "transformers" / "__init__.py", "")
    write(tmp_path / "lib" / "transformers" / "trainer.py", TRAINER)

    def run(script):
        words = [BIN / "trainwatch-run", bare_python, write(tmp_path / "train.py", script)]
        return subprocess.run(
            words,
            cwd=tmp_path,
            env={"PYTHONPATH": str(tmp_path / "lib")},
            capture_output=True,
            text=True,
        )

    return run


def test_it_attaches_and_keeps_an_existing_sitecustomize(launch, tmp_path):
    write(tmp_path / "lib" / "sitecustomize.py", "print('theirs ran')")
    done = launch(f"{TRAIN}; raise SystemExit(7)")
    assert (done.returncode, done.stdout, done.stderr) == (7, "theirs ran\n", "")
    run = read_one(tmp_path / "out")
    assert (run.series["loss"].last, run.status) == ((5, 1.5), "stopped")


def test_an_uncaught_exception_is_recorded_and_still_printed(launch, tmp_path):
    done = launch(f"{TRAIN}; raise ValueError('bad batch')")
    run = read_one(tmp_path / "out")
    assert (done.returncode, run.status, run.crash.message) == (
        1,
        "failed",
        "ValueError: bad batch",
    )
    assert "ValueError: bad batch" in done.stderr


def test_signals_are_the_trainers_own(launch):
    assert launch("import os; os.kill(os.getpid(), 15)").returncode == -signal.SIGTERM
    done = subprocess.Popen(
        [BIN / "trainwatch-run", "sh", "-c", "echo $$"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    assert int(done.communicate()[0]) == done.pid


def test_it_says_so_if_it_cannot_attach(launch, tmp_path):
    write(tmp_path / "lib" / "transformers" / "trainer.py", "")
    done = launch("import transformers.trainer")
    assert (done.returncode, "cannot attach" in done.stderr) == (0, True)
    isolated = subprocess.run(
        [BIN / "trainwatch-run", sys.executable, "-I", "-c", "pass"], capture_output=True, text=True
    )
    assert "cannot attach" in isolated.stderr


def test_a_missing_command():
    done = subprocess.run(
        [BIN / "trainwatch-run", "no-such-command"], capture_output=True, text=True
    )
    assert (done.returncode, "no-such-command" in done.stderr) == (127, True)
