"""The trackers' files, damaged and odd. `tests/trainer` has those that the real ones write."""

import json
import math
import os
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import trackers
from support.runs import (
    NOW,
    Clock,
    append,
    closing,
    following,
    history,
    only,
    read,
    read_one,
    save,
    write,
    write_events,
)
from support.trackers import (
    MLFLOW,
    TRACKIO,
    as_trainer_reports,
    database,
    mlflow_folder,
    mlflow_points,
    mlflow_run,
    trackio_points,
    trained,
    wandb_exit,
    wandb_row,
    wandb_start,
    write_wandb,
)

TRAINERS = {"logging_steps": 5, "output_dir": "out", "max_steps": 1000}
LOSSES = [{"step": step, "loss": 1 / step} for step in range(1, 2001)]


def rows(*values):
    return [wandb_start(), *(wandb_row(count, row) for count, row in enumerate(values))]


def steps(run, name="loss"):
    return run.series[name].steps.tolist()


def causes(snapshot):
    found = (*snapshot.problems, *(problem for run in snapshot.runs for problem in run.problems))
    return [(problem.path.rpartition("/")[2], problem.message) for problem in found]


def fill_mlflow(link, run_id, records):
    mlflow_run(link, run_id)
    mlflow_points(link, run_id, records)


DATABASES = pytest.mark.parametrize(
    ("schema", "fill"),
    [(MLFLOW, fill_mlflow), (TRACKIO, trackio_points)],
    ids=["mlflow", "trackio"],
)


@given(st.lists(st.integers(0, 150_000), max_size=6), st.integers(0, 70_000))
def test_a_wandb_file_reads_the_same_wherever_it_was_cut(tmp_path_factory, cuts, padding):
    values = [{"loss": 1 / n, "global_step": 2 * n} for n in range(1, 900)]
    values[400] |= {"notes": "x" * padding, "loss": math.nan}
    path = write_wandb(tmp_path_factory.mktemp("w"), rows(*values))
    data, pipeline = path.read_bytes(), following(path.parents[1])
    for cut in (*sorted(cuts), None):
        write(path, data[:cut])
        snapshot = pipeline.refresh()
    expected = [2 * n for n in range(1, 900)], [repr(row["loss"]) for row in values]
    assert (trained(only(snapshot)), causes(snapshot)) == ({"loss": expected}, [])


@pytest.mark.parametrize("has_exited", [True, False])
def test_a_wandb_file_that_falls_short_of_its_closing_summary_is_named(tmp_path, has_exited):
    path = write_wandb(tmp_path, rows(*({"loss": row["loss"]} for row in LOSSES)))
    summary = {"_step": len(LOSSES) - 1} | ({"_wandb": {"runtime": 9}} if has_exited else {})
    write(path.parent / "files" / "wandb-summary.json", json.dumps(summary))
    assert causes(read(tmp_path)) == []
    write(path, path.read_bytes()[: 2 * trackers.BLOCK])
    missing = len(LOSSES) - 1 - read_one(tmp_path).step
    said = [f"for {missing:,} more steps" in cause for _, cause in causes(read(tmp_path))]
    assert said == [True] * has_exited


def test_a_torn_or_damaged_wandb_record_is_named_and_the_rest_is_kept(tmp_path):
    path = write_wandb(tmp_path, rows(*({"loss": row["loss"]} for row in LOSSES)))
    data = path.read_bytes()
    write(path, data[: 2 * trackers.BLOCK])
    assert causes(read(tmp_path)) == []  # as a live file ends
    write(path, data[:-9])
    [(name, cause)], run = causes(read(tmp_path)), read_one(tmp_path)
    assert (name, "middle of a record" in cause, run.step) == ("run-abc.wandb", True, 1998)
    write(path, data[:40_000] + b"!" + data[40_001:])
    assert causes(read(tmp_path)) == [(name, "a block of records fails its checksum; skipped")]
    loss = read_one(tmp_path).series["loss"]
    assert 1400 < len(loss) < 2000 and (loss.values == 1 / (loss.steps + 1)).all()
    write(path, data[:6] + b"\x01" + data[7:])
    assert causes(read(tmp_path)) == [(name, "is of a newer W&B format")]


