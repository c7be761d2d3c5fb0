"""Checkpoints that are known by their names alone."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainwatch._analysis import advisor
from trainwatch._formats.checkpoints.names import parse_name

from support.runs import NOW, following, history, jsonl, only, read_one, save, write


def log_four_epochs(folder, first_epoch=0, **extra):
    """Of 100 steps each, counted from 0. The third has the lowest validation loss."""
    records = [
        {"step": step, "epoch": first_epoch + step // 100, "loss": 2 - step / 400, **extra}
        | ({"val_loss": [3, 2, 1, 1.5][step // 100]} if step % 100 == 99 else {})
        for step in range(9, 400, 10)
    ]
    write(folder / "log.jsonl", jsonl(records), at=NOW)


@pytest.mark.parametrize(
    ("path", "step", "resume"),
    [
        ("checkpoints/epoch=2-step=300.ckpt", 299, "--ckpt_path {}"),
        ("checkpoints/net-epoch=01-val_loss=2.00.ckpt", 199, "--ckpt_path {}"),
        ("checkpoints/last.ckpt", 399, "--ckpt_path {}"),
        ("weights/best.pt", 299, "yolo train resume model={}"),
        ("epoch_3.pth", 399, "--resume {}"),
        ("ckpt_250.pt", 250, "{}"),
        ("model_2.pth", 299, "{}"),
        ("model-02-0.50.ckpt", 299, "{}"),
        ("weights.02-0.50.keras", 199, "{}"),
        ("epoch_4.pth", 399, "--resume {}"),
        ("cats-000002.safetensors", 299, "--network_weights {}"),
        ("cats-step00000150.safetensors", 150, "--network_weights {}"),
        ("cats-000001-state/optimizer.bin", 199, "--resume {}"),
    ],
)
def test_a_name_gives_its_step_and_its_frameworks_way_to_resume(tmp_path, path, step, resume):
    log_four_epochs(tmp_path)
    write(tmp_path / path, "weights")
    [saved] = read_one(tmp_path).checkpoints
    assert (saved.step, advisor.resume_argument(saved)) == (step, resume.format(saved.path))


@pytest.mark.parametrize(
    "name",
    [
        "model.safetensors",
        "model-00001-of-00002.safetensors",
        "rng_state_0.pth",
        "resnet50.pth",
        "epoch_90.pth",
    ],
)
def test_other_weights_are_no_checkpoints(tmp_path, name):
    log_four_epochs(tmp_path)
    write(tmp_path / name, "weights")
    assert read_one(tmp_path).checkpoints == ()


def test_the_hubs_copy_of_the_last_checkpoint_belongs_to_its_run(tmp_path):
    save(tmp_path, history(100)).rename(tmp_path / "last-checkpoint")
    run = read_one(tmp_path)
    assert (run.path, [(c.step, c.resumable) for c in run.checkpoints]) == (tmp_path, [(100, True)])


def test_a_save_that_is_written_over_in_place_is_measured_again(tmp_path):
    log_four_epochs(tmp_path)
    write(tmp_path / "last.pt", "weights", at=NOW)
    older = write(tmp_path / "checkpoints" / "epoch_1.pt", bytes(10), at=NOW - 9)
    pipeline = following(tmp_path)
    pipeline.refresh()
    write(older, bytes(70), at=NOW - 8)
    assert only(pipeline.refresh()).checkpoints[0].bytes == 70


PIECES = "epoch step ep e iter model best netG rank -of- lr val_loss _ - = . # 0 3 12 1e-4 0.50 é"


@given(st.lists(st.sampled_from(PIECES.split()), max_size=9).map("".join), st.integers(0, 10**6))
def test_whatever_comes_before_it_the_last_epoch_in_a_name_is_the_count(start, epoch):
    name, later = (parse_name(f"{start}_epoch{n}.pt") for n in (epoch, epoch + 1))
    assert (name.epoch, name.template, name.series) == (epoch, later.template, later.series)


@pytest.mark.parametrize(("when", "step"), [("latest", 399), ("2", 299)])
def test_numbered_networks_are_the_parts_of_one_checkpoint(tmp_path, when, step):
    log_four_epochs(tmp_path)
    for network in ("G1", "G2", "D"):
        write(tmp_path / f"{when}_net_{network}.pth", "weights")
    [saved] = read_one(tmp_path).checkpoints
    assert (saved.step, len(saved.other_parts)) == (step, 2)
