"""Folds that each open a new writer in one folder are runs of their own. Other launches are not."""

import pytest

from support.checkpoints import Outcome
from support.events import scalars, write_scalars
from support.runs import NOW, Clock, append, following, points, read, read_one, write, write_events
from support.runs import history as trainer_history

SECONDS = 10


def began(turn):
    return NOW - 9000 + 1000 * turn


def losses(fold, last, first=1, tag="loss"):
    return [(tag, step, 2 / step + fold / 16) for step in range(first, last + 1)]


def write_fold(folder, turn, rows, pid=7):
    return write_scalars(folder, rows, began(turn), SECONDS, pid)


def shown(snapshot):
    return [
        (run.name, run.step, run.status == "finished", len(run.guesses)) for run in snapshot.runs
    ]


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ((20, 20), [(20, True, 0), (20, False, 0)]),
        ((20, 20, 7), [(20, True, 0), (20, True, 0), (7, False, 0)]),
        ((20, 7, 20), [(20, True, 0), (20, False, 0)]),
        ((7, 12, 20), [(20, False, 0)]),
        ((20, 7), [(7, False, 1)]),
        ((2, 2), [(2, False, 1)]),
    ],
)
def test_files_that_ran_to_one_end_are_runs(tmp_path, ends, expected):
    for fold, end in enumerate(ends):
        write_fold(tmp_path, fold, losses(fold, end))
    assert [one[1:] for one in shown(read(tmp_path))] == expected


def test_each_fold_has_its_name_and_its_own_values(tmp_path):
    for fold in range(3):
        write_fold(tmp_path / "cv", fold, losses(fold, 16), pid=fold)
    found = [(run.name, run.get("loss").last.value) for run in read(tmp_path).runs]
    assert found == [("cv/run=1", 2 / 16), ("cv/run=2", 3 / 16), ("cv/run=3", 4 / 16)]


def test_folds_that_stopped_early(tmp_path):
    for fold, best in enumerate((4, 9, 6)):
        scores = [("val_loss", step, 1 + abs(step - best)) for step in range(1, best + 4)]
        write_fold(tmp_path, fold, sorted(losses(fold, best + 3) + scores, key=lambda row: row[1]))
    assert [run.step for run in read(tmp_path).runs] == [7, 12, 9]


@pytest.mark.parametrize("last", [7, 20])
def test_a_job_that_is_repeated_with_its_seed_is_one_run(tmp_path, last):
    write_fold(tmp_path, 0, losses(0, 20))
    write_fold(tmp_path, 1, losses(0, last))
    run = read_one(tmp_path)
    assert (run.step, run.problems) == (last, ())


def test_two_resumes_from_one_checkpoint_are_no_folds(tmp_path):
    for turn, first in enumerate((1, 11, 11)):
        write_fold(tmp_path, turn, losses(turn, 20, first), pid=turn)
    run = read_one(tmp_path)
    assert (len(run.get("loss")), run.problems) == (20, ())


def test_a_loss_that_goes_on_while_its_steps_start_again_is_a_guess(tmp_path):
    for turn in range(2):
        write_fold(tmp_path, turn, [("loss", n, 2 / (n + 20 * turn)) for n in range(1, 21)])
    assert [len(run.guesses) for run in read(tmp_path).runs] == [1, 1]


def test_tries_that_end_short_of_their_plan_have_not_finished(tmp_path):
    write(tmp_path / "config.yaml", "epochs: 50\nlr: 0.1\n", at=began(-1))
    for turn in range(2):
        rows = [row for one in losses(turn, 5) for row in (one, ("epoch", one[1], one[1]))]
        write_fold(tmp_path, turn, rows)
    assert read(tmp_path).runs[0].status == "stopped"


def resumed(folder, fold):
    write_scalars(folder, losses(fold, 12), began(fold), SECONDS)
    write_scalars(folder, losses(fold, 20, 11), began(fold) + 500, SECONDS, pid=8)


def flushed(folder, fold):
    for first in range(1, 21, 5):
        write_scalars(
            folder, losses(fold, first + 4, first), began(fold) + first * SECONDS, SECONDS
        )


def in_ranks(folder, fold):
    for rank in range(3):
        write_scalars(folder, losses(fold + rank / 8, 20), began(fold) + rank, SECONDS, pid=rank)


def by_split(folder, fold):
    write_scalars(folder / "train", losses(fold, 20), began(fold), SECONDS)
    write_scalars(folder / "validation", losses(fold, 20), began(fold) + 5, SECONDS)


@pytest.mark.parametrize("folds", [1, 3])
@pytest.mark.parametrize("write_one", [resumed, flushed, in_ranks, by_split])
def test_a_fold_keeps_all_its_files(tmp_path, write_one, folds):
    for fold in range(folds):
        write_one(tmp_path / "all", fold)
        write_one(tmp_path / str(fold), fold)
    runs = read(tmp_path / "all").runs
    assert [points(run) for run in runs] == [
        points(read_one(tmp_path / str(n))) for n in range(folds)
    ]
    assert [run.problems for run in runs] == [()] * folds
    assert [run.status for run in runs[:-1]] == ["finished"] * (folds - 1)


