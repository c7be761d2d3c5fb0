"""One job with two loggers, which name and count its results in their own ways."""

import itertools
import json

import pytest

from support.events import write_timed
from support.folder_jobs import FolderJob
from support.runs import NOW, following, history, points, read, read_one, reported, write

CONSOLES = ("steps_printed", "epochs_printed")
TABLES = ("table", "table_for_each_launch", "records", "history")
EVENTS = ("events_by_step", "events_by_epoch")
PAIRS = [
    *itertools.product(CONSOLES, TABLES + EVENTS),
    *itertools.product(TABLES, EVENTS),
    ("table_for_each_launch",),
]
# The epochs of each launch, and the batches after which it crashes.
STORIES = {
    "one launch": [(range(1, 7), None)],
    "a resume": [(range(1, 5), 20), (range(4, 7), None)],
    "an earlier checkpoint": [(range(1, 7), 20), (range(3, 8), None)],
    "a resume that is still behind": [(range(1, 9), 20), (range(4, 6), None)],
}


def scores_of(run):
    return run.series[run.roles.eval_loss].values.tolist()


@pytest.mark.parametrize("loggers", PAIRS, ids=" and ".join)
def test_they_are_one_run_with_each_evaluation_once(tmp_path, loggers):
    for name, launches in STORIES.items():
        if "table_for_each_launch" in loggers and name not in ("one launch", "a resume"):
            continue  # Such a table may be a branch's.
        job = FolderJob(tmp_path / name, *loggers)
        for launch in launches:
            job.launch(*launch)
        [run] = read(job.folder).runs
        last = launches[-1][0][-1]
        assert scores_of(run) == pytest.approx([job.scores[n + 1] for n in range(last)]), name
        assert run.status != "failed", name


@pytest.mark.parametrize("launches", STORIES.values(), ids=STORIES)
@pytest.mark.parametrize("loggers", [["events_by_epoch"], ["table"], ["table", "events_by_step"]])
@pytest.mark.parametrize(
    ("saver", "name"),
    [("checkpoints_from_one", "epoch_4.pt"), ("checkpoints_from_zero", "epoch_3.pt")],
)
def test_the_best_checkpoint_is_found_however_it_counts(tmp_path, launches, loggers, saver, name):
    job = FolderJob(tmp_path, *loggers, saver)
    for launch in launches:
        job.launch(*launch)
    assert read_one(tmp_path).best.checkpoint.path == str(tmp_path / name)


def test_a_table_of_epochs_is_put_on_the_steps_of_the_events(tmp_path):
    FolderJob(tmp_path, "table", "events_by_step").launch(range(1, 7))
    run = read_one(tmp_path)
    assert {name: len(one) for name, one in run.series.items()} == {
        "loss": 48,
        "train_loss": 6,
        "val_loss": 6,
        "epoch": 6,
    }
    best = reported(run)["best"]
    assert (run.step, best["step"], best["epoch"], run.problems) == (240, 160, 4, ())


def test_a_curve_under_two_names_is_shown_once(tmp_path):
    FolderJob(tmp_path, "table", "events_by_epoch").launch(range(1, 7))
    run = read_one(tmp_path)
    assert (sorted(run.series), run.problems) == (["epoch", "train_loss", "val_loss"], ())


def test_a_mean_does_not_replace_the_batches_of_its_name(tmp_path):
    FolderJob(tmp_path, "table", "events_by_step").launch(range(1, 7))
    table = tmp_path / "log.csv"
    write(table, table.read_text().replace("train_loss", "loss"), at=table.stat().st_mtime)
    series = read_one(tmp_path).series
    assert (len(series["loss"]), len(series["epoch_loss"])) == (48, 6)


