"""Writers number and stamp their records in odd ways, and every point is still in its place."""

import json
import math
from datetime import datetime, timedelta

import pytest

from support import trackers
from support.events import scalars, write_scalars
from support.runs import NOW, append, following, jsonl, only, points, read_one, write
from support.tables import curve, each_writer, saved


@pytest.mark.parametrize("hours", [-1, 1])
def test_a_change_of_the_clocks_takes_no_time(tmp_path, hours):
    def local(step):
        moved = timedelta(seconds=30 * step, hours=hours * (step > 15))
        return (datetime(2025, 7, 1, 2) + moved).isoformat()

    records = [{"step": s, "loss": 1 / s, "timestamp": local(s)} for s in range(1, 21)]
    run = read_one(write(tmp_path / "a.jsonl", jsonl(records)))
    assert run.timing.steps_per_second == pytest.approx(1 / 30)


def read_both_ways(folder, rows):
    """Returns the run that these scalars make, which is the same if they arrive one by one."""
    path, pipeline = write(folder / "events.out.tfevents.1", b""), following(folder)
    for record in scalars(rows):
        append(path, record)
        snapshot = pipeline.refresh()
    run = read_one(folder)
    assert (points(only(snapshot)), only(snapshot).problems) == (points(run), run.problems)
    return run


def steps(run, name="loss"):
    return run.series[name].steps.tolist()


def loss(count):
    return 0.5 + 2 * 0.5**count


