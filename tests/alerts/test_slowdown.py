"""A slowdown names the step where it began and its logged cause, and the pace follows it."""

import numpy as np
import pytest

from trainwatch._alerts.engine import Engine
from trainwatch._model.pace import start_of_present_pace

from support.runs import NOW, made_up, read_one, series, write

STEPS = np.arange(1, 301)
NOISE = np.random.default_rng(0).lognormal(0, 0.05, len(STEPS))


def at_201(before, after):
    return np.where(STEPS < 201, before, after) * NOISE


def slowdown(seconds, ticks=None, **logged):
    times = np.cumsum(seconds)
    clock = series("clock", np.floor(times) if ticks else times)
    run = Engine().judge(made_up({"loss": 1 + 9 / STEPS, **logged}, clock=clock))
    [alert] = [alert for alert in run.alerts if alert.rule == "slowdown"]
    return alert


@pytest.mark.parametrize(("before", "after"), [(0.13, 2.7), (0.3, 1.2), (2, 7), (5, 15), (60, 200)])
def test_it_begins_at_the_first_slow_step(before, after):
    assert slowdown(at_201(before, after)).step == 201


def test_whole_seconds_and_an_earlier_pause_hardly_move_the_step():
    assert abs(slowdown(at_201(0.3, 2.5) + 45 * (STEPS == 185), ticks=True).step - 201) <= 2


@pytest.mark.parametrize(
    ("logged", "named", "advice"),
    [
        ({"data_time": at_201(0.01, 4)}, "data_time rose from 0.0", "its data"),
        ({"time/data_loading_ms": at_201(10, 4000)}, "time/data_loading_ms rose", "its data"),
        ({"batch_size": at_201(32, 96)}, "batch_size rose", "more work"),
        ({"train/seq_len": at_201(512, 2048)}, "train/seq_len rose", "more work"),
        ({"timing_s/gen": at_201(1, 5), "timing_s/step": at_201(2, 6)}, "/gen rose", "/gen times"),
        (
            {f"fwd_time/rank{n}": at_201(1, 5 if n == 2 else 1) for n in range(4)}
            | {f"wait_time/rank{n}": at_201(1, 1 if n == 2 else 5) for n in range(4)},
            "fwd_time/rank2 rose",
            "Rank 2 holds",
        ),
        ({"data_time": at_201(0.002, 0.006)}, "data_time does not account", "throttled"),
        ({"data_time_ms": at_201(2, 6)}, "data_time_ms does not account", "throttled"),
    ],
)
def test_the_logged_cause_is_named(logged, named, advice):
    alert = slowdown(at_201(2, 6), **logged)
    assert named in alert.message
    assert advice in alert.advice


@pytest.mark.parametrize(("seconds", "severity"), [(6, "info"), (20, "warning")])
def test_a_ramp_of_the_batch_size_is_no_warning_while_it_accounts_for_the_time(seconds, severity):
    batch = np.where(STEPS < 201, 32, 96)
    assert slowdown(at_201(2, seconds), batch_size=batch).severity == severity
    later = at_201(2, 6) * np.where(STEPS < 260, 1, seconds / 6)
    assert slowdown(later, batch_size=batch).severity == severity


def test_what_rises_with_any_slowdown_is_no_cause():
    seconds = at_201(2, 6)
    logged = {"step_time": seconds, "gpu_time": np.cumsum(seconds), "num_tokens": 1000 * STEPS}
    logged |= {f"step_time_rank{n}": seconds for n in range(4)}
    assert slowdown(seconds, **logged).message.endswith("before step 201.")


@pytest.mark.parametrize(
    ("seconds", "start"),
    [
        (at_201(0.1, 2), 199),
        (at_201(2, 0.5), 199),
        (NOISE, 0),
        (NOISE + 100 * (STEPS % 70 == 0), 0),
        (NOISE + 100 * (STEPS == 290), 0),
    ],
    ids=["slower", "faster", "steady", "evaluations", "one pause"],
)
def test_the_pace_is_measured_from_a_lasting_change(seconds, start):
    assert start_of_present_pace(STEPS, np.cumsum(seconds)) == start


@pytest.mark.parametrize(("last_pace", "steps"), [(20, []), (90, [20_100])])
def test_an_agent_that_begins_to_learn_has_not_slowed_down(tmp_path, last_pace, steps):
    elapsed = np.cumsum(np.select([STEPS <= 100, STEPS <= 200], [2, 20], last_pace))
    rows = (
        f"{100 * n},{n},{100 * n // seconds},{seconds},{1 / n if n > 100 else ''}\n"
        for n, seconds in zip(STEPS, elapsed, strict=True)
    )
    header = "time/total_timesteps,rollout/ep_rew_mean,time/fps,time/time_elapsed,train/loss\n"
    run = read_one(write(tmp_path / "progress.csv", header + "".join(rows), at=NOW))
    assert [alert.step for alert in run.alerts if alert.rule == "slowdown"] == steps
