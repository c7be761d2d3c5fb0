"""No log holds up the others, however large, and no run is forgotten, however many."""

import shutil

import pytest

from trainwatch._monitor.live import stream_pause
from trainwatch._runs import polling

from support.runs import (
    NOW,
    Clock,
    append,
    console,
    following,
    history,
    jsonl,
    only,
    points,
    read,
    read_one,
    write,
)


def turns(pipeline):
    """With no time to spare, a read pauses after each piece."""
    while pipeline.index.busy:
        pipeline.index.work(0)
        yield {run.name: run for run in pipeline.snapshot().runs}


def test_a_small_run_is_shown_and_followed_while_a_large_one_is_read(tmp_path, small_pieces):
    write(tmp_path / "large/log.jsonl", jsonl(history(5000)), NOW)
    small = write(tmp_path / "small/log.jsonl", jsonl(history(10)), NOW - 5)
    pipeline = following(tmp_path)
    runs = next(runs for runs in turns(pipeline) if "small" in runs)
    assert "large" not in runs
    append(small, jsonl(history(15, first=15)), NOW)
    pipeline.index.poll()
    runs = next(runs for runs in turns(pipeline) if runs["small"].step == 15)
    assert "large" not in runs
    *_, runs = turns(pipeline)
    assert points(runs["large"]) == points(read_one(tmp_path / "large"))


@pytest.mark.parametrize(("selected", "order"), [(None, "bca"), ("a", "abc")])
def test_the_selected_is_read_first_and_then_the_freshest(tmp_path, selected, order):
    for name, age in zip("abc", (300, 100, 200), strict=True):
        write(tmp_path / name / "log.jsonl", jsonl(history(50)), NOW - age)
    pipeline = following(tmp_path)
    pipeline.index.prefer([str(tmp_path / selected / "log.jsonl")] if selected else [])
    assert "".join(dict.fromkeys(name for runs in turns(pipeline) for name in runs)) == order


def test_a_large_console_shows_its_end_first_and_concludes_nothing_from_it(tmp_path, monkeypatch):
    for size in ("_GLIMPSED", "_WORTH_A_GLIMPSE", "ConsoleReader.piece"):
        monkeypatch.setattr(f"trainwatch._formats.console.reader.{size}", 20_000)
    records = history(1400, every=1, evaluate_every=100)
    records[300]["loss"] = float("nan")
    write(tmp_path / "job/train.log", console(records, 2000), NOW)
    first, *_, last = (runs["job"] for runs in turns(following(tmp_path)) if runs)
    assert first.is_glimpsed
    assert (first.step, first.max_steps, first.status) == (1400, 2000, "running")
    assert first.series["loss"].last == last.series["loss"].last
    assert first.series["loss"].first.step > 1000
    assert (first.best, first.alerts) == (None, ())
    assert not last.is_glimpsed
    assert "non_finite" in {alert.rule for alert in last.alerts}
    assert points(last) == points(read_one(tmp_path))


def test_a_file_that_goes_while_its_read_is_paused_leaves_the_others(tmp_path, small_pieces):
    write(tmp_path / "large/log.jsonl", jsonl(history(5000)), NOW)
    write(tmp_path / "small/log.jsonl", jsonl(history(10)), NOW)
    pipeline = following(tmp_path)
    next(runs for runs in turns(pipeline) if "small" in runs)
    shutil.rmtree(tmp_path / "large")
    pipeline.refresh()
    pipeline.index.poll()
    assert only(pipeline.refresh()).name == "small"


@pytest.fixture
def crowd(tmp_path, monkeypatch):
    """Six runs, of which a poll looks at two."""
    for name in ("_RUNNING_PER_POLL", "_RESTING_PER_POLL"):
        monkeypatch.setattr(polling, name, 2)
    monkeypatch.setattr(polling, "_QUIET_PATHS_PER_POLL", 0)
    return [write(tmp_path / name / "log.jsonl", jsonl(history(50)), NOW) for name in "abcdef"]


def test_runs_take_turns_and_the_selected_needs_none(tmp_path, crowd):
    pipeline = following(tmp_path)
    pipeline.refresh()
    pipeline.index.prefer([str(crowd[3])])
    for log in crowd:
        append(log, jsonl(history(55, first=55)), NOW)
    moved = {run.name for run in pipeline.refresh().runs if run.step == 55}
    assert "d" in moved
    assert len(moved) <= 3
    *_, snapshot = (pipeline.refresh() for _ in range(3))
    assert list(map(points, snapshot.runs)) == list(map(points, read(tmp_path).runs))


def test_a_run_that_waits_for_its_turn_is_not_taken_for_stalled(tmp_path, crowd):
    pipeline = following(tmp_path, clock=(clock := Clock()), stall_after=60)
    pipeline.refresh()
    clock.now += 600
    for log in crowd[1:]:
        append(log, jsonl(history(55, first=55)), clock.now)
    snapshots = [pipeline.refresh() for _ in range(4)]
    assert {run.name for s in snapshots for run in s.runs if run.status != "running"} == {"a"}


@pytest.mark.parametrize(
    "news",
    [
        "step 10 loss 0.9\nstep 20 loss 0.8\n",
        console(history(20), 100),
        'Traceback (most recent call last):\n  File "train.py", line 1\nValueError: no data\n',
    ],
)
def test_a_log_that_was_none_is_taken_up_as_soon_as_a_fresh_look_would(tmp_path, news):
    chatter = "fetching a shard of the train split\n"
    log = write(tmp_path / "train.log", chatter * 3000, NOW)
    pipeline = following(tmp_path)
    for piece in (chatter, chatter, *news.splitlines(keepends=True)):
        append(log, piece, NOW)
        live, fresh = pipeline.refresh(), read(tmp_path)
        assert list(map(points, live.runs)) == list(map(points, fresh.runs))
    assert only(live)


def test_a_costly_stream_is_slowed_but_still_shown_within_two_seconds():
    pauses = [stream_pause(seconds) for seconds in (0.001, 0.06, 30)]
    assert pauses[0] < pauses[1] < pauses[2] < 2
