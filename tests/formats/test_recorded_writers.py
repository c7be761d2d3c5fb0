"""Jobs whose writers spread them over several files and folders."""

import os
import shutil
from pathlib import Path

import pytest

from support.runs import following, only, read, read_one, write

FIXTURES = Path(__file__).parents[1] / "fixtures"


def copied(name, folder):
    return shutil.copytree(FIXTURES / name, folder)


def test_pytorchs_dicts_of_scalars_and_its_results_are_one_run():
    run = read_one(FIXTURES / "pytorch")
    lasts = {name: series.last for name, series in run.series.items()}
    assert lasts == {"lr": (9, 0.5), "run/loss/train": (9, 0.875), "run/loss/val": (9, 1.875)}
    assert (run.path, run.summary, run.resumes) == (
        FIXTURES / "pytorch",
        {"hparam/accuracy": 0.75},
        (),
    )


@pytest.mark.parametrize("deleted", [None, "scalars.json"])
def test_mmengines_evaluations_are_at_their_training_steps(tmp_path, deleted):
    folder = copied("mmengine", tmp_path / "job")
    if deleted:
        (folder / "vis_data" / deleted).unlink()
    run = read_one(folder)
    assert run.series["accuracy/top1"].steps.tolist() == [20, 40, 60]
    assert run.series["data_time"].steps.tolist() == [10, 20, 30, 40, 50, 60]


def test_mmengines_copy_of_its_config_gives_the_settings_and_the_total(tmp_path):
    folder = copied("mmengine", tmp_path / "job")
    (folder / "vis_data" / "config.py").write_text(
        "model = dict(\n    depth=50,\n    type='ResNet')\n"
        "train_cfg = dict(max_iters=600, type='IterBasedTrainLoop')\n"
    )
    run = read_one(folder)
    assert (run.config["model.depth"], run.config["model.type"]) == (50, "ResNet")
    assert run.max_steps == 600


@pytest.mark.parametrize(
    "places", [("logs/version_0", "logs/version_1"), ("tb/a/version_3", "csv/a/version_0")]
)
def test_lightnings_two_loggers_are_one_run_with_its_checkpoint(tmp_path, places):
    copied("lightning/version_0", tmp_path / places[0])
    pipeline = following(tmp_path)
    pipeline.refresh()
    copied("lightning/version_1", tmp_path / places[1])
    run = only(pipeline.refresh())
    assert [source.format for source in run.sources] == ["csv", "tensorboard"]
    assert (len(run.series["train_loss"]), [c.step for c in run.checkpoints]) == (12, [59])


def test_a_job_that_repeats_anothers_values_stays_a_run_of_its_own(tmp_path):
    copied("lightning/version_0", tmp_path / "version_0")
    ended = read_one(tmp_path).clock.last.value
    for number, time in ((1, ended), (2, ended + 600)):
        os.utime(
            copied("lightning/version_1", tmp_path / f"version_{number}") / "metrics.csv",
            (time, time),
        )
    assert [(run.name, len(run.sources)) for run in read(tmp_path).runs] == [
        ("version_1", 2),
        ("version_2", 1),
    ]


@pytest.mark.parametrize("change", ["parts ways", "stopped a day before"])
def test_a_job_with_the_same_seed_is_no_twin(tmp_path, change):
    copied("lightning/version_0", tmp_path / "version_0")
    table = copied("lightning/version_1", tmp_path / "version_1") / "metrics.csv"
    rows, time = table.read_text().splitlines(), read_one(tmp_path / "version_0").clock.last.value
    if change == "parts ways":
        rows[-2] = "2,59,0.125,"
    else:
        rows, time = rows[:8], time - 86400
    write(table, "\n".join(rows) + "\n", at=time)
    assert len(read(tmp_path).runs) == 2
