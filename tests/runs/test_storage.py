import errno
import json
import os
import queue
import random
import shutil
import subprocess
import sys

import pytest
import watchfiles

from trainwatch._discovery import allowance
from trainwatch._model.problem import ProblemKind
from trainwatch._monitor.live import Monitor
from trainwatch._monitor.options import Options

from support.runs import (
    append,
    following,
    history,
    jsonl,
    only,
    points,
    read,
    read_one,
    save,
    write,
    write_state,
)


def test_a_file_replaced_by_rename_or_truncated_is_read_afresh(tmp_path):
    path, pipeline = write(tmp_path / "log.jsonl", jsonl(history(50))), following(tmp_path)
    pipeline.refresh()
    write(tmp_path / ".log.jsonl.Ab12", jsonl(history(80, seed=1))).rename(path)
    assert points(only(pipeline.refresh())) == points(read_one(path))
    write(path, "")
    assert only(pipeline.refresh()).step == 80
    write(path, jsonl(history(10, seed=2)))
    assert points(only(pipeline.refresh())) == points(read_one(path))


def test_a_change_in_the_middle_is_noticed(tmp_path):
    text = jsonl(history(1000))
    path, pipeline = write(tmp_path / "log.jsonl", text), following(tmp_path)
    pipeline.refresh()
    write(path, text.replace('"epoch": 5.0,', '"epoch": 7.0,') + jsonl(history(1005, first=1005)))
    assert only(pipeline.refresh()).series["epoch"].at(500) == 7


@pytest.mark.parametrize(
    "damage",
    ['{"loss": 0.1, "st', "\0" * 5000, '{"lo' + "\0" * 99, "garbage\n"],
    ids=["torn", "nuls", "both", "text"],
)
def test_damage_is_skipped_and_counted_and_costs_no_other_point(tmp_path, damage):
    write(tmp_path / "log.jsonl", jsonl(history(50)) + damage + jsonl(history(100, first=55)))
    run = read_one(tmp_path)
    assert len(run.series["loss"]) == 20
    assert [problem.message for problem in run.problems] == [
        "line 11 is not a JSON object; skipped"
    ]


def test_a_folder_may_be_deleted_and_made_again(tmp_path):
    save(tmp_path / "out", history(100))
    pipeline = following(tmp_path / "out")
    pipeline.refresh()
    shutil.rmtree(tmp_path / "out")
    assert not pipeline.refresh().runs
    save(tmp_path / "out", history(20, seed=1))
    assert only(pipeline.refresh()).step == 20


