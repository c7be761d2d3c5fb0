"""Which logs make one run, and why."""

import builtins
import os
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainwatch._model.inference import Topic
from trainwatch._runs.matching import values
from trainwatch._runs.matching.facts import Memo
from trainwatch._runs.matching.match import match

from support import events
from support.runs import NOW, following, jsonl, loss_at, read, read_one, write


def losses(last, seed=0, first=1, branch=None):
    """From the step `branch` on, they take another course."""
    return {
        step: loss_at(step, seed) * (0.8 if branch and step >= branch else 1)
        for step in range(first, last + 1)
    }


def as_jsonl(curve):
    return jsonl({"step": step, "loss": loss} for step, loss in curve.items())


def as_csv(curve):
    return "step,loss\n" + "".join(f"{step},{loss}\n" for step, loss in curve.items())


def as_console(curve, digits=4):
    return "".join(f"step {step} loss {loss:.{digits}f}\n" for step, loss in curve.items())


def joins(run):
    return [one.text for one in run.inferences if one.topic is Topic.JOIN]


@pytest.mark.parametrize("branch", [200, 800, 995])
@pytest.mark.parametrize(
    ("name", "text"), [("b.jsonl", as_jsonl), ("b.csv", as_csv), ("b.log", as_console)]
)
def test_logs_that_share_a_start_and_then_differ_are_two_runs(tmp_path, name, text, branch):
    curves = losses(1000), losses(1000, branch=branch)
    write(tmp_path / "a.jsonl", as_jsonl(curves[0]), NOW)
    write(tmp_path / name, text(curves[1]), NOW + 5)
    runs = read(tmp_path).runs
    ends = [run.series["loss"].last.value for run in runs]
    assert ends == pytest.approx([curve[1000] for curve in curves], abs=1e-4)
    [reason] = joins(runs[0]) + joins(runs[1])
    assert "not in the same run as" in reason and "both start with the same loss" in reason


def test_a_console_that_crashed_is_still_of_the_run_that_was_resumed(tmp_path):
    crash = "Traceback (most recent call last):\nRuntimeError: no\n"
    write(tmp_path / "train.log", as_console(losses(900)) + crash, NOW - 500)
    write(tmp_path / "log.csv", as_csv(losses(1000, branch=801)), NOW)
    run = read_one(tmp_path)
    assert run.series["loss"].at(850) == losses(1000, branch=801)[850]
    assert ["train.log was cut off" in text for text in joins(run)] == [True]


@pytest.mark.parametrize(("shift", "count"), [(0.0004, 1), (0.002, 2)])
def test_values_are_equal_to_the_digits_of_the_rougher_log(tmp_path, shift, count):
    printed = {step: round(loss, 3) for step, loss in losses(40).items()}
    write(tmp_path / "train.log", as_console(printed, 3))
    write(tmp_path / "log.csv", as_csv({step: loss + shift for step, loss in printed.items()}))
    assert len(read(tmp_path).runs) == count


@pytest.mark.parametrize(("printed", "count"), [(1.0, 1), (100.0, 1), (1.2, 2)])
def test_jobs_with_one_seed_are_told_apart_by_their_evaluations(tmp_path, printed, count):
    records = [{"step": s, "loss": x, "val_acc": 1 / (1 + s * s)} for s, x in losses(8).items()]
    write(tmp_path / "a.jsonl", jsonl(records))
    lines = (
        f"step {r['step']} loss {r['loss']} val_acc {r['val_acc'] * printed:.4f}\n" for r in records
    )
    write(tmp_path / "b.out", "".join(lines))
    assert len(read(tmp_path).runs) == count


def test_a_result_that_only_a_console_on_other_steps_has_is_reported(tmp_path):
    curve = losses(10)
    write(tmp_path / "log.csv", as_csv({100 * epoch: loss for epoch, loss in curve.items()}))
    lines = (f"epoch {epoch} loss {loss} val_acc 0.{epoch + 10}\n" for epoch, loss in curve.items())
    write(tmp_path / "train.log", "".join(lines))
    [problem] = read_one(tmp_path).problems
    assert "its val_acc cannot be shown" in problem.message


