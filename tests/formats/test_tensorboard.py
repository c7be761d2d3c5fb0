import math
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboardX import SummaryWriter
from tensorboardX.proto.tensor_pb2 import TensorProto

from trainwatch._formats.tensorboard import wire
from trainwatch._formats.tensorboard.batch import Batch

from support.events import framed, record, write_scalars
from support.runs import (
    NOW,
    append,
    closing,
    following,
    history,
    only,
    points,
    read,
    read_one,
    write,
    write_events,
)


def test_trainers_events_get_trainers_names_times_and_settings(tmp_path):
    arguments = {"max_steps": 100, "logging_steps": 5, "hub_token": "hf_secret"}
    write_events(
        tmp_path / "runs" / "Jan01_00-00-00_box",
        [*history(100, evaluate_every=50), closing(100)],
        arguments=arguments,
    )
    run = read_one(tmp_path)
    assert set(run.series) == {
        "loss",
        "grad_norm",
        "learning_rate",
        "epoch",
        "eval_loss",
        "eval_accuracy",
    }
    assert (run.path, run.status, run.max_steps, run.timing.steps_per_second) == (
        tmp_path,
        "finished",
        100,
        1,
    )
    assert (run.summary["train_runtime"], run.config["hub_token"]) == (60, "********")


@pytest.mark.parametrize(
    ("tensor", "value"),
    [
        ({"dtype": "DT_FLOAT", "float_val": [0.5]}, 0.5),
        ({"dtype": "DT_FLOAT", "tensor_content": struct.pack("<f", math.inf)}, math.inf),
        ({"dtype": "DT_DOUBLE", "double_val": [0.1]}, 0.1),
        ({"dtype": "DT_INT32", "int_val": [-3]}, -3),
        ({"dtype": "DT_INT64", "int64_val": [2**40]}, 2**40),
        ({"dtype": "DT_BOOL", "bool_val": [True]}, 1),
        ({"dtype": "DT_BOOL", "tensor_content": b"\0"}, 0),
        ({"dtype": "DT_INT8", "int_val": [-3]}, -3),
        ({"dtype": "DT_UINT8", "int_val": [200]}, 200),
        ({"dtype": "DT_INT16", "tensor_content": struct.pack("<h", -300)}, -300),
        ({"dtype": "DT_UINT16", "int_val": [60_000]}, 60_000),
        ({"dtype": 22, "tensor_content": struct.pack("<I", 2**31)}, 2**31),
        ({"dtype": 23, "tensor_content": struct.pack("<Q", 2**63)}, 2**63),
        ({"dtype": "DT_BFLOAT16", "half_val": [0x3FC0]}, 1.5),
        ({"dtype": "DT_HALF", "half_val": [0x3C00]}, 1),
    ],
)
def test_scalars_in_tensor_form(tmp_path, tensor, value):
    write(
        tmp_path / "e",
        b"".join(record(s, tag="loss", tensor=TensorProto(**tensor)) for s in range(60)),
    )
    assert read_one(tmp_path).series["loss"].values.tolist() == [value] * 60


def test_histograms_are_passed_over_and_a_purge_voids_later_steps(tmp_path):
    with SummaryWriter(str(tmp_path), filename_suffix="a") as writer:
        for step in range(10):
            writer.add_scalar("loss", 1, step)
            writer.add_histogram("weights", np.arange(500), step)
    path = next(tmp_path.iterdir())
    with SummaryWriter(str(tmp_path / ".second"), purge_step=4) as writer:
        writer.add_scalar("other", 2, 4)
    append(path, b"".join(part.read_bytes() for part in sorted((tmp_path / ".second").iterdir())))
    assert {name: found[0] for name, found in points(read_one(tmp_path)).items()} == {
        "loss": [0, 1, 2, 3],
        "other": [4],
    }


def test_keras_train_and_validation_are_one_run(tmp_path):
    for side, late in (("train", 0), ("validation", 0.5)):
        with SummaryWriter(str(tmp_path / side)) as writer:
            for epoch in range(3):
                writer.add_scalar("epoch_loss", 1 + late, epoch, walltime=NOW + epoch + late)
    run = read_one(tmp_path)
    assert run.roles[:2] == ("train/epoch_loss", "validation/epoch_loss")
    assert [len(series) for series in run.series.values()] == [3, 3]