@pytest.mark.parametrize(
    ("told", "expected"),
    [
        ({"iter": [10, 20, 30, 40]}, [10, 20, 30, 40]),
        ({"step": [0, 1, 0, 1]}, [0, 1, 2, 3]),
        ({"global_step": [1, 1, 2, 2]}, [0, 1, 2, 3]),
        ({"step": [0.5, 1, 1.5, 2]}, [0, 1, 2, 3]),
        ({"step": [0, 1, 0, 1], "trainer/global_step": [5, 6, 7, 8]}, [5, 6, 7, 8]),
    ],
)
def test_a_logged_step_is_used_unless_losses_would_be_lost_by_it(
    tmp_path, small_pieces, told, expected
):
    values = ({"loss": 9 - n, **{name: told[name][n] for name in told}} for n in range(4))
    write_wandb(tmp_path, rows(*values))
    assert trained(read_one(tmp_path))["loss"] == (expected, ["9.0", "8.0", "7.0", "6.0"])


def test_an_offline_resume_counts_on(tmp_path):
    write_wandb(tmp_path, [*rows({"loss": 4}, {"loss": 3}), wandb_exit(1)], at=NOW + 1)
    later = [
        wandb_start(began=NOW + 99),
        *(wandb_row(n, {"loss": 2 - n}, NOW + 100 + n) for n in (0, 1)),
    ]
    write_wandb(tmp_path, later, launch=2, at=NOW + 101)
    run = read_one(tmp_path, now=NOW + 102)
    assert (run.series["loss"].values.tolist(), run.status) == ([4, 3, 2, 1], "running")


@pytest.mark.parametrize(
    ("ending", "status"), [([], "stalled"), ([0], "finished"), ([1], "failed"), ([255], "stopped")]
)
def test_the_exit_code_decides_the_status(tmp_path, ending, status):
    write_wandb(tmp_path, [*rows({"loss": 3}, {"loss": 2}), *map(wandb_exit, ending)])
    assert read_one(tmp_path, now=NOW + 3600).status == status


def test_system_metrics_go_on_the_runs_steps_and_raise_no_alert(tmp_path):
    records = [wandb_start()]
    for count in range(400):
        records += [trackers.wandb_stats(NOW + count, {"gpu.0.memory": count + 1})] * (count % 2)
        records.append(wandb_row(count, {"loss": 0.3 + 9 / (count + 9)}))
    write_wandb(tmp_path, records, at=NOW + 400)
    run = read_one(tmp_path, now=NOW + 400)
    assert (steps(run, "system/gpu.0.memory"), run.alerts) == (list(range(1, 400, 2)), ())


def tracked_job(top, run_id, records, start=NOW, launch=1, **settings):
    opening = wandb_start(run_id, f"named-{run_id}", TRAINERS | settings, start)
    end = start + records[-1]["step"]
    return write_wandb(top, [opening, *as_trainer_reports(records, start)], run_id, launch, end)


@pytest.mark.parametrize("named", ["", "out"])
def test_a_trainer_job_and_its_tracker_are_one_run(tmp_path, named):
    records = history(60, evaluate_every=20)
    save(tmp_path / "out", history(40, evaluate_every=20), at=NOW + 40)
    tracked_job(tmp_path, "abc", records)
    run = read_one(tmp_path / named, now=NOW + 61)
    assert (run.name, run.status, len(run.checkpoints)) == ("out", "running", 1)
    assert (steps(run), steps(run, "eval_loss")) == (list(range(5, 61, 5)), [20, 40, 60])


