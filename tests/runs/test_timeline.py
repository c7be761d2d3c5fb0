"""What happened overnight, and what a silence means."""

import json
import socket

import pytest

from trainwatch._analysis.timeline import durations_of, timeline_of
from trainwatch._analysis.verdict import verdict_of
from trainwatch._monitor.events import EventFinder
from trainwatch._reports import notify
from trainwatch._reports.summary import summary

from support.runs import (
    NOW,
    Clock,
    append,
    bar,
    closing,
    console,
    following,
    history,
    jsonl,
    only,
    read,
    read_one,
    reported,
    save,
    write,
    write_events,
)
from support.screen import opened

OOM = "torch.OutOfMemoryError: CUDA out of memory"
TRACEBACK = f"\nTraceback (most recent call last):\n  File 'a.py'\n{OOM}\n"
TIME_LIMIT = (
    "\nslurmstepd: error: *** JOB 2 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n"
)
# Each launch's checkpoint, its last step, when it began, and how its log ends. A step is a second.
LAUNCHES = (
    (0, 255, NOW - 3000, TRACEBACK),
    (200, 415, NOW - 2000, TIME_LIMIT),
    (400, 1000, NOW - 600, ""),
)
STORY = [
    ("start", 0, ""),
    ("crash", 255, OOM),
    ("resume", 200, "55 steps redone"),
    ("stop", 415, "time limit"),
    ("resume", 400, "15 steps redone"),
    ("end", 1000, ""),
]


def printed(saved, last, ending):
    records = history(last, first=saved + 5) + [closing(last)] * (not ending)
    return console(records, 1000) + ending


def slurm_logs(folder):
    for number, (saved, last, began, ending) in enumerate(LAUNCHES):
        write(folder / f"slurm-{number}.out", printed(saved, last, ending), began + last - saved)


def one_log(folder):
    write(folder / "train.log", "".join(printed(a, b, ending) for a, b, _, ending in LAUNCHES), NOW)


def with_callback(folder):
    slurm_logs(folder)
    lines = []
    for saved, last, began, ending in LAUNCHES:
        start = {"trainwatch": 1, "event": "start", "step": saved, "max_steps": 1000, "pid": 2**22}
        lines.append({**start, "time": began})
        for record in history(last, first=saved + 5):
            step = record.pop("step")
            lines.append(
                {"event": "log", "step": step, "metrics": record, "time": began + step - saved}
            )
        lines += [{"event": "crash", "error": OOM}] * (ending == TRACEBACK)
    lines.append({"event": "end", "step": 1000, "time": NOW})
    write(folder / "out" / "trainwatch.jsonl", jsonl(lines), NOW)
    save(folder / "out", history(1000), NOW)


@pytest.mark.parametrize("leave", [slurm_logs, one_log, with_callback])
def test_each_launch_is_told_once_whichever_logs_tell_of_it(tmp_path, leave):
    leave(tmp_path)
    run = read_one(tmp_path)
    assert [(m.event, m.step, m.message) for m in timeline_of(run)] == STORY
    assert [(a.rule, a.active, a.step) for a in run.alerts if a.rule == "crashed"] == [
        ("crashed", False, 255)
    ]
    assert "It crashed once, was stopped once and resumed twice." in verdict_of(run).text


async def test_times_and_downtime_are_in_the_json_the_summary_and_on_screen(tmp_path):
    with_callback(tmp_path)
    run = read_one(tmp_path)
    assert durations_of(run)[1:] == (3000, 3000 - 255 - 215 - 600)
    resume = reported(run, NOW)["timeline"][2]
    assert resume == {
        "event": "resume",
        "step": 200,
        "time": NOW - 2000,
        "message": "55 steps redone",
    }
    async with opened(tmp_path) as screen:
        for text in ("\n".join(summary(read(tmp_path), NOW, 80)), await screen.press("5")):
            assert "took 50m, 32m of it down" in text
            assert "time limit" in text and "15 steps redone" in text