@pytest.mark.parametrize(("hours_later", "runs"), [(0, 1), (5, 2)])
def test_events_in_a_folder_of_their_own_join_a_table_of_their_time(tmp_path, hours_later, runs):
    FolderJob(tmp_path, "table", "events_by_step", events="runs/Jan01_box").launch(range(1, 7))
    table = tmp_path / "log.csv"
    write(table, table.read_text(), at=table.stat().st_mtime + 3600 * hours_later)
    assert len(read(tmp_path).runs) == runs


@pytest.mark.parametrize(
    "loggers",
    [("steps_printed", "table"), ("table", "events_by_step"), ("records", "events_by_epoch")],
)
def test_a_logger_that_has_not_seen_a_resume_yet_shows_no_superseded_epoch(tmp_path, loggers):
    job = FolderJob(tmp_path, *loggers)
    job.launch(range(1, 9), 20)
    written = {path: (path.read_bytes(), path.stat().st_mtime) for path in tmp_path.glob("*.csv")}
    job.launch([4], 20)
    for path, (data, time) in written.items():
        write(path, data, at=time)
    run = read_one(tmp_path)
    assert (run.step, len(scores_of(run))) == (140, 3)


def test_following_gives_what_reading_afterwards_does(tmp_path):
    job, pipeline = FolderJob(tmp_path, "table", "events_by_step"), following(tmp_path)
    for epoch in (1, 3, 5):
        job.launch([epoch, epoch + 1])
        pipeline.refresh()
    assert list(map(points, pipeline.refresh().runs)) == [points(read_one(tmp_path))]


def test_jobs_that_score_alike_only_before_training_stay_apart(tmp_path):
    write(tmp_path / "a.csv", "epoch,loss,val_loss\n0,,2.3026\n1,1.5,1.41\n2,1.2,1.13\n")
    write(tmp_path / "b.json", json.dumps({"tr_loss": [2, 1, 0.5], "va_loss": [2.3026, 1.3, 1.1]}))
    assert len(read(tmp_path).runs) == 2


@pytest.mark.parametrize(
    ("names", "resumed", "runs"),
    [
        (("log_1.csv", "log_2.csv"), 7, 1),
        (("log_1.csv", "log_2.csv"), 3, 2),
        (("lr_1.csv", "lr_2.csv"), 7, 2),
        (("log_lr0.000100.csv", "log_lr0.000010.csv"), 7, 2),
    ],
)
def test_a_branch_or_another_setting_is_no_later_launch(tmp_path, names, resumed, runs):
    job = FolderJob(tmp_path, "table_for_each_launch")
    job.launch(range(1, 7))
    job.launch(range(resumed, 10))
    for table, name in zip(sorted(tmp_path.iterdir()), names, strict=True):
        table.rename(tmp_path / name)
    assert len(read(tmp_path).runs) == runs


