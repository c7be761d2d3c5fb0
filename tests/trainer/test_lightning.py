"""Real Lightning jobs on the CPU. Run by `make check-trainer`."""

import os
import subprocess
from pathlib import Path

import pytest

from support.runs import command
from support.trackers import offline

ROOT = Path(__file__).parents[2]
PYTHON = Path(os.environ.get("TRAINER_ENV", ROOT / ".venv-trainer")).absolute() / "bin" / "python"


@pytest.mark.parametrize(
    ("flags", "spare_epochs"),
    [
        (["--top", "3", "--logger", "tensorboard"], []),
        (["--top", "3", "--logger", "csv", "--hide-accuracy"], []),
        (["--top", "-1", "--logger", "csv"], [0, 1, 3, 4, 5, 6]),
    ],
)
def test_a_job_that_monitors_val_acc_keeps_its_best(tmp_path, flags, spare_epochs):
    words = [PYTHON, Path(__file__).with_name("lightning_job.py"), tmp_path / "out", *flags]
    printed = subprocess.check_output(words, cwd=tmp_path, env=offline(tmp_path), text=True)
    best = Path(printed.splitlines()[-1])
    assert best.name == "epoch=2-step=60.ckpt"
    done = command(tmp_path / "out", "--print", "spare")
    spare = [f"epoch={epoch}-step={20 * (epoch + 1)}.ckpt" for epoch in spare_epochs]
    assert done.stdout.splitlines() == [str(best.with_name(name)) for name in spare]
    assert spare or "already thinned" in done.stderr