def test_of_the_jobs_that_used_one_folder_the_last_has_it(tmp_path):
    tracked_job(tmp_path, "old", history(90, seed=1), NOW - 1000)
    tracked_job(tmp_path, "other", history(30, seed=2), NOW + 5, 3, output_dir="elsewhere")
    tracked_job(tmp_path, "new", history(60), NOW, 2)
    save(tmp_path / "out", history(40), at=NOW + 40)
    found = {run.name: run.step for run in read(tmp_path).runs}
    assert found == {"named-old": 90, "named-other": 30, "out": 60}
    assert read_one(tmp_path / "out").tracking.id == "new"
    save(tmp_path / "out", history(45, seed=3), at=NOW + 5000)
    assert {run.name: run.step for run in read(tmp_path).runs} == found | {
        "named-new": 60,
        "out": 45,
    }


def test_a_tracker_that_starts_after_the_monitor_is_found_beside_the_folder(tmp_path):
    (tmp_path / "out").mkdir()
    pipeline = following(tmp_path / "out")
    assert pipeline.refresh().runs == ()
    write_wandb(tmp_path, []).write_bytes(b"")
    assert pipeline.refresh().runs == ()
    tracked_job(tmp_path, "abc", history(20))
    assert steps(only(pipeline.refresh())) == [5, 10, 15, 20]