def two_jobs(folder, name, first, second):
    rows = (f"{n},{2 / n},{value}\n" for n, value in enumerate(first, 1))
    write(folder / "a.csv", f"epoch,loss,{name}\n" + "".join(rows))
    records = ({"epoch": n, "loss": 3 / n, name: value} for n, value in enumerate(second, 1))
    write(folder / "b.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    return read(folder).runs


def test_a_job_that_begins_where_another_collapsed_to_stays_apart(tmp_path):
    collapsed, learning = [0.6, 0.4, 0.5, 0.694, 0.693], [0.6942, 0.6928, 0.61, 0.55, 0.52]
    assert len(two_jobs(tmp_path, "val_loss", collapsed, learning)) == 2


def test_a_few_equal_accuracies_join_no_jobs(tmp_path):
    assert len(two_jobs(tmp_path, "val_acc", [0.5, 0.7, 0.9], [0.3, 0.5, 0.7, 0.9])) == 2


def test_steps_beyond_those_of_the_events_are_a_guess(tmp_path):
    job = FolderJob(tmp_path, "table", "events_by_step")
    job.launch(range(1, 4))
    job.launch(range(4, 9))
    max((tmp_path / "tb").iterdir()).unlink()
    assert [problem.kind.value for problem in read_one(tmp_path).problems] == ["guess"]


def test_a_history_that_is_moved_to_steps_still_finds_its_checkpoints(tmp_path):
    FolderJob(tmp_path, "history", "events_by_step", "checkpoints_from_one").launch(range(1, 7))
    best = read_one(tmp_path).best
    assert (best.step, best.epoch, best.checkpoint.path) == (160, 4, str(tmp_path / "epoch_4.pt"))


@pytest.mark.parametrize("lag", [-1, 1])
def test_a_console_with_every_tenth_line_hides_none_of_the_others(tmp_path, lag):
    lines = [f"Epoch {e}: loss = {2 / e:.4f}\n" for e in range(1, 51)]
    write(tmp_path / "train.log", "".join(lines), at=NOW - 5)
    write(tmp_path / "slurm-7.out", "".join([lines[0], *lines[9::10]]), at=NOW - 5 + lag)
    assert len(read_one(tmp_path).series["loss"]) == 50


def test_a_validation_file_loses_what_a_resume_has_gone_back_on(tmp_path):
    def rows(*steps, gap=0.0):
        return "step,loss\n" + "".join(f"{step},{200 / step + gap:.4f}\n" for step in steps)

    write(tmp_path / "train.csv", rows(*range(10, 810, 10), 410, 420), at=NOW)
    write(tmp_path / "val.csv", rows(*range(100, 900, 100), gap=0.1), at=NOW - 300)
    assert read_one(tmp_path).series["val_loss"].steps.tolist() == [100, 200, 300, 400]
    write(tmp_path / "train.csv", rows(*range(10, 810, 10), *range(410, 520, 10)), at=NOW)
    write(tmp_path / "val.csv", rows(*range(100, 900, 100), 500, gap=0.1), at=NOW)
    assert read_one(tmp_path).series["val_loss"].last.step == 500


def test_events_in_a_tree_of_their_own_join_the_console_of_their_name(tmp_path):
    for seed, name in enumerate(("x2", "x4")):
        records = history(100, evaluate_every=20, seed=seed)
        lines = (
            f"iter {r['step']} " + " ".join(f"{n}: {r[n]:.4f}" for n in r if "loss" in n) + "\n"
            for r in records
        )
        write(tmp_path / "experiments" / name / "train.log", "".join(lines), at=NOW)
        rows = [
            (n, r["step"], r[n], NOW - 100 + r["step"]) for r in records for n in r if "loss" in n
        ]
        write_timed(tmp_path / "tb_logger" / name, rows, pid=7)
    assert [run.name for run in read(tmp_path).runs] == ["experiments/x2", "experiments/x4"]


@pytest.mark.parametrize("has_table", [True, False])
def test_keras_copies_by_iteration_give_neither_steps_nor_times(tmp_path, has_table):
    held_out = [0.91, 0.72, 0.53, 0.64, 0.65, 0.66]
    trained, validated = [], []
    for epoch, value in enumerate(held_out):
        time = NOW - 600 + 100 * epoch
        trained.append(("epoch_loss", epoch, 2 / (epoch + 1), time))
        validated.append(("evaluation_loss_vs_iterations", 223 * (epoch + 1), value, time))
        validated.append(("epoch_loss", epoch, value, time))
    write_timed(tmp_path / "logs/train", trained, pid=1)
    write_timed(tmp_path / "logs/validation", validated, pid=1)
    rows = (f"{epoch},{2 / (epoch + 1)},{value}\n" for epoch, value in enumerate(held_out))
    if has_table:
        write(tmp_path / "log.csv", "epoch,loss,val_loss\n" + "".join(rows), at=NOW - 100)
    write(tmp_path / "best.keras", bytes(40_000), at=NOW - 400)
    write(tmp_path / "final.keras", bytes(40_000), at=NOW - 95)
    run = read_one(tmp_path)
    assert (run.step, run.best.step, run.problems) == (5, 2, ())
    assert [one.step for one in run.checkpoints] == [2, 5]