def test_a_crash_that_was_watched_is_listed_once_after_the_resume(tmp_path):
    log, pipeline = (
        write(tmp_path / "train.log", printed(0, 255, TRACEBACK), NOW),
        following(tmp_path),
    )
    assert only(pipeline.refresh()).status == "failed"
    append(log, console(history(300, first=205), 1000), NOW)
    crashes = [a for a in only(pipeline.refresh()).alerts if a.rule == "crashed"]
    assert [(a.active, a.severity) for a in crashes] == [(False, "critical")]


@pytest.mark.parametrize(("later", "crashes"), [(1, 1), (3600, 2)])
def test_a_traceback_beside_the_callbacks_crash_is_the_same_crash(tmp_path, later, crashes):
    lines = [
        {"trainwatch": 1, "event": "start", "step": 0, "max_steps": 1000, "time": NOW - 50},
        {"event": "log", "step": 40, "metrics": {"loss": 1.0}, "time": NOW - 10},
        {"event": "crash", "error": OOM, "time": NOW},
    ]
    write(tmp_path / "trainwatch.jsonl", jsonl(lines), NOW)
    write(tmp_path / "train.log", TRACEBACK, NOW + later)
    run = read_one(tmp_path, now=NOW + later)
    assert [moment.event for moment in timeline_of(run)] == ["start", *["crash"] * crashes]


def test_a_loop_that_crashed_between_epochs_has_that_on_record(tmp_path):
    def launch(epochs):
        return "Loading the data set\n" + "".join(f"Epoch {e}/9 loss {1 / e:.3f}\n" for e in epochs)

    write(tmp_path / "train.log", launch(range(1, 5)) + TRACEBACK + launch(range(5, 8)), NOW)
    moments = [(m.event, m.step) for m in timeline_of(read_one(tmp_path))]
    assert moments == [("start", 0), ("crash", 4), ("resume", 4)]


def test_a_past_crash_is_masked_like_a_present_one(tmp_path):
    secret = TRACEBACK.replace("CUDA out of memory", "token=hf_" + "a1B2" * 9)
    write(tmp_path / "train.log", printed(0, 255, secret) + printed(200, 1000, ""), NOW)
    fields = reported(read_one(tmp_path), NOW)
    assert fields["timeline"][1]["event"] == "crash"
    assert "a1B2a1B2" not in json.dumps(fields)


def test_a_notification_has_the_host_the_time_and_the_checkpoint_to_resume_from(tmp_path):
    saved = save(tmp_path, history(200), NOW - 55)
    write(tmp_path / "train.log", printed(0, 255, TRACEBACK), NOW)
    event, *_ = EventFinder(Clock()).events(read(tmp_path))
    expected = {
        "rule": "crashed",
        "host": socket.gethostname(),
        "time": NOW,
        "resume_from": str(saved),
    }
    assert expected.items() <= notify.payload(event).items()


@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [
        (
            "\nW0101 api.py:753] Received 2 death signal, shutting down workers\n"
            "Traceback (most recent call last):\nSignalException: Process 7 got signal: 2\n",
            "stopped",
            None,
        ),
        (
            TRACEBACK.replace(OOM, "RuntimeError: Connection reset by peer")
            + "E0101 api.py:1002] failed (exitcode: -9) local_rank: 1 (pid: 9) of binary: python\n",
            "failed",
            "Rank 1 was killed: exit code -9",
        ),
    ],
)
def test_under_torchrun_the_first_cause_counts(tmp_path, ending, status, cause):
    write(tmp_path / "train.log", printed(0, 50, ending), NOW)
    run = read_one(tmp_path)
    assert (run.status, run.crash and run.crash.message) == (status, cause)


def test_a_notice_whose_scale_is_no_number_skips_no_step(tmp_path):
    notices = [
        "OVERFLOW! Skipping step. Loss scale: 1024\n",
        "OVERFLOW! Skipping step, scale 1.2.3\n",
    ]
    lines = (f"{notice}step {step} loss 1.{step}\n" for step, notice in enumerate(notices, 1))
    run = read_one(write(tmp_path / "train.log", "".join(lines)))
    assert run.series["skipped_steps"].values.tolist() == [1, 0]