def test_a_relative_folder_in_a_shared_store_needs_the_values_to_agree(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKIO_DIR", str(tmp_path / "store"))
    save(tmp_path / "work" / "out", history(20), at=NOW + 20)
    with database(tmp_path / "store" / "project.db", TRACKIO) as link:
        for seed, run_id in enumerate(("ours", "anothers")):
            link.execute(
                "INSERT INTO configs VALUES (NULL, ?, '', ?, '')", (run_id, json.dumps(TRAINERS))
            )
            trackio_points(link, run_id, history(30 + 30 * seed, seed=seed), NOW + seed)
    run = read_one(tmp_path / "work" / "out")
    assert (run.tracking.id, run.step) == ("ours", 30)


def test_a_loop_with_two_loggers_is_one_run(tmp_path):
    records = [{"step": row["step"], "loss": row["loss"]} for row in history(50)]
    write_events(tmp_path / "logs" / "a", records, start=NOW)
    write_wandb(tmp_path, rows(*({"train/loss": r["loss"], "step": r["step"]} for r in records)))
    assert {source.format for source in read_one(tmp_path).sources} == {"tensorboard", "wandb"}


@DATABASES
def test_a_database_is_followed_and_its_folder_is_left_alone(tmp_path, schema, fill):
    pipeline = following(tmp_path)
    with database(tmp_path / "a.db", schema) as link:
        fill(link, "first", LOSSES[:10])
        first = only(pipeline.refresh())
        for start in range(0, 2000, 500):
            fill(link, "second", LOSSES[start : start + 500])
            kept, second = pipeline.refresh().runs
            assert kept is first and steps(second) == list(range(1, start + 501))
        link.execute(
            f"DELETE FROM {'runs' if schema is MLFLOW else 'metrics'} WHERE rowid <= ?",
            [10 if schema is TRACKIO else 1],
        )
        link.commit()
        assert only(pipeline.refresh()).name == "second"
    before = tmp_path.stat().st_mtime_ns, (tmp_path / "a.db").read_bytes()
    assert (read_one(tmp_path).step, [path.name for path in tmp_path.iterdir()]) == (2000, ["a.db"])
    assert before == (tmp_path.stat().st_mtime_ns, (tmp_path / "a.db").read_bytes())


@DATABASES
def test_a_damaged_database_is_named_and_the_last_good_data_stays(tmp_path, schema, fill):
    with database(path := tmp_path / "a.db", schema) as link:
        fill(link, "only", LOSSES)
    pipeline, data = following(tmp_path, clock=(clock := Clock())), path.read_bytes()
    assert only(pipeline.refresh()).step == 2000
    for damaged in (data[: len(data) // 2], b"text"):
        write(path, damaged)
        pipeline.refresh()
        clock.now += 10
        [(name, cause)] = causes(snapshot := pipeline.refresh())
        assert (name, "damaged" in cause, only(snapshot).step) == ("a.db", True, 2000)
    write(path, data)
    assert causes(pipeline.refresh()) == []


@pytest.mark.parametrize("spills", [False, True])
def test_a_locked_database_is_named_and_what_is_not_committed_is_not_shown(tmp_path, spills):
    with database(tmp_path / "a.db", MLFLOW) as link:
        fill_mlflow(link, "only", LOSSES[:10])
    pipeline = following(tmp_path, clock=(clock := Clock()))
    assert causes(pipeline.refresh()) == []
    rows = f"((n, n) for n in range(11, {50_000 if spills else 12}))"
    holder = (
        "import sqlite3; link = sqlite3.connect('a.db'); link.execute('PRAGMA cache_size = 5')\n"
        "link.execute('BEGIN EXCLUSIVE')\n"
        f"link.executemany(\"INSERT INTO metrics VALUES ('loss', 1, ?, 'only', ?, 0)\", {rows})\n"
        "print(flush=True); input(); link.rollback()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holder], cwd=tmp_path, **pipes) as process:
        process.stdout.readline()
        pipeline.refresh()
        clock.now += 10
        snapshot = pipeline.refresh()
        process.communicate(b"\n")
    assert causes(snapshot) == [("a.db", "is locked by a write that has not ended")]
    assert (only(snapshot).step, causes(pipeline.refresh())) == (10, [])


def test_an_unknown_schema_is_named_only_where_a_tracker_is_expected(tmp_path):
    for name in ("cookies.db", "mlflow.db"):
        with database(tmp_path / name, "CREATE TABLE trials (id)"):
            pass
    with database(tmp_path / "future.db", MLFLOW.replace("is_nan", "flags")):
        pass
    assert causes(read(tmp_path)) == [
        ("future.db", "has an unknown schema: `metrics` has no column `is_nan`"),
        ("mlflow.db", "has a schema that is not MLflow's, trackio's or Optuna's"),
    ]
    assert [name for name, _ in causes(read(tmp_path / "cookies.db"))] == ["cookies.db"]


def test_a_view_in_a_database_is_never_run(tmp_path):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) "
    endless += "SELECT max(i) run_name, 1 step, 1 timestamp, 1 metrics FROM n"
    with database(tmp_path / "a.db", f"CREATE TABLE t (a); CREATE VIEW metrics AS {endless}"):
        pass
    assert [name for name, _ in causes(read(tmp_path / "a.db"))] == ["a.db"]


def test_trackios_first_schema(tmp_path):
    with database(
        tmp_path / "a.db", "CREATE TABLE metrics (id, timestamp, run_name, step, metrics)"
    ) as link:
        rows = [(step, f'{{"loss": {step}}}') for step in (1, 2)] + [(3, "{")]
        link.executemany(
            "INSERT INTO metrics VALUES (0, '2025-07-01T10:00:00', 'early', ?, ?)", rows
        )
        link.commit()
    assert (read_one(tmp_path).name, steps(read_one(tmp_path))) == ("early", [1, 2])
    assert causes(read(tmp_path)) == [("a.db", "a row's metrics are not a JSON object; skipped")]


def test_mlflow_points_that_arrive_late_or_without_steps(tmp_path):
    metrics, pipeline = mlflow_folder(tmp_path) / "metrics", following(tmp_path)
    write(metrics / "loss", "1000 3.0 1\n3000 1.0 3\n")
    write(metrics / "train" / "accuracy", "1000 0.1 0\n2000 0.2 0\n3000 0.3 0\n")
    assert steps(only(pipeline.refresh()), "train/accuracy") == [0, 1, 2]
    append(metrics / "loss", "2000 2.0 2\nnonsense\n4000 0.5")
    assert steps(only(pipeline.refresh())) == steps(read_one(tmp_path)) == [1, 2, 3]
    assert causes(read(tmp_path)) == [
        ("loss", "ends in the middle of a line, which is left out"),
        ("loss", "has a line that is not a time, a value and a step; skipped"),
    ]
    write(metrics / "loss", "1000 7.0 1\n")
    assert trained(only(pipeline.refresh()))["loss"] == ([1], ["7.0"])
    mlflow_folder(tmp_path, stage="deleted")
    assert pipeline.refresh().runs == ()


@pytest.mark.parametrize("swapped", [3, 4, 7])
def test_mlflow_rows_may_be_swapped_across_the_end_of_a_batch(tmp_path, monkeypatch, swapped):
    monkeypatch.setattr("trainwatch._formats.trackers.growing_tables._ROWS_AT_ONCE", 4)
    records = [{"step": step, "loss": 1 / step} for step in range(1, 15)]
    records[swapped : swapped + 2] = records[swapped + 1], records[swapped]
    pipeline = following(tmp_path)
    with database(tmp_path / "mlflow.db", trackers.MLFLOW) as link:
        fill_mlflow(link, "a", records[:10])
        assert steps(only(pipeline.refresh())) == list(range(1, 11))
        mlflow_points(link, "a", records[:9:-1])
    assert steps(only(pipeline.refresh())) == steps(read_one(tmp_path)) == list(range(1, 15))


def test_trainers_totals_in_mlflow_are_no_curves(tmp_path):
    with database(tmp_path / "a.db", MLFLOW) as link:
        fill_mlflow(link, "only", history(20))
        pipeline = following(tmp_path)
        assert only(pipeline.refresh()).status == "running"
        link.execute("INSERT INTO params VALUES ('logging_steps', '5', 'only')")
        mlflow_points(link, "only", [closing(20)], NOW + 1)
    run = only(pipeline.refresh())
    assert (run.status, run.summary["train_loss"], "train_loss" in run.series) == (
        "finished",
        0.9,
        False,
    )


@pytest.mark.parametrize(
    ("loss_steps", "evaluation_steps", "placed", "summary"),
    [
        ([1, 2, 3, 4, 5, 6, 0], [3, 6], ([1, 2, 3, 4, 5, 6], [3, 6]), {"loss": 6}),
        ([1, 2, 3, 4, 5, 6], [0, 1], ([1, 2, 3, 4, 5, 6], [3, 6]), {}),
        ([0, 1, 2, 0, 1, 2], [0, 1], ([0, 1, 2, 3, 4, 5], [2, 5]), {}),
        ([0, 0, 0, 1, 1, 1], [0, 1], ([0, 1, 2, 3, 4, 5], [2, 5]), {}),
        ([0, 0, 0, 0, 0, 0], [0, 0], ([0, 1, 2, 3, 4, 5], [2, 5]), {}),
        ([10, 20, 30, 20, 30, 40], [30, 40], ([10, 20, 30, 40], [40]), {}),
    ],
    ids=["a-closing-value", "by-epoch", "restarting", "repeating", "no-steps", "a-resume"],
)
def test_mlflow_steps_as_people_give_them(tmp_path, loss_steps, evaluation_steps, placed, summary):
    metrics, pipeline = mlflow_folder(tmp_path) / "metrics", following(tmp_path)
    for index, step in enumerate(loss_steps):
        append(metrics / "loss", f"{1000 + 10 * index} {index} {step}\n")
        if index % 3 == 2:
            append(metrics / "val_loss", f"{1005 + 10 * index} 1 {evaluation_steps[index // 3]}\n")
        pipeline.refresh()
    for run in (only(pipeline.refresh()), read_one(tmp_path)):
        assert ((steps(run), steps(run, "val_loss")), run.summary) == (placed, summary)


@pytest.mark.parametrize(
    ("logged_steps", "values", "summary"),
    [
        ([1, 2, 3, 0], [0, 1, 2], {"loss": 3}),
        ([0, 1, 2, 0, 1, 2], [0, 1, 2, 3, 4, 5], {}),
        ([0, 1, 3, 2], [0, 1, 3, 2], {}),
    ],
    ids=["a-closing-value", "restarting", "written-late"],
)
def test_mlflow_points_of_one_millisecond(tmp_path, logged_steps, values, summary):
    metrics, pipeline = mlflow_folder(tmp_path) / "metrics", following(tmp_path)
    for index, step in enumerate(logged_steps):
        append(metrics / "loss", f"{1000 + min(index, 2)} {index} {step}\n")
        pipeline.refresh()
    for run in (only(pipeline.refresh()), read_one(tmp_path)):
        assert (list(run.series["loss"].values), run.summary) == (values, summary)


def test_a_loop_that_prints_what_it_tracks_is_one_run_with_each_curve_once(tmp_path):
    write_wandb(tmp_path, [*rows(*({"train/loss": r["loss"]} for r in LOSSES[:20])), wandb_exit()])
    lines = (f"step {r['step']}/20 loss {r['loss']:.4f}\n" for r in LOSSES[:20])
    write(tmp_path / "train.log", "".join(lines), at=NOW + 20)
    run = read_one(tmp_path)
    assert (list(run.series), run.max_steps, len(run.sources)) == (["train/loss"], 20, 2)


def test_each_job_of_a_shell_loop_is_one_run_with_what_it_tracked(tmp_path):
    jobs = [[round(scale / n, 4) for n in range(1, 21)] for scale in (2.1, 3.3)]
    for number, (losses, age) in enumerate(zip(jobs, (9000, 0), strict=True), 1):
        logged = (wandb_row(n, {"loss": loss}, NOW - age - 20 + n) for n, loss in enumerate(losses))
        write_wandb(tmp_path, [wandb_start(f"id{number}"), *logged], f"id{number}", at=NOW - age)
    lines = (f"step {n}/20 loss {loss}\n" for losses in jobs for n, loss in enumerate(losses, 1))
    write(tmp_path / "train.log", "".join(lines), at=NOW)
    assert [len(run.sources) for run in read(tmp_path).runs] == [2, 2]


@pytest.mark.parametrize(("flags", "is_its"), [(["--epochs", "2"], True), ([], False)])
def test_a_job_does_not_get_the_run_of_another_with_its_name(tmp_path, flags, is_its):
    script = write(tmp_path / "work" / "train.py", "print(flush=True); input()")
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": script.parent}
    environment = {**os.environ, "TRACKIO_DIR": str(tmp_path / "store")}
    with subprocess.Popen([sys.executable, script, *flags], env=environment, **options) as job:
        job.stdout.readline()
        with database(tmp_path / "store" / "a.db", TRACKIO) as link:
            config = json.dumps({"_Command": "python train.py --epochs 2"})
            link.execute("INSERT INTO configs VALUES (1, 'a', 'a', ?, '')", [config])
            trackio_points(link, "a", LOSSES[:5], time.time())
        runs = read(script.parent, now=time.time()).runs
        job.communicate(b"\n")
    assert [run.step for run in runs] == [5] * is_its


def test_an_epoch_that_lightning_logs_twice_at_a_step_keeps_its_steps(tmp_path):
    metrics = mlflow_folder(tmp_path) / "metrics"
    steps = range(9, 120, 10)
    write(metrics / "loss", "".join(f"{1_700_000_000_000 + s} {9 / s} {s}\n" for s in steps))
    twice = sorted([*steps, *steps[1::2]])
    write(metrics / "epoch", "".join(f"{1_700_000_000_000 + s} {s // 20} {s}\n" for s in twice))
    assert read_one(tmp_path).epoch_at(99) == 4