def test_a_metric_counted_in_epochs_is_no_rewind(tmp_path):
    with SummaryWriter(str(tmp_path)) as writer:
        for step in range(1, 301):
            writer.add_scalar("loss/current", 1, step)
            if step % 100 == 0:
                writer.add_scalar("loss/epoch_average", 1, step // 100)
    run = read_one(tmp_path)
    assert (len(run.series["loss/current"]), run.resumes) == (300, ())
    assert run.series["loss/epoch_average"].steps.tolist() == [100, 200, 300]


@pytest.mark.parametrize("place", [3, 20, -2])
def test_a_damaged_record_is_skipped_and_counted(tmp_path, place):
    records = [bytearray(record(step, tag="loss", simple_value=1)) for step in range(1, 101)]
    records[50][place] ^= 0x10
    write(tmp_path / "e", b"".join(records))
    run = read_one(tmp_path)
    assert run.series["loss"].steps.tolist() == [step for step in range(1, 101) if step != 51]
    assert "checksum" in run.problems[0].message


def test_a_record_may_arrive_in_two_parts(tmp_path):
    data = b"".join(record(step, tag="loss", simple_value=1) for step in (1, 2))
    path, pipeline = write(tmp_path / "e", data[:-9]), following(tmp_path)
    assert only(pipeline.refresh()).step == 1
    append(path, data[-9:])
    run = only(pipeline.refresh())
    assert (run.step, run.problems) == (2, ())


def test_a_tfrecord_dataset_is_no_run(tmp_path):
    write(tmp_path / "shard-0", framed(b"\x0a\x03abc") * 3)
    assert not read(tmp_path).runs


@given(st.randoms(use_true_random=True), st.integers(0, 2**40))
def test_reading_by_template_equals_reading_one_by_one(random, first):
    tags = ["a", "b", "longer", "x" * 300]
    values = [0.0, math.nan, math.inf, 1e-40, *(random.random() for _ in range(9))]
    records = [
        record(first // 2**30 + i, tag=random.choice(tags), simple_value=random.choice(values))
        for i in range(400)
    ]
    plain = {}
    for event in map(wire.parse_record, records):
        plain.setdefault(event.scalars[0].tag, []).append(
            (event.step, event.wall_time, repr(event.scalars[0].value))
        )
    found = Batch(b"".join(records)).points.items()
    assert {
        t: list(zip(p.steps.tolist(), p.times.tolist(), map(repr, p.values.tolist()), strict=True))
        for t, p in found
    } == plain


def test_tensorboardx_keeps_its_dicts_of_scalars_and_its_results_in_the_run(tmp_path):
    with SummaryWriter(str(tmp_path)) as writer:
        for step in range(3):
            writer.add_scalars("loss", {"train": 2 - step / 2, "val": 3 - step / 2}, step)
        writer.add_hparams({"lr": 0.1}, {"accuracy": 0.5})
    run = read_one(tmp_path)
    assert (run.roles[:2], run.summary) == (("loss/train", "loss/val"), {"accuracy": 0.5})
    assert run.series["loss/val"].values.tolist() == [3, 2.5, 2]


def test_both_keys_of_a_dict_of_each_epoch_move_to_the_steps_of_the_batches(tmp_path):
    with SummaryWriter(str(tmp_path)) as writer:
        for step in range(1, 61):
            writer.add_scalar("Loss/train", 60 / step, step, walltime=NOW + step)
            if step % 20 == 0:
                losses = {"Training": 70 / step, "Validation": 80 / step}
                writer.add_scalars("Epoch Loss", losses, step // 20, walltime=NOW + step + 0.5)
    assert read_one(tmp_path).series["Epoch_Loss/Validation"].steps.tolist() == [20, 40, 60]


def test_a_table_of_hyperparameters_gives_the_settings(tmp_path):
    with SummaryWriter(str(tmp_path)) as writer:
        writer.add_text("hyperparameters", "|param|value|\n|-|-|\n|seed|2|\n|env_id|CartPole-v1|")
        writer.add_scalar("charts/episodic_return", 12.0, 1)
    assert read_one(tmp_path).config == {"seed": 2, "env_id": "CartPole-v1"}


def test_runs_that_are_only_called_after_their_one_tag_stay_apart(tmp_path):
    for name in ("loss_focal", "loss_dice"):
        with SummaryWriter(str(tmp_path / name)) as writer:
            writer.add_scalar("loss", len(name), 1)
    assert [(run.name, *run.series) for run in read(tmp_path).runs] == [
        ("loss_dice", "loss"),
        ("loss_focal", "loss"),
    ]


def test_results_with_no_curves_to_go_with_stay_runs(tmp_path):
    with SummaryWriter(str(tmp_path)) as writer:
        for trial in (1, 2):
            writer.add_hparams({"depth": trial}, {"accuracy": trial / 4}, name=f"trial-{trial}")
    assert [run.series["accuracy"].last.value for run in read(tmp_path).runs] == [0.25, 0.5]


def test_training_again_after_the_totals_is_no_ending(tmp_path):
    write_events(tmp_path, [*history(50), closing(50), *history(80, first=55)])
    run = read_one(tmp_path, now=NOW + 80)
    assert (run.status, run.step, run.summary) == ("running", 80, {})


@pytest.mark.parametrize(("ends", "is_guess"), [((20, 20, 30), True), ((7, 12, 20), False)])
def test_superseded_files_that_end_at_one_step_may_be_folds(tmp_path, ends, is_guess):
    for fold, end in enumerate(ends):
        rows = [("loss", step, 2 / step + fold / 10) for step in range(1, end + 1)]
        write_scalars(tmp_path, rows, start=NOW - 3000 + 1000 * fold, pid=fold)
    assert bool(read_one(tmp_path).guesses) is is_guess


def test_hparams_tell_trials_apart_and_yield_to_a_file(tmp_path):
    for depth in (1, 2):
        settings = {"depth": depth, "lr": 0.25, "opt/name": "adam", "amp": False}
        with SummaryWriter(str(tmp_path / str(depth))) as writer:
            for step in range(3):
                writer.add_scalar("loss", depth - step / 4, step)
            writer.add_hparams(settings, {"accuracy": 0.5})
    write(tmp_path / "2/hparams.yaml", "lr: [0.25]\n")
    first, second = (run.config for run in read(tmp_path).runs)
    assert repr(dict(first)) == repr({"amp": False, "depth": 1, "lr": 0.25, "opt.name": "adam"})
    assert (second["depth"], second["lr"]) == (2, [0.25])


def test_an_agents_loss_that_begins_a_rollout_late_is_no_resume(tmp_path):
    for job in range(3):
        rows = [("rollout/ep_rew_mean", 100 * n, n + job / 7) for n in range(1, 21)]
        rows += [("train/loss", 100 * n, 9 / n + job / 7) for n in range(2, 21)]
        rows.sort(key=lambda row: row[1])
        write_scalars(tmp_path, rows, start=NOW - 30_000 + 10_000 * job, pid=job)
    assert [len(run.launches) for run in read(tmp_path).runs] == [1, 1, 1]
