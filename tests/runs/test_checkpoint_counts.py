"""Checkpoints whose names count otherwise than their log does."""

import pytest

from support.checkpoints import VALIDATION, Outcome, ended, write_log, write_saves
from support.runs import NOW, jsonl, write


def write_steps(folder, steps):
    rows = zip(steps, VALIDATION, strict=True)
    records = [{"step": step, "loss": 200 / (step + 1), "val_loss": value} for step, value in rows]
    write(folder / "log.jsonl", jsonl(records), at=NOW)


@pytest.mark.parametrize("name", ["model_{epoch}0k.pt", "gpt_step_{epoch}0k.pt"])
def test_names_may_count_in_thousands(tmp_path, name):
    write_steps(tmp_path, range(10_000, 70_000, 10_000))
    write_saves(tmp_path, name)
    outcome = Outcome(tmp_path)
    assert (outcome.best, len(outcome.spare)) == ([name.format(epoch=3)], 4)


def test_thousands_that_were_rounded_make_nothing_spare(tmp_path):
    write_steps(tmp_path, range(2500, 17500, 2500))
    for epoch in range(1, 7):
        write(tmp_path / f"model_{epoch * 2500 // 1000}k.pt", bytes(40_000), at=ended(epoch))
    outcome = Outcome(tmp_path)
    assert (len(outcome.runs[0].checkpoints), outcome.spare) == (6, [])


@pytest.mark.parametrize("behind", [1, -1])
def test_names_may_be_one_step_away_from_the_evaluations(tmp_path, behind):
    write_steps(tmp_path, range(100 - behind, 650, 100))
    write_saves(tmp_path, "params_{step}.pt")
    outcome = Outcome(tmp_path)
    assert outcome.best == ["params_300.pt"]
    assert "params_300.pt" not in outcome.spare


def test_steps_beside_a_log_of_epochs_give_a_guess_and_nothing_spare(tmp_path):
    write_log(tmp_path / "log.csv")
    write_saves(tmp_path, "ckpt_step{step}.pt")
    outcome = Outcome(tmp_path)
    assert (outcome.best, outcome.spare) == (["ckpt_step300.pt"], [])
    assert all(saved.doubt for saved in outcome.runs[0].checkpoints)
