"""Lists of numbers in text files, and tables whose rows are trials."""

import csv
import io
import json
import math

import numpy as np
import pytest

from support.runs import append, following, read, read_one, write
from support.tables import curve

LOSSES = [2.5, 1.5, 1.25, 1.0, 0.75, 0.5]
HELD_OUT = [2.0, 1.75, 1.5, 1.25, 1.5, 1.75]


def saved_by_numpy(values):
    text = io.StringIO()
    np.savetxt(text, values)
    return text.getvalue()


@pytest.mark.parametrize(
    "written",
    [
        str,
        saved_by_numpy,
        lambda values: str(np.array(values)),
        lambda values: str([np.float32(value) for value in values]),
        lambda values: str([f"{value:.4f}" for value in values]),
        lambda values: ",".join(map(str, values)),
        lambda values: "\ufeff" + "\r\n".join(map(str, values)),
        lambda values: saved_by_numpy(list(enumerate(values, 1))),
    ],
)
def test_files_that_are_named_after_their_metrics_are_one_run(tmp_path, written):
    write(tmp_path / "train_loss.txt", written(LOSSES))
    write(tmp_path / "val_loss.txt", written(HELD_OUT))
    run = read_one(tmp_path)
    assert curve(run, "train_loss") == dict(enumerate(LOSSES, 1))
    assert (run.best.metric, run.best.step, run.problems) == ("val_loss", 4, ())


def test_a_list_of_evaluations_is_spread_over_a_list_of_batches(tmp_path):
    write(tmp_path / "train_loss.txt", str(LOSSES * 3))
    write(tmp_path / "val_loss.txt", str(HELD_OUT))
    run = read_one(tmp_path)
    assert list(curve(run, "val_loss")) == [3, 6, 9, 12, 15, 18]
    assert any("the last of them" in problem.message for problem in run.problems)


def test_lists_of_training_that_differ_in_length_are_not_put_on_one_axis(tmp_path):
    write(tmp_path / "train_loss.txt", str(LOSSES * 3))
    write(tmp_path / "train_acc.txt", str(HELD_OUT))
    assert len(read(tmp_path).runs) == 2


@pytest.mark.parametrize(("name", "best"), [("losses", ("val_loss", 3)), ("acc", ("val_acc", 0))])
def test_columns_that_name_only_a_split_take_the_metric_in_their_files_name(tmp_path, name, best):
    rows = [{"epoch": n, "train": a, "val": HELD_OUT[n]} for n, a in enumerate(LOSSES)]
    run = read_one(write(tmp_path / f"{name}.csv", as_csv(rows)))
    assert (run.best.metric, run.best.step) == best


def test_a_list_that_goes_on_across_a_restart_is_a_guess(tmp_path):
    run = read_one(write(tmp_path / "train_loss.txt", str(LOSSES[:4] + LOSSES)))
    assert [problem.kind.value for problem in run.problems] == ["guess"]


@pytest.mark.parametrize("name", ["test_losses.txt", "loss.txt", "val_loss_per_sample.txt"])
def test_the_losses_of_examples_are_read_only_on_request(tmp_path, name):
    values = np.random.default_rng(1).exponential(size=200)
    log = write(tmp_path / name, saved_by_numpy(values))
    assert (len(read(tmp_path).runs), read_one(log).step) == (0, 200)


@pytest.mark.parametrize(
    "text",
    [
        str({"train_loss": LOSSES, "val_loss": HELD_OUT}),
        f"train loss: {LOSSES}\nval loss: {HELD_OUT}\n",
        f"train_loss = {np.array(LOSSES)}\n\nval_loss = {np.array(HELD_OUT)}",
    ],
)
def test_lists_after_their_names(tmp_path, text):
    run = read_one(write(tmp_path / "history.txt", text).parent)
    assert [list(curve(run, name).values()) for name in run.series] == [LOSSES, HELD_OUT]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("weights.txt", str(LOSSES)),
        ("loss.txt", "".join(f"{n} {n / 2} {n / 3}\n" for n in range(9))),
        ("loss.txt", "0,9\n0,8\n0,7\n0,6\n0,5\n0,4\n"),
        ("history.txt", f"loss: {LOSSES}\nloss: {HELD_OUT}\n"),
    ],
)
def test_numbers_that_could_be_read_in_several_ways_are_not_read(tmp_path, name, text):
    assert not read(write(tmp_path / name, text).parent).runs


def test_a_growing_list_is_followed_to_its_nan(tmp_path):
    pipeline, log = following(tmp_path), write(tmp_path / "loss.txt", saved_by_numpy(LOSSES))
    pipeline.refresh()
    append(log, "nan\n")
    [run] = pipeline.refresh().runs
    assert run.step == 7
    assert math.isnan(run.series["loss"].last.value)


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "written"), [("a.csv", as_csv), ("a.json", json.dumps), ("a.jsonl", as_lines)]
)
@pytest.mark.parametrize(
    ("column", "values", "is_a_curve"),
    [
        ("hidden_size", [8, 16, 32, 64, 128, 256], False),
        ("model", list("abcdef"), False),
        ("lr", [0.1, 0.003, 0.02, 0.001, 0.05, 0.004], False),
        ("lr", [0.01, 0.1, 0.08, 0.05, 0.02, 0.001], True),
        ("depth_rmse", [0.9, 0.8, 0.7, 0.6, 0.5, 0.4], True),
        ("batch_size", [8, 8, 8, 16, 16, 16], True),
    ],
)
def test_rows_with_other_settings_each_are_trials_and_no_curve(
    tmp_path, name, written, column, values, is_a_curve
):
    cells = zip(values, LOSSES, HELD_OUT, strict=True)
    rows = [{column: value, "train_loss": a, "val_loss": b} for value, a, b in cells]
    assert bool(read(write(tmp_path / name, written(rows)).parent).runs) == is_a_curve


@pytest.mark.parametrize(("name", "runs"), [("loss.txt", 1), ("top_losses.txt", 0)])
def test_a_loss_that_falls_steeply_and_then_slowly_is_in_order_of_time(tmp_path, name, runs):
    write(tmp_path / name, "0.461\n0.173\n0.150\n0.138\n0.128\n0.120\n0.119\n0.113\n0.108\n")
    assert len(read(tmp_path).runs) == runs


def test_a_file_that_is_called_a_history_needs_no_trend(tmp_path):
    write(tmp_path / "loss_history.csv", "".join(f"{n % 3 + 1}.5e-08\n" for n in range(30)))
    assert len(read_one(tmp_path).get("loss")) == 30