def test_an_unreadable_folder_is_named_and_the_rest_carries_on(tmp_path, monkeypatch):
    for name in ("good", "locked"):
        write_state(tmp_path / name, history(10))
    scandir = os.scandir

    # Permissions would not stop root, which CI may be.
    def refusing(path):
        if str(path).endswith("locked"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    snapshot = read(tmp_path)
    assert only(snapshot).name == "good"
    assert list(map(str, snapshot.problems)) == [
        f"{tmp_path}/locked: cannot be read: permission denied"
    ]


def test_links_and_fifos(tmp_path):
    root = write_state(tmp_path / "root" / "run", history(10)).parents[1]
    write_state(tmp_path / "elsewhere", history(10))
    for name, target in {
        "loop": ".",
        "up": "..",
        "self": "self",
        "latest": "run",
        "linked": "../elsewhere",
    }.items():
        (root / name).symlink_to(target)
    (tmp_path / "elsewhere" / "back").symlink_to(".")
    os.mkfifo(root / "train.log")
    assert [run.name for run in read(root).runs] == ["linked", "run"]
    assert read(root / "train.log").problems[0].message == "is not a regular file"


def test_environments_and_caches_are_skipped(tmp_path):
    for name in ("run", "env/lib", ".cache/x", "node_modules/x"):
        write_state(tmp_path / name, history(10))
    write(tmp_path / "env" / "pyvenv.cfg", "")
    assert (only(read(tmp_path)).name, read(tmp_path).problems) == ("run", ())


@pytest.fixture
def small_search(monkeypatch):
    monkeypatch.setattr(allowance, "MAX_ENTRIES", 300)
    monkeypatch.setattr(allowance, "MAX_GUESSES", 100)


def dataset(folder, name="{}.jpg"):
    for index in range(1000):
        write(folder / f"n{index // 10:03}" / name.format(index), "")


@pytest.mark.parametrize(
    ("place", "name"),
    [("data/train", "{}.jpg"), ("data", "{}.txt"), ("data", "{}-results.txt"), (".", "{}.jpg")],
    ids=["images", "captions", "called like logs", "at the top"],
)
def test_no_dataset_uses_up_the_search(tmp_path, small_search, place, name):
    dataset(tmp_path / place, name)
    save(tmp_path / "outputs" / "a" / "b" / "run", history(50))
    for index in range(5):
        write(tmp_path / "work" / "deep" / "er" / f"{index}.csv", "step,loss\n1,2\n" * (not index))
    snapshot = read(tmp_path)
    assert [run.name for run in snapshot.runs] == ["outputs/a/b/run", "work/deep/er"]
    assert {problem.kind for problem in snapshot.problems} == {ProblemKind.SEARCH_LIMIT}


def test_beside_a_dataset_later_runs_are_found_and_the_limit_clears_with_it(tmp_path, small_search):
    dataset(tmp_path / "data" / "train")
    write_state(tmp_path / "data" / "train" / "n099" / "buried", history(5))
    pipeline = following(tmp_path)
    [problem] = pipeline.refresh().problems
    assert (problem.path, "stopped looking" in problem.message) == (f"{tmp_path}/data/train", True)
    save(tmp_path / "outputs" / "run", history(50))
    assert only(pipeline.refresh()).name == "outputs/run"
    for index in range(90):
        shutil.rmtree(tmp_path / "data" / "train" / f"n{index:03}")
    pipeline.refresh()  # Quiet folders take turns.
    snapshot = pipeline.refresh()
    assert (len(snapshot.runs), snapshot.problems) == (2, ())


def test_nothing_is_written_and_no_weights_are_opened(tmp_path):
    for step in (50, 100, 150):
        save(tmp_path, history(step, evaluate_every=50))
    write(tmp_path / "model.safetensors", bytes(9))
    script = (
        "import sys, json; opened = []\n"
        "from trainwatch._monitor.pipeline import Options, read_once\n"
        "sys.addaudithook(lambda event, a: event == 'open' and opened.append((str(a[0]), a[2])))\n"
        "read_once(Options((sys.argv[1],), finds_needs=True)); print(json.dumps(opened))"
    )
    opened = json.loads(subprocess.check_output([sys.executable, "-c", script, tmp_path]))
    inside = {
        (os.path.basename(path), flags & os.O_ACCMODE)
        for path, flags in opened
        if path.startswith(str(tmp_path))
    }
    assert inside == {("trainer_state.json", os.O_RDONLY)}


def until(monitor, holds):
    snapshots = queue.Queue()
    monitor.on_change = lambda: snapshots.put(monitor.snapshot)
    snapshot = monitor.snapshot
    while not holds(snapshot):
        snapshot = snapshots.get(timeout=30)
    return snapshot


def silent(*paths, stop_event, **options):
    stop_event.wait()
    return []


def exhausted(*paths, **options):
    raise OSError("OS file watch limit reached")


@pytest.mark.parametrize(
    ("watch", "told"), [(silent, "checking every 1 s"), (exhausted, "watch limit")]
)
def test_updates_arrive_without_file_events(tmp_path, monkeypatch, watch, told):
    monkeypatch.setattr(watchfiles, "watch", watch)
    path, monitor = (
        write(tmp_path / "log.jsonl", jsonl(history(5))),
        Monitor(Options((str(tmp_path),))),
    )
    monitor.start()
    try:
        until(monitor, lambda snapshot: snapshot.runs and told in snapshot.watching)
        append(path, jsonl(history(10, first=10)))
        assert only(until(monitor, lambda snapshot: snapshot.runs[0].step > 5)).step == 10
    finally:
        monitor.stop()


def test_file_events_alone_are_enough(tmp_path, monkeypatch):
    monkeypatch.setattr("trainwatch._monitor.live.POLL_SECONDS", 1e6)
    path, monitor = (
        write(tmp_path / "log.jsonl", jsonl(history(5))),
        Monitor(Options((str(tmp_path),))),
    )
    monitor.start()
    try:
        until(monitor, lambda snapshot: snapshot.complete)
        news = queue.Queue()
        monitor.on_change = lambda: news.put(monitor.snapshot)
        # The watcher starts a moment later, so write until it has seen a write.
        for step in range(10, 1500, 5):
            append(path, jsonl(history(step, first=step)))
            try:
                if only(news.get(timeout=0.1)).step > 5:
                    break
            except queue.Empty:
                continue
        assert only(monitor.snapshot).step > 5
    finally:
        monitor.stop()


WRITER = """
import json, os, pathlib, random, shutil, sys
folder, first, chance = pathlib.Path(sys.argv[1]), int(sys.argv[2]), random.Random(sys.argv[2])
record = lambda step: {"step": step, "loss": 1 / step, "epoch": step / 100, "learning_rate": 0.1}
log = os.open(folder / "log.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
for step in range(first, 10**6):
    line = (json.dumps(record(step)) + "\\n").encode()
    cut = chance.randrange(len(line))
    os.write(log, line[:cut])
    print(step, flush=True)
    os.write(log, line[cut:])
    if step % 20 == 0:
        (folder / f"checkpoint-{step}").mkdir(exist_ok=True)
        with open(folder / f"checkpoint-{step}" / "trainer_state.json", "w", buffering=64) as file:
            history = list(map(record, range(1, step + 1)))
            json.dump({"global_step": step, "log_history": history}, file)
        shutil.rmtree(folder / f"checkpoint-{step - 60}", ignore_errors=True)
"""


@pytest.mark.parametrize("seed", range(4))
def test_following_a_writer_that_is_killed_at_random_ends_like_a_fresh_read(tmp_path, seed):
    chance, pipeline, first = random.Random(seed), following(tmp_path), 1
    for _ in range(4):
        with subprocess.Popen(
            [sys.executable, "-c", WRITER, tmp_path, str(first)], stdout=subprocess.PIPE
        ) as writer:
            for _ in range(chance.randrange(5, 25)):
                writer.stdout.readline()
                pipeline.refresh()
            writer.kill()
        first = max(only(pipeline.refresh()).step - chance.randrange(30), 1)
    run = only(pipeline.refresh())
    assert points(run) == points(read_one(tmp_path))
    assert run.series["loss"].steps.tolist() == list(range(1, run.step + 1))
