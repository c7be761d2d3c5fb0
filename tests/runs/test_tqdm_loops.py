"""A loop with a real tqdm bar for each epoch, in the many ways that people write one."""

import io
import random

import pytest
import tqdm.std

from support.checkpoints import VALIDATION, Outcome, write_saves
from support.runs import NOW, read_one, write


def printed(seed, monkeypatch):
    chance, out, now = random.Random(seed), io.StringIO(), [0.0]
    monkeypatch.setattr(tqdm.std, "time", lambda: now[0])
    monkeypatch.setattr(tqdm.std.tqdm, "monitor_interval", 0)
    leave, has_heading, names_epoch, has_second_bar, refresh = chance.choices([True, False], k=5)
    length, seconds = chance.choice([7, 20, 50]), chance.choice([0.013, 0.04, 0.3])

    def bar(count, title):
        shown = tqdm.std.tqdm(range(count), title, leave=leave, file=out, ncols=100)
        for batch in shown:
            now[0] += seconds
            yield batch, shown

    for epoch, loss in enumerate(VALIDATION, 1):
        title = f"Epoch {epoch}/{len(VALIDATION)}"
        if has_heading:
            print(title, file=out)
        for batch, shown in bar(length, "Training" if has_heading else title):
            shown.set_postfix(loss=f"{2 / epoch - batch / 999:.4f}", refresh=refresh)
        for _ in bar(3, "Validating") if has_second_bar else ():
            pass
        print(f"{title} val loss: {loss}" if names_epoch else f"val loss: {loss}", file=out)
    return out.getvalue()


@pytest.mark.parametrize("seed", range(40))
def test_the_best_result_is_of_its_own_epoch_and_checkpoint(tmp_path, monkeypatch, seed):
    write(tmp_path / "train.log", printed(seed, monkeypatch), at=NOW)
    write_saves(tmp_path, "epoch_{epoch}.pt")
    outcome = Outcome(tmp_path)
    [run] = outcome.runs
    assert (run.best.epoch, outcome.best) == (3, ["epoch_3.pt"])
    assert not run.problems


def test_a_loss_that_is_only_drawn_before_the_first_count_is_kept(tmp_path):
    frames = (
        f"\rEpoch {e}/6: {p:3}%|#| {n}/60 [00:0{n // 30}<00:01, 30.00it/s, loss={2 / e:.4f}]{end}"
        for e in range(1, 7)
        for p, n, end in ((0, 0, ""), (50, 30, ""), (100, 60, "\n"))
    )
    run = read_one(write(tmp_path / "train.log", "".join(frames), at=NOW))
    assert run.series["loss"].values.tolist() == [round(2 / e, 4) for e in range(1, 7)]
    assert not run.problems


def test_a_loss_that_is_set_again_to_the_same_value_is_a_point(tmp_path):
    losses = [0.9, 0.8, 0.85, 0.7, 0.75, 0.6, 0.6, 0.5]
    frames = (
        f"\rEpoch 1: {n}0%|#| {n}/10 [00:0{n}<00:09, 1.0it/s, loss={loss}, avg=0.{99 - n}, acc=0.5]"
        for n, loss in enumerate(losses, 1)
    )
    run = read_one(write(tmp_path / "train.log", "".join(frames) + "\n"))
    assert (run.get("loss").values.tolist(), len(run.get("acc"))) == (losses, 1)