def test_printed_overflows_show_a_loss_scale_at_its_floor(tmp_path):
    text = bar(0, 1000)
    for record in history(100, every=10):
        scale = max(2 ** (16 - record["step"] // 3), 1)
        notice = (
            f"OVERFLOW! Rank 0 Skipping step. Attempted loss scale: {scale}, reducing to {scale}\n"
        )
        text += f"[deepspeed] {notice}" * 10 + console([record], 1000).removeprefix(bar(0, 1000))
    [alert] = read_one(write(tmp_path / "train.log", text, NOW)).active_alerts
    assert (alert.rule, alert.severity) == ("loss_scale", "warning")


@pytest.mark.parametrize(
    ("files", "options", "status"),
    [
        ({}, {}, "silent"),
        ({}, {"stall_after": 600}, "stalled"),
        ({"hparams.yaml": "max_epochs: 4"}, {}, "finished"),
        ({"hparams.yaml": "max_epochs: 9"}, {}, "stalled"),
        ({"hparams.yaml": "max_epochs: 9", "checkpoints/epoch=3-step=400.ckpt": "x"}, {}, "silent"),
        ({"model_final.pth": "x"}, {}, "finished"),
    ],
)
def test_a_silence_is_a_stall_only_where_an_end_would_have_shown(tmp_path, files, options, status):
    records = [
        {"step": step, "epoch": step // 100, "loss": 2 - step / 400, "timestamp": NOW - 399 + step}
        for step in range(9, 400, 10)
    ]
    for name, content in {"log.jsonl": jsonl(records), **files}.items():
        write(tmp_path / name, content, NOW)
    run = read_one(tmp_path, now=NOW + 3600, **options)
    assert (run.status, run.alarming) == (status, status == "stalled")
    fields = reported(run, NOW)
    assert (fields["status"], fields["silent"]) == (
        status.replace("silent", "stopped"),
        status == "silent",
    )


@pytest.mark.parametrize(
    "ending",
    [
        "^C",
        "\nTerminated\n",
        "\nDetected KeyboardInterrupt, attempting graceful shutdown ...\n",
        "\n[launch.py:328:sigkill_handler] Main process received SIGTERM, exiting\n",
        "\nReceived SIGTERM, saving\n{'train_runtime': 6.0, 'train_loss': 0.9, 'epoch': 0.5}\n",
    ],
)
def test_a_stop_that_the_log_announces_is_no_stall_and_no_finish(tmp_path, ending):
    write(tmp_path / "train.log", printed(0, 50, ending), NOW)
    run = read_one(tmp_path, now=NOW + 3600)
    assert (run.status, run.alerts) == ("stopped", ())


def test_a_launch_that_died_before_its_first_step_is_listed(tmp_path):
    slurm_logs(tmp_path)
    save(tmp_path, history(1000), NOW)
    write(tmp_path / "slurm-9.out", TRACEBACK, NOW - 1000)
    events = [moment.event for moment in timeline_of(read_one(tmp_path))]
    assert events == ["start", "crash", "resume", "stop", "crash", "resume", "end"]


def test_times_of_day_in_one_log_give_its_downtime(tmp_path):
    def launch(hour, steps):
        return "".join(
            f"{hour}:{step:02}:00 step {step}/50 loss {1 / step:.3f}\n" for step in steps
        )

    text = launch(10, range(1, 21)) + TRACEBACK + launch(13, range(20, 51))
    run = read_one(write(tmp_path / "train.log", text, NOW - 600))
    assert durations_of(run) == (49 * 60, 229 * 60, 180 * 60)
    assert [(m.event, m.step) for m in timeline_of(run)][1:3] == [("crash", 20), ("resume", 19)]


def test_a_job_that_finished_was_not_stopped_though_the_next_plans_more(tmp_path):
    for turn, last in enumerate((100, 500)):
        records = [*history(last, seed=turn), closing(last)]
        write_events(
            tmp_path / "runs" / f"Jan0{turn + 1}_10-00-00_a", records, NOW - 9000 + 4000 * turn
        )
    save(tmp_path, history(500, seed=1), max_steps=500)
    assert [one.event for one in timeline_of(read_one(tmp_path))] == [
        "start",
        "end",
        "start",
        "end",
    ]
