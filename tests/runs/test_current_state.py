import shutil

import pytest

from support.runs import (
    NOW,
    Clock,
    closing,
    following,
    history,
    loss_at,
    only,
    read,
    read_one,
    save,
    write,
    write_state,
)


def test_a_restart_wins_over_higher_checkpoints_and_a_finished_root_state(tmp_path):
    for step in (25, 200, 300):
        save(tmp_path, history(step), at=NOW - 1000 + step)
    write_state(tmp_path, [*history(300), closing(300)], at=NOW - 600)
    save(tmp_path, history(50, seed=1), at=NOW)
    run = read_one(tmp_path)
    assert (run.step, run.status, run.series["loss"].last.value) == (50, "running", loss_at(50, 1))
    assert [(c.step, c.stale) for c in run.checkpoints] == [
        (25, True),
        (50, False),
        (200, True),
        (300, True),
    ]


def test_after_a_copy_the_longer_state_wins_over_a_newer_part_of_it(tmp_path):
    for order, step in enumerate((100, 150, 50)):
        save(tmp_path, history(step), at=NOW + order / 10)
    run = read_one(tmp_path)
    assert (run.step, run.timing.steps_per_second) == (150, None)


def test_rotation_is_routine(tmp_path):
    pipeline, keys = following(tmp_path), set()
    for step in range(50, 301, 50):
        save(tmp_path, history(step), at=NOW + step)
        shutil.rmtree(tmp_path / f"checkpoint-{step - 100}", ignore_errors=True)
        run = only(pipeline.refresh())
        keys.add(run.key)
        assert (run.step, run.problems) == (step, ())
    assert ([c.step for c in run.checkpoints], len(keys)) == ([250, 300], 1)


@pytest.mark.parametrize(
    ("is_last", "later"), [(False, (50, "running")), (True, (200, "finished"))]
)
def test_a_deleted_save_holds_for_a_moment_or_if_it_ended_the_run(tmp_path, is_last, later):
    control = {"TrainerControl": {"args": {"should_training_stop": is_last}}}
    save(tmp_path, history(50), at=NOW - 9)
    newest = save(tmp_path, history(200), at=NOW, stateful_callbacks=control, max_steps=200)
    clock = Clock()
    pipeline = following(tmp_path, clock=clock)
    pipeline.refresh()
    shutil.rmtree(newest)
    assert only(pipeline.refresh()).step == 200
    clock.now += 10
    run = only(pipeline.refresh())
    assert (run.step, run.status) == later


def test_a_save_in_progress_is_listed_and_changes_nothing_else(tmp_path):
    save(tmp_path, history(50), at=NOW, optimizer=False)
    write(tmp_path / "checkpoint-100" / "trainer_state.json", "", at=NOW + 9)
    run = only(following(tmp_path).refresh())
    assert (run.step, run.problems) == (50, ())
    assert [(c.complete, c.resumable) for c in run.checkpoints] == [(True, False), (False, False)]


def test_a_checkpoint_may_be_the_path(tmp_path):
    first = save(tmp_path, history(50), at=NOW - 9000)
    save(tmp_path, history(100), at=NOW - 8990)
    run = read_one(first)
    assert (run.step, run.alerts) == (50, ())


def test_runs_are_found_later_too_and_named_by_their_paths(tmp_path):
    pipeline = following(tmp_path / "not-yet")
    assert not pipeline.refresh().runs
    for name in ("b/run-10", "b/run-2", "a"):
        save(tmp_path / "not-yet" / name, history(50))
    assert [run.name for run in pipeline.refresh().runs] == ["a", "b/run-2", "b/run-10"]


def test_runs_from_several_paths_get_distinct_names(tmp_path):
    folders = [write_state(tmp_path / name / "out", history(5)).parent for name in "ab"]
    assert [run.name for run in read(*folders).runs] == ["a/out", "b/out"]


def test_numbers_in_names_are_ordered_by_their_values(tmp_path):
    names = [
        "lr1e-05",
        "lr0.0001",
        "lr0.003",
        "lr0.01",
        "lr2",
        "lr10",
        "v1.9",
        "v1.10",
        "x1.2.9",
        "x1.2.10",
    ]
    for name in names:
        write_state(tmp_path / name, history(5))
    assert [run.name for run in read(tmp_path).runs] == names