def test_scalars_with_no_step(tmp_path):
    rows = [
        (tag, 0, loss(n)) for n in range(9) for tag in ("lr", "loss", "val_loss")[: 2 + n % 3 // 2]
    ]
    run = read_both_ways(tmp_path, rows)
    assert (steps(run), steps(run, "lr")) == (list(range(9)), list(range(9)))
    assert (steps(run, "val_loss"), run.problems) == ([2, 5, 8], ())


def test_two_values_at_step_zero_are_not_the_end_of_steps(tmp_path):
    run = read_both_ways(tmp_path, [("loss", step, 1.0) for step in (0, 0, 10, 20)])
    assert steps(run) == [0, 10, 20]


@pytest.mark.parametrize("batches", [(10, 20, 30, 40), (0, 10, 20, 30)])
def test_a_step_that_starts_again_with_each_epoch(tmp_path, batches):
    rows = []
    for epoch in range(3):
        for index, batch in enumerate(batches):
            rows += [("lr", batch, epoch), ("loss", batch, loss(4 * epoch + index))]
        rows.append(("val_loss", epoch, 1.0))
    run = read_both_ways(tmp_path, rows)
    assert steps(run) == steps(run, "lr") == list(range(batches[0], batches[0] + 120, 10))
    assert (steps(run, "val_loss"), run.problems, len(run.launches)) == (steps(run)[3::4], (), 1)


@pytest.mark.parametrize(("lowest", "size"), [(-(2**31), 2**32), (0, 2**32), (0, 2**31)])
def test_a_step_that_wraps(tmp_path, lowest, size):
    whole = [300_000_000 * n for n in range(1, 25)]
    wrapped = [(step - lowest) % size + lowest for step in whole]
    assert steps(read_both_ways(tmp_path / "a", [("loss", s, 1.0) for s in wrapped])) == whole
    table = saved(tmp_path / "b", "a.csv", [{"step": s, "loss": 1.0} for s in wrapped])
    assert steps(read_one(table)) == whole


def training(epochs, every=1):
    """The loss by step, and an evaluation by epoch, as (tag, step, value)."""
    for epoch in epochs:
        yield from (("loss", 100 * epoch + step, 1.0) for step in (-75, -50, -25, 0))
        if epoch % every == 0:
            yield "val_loss", epoch, 1.0 + abs(epoch - 2)


@pytest.mark.parametrize(("every", "expected"), [(1, [100, 200, 300, 400]), (2, [200, 400])])
def test_epochs_beside_steps_in_events(tmp_path, every, expected):
    run = read_both_ways(tmp_path, training(range(1, 5), every))
    assert (steps(run, "val_loss"), run.best.step, run.problems) == (expected, 200, ())
    assert run.best.epoch == (2 if every == 1 else None)


def test_epochs_beside_steps_across_a_resume(tmp_path):
    run = read_both_ways(tmp_path, training([1, 2, 3, 3, 4]))
    assert (steps(run, "val_loss"), run.resumes, run.problems) == ([100, 200, 300, 400], (225,), ())


def test_epochs_beside_steps_in_two_event_files(tmp_path):
    rows = list(training(range(1, 5)))
    write_scalars(tmp_path / "train", [row for row in rows if row[0] == "loss"])
    held_out = [("loss", *row[1:]) for row in rows if row[0] != "loss"]
    write_scalars(tmp_path / "val", held_out, start=NOW + 3.5, seconds=4)
    run = read_one(tmp_path)
    assert (steps(run, "val/loss"), len(run.launches)) == ([100, 200, 300, 400], 1)


def test_epochs_beside_steps_in_a_tracker(tmp_path):
    records = ({"step": step, name: value} for name, step, value in training(range(1, 5)))
    rows = (trackers.wandb_row(count, record) for count, record in enumerate(records))
    trackers.write_wandb(tmp_path, [trackers.wandb_start(), *rows])
    assert steps(read_one(tmp_path), "val_loss") == [100, 200, 300, 400]


@each_writer
def test_epochs_beside_steps_in_one_column(tmp_path, name):
    records = [{"step": step, tag: value} for tag, step, value in training(range(1, 5))]
    assert steps(read_one(saved(tmp_path, name, records)), "val_loss") == [100, 200, 300, 400]


BY_STEP = [{"epoch": (s + 99) // 100, "step": s, "loss": 1.0} for s in range(25, 401, 25)]
BY_EPOCH = [{"epoch": epoch, "val_loss": 1.0} for epoch in range(1, 5)]


@pytest.mark.parametrize(
    "text",
    [jsonl(BY_STEP + BY_EPOCH), json.dumps({"a": BY_EPOCH, "b": BY_STEP})],
    ids=["rows", "lists"],
)
def test_evaluations_apart_from_the_training_rows_go_by_their_epochs(tmp_path, text):
    run = read_one(write(tmp_path / "a.json", text))
    assert (steps(run, "val_loss"), run.problems) == ([100, 200, 300, 400], ())


@pytest.mark.parametrize(("count", "guesses"), [(18, 0), (19, 1), (15, 1)])
def test_a_short_list_is_spread_over_a_long_one(tmp_path, count, guesses):
    document = {"loss": [1.0] * count, "val_loss": [3, 2, 1]}
    run = read_one(write(tmp_path / "a.json", json.dumps(document)))
    assert (steps(run, "val_loss"), len(run.guesses)) == (
        [count // 3, 2 * count // 3, count],
        guesses,
    )


def test_evaluations_that_lag_far_behind_keep_their_steps(tmp_path):
    rows = [("loss", step, 1.0) for step in range(100, 2001, 100)]
    run = read_both_ways(tmp_path, [*rows, *(("val_loss", s, s) for s in (100, 300, 200))])
    assert (curve(run, "val_loss"), run.problems) == ({100: 100, 200: 200, 300: 300}, ())


def test_evaluations_alone_may_come_in_any_order(tmp_path):
    records = [{"step": step, "eval_loss": step} for step in (1000, 1500, 2000, 500)]
    run = read_one(saved(tmp_path, "a.csv", records))
    assert (steps(run, "eval_loss"), run.problems) == ([500, 1000, 1500, 2000], ())


@each_writer
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("column", ["split", "Set", "event"])
def test_test_rows_beside_validation_rows(tmp_path, name, column, is_sorted):
    splits = {"train": 1, "val": 2, "test": 3}
    records = [{"step": s, column: k, "loss": s + x} for s in (10, 20) for k, x in splits.items()]
    records.sort(key=lambda record: is_sorted and splits[record[column]])
    run = read_one(saved(tmp_path, name, records))
    assert [curve(run, metric) for metric in ("loss", "val_loss", "test_loss")] == [
        {10: 10 + x, 20: 20 + x} for x in splits.values()
    ]


def test_a_file_for_each_flush_is_one_launch(tmp_path):
    for first in range(0, 20, 5):
        write_scalars(tmp_path, [("loss", first + n, 1.0) for n in range(5)], start=NOW + first)
    run = read_one(tmp_path)
    assert (steps(run), len(run.launches), run.resumes) == (list(range(20)), 1, ())
    write_scalars(tmp_path, [("loss", 20 + n, 1.0) for n in range(5)], start=NOW + 25, pid=8)
    assert read_one(tmp_path).resumes == (20,)


@pytest.mark.parametrize("broken", [None, 0, 1, 2])
def test_any_ranks_nan_shows(tmp_path, broken):
    for rank in range(3):
        values = [math.nan if rank == broken and n > 6 else 1.0 + rank for n in range(10)]
        rows = [("loss", n, value) for n, value in enumerate(values)]
        write_scalars(tmp_path, rows, start=NOW + rank / 10, pid=9 + rank)
    run = read_one(tmp_path)
    assert (run.series["loss"].first.value, len(run.launches)) == (1 + (broken or 0), 1)
    assert ("non_finite" in [alert.rule for alert in run.alerts]) == (broken is not None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('step,loss,n\n1,0.5,"12,345"\n2,0.5,"24,690"\n', [12345, 24690]),
        ('step,loss,n\n1,2,"12,345"\n2,1,"1,234,567"\n', [12345, 1234567]),
        ('step,loss,n\n1,0.5,"12,345"\n2,0.5,"0,987"\n', [12.345, 0.987]),
        ("step;loss;n\n1;2,125;12.345\n2;0,5;24.690\n", [12345, 24690]),
        ("step;loss;n\n1;2;12,345\n2;0,5;24,690\n", [12.345, 24.69]),
    ],
)
def test_thousands_are_decided_for_the_column(tmp_path, text, expected):
    path, pipeline = write(tmp_path / "a.csv", ""), following(tmp_path)
    for line in text.splitlines(keepends=True):
        append(path, line)
        snapshot = pipeline.refresh()
    for run in (only(snapshot), read_one(path)):
        assert (list(curve(run, "n").values()), run.problems) == (expected, ())


def test_commas_that_nothing_explains_are_a_guess(tmp_path):
    run = read_one(write(tmp_path / "a.csv", "step;loss\n1;2,125\n2;1,875\n"))
    assert (curve(run), len(run.guesses)) == ({1: 2.125, 2: 1.875}, 1)