def test_a_file_with_a_score_for_each_fold_is_in_none_of_them(tmp_path):
    for fold in range(3):
        write_fold(tmp_path, fold, losses(fold, 20))
    write_scalars(tmp_path, [("cv_accuracy", n, n / 4) for n in range(3)], began(0) + 300, 1000)
    names = sorted(list(run.series) for run in read(tmp_path).runs)
    assert names == [["cv_accuracy"], ["loss"], ["loss"], ["loss"]]


def test_a_table_that_each_fold_overwrote_joins_the_last(tmp_path):
    for fold in range(2):
        write_fold(tmp_path, fold, losses(fold, 20))
    rows = "".join(f"{step},{loss}\n" for _, step, loss in losses(1, 20))
    write(tmp_path / "log.csv", f"step,loss\n{rows}", at=began(1) + 200)
    assert [len(run.sources) for run in read(tmp_path).runs] == [1, 2]


def test_trainers_output_folder_has_one_run(tmp_path):
    for turn in range(2):
        folder = tmp_path / "runs" / f"Jan0{turn + 1}_10-00-00_node"
        write_events(folder, trainer_history(50, seed=turn), start=began(turn))
    assert not read_one(tmp_path).guesses


def write_fold_that_saves(folder, fold, name, last=6, saving=1):
    """Its best epoch is one later than the last fold's."""
    scores = [("val_loss", step, 1 + abs(step - 2 - fold)) for step in range(1, last + 1)]
    rows = sorted(losses(fold, last) + scores, key=lambda row: row[1])
    write_scalars(folder, rows, began(fold), 80)
    for epoch in range(1, last + 1):
        at = began(fold) + 160 * (epoch - 1) + saving
        write(folder / name.format(fold=fold, epoch=epoch), bytes(40_000), at=at)


def test_each_fold_has_the_checkpoints_of_its_time(tmp_path):
    for fold in range(3):
        write_fold_that_saves(tmp_path, fold, "fold{fold}_step_{epoch}.pt")
    outcome = Outcome(tmp_path)
    assert outcome.best == ["fold0_step_2.pt", "fold1_step_3.pt", "fold2_step_4.pt"]
    assert outcome.spare == []


@pytest.mark.parametrize("saving", [1, -5])
def test_checkpoints_that_were_overwritten_are_not_the_earlier_folds(tmp_path, saving):
    for fold in range(2):
        write_fold_that_saves(tmp_path, fold, "step_{epoch}.pt", saving=saving)
    outcome = Outcome(tmp_path)
    assert all(checkpoint.guess for checkpoint in outcome.runs[0].checkpoints)
    assert (outcome.best[-1], outcome.spare) == ("step_3.pt", [])


def test_nothing_is_spare_while_a_second_fold_may_be_under_way(tmp_path):
    write_fold_that_saves(tmp_path, 0, "step_{epoch}.pt")
    write_fold_that_saves(tmp_path, 1, "step_{epoch}.pt", last=5)
    assert Outcome(tmp_path).spare == []


def test_live_equals_fresh(tmp_path):
    clock = Clock()
    monitor = following(tmp_path, clock=clock)

    def state(snapshot):
        details = [(run.key, points(run), run.checkpoints, run.problems) for run in snapshot.runs]
        return shown(snapshot), details

    for fold in range(3):
        path = write_fold(tmp_path, fold, [])
        for step, record in enumerate(scalars(losses(fold, 5), began(fold), SECONDS), 1):
            clock.now = began(fold) + (step - 1) * SECONDS
            append(path, record, at=clock.now)
            write(tmp_path / f"step_{step}.pt", bytes(40_000), at=clock.now)
            assert state(monitor.refresh()) == state(read(tmp_path, now=clock.now))
    assert len(monitor.refresh().runs) == 3


def write_long(folder, turn, last):
    return write_scalars(folder, losses(turn, last), NOW - 20_000 * (3 - turn), 20, pid=turn)


def test_a_long_start_is_not_hidden_by_the_next(tmp_path):
    for turn, last in enumerate((300, 7, 120)):
        write_long(tmp_path, turn, last)
    first, second = read(tmp_path).runs
    assert (first.step, first.status, second.step) == (300, "stopped", 120)
    assert not first.guesses and not second.guesses


def test_a_resume_goes_on_with_the_long_start_though_a_try_came_between(tmp_path):
    write_long(tmp_path, 0, 300)
    write_long(tmp_path, 1, 7)
    write_scalars(tmp_path, losses(0, 400, 251), NOW - 300, 2, pid=2)
    resumed, tried = read(tmp_path).runs
    assert resumed.get("loss").steps.tolist() == list(range(1, 401))
    assert (resumed.status, tried.step, tried.status) == ("running", 7, "stopped")


def test_an_agents_trainings_are_told_apart_by_their_rewards(tmp_path):
    for turn, last in enumerate((30, 14, 22)):
        rows = []
        for n in range(1, last + 1):
            rows += [("rollout/ep_rew_mean", 1000 * n + turn, n * (turn + 1.0))]
            rows += [("train/loss", 1000 * n + turn, n / 2)] * (n > 8)
        write_scalars(tmp_path, rows, NOW - 100_000 * (3 - turn), 400, pid=turn)
    assert [run.get("rollout/ep_rew_mean").last.value for run in read(tmp_path).runs] == [
        30,
        28,
        66,
    ]
