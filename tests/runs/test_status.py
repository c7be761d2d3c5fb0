import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from support.runs import (
    NOW,
    Clock,
    append,
    console,
    following,
    history,
    jsonl,
    only,
    read_one,
    save,
    write,
    write_events,
    write_state,
)

HOUR = 3600


def test_without_a_clock_rate_and_eta_are_unknown_and_nothing_stalls(tmp_path):
    write_state(tmp_path, history(50), at=NOW)
    run = read_one(tmp_path, now=NOW + 5 * HOUR)
    assert (run.status, run.timing.steps_per_second, run.eta(NOW), run.timing.checkpoints_only) == (
        "running",
        None,
        None,
        True,
    )
    assert read_one(tmp_path, now=NOW + 25 * HOUR).status == "stopped"


def test_a_run_that_only_saves_is_not_stalled_between_saves(tmp_path):
    for step in (100, 200):
        save(tmp_path, history(step), at=NOW + (step - 200) * 36)
    run = read_one(tmp_path, now=NOW + 2 * HOUR)
    assert (run.status, run.eta(NOW + 2 * HOUR)) == ("running", pytest.approx(6 * HOUR))
    assert read_one(tmp_path, now=NOW + 4 * HOUR).status == "stalled"


def test_a_stall_is_raised_and_stays_listed_when_it_resolves(tmp_path):
    timed = [{**r, "timestamp": NOW + r["step"], "max_steps": 100} for r in history(60)]
    path, clock = write(tmp_path / "log.jsonl", jsonl(timed[:-1]), at=NOW + 55), Clock(NOW + 60)
    pipeline = following(tmp_path, clock=clock)
    assert only(pipeline.refresh()).alerts == ()
    clock.now += 400
    run = only(pipeline.refresh())
    assert (run.status, [(a.rule, a.active) for a in run.alerts]) == (
        "stalled",
        [("stalled", True)],
    )
    append(path, jsonl(timed[-1:]))
    run = only(pipeline.refresh())
    assert (run.status, [(a.rule, a.active) for a in run.alerts]) == (
        "running",
        [("stalled", False)],
    )


def test_the_user_may_set_the_limit(tmp_path):
    write_events(tmp_path, history(50))
    assert read_one(tmp_path, now=NOW + 100, stall_after=20).status == "stalled"
    assert read_one(tmp_path, now=NOW + HOUR, stall_after=2 * HOUR).status == "running"


@pytest.mark.parametrize("skew", [-2 * HOUR, 2 * HOUR])
def test_a_file_servers_skewed_clock_causes_no_false_stall(tmp_path, skew):
    rows = [{**record, "elapsed": record["step"]} for record in history(200)]
    path, clock = write(tmp_path / "log.jsonl", jsonl(rows[:10]), at=NOW + skew), Clock()
    pipeline = following(tmp_path, clock=clock)
    for row in rows[10:]:
        run = only(pipeline.refresh())
        assert (run.status, run.alerts) == ("running", ())
        clock.now += 5
        append(path, jsonl([row]), at=clock.now + skew)


def test_a_log_too_old_for_any_skew_is_judged_at_once(tmp_path):
    rows = [{**record, "elapsed": record["step"], "max_steps": 900} for record in history(200)]
    write(tmp_path / "log.jsonl", jsonl(rows), at=NOW - 10 * HOUR)
    assert only(following(tmp_path).refresh()).status == "stalled"


def test_observed_arrivals_give_the_rate(tmp_path):
    path, clock = write(tmp_path / "log.jsonl", jsonl(history(5))), Clock()
    pipeline = following(tmp_path, clock=clock)
    for step in (10, 15, 20):
        pipeline.refresh()
        clock.now += 10
        append(path, jsonl(history(step, first=step)))
    assert only(pipeline.refresh()).timing.steps_per_second == 0.5


def waiting(*words, output=subprocess.PIPE):
    """A Python process that lives until its input is closed."""
    command = [sys.executable, *map(str, words)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output)