def logs_in(folder):
    index = following(folder, live=False).index
    index.work(60)
    return [log for source in index._sources.by_key.values() for log in source.logs]


def outline(matching):
    return {
        folder: [([log.key for log in run.logs], run.reasons) for run in found.runs]
        for folder, found in matching.folders.items()
    }


def write_a_crowd(folder, chance):
    """Jobs that have one or more logs each: copies, continuations, branches and errors."""
    for job in range(chance.randint(6, 14)):
        seed, last, at = chance.randrange(6), chance.choice([3, 40, 60]), NOW + 100 * job
        first, branch = chance.choice([1, 1, 1, 35]), chance.choice([None, None, 20, 39])
        curve = losses(first + last, seed, first, branch)
        place = folder / chance.choice(["", "", f"out-{job}"])
        for name, text in chance.sample(
            [
                (folder / f"slurm-{job}.out", as_console(curve)),
                (folder / f"plain-{job}.out", "".join(f"loss: {x:.4f}\n" for x in curve.values())),
                (folder / f"slurm-{job}.err", "Traceback (most recent call last):\nValueError\n"),
                (place / f"{job}.csv", as_csv(curve)),
                (place / f"{job}.jsonl", as_jsonl(curve)),
            ],
            chance.randint(1, 4),
        ):
            write(name, text, at)


@given(st.integers(0, 10**6))
@settings(max_examples=40)
def test_ruling_out_in_bulk_equals_comparing_each_pair(tmp_path_factory, seed):
    write_a_crowd(folder := tmp_path_factory.mktemp("crowd"), random.Random(seed))
    logs, found = logs_in(folder), []
    for few in (0, 1000):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(values, "_FEW_LOGS", few)
            groups = outline(match(logs, {}, {})).items()
            found.append({path: [keys for keys, _ in runs] for path, runs in groups})
    assert found[0] == found[1]


@pytest.mark.parametrize("seed", range(5))
def test_matching_depends_on_its_arguments_alone(tmp_path, monkeypatch, seed):
    write_a_crowd(tmp_path, chance := random.Random(seed))
    logs, memo = logs_in(tmp_path), Memo()
    expected = outline(match(logs, {}, {}))
    with monkeypatch.context() as patch:
        for module, name in ((os, "stat"), (os, "lstat"), (os, "scandir"), (builtins, "open")):
            patch.setattr(module, name, None)
        for count in range(1, len(logs)):
            match(chance.sample(logs, count), {}, {}, memo)
        found = outline(match(chance.sample(logs, len(logs)), {}, {}, memo))
    assert found == expected


def test_each_log_beyond_the_first_of_a_run_has_a_reason(tmp_path):
    write_a_crowd(tmp_path, random.Random(3))
    joined = [run for run in read(tmp_path).runs if len(run.sources) > 1]
    for run in joined:
        explained = {one.path for one in run.inferences if one.topic is Topic.JOIN}
        assert len({source.path for source in run.sources} - explained) <= 1
    assert joined


@pytest.mark.parametrize("kind", ["job array", "event files"])
def test_a_crowded_folder_takes_few_comparisons_for_each_log(tmp_path, monkeypatch, kind):
    for number in range(100):
        if kind == "job array":
            write(tmp_path / f"slurm-{number}.out", as_console(losses(50, number)))
        else:
            curve = losses(5 * number + 5, first=5 * number + 1).items()
            scalars = (events.record(s, NOW + s, tag="loss", simple_value=x) for s, x in curve)
            write(tmp_path / f"events.out.tfevents.{number}", b"".join(scalars))
    compared, by_step = [], values._by_step
    monkeypatch.setattr(values, "_by_step", lambda *given: compared.append(1) or by_step(*given))
    points = sum(len(run.series["loss"]) for run in read(tmp_path).runs)
    assert points == (5000 if kind == "job array" else 500) and len(compared) <= 200
