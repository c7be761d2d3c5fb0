"""Steps that start again are a new run, a new launch, or the same training going on."""

import math

import pytest

from support.events import write_scalars
from support.runs import NOW, append, following, jsonl, points, read, read_one, write
from support.tables import as_csv, curve, each_writer, saved


def falling(count, after=0, scale=1.0):
    return [scale * (0.4 + 2 * math.exp(-n / 4)) for n in range(after, after + count)]


def start(length, scale=1.0, after=0, **fields):
    losses = enumerate(falling(length, after, scale), 1)
    return [{**fields, "epoch": epoch, "loss": loss} for epoch, loss in losses]


@each_writer
def test_starts_that_each_ran_to_their_end_are_runs(tmp_path, name):
    records = [*start(6, 1, width=8), *start(6, 1.1, width=16), *start(2, 1.2, width=32)]
    runs = read(saved(tmp_path, name, records) / name).runs
    assert [(run.name, run.step, run.status, dict(run.config)) for run in runs] == [
        ("run=1", 6, "finished", {"width": 8}),
        ("run=2", 6, "finished", {"width": 16}),
        ("run=3", 2, "running", {"width": 32}),
    ]
    assert [(len(run.launches), run.problems) for run in runs] == [(1, ())] * 3


def test_a_start_that_was_cut_short_is_a_launch_of_the_next_run(tmp_path):
    runs = read(saved(tmp_path, "a.csv", [*start(6), *start(3, 1.1), *start(6, 1.2)])).runs
    assert [(len(run.launches), len(run.guesses)) for run in runs] == [(1, 0), (2, 1)]


@pytest.mark.parametrize(
    ("after", "expected"),
    [(0, [(31, "stopped", 0), (12, "running", 0)]), (31, [(12, "running", 1)])],
)
def test_a_long_start_is_a_run_unless_the_next_carries_on_from_it(tmp_path, after, expected):
    runs = read(saved(tmp_path, "a.csv", [*start(31), *start(12, 1.1, after)])).runs
    assert [(run.step, run.status, len(run.guesses)) for run in runs] == expected


def test_two_crashes_at_one_step_are_no_runs(tmp_path):
    run = read_one(saved(tmp_path, "a.csv", [*start(3), *start(3), *start(9)]))
    assert (run.step, len(run.launches), len(run.guesses)) == (9, 3, 1)


def test_folds_that_stopped_early(tmp_path):
    records = [
        {**record, "val_loss": 1 + abs(record["epoch"] - best)}
        for best in (4, 9, 6)
        for record in start(best + 3)
    ]
    assert [run.step for run in read(saved(tmp_path, "a.csv", records)).runs] == [7, 12, 9]


def test_folds_in_one_event_file_keep_what_is_logged_before_the_loss(tmp_path):
    rows = [r for scale in (1, 1.1) for r in start(5, scale)]
    write_scalars(tmp_path, [(n, r["epoch"], r["loss"]) for r in rows for n in ("lr", "loss")])
    assert [[len(s) for s in run.series.values()] for run in read(tmp_path).runs] == [[5, 5]] * 2


@pytest.mark.parametrize("label", ["Architecture", "client_id", "Seed"])
def test_labels_by_other_names(tmp_path, label):
    records = [{label: f"v{n}", **record} for record in start(3) for n in (1, 2)]
    runs = read(saved(tmp_path, "a.jsonl", records)).runs
    assert [(len(curve(run)), run.problems) for run in runs] == [(3, ())] * 2


def test_seeds_whose_first_episodes_differ_in_length(tmp_path):
    records = [
        {"seed": seed, "timesteps": 100 * n + seed, "reward": n}
        for seed in (1, 2)
        for n in range(1, 9)
    ]
    assert [run.step for run in read(saved(tmp_path, "a.csv", records)).runs] == [801, 802]


def test_a_phase_that_its_column_names(tmp_path):
    records = [*start(3, 3, phase="warmup"), *start(5, phase="main")]
    run = read_one(saved(tmp_path, "a.csv", records))
    assert (list(curve(run)), len(run.launches), run.problems) == (list(range(1, 9)), 1, ())


