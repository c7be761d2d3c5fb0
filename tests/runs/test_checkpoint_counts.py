"""Checkpoints whose names count otherwise than their log does."""

import json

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


@pytest.mark.parametrize("ahead", [0, 1])
def test_lightnings_names_are_one_step_ahead_only_where_its_evaluations_say_so(tmp_path, ahead):
    write_steps(tmp_path, range(99, 600, 100))
    name = f"checkpoints/epoch=2-step={299 + ahead}.ckpt"
    write(tmp_path / name, bytes(40_000), at=ended(3))
    assert Outcome(tmp_path).best == [name]


@pytest.mark.parametrize(
    "files",
    [("checkpoint-{n}", ".is_checkpoint"), ("algorithm_state.pkl", "rllib_checkpoint.json")],
)
def test_a_resumed_trials_checkpoints_are_placed_by_its_iterations(tmp_path, files):
    rows = [
        {"training_iteration": n, "timesteps_total": 8000 * n, "time_total_s": n}
        | {"episode_reward_mean": n / 7}
        for n in range(41, 101)
    ]
    write(tmp_path / "result.json", jsonl(rows), at=NOW)
    for n in (60, 80, 100):
        for name in files:
            write(tmp_path / f"checkpoint_{n:06}" / name.format(n=n), bytes(4000), NOW - 100 + n)
    outcome = Outcome(tmp_path)
    assert [one.step for one in outcome.runs[0].checkpoints] == [480_000, 640_000, 800_000]
    assert (outcome.resume, outcome.spare) == (["checkpoint_000100"], [])


def test_an_agents_saves_may_be_a_few_steps_late(tmp_path):
    write_steps(tmp_path, range(10_000, 70_000, 10_000))
    steps = [19_978, 29_954, 39_938, 50_014, 53_106]
    for at, step in enumerate(steps, 2):
        write(tmp_path / f"Soccer-{step}.pt", bytes(40_000), at=ended(at))
    write(tmp_path / "checkpoint.pt", bytes(40_000), at=NOW)
    rows = [{"steps": step, "reward": 0.5} for step in steps]
    write(tmp_path / "run_logs/training_status.json", json.dumps({"Soccer": {"checkpoints": rows}}))
    outcome = Outcome(tmp_path)
    [run] = outcome.runs
    assert [one.step for one in run.checkpoints if not one.label] == steps
    assert outcome.spare == []


def test_a_best_file_is_a_guess_if_accuracy_first_tied_before_the_lowest_loss(tmp_path):
    write_log(tmp_path / "log.csv", val_loss=VALIDATION, val_acc=(0.9, 1, 1, 1, 1, 1))
    write(tmp_path / "model_best.pth.tar", bytes(40_000), at=NOW)
    assert Outcome(tmp_path).runs[0].best.checkpoint.guess
