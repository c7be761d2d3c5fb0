import pytest

from support.runs import (
    NOW,
    append,
    closing,
    console,
    following,
    history,
    jsonl,
    loss_at,
    only,
    points,
    read,
    read_one,
    save,
    write,
    write_events,
    write_state,
)


def launch(folder, number):
    return folder / "runs" / f"Jan01_00-00-0{number}_box"


def test_the_most_exact_source_wins_and_the_freshest_extends_the_curve(tmp_path):
    records = [{**record, "loss": record["loss"] + 1e-9} for record in history(90)]
    save(tmp_path, records[:10], at=NOW + 45)
    write_events(launch(tmp_path, 1), records[:14])
    write(tmp_path / "train.log", console(records, 1000, quoted=True), at=NOW + 85)
    run = read_one(tmp_path, now=NOW + 90)
    loss = run.series["loss"]
    assert (loss.steps.tolist(), len(run.sources)) == (list(range(5, 91, 5)), 3)
    assert loss.values[:10].tolist() == [record["loss"] for record in records[:10]]
    assert loss.last.value == float(f"{records[-1]['loss']:.4g}")


def test_a_growing_merge_keeps_its_lineage(tmp_path):
    save(tmp_path, history(50), at=NOW)
    path, pipeline = write(tmp_path / "log.jsonl", jsonl(history(60))), following(tmp_path)
    before = only(pipeline.refresh()).series["loss"]
    append(path, jsonl(history(70, first=65)))
    after = only(pipeline.refresh()).series["loss"]
    assert (after.lineage, len(before), len(after)) == (before.lineage, 12, 14)


def test_a_resume_drops_what_it_supersedes_and_is_marked(tmp_path):
    write_events(launch(tmp_path, 1), history(235))
    save(tmp_path, history(200), at=NOW + 195)
    write_events(launch(tmp_path, 2), history(130, first=105, seed=1), start=NOW + 500)
    run = read_one(tmp_path, now=NOW + 530)
    loss = run.series["loss"]
    assert (run.step, run.resumes, loss.steps.tolist()) == (130, (105,), list(range(5, 131, 5)))
    assert (loss.at(100), round(loss.at(105), 4)) == (loss_at(100), loss_at(105, 1))


def test_a_fresh_restart_inherits_neither_tail_nor_ending(tmp_path):
    write_state(tmp_path, [*history(300, evaluate_every=100), closing(300)], at=NOW - 500)
    write(tmp_path / "train.log", console(history(20, seed=1), 1000), at=NOW)
    run = read_one(tmp_path)
    assert (run.step, run.status, dict(run.summary), "eval_loss" in run.series) == (
        20,
        "running",
        {},
        False,
    )


def test_old_events_do_not_extend_a_new_job_that_writes_none(tmp_path):
    write_events(launch(tmp_path, 1), [*history(300), closing(300)])
    save(tmp_path, history(50, seed=1), at=NOW + 900)
    run = read_one(tmp_path, now=NOW + 900)
    assert (run.step, len(run.series["loss"]), run.status) == (50, 10, "running")


def test_an_evaluation_after_training_is_no_rewind(tmp_path):
    write_events(launch(tmp_path, 1), [*history(100, evaluate_every=50), closing(100)])
    before = points(read_one(tmp_path))
    late = {"eval_loss": 0.25, "eval_runtime": 1, "eval_samples_per_second": 1, "step": 100}
    write_events(launch(tmp_path, 2), [late], start=NOW + 200)
    run = read_one(tmp_path)
    assert (points(run), run.status, run.summary["eval_loss"]) == (before, "finished", 0.25)


def test_unrelated_logs_in_one_folder_are_separate_runs(tmp_path):
    write(tmp_path / "a.jsonl", jsonl(history(50)))
    write(tmp_path / "b.jsonl", jsonl(history(50, seed=1)))
    write(tmp_path / "slurm-1.out", console(history(50, seed=2), 100))
    write(tmp_path / "slurm-2.out", console(history(50, seed=3), 100))
    assert [run.name for run in read(tmp_path).runs] == [
        "a.jsonl",
        "b.jsonl",
        "slurm-1.out",
        "slurm-2.out",
    ]


@pytest.mark.parametrize(
    "rows",
    [
        ("2,1 nan,1 nan,1", "4,1 nan,1 nan,1"),
        ("1e-5,1 2e-5,1", "3e-5,1 6e-5,1"),
        ("2,0.5 1,0.5", "2,0.6 1,0.6"),
    ],
    ids=["both NaN", "both tiny", "same loss"],
)
def test_runs_that_merely_resemble_each_other_stay_apart(tmp_path, rows):
    for name, cells in zip("ab", rows, strict=True):
        body = "".join(f"{step},{row}\n" for step, row in enumerate(cells.split()))
        write(tmp_path / f"{name}.csv", f"step,loss,val_acc\n{body}")
    assert len(read(tmp_path).runs) == 2


def test_logs_beside_the_output_folder_join_the_run_whose_losses_they_hold(tmp_path):
    for seed in (0, 1):
        save(tmp_path / f"out-{seed}", history(50, seed=seed), at=NOW + 45)
    write(tmp_path / "nohup.out", console(history(80), 1000), at=NOW + 75)
    write_events(tmp_path / "logs", history(70, seed=1))
    assert [(run.name, run.step) for run in read(tmp_path).runs] == [("out-0", 80), ("out-1", 70)]


def test_another_programs_traceback_does_not_fail_the_run(tmp_path):
    save(tmp_path, history(50), at=NOW - 9)
    write(tmp_path / "convert.log", "Traceback (most recent call last):\nValueError: x\n", at=NOW)
    assert read_one(tmp_path).status == "running"


def test_a_log_from_elsewhere_can_be_attached(tmp_path):
    save(tmp_path / "out", history(50), at=NOW - 30)
    log = write(tmp_path / "slurm-1.out", console(history(80), 1000), at=NOW)
    assert read_one(tmp_path / "out", logs=(str(log),)).step == 80
    assert read_one(tmp_path / "not-yet", logs=(str(log),)).step == 80