def test_the_users_trainer_is_found_with_its_output_and_missed_when_gone(tmp_path):
    script = write(tmp_path / "train.py", "import sys; sys.stdin.read()")
    save(tmp_path / "out", history(50), at=NOW - 30)
    log = write(tmp_path / "nohup.out", console(history(80), 1000), at=NOW)
    pipeline = following(tmp_path / "out")
    with (
        log.open("a") as output,
        waiting(script, "--output_dir", os.path.relpath(tmp_path / "out"), output=output) as job,
    ):
        run = only(pipeline.refresh())
        assert (run.step, run.pids, run.status) == (80, {job.pid}, "running")
    run = only(pipeline.refresh())
    assert (run.status, run.step, run.worst_alert.rule) == ("stopped", 80, "stalled")


@pytest.mark.parametrize(
    ("program", "flag"),
    [
        ("tensorboard", "--logdir"),
        ("evaluate.py", "--model_name_or_path"),
        ("trainwatch", "--follow"),
        ("look.py", "-v"),
    ],
)
def test_viewers_are_not_the_trainer(tmp_path, program, flag):
    script = write(tmp_path / program, "import sys; sys.stdin.read()")
    state = write_state(tmp_path / "out", history(50), at=NOW)
    pipeline = following(tmp_path / "out")
    with (
        waiting(script, flag, state.parent),
        subprocess.Popen(
            ["cat", "-", state.parent], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
        ),
    ):
        assert not only(pipeline.refresh()).pids
    assert only(pipeline.refresh()).status == "running"


@pytest.mark.parametrize("deleted", ["out", "out/checkpoint-50"])
def test_a_deleted_run_takes_the_log_that_was_attached_with_it(tmp_path, deleted):
    script = write(tmp_path / "train.py", "import sys; sys.stdin.read()")
    save(tmp_path / "out", history(50), at=NOW - 30)
    log = write(tmp_path / "nohup.out", console(history(80), 1000), at=NOW)
    pipeline = following(tmp_path / "out")
    with log.open("a") as output, waiting(script, "--output_dir", tmp_path / "out", output=output):
        assert only(pipeline.refresh()).step == 80
    shutil.rmtree(tmp_path / deleted)
    assert pipeline.refresh().runs == ()


def test_free_space_is_measured_between_saves(tmp_path, monkeypatch):
    disk = SimpleNamespace(free=10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk)
    save(tmp_path, history(50), at=NOW)
    pipeline = following(tmp_path)
    seen = []
    for disk.free in (10**9, 2000, 10**9):
        seen.append([(alert.rule, alert.active) for alert in only(pipeline.refresh()).alerts])
    assert seen == [[], [("disk_space", True)], [("disk_space", False)]]


