"""Numbers in a log that are no measurements: zeros between evaluations, and opening settings."""

import json

import pytest

from support.runs import NOW, read_one, write

SETTINGS = {"lr": 0.1, "batch_size": 32, "seed": 1, "sizes": [8, 8], "hub_token": "abc123"}


def run_with(folder, held_out):
    rows = (f"{n},{2 / n},{value}\n" for n, value in enumerate(held_out, 1))
    write(folder / "log.csv", "epoch,loss,val_loss\n" + "".join(rows), at=NOW)
    return read_one(folder)


def test_zeros_between_evaluations_are_not_the_best(tmp_path):
    run = run_with(tmp_path, [0, 0, 0.9, 0, 0, 0.7, 0])
    assert (run.series["val_loss"].steps.tolist(), run.best.step) == ([3, 6], 6)
    assert [problem.kind.value for problem in run.problems] == ["guess"]


@pytest.mark.parametrize("held_out", [[0.9, 0.8, 0, 0, 0], [0.5, 0.01, 0, 0.01, 0], [0.5, 0, -0.2]])
def test_a_loss_that_may_really_be_zero_is_kept(tmp_path, held_out):
    run = run_with(tmp_path, held_out)
    assert (run.series["val_loss"].values.tolist(), run.problems) == (held_out, ())


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("opening", [SETTINGS, {"event": "start", "config": SETTINGS}])
def test_an_opening_record_of_settings_is_the_config(tmp_path, opening, indent):
    records = "".join(f"{json.dumps({'step': n, 'loss': 1 / n})}\n" for n in range(1, 5))
    write(tmp_path / "log.txt", f"{json.dumps(opening, indent=indent)}\n{records}", at=NOW)
    run = read_one(tmp_path)
    assert (list(run.series), run.problems) == (["loss"], ())
    assert run.config == SETTINGS | {"hub_token": "********"}


def test_a_loss_of_minus_one_between_evaluations_is_not_the_best(tmp_path):
    run = run_with(tmp_path, [-1, -1, 0.9, -1, -1, 0.01, -1])
    assert (run.series["val_loss"].steps.tolist(), run.best.step) == ([3, 6], 6)
    assert [problem.kind.value for problem in run.problems] == ["guess"]


@pytest.mark.parametrize(("name", "steps"), [("val_wer", [2, 4]), ("eval_reward", [1, 2, 3, 4])])
def test_a_score_of_minus_one_is_kept_only_if_it_may_be_real(tmp_path, name, steps):
    rows = (f"{n},{2 / n},{value}\n" for n, value in enumerate([-1, 0.5, -1, 0.4], 1))
    write(tmp_path / "log.csv", f"epoch,loss,{name}\n" + "".join(rows), at=NOW)
    assert read_one(tmp_path).series[name].steps.tolist() == steps