def test_a_phase_that_only_the_loss_shows_is_a_guess(tmp_path):
    records = [{"step": r["epoch"], "loss": r["loss"]} for r in (*start(6), *start(9, after=6))]
    run = read_one(saved(tmp_path, "a.csv", records))
    assert list(curve(run).values()) == falling(15)
    assert ["added up" in guess.message for guess in run.guesses] == [True]


def test_epochs_that_start_again_are_another_jobs_whatever_the_loss_does(tmp_path):
    run = read_one(saved(tmp_path, "a.csv", [*start(6), *start(9, after=6)]))
    assert (list(curve(run).values()), len(run.launches), len(run.guesses)) == (falling(9, 6), 2, 1)


def test_frames_that_pandas_appended_are_runs_and_its_other_tables_are_named(tmp_path):
    frames = (
        as_csv([{"": n, "loss": x, "lr": 0.1} for n, x in enumerate(falling(6, after))])
        for after in (0, 6)
    )
    runs = read(write(tmp_path / "a.csv", ",0,1\n0,221,7\n1,5,225\n".join(frames))).runs
    assert [list(curve(run).values()) for run in runs] == [falling(6), falling(6, 6)]
    assert "another table" in runs[0].problems[0].message


@pytest.mark.parametrize("epoch", [0, 3, 6])
def test_scoring_after_training_is_no_resume(tmp_path, epoch):
    records = [*start(6, split="train"), {"split": "test", "epoch": epoch, "loss": 9.0}]
    run = read_one(saved(tmp_path, "a.csv", records))
    assert (len(curve(run)), len(run.launches), run.series["test_loss"].last.value) == (6, 1, 9)


def test_runs_come_and_go_live_as_they_do_afresh(tmp_path):
    path, pipeline = write(tmp_path / "a.jsonl", ""), following(tmp_path)
    for record in [*start(4), *start(6, 1.1), *start(6, 1.2), *start(4, after=6)]:
        append(path, jsonl([record]), at=NOW)
        live, fresh = pipeline.refresh().runs, read(tmp_path).runs
        assert [(r.name, points(r), r.problems) for r in live] == [
            (r.name, points(r), r.problems) for r in fresh
        ]


@each_writer
@pytest.mark.parametrize("fields", [{"epoch": 3, "accuracy": 0.9}, {"epoch": -1}])
def test_a_last_scoring_that_calls_its_result_loss(tmp_path, name, fields):
    records = [*start(6), {"loss": 9.0, **fields}]
    run = read_one(saved(tmp_path, name, records))
    assert (list(curve(run).values()), len(run.launches)) == (falling(6), 1)
    assert run.summary["loss"] == 9


def test_a_resume_with_a_new_metric_is_no_scoring(tmp_path):
    run = read_one(saved(tmp_path, "a.jsonl", [*start(6), *start(4, accuracy=0.5)[2:]]))
    assert (run.step, run.resumes, len(run.series["accuracy"])) == (4, (3,), 2)


@each_writer
def test_a_warm_up_with_a_column_of_its_own(tmp_path, name):
    warm_up = [{"warmup_epoch": n, "loss": 9.0} for n in (1, 2, 3)]
    run = read_one(saved(tmp_path, name, [*warm_up, *start(5)]))
    assert (list(curve(run).values()), run.problems) == ([9, 9, 9, *falling(5)], ())


def test_starts_with_settings_of_their_own_are_runs_of_any_length(tmp_path):
    runs = read(saved(tmp_path, "a.csv", [*start(4, gain=1), *start(7, gain=2)])).runs
    assert [(run.step, run.status, run.config["gain"]) for run in runs] == [
        (4, "stopped", 1),
        (7, "running", 2),
    ]


@pytest.mark.parametrize("has_epochs", [True, False])
def test_a_flat_loss_loops_only_where_another_metric_counts_the_epochs(tmp_path, has_epochs):
    rows = []
    for epoch in range(3):
        rows += [("loss", batch, 1 + batch % 3) for batch in range(9)]
        rows += [("val_loss", epoch, 1)] * has_epochs
    write_scalars(tmp_path, rows)
    found = [(run.step, len(run.guesses)) for run in read(tmp_path).runs]
    assert found == ([(26, 0)] if has_epochs else [(8, 1)] * 3)