@pytest.mark.parametrize(
    ("form", "closing", "status"),
    [
        ("Epoch {n} loss {v}\n", "Solving done ...\n", "finished"),
        ("Epoch {n} loss {v}\n", "Execution time: 135.08 seconds\n", "finished"),
        ("Epoch {n} loss {v}\n", "Total running time: 3:20:11\n", "finished"),
        ("Epoch {n} loss {v}\n", "<<< Model Trained >>>\n", "finished"),
        ("Epoch {n} loss {v}\n", "Final model saved to checkpoints/a.pt\n", "finished"),
        ("Epoch {n} loss {v}\n", "[done] eval at step 1000\n", "stopped"),
        ("Epoch {n} loss {v}\n", "done Mon Nov  2 05:43:10 PM +08 2026\n", "finished"),
        ("Epoch {n} loss {v}\n", "[done] 2027-01-01 10:00:00 FAILED\n", "stopped"),
        ("Epoch {n} loss {v}\nExecution time: 3.5 s\n", "", "stopped"),
        (
            "Epoch {n} loss {v}\n",
            "Early stopping at step 0 due to reaching max kl: 0.03\n",
            "stopped",
        ),
        ("Epoch {n} loss {v}\n", "Finished. Total elapsed time (h:m:s): 0:05:04.\n", "finished"),
        ("step {n}0 loss {v}\n", "Total iterations: 122 completed\nDone.\n", "finished"),
        ("Epoch {n}/99 loss {v}\n", "[EARLY STOP] It did not improve for 10 epochs.\n", "finished"),
        ("Epoch {n} loss {v}\n", "✅ 预训练任务圆满结束 (总耗时: 1.46 小时)\n", "finished"),
        ("Epoch {n} loss {v}\n", "[train] done. ckpt=checkpoints/a.pt\n", "finished"),
        ("Epoch {n}/12 [31/62] loss {v}\nEpoch {n}/12 [61/62] loss {v}\n", "", "finished"),
        ("Epoch {n}/12 [1/62] loss {v}\nEpoch {n}/12 [41/62] loss {v}\n", "", "stopped"),
        (
            "val_loss {v}\nEpoch {n}/12 [31/62] loss {v}\nEpoch {n}/12 [61/62] loss {v}\n",
            "",
            "stopped",
        ),
        ("Epoch {n} loss {v}\n", "Training time 1 day, 11:56:23\n", "finished"),
        ("Epoch {n} loss {v}\nTraining time 0:01:02\n", "", "stopped"),
        ("Epoch {n} loss {v}\n", "Final accuracy for fold 1: 0.91\nFold 2/5\n", "stopped"),
        ("Epoch {n}/12 [1/62] loss {v}\nEpoch {n}/12 [21/62] loss {v}\n", "", "stopped"),
        ("Epoch {n}/99 loss {v}\n", "EarlyStopping: no improvement for 1 epochs\n", "stopped"),
        ("Epoch {n} loss {v}\n", "Done, since the time limit is near\n", "stopped"),
        ("Epoch {n} loss {v}\n", "Job finished with exit code 137\n", "stopped"),
        ("Epoch {n} loss {v}\n", "[1]+  Done  tensorboard\n", "stopped"),
        ("Epoch {n} loss {v}\n", "Done! Evaluating on the validation set\n", "stopped"),
        ("Epoch {n} loss {v}\n", "Early stop: no improvement for 3 epochs, 7 to go\n", "stopped"),
        ("Epoch {n} loss {v}\n", "Building vocabulary... done\n", "stopped"),
        ("Epoch {n}/99 loss {v}\n", "Solving done ...\n", "stopped"),
        ("Epoch {n}/99 loss {v}\n", "EarlyStopping counter: 1 out of 9\n", "stopped"),
        ("Epoch {n} loss {v}\n", "Checkpoint done\n", "stopped"),
        ("Epoch {n} loss {v}\nDone.\n", "", "stopped"),
        ("Epoch {n} loss {v}\n", "Done.\nEpoch 13 loss 0.01\n", "stopped"),
    ],
)
def test_a_last_line_in_unknown_words_shows_an_end_only_after_a_silence(
    tmp_path, form, closing, status
):
    text = "".join(form.format(n=n, v=round(1 / n, 3)) for n in range(1, 13)) + closing
    write(tmp_path / "train.log", text, at=NOW)
    assert read_one(tmp_path).status == "running"
    assert read_one(tmp_path, now=NOW + 48 * HOUR).status == status


def test_weeks_of_downtime_excuse_no_later_silence(tmp_path):
    times = [NOW - 900 * HOUR + n for n in range(20)] + [NOW - 20 + n for n in range(20)]
    rows = [
        {**row, "timestamp": at, "max_steps": 900}
        for row, at in zip(history(200), times, strict=False)
    ]
    write(tmp_path / "log.jsonl", jsonl(rows), at=NOW)
    assert read_one(tmp_path, now=NOW + 5 * HOUR).status == "stalled"


def test_a_last_line_shows_no_end_short_of_the_total_in_a_settings_file(tmp_path):
    text = "".join(f"Epoch {n} loss {1 / n:.3f}\n" for n in range(1, 13))
    write(tmp_path / "train.log", text + "Done.\n", at=NOW)
    write(tmp_path / "config.yaml", "epochs: 100\nlr: 0.1\nbatch_size: 8\n", at=NOW)
    assert read_one(tmp_path, now=NOW + 48 * HOUR).status == "stopped"
