"""How far a run is, where its lines give a total only for its epochs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainwatch._formats.console.loop.epoch_length import EpochLength
from trainwatch._reports.phrases import epoch_text

from support.runs import NOW, loss_at, read_one, reported, write


def log_of(folder, last, every=1, length=35, first_step=1, first_epoch=1, at=NOW):
    lines = (
        f"Epoch {(done - 1) // length + first_epoch}/10, Step {done - 1 + first_step}: "
        f"Loss = {loss_at(done)}\n"
        for done in range(every, last + 1, every)
    )
    return write(folder / "train.log", "".join(lines), at=at)


@pytest.mark.parametrize("first_step", [0, 1])
@pytest.mark.parametrize("first_epoch", [0, 1])
def test_a_count_that_runs_on_gives_the_total_once_an_epoch_is_over(
    tmp_path, first_step, first_epoch
):
    counting = {"first_step": first_step, "first_epoch": first_epoch}
    assert read_one(log_of(tmp_path, 30, **counting)).max_steps is None
    assert read_one(log_of(tmp_path, 90, **counting)).max_steps == 350


def test_one_line_at_the_end_of_each_epoch_gives_the_total(tmp_path):
    assert read_one(log_of(tmp_path, 140, every=35)).max_steps == 350


def test_while_several_lengths_fit_only_the_epochs_are_given(tmp_path):
    run = read_one(log_of(tmp_path, 60, every=10))
    assert (run.max_steps, reported(run)["max_epochs"]) == (None, 10)
    assert epoch_text(run) == "epoch 2/10"


def test_a_run_that_falls_silent_in_an_early_epoch_has_not_finished(tmp_path):
    lines = [
        f"12:{step // 10:02d}:00 Epoch {step // 35 + 1}/10, Step {step}: Loss = {loss_at(step)}\n"
        for step in range(10, 100, 10)
    ]
    write(tmp_path / "train.log", "".join(lines), at=NOW - 7200)
    assert read_one(tmp_path).status == "stalled"


def test_the_length_of_an_epoch_is_no_epoch(tmp_path):
    lines = "".join(f"step {n} | loss: {loss_at(n)}\n" for n in range(0, 50, 10))
    run = read_one(write(tmp_path / "train.log", f"1 epoch = 41 batches\n{lines}", at=NOW))
    assert (run.epoch, list(run.series)) == (None, ["loss"])


@given(st.integers(2, 300), st.integers(1, 40), st.integers(1, 2000))
def test_a_length_is_never_given_wrongly_if_each_epoch_has_several_lines(length, every, last):
    every, found = min(every, length // 2), EpochLength()
    for step in range(every, last + 1, every):
        found.see((step - 1) // length, step, is_exact=every == 1)
    assert found.steps in (None, length)


@pytest.mark.parametrize(
    ("each_epoch", "last", "status"),
    [
        ("", "Model training complete.", "finished"),
        ("", "Discriminator training complete.", "running"),
        ("", "Training complete for stage 1", "running"),
        ("Training complete.\n", "", "running"),
    ],
)
def test_a_job_may_say_that_it_is_complete_short_of_its_total(tmp_path, each_epoch, last, status):
    lines = "".join(f"Epoch {e}/100 loss {loss_at(e)}\n{each_epoch}" for e in range(1, 18))
    assert read_one(write(tmp_path / "train.log", f"{lines}{last}\n", at=NOW)).status == status


def test_a_total_of_batches_may_be_that_of_one_epoch_before_any_is_named(tmp_path):
    text = "Total epochs: 20\nPhase 1: the head alone (Epochs 1-5)\n" + "".join(
        f"Batch [{done}/788] Loss: {loss_at(done)}\n" for done in (10, 20, 30)
    )
    run = read_one(write(tmp_path / "train.log", text, at=NOW))
    assert (run.step, run.max_steps) == (30, None)


def test_the_length_of_each_epoch_is_not_the_epoch(tmp_path):
    frames = (
        f"\rSteps:   4%|▍ | {n}/250 [00:{n:02}<06:43,  1.71s/it, loss={loss_at(n)}, lr=5e-5]"
        for n in range(1, 11)
    )
    text = "  Num batches each epoch = 36\n  Num Epochs = 7\n" + "".join(frames)
    run = read_one(write(tmp_path / "train.log", text, at=NOW))
    assert (run.step, run.max_steps, run.epoch) == (10, 250, None)


@pytest.mark.parametrize(
    ("opening", "total"),
    [
        ("Starting training \u2014 50 epochs, batch=256", 50),
        ("Training ResNet18 on CIFAR for 50 epochs", 50),
        ("Start training (50 epochs, lr 0.1)", 50),
        ("Fine-tuning for a total of 50 epochs", 50),
        ("Number of epochs: 50", 50),
        ("Training loss has not improved for 50 epochs", None),
        ("Training with a frozen backbone for 50 epochs", None),
        ("Training classifier head for 50 epochs, then all layers", None),
        ("Train accuracy unchanged for 50 epochs", None),
        ("Early stopping number of epochs: 50", None),
        ("Starting training with 50 epochs of warm-up", None),
    ],
)
def test_a_sentence_gives_the_planned_epochs(tmp_path, opening, total):
    lines = "".join(f"Epoch {n} loss {loss_at(n)}\n" for n in range(1, 6))
    assert read_one(write(tmp_path / "train.log", f"{opening}\n{lines}")).max_steps == total


def test_a_resumed_log_with_no_total_counts_the_epochs_before_it(tmp_path):
    lines = (
        f"Epoch {epoch}/10 batch {n} loss {loss_at(100 * epoch + n)}\n"
        for epoch in (7, 8)
        for n in range(10, 101, 10)
    )
    run = read_one(write(tmp_path / "train.log", "".join(lines)))
    assert (run.get("loss").first.step, run.step, run.max_steps) == (610, 800, 1000)


def test_the_next_jobs_heading_does_not_set_the_total(tmp_path):
    lines = "".join(f"Epoch {n}/5\nloss {loss_at(n)}\n" for n in range(1, 6))
    run = read_one(write(tmp_path / "train.log", lines + "Epoch 1/3\n"))
    assert (run.step, run.max_steps, run.max_epochs) == (5, 5, 5)


def test_keras_rl_counts_its_steps(tmp_path):
    lines = (
        f"  {30 * n}/50000: episode: {n}, duration: 0.210s, episode steps: 30, "
        f"steps per second: 138, episode reward: {n}.500, mean reward: 1.000 [1.000, 1.000]\n"
        for n in range(1, 6)
    )
    run = read_one(write(tmp_path / "train.log", "".join(lines)))
    assert (run.step, run.max_steps, run.get(run.roles.reward).last.value) == (150, 50_000, 5.5)


@pytest.mark.parametrize(("closed", "status"), [(10, "finished"), (9, "stopped")])
def test_a_global_count_has_ended_once_its_last_epoch_is_scored(tmp_path, closed, status):
    text = "".join(
        f"Epoch: {e}/10\n"
        + "".join(
            f"Global step: {n} loss: {loss_at(n)}\n" for n in range(196 * e - 195, 196 * e, 10)
        )
        + f"Epoch {e} - test accuracy: 7{e}.5%\n" * (e <= closed)
        for e in range(1, 11)
    )
    assert read_one(write(tmp_path / "train.log", text, at=NOW - 200_000)).status == status
